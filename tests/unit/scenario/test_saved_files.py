"""Files as people save and type them: the same result as the clean file, or a message that names the cause."""

import codecs
import math
import time

import pytest

from placement_checks.scenario import ScenarioError, find_files, load

CLEAN = """\
description: Café
gpus: 2
timeout: 120
env:
  CUDA_VISIBLE_DEVICES: "0,1"
tune:
  run: hold_gpu
  reuse_actors: true
  resources_per_trial: {cpu: 1, gpu: 0.125}
  config: {lr: 0.0001}
"""
HEAD = "gpus: 1\ntune:\n  run: hold_gpu\n"

SAME = {
    "utf-8 mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 big-endian": codecs.BOM_UTF16_BE + CLEAN.encode("utf-16-be"),
    "utf-16 crlf": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "joined with cat": CLEAN.replace("tune:", "\ufefftune:").encode("utf-8-sig"),
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "cr": CLEAN.replace("\n", "\r").encode(),
    "tabs after colons": CLEAN.replace(": ", ":\t"),
    "trailing tabs": CLEAN.replace("\n", "\t\n\t\n\t# note\n"),
    "document markers": f"%YAML 1.1\n---\n{CLEAN}...\n---\n",
    "letter case": CLEAN.replace("gpus", "GPUs")
    .replace("gpu:", "GPU:")
    .replace("tune", "Tune")
    .replace("true", "TRUE"),
    "hyphens": CLEAN.replace("reuse_actors", "reuse-actors"),
    "yes": CLEAN.replace("true", "yes"),
    "quoted": CLEAN.replace("gpus: 2", 'gpus: "2"').replace("0.125", "'0.125'").replace("true", '"true"'),
    "fraction": CLEAN.replace("0.125", "1/8"),
    "exponent": CLEAN.replace("0.0001", "1e-4"),
    "float tag": CLEAN.replace("0.0001", "!!float 1e-4"),
    "minutes": CLEAN.replace("120", "2m"),
    "unquoted mask": CLEAN.replace('"0,1"', "0,1"),
    "unquoted mask in braces": CLEAN.replace('\n  CUDA_VISIBLE_DEVICES: "0,1"', " {CUDA_VISIBLE_DEVICES: 0,1}"),
    "null": CLEAN + "cpus: null\n",
    "merge": "x-base: &base {cpu: 1, gpu: 1}\n" + CLEAN.replace("cpu: 1, gpu: 0.125", "gpu: 0.125, <<: *base"),
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_gives_the_same_as_the_clean_file(load_one, content):
    assert load_one(content) == load_one(CLEAN)


def test_empty_sections_are_absent(load_one):
    assert load_one(HEAD + "  config:\nenv:\nexpect:\nreproduces:\n") == load_one(HEAD)


@pytest.mark.parametrize("typed", ["0", "0,1", "01", "1.10", "-1", "true", "1e3", "GPU-1a,GPU-2b"])
def test_variables_are_kept_as_typed(load_one, typed):
    scenario = load_one(f"{HEAD}env:\n  A: {typed}\nruntime_env: {{env_vars: {{A: {typed}, B: ''}}}}")
    assert scenario.env == {"A": typed}
    assert scenario.runtime_env == {"env_vars": {"A": typed, "B": ""}}
    assert type(scenario.env["A"]) is str


@pytest.mark.parametrize(
    ("typed", "value"),
    [
        ("1e-4", 0.0001),
        ("1_000", 1000),
        ("0x10", 16),
        ("!!float 1", 1.0),
        ("-.inf", -math.inf),
        ("False", False),
        ("~", None),
        ("", None),
        ('"7"', "7"),
        ("!!str 7", "7"),
        ("'no'", "no"),
        ("2024-01-02", "2024-01-02"),
        ("cuda:0", "cuda:0"),
        ("1.2.3", "1.2.3"),
        ("3x3", "3x3"),
        ("2024/01/02", "2024/01/02"),
        ("./.", "./."),
        ("2 layers, wide", "2 layers, wide"),
        ("(e)", "(e)"),
        ("'1e-4,'", "1e-4,"),
        ("[0,5]", [0, 5]),
        ("{0: a, '1': b}", {0: "a", "1": "b"}),
        ('"\\ud83d\\ude00"', "\U0001f600"),
    ],
)
def test_config_values(load_one, typed, value):
    read = load_one(f"{HEAD}  config:\n    key: {typed}").tune.config["key"]
    assert (read, type(read)) == (value, type(value))


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("0,5", "decimals with a point"),
        ("{a: 0,5}", "decimals with a point"),
        ("[0,5, 0,25]", "decimals with a point"),
        ("1/8", "as a decimal"),
        ("no", "true or false"),
        ("None", "write null"),
        ("010", "leading zero"),
        ("10 000", "digits together"),
        ("(64, 64)", "brackets"),
        ("(1e-4, 1e-3)", "brackets"),
        ("1e-4,", "drop the mark"),
        ("True,", "drop the mark"),
        ("1e-4, 1e-3", "list as [1, 2]"),
        ("{grid_search: [1e-4 1e-3]}", "list as [1, 2]"),
        ("{grid_search: [0,5; 0,25]}", "list as [1, 2]"),
        ("1e-4# small", "space before a comment"),
        ("10**-4", "as a decimal"),
        ("2 * 1024", "as a decimal"),
        ("NaN", "write null"),
        ("grid_search([1, 2])", "{grid_search: [1, 2]}"),
        ("{lr=0.1}", "write NAME: value"),
        ("{a: ,5}", "key without a value"),
        ("1e999", "too large"),
        ("tune.grid_search([1, 2])", "{grid_search: [1, 2]}"),
        ("{lr:0.1}", "space after the colon"),
        ("{a: 0, 1}", "key without a value"),
        ("\u201c0\u201d", "curly quotes"),
        ("1e\u22124", "typographic minus"),
        ("1\u00a0", "no-break"),
        ("a\tb", "a tab inside"),
        ("{[1]: 2}", "a key must be a name"),
        ("{<<: 3}", "merges mappings"),
        ("*missing", "needs a finished &missing"),
        ("&loop [*loop]", "needs a finished &loop"),
        ("\x07", "control character"),
    ],
)
def test_ambiguous_config_values_are_refused(problems, typed, cause):
    line = problems(f"{HEAD}  config:\n    key: {typed}")[0]
    assert line.startswith("5:")
    assert cause in line


