"""Indexes journal events by process, assignment and holder.

The live window (`window.py`) builds one index each time that it moves on, and `pruning.py` reads it to tell which
events can no longer change a verdict. An assignment is one task, or one life of an actor, in one process. A holder is
what a reservation belongs to; here that is a Tune trial or an actor of an `actors:` scenario.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from placement_checks.observe.journal.events import (
    Gone,
    JournalEvent,
    RowGone,
    RowListed,
    SelfReading,
    Sighted,
    Started,
    Unprobed,
)
from placement_checks.observe.journal.journal import DRIVER
from placement_checks.observe.journal.work_events import (
    ActorDied,
    ActorPlaced,
    Assigned,
    Cancelled,
    HolderActor,
    HolderAdded,
    HolderError,
    HolderEvent,
    HolderRestarted,
    HolderStatus,
    Joining,
    Killed,
    Raised,
    Repeated,
    Submitted,
    TaskEnded,
    WorkerDied,
    WorkerListed,
)


@dataclass(slots=True)
class LiveProcess:
    """What the events say of one process."""

    last_event_at: float = -math.inf
    is_alive: bool = False
    """It belongs to the run, and the sampler has not seen it end."""
    devices: set[str] = field(default_factory=set)
    """The devices on which NVML still lists it."""
    was_on_gpu: bool = False
    has_started_cuda: bool = False
    parent: str = ""
    """For a subprocess, the id of the assignment that it descends from."""
    assignments: list["LiveAssignment"] = field(default_factory=list)

    @property
    def may_have_used_gpu(self) -> bool:
        return self.was_on_gpu or self.has_started_cuda


@dataclass(slots=True, eq=False)
class LiveAssignment:
    """What the events say of one task, or of one life of an actor."""

    id: str
    process: str
    event: Assigned | Repeated
    """The event with which it began."""
    repeats: "LiveAssignment | None"
    """For a `Repeated` task, the earlier one whose `Assigned` event has the fields that its own leaves out."""
    next_began_at: float = math.inf
    """When its process began its next assignment."""
    has_ended: bool = False
    has_raised: bool = False


@dataclass(slots=True, eq=False)
class LiveHolder:
    """What the events say of one holder. `status` and `error` are the last events of those kinds."""

    last_event_at: float = -math.inf
    status: HolderStatus | None = None
    error: HolderError | None = None
    actor: str | None = None
    """Ray's id for its actor, while an attempt is under way."""


