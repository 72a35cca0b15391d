"""The program of the keeper, which is the parent of every process of a run. `keeper_process` starts it.

The keeper has the run's processes observed, and writes the evidence. It starts before the run's temporary folders are
made and leaves the caller's process group, so it still saves and tidies up when the harness (the process that the user
started) is killed. What it does with the workload depends on whose that is: `owned_run` has the course of a scenario,
and `watched_run` that of a watched script. `harness_link` says what the harness and the keeper tell each other.
"""

import shutil
import signal
import sys
from pathlib import Path

from placement_checks.run import outcomes
from placement_checks.run.harness_link import HarnessLink
from placement_checks.run.job import Job
from placement_checks.run.keeper import owned_run, saving, sweep, watched_run


def main() -> None:
    """Keep one run. The arguments are the run's temporary folder, and the folder for its results."""
    folder, out = map(Path, sys.argv[1:])
    harness = HarnessLink()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if the caller ignores it, every child would seem to exit with 0
    try:
        job = harness.receive_heading()
        if job is None:
            out.rmdir()
        elif harness.receive_leases():
            _keep(Job.load(folder), harness)
        else:
            shutil.rmtree(job.work_folder, ignore_errors=True)
            saving.save_heading(job, outcomes.INTERRUPTED)
    except OSError as error:
        sys.exit(f"the evidence could not be written: {error}")
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _keep(job: Job, harness: HarnessLink) -> None:
    sweep.adopt_orphans()
    if job.watched:
        watched_run.keep(job, harness)
    else:
        owned_run.keep(job, harness)