@pytest.mark.parametrize(
    ("content", "start"),
    [
        (CLEAN.encode("cp1252"), "1:17: byte 0xe9 is not UTF-8 text; save the file as UTF-8"),
        (CLEAN.replace("é", "e").encode("utf-16-le"), "1:2: the control character U+0000 is not allowed; save the"),
        (CLEAN.encode("utf-32"), "1:1: the control character U+0000 is not allowed; save the file as plain UTF-8"),
        (CLEAN.replace("120", "\a").encode("utf-16"), "3:10: the control character U+0007"),
        (CLEAN.encode("utf-16")[:-1], "10:23: byte 0x0a is not UTF-16-LE text"),
        (CLEAN.replace("  ", "\t"), "5:1: a tab in the indentation"),
        (CLEAN.replace("timeout: ", "timeout:\u00a0"), "3:9: invalid YAML: a no-break"),
        (CLEAN.replace("Café", "Note: this"), "1:18: invalid YAML: unexpected ':'"),
        (CLEAN.replace("0.125", "0,125"), "9:38: tune.resources_per_trial.gpu: the comma in '0,125' is ambiguous"),
        (CLEAN.replace('"0,1"', ""), '5:3: env.CUDA_VISIBLE_DEVICES: no value: write ""'),
        (CLEAN.replace("0.125", ""), "9:33: tune.resources_per_trial.gpu: expected a number, got an empty value"),
        (CLEAN + "gpus: 1", "11:1: duplicate key 'gpus'; it is also on line 2"),
        (CLEAN + "GPUS: 1", "11:1: 'GPUS' repeats 'gpus'"),
        (CLEAN + "reproduces:\n  ray: >=2.56", "12:9: invalid YAML: quote a value that starts with >"),
        (CLEAN + "expect: {a: 1", "11:14: invalid YAML: expected ',' or '}'"),
        (f"```yaml\n{CLEAN}```", "1:1: invalid YAML: a Markdown fence"),
        ("# nothing\n", "1:1: the file holds no scenario"),
        ("- gpus: 1\n", "1:1: a scenario is a mapping"),
        ("%YAML 1.9\n---\ngpus: 1", "1:1: invalid YAML"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_names_the_cause_and_its_place(problems, content, start):
    [line] = problems(content)
    assert line.startswith(start)


def test_tags_run_no_code(problems, tmp_path):
    [line] = problems(f"{HEAD}  config: {{a: !!python/object/apply:os.mkdir ['{tmp_path}/made']}}")
    assert "the tag !!python/object/apply:os.mkdir is not allowed" in line
    assert not (tmp_path / "made").exists()


def test_rays_experiment_layout(load_one, problems):
    experiment = "cartpole-ppo:\n  env: CartPole-v1\n  run: PPO\n  config: {lr: 1e-4}\n"
    tune = load_one("gpus: 1\n" + experiment).tune
    assert (tune.name, tune.run.name, tune.config) == ("cartpole-ppo", "PPO", {"env": "CartPole-v1", "lr": 0.0001})
    assert problems(experiment) == ["1:1: the key 'gpus' is required"]
    assert problems(f"gpus: 1\n{experiment}other: {{run: PPO}}")[0].startswith("6:1: 'other' is a second experiment")


@pytest.mark.parametrize(("name", "run"), [("expt", "run"), ("gpu", "run"), ("exp", "Run")])
def test_an_experiment_is_known_whatever_its_name_and_letter_case(load_one, name, run):
    assert load_one(f"gpus: 1\n{name}: {{{run}: hold_gpu}}").tune.name == name


def test_a_slip_for_tune_is_no_experiment(problems):
    assert "2:1: unknown key 'tuen'; did you mean 'tune'?" in problems("gpus: 1\ntuen: {run: hold_gpu}")


PAST_LIMITS = {
    "256 KiB": "#" * 300_000,
    "32 levels": "a: " + "[" * 40 + "]" * 40,
    "32 level": "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(40)),
    "10,000 keys": "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(25)),
    "100,000 trials": HEAD + "  config:\n" + "".join(f"    a{n}: {{grid_search: [1, 2]}}\n" for n in range(64)),
    "100,000": HEAD + "  num_samples: 60000\n  config: {a: {grid_search: [1, 2]}}",
    "256 items": HEAD + "matrix:\n" + "".join(f"  tune.config.a{n}: [1, 2]\n" for n in range(30)),
    "32 paths": HEAD + "matrix:\n" + "".join(f"  tune.config.a{n}: [1]\n" for n in range(40)),
    "100,000 keys": HEAD + f"  config: {{a: {[1] * 300}}}\nmatrix: {{cpus: {list(range(1, 251))}}}",
    "1,024": HEAD.replace("1", "1000000000"),
}


@pytest.mark.parametrize(("limit", "content"), PAST_LIMITS.items(), ids=PAST_LIMITS)
def test_refuses_past_a_limit_within_a_second(problems, limit, content):
    start = time.process_time()
    [line] = problems(content)
    assert f"limit of {limit}" in line
    assert time.process_time() - start < 1


def test_too_many_nodes_are_refused_before_their_cards_are_made(problems):
    [line] = problems("tune: {run: hold_gpu}\nnodes: [" + "{gpus: unreadable}, " * 300 + "]")
    assert "from 1 to 16 nodes, got 300" in line


def test_finds_files_sorted_and_once(tmp_path):
    for name in ("b.yaml", "a.YML", "é dir/c.placement.yaml", "notes.txt", ".hidden/d.yaml", "._b.yaml"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(HEAD)
    (tmp_path / "é dir/loop").symlink_to(tmp_path)
    files = find_files([tmp_path / "b.yaml", str(tmp_path)])
    assert files == [tmp_path / "a.YML", tmp_path / "b.yaml", tmp_path / "é dir/c.placement.yaml"]
    assert [load(file)[0].name for file in files] == ["a", "b", "c"]


def test_reports_every_path_without_scenarios(tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "grid.yml").touch()
    with pytest.raises(ScenarioError) as caught:
        find_files([tmp_path / "empty", tmp_path / "grid.yaml"])
    assert str(caught.value).splitlines() == [
        f"{tmp_path}/empty: this folder holds no .yaml or .yml file",
        f"{tmp_path}/grid.yaml: no such file or folder; did you mean '{tmp_path}/grid.yml'?",
    ]


@pytest.mark.parametrize(("name", "cause"), [("gone.yaml", "no such file"), (".", "is a folder")])
def test_loading_what_is_no_file(tmp_path, name, cause):
    with pytest.raises(ScenarioError, match=cause):
        load(tmp_path / name)
