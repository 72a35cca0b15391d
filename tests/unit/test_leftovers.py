"""What becomes of the files in a scenario's work folder."""

import stat
from types import SimpleNamespace

import pytest

from placement_checks.evidence.redaction import Redactor
from placement_checks.run.keeper import leftovers

SESSION = "ray/session_2026-01-01_10-00-00_000000_7"
MODEL = f"{SESSION}/artifacts/2026-01-01_10-00-01/train/working_dirs/train_0/models/model.pt"
CHECKPOINT = "trials/train/train_0/checkpoint_000000/state.pt"
SCRAPS = [
    "auth_token",
    "machine/cards.json",
    f"{SESSION}/logs/raylet.out",
    f"{SESSION}/artifacts/2026-01-01_10-00-01/train/driver_artifacts/train_0/params.json",
    "trials/train/experiment_state.json",
]


@pytest.fixture
def work(tmp_path):
    def work(*names):
        folder = tmp_path / "work"
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text("logged in with MADEUP1111aaaa\n")
        (folder / "ray" / "session_latest").symlink_to(folder / SESSION)
        return folder

    return work


def test_only_what_the_workload_saved_is_kept(work):
    folder = work(MODEL, CHECKPOINT, *SCRAPS)
    leftovers.remove_all_but_saved(folder)
    assert {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()} == {MODEL, CHECKPOINT}


def test_nothing_is_left_of_a_workload_that_saved_nothing(work):
    folder = work(*SCRAPS)
    (folder / MODEL).parent.parent.mkdir(parents=True)
    leftovers.remove_all_but_saved(folder)
    assert not folder.exists()


def test_rays_logs_are_copied_masked_and_for_their_owner_alone(work, tmp_path):
    (out := tmp_path / "out").mkdir()
    places = {"folder": tmp_path, "working_folder": tmp_path, "work_folder": work(*SCRAPS), "out": out}
    leftovers.copy_logs(SimpleNamespace(**places, command=(), redactor=Redactor(["MADEUP1111aaaa"])))
    [log] = (path for path in out.rglob("*") if path.is_file())
    assert (log.name, log.read_text()) == ("raylet.out", "logged in with <masked>\n")
    assert stat.S_IMODE(log.stat().st_mode) == 0o600
