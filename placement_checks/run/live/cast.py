"""Who appears in some events, and which of them still bear on what happens after a moment, the cut."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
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

Name = str
"""Of a process or an assignment, as the evidence has it."""


@dataclass(slots=True)
class LiveProcess:
    last_word: float = -math.inf
    is_alive: bool = False
    """It is the run's, and the sampler has not seen it end."""
    rows: set[str] = field(default_factory=set)
    """The devices on which NVML lists it now."""
    was_on_gpu: bool = False
    has_started_cuda: bool = False
    parent: Name | None = None
    runs: list["LiveWork"] = field(default_factory=list)


@dataclass(slots=True, eq=False)
class LiveWork:
    """One task, or one life of an actor."""

    name: Name
    process: Name
    event: Assigned | Repeated
    terms: "LiveWork | None"
    """The one that it repeats."""
    followed_at: float = math.inf
    """When the process began its next."""
    has_ended: bool = False
    has_raised: bool = False


@dataclass(slots=True)
class LiveHolder:
    last_word: float = -math.inf
    status: HolderStatus | None = None
    error: HolderError | None = None
    actor: str | None = None
    """While an attempt is under way."""


class Cast:
    """An index of the events."""

    def __init__(self, events: Sequence[JournalEvent], hosts: Mapping[str | None, str]) -> None:
        self._hosts = hosts
        self.processes: dict[Name, LiveProcess] = defaultdict(LiveProcess)
        self.runs: dict[Name, LiveWork] = {}
        self.submissions: dict[str, Submitted] = {}
        self.ended_work: dict[str, float] = {}
        """What Ray will not start again."""
        self.workers: dict[str, Name] = {}
        self.listed: dict[str, WorkerListed | ActorPlaced] = {}
        self.deaths: dict[str, float] = {}
        """These three are by Ray's id for a worker."""
        self.holders: dict[str | None, LiveHolder] = {}
        self.takes: list[tuple[int, Submitted | HolderActor]] = []
        """Each time that a holder got an actor, with the event's position."""
        for position, event in enumerate(events):
            if process := getattr(event, "process", None):
                self._follow_process(event, self.name(event, process))
            else:
                self._follow_ray(event)
                if isinstance(event, HolderEvent | Submitted) and event.holder:
                    self._follow_holder(event, position)

    def name(self, event: JournalEvent, name: str) -> Name:
        return name if name == DRIVER else f"{self._hosts.get(event.host, event.host)}/{name}"

    def asker(self, submission: Submitted | None) -> LiveWork | None:
        return self.runs.get(self.name(submission, submission.by)) if submission and submission.by else None

    def above(self, run: LiveWork) -> Iterator[LiveWork]:
        """Its ancestors, the nearest first."""
        seen = {run}
        while (parent := self.asker(self.submissions.get(run.event.work))) and parent not in seen:
            seen.add(run := parent)
            yield run

    def is_running(self, run: LiveWork) -> bool:
        return not run.has_ended and run.followed_at == math.inf and self.processes[run.process].is_alive

    def _follow_process(self, event: JournalEvent, name: Name) -> None:
        process = self.processes[name]
        process.last_word = max(process.last_word, event.at)
        match event:
            case Assigned() | Repeated():
                last = process.runs[-1] if process.runs else None
                terms = (last.terms or last) if last and isinstance(event, Repeated) else None
                process.runs.append(run := LiveWork(self.name(event, event.id), name, event, terms))
                self.runs[run.name] = run
                if last:
                    last.followed_at = event.at
            case TaskEnded() | Raised() if known := self.runs.get(self.name(event, event.id)):
                known.has_ended |= isinstance(event, TaskEnded)
                known.has_raised |= isinstance(event, Raised)
            case Started() | Sighted(of_run=True):
                process.is_alive = True
                process.parent = process.parent or (event.worker and self.name(event, event.worker))
            case Unprobed():
                process.is_alive = True
            case Gone():
                process.is_alive = False
            case RowListed():
                process.rows.add(event.device)
                process.was_on_gpu = True
            case RowGone():
                process.rows.discard(event.device)
            case Joining(worker_id=str(worker)):
                self.workers[worker] = name
        if isinstance(event, SelfReading):
            process.was_on_gpu |= bool(event.contexts or any(event.peak))
            process.has_started_cuda |= event.fixed is not None

    def _follow_ray(self, event: JournalEvent) -> None:
        match event:
            case Submitted():
                self.submissions[event.work] = event
            case ActorDied() | Cancelled() | Killed(may_restart=False):
                self.ended_work[event.work] = event.at
            case ActorPlaced():
                self.listed[event.worker_id] = event
            case WorkerListed():
                self.listed.setdefault(event.worker_id, event)
            case WorkerDied():
                self.deaths[event.worker_id] = event.at

    def _follow_holder(self, event: HolderEvent | Submitted, position: int) -> None:
        if isinstance(event, HolderRestarted) and event.was in self.holders:
            self.holders[event.holder] = self.holders[event.was]
        elif isinstance(event, HolderAdded):
            self.holders.setdefault(event.holder, LiveHolder()).status = None
        if (holder := self.holders.get(event.holder)) is None:
            return
        holder.last_word = event.at
        match event:
            case Submitted() | HolderActor() if holder.actor != event.work:
                holder.actor = event.work
                self.takes.append((position, event))
            case HolderStatus():
                holder.status = event
                if event.status not in ("pending", "running"):
                    holder.actor = None
            case HolderError():
                holder.error = event


