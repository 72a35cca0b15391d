"""Checks on what was asked of Ray and what became of it. They need no observation of the GPUs."""

from collections.abc import Iterable, Iterator

from placement_checks.checks import diagnosis, wording
from placement_checks.checks.causes import CAUSES
from placement_checks.checks.doubts import cut_short
from placement_checks.checks.findings import MOST_ROWS, Findings, Judgement, finding, findings, one
from placement_checks.checks.intervals import peak
from placement_checks.checks.record import WHOLE, Record
from placement_checks.checks.result import Finding
from placement_checks.evidence.model import Ask, Holder, Obstacle

_Complaint = tuple[str, str]
"""What is wrong, and the cause."""

_FATES = {"ignored": "this API stack ignores", "renamed": "RLlib has renamed", "unknown": "RLlib does not know"}


def request_honoured(record: Record) -> Judgement:
    evidence = record.evidence
    if evidence.outcome.kind == "refused":
        rejected = [_unread(ask) for ask in evidence.outcome.asks if ask.fate == "renamed" or _is_lost(ask)]
        return Judgement(failures=findings(rejected, lambda it: finding(record, f"The config {it[0]}.", it[1])))
    subjects = [holder for holder in evidence.holders if holder.bundles or (holder.asks and holder.attempts)]
    mismatches = ((holder, complaint) for holder in evidence.holders for complaint in _mismatches(record, holder))
    return Judgement(
        failures=_grouped(record, mismatches),
        proven=f"Ray reserved what {_count(subjects)} asked for." if subjects else None,
    )


def _mismatches(record: Record, holder: Holder) -> Iterator[_Complaint]:
    asks = holder.asks or ()
    yield from map(_unread, filter(_is_lost, asks))
    if not holder.bundles and not holder.attempts:
        return  # it never got as far as a request, which `scheduled` reports
    asked = sum(ask.gpus for ask in asks if ask.fate == "read")
    booked = sum(bundle.get("GPU", 0) for bundle in holder.bundles)
    if asked and _differ(asked, booked, roundings=len(holder.bundles)):
        yield f"asked for {wording.gpus(asked)}, but Ray reserved {booked:.4g}", "request_changed"
    own = holder.bundles[0].get("GPU", 0) if holder.bundles else 0
    roots = (record.assignments[attempt.root] for attempt in holder.attempts if attempt.root in record.assignments)
    for reserved in {root.reserved for root in roots if _differ(root.reserved, own, roundings=1)}:
        yield f"has {wording.gpus(own)} in its own bundle, but its worker holds {reserved:.4g}", "request_changed"


def _differ(asked: float, booked: float, *, roundings: int) -> bool:
    return (asked > 0) != (booked > 0) or abs(asked - booked) * WHOLE > roundings + 1e-6


def _is_lost(ask: Ask) -> bool:
    return ask.fate != "read" and ask.gpus > 0


def _unread(ask: Ask) -> _Complaint:
    instead = f"; use {ask.instead}" if ask.instead else ""
    return f"asked for {wording.gpus(ask.gpus)} with {ask.key}, which {_FATES[ask.fate]}{instead}", f"{ask.fate}_key"


def scheduled(record: Record) -> Judgement:
    def describe(obstacle: Obstacle) -> Finding:
        return finding(record, obstacle.message, obstacle.kind if obstacle.kind in CAUSES else ())

    holders, outcome = record.evidence.holders, record.evidence.outcome
    if outcome.obstacles:
        return Judgement(failures=findings(outcome.obstacles, describe))
    if not holders:
        return Judgement() if outcome.kind == "refused" else Judgement(doubts=_no_holder(record))
    waiting = ((holder, _never_started(holder)) for holder in holders if not holder.attempts)
    return Judgement(failures=_grouped(record, waiting), proven=f"{_count(holders)} started.")


def _no_holder(record: Record) -> Findings:
    return cut_short(record) or one(finding(record, "The run had no trial or actor.", "no_subject"))


def _never_started(holder: Holder) -> _Complaint:
    if holder.error:
        return f"never started: {wording.gist(holder.error)}", "workload_error"
    return "never started" + (", though marked as completed" if holder.status == "completed" else ""), "never_placed"


def completed(record: Record) -> Judgement:
    subjects = [holder for holder in record.evidence.holders if holder.attempts or holder.status == "failed"]
    failed = [(holder, _last_error(holder)) for holder in subjects if holder.status == "failed"]
    index_is_fixed = any(
        diagnosis.is_bad_ordinal(error) and not diagnosis.id_beyond_visible(record, record.tenures_of[holder.id])
        for holder, error in failed
    )
    complaints = []
    for holder, error in failed:
        cause = diagnosis.of_error(record, error, record.tenures_of[holder.id], index_is_fixed)
        complaints.append((holder, (f"failed: {wording.gist(error)}", cause)))
    unended = [holder for holder in subjects if holder.status != "failed" and not record.ended_well(holder)]
    if record.evidence.outcome.kind == "timeout":
        complaints += [(holder, (f"still {holder.status} at the timeout", "timed_out")) for holder in unended]
    unknown = ((holder, (f"still {holder.status} when the run ended", "ended_too_soon")) for holder in unended)
    return Judgement(
        failures=_grouped(record, complaints) + _failed_script(record),
        doubts=cut_short(record) + _grouped(record, unknown),
        proven=f"{_count(subjects)} ended well." if subjects else None,
    )


def _failed_script(record: Record) -> Findings:
    outcome = record.evidence.outcome
    return one(finding(record, outcome.message, "script_failed")) if outcome.script_status else Findings()


def _last_error(holder: Holder) -> str:
    return holder.error or next((attempt.error for attempt in reversed(holder.attempts) if attempt.error), "")


def concurrent_trials(record: Record, wanted: int) -> Judgement:
    # A script may have actors and tasks of its own beside its trials.
    has_trials = any(holder.kind == "trial" for holder in record.evidence.holders)
    tenures = [tenure for tenure in record.tenures if tenure.holder.kind == "trial" or not has_trials]
    if not tenures:
        return Judgement()
    most = peak((tenure.start, tenure.end, 1) for tenure in tenures)
    message = f"At most {most:,} held their resources at once"
    doubts = cut_short(record)
    if most == wanted or (most < wanted and doubts):
        return Judgement(doubts=doubts, proven=f"{message}.")
    cause = "too_few_at_once" if most < wanted else "too_many_at_once"
    stints = [stint for tenure in tenures[:MOST_ROWS] for stint in tenure.workers]
    return Judgement(failures=one(finding(record, f"{message}, not {wanted:,}.", cause, stints)))


def _count(holders: Iterable[Holder]) -> str:
    kinds = [holder.kind for holder in holders]
    return wording.counted(len(kinds), kinds[0] if len(set(kinds)) == 1 else "holder")


def _grouped(record: Record, complaints: Iterable[tuple[Holder, _Complaint]]) -> Findings:
    """One finding for all the holders with the same complaint."""

    def describe(complaint: _Complaint) -> Finding:
        holders = groups[complaint]
        tenures = [tenure for holder in holders[:MOST_ROWS] for tenure in record.tenures_of[holder.id][-1:]]
        stints = [stint for tenure in tenures for stint in tenure.workers or tenure.stints[:1]]
        return finding(record, f"{wording.holders(holders)} {complaint[0]}.", complaint[1], stints, holders=holders)

    groups: dict[_Complaint, list[Holder]] = {}
    for holder, complaint in complaints:
        groups.setdefault(complaint, []).append(holder)
    return findings(groups, describe)
