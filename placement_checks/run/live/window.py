"""The recent part of a journal, which `follower.py` judges while the run goes on.

Judging the whole journal every second would take ever longer. The window keeps every event after a moment that is
called the cut, and of the older ones only those that the time after the cut rests on (see `pruning.py`). Its size thus
follows what is alive and what has just happened, and not the length of the run. The price is that a finding about the
time before the cut cannot be trusted.
"""

import math
from collections.abc import Iterable

from placement_checks.attribution.tolerances import PLAIN_TASK_SPAN, WINDOW_SPAN
from placement_checks.observe.assemble import rules
from placement_checks.observe.ids import key_of
from placement_checks.observe.journal.events import (
    HostAdded,
    JournalEvent,
    RecordingFailure,
    RowListed,
    SelfReading,
    Unmodelled,
    Unprobed,
    Utilised,
)
from placement_checks.observe.journal.journal import DRIVER
from placement_checks.observe.journal.work_events import (
    ROUTINE,
    Assigned,
    Cancelled,
    QueueChanged,
    Repeated,
    Submitted,
    TaskEnded,
)
from placement_checks.run.live.event_index import EventIndex, LiveAssignment
from placement_checks.run.live.pruning import Needed, Sieve, has_rule


class Window:
    """The events that are still worth judging.

    At each of its steps, the follower calls `add` for every new event, judges `events`, and then calls `move_on` to
    drop what has become too old. Before it reports that something never happened, it asks `has_all_under`.

    A plain task is a `Repeated` one in a process that has had nothing to do with a GPU. A script may run millions.
    """

    def __init__(self) -> None:
        self.cut = -math.inf
        self._events: list[JournalEvent] = []
        self._hosts: dict[str | None, str] = {}
        self._waiting: dict[str, Submitted] = {}
        """The tasks that have not begun, by Ray's id. They are kept apart, since there may be any number of them."""
        self._begun: set[str] = set()
        """Ray's ids for the work that has begun. A worker may write of a task before the process that asked does."""
        self._last_plain: dict[tuple[str | None, str], list[JournalEvent]] = {}
        """By host and process, the events of its last plain task. The next plain task there takes their place."""
        self._replaced_tasks: set[str] = set()
        """Ray's ids for the plain tasks that were dropped in that way since the window last moved."""
        self._on_gpu: set[str] = set()
        """The keys of the processes that have reserved or used a GPU."""
        self._failure_messages: set[str] = set()
        self._incomplete_until: dict[str, float] = {}
        """For each assignment under which GPU work was dropped, the cut at which that last happened."""
        self._all_incomplete_until = -math.inf
        """Until then, something that was dropped may have been GPU work under any assignment."""

    def __len__(self) -> int:
        return len(self._events)

    def events(self) -> list[JournalEvent]:
        """The events to judge. Of the tasks that wait, they include only the oldest of each asker and shape.

        That is enough to show whose a wait in Ray's queue is, and that a worker without the probe may have run one.
        """
        self._keep_last_plain()
        oldest = {
            (task.resources and task.resources.get("GPU"), task.group, task.bundle, task.is_confined, task.by): task
            for task in reversed(self._waiting.values())
        }
        return [*self._events, *oldest.values()]

    def add(self, event: JournalEvent) -> bool:
        """Takes the journal's next event, and says whether it may change a finding."""
        if self._take_if_plain(event) or isinstance(event, Utilised | QueueChanged):  # those are for the account alone
            return False
        if not has_rule(event):
            event = rules.failure_for_unknown(event)
        self._keep_last_plain()
        match event:
            case Submitted(kind="task") if event.work not in self._begun:
                self._waiting[event.work] = event
                return False
            case Repeated() | Assigned() | Cancelled():
                self._begun.add(event.work)
                if event.work in self._waiting:
                    self._events.append(self._waiting.pop(event.work))
            case HostAdded():
                self._hosts |= dict.fromkeys(event.tags, event.described["name"])
            case RecordingFailure():
                if event.message in self._failure_messages:  # they are kept for ever, and one of each is enough
                    return False
                self._failure_messages.add(event.message)
        process = getattr(event, "process", "")
        if isinstance(event, RowListed) or (isinstance(event, SelfReading) and event.contexts) or _reserves_gpu(event):
            self._on_gpu.add(process)
        self._events.append(event)
        return not isinstance(event, ROUTINE) or process in self._on_gpu

    def move_on(self, now: float) -> None:
        """Moves the cut up to `WINDOW_SPAN` before `now`, and drops the events that are then not needed."""
        self.cut = now - WINDOW_SPAN
        self._keep_last_plain()
        index = EventIndex(self._events, self._hosts)
        needed = Needed(index, self._waiting.values(), self.cut, now - PLAIN_TASK_SPAN)
        self._note_dropped_work(index, needed)
        self._note_dropped_doubts(index, needed)
        self._events = list(Sieve(index, needed, self.cut).through(self._events))
        self._begun, self._replaced_tasks = needed.work, set()
        self._on_gpu &= set(map(key_of, needed.processes))

    def has_all_under(self, root: str, since: float) -> bool:
        """Whether it still has all that the assignment `root` and its descendants did on GPUs since then.

        It must also have every event that could have hidden such use.
        """
        return since > max(self._all_incomplete_until, self._incomplete_until.get(root, -math.inf))

    def _take_if_plain(self, event: JournalEvent) -> bool:
        """The fast path of `add`, for plain tasks and the driver's submissions. Says whether it took the event."""
        if isinstance(event, Repeated) and event.process not in self._on_gpu:
            place = event.host, event.process
            if place in self._last_plain:
                self._replaced_tasks.add(vars(self._last_plain[place][0])["work"])
            submission = self._waiting.pop(event.work, None)
            self._last_plain[place] = [submission, event] if submission else [event]
            self._begun.add(event.work)
            return True
        if isinstance(event, TaskEnded) and (event.host, event.process) in self._last_plain:
            self._last_plain[event.host, event.process].append(event)
            return True
        if not isinstance(event, Submitted):
            return False
        if event.by == DRIVER and event.kind == "task" and event.work not in self._begun:
            self._waiting[event.work] = event
            return True
        return event.work in self._replaced_tasks

    def _keep_last_plain(self) -> None:
        """Moves each process's last plain task into the window, so that it comes before any event that follows it."""
        for events in self._last_plain.values():
            self._events += events
        self._last_plain.clear()

    def _note_dropped_work(self, index: EventIndex, needed: Needed) -> None:
        """Notes under which assignments a task or a subprocess that may have used a GPU is about to be dropped."""
        for assignment in index.assignments.values():
            if assignment not in needed.assignments and (
                index.processes[assignment.process].may_have_used_gpu or _reserves_gpu(assignment.event)
            ):
                self._mark_incomplete(index.ancestors(assignment))
        for process_id, process in index.processes.items():
            if process_id not in needed.processes and not process.assignments and process.may_have_used_gpu:
                parent = index.assignments.get(process.parent)
                if parent:
                    self._mark_incomplete([parent, *index.ancestors(parent)])
                else:  # it may have been anyone's
                    self._all_incomplete_until = max(self._all_incomplete_until, process.last_event_at)
        self._incomplete_until = {
            root: cut
            for root, cut in self._incomplete_until.items()
            if index.assignments.get(root) in needed.assignments
        }

    def _mark_incomplete(self, assignments: Iterable[LiveAssignment]) -> None:
        for assignment in assignments:
            self._incomplete_until[assignment.id] = self.cut

    def _note_dropped_doubts(self, index: EventIndex, needed: Needed) -> None:
        """Notes until when a process that is about to be dropped could have used a GPU unseen."""
        for event in self._events:
            if isinstance(event, Unprobed | Unmodelled):
                process_id = index.full_id(event, event.process or "")
                if process_id not in needed.processes:
                    until = index.processes[process_id].last_event_at if event.process else event.at
                    self._all_incomplete_until = max(self._all_incomplete_until, until)
        if index.listed_workers.keys() - index.probed_workers.keys() - needed.workers:
            self._all_incomplete_until = self.cut


def _reserves_gpu(event: JournalEvent) -> bool:
    return isinstance(event, Assigned) and bool(event.slots)
