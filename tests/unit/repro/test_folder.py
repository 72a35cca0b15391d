"""The report's folder, from literal records. No Ray starts."""

import ast
import getpass
import json
import platform
import re
import subprocess
import sys
from dataclasses import replace

import pytest

from placement_checks import scenario
from placement_checks.checks.judge import judge
from placement_checks.compare.bisection import Bisection, Tried
from placement_checks.errors import HarnessError
from placement_checks.evidence import files
from placement_checks.evidence.model import Call, Site
from placement_checks.repro import folder, replay
from placement_checks.repro.minimise import minimise
from tests.unit.records import Run, card, gpu, overwritten_mask, two_trials
from tests.unit.repro.conftest import TUNE

HOSTILE = "<img src=x> ``` \"\"\" ''' \\ $(id) {x} \x1b[31m\n# h\t\u2028\x85\U0001f600"
SECRET = "hunter2hunter2"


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
        assert name in (out / "repro.py").read_text()  # which never exits with 0 for that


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
    (file := tmp_path / "train.py").touch()
    script = {"command": [sys.executable, "-u"], "file": str(file), "args": ["--token", SECRET]}
    assert repro(case(script=script)).exit_code == 0
    assert written(out).script.argv[1:] == [str(out / "train.py"), "--token", "<masked>"]
    assert SECRET not in everything(out)


def test_a_watched_package_goes_with_the_report(case, repro, out, tmp_path):
    recorded = case(script={"command": [sys.executable, "-u", "-m", "job", "--epochs", "2"]})
    assert "'job' is neither in the scenario's folder nor installed" in repro(recorded).stderr

    (tmp_path / "job").mkdir()
    for name, text in {"__init__": "", "__main__": "from . import net", "net": "import pytest", "other": ""}.items():
        (tmp_path / f"job/{name}.py").write_text(text)
    assert repro(recorded).exit_code == 0
    assert written(out).script.argv == ["python", "-u", "-m", "job", "--epochs", "2"]
    assert {path.stem for path in (out / "job").iterdir()} == {"__init__", "__main__", "net"}
    assert f"pytest {pytest.__version__}\n" in (out / "issue.md").read_text()


def test_a_watched_shell_script_goes_with_what_it_starts(case, repro, out, tmp_path):
    recorded = case(script={"command": ["bash", "jobs/run.sh"]})
    assert "There is no file 'jobs/run.sh'" in repro(recorded).stderr

    (tmp_path / "jobs").mkdir()
    for name in ("jobs/train.py", "prepare.py", "unrelated.py"):
        (tmp_path / name).touch()
    script = f"export HF_TOKEN={SECRET}\npython -m prepare\npython jobs/train.py --password 'also{SECRET[:-1]}3'\n"
    (tmp_path / "jobs/run.sh").write_text(script)
    assert repro(recorded).exit_code == 0
    assert written(out).script.argv == ["bash", "./run.sh"]
    assert {str(it.relative_to(out)) for it in out.rglob("*.py")} == {"repro.py", "prepare.py", "jobs/train.py"}
    assert "python jobs/train.py" in (out / "issue.md").read_text()
    assert "hunter" not in everything(out)
    assert (out / "run.sh").read_text().startswith("export HF_TOKEN=masked\n")


def test_the_issue_quotes_the_blamed_line_without_its_home(case, out):
    run = overwritten_mask()
    site = Site(path="/home/alice/job/train.py", line=7, code='os.environ["CUDA_VISIBLE_DEVICES"] = "0"')
    call = Call(at=1.4, act="mask", site=site, value="0", devices=(gpu(0),))
    culprit = run.assignments[1].process
    run.processes[culprit] = replace(run.processes[culprit], calls=(call,))
    folder.write(case(run), out)

    blamed = (out / "issue.md").read_text().partition("The line that did it:")[2].partition("Where each")[0]
    assert "train.py:7" in blamed
    assert site.code in blamed
    assert "alice" not in everything(out)


def test_the_issue_can_be_pasted_as_it_is(case, out, tmp_path):
    (tmp_path / "train.py").write_text("import long, nowhere_to_be_found\n\ndef train(config):\n\tpass\n")
    (tmp_path / "long.py").write_text("x = 1\n" * 500)
    recorded = case(tune={**TUNE, "run": "train.py:train"})
    evidence = replace(recorded.evidence, versions={"ray": "2.61.0", "driver": "580.95.05"})
    folder.write(replace(recorded, evidence=evidence), out)
    folder.write(replace(recorded, evidence=replace(evidence, gpus="real")), tmp_path / "real")

    issue = (out / "issue.md").read_text()
    assert issue.startswith("# [Tune] Two workers end up on a GPU")
    assert "# train.py\nimport long, nowhere_to_be_found\n\ndef train(config):\n    pass\n" in issue
    assert (out / "repro.py").read_text() in issue
    assert "x = 1" not in issue
    for part in (platform.release(), "nowhere_to_be_found: not installed", "attached:\n\n```text\nlong.py"):
        assert part in issue
    assert "580.95.05" not in issue
    assert "NVIDIA driver 580.95.05" in (tmp_path / "real/issue.md").read_text()


