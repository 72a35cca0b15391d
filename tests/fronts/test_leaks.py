"""No secret is in anything that a run writes, wherever it came from. All of them are made up."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import placement_checks as pc
from placement_checks.checks import custom
from placement_checks.evidence import files

SECRET = "MADEUP1111aaaa2222"


def leaks(*folders):
    paths = [path for folder in folders for path in [Path(folder), *Path(folder).rglob("*")]]
    assert any(path.is_file() for path in paths)
    return [path for path in paths if "MADEUP" in str(path) or (path.is_file() and "MADEUP" in path.read_text())]


def test_secrets_from_the_shell_the_command_and_the_script_itself_are_masked(command, monkeypatch):
    monkeypatch.setenv("WANDB_KEY", SECRET)
    monkeypatch.setenv("DATABASE_URL", "postgres://app:MADEUPpw@db.invalid/x")
    Path("job.py").write_text(
        "import os, sys\n"
        "print(sys.argv, os.environ['WANDB_KEY'], os.environ['DATABASE_URL'][15:23], sys.argv[2])\n"
        "raise OSError('hf_' + 'madeup'.upper() * 5, 'https://me:' + 'madeup'.upper() + '@example.invalid')\n"
    )
    script = [sys.executable, "job.py", "--password", "MADEUPtoo", "--key", "lr", '{"a": {"token": "MADEUP4444bb"}}']
    judged = pc.watch(script, gpus="simulated")
    assert judged.result.verdict == "fail"
    assert "'--key', 'lr'" in (judged.evidence.parent / "ray.log").read_text()
    assert command("repro", judged.evidence, "--out", "report").exit_code == 0
    assert leaks("placement-results", "report") == []


def test_a_check_gets_its_real_argument_and_saved_evidence_is_not_judged_without_it(command, monkeypatch):
    given = []

    def uploads(_evidence, argument):
        given.append(argument)
        return pc.Answer("fail", f"{argument['api_key']} was refused", remedy=f"Renew {argument['api_key']}")

    monkeypatch.setitem(custom._registered, "uploads", uploads)
    Path("job.py").write_text("raise SystemExit(1)")
    argument = {"api_key": SECRET, "tries": 2}
    judged = pc.run_scenario(
        pc.build_scenario({"gpus": 1, "script": "job.py", "expect": {"uploads": argument}}), gpus="simulated"
    )
    assert given == [argument]
    assert [check.message for check in judged.result.failed if check.name == "uploads"] == ["<masked> was refused"]
    [again] = json.loads(command("check", judged.evidence, "--json").stdout)["results"]
    assert [check["verdict"] for check in again["checks"] if check["name"] == "uploads"] == ["inconclusive"]
    assert given == [argument]
    assert leaks("placement-results") == []

    # As an earlier release saved it.
    Path("old.json").write_text(judged.evidence.read_text().replace("<masked>", SECRET, 1))
    assert files.load(Path("old.json")).scenario.expect == {"uploads": argument}
    assert command("repro", "old.json", "--out", "report").exit_code == 0
    assert leaks("report") == []


@pytest.fixture
def matrix(write, recorder):
    values = {"tune.config.api_key": [SECRET, "MADEUP5555cccc6666"]}
    return write("a", "collision", tune={"run": "hold_gpu", "config": {"api_key": "x"}}, matrix=values)


def test_a_secret_in_a_matrix_names_no_folder_and_no_test(pytester, matrix):
    ran = pytester.runpytest(matrix, "--junitxml=junit.xml", "--placement-summary=summary.md")
    ran.assert_outcomes(failed=2)
    assert leaks("placement-results", "junit.xml", "summary.md") == []


def test_the_rerun_line_of_such_an_item_works(command, matrix):
    ran = command("run", matrix, "--summary=summary.md")
    assert "MADEUP" not in ran.stdout
    assert leaks("placement-results", "summary.md") == []
    name = ran.stdout.partition("'--only=")[2].partition("'")[0]
    assert command("run", matrix, "--only", name).exit_code == 1


def test_a_literal_from_the_middle_of_a_statement_is_in_no_result_and_the_report_still_reproduces(command):
    Path("job.py").write_text(
        f'def check(value):\n    raise OSError("refused " + value)\nAPI_KEYS = [\n    check("{SECRET}"),\n]\n'
    )
    judged = pc.watch([sys.executable, "job.py"], gpus="simulated")
    assert files.load(judged.evidence).outcome.error == "OSError: refused <masked>"
    assert command("repro", judged.evidence, "--out", "report").exit_code == 0
    assert leaks("placement-results", "report") == []
    assert subprocess.run([sys.executable, "report/repro.py"], capture_output=True).returncode == 1