class Needed:
    """The part of a cast without which the time after the cut would be misjudged.

    `plain_cut` is a later one, for repeated tasks in processes that were never on a GPU.
    """

    def __init__(self, cast: Cast, waiting: Iterable[Submitted], cut: float, plain_cut: float) -> None:
        self._cast, self._cut = cast, cut
        self.runs: set[LiveWork] = set()
        self.processes = {name for name, it in cast.processes.items() if it.is_alive or it.rows or it.last_word > cut}
        awaited = list(self._awaited())
        for process in (cast.processes[name] for name in self.processes):
            self._add(self._runs_of(process, plain_cut))
        askers = {(it.host, it.by): it for it in (*waiting, *awaited)}
        self._add(map(cast.asker, askers.values()))
        self.processes.update(run.process for run in self.runs)
        self.workers = set(self._workers())
        self.work = {run.event.work for run in self.runs} | {it.work for it in awaited}
        self.work.update(it.work for worker in self.workers if isinstance(it := cast.listed.get(worker), ActorPlaced))
        self.groups = {getattr(run.event, "group", None) for run in self.runs} | {it.group for it in awaited}
        self.holders = self._holders()
        """With the position from which each one's events are needed."""

    def _add(self, runs: Iterable[LiveWork | None]) -> None:
        for run in runs:
            if run and run not in self.runs:
                for each in (run, *self._cast.above(run)):
                    self.runs.add(each)
                    self._add([each.terms])

    def _runs_of(self, process: LiveProcess, plain_cut: float) -> Iterator[LiveWork | None]:
        cast = self._cast
        yield cast.runs.get(process.parent or "")
        rights: dict[LiveWork | None, LiveWork] = {}
        for run in process.runs:
            if run.followed_at > (plain_cut if run.terms and not process.was_on_gpu else self._cut):
                yield run
            elif process.was_on_gpu and (owner := next(filter(cast.is_running, cast.above(run)), None)):
                rights[owner] = run  # a task of a holder that still runs lets its worker keep a context
        yield from rights.values()

    def _awaited(self) -> Iterator[Submitted]:
        """What may yet begin, or begin again, and must then be known as its asker's."""
        cast = self._cast
        last_runs = {run.event.work: run for run in cast.runs.values()}
        for work, submission in cast.submissions.items():
            run, asker = last_runs.get(work), cast.asker(submission)
            if work in cast.ended_work:
                is_awaited = run is None and cast.ended_work[work] > self._cut
            elif run is None:
                is_awaited = submission.kind == "actor" or (asker is not None and cast.is_running(asker))
            else:
                may_be_retried = bool(submission.resources) and (run.has_raised or not run.has_ended)
                is_awaited = may_be_retried and asker is not None and cast.is_running(asker)
            if is_awaited:
                yield submission

    def _workers(self) -> Iterator[str]:
        cast = self._cast
        yield from (worker for worker, process in cast.workers.items() if process in self.processes)
        pids = {name.split("/")[-2] for name in self.processes}
        for worker, listed in cast.listed.items():  # without the probe, or not yet heard from
            died = cast.deaths.get(worker, cast.ended_work.get(getattr(listed, "work", ""), math.inf))
            if worker not in cast.workers and (died > self._cut or str(listed.pid) in pids):
                yield worker

    def _holders(self) -> dict[str | None, float]:
        cast, cut = self._cast, self._cut
        last_before = {event.work: position for position, event in cast.takes if event.at <= cut}
        since: dict[int, float] = {}
        for position, event in cast.takes:
            if event.work in self.work and position >= last_before.get(event.work, 0):
                since.setdefault(id(cast.holders[event.holder]), position)
        return {
            name: since.get(id(holder), math.inf)
            for name, holder in cast.holders.items()
            if id(holder) in since
            or holder.last_word > cut
            or not (holder.status and holder.status.status in ("completed", "failed"))
        }
