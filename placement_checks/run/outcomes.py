"""Words the ways in which a run can end, for the harness and the keeper alike.

An `Outcome` goes into the evidence. It says whether the run came to its end, and nothing of whether the checks pass.
The harness is the process that the user started. The keeper is the process that supervises a run.
"""

from placement_checks.evidence.model import Outcome

ENDED_EARLY = Outcome(kind="ongoing", message="The job was ended at its first failure.")
"""The outcome under `--fail-fast`."""
INTERRUPTED = Outcome(kind="interrupted", message="The run was interrupted.")


def broken(message: str) -> Outcome:
    """The outcome of a run in which Ray or the observation failed, rather than the workload."""
    return Outcome(kind="broken", message=message)


def ending_of(status: int) -> str:
    """A process's exit status, as the rest of a sentence about it."""
    return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"


def of_script(status: int, *, has_started_ray: bool) -> Outcome:
    """The outcome of a script that has ended by itself."""
    remarks = [ending_of(status)] if status else []
    if not has_started_ray:
        remarks.append("never started Ray")
    message = f"The script {' and '.join(remarks)}." if remarks else ""
    return Outcome(kind="finished", message=message, script_status=status)


def of_timeout(seconds: float) -> Outcome:
    return Outcome(kind="timeout", message=f"The run did not end within its timeout of {seconds:g} s.")


def of_failed_start(error: OSError) -> Outcome:
    return Outcome(kind="bad_scenario", message=f"It cannot be started: {error}")
