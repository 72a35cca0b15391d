"""The report's folder, from literal records. No Ray starts."""

import ast
import getpass
import json
import re
import subprocess
import sys
from dataclasses import replace

import pytest
from click.testing import CliRunner

from placement_checks import scenario
from placement_checks.checks.judge import judge
from placement_checks.cli import main
from placement_checks.evidence import files
from placement_checks.evidence.redaction import Redactor
from placement_checks.repro import folder
from placement_checks.repro.case import Case
from placement_checks.repro.minimise import minimise
from tests.unit.records import Run, card, overwritten_mask, reading, two_trials

HOSTILE = "<img src=x> ``` \"\"\" ''' \\ $(id) {x} \x1b[31m\n# h\t\u2028\x85\U0001f600"
SECRET = "hunter2hunter2"
TUNE = {"run": "hold_gpu", "resources_per_trial": {"gpu": 1}, "num_samples": 2}


@pytest.fixture
def case(tmp_path):
    def build(run=None, **document):
        document = {"gpus": 2, **({} if document.keys() & {"actors", "script"} else {"tune": TUNE}), **document}
        loaded = scenario.from_mapping(document, folder=tmp_path, name="example")
        evidence = (run or overwritten_mask()).evidence()
        subject = replace(evidence.scenario, path=str(loaded.path), document=Redactor().document(loaded.as_document()))
        evidence = replace(evidence, scenario=subject)
        return Case(loaded, evidence, judge(evidence))

    return build


@pytest.fixture
def out(tmp_path):
    return tmp_path / "report"


@pytest.fixture
def repro(tmp_path, out):
    def invoke(case, *options):
        files.save(case.evidence, tmp_path / "evidence.json")
        return CliRunner().invoke(main, ["repro", str(tmp_path / "evidence.json"), "--out", str(out), *options])

    return invoke


def everything(out):
    return "\n".join(path.read_text() for path in out.rglob("*") if path.is_file())


def written(out):
    [loaded] = scenario.load(out / "scenario.placement.yaml")
    return loaded


