import contextlib
from pathlib import Path

import pytest

from placement_checks.file_names import RESULTS_FOLDER
from placement_checks.run import runner
from placement_checks.startup import JOURNAL_FILE
from tests.integration.conftest import board, observe

__all__ = ["board", "observe"]


@pytest.fixture(autouse=True)
def _keep_journals(request, monkeypatch):
    """Leaves each run's journal among the results, so that one from a real card can go to `tests/unit/saved/`."""
    folder, follow, journals = Path(RESULTS_FOLDER, "journals").absolute(), runner.ProgressReader, []
    with contextlib.ExitStack() as files:

        def open_and_follow(run_folder):  # an open file outlives the run's folder
            journals.append(files.enter_context((run_folder / JOURNAL_FILE).open("rb")))
            return follow(run_folder)

        monkeypatch.setattr(runner, "ProgressReader", open_and_follow)
        yield
        for number, journal in enumerate(journals):
            folder.mkdir(parents=True, exist_ok=True)
            (folder / f"{request.node.name}-{number}.jsonl").write_bytes(journal.read())
