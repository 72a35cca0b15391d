"""What is certain while a job still runs. A failure that later evidence could take back is only a doubt until then."""

from dataclasses import replace

from placement_checks.attribution import Attribution
from placement_checks.attribution.model import HolderAttempt
from placement_checks.attribution.tolerances import JOURNAL_DELAY, TABLES_DELAY
from placement_checks.checks.findings import Findings, Judgement
from placement_checks.checks.result import Finding
from placement_checks.evidence.model import Holder


def is_ongoing(attribution: Attribution) -> bool:
    """Whether more word of the run may yet come. Evidence of only some moments has all that it will have of those."""
    return attribution.evidence.outcome.kind == "ongoing" and attribution.shows("whole_run")


def is_settled(attribution: Attribution, at: float) -> bool:
    """Whether all word of that moment is in."""
    return not is_ongoing(attribution) or at <= attribution.evidence.duration - JOURNAL_DELAY


def is_over(attribution: Attribution, attempt: HolderAttempt) -> bool:
    """Whether the evidence has all of the attempt that it will ever have."""
    has_ended = attempt.attempt.ending != "unfinished" and is_settled(attribution, attempt.attempt.end)
    return has_ended or not is_ongoing(attribution)


def is_scripted(attribution: Attribution) -> bool:
    """Whether code of the user's own is still deciding what to run."""
    return is_ongoing(attribution) and "script" in attribution.evidence.scenario.document


def may_be_retried(attribution: Attribution, holder: Holder) -> bool:
    """Tune takes a trial up again at once, but a script can restore it later, and Ray's retries wait for room."""
    if not is_ongoing(attribution):
        return False
    if holder.kind == "actor" and holder.group in (attribution.evidence.scenario.document.get("actors") or ()):
        return False  # the launcher gives it up
    last = attribution.attempts_of[holder.id][-1:]
    return holder.kind != "trial" or is_scripted(attribution) or not (last and is_over(attribution, last[0]))


def held_back(attribution: Attribution, judgement: Judgement) -> Judgement:
    """The judgement with its newest failures as doubts."""
    failures = judgement.failures
    if not (failures and is_ongoing(attribution)):
        return judgement
    certain = tuple(it for it in failures.shown if _is_old_enough(attribution, it))
    new = tuple(replace(it, message=f"Not yet certain: {it.message}") for it in failures.shown if it not in certain)
    return replace(
        judgement,
        failures=Findings(certain, failures.total - len(new) if certain else 0),
        doubts=Findings(new, len(new)) + judgement.doubts,
    )


def _is_old_enough(attribution: Attribution, found: Finding) -> bool:
    if found.cause == "use_outside_work" and all(row.graphics for row in found.rows) and not attribution.assignments:
        return False  # a window of a script that is yet to start Ray, and so to become the driver
    may_be_a_worker = found.cause in ("driver_uses_gpu", "use_outside_work") and any(
        not row.mask_is_known for row in found.rows
    )
    delay = TABLES_DELAY if may_be_a_worker or found.cause == "double_booked" else JOURNAL_DELAY
    return not found.places or min(place.start for place in found.places) <= attribution.evidence.duration - delay
