"""The recent part of a journal. Its size follows what is alive and what has just happened, not the length of the run.

Before the cut it has only what the time after it rests on, so what is found there cannot be trusted.
"""

import math
from collections.abc import Iterable, Iterator

from placement_checks.attribution.tolerances import PLAIN_TASK_SPAN, WINDOW_SPAN
from placement_checks.observe.assemble import rules
from placement_checks.observe.journal.events import (
    Allocated,
    Called,
    Changed,
    Finished,
    HostAdded,
    JournalEvent,
    Misfit,
    RayStarted,
    Readable,
    RecordingFailure,
    RowGone,
    RowListed,
    SamplerFailed,
    SamplerStarted,
    SamplerStopped,
    SelfReading,
    Settled,
    Stalled,
    Stop,
    Unmodelled,
    Unprobed,
    Unreadable,
)
from placement_checks.observe.journal.journal import DRIVER
from placement_checks.observe.journal.run_events import (
    DaemonDismissed,
    DaemonStarted,
    NodeCounted,
    NodeDied,
    NodeFound,
    NodeMissed,
)
from placement_checks.observe.journal.work_events import (
    ROUTINE,
    Assigned,
    Cancelled,
    HolderAdded,
    HolderAsked,
    HolderEvent,
    HolderRestarted,
    NodeStarted,
    Repeated,
    Submitted,
    TaskEnded,
    Waited,
)
from placement_checks.run.live.cast import Cast, Name, Needed

_FORGOTTEN = "a forgotten trial"

_OF_THE_WHOLE_RUN = (
    *(HostAdded, NodeCounted, NodeDied, NodeFound, NodeMissed, NodeStarted, RayStarted, DaemonStarted, DaemonDismissed),
    *(
        SamplerStarted,
        SamplerStopped,
        SamplerFailed,
        Stalled,
        Unreadable,
        Readable,
        RecordingFailure,
        Misfit,
        Finished,
        Stop,
    ),
)
"""The events that are always kept. A run has few of them."""
_SUBJECTS = frozenset({"holder", "process", "worker_id", "work", "group"})
"""Any other event but a `Waited` is kept for as long as what it names in one of these fields is needed."""


def has_rule(event: JournalEvent) -> bool:
    """Whether the window knows for how long to keep the event."""
    return isinstance(event, (*_OF_THE_WHOLE_RUN, Waited)) or not _SUBJECTS.isdisjoint(vars(event))


