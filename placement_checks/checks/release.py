"""The check that contexts end with their holders."""

import math
from collections.abc import Iterator
from operator import attrgetter
from typing import NamedTuple

from placement_checks.checks import wording
from placement_checks.checks.doubts import Doubts, cut_short
from placement_checks.checks.findings import Judgement, finding, findings
from placement_checks.checks.intervals import Span
from placement_checks.checks.record import Record, Stint
from placement_checks.checks.result import Finding
from placement_checks.evidence.model import RELEASE_GRACE, Assignment, Context, Holder, ProcessId

_CAUSES = {"subprocess": "detached_child", "task": "idle_worker", "actor": "lingering_actor"}


class _Duty(NamedTuple):
    """A time in which a process has a right to its contexts."""

    start: float
    end: float
    work: Assignment
    holder: Holder | None


class _Leftover(NamedTuple):
    context: Context
    duty: _Duty
    """The last that the process had."""
    seconds: float


def released(record: Record, doubts: Doubts) -> Judgement:
    overdue: list[_Leftover] = []
    unsettled: list[_Leftover] = []
    watched = [(tenure.start, tenure.kept_until) for tenure in record.tenures if tenure.workers]
    processes = 0
    for process, contexts in record.contexts_of.items():
        idle_times = list(_idle_times(record, process))
        for duty, next_start in idle_times:
            watched.append((duty.start, duty.end))
            for context in contexts.touching(duty.end, next_start):
                seconds = min(context.end, next_start) - duty.end
                if seconds > RELEASE_GRACE and context.start < next_start:
                    overdue.append(_Leftover(context, duty, seconds))
        if idle_times:
            processes += 1
            last, _ = idle_times[-1]
            unsettled += [_Leftover(it, last, max(it.end - last.end, 0)) for it in contexts.items if it.still_open]
    if not watched:
        return Judgement()
    with_grace = (Span(start, end + RELEASE_GRACE) for start, end in watched)
    still_open = findings(unsettled, lambda leftover: _describe(record, leftover, overdue=False))
    return Judgement(
        failures=findings(overdue, lambda leftover: _describe(record, leftover, overdue=True)),
        doubts=cut_short(record) + still_open + doubts.during(with_grace),
        proven=f"{wording.counted(processes, 'process', 'processes')} left the GPUs in time." if processes else None,
    )


def _idle_times(record: Record, process: ProcessId) -> Iterator[tuple[_Duty, float]]:
    """Each duty after which the process has none, and when its next begins."""
    duties = [duty for work in record.work_of.get(process, ()) for duty in _duties(record, work)]
    latest = None
    for duty in sorted(duties, key=attrgetter("start")):
        if latest and duty.start > latest.end:
            yield latest, duty.start
        if latest is None or duty.end >= latest.end:
            latest = duty
    if latest:
        yield latest, math.inf


def _duties(record: Record, work: Assignment) -> Iterator[_Duty]:
    if work.root not in record.tenures_under:
        # The driver and its children outlive nothing; their contexts are unreserved use.
        worker = record.worker_of(work)
        if worker.kind != "driver":
            yield _Duty(work.start, worker.end, work, None)
        return
    tenures = record.tenures_under[work.root].touching(work.start, work.end)
    for tenure in tenures or filter(None, [record.tenure_at(work, work.start)]):
        yield _Duty(min(max(work.start, tenure.start), tenure.end), tenure.kept_until, work, tenure.holder)


def _describe(record: Record, leftover: _Leftover, *, overdue: bool) -> Finding:
    context, duty, seconds = leftover
    stint = Stint(duty.work, duty.holder, duty.work.start, max(context.end, duty.work.start), [context])
    held = f"{wording.who(record, stint)} still held {wording.devices(record, [context.device])} {seconds:.1f} s after"
    held += f" its {duty.holder.kind if duty.holder else 'work'} ended"
    if overdue:
        return finding(record, f"{held}; the grace is {RELEASE_GRACE:g} s.", _CAUSES[duty.work.kind], [stint])
    return finding(record, f"{held}, when observation stopped.", "ended_too_soon", [stint])
