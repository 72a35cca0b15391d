"""Says what is certain while a job still runs, for the checks and for `judge`.

A live run is judged again and again, by the same checks as at its end. The newest events may not have arrived yet, and
a failed holder (a trial, or an actor or task with a GPU) may still be retried. A failure that later evidence could take
back is only a doubt until then, which makes the check `inconclusive`. Once the run is over, everything counts as
certain.
"""

from dataclasses import replace

from placement_checks.attribution import Attribution
from placement_checks.attribution.model import HolderAttempt
from placement_checks.attribution.tolerances import JOURNAL_DELAY
from placement_checks.checks.explain.causes import CAUSES
from placement_checks.checks.facts import once_per_run
from placement_checks.checks.findings import Findings, Judgement
from placement_checks.checks.result import Finding
from placement_checks.evidence.model import Holder


def is_ongoing(attribution: Attribution) -> bool:
    """Whether more evidence may yet come. A look from outside sees only some moments, but has all there is of those."""
    return attribution.evidence.outcome.kind == "ongoing" and attribution.shows("whole_run")


def may_go_on(attribution: Attribution) -> bool:
    """Whether observation has yet to end, from inside or from outside."""
    return is_ongoing(attribution) or _has_more_looks(attribution)


@once_per_run
def _has_more_looks(attribution: Attribution) -> bool:
    return any(gap.kind == "to_come" for gap in attribution.gaps)


def status(attribution: Attribution) -> str:
    """A sentence on why the evidence stops before the job's end."""
    return attribution.evidence.outcome.message or "The job is still running."


def is_settled(attribution: Attribution, at: float) -> bool:
    """Whether all the events of that moment have arrived."""
    return not is_ongoing(attribution) or at <= attribution.evidence.duration - JOURNAL_DELAY


def is_over(attribution: Attribution, attempt: HolderAttempt) -> bool:
    """Whether the evidence has all of the attempt that it will ever have."""
    has_ended = attempt.attempt.ending != "unfinished" and is_settled(attribution, attempt.attempt.end)
    return has_ended or not is_ongoing(attribution)


def is_scripted(attribution: Attribution) -> bool:
    """Whether code of the user's own is still deciding what to run."""
    return is_ongoing(attribution) and "script" in attribution.evidence.scenario.document


def may_be_retried(attribution: Attribution, holder: Holder) -> bool:
    """Whether a holder that has failed may yet get another attempt.

    Tune takes a trial up again at once, but a script can restore it later, and Ray's retries wait for room.
    """
    if not is_ongoing(attribution):
        return False
    if holder.kind == "actor" and holder.group in (attribution.evidence.scenario.document.get("actors") or ()):
        return False  # a scenario's own actors are given up when they fail
    attempts = attribution.attempts_of[holder.id]
    return holder.kind != "trial" or is_scripted(attribution) or not (attempts and is_over(attribution, attempts[-1]))


def with_new_failures_as_doubts(attribution: Attribution, judgement: Judgement) -> Judgement:
    """The judgement, with those failures turned into doubts that are too new to be certain."""
    failures = judgement.failures
    if not (failures and is_ongoing(attribution)):
        return judgement
    certain = tuple(found for found in failures.shown if _is_old_enough(attribution, found))
    new = tuple(
        replace(found, message=f"Not yet certain: {found.message}") for found in failures.shown if found not in certain
    )
    return replace(
        judgement,
        failures=Findings(certain, failures.total - len(new) if certain else 0),
        doubts=Findings(new, len(new)) + judgement.doubts,
    )


def _is_old_enough(attribution: Attribution, found: Finding) -> bool:
    settling_time = CAUSES[found.cause].settling_time
    delay = settling_time(attribution, found) if settling_time else JOURNAL_DELAY
    return not found.places or min(place.start for place in found.places) <= attribution.evidence.duration - delay