class Window:
    def __init__(self) -> None:
        self.cut = -math.inf
        self._events: list[JournalEvent] = []
        self._hosts: dict[str | None, str] = {}
        self._waiting: dict[str, Submitted] = {}
        """Tasks that have not begun. There may be any number, and nothing about them is certain."""
        self._begun: set[str] = set()
        self._last_plain: dict[tuple[str | None, str], list[JournalEvent]] = {}
        """The events of each process's last task, while that is a repeat that has added nothing."""
        self._passed_over: set[str] = set()
        self._on_gpu: set[str] = set()
        self._faults: set[str] = set()
        self._thinned: dict[Name, float] = {}
        """The assignments under which GPU work was forgotten, and the cut at which that last happened."""
        self._doubted_until = -math.inf

    def __len__(self) -> int:
        return len(self._events)

    def events(self) -> list[JournalEvent]:
        """With the oldest waiting GPU task of each shape.

        That is enough to show whose a wait in Ray's queue is, and that a worker without the probe may have run one.
        """
        self._keep_last_plain()
        waiting = {
            (it.resources.get("GPU"), it.group, it.bundle, it.is_confined): it
            for it in reversed(self._waiting.values())
            if it.resources
        }
        return [*self._events, *waiting.values()]

    def add(self, event: JournalEvent) -> bool:
        """Whether it may change a finding."""
        if self._is_passed_over(event):
            return False
        if not has_rule(event):
            event = rules.refusal(event)
        self._keep_last_plain()
        match event:
            case Submitted(kind="task") if event.work not in self._begun:
                self._waiting[event.work] = event
                return False
            case Repeated() | Assigned() | Cancelled():
                self._begun.add(event.work)
                if submission := self._waiting.pop(event.work, None):
                    self._events.append(submission)
            case HostAdded():
                self._hosts |= dict.fromkeys(event.tags, event.described["name"])
            case RecordingFailure() if event.message in self._faults:
                return False
            case RecordingFailure():
                self._faults.add(event.message)
        if isinstance(event, RowListed) or (isinstance(event, SelfReading) and event.contexts) or _has_slots(event):
            self._on_gpu.add(vars(event)["process"])
        self._events.append(event)
        return not isinstance(event, ROUTINE) or getattr(event, "process", None) in self._on_gpu

    def _is_passed_over(self, event: JournalEvent) -> bool:
        """The short way, for a script's many tasks away from the GPUs. Each takes the place of the one before."""
        if isinstance(event, Repeated) and event.process not in self._on_gpu:
            if before := self._last_plain.get((event.host, event.process)):
                self._passed_over.add(vars(before[0])["work"])
            submission = self._waiting.pop(event.work, None)
            self._last_plain[event.host, event.process] = [submission, event] if submission else [event]
            self._begun.add(event.work)
        elif isinstance(event, TaskEnded) and (last := self._last_plain.get((event.host, event.process))):
            last.append(event)
        elif isinstance(event, Submitted) and event.by == DRIVER and event.work not in self._begun:
            if event.kind == "task":
                self._waiting[event.work] = event
            return event.kind == "task"
        else:  # a worker may write of a task before the driver does
            return isinstance(event, Submitted) and event.work in self._passed_over
        return True

    def _keep_last_plain(self) -> None:
        self._events += (event for events in self._last_plain.values() for event in events)
        self._last_plain.clear()

    def has_all_under(self, root: Name, since: float) -> bool:
        """Whether it has all that an assignment and its descendants did on GPUs since then, and all that hid some."""
        return since > max(self._doubted_until, self._thinned.get(root, -math.inf))

    def move_on(self, now: float) -> None:
        self.cut = now - WINDOW_SPAN
        self._keep_last_plain()
        cast = Cast(self._events, self._hosts)
        needed = Needed(cast, self._waiting.values(), self.cut, now - PLAIN_TASK_SPAN)
        self._note_losses(cast, needed)
        self._events = list(_Sieve(cast, needed, self.cut).through(self._events))
        self._begun, self._passed_over = needed.work, set()
        self._on_gpu &= {name.partition("/")[2] for name in needed.processes}

    def _note_losses(self, cast: Cast, needed: Needed) -> None:
        for run in cast.runs.values():
            process = cast.processes[run.process]
            if run not in needed.runs and (process.was_on_gpu or process.has_started_cuda or _has_slots(run.event)):
                self._thinned |= {parent.name: self.cut for parent in cast.above(run)}
        for name, process in cast.processes.items():
            if name not in needed.processes and not process.runs and (process.was_on_gpu or process.has_started_cuda):
                if parent := cast.runs.get(process.parent or ""):
                    self._thinned |= {run.name: self.cut for run in (parent, *cast.above(parent))}
                else:  # it may have been anyone's
                    self._doubted_until = max(self._doubted_until, process.last_word)
        for event in self._events:
            if (
                isinstance(event, Unprobed | Unmodelled)
                and cast.name(event, event.process or "") not in needed.processes
            ):
                gone = cast.processes.get(cast.name(event, event.process or ""))
                self._doubted_until = max(self._doubted_until, gone.last_word if gone else event.at)
        if any(worker not in cast.workers and worker not in needed.workers for worker in cast.listed):
            self._doubted_until = self.cut
        self._thinned = {name: at for name, at in self._thinned.items() if cast.runs.get(name) in needed.runs}


def _kind(call: Called) -> object:
    return call.host, call.process, call.act, call.value, call.uuid


def _has_slots(event: JournalEvent) -> bool:
    return isinstance(event, Assigned) and bool(event.slots)


