"""Decides which journal events the live window (`window.py`) may drop.

The window keeps every event after a moment that is called the cut. An older event is kept only if the time after the
cut would be misjudged without it, as with the start of an actor that still runs. That is decided in two steps.
`Needed` finds the processes, assignments and holders that still matter, and `Sieve` lets through the events about them.

A holder is a Tune trial, or an actor or task with a GPU.
"""

import math
from collections.abc import Iterable, Iterator

from placement_checks.observe.ids import pid_of
from placement_checks.observe.journal import events, run_events
from placement_checks.observe.journal.events import (
    Allocated,
    Called,
    Changed,
    JournalEvent,
    RowGone,
    RowListed,
    Settled,
)
from placement_checks.observe.journal.work_events import (
    ActorPlaced,
    Assigned,
    BooksRead,
    HolderAdded,
    HolderAsked,
    HolderEvent,
    HolderRestarted,
    NodeStarted,
    QueueChanged,
    Repeated,
    Submitted,
    Waited,
)
from placement_checks.run.live.event_index import EventIndex, LiveAssignment, LiveHolder, LiveProcess

_ALWAYS_KEPT = (
    events.HostAdded,
    events.RayStarted,
    events.SamplerStarted,
    events.SamplerStopped,
    events.SamplerFailed,
    events.Stalled,
    events.Unreadable,
    events.Readable,
    events.RecordingFailure,
    events.Misfit,
    events.Finished,
    events.Stop,
    run_events.NodeCounted,
    run_events.NodeDied,
    run_events.NodeFound,
    run_events.NodeMissed,
    run_events.DaemonStarted,
    run_events.DaemonDismissed,
    NodeStarted,
)
"""The events about the run as a whole. A run has few of them."""
_SUBJECT_FIELDS = frozenset({"holder", "process", "worker_id", "work", "group"})
"""Any other event is kept for as long as what it names in one of these fields is needed, or while it is recent."""
_FORGOTTEN_TRIAL = "a forgotten trial"
"""Stands for the trial that an actor was made for, once that attempt is dropped. The actor is a trainable still."""


def has_rule(event: JournalEvent) -> bool:
    """Whether `Sieve` knows for how long to keep the event."""
    return isinstance(event, (*_ALWAYS_KEPT, Waited, BooksRead, QueueChanged)) or not _SUBJECT_FIELDS.isdisjoint(
        vars(event)
    )