def test_cards_on_several_hosts_are_listed_as_the_table_names_them(case, repro, out):
    run = overwritten_mask()
    run.devices.append(replace(card(0), id="far/GPU-far", host="far", uuid="GPU-far"))
    assert repro(case(run, nodes=[{"gpus": 2}, {"gpus": 1}])).exit_code == 0
    issue = (out / "issue.md").read_text()
    listed = re.findall(r"^Simulated GPU (\S+): Tesla", issue, re.M)
    assert len(set(listed)) == 3
    assert re.search(r"had GPU (\S+) at once", issue)[1] in listed


def test_the_releases_that_a_scenario_declares_are_kept(case, repro, out):
    assert repro(case(reproduces={"checks": ["uses_assigned_device"], "ray": ">=2.56"})).exit_code == 0
    assert written(out).reproduces_on_ray == ">=2.56"
    assert re.match(r"# .*not assigned.*Ray >=2.56", (out / "issue.md").read_text(), re.S)


def test_the_answer_of_bisect_goes_into_the_issue(case, repro, out, tmp_path):
    side = Tried(release="2.39.0", failed=("distinct_devices",), evidence=(str(tmp_path / "evidence.json"),))
    Bisection(name="x", message="", before="2.39.0", after="2.40.0", failed_before=side.failed, tried=(side,)).save()
    assert repro(case()).exit_code == 0
    assert "On Ray 2.39.0, it fails distinct_devices.\nOn Ray 2.40.0, it passes." in (out / "issue.md").read_text()


def test_an_interrupted_run_has_a_report_if_a_fault_had_shown(case, repro, out):
    assert repro(case(two_trials(), "interrupted")).exit_code == 4
    done = repro(case(outcome="interrupted"))
    assert (done.exit_code, "cut short" in done.stdout) == (0, True)
    assert written(out).reproduces == ("distinct_devices", "uses_assigned_device")


def test_the_code_of_a_job_that_was_seen_from_outside_is_not_made_up(case, repro, out):
    recorded = case()
    assert (
        "seen from outside"
        in repro(replace(recorded, evidence=replace(recorded.evidence, view="outside", shows=()))).stdout
    )
    assert "judge_again(" in (out / "repro.py").read_text()
    assert replay.judge_again(out, "uses_assigned_device") == 1
    assert replay.judge_again(out, "within_capacity") == 3


def test_actors_can_stand_in_for_a_job_whose_fault_is_a_mask_in_its_runtime_env(case, repro, out):
    run = Run()
    run.trial("a", [0], runtime_env_mask="0")
    run.trial("b", [0], runtime_env_mask="0", slots=(1,))
    recorded = case(run)
    assert repro(replace(recorded, evidence=replace(recorded.evidence, view="outside", shows=()))).exit_code == 0
    code = (out / "repro.py").read_text()
    assert code.count('Worker.options(num_gpus=1, runtime_env={"env_vars": {"CUDA_VISIBLE_DEVICES": "0"}})') == 2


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


def test_a_smaller_case_replaces_the_reports_own_files_and_no_other(case, out, tmp_path):
    (tmp_path / "train.py").write_text("def train(config): pass\n")
    report = folder.ReportFolder(out)
    report.write(case(tune={"run": "train.py:train", "resources_per_trial": {"gpu": 1}}))
    (out / "notes.txt").write_text("mine")
    report.write(case())
    assert ((out / "train.py").exists(), (out / "notes.txt").read_text()) == (False, "mine")
    (out / "issue.md").write_text("edited")
    with pytest.raises(HarnessError, match=r"something else has written issue\.md"):
        report.write(case())
    assert (out / "issue.md").read_text() == "edited"


@pytest.mark.parametrize(("error", "is_kept"), [("OSError: no room", True), ("KeyError: 'lr'", False)])
def test_a_cut_that_ends_in_an_error_is_kept_only_if_that_is_the_same_error(case, error, is_kept):
    def failing_with(error):
        run = two_trials()
        run.trial("c", [1], start=10, end=12, holder={"status": "failed", "error": error})
        return case(run, env={"A": "1"})

    original, smaller = failing_with("OSError: no room"), failing_with(error)
    assert minimise(original, lambda _: smaller, budget=1) is (smaller if is_kept else original)
