"""`python -m tests.hardware`, rehearsed on the stubs."""

import subprocess
import sys

import pytest

from tests.hardware import recording

pytestmark = [pytest.mark.ray, pytest.mark.slow]

SHIPPED = "tests/hardware/test_shipped.py::test_it_ends_as_declared"


def rehearse(folder, *options):
    command = [sys.executable, "-m", "tests.hardware", "--lanes=1", f"--out={folder}", *options]
    status = subprocess.run(command, cwd=recording.ROOT, timeout=600).returncode
    summary = recording.summary_of(folder)
    assert summary["ran_on"] == "stubs"
    return status, {test: result["status"] for test, result in summary["tests"].items()}


def test_the_headline_case_leaves_a_recording_that_can_be_judged_again(tmp_path):
    assert rehearse(tmp_path, "-k", "two-trials or second-gpu") == (
        0,
        {f"{SHIPPED}[basics/two-trials]": "passed", f"{SHIPPED}[mixed-cards/second-gpu]": "skipped"},
    )
    [run] = recording.runs_in(tmp_path)
    passed = {"verdict": "pass", "complaints": {}}
    assert recording.judgement(run.evidence()) == recording.judgement(run.assembled_again()) == passed


def test_the_questions_on_utilisation_get_the_stubs_known_answers(tmp_path):
    status, statuses = rehearse(tmp_path, "-k", "test_utilisation or test_gpu_time")
    assert (status, set(statuses.values())) == (0, {"passed"})
    results = recording.summary_of(tmp_path)["tests"].values()
    measured = {question: answer for result in results for question, answer in result.get("measured", {}).items()}
    assert measured["seconds in the buffer"] == pytest.approx(10, abs=1)
    assert measured["copies alone"] == {"card": 0, "process": None}
    assert measured["account"]["busy"] > 5


def test_without_time_nothing_passes(tmp_path):
    assert rehearse(tmp_path, "--minutes=0.1", "-k", "two-trials") == (
        3,
        {f"{SHIPPED}[basics/two-trials]": "not reached"},
    )
