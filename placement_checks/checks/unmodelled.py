"""Failures that may be the simulator's doing: CuPy, for one, raises when it finds no driver."""

from placement_checks.attribution import Attribution
from placement_checks.checks.explain import diagnosis
from placement_checks.evidence.model import Holder


class Looks:
    """The processes that looked for a GPU in a way that is not modelled, and so found none."""

    def __init__(self, attribution: Attribution) -> None:
        self._attribution = attribution
        self._reasons = {gap.process: gap.reason for gap in attribution.gaps if gap.kind == "unmodelled"}

    def before_failure_of(self, holder: Holder, error: str) -> str | None:
        """The look that may be why the holder's last attempt failed."""
        if not self._reasons or _speaks_for_itself(error):
            return None
        work = (work for attempt in self._attribution.attempts_of[holder.id][-1:] for work in attempt.work)
        return next(filter(None, (self._reasons.get(it.assignment.process) for it in work)), None)

    def before_failure_of_script(self) -> str | None:
        """Any process's look counts, since `ray.get` raises a worker's error in the script."""
        outcome = self._attribution.evidence.outcome
        if not outcome.script_status or _speaks_for_itself(outcome.error or ""):
            return None
        return next(iter(self._reasons.values()), None)


def _speaks_for_itself(error: str) -> bool:
    """It is an error of a kind that the simulator models."""
    return diagnosis.is_bad_ordinal(error) or diagnosis.of_error_text(error) not in (None, "no_visible_gpu")