class _Sieve:
    """Lets through the events about what is needed, and of old figures only those that still hold."""

    def __init__(self, cast: Cast, needed: Needed, cut: float) -> None:
        self._cast, self._needed, self._cut = cast, needed, cut
        self._is_in_needed_run: dict[Name, bool] = {}
        self._last_reading: dict[Name, object] = {}
        self._last_calls: dict[object, Called] = {}

    def through(self, events: list[JournalEvent]) -> Iterator[JournalEvent]:
        old_rows = self._old_rows(events)
        self._last_calls = {_kind(it): it for it in events if isinstance(it, Called) and it.at <= self._cut}
        for position, event in enumerate(events):
            if position in old_rows:
                yield from old_rows[position]
            elif isinstance(event, Submitted):
                if event.work in self._needed.work:
                    is_stale = event.holder and position < self._needed.holders.get(event.holder, math.inf)
                    yield event.replace(holder=_FORGOTTEN) if is_stale else event  # it is a trainable all the same
            elif self._is_needed(event, position):
                yield event

    def _is_needed(self, event: JournalEvent, position: int) -> bool:
        needed, fields, is_recent = self._needed, vars(event), event.at > self._cut
        if isinstance(event, _OF_THE_WHOLE_RUN):
            return True
        if isinstance(event, HolderEvent):
            holder = self._cast.holders.get(event.holder)
            if holder is None or event.holder not in needed.holders:
                return False
            always = isinstance(event, HolderAdded | HolderAsked | HolderRestarted)
            is_last = event is holder.status or event is holder.error
            return always or is_last or position >= needed.holders[event.holder]
        if fields.get("process"):
            return self._is_needed_of_process(event, self._cast.name(event, fields["process"]))
        if "worker_id" in fields:
            return fields["worker_id"] in needed.workers or (
                is_recent and fields["worker_id"] not in self._cast.workers
            )
        if "work" in fields:
            return is_recent or fields["work"] in needed.work
        if "group" in fields:
            return is_recent or fields["group"] in needed.groups
        return is_recent  # a wait, or a descendant without the probe whose process is not known

    def _is_needed_of_process(self, event: JournalEvent, process: Name) -> bool:
        if process not in self._needed.processes:
            return False
        is_needed = True
        if name := vars(event).get("id"):
            is_needed = self._cast.runs.get(self._cast.name(event, name)) in self._needed.runs
            if isinstance(event, Assigned | Repeated):
                self._is_in_needed_run[process] = is_needed
                self._last_reading.pop(process, None)
        elif isinstance(event, Changed) and event.at <= self._cut:
            reading = event.mask, event.order, event.fixed, event.contexts, event.peak, event.used
            is_needed = self._is_in_needed_run.get(process, True) and reading != self._last_reading.get(process)
            self._last_reading[process] = reading
        elif isinstance(event, Called):
            is_needed = event.at > self._cut or self._last_calls[_kind(event)] is event
        elif isinstance(event, Settled | Allocated):
            is_needed = event.at > self._cut
        return is_needed

    def _old_rows(self, events: Iterable[JournalEvent]) -> dict[int, list[RowListed]]:
        """What takes the place of each row before the cut: when its context began, and the figure at the cut."""
        contexts: list[list[tuple[int, RowListed]]] = []
        still_open: dict[tuple[Name, str], list[tuple[int, RowListed]]] = {}
        for position, event in enumerate(events):
            if isinstance(event, RowListed | RowGone) and event.at <= self._cut:
                place = self._cast.name(event, event.process), event.device
                if isinstance(event, RowGone):
                    still_open.pop(place, None)
                elif place in still_open:
                    still_open[place].append((position, event))
                elif place[0] in self._needed.processes:
                    contexts.append(still_open.setdefault(place, [(position, event)]))
        instead: dict[int, list[RowListed]] = {position: [] for rows in contexts for position, _ in rows}
        for rows in contexts:
            (position, first), (_, last) = rows[0], rows[-1]
            is_empty = all(row.memory == 0 for _, row in rows)
            instead[position].append(last.replace(at=first.at, memory=0 if is_empty else None))
        for *_, (position, last) in still_open.values():
            instead[position].append(last.replace(at=self._cut))
        return instead
