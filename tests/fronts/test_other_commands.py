import json
import re
import subprocess
import sys

import jsonschema
import pytest

from placement_checks.cli import main
from placement_checks.evidence import files
from placement_checks.evidence.model import VERSION
from tests.fronts.saved_runs import scenario_text
from tests.unit.records import overwritten_mask, two_trials

WHOLE_GPUS = {"run": "hold_gpu", "num_samples": 4, "resources_per_trial": {"gpu": 1}}
TOO_BIG = {"run": "hold_gpu", "resources_per_trial": {"gpu": 3}}


def run_and_list_imports(*arguments):
    ran = subprocess.run([sys.executable, "-X", "importtime", *arguments], capture_output=True, text=True, timeout=60)
    return ran, set(re.findall(r"^import time:.*\| +(\w+)", ran.stderr, re.MULTILINE))


@pytest.mark.parametrize(
    ("arguments", "status", "unwanted"),
    [
        ("--help", 0, {"ray", "torch", "pydantic", "rich"}),
        ("check evidence.json", 1, {"ray", "torch"}),
        ("run bad.yaml", 2, {"ray", "torch"}),
    ],
)
def test_what_commands_do_not_import(project, arguments, status, unwanted):
    files.save(overwritten_mask().evidence(), project / "evidence.json")
    (project / "bad.yaml").write_text("gpus: two\n")
    ran, imported = run_and_list_imports("-c", "from placement_checks.cli import main; main()", *arguments.split())
    assert (ran.returncode, "click" in imported, imported & unwanted) == (status, True, set())


def test_collection_imports_neither_ray_nor_torch(write):
    write("a", tune={"run": "PPO", "config": {"env": "CartPole-v1"}})
    ran, imported = run_and_list_imports("-m", "pytest", "--collect-only", "-qs", "--placement-gpus=real")
    assert (ran.returncode, "a.placement.yaml::a" in ran.stdout) == (0, True)
    assert "pydantic" in imported
    assert not imported & {"ray", "torch"}


def test_validate_prints_the_plan(command, write):
    ran = command("validate", write("a", tune=WHOLE_GPUS))
    assert ran.exit_code == 0
    assert "4 trials on 2 GPUs" in ran.stdout
    assert "2 at once" in ran.stdout


def test_validate_as_json(command, write):
    [understood] = json.loads(command("validate", write("a", tune=WHOLE_GPUS), "--json").stdout)["scenarios"]
    assert (understood["scenario"], understood["gpus"], understood["plan"]["at_once"]) == ("a.placement.yaml", 2, 2)


@pytest.mark.parametrize(("keys", "status"), [({}, 1), ({"reproduces": ["scheduled"]}, 0), ({"gpu": 1}, 2)])
def test_validate_on_a_request_that_cannot_fit(command, write, keys, status):
    assert command("validate", write("a", tune=TOO_BIG, **keys)).exit_code == status


@pytest.mark.parametrize(
    ("evidence", "status", "verdict"),
    [
        (two_trials().evidence(), 0, "pass"),
        (overwritten_mask().evidence(), 1, "fail"),
        (overwritten_mask().evidence(reproduces=["distinct_devices"]), 0, "fail"),
        (two_trials().evidence("timeout"), 3, "inconclusive"),
        (two_trials().evidence("interrupted"), 4, "error"),
    ],
)
def test_check_judges_a_saved_record(command, project, evidence, status, verdict):
    files.save(evidence, project / "evidence.json")
    ran = command("check", "evidence.json", "--json")
    assert (ran.exit_code, json.loads(ran.stdout)["results"][0]["verdict"]) == (status, verdict)
    assert "example (simulated GPUs)" in command("check", ".").stdout


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda text: text[:200], "is cut short"),
        (lambda text: '{"results": []}', "is not an evidence file"),
        (lambda text: text.replace(f'"version":{VERSION}', '"version":99'), "upgrade placement-checks"),
    ],
)
def test_check_refuses_what_it_cannot_trust(command, project, damage, said):
    path = project / "evidence.json"
    files.save(two_trials().evidence(), path)
    path.write_text(damage(path.read_text()))
    ran = command("check", path)
    assert (ran.exit_code, ran.stdout, said in ran.stderr) == (2, "", True)


def test_explain(command):
    assert "distinct_devices" in command("explain").stdout.split()
    assert "CUDA_VISIBLE_DEVICES" in command("explain", "distinct_devices").stdout
    slip = command("explain", "distinct_device")
    assert (slip.exit_code, "distinct_devices" in slip.stderr) == (2, True)


def test_the_schema_tells_a_scenario_from_other_data(command):
    validator = jsonschema.Draft202012Validator(json.loads(command("schema").stdout))
    assert validator.is_valid(json.loads(scenario_text()))
    assert not validator.is_valid({"gpus": 2, "tune": 3})


@pytest.mark.torch
@pytest.mark.ray_from("2.44")
def test_validate_lists_every_config_that_rllib_refuses(command, write):
    refused = {"run": "PPO", "config": {"env": "CartPole-v1", "num_learners": "many"}}
    ran = command("validate", write("a", tune=refused), write("b", tune=refused))
    assert ran.exit_code == 2
    assert ("a.placement.yaml: " in ran.stderr, "b.placement.yaml: " in ran.stderr) == (True, True)


def test_the_help_lists_every_command_once_under_a_task(command):
    listed = re.findall(r"^  (\w+)  ", command("--help").output.partition("Judge a job:")[2], re.MULTILINE)
    assert sorted(listed) == sorted(main.commands)
