import itertools
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from placement_checks.checks.judge import judge
from placement_checks.evidence import files
from placement_checks.evidence.redaction import Redactor
from placement_checks.evidence.secrets import MASKED
from tests.unit.saved import EVIDENCE_FILES

SECRET = "s3cr3tvalue0123456789abc"


def without_secrets(document, **options):
    return Redactor.of(document, {}).document(document, **options)


def secret_values(document):
    return tuple(Redactor.of(document, {}).values)


def scrub(text, values=()):
    return Redactor(values).text(text)


@pytest.mark.parametrize(
    "document",
    [
        {"env": {"HF_TOKEN": SECRET}},
        {"env": {"ANYTHING": SECRET}},
        {"env": {"RAY_AUTH_TOKEN": SECRET}},
        {"runtime_env": {"env_vars": {"WANDB_KEY": SECRET}}},
        {"runtime_env": {"pip": [f"https://me:{SECRET}@example.invalid/x.whl"]}},
        {"runtime_env": {"working_dir": f"https://example.invalid/x.zip?a=1&token={SECRET}"}},
        {"tune": {"config": {"accessToken": SECRET, "note": f"uses {SECRET}"}}},
        {"tune": {"config": {"api-key": {"grid_search": [SECRET, "other"]}}}},
        {"tune": {"config": {"credentials": {"user": SECRET}}}},
        {"tune": {"config": {"table": {"$pairs": [[0, 1], ["password", SECRET]]}}}},
        {"tune": {"config": {"header": f"Bearer {SECRET}"}}},
        {"tune": {"config": {"hub": f"hf_{SECRET}"}}},
        {"script": {"args": ["--token", SECRET]}},
        {"script": {"args": [f"--auth={SECRET}"]}},
    ],
)
def test_a_secret_leaves_the_document_and_every_text(document):
    assert SECRET not in json.dumps(without_secrets(document, keep_switches=True))
    assert SECRET not in scrub(f"ValueError: {document} was refused", secret_values(document))


def test_what_a_reproduction_needs_stays():
    document = {
        "env": {"CUDA_VISIBLE_DEVICES": "0,1", "OMP_NUM_THREADS": "4", "RAY_AUTH_MODE": "token"},
        "tune": {"config": {"env": "CartPole-v1", "max_token": 512, "pad_token": "<pad>", "sort_key": "loss"}},
        "script": {"args": ["--lr", "0.1"]},
    }
    assert without_secrets(document, keep_switches=True) == document
    assert secret_values(document) == ()


def test_evidence_has_only_variables_that_bear_on_placement():
    document = {"env": {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "OMP_NUM_THREADS": "4", "MODE": "training"}}
    assert without_secrets(document)["env"] == {
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
        "OMP_NUM_THREADS": MASKED,
        "MODE": MASKED,
    }
    assert secret_values(document) == (), "ordinary words must stay in logs"


def test_a_masked_grid_keeps_its_trials():
    assert without_secrets({"token": {"grid_search": ["a", "b"]}}) == {"token": {"grid_search": [MASKED, MASKED]}}


def test_a_password_may_be_a_number():
    assert without_secrets({"password": 12345678}) == {"password": MASKED}
    assert secret_values({"password": 12345678}) == ("12345678",)


@pytest.mark.parametrize(
    ("value", "text", "scrubbed"),
    [
        ('it\'s "a"\\b', json.dumps('it\'s "a"\\b'), f'"{MASKED}"'),
        ('it\'s "a"\\b', repr('it\'s "a"\\b'), f"'{MASKED}'"),
        ("p@ss w/rd!", "x=p%40ss%20w%2Frd%21", f"x={MASKED}"),
        ("p@ss w/rd!", "train_0_x=p_ss_w_rd_2025", f"train_0_x={MASKED}_2025"),
        (SECRET, f"train_0_x={SECRET[:18]}_2025", f"train_0_x={MASKED}_2025"),
        ("first line\nsecond line", "(pid=1) first line\n(pid=1) second line", f"(pid=1) {MASKED}\n(pid=1) {MASKED}"),
        ("rain", "training in the rain", f"training in the {MASKED}"),
    ],
)
def test_other_spellings_are_scrubbed(value, text, scrubbed):
    assert scrub(text, [value]) == scrubbed


