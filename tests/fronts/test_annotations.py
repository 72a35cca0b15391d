"""GitHub's annotations, read back by the rules of GitHub's runner. All secrets are made up."""

import dataclasses
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from placement_checks.evidence import files
from placement_checks.evidence.model import Call, Site
from tests.unit.records import gpus, overwritten_mask, two_trials

KNOWN = {"reproduces": ["distinct_devices"]}
SECRET = "MADEUP1111aaaa2222"
UPLOADED = "/tmp/ray/runtime_resources/working_dir_files/_ray_pkg_12ab/train.py"


@pytest.fixture(autouse=True)
def on_github(project, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(project))


def annotations_in(output):
    def decoded(text, *more):
        for char in ("\r", "\n", *more, "%"):
            text = text.replace(f"%{ord(char):02X}", char)
        return text

    annotations = []
    for level, properties, message in re.findall(r"^\s*::(\w+) ?(.*?)::(.*)$", output.replace("\r", "\n"), re.M):
        pairs = (pair.split("=", 1) for pair in properties.split(","))
        annotations.append(
            {"level": level, "message": decoded(message)} | {name: decoded(value, ":", ",") for name, value in pairs}
        )
    return annotations


def places_in(output):
    return [(each["level"], each.get("file"), each.get("line")) for each in annotations_in(output)]


def save_collision(path, **site):
    """Evidence of a trial that overwrote its mask on line 7 of that file, for the scenario `cases/a.yaml`."""
    run = overwritten_mask()
    process = list(run.processes.values())[-1]
    call = Call(at=1.2, act="mask", site=Site(path=str(path), line=7, **site), devices=gpus([0]), value="0")
    run.processes[process.id] = dataclasses.replace(process, calls=(call,))
    evidence = run.evidence()
    scenario = dataclasses.replace(evidence.scenario, path="cases/a.yaml")
    files.save(dataclasses.replace(evidence, scenario=scenario), Path("evidence.json"))


def touch(*paths):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


def test_one_fault_that_fails_several_checks_is_one_error_on_the_blamed_line(command, project, monkeypatch):
    touch("sub/src/train.py")
    monkeypatch.chdir("sub")
    save_collision(project / "sub/src/train.py")
    ran = command("check", "evidence.json", "--json")
    [fault] = json.loads(ran.stdout)["results"][0]["faults"]
    assert (ran.exit_code, places_in(ran.stderr)) == (1, [("error", "sub/src/train.py", "7")])
    [annotation] = annotations_in(ran.stderr)
    assert len(fault["checks"]) > 1
    assert annotation["title"] == f"example: {', '.join(fault['checks'])} failed"
    assert re.search(r'train.py:7 set CUDA_VISIBLE_DEVICES to "0".*\nLikely cause: .*\nRemedy: ', annotation["message"])


@pytest.mark.parametrize(
    ("path", "site", "place"),
    [
        (__file__, {}, ("cases/a.yaml", None)),
        ("{project}/deleted.py", {}, ("cases/a.yaml", None)),
        ("{project}/.venv/library.py", {"in_library": True}, ("cases/a.yaml", None)),
        (UPLOADED, {"code": "train()"}, ("cases/src/train.py", "7")),
        (UPLOADED, {"code": "edited_since()"}, ("cases/a.yaml", None)),
    ],
    ids=["outside", "missing", "library", "uploaded", "only namesakes"],
)
def test_only_a_file_of_the_repository_is_annotated(command, project, path, site, place):
    touch("cases/a.yaml", "cases/train.py", "cases/src/train.py", ".venv/library.py")
    Path("cases/src/train.py").write_text("\n" * 6 + "    train()\n")
    save_collision(path.format(project=project), **site)
    assert places_in(command("check", "evidence.json").stderr) == [("error", *place)]


def test_a_faulty_scenario_is_annotated_though_its_name_has_a_colon(command):
    Path("a: b.placement.yaml").write_text("gpus: many\ntune: {run: hold_gpu}\n")
    assert places_in(command("validate", "a: b.placement.yaml").stderr) == [("error", "a: b.placement.yaml", "1")]


def test_without_any_file_in_the_workspace_the_error_has_none(command):
    save_collision(__file__)
    assert places_in(command("check", "evidence.json").stderr) == [("error", None, None)]


def test_the_users_text_stays_text_and_secrets_stay_masked(command, project, monkeypatch):
    name, code = "a,line=1::b%0A\r\n::warning::c.py", f"f('100%0A', '{SECRET}')\n::warning::x"
    touch(name)
    save_collision(project / name, code=code)
    monkeypatch.setenv("WANDB_API_KEY", SECRET)
    ran = command("check", "evidence.json")
    assert places_in(ran.stderr) == [("error", name, "7")]
    assert "f('100%0A', '<masked>') ::warning::x" in annotations_in(ran.stderr)[0]["message"]
    assert "MADEUP" not in ran.stderr


def test_each_fault_has_its_own_error_unless_it_is_declared(command):
    run = overwritten_mask()
    run.trial("c", [0], start=11, end=19, holder={"status": "failed", "error": "ValueError: no"})
    for reproduces, has_collision in (([], True), (["distinct_devices"], False)):
        files.save(run.evidence(reproduces=reproduces), Path("evidence.json"))
        titles = [each["title"] for each in annotations_in(command("check", "evidence.json").stderr)]
        assert (len(titles), titles[0]) == (1 + has_collision, "example: completed failed")


