"""Checks that hold what was used against what was reserved."""

import functools
import math
from collections.abc import Iterable

from placement_checks.checks import diagnosis, wording
from placement_checks.checks.doubts import Doubts, unresolved_among
from placement_checks.checks.findings import Judgement, finding, findings
from placement_checks.checks.record import WHOLE, Record, Tenure
from placement_checks.checks.result import Finding
from placement_checks.checks.rows import bare_row
from placement_checks.evidence.model import Assignment, Context, Holder


def uses_assigned_device(record: Record, doubts: Doubts) -> Judgement:
    def describe(stray: tuple[Assignment, list[Context]]) -> Finding:
        work, contexts = stray
        stint = record.whole(work, max(work.start, contexts[0].start))
        given = wording.devices(record, work.assigned)
        used = wording.devices(record, (context.device for context in contexts))
        causes = diagnosis.of_displacement(record, work, contexts[0].device)
        return finding(record, f"{wording.who(record, stint)} was assigned {given}, but used {used}.", causes, [stint])

    reserving = [work for work in record.assignments.values() if work.reserved > 0]
    users = _users(record, reserving)
    strays = [
        (work, elsewhere)
        for work, contexts in users
        if (elsewhere := [context for context in contexts if context.device not in work.assigned])
        and work.id not in record.unresolved
    ]
    unknown = (record.whole(work, work.start) for work in reserving if work.id in record.unresolved)
    processes = wording.counted(len({work.process for work, _ in users}), "process", "processes")
    return Judgement(
        failures=findings(strays, describe),
        doubts=doubts.during(reserving) + unresolved_among(record, unknown),
        proven=f"{processes} used only what Ray had assigned." if users else None,
    )


def no_unreserved_use(record: Record, doubts: Doubts) -> Judgement:
    def describe(user: tuple[Assignment, list[Context]]) -> Finding:
        work, contexts = user
        stint = record.whole(work, max(work.start, contexts[0].start))
        used = wording.devices(record, (context.device for context in contexts))
        causes = diagnosis.of_unreserved_use(record, work, contexts[0].device)
        return finding(record, f"{wording.who(record, stint)} reserved no GPU, but used {used}.", causes, [stint])

    def describe_bare(context: Context) -> Finding:
        who, used = wording.process(record, context.process), wording.devices(record, [context.device])
        message = f"{who} ran no task or actor, but used {used}."
        return finding(record, message, "use_outside_work", rows=[bare_row(record, context)])

    everything = record.assignments.values()
    users = _users(record, (work for work in everything if work.reserved <= 0))
    bare = [context for context in record.own_contexts if _before_any_work(record, context)]
    return Judgement(
        failures=findings(users, describe) + findings(bare, describe_bare),
        doubts=doubts.during(everything),
        proven="No process used a GPU without a reservation." if everything else None,
    )


def _users(record: Record, work: Iterable[Assignment]) -> list[tuple[Assignment, list[Context]]]:
    return [(one, list(contexts)) for one in work if (contexts := record.seen(one.process, one.start, one.end))]


def _before_any_work(record: Record, context: Context) -> bool:
    work = record.work_of.get(context.process)
    return not work or (work[0].kind != "subprocess" and context.end < work[0].start)


def reserved_gpus_used(record: Record, doubts: Doubts) -> Judgement:
    def describe(tenure: Tenure) -> Finding:
        given, used = wording.devices(record, tenure.assigned), wording.devices(record, tenure.used)
        needed = wording.counted(_devices_needed(tenure), "GPU")
        message = f"{tenure.holder.name} reserved room on {needed}, was assigned {given} and used {used}."
        stints = [stint for stint in tenure.stints if stint.work.reserved or stint.contexts] or tenure.stints
        return finding(record, message, diagnosis.of_disuse(record, tenure), stints, holders=[tenure.holder])

    def describe_cut_off(tenure: Tenure) -> Finding:
        message = f"{tenure.holder.name} was stopped before its first result, and had not yet used its GPUs."
        return finding(record, message, "ended_too_soon", tenure.workers, holders=[tenure.holder])

    attempts = (tenure for holder in record.evidence.holders for tenure in _ended_well(record, holder))
    needs = {tenure: needed for tenure in attempts if (needed := _devices_needed(tenure))}
    idle = [tenure for tenure, needed in needs.items() if len(tenure.used) < needed]
    cut_off = [tenure for tenure in idle if not tenure.attempt.progressed]  # by a time budget, or by fail_fast
    blamed = [tenure for tenure in idle if tenure.attempt.progressed and not doubts.could_hide_use_by(tenure)]
    holders = wording.counted(len({tenure.holder.id for tenure in needs}), "holder")
    workers = (stint for tenure in needs for stint in tenure.workers)
    return Judgement(
        failures=findings(blamed, describe),
        doubts=doubts.during(needs) + unresolved_among(record, workers) + findings(cut_off, describe_cut_off),
        proven=f"{holders} used every reserved GPU." if needs else None,
    )


def _ended_well(record: Record, holder: Holder) -> list[Tenure]:
    if not record.ended_well(holder):
        return []
    tenures = record.tenures_of[holder.id]
    # A resume that is stopped at once has had no chance to use anything.
    progressed = any(tenure.attempt.progressed for tenure in tenures)
    return [
        tenure
        for tenure in tenures
        if tenure.attempt.ending in ("completed", "paused") and (tenure.attempt.progressed or not progressed)
    ]


def _devices_needed(tenure: Tenure) -> int:
    for_bundles = _fewest_devices(*[bundle.get("GPU", 0) for bundle in tenure.holder.bundles])
    return max(len(tenure.assigned), for_bundles, *[math.ceil(stint.work.reserved) for stint in tenure.stints])


@functools.lru_cache
def _fewest_devices(*amounts: float) -> int:
    shares = [math.floor(amount * WHOLE + 1e-6) for amount in amounts]
    unshareable = sum(units // WHOLE + (units % WHOLE > WHOLE // 2) for units in shares)
    return max(math.ceil(sum(shares) / WHOLE), unshareable)
