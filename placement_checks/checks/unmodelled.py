"""Recognises failures that may be the simulator's doing, which the check `completed` then only doubts.

Code that looks for a GPU in a way that the simulator does not model finds none, and may raise for that reason: CuPy
does, for one. The simulator records each such look as a gap in the evidence, with a reason that says what it was. A gap
is a span of time in which the use of a GPU was not observed. A failure that is only doubted is `inconclusive`.
"""

from placement_checks.attribution import Attribution
from placement_checks.checks.explain import errors
from placement_checks.checks.facts import once_per_run, work_of_last_attempt
from placement_checks.evidence.model import Holder, ProcessId


def look_before_failure(attribution: Attribution, holder: Holder, error: str) -> str | None:
    """Returns the unanswered look for a GPU that may be why the holder's last attempt failed with this error."""
    looks = _looks(attribution)
    if not looks or _is_modelled_error(error):
        return None
    own = (looks.get(work.assignment.process) for work in work_of_last_attempt(attribution, holder))
    return next(filter(None, own), None)


def look_before_scripts_failure(attribution: Attribution) -> str | None:
    """Returns the unanswered look for a GPU that may be why the script failed.

    That of any process counts, since `ray.get` raises a worker's error.
    """
    outcome = attribution.evidence.outcome
    if not outcome.script_status or _is_modelled_error(outcome.error or ""):
        return None
    return next(iter(_looks(attribution).values()), None)


@once_per_run
def _looks(attribution: Attribution) -> dict[ProcessId | None, str]:
    return {gap.process: gap.reason for gap in attribution.gaps if gap.kind == "unmodelled"}


def _is_modelled_error(error: str) -> bool:
    """Whether it is an error of a kind that the simulator models, and so would happen on real GPUs too."""
    return errors.is_bad_ordinal(error) or errors.of_error_text(error) not in (None, "no_visible_gpu")
