"""Tasks without a GPU, of which a script may run millions. The probe journals only the first of a kind in full.

The journal is read two or three times, so that of the needless ones only those that wait for a worker are in memory.
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from placement_checks.observe.journal.events import Changed, Delegated, JournalEvent, SelfReading, Sighted, Started
from placement_checks.observe.journal.work_events import Assigned, Cancelled, Raised, Repeated, Submitted, TaskEnded

_Named = tuple[str | None, str]
"""A process or an assignment, with its host."""


def with_repeats_resolved(read: Callable[[], Iterable[JournalEvent]], *, keep_waiting: bool) -> Iterator[JournalEvent]:
    """Each `Repeated` task as an `Assigned` one, or not at all if it adds nothing to the evidence.

    It adds nothing if it started nothing, ran in a process that never touched a GPU, and is like one before it.
    `keep_waiting` keeps the tasks without a GPU that never ran.
    """
    needed = _needed_work(read, keep_waiting)
    last_assigned: dict[_Named, Assigned] = {}
    last_left_out: dict[_Named, str] = {}
    for event in read():
        match event:
            case Submitted() | Cancelled() if event.work not in needed:
                continue
            case Repeated():
                first = last_assigned.get((event.host, event.process))
                if event.work not in needed or first is None:  # without a first, the journal has lost a line
                    last_left_out[event.host, event.process] = event.id
                    continue
                event = first.replace(**vars(event))
            case TaskEnded() | Raised() if last_left_out.get((event.host, event.process)) == event.id:
                continue
            case Assigned():
                last_assigned[event.host, event.process] = event
        yield event


class _RepeatScan:
    """One reading of the journal. A task's worker may write of it before the process that asked for it does."""

    def __init__(self, events: Iterable[JournalEvent]) -> None:
        self.needed: set[str] = set()
        self.telling: set[_Named] = set()
        """The processes that were on a GPU, and the processes and assignments that started something."""
        self.repeaters: set[_Named] = set()
        self.waiting: dict[str, str] = {}
        """By whom each was asked for."""
        self.waiting_for_group: set[str] = set()
        self._early: dict[str, tuple[str | None, str, str]] = {}
        self._kinds: set[tuple[str | None, ...]] = set()
        served: dict[_Named, list[str]] = defaultdict(list)
        for event in events:
            match event:
                case Submitted():
                    self._submitted(event)
                case Repeated():
                    self._repeated(event)
                case Delegated() if event.is_new:
                    self.telling.add((event.host, event.worker))
                case Delegated():
                    served[event.host, event.process].append(event.worker)
                case Started() | Sighted() | Changed() | Assigned():
                    self.telling.update((event.host, name) for name in _told_of(event))
                    if isinstance(event, Assigned):
                        self.needed.add(event.work)
        for host, process in served.keys() & self.telling:
            self.telling.update((host, worker) for worker in served[host, process])
        for work, place in self._early.items():  # retries, and tasks whose descent is lost
            self._keep_first(work, *place, None)

    def _submitted(self, event: Submitted) -> None:
        by = sys.intern(event.by or "")
        self.telling.add((event.host, by))
        if event.resources or event.kind == "actor":
            self.needed.add(event.work)
        elif place := self._early.pop(event.work, None):
            self._keep_first(event.work, *place, by)
        else:
            self.waiting[event.work] = by
            if event.group:
                self.waiting_for_group.add(event.work)

    def _repeated(self, event: Repeated) -> None:
        self.repeaters.add((event.host, event.process))
        self.waiting_for_group.discard(event.work)
        place = event.host, sys.intern(event.process), sys.intern(event.function)
        if (by := self.waiting.pop(event.work, None)) is None:
            self._early[event.work] = place
        else:
            self._keep_first(event.work, *place, by)

    def _keep_first(self, work: str, *kind: str | None) -> None:
        if kind not in self._kinds:
            self._kinds.add(kind)
            self.needed.add(work)


def _needed_work(read: Callable[[], Iterable[JournalEvent]], keep_waiting: bool) -> set[str]:
    survey = _RepeatScan(read())
    needed, telling = survey.needed, survey.telling
    needed.update(survey.waiting if keep_waiting else survey.waiting_for_group)
    if any((host, name.partition("#")[0]) in survey.repeaters for host, name in telling):
        repeats = (event for event in read() if isinstance(event, Repeated))
        needed.update(it.work for it in repeats if (it.host, it.process) in telling or (it.host, it.id) in telling)
    return needed


def _told_of(event: SelfReading | Sighted) -> Iterator[str]:
    """The processes that it shows on a GPU, and the processes and assignments that it names as a parent."""
    if isinstance(event, Sighted) or event.contexts or event.peak:
        yield event.process
    if isinstance(event, Started | Sighted) and event.worker:
        yield event.worker
    elif isinstance(event, Sighted):
        yield from event.ancestors