@pytest.mark.parametrize(
    ("ending", "keys", "level", "said"),
    [
        ("pass", {}, None, ""),
        ("collision", KNOWN, None, ""),
        ("collision", {}, "error", "Likely cause"),
        ("hostile", {}, "error", "<b>x</b>"),
        ("pass", KNOWN, "error", "Not reproduced"),
        ("broken", {}, "error", "The raylet died."),
        ("full", {}, "error", "The disk is full."),
        ("gap", {}, "warning", "could not be decided"),
        ("unmet", {}, "warning", "It needs 8 GPUs."),
    ],
)
def test_run_and_pytest_annotate_alike(command, pytester, write, recorder, ending, keys, level, said):
    path = write("a", ending, **keys)
    ran = command("run", path, "--json")
    assert json.loads(ran.stdout)["exit_status"] == ran.exit_code
    assert places_in(ran.stderr) == ([(level, path, None)] if level else [])
    assert said in ran.stderr
    assert annotations_in(pytester.runpytest("--placement-gpus=simulated").stderr.str()) == annotations_in(ran.stderr)


@pytest.mark.parametrize("value", [None, "false"])
def test_nothing_is_annotated_elsewhere(command, pytester, write, recorder, monkeypatch, value):
    monkeypatch.delenv("GITHUB_ACTIONS") if value is None else monkeypatch.setenv("GITHUB_ACTIONS", value)
    paths = write("a", "collision"), write("b", gpus="two")
    outputs = [command(name, path).output for name in ("run", "validate") for path in paths]
    session = pytester.runpytest("--placement-gpus=simulated", "--continue-on-collection-errors")
    assert annotations_in("\n".join([*outputs, *session.outlines, *session.errlines])) == []


def test_under_xdist_each_is_printed_once(pytester, write):
    write("a", "collision"), write("b", "pass"), write("c", gpus="two")
    ran = pytester.runpytest_subprocess("-p", "tests.fronts.saved_runs", "--placement-gpus=simulated", "-n2")
    places = places_in("\n".join(ran.outlines + ran.errlines))
    assert sorted(places) == [("error", "a.placement.yaml", None), ("error", "c.placement.yaml", "1")]


def test_the_fixture_annotates_only_a_test_that_it_fails(pytester, monkeypatch):
    from placement_checks import api, watching

    files.save(overwritten_mask().evidence(), Path("evidence.json"))
    monkeypatch.setattr(watching, "observe_function", lambda *_, **__: api.check_evidence(Path("evidence.json")))
    pytester.makepyfile(
        test_mine="""
        import pytest
        def test_fails(placement): placement(print)
        def test_unchecked(placement): placement(print, check=False)
        def test_other(): assert False
        @pytest.mark.xfail
        def test_known(placement): placement(print)
        def test_caught(placement):
            with pytest.raises(pytest.fail.Exception):
                placement(print)
        """
    )
    ran = pytester.runpytest()
    ran.assert_outcomes(failed=2, passed=2, xfailed=1)
    assert places_in(ran.stderr.str()) == [("error", "test_mine.py", None)]


def test_validate_annotates_each_problem_on_its_line(command, write):
    Path("bad.yaml").write_text("gpus: two\ntune:\n  run: hold_gpu\n  num_sample: 2\n")
    ran = command("validate", "bad.yaml", write("good"))
    assert (ran.exit_code, places_in(ran.stderr)) == (2, [("error", "bad.yaml", "1"), ("error", "bad.yaml", "4")])
    assert places_in(command("validate", "missing.yaml").stderr) == [("error", None, None)]
    assert command("validate", "good.placement.yaml").stderr == ""


@pytest.mark.parametrize(("keys", "count"), [({}, 1), ({"reproduces": ["scheduled"]}, 0)])
def test_validate_annotates_a_request_that_cannot_fit(command, write, keys, count):
    tune = {"run": "hold_gpu", "resources_per_trial": {"gpu": 3}, "config": {"api_key": "x"}}
    path = write("a", tune=tune, matrix={"tune.config.api_key": [SECRET]}, **keys)
    ran = command("validate", path, "--json")
    assert len(json.loads(ran.stdout)["scenarios"]) == 1
    assert (places_in(ran.stderr), "MADEUP" in ran.stderr) == ([("error", path, None)] * count, False)


def test_watch_annotates_after_an_unfinished_line_and_leaves_the_scripts_output_alone():
    Path("job.py").write_text("import sys\nprint('mine')\nsys.stderr.write('50%|###')\nsys.exit(1)\n")
    line = [sys.executable, "-m", "placement_checks", "watch", "--gpus=simulated", "--", sys.executable, "job.py"]
    ran = subprocess.run(line, capture_output=True, text=True, timeout=120)
    assert (ran.returncode, ran.stdout.startswith("mine\n"), annotations_in(ran.stdout)) == (1, True, [])
    assert [place[:2] for place in places_in(ran.stderr)] == [("error", "job.py")]


def test_a_pass_of_check_says_nothing(command):
    files.save(two_trials().evidence(), Path("evidence.json"))
    assert command("check", "evidence.json").stderr == ""
