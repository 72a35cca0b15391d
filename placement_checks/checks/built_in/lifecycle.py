"""Checks on what was asked of Ray and what became of it. They need no observation of the GPUs."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from placement_checks.attribution import Attribution
from placement_checks.attribution.model import WHOLE, was_withdrawn
from placement_checks.attribution.spans import peak
from placement_checks.checks import crashes, doubts, ongoing, stalls, unmodelled, wording
from placement_checks.checks.catalogue import Argument, declare
from placement_checks.checks.explain import diagnosis
from placement_checks.checks.explain.causes import CAUSES
from placement_checks.checks.findings import MOST_ROWS, Findings, Judgement, finding, findings, one
from placement_checks.checks.result import Finding
from placement_checks.evidence.model import LONG_WAIT, Ask, Holder, Obstacle, PlacementGroup

_Complaint = tuple[str, str]
"""What is wrong, and the cause."""

_FATES = {"ignored": "this API stack ignores", "renamed": "RLlib has renamed", "unknown": "RLlib does not know"}


@declare(
    by_default=True,
    judges_gpus=False,
    needs=("requests",),
    sketch="reservation",
    title="The GPUs that a config asks for are not reserved",
    promise="Ray reserves the GPUs that were asked for.",
    fails="Ray reserved other GPUs than the scenario asked for",
    detail="The keys that RLlib reads must add up to the bundles' GPUs, no GPU may be asked for under a key that it"
    " does not read, and a trial's own worker must hold what its first bundle says. A request that the scenario leaves"
    " to the code is not a mismatch.",
    no_subject="Nothing was asked of Ray.",
    causes=("ignored_key", "renamed_key", "unknown_key", "request_changed"),
)
def request_honoured(attribution: Attribution) -> Judgement:
    evidence = attribution.evidence
    if evidence.outcome.kind == "refused":
        rejected = [_unread(ask) for ask in evidence.outcome.asks if ask.fate == "renamed" or _is_lost(ask)]
        return Judgement(failures=findings(rejected, lambda it: finding(attribution, f"The config {it[0]}.", it[1])))
    subjects = [holder for holder in evidence.holders if holder.bundles or (holder.asks and holder.attempts)]
    mismatches = ((holder, complaint) for holder in evidence.holders for complaint in _mismatches(attribution, holder))
    return Judgement(
        failures=_grouped(attribution, mismatches),
        proven=f"Ray reserved what {_count(subjects)} asked for." if subjects else None,
    )


def _mismatches(attribution: Attribution, holder: Holder) -> Iterator[_Complaint]:
    asked = booked = 0.0
    for ask in holder.asks or ():
        if ask.fate == "read":
            asked += ask.gpus
        elif _is_lost(ask):
            yield _unread(ask)
    if not holder.bundles and not holder.attempts:
        return  # it never got as far as a request, which `scheduled` reports
    for bundle in holder.bundles:
        booked += bundle.get("GPU", 0)
    if asked and _differ(asked, booked, roundings=len(holder.bundles)):
        yield f"asked for {wording.gpus(asked)}, but Ray reserved {booked:.4g}", "request_changed"
    own = holder.bundles[0].get("GPU", 0) if holder.bundles else 0
    for attempt in holder.attempts:
        if (root := attribution.assignments.get(attempt.root)) and _differ(root.reserved, own, roundings=1):
            held = f"its worker holds {root.reserved:.4g}"
            yield f"has {wording.gpus(own)} in its own bundle, but {held}", "request_changed"
            return


def _differ(asked: float, booked: float, *, roundings: int) -> bool:
    return (asked > 0) != (booked > 0) or abs(asked - booked) * WHOLE > roundings + 1e-6


def _is_lost(ask: Ask) -> bool:
    return ask.fate != "read" and ask.gpus > 0


def _unread(ask: Ask) -> _Complaint:
    instead = f"; use {ask.instead}" if ask.instead else ""
    return f"asked for {wording.gpus(ask.gpus)} with {ask.key}, which {_FATES[ask.fate]}{instead}", f"{ask.fate}_key"


@declare(
    by_default=True,
    judges_gpus=False,
    needs=("requests", "whole_run"),
    needs_whole_run=True,
    sketch="waiting",
    is_symptom=True,
    title="Work that asks for GPUs never starts",
    promise="Every trial, actor and placement group gets its turn, unless it is withdrawn.",
    fails="a holder or a placement group still waits at the end, or waits although free GPUs could hold it",
    detail="A request that can never fit fails before launch. Work that was withdrawn before its turn, by a time"
    " budget, a stopper, a cancel or a kill, is only a note. A run in which no holder started is inconclusive."
    f" Work fails as `{stalls.CAUSE}` once Ray's own report has shown it in a queue without resources for"
    f" {LONG_WAIT:g} s, while one node had a card and all else that it asks for free. That ends a scenario, and `watch`"
    " says it at once. Work that waits for a worker to start, a `runtime_env`, an argument or certain nodes never"
    " does.",
    no_subject="Nothing was launched.",
    causes=(
        "too_many_gpus",
        "fractions_do_not_pack",
        "fraction_above_one",
        "missing_accelerator_type",
        "missing_resource",
        "never_placed",
        stalls.CAUSE,
    ),
)
def scheduled(attribution: Attribution) -> Judgement:
    judgement, stuck = _turns(attribution), stalls.stalls(attribution)
    if not stuck:
        return judgement
    explained = {party for found in stuck.shown for party in found.parties}
    others = [
        found
        for found in judgement.failures.shown
        if not (found.cause == "never_placed" and found.parties and found.parties <= explained)
    ]
    return replace(judgement, failures=stuck + findings(others, lambda found: found))


def _turns(attribution: Attribution) -> Judgement:
    def describe(obstacle: Obstacle) -> Finding:
        return finding(attribution, obstacle.message, obstacle.kind if obstacle.kind in CAUSES else ())

    def describe_group(group: PlacementGroup) -> Finding:
        gpus = wording.gpus(sum(bundle.get("GPU", 0) for bundle in group.bundles))
        return finding(attribution, f"Ray never placed {wording.group(group)}, of {gpus}.", "never_placed")

    evidence = attribution.evidence
    if evidence.outcome.obstacles:
        return Judgement(failures=findings(evidence.outcome.obstacles, describe))
    if not evidence.holders and evidence.outcome.kind == "refused":
        return Judgement()
    waiting = [(it, _never_started(it)) for it in evidence.holders if not it.attempts and not was_withdrawn(it)]
    failed_to_start = [(holder, complaint) for holder, complaint in waiting if _has_failed(attribution, holder)]
    unplaced = _grouped(attribution, waiting)
    unplaced += findings([group for group in evidence.groups if group.status == "pending"], describe_group)
    if lost := doubts.of_missing_work(attribution, ["unrecorded"]):  # the word of its start may be what was lost
        return Judgement(doubts=lost + unplaced)
    if evidence.outcome.kind == "ongoing":  # its turn may yet come
        return Judgement(failures=_grouped(attribution, failed_to_start), doubts=doubts.cut_short(attribution))
    if started := [holder for holder in evidence.holders if holder.attempts]:
        return Judgement(failures=unplaced, proven=f"{_count(started)} started.")
    message = "No trial or actor started." if evidence.holders else "The run had no trial or actor."
    nobody = doubts.cut_short(attribution) or one(finding(attribution, message, "no_subject"))
    return Judgement(failures=unplaced, doubts=doubts.of_missing_work(attribution) or nobody)


def _never_started(holder: Holder) -> _Complaint:
    if holder.error:
        return f"never started: {wording.gist(holder.error)}", "workload_error"
    return "never started", "never_placed"


@declare(
    by_default=True,
    judges_gpus=False,
    needs=("endings",),
    is_symptom=True,
    title="Work on a GPU ends in an error",
    promise="Every trial, actor and task with a GPU ends well, before the timeout.",
    fails="a holder ends badly, or has not ended at the timeout",
    detail="A holder ends badly if its last attempt's task or constructor raised, or its process died unasked, whatever"
    " the script's exit status. `ray.kill`, `ray.cancel`, going out of scope and an error in one method call are not"
    " bad ends. An attempt that failed and was retried successfully is only a note.",
    no_subject="No trial or actor ran.",
    causes=(
        "ray_id_as_index",
        "hard_coded_index",
        "out_of_memory",
        "idle_worker",
        "no_visible_gpu",
        "tensors_on_two_devices",
        "ranks_share_card",
        "exclusive_process_mode",
        "mask_too_short",
        "workload_error",
        "script_failed",
        "timed_out",
    ),
)
def completed(attribution: Attribution) -> Judgement:
    outcome, attempts_of = attribution.evidence.outcome, attribution.attempts_of
    subjects = [holder for holder in attribution.evidence.holders if holder.attempts or holder.status == "failed"]
    failed = [(holder, _last_error(holder)) for holder in subjects if _has_failed(attribution, holder)]
    index_is_fixed = any(
        diagnosis.is_bad_ordinal(error) and not diagnosis.id_beyond_visible(attribution, attempts_of[holder.id])
        for holder, error in failed
    )
    complaints, excused, looks = [], [], unmodelled.Looks(attribution)
    for holder, error in failed:
        if look := looks.before_failure_of(holder, error):
            excused.append((holder, (f"failed after {look}: {wording.gist(error)}", "not_simulated")))
            continue
        cause = diagnosis.of_error(attribution, error, attempts_of[holder.id], index_is_fixed)
        complaints.append((holder, (f"failed: {wording.gist(error)}", cause)))
    unended = [it for it in subjects if it.status not in ("failed", "withdrawn") and not attribution.ended_well(it)]
    if outcome.kind == "timeout":
        complaints += [(holder, (f"still {holder.status} at the timeout", "timed_out")) for holder in unended]
    unknown = ((holder, (f"still {holder.status} when the run ended", "ended_too_soon")) for holder in unended)
    starved = [holder for holder, (_, cause) in complaints if cause == "out_of_memory"]
    failures = _grouped(attribution, complaints) + crashes.of_shortages(attribution, starved)
    doubted = _grouped(attribution, excused)
    if not failures and (look := looks.before_failure_of_script()):
        doubted += crashes.of_script(attribution, after=look)
    else:
        failures += crashes.of_script(attribution)
    doubted += doubts.cut_short(attribution) + doubts.of_missing_work(attribution)
    return Judgement(
        failures=failures,
        doubts=doubted + _grouped(attribution, unknown),
        proven=f"{_count(subjects)} ended well." if subjects else None,
    )


def _has_failed(attribution: Attribution, holder: Holder) -> bool:
    return holder.status == "failed" and not ongoing.may_be_retried(attribution, holder)


def _last_error(holder: Holder) -> str:
    return holder.error or next((attempt.error for attempt in reversed(holder.attempts) if attempt.error), "")


@declare(
    argument=Argument.COUNT,
    judges_gpus=False,
    needs_whole_run=True,
    is_about="run",
    title="Another number of trials than expected runs at once",
    promise="The peak number of trials that hold their resources at once.",
    fails="the peak number of trials that hold their resources at once is not N",
    detail="A trial that starts as another ends does not overlap it. Actors and tasks count only in a run without"
    " trials.",
    no_subject="No trial or actor ran.",
    causes=("too_few_at_once", "too_many_at_once"),
)
def concurrent_trials(attribution: Attribution, wanted: int) -> Judgement:
    # A script may have actors and tasks of its own beside its trials.
    has_trials = any(holder.kind == "trial" for holder in attribution.evidence.holders)
    attempts = [it for it in attribution.attempts if it.holder.kind == "trial" or not has_trials]
    if not attempts:
        return Judgement()
    if not has_trials and ongoing.is_scripted(attribution):  # its trials may be yet to come
        return Judgement(doubts=doubts.cut_short(attribution))
    most = peak((it.start, it.end, 1) for it in attempts if ongoing.is_settled(attribution, it.start))
    message = f"At most {most:,} held their resources at once"
    unsure = doubts.cut_short(attribution) + doubts.of_missing_work(attribution)
    if most == wanted or (most < wanted and unsure):
        return Judgement(doubts=unsure, proven=f"{message}.")
    cause = "too_few_at_once" if most < wanted else "too_many_at_once"
    workers = [work for attempt in attempts[:MOST_ROWS] for work in attempt.workers]
    return Judgement(failures=one(finding(attribution, f"{message}, not {wanted:,}.", cause, workers)))


def _count(holders: Iterable[Holder]) -> str:
    kinds = [holder.kind for holder in holders]
    return wording.counted(len(kinds), kinds[0] if len(set(kinds)) == 1 else "holder")


def _grouped(attribution: Attribution, complaints: Iterable[tuple[Holder, _Complaint]]) -> Findings:
    """One finding for all the holders with the same complaint."""

    def describe(complaint: _Complaint) -> Finding:
        holders = groups[complaint]
        last = [attempt for holder in holders[:MOST_ROWS] for attempt in attribution.attempts_of[holder.id][-1:]]
        work = [work for attempt in last for work in attempt.workers or attempt.work[:1]]
        return finding(attribution, f"{wording.holders(holders)} {complaint[0]}.", complaint[1], work, holders=holders)

    groups: dict[_Complaint, list[Holder]] = {}
    for holder, complaint in complaints:
        groups.setdefault(complaint, []).append(holder)
    return findings(groups, describe)
