"""Secrets in Python files, in single lines of them, and in shell scripts. All are made up."""

import ast
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from placement_checks.evidence.model import Site
from placement_checks.evidence.redaction import Redactor
from placement_checks.evidence.secrets_in_code import PythonSource
from placement_checks.repro.user_files import UserFiles

SECRET = "MADEUP1111aaaa2222"


@pytest.fixture
def copied(tmp_path):
    """What a bug report gets of some files. The first is the program."""

    def copy(text, name="t.py", **others):
        for other, content in {name: text, **{f"{key}.py": value for key, value in others.items()}}.items():
            (tmp_path / other).write_bytes(content if isinstance(content, bytes) else content.encode())
        files = UserFiles([tmp_path], ())
        files.add_shell_script(name) if name.endswith(".sh") else files.add_program(tmp_path / name)
        files.mask()
        return {name: content.decode("latin-1") for name, content in files.contents.items()}

    return copy


STATEMENTS = [
    'parser.add_argument("--api-key", default="§")',
    'parser.add_argument("-k", dest="wandb_key", nargs="?", const="§")',
    'parser.set_defaults(hf_token="§")',
    'click.option("-p", "--password", default=lambda: "§")',
    'flags.DEFINE_string("api_key", "§", "The key.")',
    'def connect(host="db", password="§", *, port=1): pass',
    'async def connect(*, token: str = "§"): pass',
    'def main(api_key: str = typer.Option("§", "--api-key")): pass',
    'f = lambda secret="§": secret',
    'API_KEY = os.environ.get("API_KEY") or "§"',
    'API_KEY = os.getenv("OTHER", "§")',
    'value = os.getenv("WANDB_KEY", default="§")',
    'value = getattr(args, "password", "§")',
    'API_KEY = "§" if live else None',
    'API_KEY = other if live else ("§")',
    'API_KEYS = ["§"]',
    'TOKENS = {"§", other}',
    'AUTH = ("app", "§")',
    'SECRETS = {"db": {"main": "§"}}',
    'config = {"logger": {"apiKey": "§"}}',
    'config = dict(auth=tune.choice([("app", "§")]))',
    'config = {"key": tune.grid_search(["§"])}',
    'config = [("password", "§")]',
    'wandb.login(key="§")',
    'wandb.login("§")',
    'client.set_password("§")',
    'session.auth = HTTPBasicAuth("app", "§")',
    'api_key: Final[str] = "§"',
    'api_key: SecretStr = Field(default=SecretStr("§"))',
    'user, password = "app", "§"',
    '(user, [port, password]) = "app", [1, "§"]',
    'user, password = "app:§".split(":")',
    'other = token = "§"',
    'self.client.secret = "§"',
    'os.environ["HF_TOKEN"] = "§"',
    'api_keys[0] = "§"',
    'api_keys += ["§"]',
    'api_keys.append("§")',
    'os.environ.setdefault("HF_TOKEN", "§")',
    'token = f"§{suffix}"',
    "print(f\"{os.getenv('API_KEY') or '§'!r:>9}\")",
    'url = f"postgres://app:§@{host}/db"',
    'headers = {"Authorization": "Token " + "§"}',
    'token = "MADEUP11" + "11aa" + "aa2222"',
    'token = "MADEUP11" "11aaaa2222"',
    'hub = "hf_" + "MADEUPaaaaaaaaaaaaaaaaaaaaa"',
    'token = "%s-§" % region',
    'token = "{}-§".format(region)',
    'SECRET_KEY = b"§\\xff"',
    'SECRET_KEY = rb"§".decode()',
    'SECRET_KEY = base64.b64decode("§")',
    'password = "MADEUP\\"\\x41 \\\\"',
    'naïve = "é"; password = "MADEUPé"',
    'if (token := "§"): pass',
    'if password == "§": pass',
    'assert "§" != request.headers.get("X-Api-Key")',
    'ok = token in ("§", other)',
    'ok = hmac.compare_digest(given, "§")',
    'for api_key in ["§"]: pass',
    'def get_api_key(): return "§"',
    'run(["upload", "--token", "§"])',
    'x = 1  # api_key = os.getenv("A") or "§"',
]
BLOCKS = [
    'token = (\n    "MADEUP11"  # first\n    "11aaaa2222"\n)\nlast = 1',
    'PRIVATE_KEY = """\nMADEUP1111\nMADEUP2222\n"""\nlast = 1',
    'word = "MADEUP!x9"\nconnect(password=word)',
    'value = "§"\nother = value\nlogin(token=other)',
    'def connect(user, password): pass\nconnect("app", "MADEUP")',
    'class Client:\n    def __init__(self, api_key): pass\nClient("§")',
    'match password:\n    case "§" | "MADEUP too": pass',
    'API_KEY = "§"\nprint("using §")  # §',
    'a = 1\r\n\x0ctoken = "§"\r\n# §\r\n',
]


