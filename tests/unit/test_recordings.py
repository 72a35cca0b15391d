"""Every folder that `python -m tests.hardware` left, and that was copied to saved/recordings/, is judged again."""

import pytest

from tests.hardware import recording
from tests.unit.saved import SAVED

RECORDINGS = sorted((SAVED / "recordings").iterdir())
RUNS = [run for folder in RECORDINGS for run in recording.runs_in(folder)]


@pytest.mark.parametrize("run", RUNS, ids=lambda run: f"{run.folder.parents[1].name}/{run.folder.name}")
def test_each_run_keeps_its_verdict_and_causes(run):
    found = [recording.judgement(run.evidence())]
    if run.has_journal:
        found.append(recording.judgement(run.assembled_again()))
    tests = recording.summary_of(run.folder.parents[1])["tests"]
    if (status := tests[run.notes["test"]]["status"]) != "passed":
        pytest.skip(f"it can still be judged, but its verdict binds nobody: its test has the status {status!r}")
    assert found == [run.notes["judged"]] * len(found)


@pytest.mark.parametrize("folder", RECORDINGS, ids=lambda folder: folder.name)
def test_no_recording_on_the_stubs_passes_for_hardware(folder):
    summary = recording.summary_of(folder)
    assert (summary["ran_on"] == "stubs") == folder.name.startswith("stubs")
    assert summary["ran_on"] == "stubs" or "Stub card" not in summary["cards"]
