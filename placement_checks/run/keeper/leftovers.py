"""Deals with what a scenario leaves in its work folder: Ray's logs, the files that the workload saved, and scraps.

The keeper calls it once the scenario's processes have ended, or the harness (the process that the user started) does if
the keeper was killed. The logs are copied to the results, masked, and `api` drops them again if the run passes. The
workload's files stay where it saved them: they may be large, may hold secrets that nothing can mask, and their paths
may be written down elsewhere.
"""

import contextlib
import functools
import shutil
from pathlib import Path

from placement_checks.evidence.writing import FOLDER_MODE
from placement_checks.ray_internals.conventions import SESSIONS_GLOB, TRIAL_FOLDERS
from placement_checks.run.job import RAY_LOGS_FOLDER, TRIALS_FOLDER, Job
from placement_checks.run.masking.masked_log import MaskedLog
from placement_checks.run.masking.run_secrets import RunSecrets

_SAVED = (f"{SESSIONS_GLOB}/artifacts/**/{TRIAL_FOLDERS}/*/*", f"{TRIALS_FOLDER}/*/*/checkpoint_*")
"""What is in the trials' working folders, and their checkpoints."""
_CHUNK = 2**20
"""How many bytes of a log are copied at once."""


def saved_by_workload(work_folder: Path) -> set[Path]:
    return {path for pattern in _SAVED for path in work_folder.glob(pattern)}


def remove_all_but_saved(work_folder: Path) -> None:
    """Remove everything but what the workload saved. If it saved nothing, the work folder goes too."""
    saved = saved_by_workload(work_folder)
    above_saved = {parent for path in saved for parent in path.parents}

    def remove(path: Path) -> None:
        if path in above_saved:
            for entry in list(path.iterdir()):
                remove(entry)
        elif path not in saved:
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path, ignore_errors=True)
            else:
                path.unlink(missing_ok=True)

    with contextlib.suppress(OSError):
        remove(work_folder)


def copy_logs(job: Job) -> None:
    """Copy Ray's logs to the results, as far as the disk has room, with a folder for each time that Ray was started."""
    secrets = RunSecrets(job)
    secrets.catch_up()
    with contextlib.suppress(OSError):
        for session in sorted(job.work_folder.glob(SESSIONS_GLOB)):
            target = job.out / RAY_LOGS_FOLDER / session.name
            for log in sorted((session / "logs").glob("*")):
                if log.is_file() and log.stat().st_size:
                    target.parent.mkdir(mode=FOLDER_MODE, exist_ok=True)
                    target.mkdir(mode=FOLDER_MODE, exist_ok=True)
                    _copy_masked(log, target / log.name, secrets)


def drop_logs(out: Path) -> None:
    """Remove the copies of Ray's logs from a run's results."""
    shutil.rmtree(out / RAY_LOGS_FOLDER, ignore_errors=True)


def _copy_masked(log: Path, target: Path, secrets: RunSecrets) -> None:
    with log.open("rb") as source, contextlib.closing(MaskedLog(target, secrets)) as copy:
        copy.copy(iter(functools.partial(source.read, _CHUNK), b""))