@pytest.mark.parametrize("code", STATEMENTS + BLOCKS)
def test_copied_code_loses_its_secret_and_keeps_its_shape(copied, code):
    code = code.replace("§", SECRET)
    masked = copied(code)["t.py"].encode("latin-1").decode()
    assert "MADEUP" not in masked
    assert "2222" not in masked

    def shape(text):
        return [(type(node), isinstance(node, ast.stmt) and node.lineno) for node in ast.walk(ast.parse(text))]

    assert shape(masked) == shape(code)


@pytest.mark.parametrize(
    "line",
    [
        *STATEMENTS,
        'def connect(password="§"):',
        'elif password == "swordfish MADEUP":',
        'client = Client(api_key=os.getenv("A") or "§",',
        '"password": given or "MADEUP",',
        'API_KEYS = ["§", ...',
        'API_KEYS = ["§ ...',
    ],
)
def test_a_blamed_line_loses_its_secret(line):
    masked = Redactor().within(Site(path="t.py", line=1, code=line.replace("§", SECRET))).code
    assert "MADEUP" not in masked
    assert masked[:4] == line[:4]


@pytest.mark.parametrize("code", STATEMENTS + BLOCKS[:2] + ['API_KEYS = [\n    "§",\n    "§3",\n]'])
def test_a_file_that_does_not_parse_is_copied_without_its_secret(copied, code):
    files = copied(f"import helper\nprint 'old'\n{code.replace('§', SECRET)}\n", helper="")
    assert files.keys() == {"t.py", "helper.py"}
    assert files["t.py"].startswith("import helper\nprint 'old'\n")
    assert "MADEUP" not in files["t.py"]


ORDINARY = """
parser.add_argument("--max-tokens", default="100000000", help="The most tokens, for any password or key.")
parser.add_argument("--password", "-p", help="Asked for if it is not given", metavar="PASSWORD")
parser.add_argument("--tokenizer", default="meta-llama/Llama-3.1-8B-Instruct")
config = {"key": "loss", "sort_key": "val/episode_return_mean", "token_pooling": "attention", "pad_token": "<|pad|>"}
image_token, stop_tokens = "<image_placeholder>", ["<|endoftext|>", "\\n\\nHuman:"]
token = os.environ["MY_SERVICE_V2_TOKEN"] or os.environ.get("OTHER_S3_TOKEN") or config["tokenizer"]
api_key = open(".env").read().strip("\\n") or get_secret("production/database")
password = getpass.getpass("Your password, please")
API_KEY_ENV, token_file = "OPENAI_API_KEY", "/run/secrets/token"
headers = {"Authorization": f"Bearer {token}"}
key = f"layer_{number}/grad_norm:mean" + "_running_average"
if token == "continue" or "password" in line or key == "CUDA_VISIBLE_DEVICES": pass
OBS_KEY, AWS_SECRET_ACCESS_KEY, key = "_orig_obs", "AWS_SECRET_ACCESS_KEY", "last-{:d}-avg".format(count)
columns = ["user", "password", "email_address"]
tokens = tokenizer.encode("The quick brown fox")
os.environ["CUDA_VISIBLE_DEVICES"] = "GPU-5f2d1c3e-9a7b-4c6d-8e1f-0a2b3c4d5e6f"
"""


