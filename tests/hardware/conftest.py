"""Keeps every run that a hardware test makes, and tells `python -m tests.hardware` how each test went."""

import contextlib
import json
import os
from pathlib import Path

import pytest

from placement_checks.errors import UnmetError
from placement_checks.evidence import files
from placement_checks.run import keeper_process
from placement_checks.run.job import Job
from placement_checks.startup import JOURNAL_FILE
from tests import stubs
from tests.hardware import lanes, recording
from tests.integration.conftest import board, observe

__all__ = ["board", "observe"]


def pytest_runtest_setup(item):
    if (marker := item.get_closest_marker("beyond_stubs")) and stubs.are_in_use():
        pytest.skip(f"the stubs cannot show this: {marker.args[0]}")


def pytest_runtest_logreport(report):
    if path := os.environ.get(lanes.REPORTS_VARIABLE):
        reason = report.longrepr[2].removeprefix("Skipped: ") if report.skipped else report.longreprtext
        fields = {"test": report.nodeid, "phase": report.when, "outcome": report.outcome, "reason": reason}
        with open(path, "a") as file:
            print(
                json.dumps(fields | {"seconds": report.duration, "measured": dict(report.user_properties)}), file=file
            )


@pytest.fixture
def on_card(observe):
    """Runs a scenario on the real cards, or skips the test if they are not those that it needs."""

    def run(yaml, code=None):
        try:
            return observe(yaml, code, gpus="real")
        except UnmetError as error:
            pytest.skip(str(error))

    return run


@pytest.fixture
def recording_folder():
    return Path(os.environ.get(recording.FOLDER_VARIABLE, recording.PARENT_FOLDER / "pytest")).absolute()


@pytest.fixture(autouse=True)
def _keep_runs(request, monkeypatch, tmp_path, recording_folder):
    """Adds all evidence under `tmp_path` to the recording, with its journal if this process launched the run."""
    follow, launched = keeper_process.ProgressReader, {}
    with contextlib.ExitStack() as open_files:

        def open_and_follow(run_folder):  # an open file outlives the run's folder
            job = Job.load(run_folder)
            launched[job.out] = open_files.enter_context((run_folder / JOURNAL_FILE).open("rb")), job.began
            return follow(run_folder)

        monkeypatch.setattr(keeper_process, "ProgressReader", open_and_follow)
        yield
        for path in sorted(tmp_path.rglob(files.FILE_NAME)) if request.node.get_closest_marker("hardware") else ():
            journal, began = launched.get(path.parent, (None, None))
            recording.Run.keep(
                recording_folder, request.node.nodeid, files.load(path), journal and journal.read(), began
            )