@pytest.mark.parametrize(
    "words",
    [
        ["--wandb-key", SECRET],
        [f"--wandb-key={SECRET}"],
        [f"+logger.wandb.key={SECRET}"],
        ["--config", json.dumps({"logger": {"apiKey": SECRET}})],
        ["env", f"WANDB_KEY={SECRET}", "python"],
        ["bash", "-c", f"python t.py --lr 1 --password {SECRET} && echo done"],
        ["bash", "-c", f"export DB_PASS='{SECRET}'; python t.py"],
        ["bash", "-c", f"GITHUB_PAT={SECRET} python t.py"],
        ["bash", "-c", f'python t.py --config "{{\\"token\\": \\"{SECRET}\\"}}"'],
        ["sh", "-c", f"curl -H 'Authorization: Bearer {SECRET}' -H x"],
        ["sh", "-c", f"curl -H 'X-Api-Key: {SECRET}'"],
        [f"redis://:{SECRET}@cache.invalid:6379"],
        [f"https://{SECRET}@example.invalid/repository.git"],
    ],
)
def test_a_secret_in_a_command_is_known_wherever_it_turns_up(words):
    document = {"script": {"command": words}}
    assert SECRET not in json.dumps(without_secrets(document))
    for before in ("", "step 17 of 90\n" * 100):
        assert scrub(f"{before}is {SECRET}.", secret_values(document)) == f"{before}is {MASKED}."


@pytest.mark.parametrize(
    "text",
    [
        f"401 for https://example.invalid/x?sig={SECRET}&page=2",
        f"could not connect to host=db password={SECRET} user=app",
        f"mongodb://app:a/b{SECRET}@db.invalid",
        f"amqp://app:p@{SECRET}@queue.invalid/",
        f"Command '['upload', '--token', '{SECRET}']' returned 1",
        f"{{'client_secret': '{SECRET}'}}",
        f"token: {SECRET}",
        f"-----BEGIN RSA PRIVATE KEY-----\n{SECRET}\n-----END RSA PRIVATE KEY-----",
        *(f"rejected: {prefix}{SECRET}" for prefix in ("hf_", "ghp_", "glpat-", "sk-", "xoxb-", "AIza")),
    ],
)
@pytest.mark.parametrize("padding", [0, 1000], ids=["short", "long"])
def test_a_secret_that_nobody_declared_is_found_by_its_looks(text, padding):
    log = "step 17 of 90\n" * padding + text
    assert SECRET not in scrub(log)
    assert scrub(log).startswith("step 17 of 90\n" * padding + text[:4])


@pytest.mark.parametrize(
    "text",
    [
        "python t.py --key lr --sort-key val/episode_return_mean --max-token 512 --token-file /run/token",
        "SyntaxError: invalid token: expected a name",
        "login(token=token, api_key=os.environ['KEY'], password=None)",
        "pad_token='<pad>' tokenizer=bert-base-uncased key=model.layers.12.self_attn.q_proj",
        "GPU-5f2d1c3e-9a7b-4c6d-8e1f-0a2b3c4d5e6f ssh://git@example.invalid http://127.0.0.1:8265/a@b",
        "task-a1b2c3d4e5f6a1b2c3d4e5f6 failed Bearer authentication",
    ],
)
def test_ordinary_text_survives(text):
    assert scrub(text) == text