class Needed:
    """The part of an index without which the time after the cut would be misjudged.

    `waiting` are the tasks that have not begun, which the index lacks. `repeats_cut` is a later cut, for `Repeated`
    tasks in processes that were never on a GPU, of which there can be thousands in a second.
    """

    def __init__(self, index: EventIndex, waiting: Iterable[Submitted], cut: float, repeats_cut: float) -> None:
        self._index, self._cut = index, cut
        self.assignments: set[LiveAssignment] = set()
        self.processes: set[str] = set()
        for process_id, process in index.processes.items():
            if process.is_alive or process.devices or process.last_event_at > cut:
                self.processes.add(process_id)
                self._add_with_ancestors(self._needed_in(process, repeats_cut))
        awaited = list(self._awaited())
        one_for_each_asker = {(submission.host, submission.by): submission for submission in (*waiting, *awaited)}
        self._add_with_ancestors(map(index.asker, one_for_each_asker.values()))
        self.processes.update(assignment.process for assignment in self.assignments)

        self.workers = set(self._workers())
        """Ray's ids for the workers."""
        begun_or_awaited = [assignment.event for assignment in self.assignments] + awaited
        self.work = {event.work for event in begun_or_awaited}
        """Ray's ids for the tasks and actors."""
        for listed in map(index.listed_workers.get, self.workers):
            if isinstance(listed, ActorPlaced):
                self.work.add(listed.work)
        self.groups = {getattr(event, "group", None) for event in begun_or_awaited}
        """Ray's ids for the placement groups."""
        self.holders = self._holders()
        """For each holder, the position among the events at which its first needed attempt begins."""

    def _add_with_ancestors(self, assignments: Iterable[LiveAssignment | None]) -> None:
        for assignment in assignments:
            if assignment and assignment not in self.assignments:
                for relative in (assignment, *self._index.ancestors(assignment)):
                    self.assignments.add(relative)
                    self._add_with_ancestors([relative.repeats])

    def _needed_in(self, process: LiveProcess, repeats_cut: float) -> Iterator[LiveAssignment | None]:
        """The assignments that explain what the process does after the cut."""
        index = self._index
        yield index.assignments.get(process.parent)
        # A worker may keep the context of a finished task for as long as an ancestor of that task runs.
        last_task_under: dict[LiveAssignment, LiveAssignment] = {}
        for assignment in process.assignments:
            cut = repeats_cut if assignment.repeats and not process.was_on_gpu else self._cut
            if assignment.next_began_at > cut:
                yield assignment
            elif process.was_on_gpu:
                ancestor = next(filter(index.is_running, index.ancestors(assignment)), None)
                if ancestor:
                    last_task_under[ancestor] = assignment
        yield from last_task_under.values()

    def _awaited(self) -> Iterator[Submitted]:
        """The work that may yet begin, or begin again. If it does, the window must still know who asked for it."""
        index = self._index
        last_try = {assignment.event.work: assignment for assignment in index.assignments.values()}
        for work, submission in index.submissions.items():
            tried, has_asker = last_try.get(work), index.is_running(index.asker(submission))
            if work in index.ended_work:
                is_awaited = tried is None and index.ended_work[work] > self._cut
            elif tried is None:
                is_awaited = submission.kind == "actor" or has_asker
            else:  # Ray may retry it
                is_awaited = has_asker and bool(submission.resources) and (tried.has_raised or not tried.has_ended)
            if is_awaited:
                yield submission

    def _workers(self) -> Iterator[str]:
        index = self._index
        yield from (worker for worker, process in index.probed_workers.items() if process in self.processes)
        pids = set(map(pid_of, self.processes))
        for worker, listed in index.listed_workers.items():
            if worker not in index.probed_workers:  # it has no probe, or its probe has yet to speak
                died = index.worker_deaths.get(worker, index.ended_work.get(getattr(listed, "work", ""), math.inf))
                if died > self._cut or listed.pid in pids:
                    yield worker

    def _holders(self) -> dict[str | None, float]:
        """The holders that have a needed attempt, a recent event, or no end yet."""
        index = self._index
        # Of the trials that reused one actor before the cut, only the last can still have it.
        last_taken = {event.work: position for position, event in index.actors_taken if event.at <= self._cut}
        first_needed: dict[LiveHolder, float] = {}
        for position, event in index.actors_taken:
            if event.work in self.work and position >= last_taken.get(event.work, 0):
                first_needed.setdefault(index.holders[event.holder], position)
        return {
            holder_id: first_needed.get(holder, math.inf)
            for holder_id, holder in index.holders.items()
            if holder in first_needed
            or holder.last_event_at > self._cut
            or not (holder.status and holder.status.status in ("completed", "failed"))
        }