class EventIndex:
    """An index of some events, which is complete once it is made.

    Processes and assignments are keyed by their ids in the evidence, which begin with a host's name. `hosts` gives
    that name for each value of `JournalEvent.host`. "Work" is Ray's id for a task or an actor.
    """

    def __init__(self, events: Sequence[JournalEvent], hosts: Mapping[str | None, str]) -> None:
        self._hosts = hosts
        self.processes: dict[str, LiveProcess] = defaultdict(LiveProcess)
        self.assignments: dict[str, LiveAssignment] = {}
        self.submissions: dict[str, Submitted] = {}
        """The request for each task or actor, by Ray's id for it."""
        self.ended_work: dict[str, float] = {}
        """The work that Ray will not start again, with when it was ended."""
        self.probed_workers: dict[str, str] = {}
        """The process of each worker that has the probe, by Ray's id for the worker."""
        self.listed_workers: dict[str, WorkerListed | ActorPlaced] = {}
        """What Ray's tables say of each worker, by Ray's id for it."""
        self.worker_deaths: dict[str, float] = {}
        self.holders: dict[str | None, LiveHolder] = {}
        """By id. A trial that Tune restarted under a new id is here under both."""
        self.actors_taken: list[tuple[int, Submitted | HolderActor]] = []
        """Each event in which a holder got an actor, with its position among the events."""
        for position, event in enumerate(events):
            process = getattr(event, "process", None)
            if process:
                self._add_to_process(event, self.full_id(event, process))
            else:
                self._add_to_work(event)
                if isinstance(event, HolderEvent | Submitted) and event.holder:
                    self._add_to_holder(event, position)

    def full_id(self, event: JournalEvent, key: str) -> str:
        """The evidence's id for a process or an assignment that the event calls `key`."""
        return key if key == DRIVER else f"{self._hosts.get(event.host, event.host)}/{key}"

    def asker(self, submission: Submitted | None) -> LiveAssignment | None:
        """The assignment that asked Ray for the work. None if that was the driver, or is not known."""
        return self.assignments.get(self.full_id(submission, submission.by)) if submission and submission.by else None

    def ancestors(self, assignment: LiveAssignment) -> Iterator[LiveAssignment]:
        """The assignment that asked for this one, the one that asked for that, and so on."""
        seen = {assignment}
        parent = self.asker(self.submissions.get(assignment.event.work))
        while parent and parent not in seen:
            seen.add(parent)
            yield parent
            parent = self.asker(self.submissions.get(parent.event.work))

    def is_running(self, assignment: LiveAssignment | None) -> bool:
        return (
            assignment is not None
            and not assignment.has_ended
            and assignment.next_began_at == math.inf
            and self.processes[assignment.process].is_alive
        )

    def _add_to_process(self, event: JournalEvent, process_id: str) -> None:
        process = self.processes[process_id]
        process.last_event_at = max(process.last_event_at, event.at)
        match event:
            case Assigned() | Repeated():
                self._begin_assignment(event, process_id)
            case TaskEnded() | Raised():
                assignment = self.assignments.get(self.full_id(event, event.id))
                if assignment:
                    assignment.has_ended |= isinstance(event, TaskEnded)
                    assignment.has_raised |= isinstance(event, Raised)
            case Started() | Sighted(of_run=True):
                process.is_alive = True
                if event.worker and not process.parent:
                    process.parent = self.full_id(event, event.worker)
            case Unprobed():
                process.is_alive = True
            case Gone():
                process.is_alive = False
            case RowListed():
                process.devices.add(event.device)
                process.was_on_gpu = True
            case RowGone():
                process.devices.discard(event.device)
            case Joining(worker_id=str(worker)):
                self.probed_workers[worker] = process_id
        if isinstance(event, SelfReading):
            process.was_on_gpu |= bool(event.contexts or any(event.peak))
            process.has_started_cuda |= event.fixed is not None

    def _begin_assignment(self, event: Assigned | Repeated, process_id: str) -> None:
        earlier, repeats = self.processes[process_id].assignments, None
        if earlier:
            last = earlier[-1]
            last.next_began_at = event.at
            if isinstance(event, Repeated):
                repeats = last.repeats or last
        assignment = LiveAssignment(self.full_id(event, event.id), process_id, event, repeats)
        earlier.append(assignment)
        self.assignments[assignment.id] = assignment

    def _add_to_work(self, event: JournalEvent) -> None:
        match event:
            case Submitted():
                self.submissions[event.work] = event
            case ActorDied() | Cancelled() | Killed(may_restart=False):
                self.ended_work[event.work] = event.at
            case ActorPlaced():
                self.listed_workers[event.worker_id] = event
            case WorkerListed():
                self.listed_workers.setdefault(event.worker_id, event)
            case WorkerDied():
                self.worker_deaths[event.worker_id] = event.at

    def _add_to_holder(self, event: HolderEvent | Submitted, position: int) -> None:
        if isinstance(event, HolderRestarted) and event.was in self.holders:
            self.holders[event.holder] = self.holders[event.was]
        elif isinstance(event, HolderAdded):  # a restored experiment adds its trials again
            self.holders.setdefault(event.holder, LiveHolder()).status = None
        holder = self.holders.get(event.holder)
        if holder is None:
            return
        holder.last_event_at = event.at
        match event:
            case Submitted() | HolderActor() if holder.actor != event.work:
                holder.actor = event.work
                self.actors_taken.append((position, event))
            case HolderStatus():
                holder.status = event
                if event.status not in ("pending", "running"):
                    holder.actor = None
            case HolderError():
                holder.error = event
