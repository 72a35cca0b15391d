import pytest

from tests.integration.observed import WORKLOADS, Observed


@pytest.fixture
def board(tmp_path, monkeypatch):
    """The folder through which a workload's processes meet, and tell the test what they saw."""
    folder = tmp_path / "board"
    folder.mkdir()
    monkeypatch.setenv("WORKLOAD_BOARD", str(folder))
    return folder


@pytest.fixture
def observe(run_yaml, board, tmp_path):
    """Runs a scenario that names its code as `workloads/FILE.py:NAME`."""
    (tmp_path / "workloads").symlink_to(WORKLOADS)
    return lambda yaml, code=None, **options: Observed(run_yaml(yaml, code, **options), board)