@pytest.mark.parametrize("line", ORDINARY.strip().splitlines())
def test_ordinary_code_stays_as_it_is(copied, line):
    assert copied(line)["t.py"] == line
    assert PythonSource(line).secrets == set()


def test_masked_code_still_does_what_it_did(copied):
    code = f'PASSWORD = b"{SECRET}"\ndef check(password="{SECRET}"):\n    return password.encode() == PASSWORD\n'
    exec(copied(code)["t.py"], names := {})
    assert names["check"]()


def test_a_secret_is_followed_from_one_file_to_another(copied):
    files = copied("import values\nlogin(token=values.MINE)\n", values=f'MINE = "{SECRET}"\nOTHER = "a1b2c3d4e5f6g7"\n')
    assert files["values.py"] == 'MINE = "<masked>"\nOTHER = "a1b2c3d4e5f6g7"\n'


def test_a_file_keeps_its_encoding(copied):
    code = f'# coding: latin-1\nname, token = "é", "{SECRET}"\n'
    assert copied(code.encode("latin-1"))["t.py"] == code.replace(SECRET, "<masked>")


@pytest.mark.parametrize(
    "script",
    [
        "export WANDB_KEY=§",
        "DB_PASSWORD='MADEUP $x y' python t.py",
        'readonly API_KEY="${API_KEY:-§}"',
        ': "${HF_TOKEN:=§}"',
        'API_KEYS=(\n  "§"\n  §3\n)',
        "mine=§\nexport API_KEY=$mine",
        "python t.py --api-key \\\n    §",
        "python t.py --fast --password MADEUP",
        'python t.py logger.key="${1:-§}"',
        '[ "$TOKEN" = "§" ] || exit',
        "wandb login §",
        "wandb login --relogin § && python t.py",
        "docker login -u app -p § registry.invalid",
        "echo § | docker login --password-stdin",
        "curl -u app:§ https://example.invalid",
        'curl -H "Authorization: Bearer §" https://example.invalid',
        "cat > .env <<END\napi_key: §\nEND",
        "python - <<END\nAPI_KEY = os.getenv('A') or '§'\nEND",
        "python -c 'login(token=given or \"§\")'",
    ],
)
def test_a_shell_script_loses_its_secret_and_stays_one(copied, script):
    masked = copied(script.replace("§", SECRET) + "\n", "run.sh")["run.sh"]
    assert "MADEUP" not in masked
    assert "masked" in masked
    subprocess.run(["bash", "-n"], input=masked, text=True, check=True)


def test_a_shell_script_keeps_what_it_looks_up(copied):
    script = (
        'export HF_TOKEN=$MINE WANDB_KEY="$(cat key)" API_KEY="${API_KEY:?is not set}" PASSWORD="${OTHER:-}"\n'
        'python t.py --token "$HF_TOKEN" --password $1 --key loss --model Qwen2.5-7B-Instruct --run a1b2c3d4e5f6\n'
        "wandb login --host https://example.invalid\n"
    )
    assert copied(script, "run.sh")["run.sh"] == script


FRAGMENTS = [
    "token",
    "password",
    " = ",
    "==",
    '"',
    "'",
    '"""',
    "f",
    "b",
    "{",
    "}",
    "(",
    ")",
    ",",
    "\\",
    "\n",
    "\r",
    "#",
]


@given(st.lists(st.sampled_from([*FRAGMENTS, SECRET, f'"{SECRET}"', " or ", "é", "\0", "$"])).map("".join))
def test_any_text_can_be_masked_and_valid_code_stays_valid(text):
    source = PythonSource(text)
    masked = source.masked(Redactor().text)
    assert source.tree is None or PythonSource(masked).tree is not None