def test_the_folder(case, repro, out):
    run = overwritten_mask()
    run.devices = [card(0, "NVIDIA GeForce RTX 3090", memory=24 * 2**30), card(1, "NVIDIA Z9"), card(2, offered=False)]
    recorded = case(run)
    assert repro(replace(recorded, evidence=replace(recorded.evidence, gpus="real"))).exit_code == 0

    assert {path.name for path in out.iterdir()} == {"repro.py", "issue.md", "scenario.placement.yaml", "evidence.json"}
    assert written(out).reproduces == tuple(check.name for check in recorded.result.failed)
    assert [(it.model, it.memory >> 30) for it in written(out).gpus] == [
        ("NVIDIA GeForce RTX 3090", 24),
        ("NVIDIA Z9", 16),
    ]
    assert written(out).gpus[0].context == 300 * 2**20
    assert judge(files.load(out)).checks == recorded.result.checks
    for part in ("### What happened + What you expected", "**real**", "ray 2.61.0", "GPU 1: NVIDIA Z9", "NVML device"):
        assert part in (out / "issue.md").read_text()
    tree = ast.parse((out / "repro.py").read_text())
    imported = {it.name for node in ast.walk(tree) if isinstance(node, ast.Import) for it in node.names}
    imported |= {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    assert {name.partition(".")[0] for name in imported} - sys.stdlib_module_names == {"ray", "torch", "pynvml"}


def test_a_script_that_cannot_observe_has_a_status_of_its_own(case, out):
    folder.write(case(), out)
    (out / "pynvml.py").write_text("def nvmlInit():\n    raise RuntimeError('no driver')\n")
    (out / "ray.py").write_text("init = None\n")
    done = subprocess.run([sys.executable, out / "repro.py"], capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr.splitlines()[-1]) == (3, "RuntimeError: no driver")


def test_hostile_text_stays_text(case, out):
    run = Run()
    run.trial(HOSTILE, [0])
    run.trial("b", [0])
    config = {HOSTILE: HOSTILE, "no": ["no", "1/8", "010", "", None, 1e-5, float("inf")], "steps": {0: 1}}
    folder.write(case(run, description=HOSTILE, tune={**TUNE, "config": config}), out)

    assert written(out).tune.config == config
    tree = ast.parse((out / "repro.py").read_text())
    [argument] = [node.value for node in ast.walk(tree) if isinstance(node, ast.keyword) and node.arg == "config"]
    assert eval(ast.unparse(argument)) == config
    issue = (out / "issue.md").read_text()
    assert "<img" in issue
    assert issue.replace("\n", "").isprintable()
    assert "<img" not in re.sub(r"(?ms)^(`{3,})\w+\n.*?^ {0,3}\1`*$", "", issue)


def test_nothing_private_is_written(case, out, tmp_path, monkeypatch):
    monkeypatch.setattr(getpass, "getuser", lambda: "alice")
    (tmp_path / "train.py").write_text(f'API_KEY = "in-the-code-123"  # or {SECRET}\n\ndef train(config): ...\n')
    run = overwritten_mask()
    error = f"OSError: {SECRET} of alice in /home/bob/x on gpu7.corp.example (10.1.2.3, fe80::1ff:fe23)"
    run.trial("c", [1], start=10, end=12, holder={"status": "failed", "error": error})
    tune = {**TUNE, "run": "train.py:train", "config": {"data": "/home/alice/data", "password": SECRET}}
    recorded = case(run, env={"HF_TOKEN": SECRET, "MODE": "internal", "OMP_NUM_THREADS": "4"}, tune=tune)
    files.save(recorded.evidence, path := tmp_path / "evidence.json")
    path.write_text(path.read_text().replace('"host/', '"gpu7/').replace(':"host"', ':"gpu7"'))
    caveats = folder.write(replace(recorded, evidence=files.load(path)), out)

    for private in (SECRET, "in-the-code", "alice", "bob", "gpu7", "corp", "10.1.2.3", "fe80", '"internal"', tmp_path):
        assert str(private) not in everything(out)
    assert judge(files.load(out)).placements == recorded.result.placements
    assert written(out).env == {"OMP_NUM_THREADS": "4"}
    assert files.load(out).scenario.document["env"] == {"OMP_NUM_THREADS": "<masked>"}
    for name in ("HF_TOKEN", "MODE", "tune.config.data", "tune.config.password", "train.py"):
        assert any(name in caveat for caveat in caveats)
        assert name in (out / "repro.py").read_text()


def test_no_id_keeps_its_host(case, out, tmp_path):
    run = overwritten_mask()
    driver = run.driver()
    run.actor("made by the driver", [1], start=10, end=12, parent=driver.id)
    run.group("idle", 1, maker=driver.id)
    run.gap(20, 21, 0, process=driver.process)
    recorded = case(run)
    files.save(recorded.evidence, path := tmp_path / "evidence.json")
    path.write_text(path.read_text().replace('"host/', '"gpu7/').replace(':"host"', ':"gpu7"'))
    folder.write(replace(recorded, evidence=files.load(path)), out)

    assert "gpu7" not in everything(out)
    published = files.load(out)
    assert published.groups[0].maker in {work.id for work in published.assignments}


def test_the_users_files_and_their_local_imports_go_with_it(case, out, tmp_path):
    sources = {
        "code/repro.py": "import os\nfrom nets import small\n\ndef train(config): ...\n",
        "code/nets/__init__.py": "",
        "code/nets/small.py": "from .layers import *\n",
        "code/nets/layers.py": "",
        "code/unrelated.py": "",
        "hooks.py": "def start(): ...\n",
    }
    for name, text in sources.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    runtime_env = {"worker_process_setup_hook": "hooks.start", "working_dir": "code"}
    folder.write(case(tune={**TUNE, "run": "code/repro.py:train"}, runtime_env=runtime_env), out)

    copied = {str(path.relative_to(out)) for path in out.rglob("*.py")} - {"repro.py"}
    assert copied == {"user_repro.py", "hooks.py", "nets/__init__.py", "nets/small.py", "nets/layers.py"}
    assert written(out).tune.run.file == out / "user_repro.py"
    assert '"working_dir": "."' in (out / "repro.py").read_text()


@pytest.mark.parametrize("form", ["tune", "script"])
def test_files_that_have_moved(case, repro, out, tmp_path, form):
    (file := tmp_path / "train.py").write_text("def train(config): ...\n")
    recorded = case(**{form: str(file) if form == "script" else {**TUNE, "run": "train.py:train"}})
    (tmp_path / "moved").mkdir()
    file.rename(tmp_path / "moved/train.py")

    refused = repro(recorded)
    assert refused.exit_code == 2
    assert "train.py" in refused.stderr
    assert "--code" in refused.stderr
    assert not out.exists()
    assert repro(recorded, "--code", str(tmp_path / "moved")).exit_code == 0
    assert (out / "train.py").exists()


def test_a_setup_hook_that_is_gone(case, repro):
    done = repro(case(runtime_env={"worker_process_setup_hook": "vanished.start"}))
    assert done.exit_code == 2
    assert "'vanished' is neither in the scenario's folder nor installed" in done.stderr


def test_a_watched_command(case, repro, out, tmp_path):
    assert "only a command" in repro(case(script={"command": ["python", "-m", "train"]})).stderr

    (file := tmp_path / "train.py").touch()
    script = {"command": [sys.executable, "-u"], "file": str(file), "args": ["--token", SECRET]}
    assert repro(case(script=script)).exit_code == 0
    assert written(out).script.argv[1:] == [str(out / "train.py"), "--token", "<masked>"]
    assert SECRET not in everything(out)


def only_a_mask():
    run = Run()
    run.trial("a", [0])
    run.read(run.trial("b", [1]), reading(5, [0]))
    return run


@pytest.mark.parametrize(
    ("run", "document", "caveat"),
    [
        (two_trials(max_context_overhead=2**20), {"expect": {"max_context_overhead": "1MiB"}}, "cannot judge"),
        (overwritten_mask(), {"actors": {"a": {"num_gpus": 1, "pin": {"index": 0}}}}, "cannot pin"),
        (only_a_mask(), {}, "only a mask showed it"),
    ],
)
def test_what_the_script_cannot_judge_is_said(case, repro, out, run, document, caveat):
    assert caveat in repro(case(run, **document)).stdout
    assert caveat in (out / "issue.md").read_text()
    assert re.search(rf"doubts = \[\s*\".*{caveat}", (out / "repro.py").read_text())


def test_a_run_that_did_not_fail_has_nothing_to_reproduce(case, repro, out):
    done = repro(case(two_trials()))
    assert done.exit_code == 2
    assert "nothing to reproduce" in done.stderr
    assert not out.exists()


def test_no_file_is_overwritten(case, repro, out):
    out.mkdir()
    (out / "repro.py").write_text("mine")
    done = repro(case())
    assert (done.exit_code, everything(out)) == (2, "mine")
    assert "exists already" in done.stderr


@pytest.mark.parametrize("options", [["--budget", "3"], ["--only", "x"], ["--minimise", "--check", "released"]])
def test_options_that_do_not_apply(case, repro, options):
    done = repro(case(), *options)
    assert done.exit_code == 2
    assert options[-2] in done.stderr


def test_a_cut_that_fails_for_another_cause_is_not_kept(case):
    other = Run()
    other.trial("a", [0])
    other.trial("b", [0])
    original, said = case(env={"API_TOKEN": SECRET}), []
    assert "distinct_devices" in [check.name for check in case(other).result.failed]
    assert minimise(original, lambda _: case(other), budget=5, say=said.append) is original
    assert "Run 2 of at most 5: without env.API_TOKEN" in said


def test_simulate_gives_the_scenarios_cards_and_the_commands_status(write_scenario):
    path = write_scenario("{gpus: [T4, RTX 3090], tune: {run: hold_gpu}}")
    code = (
        "import json, pynvml as n; n.nvmlInit();"
        "print(json.dumps([n.nvmlDeviceGetName(n.nvmlDeviceGetHandleByIndex(i)) for i in range(2)])); exit(7)"
    )
    program = [sys.executable, "-c", "from placement_checks.cli import main; main()", "simulate", "--like", path]
    done = subprocess.run([*program, "--", sys.executable, "-c", code], capture_output=True, text=True, timeout=60)
    assert (done.returncode, json.loads(done.stdout)) == (7, ["Tesla T4", "NVIDIA GeForce RTX 3090"])