class Sieve:
    """Lets through the events about what is needed. Of figures from before the cut, it keeps those that still hold.

    It remembers what it has let through, so each serves for one call of `through`.
    """

    def __init__(self, index: EventIndex, needed: Needed, cut: float) -> None:
        self._index, self._needed, self._cut = index, needed, cut
        self._is_in_needed_assignment: dict[str, bool] = {}
        """By process, at the event that is being sifted."""
        self._last_reading: dict[str, object] = {}
        self._last_old_calls: dict[object, Called] = {}

    def through(self, indexed: list[JournalEvent]) -> Iterator[JournalEvent]:
        """What is left of the events from which the index was made."""
        old_rows = self._condensed_rows(indexed)
        self._last_old_calls = {
            _kind_of_call(event): event for event in indexed if isinstance(event, Called) and event.at <= self._cut
        }
        for position, event in enumerate(indexed):
            if position in old_rows:
                yield from old_rows[position]
            elif isinstance(event, Submitted):
                if event.work in self._needed.work:
                    is_forgotten = event.holder and position < self._needed.holders.get(event.holder, math.inf)
                    yield event.replace(holder=_FORGOTTEN_TRIAL) if is_forgotten else event
            elif self._is_needed(event, position):
                yield event

    def _is_needed(self, event: JournalEvent, position: int) -> bool:
        """Whether to keep the event, which goes by the most telling thing that it names."""
        needed, fields, is_recent = self._needed, vars(event), event.at > self._cut
        if isinstance(event, _ALWAYS_KEPT):
            return True
        if isinstance(event, HolderEvent):
            return event.holder in needed.holders and self._is_needed_of_holder(event, position)
        if fields.get("process"):
            process = self._index.full_id(event, fields["process"])
            return process in needed.processes and self._is_needed_of_process(event, process)
        if "worker_id" in fields:
            worker = fields["worker_id"]
            return worker in needed.workers or (is_recent and worker not in self._index.probed_workers)
        if "work" in fields:
            return is_recent or fields["work"] in needed.work
        if "group" in fields:
            return is_recent or fields["group"] in needed.groups
        return is_recent  # a wait, the books, or a descendant without the probe whose process is not known

    def _is_needed_of_holder(self, event: HolderEvent, position: int) -> bool:
        holder = self._index.holders[event.holder]
        return (
            isinstance(event, HolderAdded | HolderAsked | HolderRestarted)
            or event is holder.status
            or event is holder.error
            or position >= self._needed.holders[event.holder]
        )

    def _is_needed_of_process(self, event: JournalEvent, process: str) -> bool:
        """Whether to keep an event of a needed process. Old readings stay only if they differ, and old calls once."""
        assignment = vars(event).get("id")
        if assignment:
            is_needed = self._index.assignments.get(self._index.full_id(event, assignment)) in self._needed.assignments
            if isinstance(event, Assigned | Repeated):
                self._is_in_needed_assignment[process] = is_needed
                self._last_reading.pop(process, None)
            return is_needed
        if event.at > self._cut:
            return True
        if isinstance(event, Changed):
            reading = event.mask, event.order, event.fixed, event.contexts, event.peak, event.used
            is_news = reading != self._last_reading.get(process)
            self._last_reading[process] = reading
            return is_news and self._is_in_needed_assignment.get(process, True)
        if isinstance(event, Called):
            return self._last_old_calls[_kind_of_call(event)] is event
        return not isinstance(event, Settled | Allocated)

    def _condensed_rows(self, indexed: Iterable[JournalEvent]) -> dict[int, list[RowListed]]:
        """By position, what takes the place of each `RowListed` from before the cut.

        NVML's figure for a context may have changed any number of times. At most two events are left of that: one for
        when the context began, and one for its figure at the cut.
        """
        contexts: list[list[tuple[int, RowListed]]] = []
        still_open: dict[tuple[str, str], list[tuple[int, RowListed]]] = {}
        for position, event in enumerate(indexed):
            if isinstance(event, RowListed | RowGone) and event.at <= self._cut:
                process = self._index.full_id(event, event.process)
                place = process, event.device
                if isinstance(event, RowGone):
                    still_open.pop(place, None)
                elif place in still_open:
                    still_open[place].append((position, event))
                elif process in self._needed.processes:
                    still_open[place] = [(position, event)]
                    contexts.append(still_open[place])
        instead: dict[int, list[RowListed]] = {position: [] for rows in contexts for position, _ in rows}
        for rows in contexts:
            (position, first), (_, last) = rows[0], rows[-1]
            is_empty = all(row.memory == 0 for _, row in rows)
            instead[position].append(last.replace(at=first.at, memory=0 if is_empty else None))
        for *_, (position, last) in still_open.values():
            instead[position].append(last.replace(at=self._cut))
        return instead


def _kind_of_call(call: Called) -> object:
    """What two calls have in common if the later one only repeats the earlier."""
    return call.host, call.process, call.act, call.value, call.uuid