def test_of_a_shell_only_what_looks_like_a_secret_is_one(tmp_path):
    shell = {"HF_TOKEN": SECRET, "DB_PASSWORD": "hunter2", "DATABASE_URL": "postgres://app:p%40ss-w0rd@db.invalid"}
    ordinary = {"PWD": str(tmp_path), "SSH_AUTH_SOCK": "/tmp/ssh-a1b2c3d4e5f6/agent", "POSTGRES_PASSWORD": "postgres"}
    ordinary |= {"TOKENIZERS_PARALLELISM": "false", "SORT_KEY": "val_loss", "HOSTNAME": "a1b2c3d4e5f6", "TOKEN": "0,1"}
    ordinary |= {"GOOGLE_APPLICATION_CREDENTIALS": "/etc/keys/service.json", "RAY_AUTH_MODE": "token"}
    assert Redactor.of({}, shell | ordinary).values == {SECRET, "hunter2", "p%40ss-w0rd", "p@ss-w0rd"}


def test_the_end_of_a_value_is_masked_where_tune_cuts_off_its_beginning():
    assert scrub(f"key | ...{SECRET[-17:]} |", [SECRET]) == f"key | ...{MASKED} |"


LOG = (
    f"one {SECRET} two\n\xff password={SECRET[::-1]}\r-----BEGIN PRIVATE KEY-----\nAAAA\nBBBB\n"
    f"-----END PRIVATE KEY-----\nhttps://me:madeup@example.invalid hf_{SECRET.upper()}\nlast {SECRET}"
).encode("latin-1")


@given(st.lists(st.integers(0, len(LOG))))
def test_a_log_is_masked_alike_wherever_it_is_cut(cuts):
    chunks = (LOG[start:end] for start, end in itertools.pairwise([0, *sorted(cuts), len(LOG)]))
    assert b"".join(Redactor([SECRET]).stream(chunks)) == (
        b"one <masked> two\n\xff password=<masked>\r-----<masked>-----\n"
        b"https://me:<masked>@example.invalid <masked>\nlast <masked>"
    )


def test_a_line_without_an_end_is_passed_on_in_parts():
    line = (b"x" * 50_001 + SECRET.encode()) * 60
    parts = list(Redactor([SECRET]).stream(line[at : at + 25_013] for at in range(0, len(line), 25_013)))
    assert b"".join(parts) == (b"x" * 50_001 + MASKED.encode()) * 60
    assert max(map(len, parts)) < len(line) / 2


@pytest.mark.parametrize("path", EVIDENCE_FILES, ids=lambda path: path.stem)
def test_masking_changes_no_verdict_whatever_is_taken_for_a_secret(path, tmp_path):
    evidence = files.load(path)
    shell = {f"TOKEN_{number}": word for number, word in enumerate(set(re.findall(r'"([^"]+)"', path.read_text())))}
    document = {**evidence.scenario.document, "expect": evidence.scenario.expect}
    files.save(evidence, tmp_path / "masked.json", Redactor.of(document, shell))
    masked = files.load(tmp_path / "masked.json")
    assert (masked.contexts, masked.assignments) == (evidence.contexts, evidence.assignments)
    assert [(it.name, it.verdict) for it in judge(masked).checks] == [
        (it.name, it.verdict) for it in judge(evidence).checks
    ]


def test_an_actor_may_have_any_name():
    document = {"actors": {"auth": {"run": "a.py:Auth"}}, "expect": {"on_device": {"auth": {"model": "V100"}}}}
    assert without_secrets(document) == document
    assert Redactor.of({"expect": {"apart": ["learner_01"]}}, {"TOKEN": "learner_01"}).values == set()


@pytest.mark.parametrize(
    "words",
    [
        ["curl", "-u", "bob:MADEUP1111aaaa"],
        ["curl", "--user", "bob:MADEUP1111aaaa"],
        ["wandb", "login", "MADEUP1111aaaa2222"],
    ],
)
def test_a_login_in_a_command_is_masked_as_a_list_a_line_and_code(words):
    assert "MADEUP" not in str(Redactor().document({"command": words}))
    assert "MADEUP" not in Redactor().text(f"{' '.join(words)}; subprocess.run({words!r})")


@pytest.mark.parametrize(
    "line", ["docker run -u 1000:1000 -u app:staff image", "python -u train.py", "login successful"]
)
def test_a_command_without_a_login_stays_as_it_is(line):
    assert Redactor().text(line) == line
    assert Redactor().document(line.split()) == line.split()
