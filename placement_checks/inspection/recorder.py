"""Turns a series of looks at a cluster into evidence, for `series.py`. It keeps what changes, and not the looks.

It does for looks what `observe/assemble/` does for a journal, but step by step, as `inspect --follow` may run for days.
A row is one process that NVML lists on one card. Rows become contexts, each row's process gets an assignment or an
origin, and whatever a look could not show becomes a gap (a span of time in which use was not observed). A look is one
snapshot of a running cluster, taken from outside its workers.
"""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from placement_checks.attribution.tolerances import LONGEST_PAUSE
from placement_checks.evidence.model import Context, DeviceId, Evidence, Gap, Process, ProcessId
from placement_checks.inspection.archive import Records
from placement_checks.inspection.assignments import Assignments, Trial, TrialSign
from placement_checks.inspection.cluster import Look, NodeLook
from placement_checks.inspection.containers import Container, Origin, Sightings
from placement_checks.inspection.hosts import Hosts
from placement_checks.inspection.readings import BookReadings
from placement_checks.inspection.usage import UsageRecorder
from placement_checks.observe import builders
from placement_checks.observe.ids import pid_of
from placement_checks.observe.survey import ProcessState, SurveyedRow
from placement_checks.ray_internals.books import NO_JOB, WorkerRecord

_Place = tuple[ProcessId, DeviceId]

_LOOKS_TO_MATCH = 3
"""A busy worker that so many looks in a row find between two tasks has tasks too short to be judged."""
_MOST_MEMORY_CHANGES = 500
"""Where records are forgotten, a context with so many goes on as a new one, so that the old one can go."""


@dataclass(slots=True)
class _OpenContext:
    """A context that the last look still saw."""

    start: float
    end: float
    graphics: bool
    memory: list[tuple[float, int]] = field(default_factory=list)

    def as_context(self, place: _Place, *, still_open: bool) -> Context:
        return Context(
            process=place[0],
            device=place[1],
            start=self.start,
            end=self.end,
            memory=tuple(self.memory),
            still_open=still_open,
            doubtful=builders.is_always_zero(self.memory),
            graphics=self.graphics,
        )


class LookRecorder:
    """What the looks so far have shown. A `Series` calls `add` with each look, and `evidence` at any time.

    `began` is the time on the monotonic clock from which the evidence counts. With a `job`, other jobs' workers and
    other processes are recorded only where they are on one of that job's cards. `trials` are that job's, by their
    actors' ids, as Tune tells them.
    """

    def __init__(self, began: float, job: str | None = None, trials: Mapping[str, Trial] | None = None) -> None:
        self.assignments = Assignments({} if trials is None else trials)
        self.unsettled: set[ProcessId] = set()
        """The processes whose contexts the last look could tie to no work."""
        self.last_whole_look = 0.0
        """When the last look began that was not limited to some processes."""
        self.cards_read: frozenset[DeviceId] = frozenset()
        """The cards that the last look could read."""
        self.last_read = began
        """When a look last read the cards of some node, on the monotonic clock."""
        self._since = 0.0
        """What ended before this may have been forgotten."""
        self._containers: list[Container] = []
        self._books_hold_at = self._first_look = 0.0
        self._began = began
        self._job = job
        self._cards_of_job: set[DeviceId] = set()
        self._ever_of_job: set[DeviceId] = set()
        self._hosts = Hosts()
        self._books = BookReadings()
        self._usage = UsageRecorder(job)
        self._nodes: dict[str, NodeLook] = {}
        self._processes: dict[ProcessId, Process] = {}
        self._there_at_first: set[ProcessId] | None = None
        """The processes that were on a card at the first look."""
        self._open: dict[_Place, _OpenContext] = {}
        self._closed: list[Context] = []
        self._gaps: dict[object, list[Gap]] = defaultdict(list)
        """The gaps so far, by device and reason."""
        self._busy_streaks: dict[ProcessId, tuple[int, int]] = {}
        """For each unsettled worker: in how many looks in a row it had been busy, and how many tasks it had run."""
        self._previous_end = self._start = self._end = 0.0
        """When the look before the last ended, and when the last began and ended."""
        self._is_after_pause = False

    def add(self, look: Look, only: set[ProcessId] | None = None) -> None:
        """Adds a look. With `only`, it serves to see what became of those processes' contexts, and adds no new work."""
        self._previous_end = self._end
        self._start, surveyed, self._end = (
            round(at - self._began, 6) for at in (look.began, look.surveyed, look.ended)
        )
        is_first = self._there_at_first is None
        halfway = self._start if is_first else round((self._previous_end + self._start) / 2, 6)
        containers = self._containers = self._hosts.containers(look)
        self.cards_read = frozenset(device for container in containers for device in container.rows)
        self.last_read = look.surveyed if containers else self.last_read
        self.assignments.begin_look(self._start, self._end, containers, look.actors, halfway=halfway)
        self._take_up_workers(only)
        rows = [
            (container.process_id(container.state_of(row)), device, row, container)
            for container in containers
            for device, on_card in container.rows.items()
            for row in on_card
        ]
        if is_first:
            self._first_look = self._start
            self._there_at_first = {process for process, *_ in rows}
        self._close_contexts({(process, device) for process, device, *_ in rows}, containers, only)
        self.unsettled = set()
        for process, device, row, container in rows:
            if (
                self._is_wanted(row, device, container)
                if only is None
                else process in only or self._is_at_work(row, container)
            ):
                self._find_owner(row, device, container)
                self._note_if_missing(row, device, container)
                self._note_context((process, device), row, surveyed)
        self._busy_streaks = {
            process: streak for process, streak in self._busy_streaks.items() if process in self.unsettled
        }
        for state, container in self.assignments.seen.values():
            self._record_process(state, container, "run")
        self._usage.add(look, containers, surveyed, self._end, halfway, self._is_metered)
        if only is None:
            self._note_gaps(look, containers)
            self._note_books(look)
            self.last_whole_look = self._start

    def doubt(
        self, reason: str, device: DeviceId | None = None, kind: Literal["nvml", "unobserved"] = "unobserved"
    ) -> None:
        """Adds a gap from the end of the look before the last to the end of the last."""
        self._add_gap(Gap(device=device, start=self._previous_end, end=self._end, reason=reason, kind=kind))

    def stopped_early(self, left: float) -> None:
        """Adds a gap over the seconds that were `left` when the looks were stopped."""
        reason = "the command was stopped before its time was up"
        self._add_gap(Gap(device=None, start=self._end, end=self._end + left, reason=reason, kind="unobserved"))

    @property
    def cards_present(self) -> set[DeviceId]:
        """The cards of the nodes that lived at the last look."""
        return self._hosts.present

    def forget(self, before: float) -> Records:
        """Removes the records that ended before a moment, and that nothing which stays needs. Returns them."""
        self._since = before
        contexts = [context for context in self._closed if context.end < before]
        self._closed = [context for context in self._closed if context.end >= before]
        gaps = [gap for alike in self._gaps.values() for gap in alike if gap.end < before]
        later = ((key, [gap for gap in alike if gap.end >= before]) for key, alike in self._gaps.items())
        self._gaps = defaultdict(list, {key: alike for key, alike in later if alike})

        living = {(container.name, pid) for container in self._containers for pid in container.pids}
        staying = {name for name, process in self._processes.items() if (process.host, process.pid) in living}
        staying |= {process for process, _ in self._open} | {context.process for context in self._closed}
        assignments, holders = self.assignments.forget(before, staying)
        staying |= self.assignments.processes
        processes = [self._processes.pop(name) for name in list(self._processes) if name not in staying]
        work: Records = {"holders": holders, "processes": processes, "assignments": assignments}
        return {**work, "contexts": contexts, "gaps": gaps, **self._usage.forget(before)}

    def window(self, heading: Evidence) -> Evidence:
        """As `evidence`, less the past of what has stayed since `forget`: earlier books, and the traces' beginnings."""
        evidence = self.evidence(dataclasses.replace(heading, since=self._since))
        return dataclasses.replace(evidence, books=evidence.books[-1:])

    def evidence(self, heading: Evidence) -> Evidence:
        """Fills `heading`, which has the subject and the outcome, with all that has been seen and not forgotten."""
        assignments, holders = self.assignments.so_far()
        return dataclasses.replace(
            self._usage.fill(heading),
            view="outside",
            shows=(),
            gpus="simulated" if self._hosts.is_simulated else "real",
            versions=heading.versions | self._hosts.versions,
            duration=self._end,
            first_look=self._first_look,
            devices=self._hosts.devices,
            nodes=dict(self._hosts.nodes),
            holders=holders,
            processes=tuple(self._processes.values()),
            assignments=assignments,
            contexts=(*self._closed, *(seen.as_context(place, still_open=True) for place, seen in self._open.items())),
            gaps=tuple(gap for alike in self._gaps.values() for gap in alike),
            books=self._books.so_far(self._books_hold_at, self._hosts.nodes),
        )

    def _note_context(self, place: _Place, row: SurveyedRow, at: float) -> None:
        context = self._open.setdefault(place, _OpenContext(at, at, row.graphics))
        # One that no work accounts for stays whole, since `released` goes by its length.
        if self._since and len(context.memory) >= _MOST_MEMORY_CHANGES and place[0] not in self.unsettled:
            context.end = round(at - 0.001, 6)  # or else the memory of the two would add up
            self._closed.append(context.as_context(place, still_open=False))
            context = self._open[place] = _OpenContext(at, at, context.graphics)
        context.end, context.graphics = at, context.graphics and row.graphics
        if row.memory is not None and (not context.memory or context.memory[-1][1] != row.memory):
            context.memory.append((at, row.memory))

    def _note_books(self, look: Look) -> None:
        if not look.are_books_stale:
            self._books_hold_at = self._end
        if look.books:
            self._books.add(dataclasses.replace(look.books, at=self._end), is_news=look.is_news)
        for busy in self.assignments.busy.values():
            if busy.state.experiment:
                self._books.note_experiment(busy.worker.job, busy.state.experiment)

    def _add_gap(self, gap: Gap) -> None:
        """Adds the gap, or joins it to the last one with the same device and reason if the two touch."""
        alike = self._gaps[gap.device, gap.reason]
        if alike and alike[-1].end >= gap.start:
            gap = dataclasses.replace(gap, start=alike.pop().start)
        alike.append(gap)

    def _take_up_workers(self, only: set[ProcessId] | None) -> None:
        """Records the workers that hold GPUs or run a trial, and those that have been recorded before."""
        workers = [busy for busy in self.assignments.busy.values() if not busy.worker.is_driver]
        self._cards_of_job = {card for busy in workers if busy.worker.job == self._job for card in busy.devices}
        self._ever_of_job |= self._cards_of_job
        for busy in workers:
            has_gpu_or_trial = busy.worker.slots or (busy.trial and busy.trial.source is TrialSign.TUNE)
            concerns_job = self._is_judged(busy.worker.job) or self._cards_of_job.intersection(busy.devices)
            if (only is None and has_gpu_or_trial and concerns_job) or busy.process in self.assignments:
                self.assignments.of_worker(busy)

    def _is_judged(self, job: str | None) -> bool:
        return self._job in (None, job)

    def _is_metered(self, device: DeviceId) -> bool:
        """Whether the card's utilisation belongs in the evidence."""
        return self._job is None or device in self._ever_of_job

    def _is_wanted(self, row: SurveyedRow, device: DeviceId, container: Container) -> bool:
        """Whether the row belongs in the evidence: it is there already, or is the judged job's, or on a card of its."""
        state = container.state_of(row)
        job = next((worker.job for worker, _ in container.workers_above(row.pid, state)), state.job)
        return (
            (container.process_id(state), device) in self._open or self._is_judged(job) or device in self._cards_of_job
        )

    def _is_at_work(self, row: SurveyedRow, container: Container) -> bool:
        """Whether the row is of a worker whose assignment this look has continued, or of a subprocess of one."""
        sightings = container.workers_above(row.pid, container.state_of(row))
        workers = filter(None, (self.assignments.busy.get(worker.id) for worker, _ in sightings))
        return any(busy.process in self.assignments.seen for busy in workers)

    def _close_contexts(self, listed: set[_Place], containers: list[Container], only: set[ProcessId] | None) -> None:
        """Ends the contexts that NVML no longer lists and, after a long pause, all of them.

        Those on a card that could not be read stay open.
        """
        self._is_after_pause = self._start - self._previous_end > LONGEST_PAUSE
        unread = self._hosts.present - {device for container in containers for device in container.rows}
        for place in [place for place in self._open if only is None or place[0] in only]:
            if place[1] not in unread and (place not in listed or self._is_after_pause):
                self._closed.append(self._open.pop(place).as_context(place, still_open=False))

    def _find_owner(self, row: SurveyedRow, device: DeviceId, container: Container) -> None:
        """Gives the row's process an assignment, or else an origin that says whose it is."""
        state = container.state_of(row)
        process, sightings = container.process_id(state), container.workers_above(row.pid, state)
        for record, _ in sightings:
            if record.id in self.assignments.busy:
                worker = self.assignments.of_worker(self.assignments.busy[record.id])
                if worker.process != process:
                    self.assignments.add_subprocess(worker, state, container)
                return
        origin = container.origin_of(row, state, is_new=process not in (self._there_at_first or ()))
        if origin == "run" or sightings or process in self.assignments:
            self._add_unsettled(row, device, container, sightings)
            return
        self._record_process(state, container, origin)
        if origin == "unknown" and state.raylet and not self._hosts.is_offered(device):  # or it is a doubt anyway
            self.doubt(f"PID {row.pid} has lost its parent, and may be the child of any worker of its job")

    def _add_unsettled(self, row: SurveyedRow, device: DeviceId, container: Container, sightings: Sightings) -> None:
        """Records a process of the cluster that has a context, and no work that lasted throughout this look.

        It may be between two tasks, starting, exiting, or leaking its context. Only later looks can tell which.
        """
        state, records = container.state_of(row), [record for record, _ in sightings]
        process = container.process_id(state)
        is_worker = any(record.pid == row.pid for record in records) or container.is_raylets_child(state)
        # A process with rows on several cards is counted once in each look.
        busy_looks = 0 if process in self.unsettled else self._count_busy_looks(process, records)
        self.unsettled.add(process)
        if busy_looks or process not in self.assignments or self._is_after_pause:
            job = records[0].job if records else state.job
            self.assignments.add_finished(state, container, is_worker=is_worker, job=None if job == NO_JOB else job)
        given = [container.devices_of(record, state, node) for record, node in sightings if record.work]
        if busy_looks >= _LOOKS_TO_MATCH or (given and not any(device in devices for devices in given)):
            self.doubt(f"the tasks of PID {row.pid} are too short to be matched to its context")
        if is_worker and not sightings and not container.is_gone(row.pid):  # Ray has dropped it from its books
            self._record_process(state, container, "run", is_exiting=True)

    def _note_if_missing(self, row: SurveyedRow, device: DeviceId, container: Container) -> None:
        """For a row without a living process, records a gap, or else its process's death and the forks that keep it."""
        if row.pid in container.unnamed and self._hosts.is_offered(device):
            self._add_gap(builders.unnamed_row(row.pid, device, self._previous_end, self._end))
        if not container.is_gone(row.pid):
            return
        state, forks = container.state_of(row), container.forks_of(row.pid)
        process = container.process_id(state)
        if process not in self._processes:
            self._record_process(state, container, "run")
        known = self._processes[process]
        for fork in forks:
            self._record_process(fork, container, "run" if known.origin == "run" else "unknown")
        kept_by = tuple(dict.fromkeys([*known.kept_by, *map(container.process_id, forks)]))
        gone = self._start if known.gone is None else known.gone
        self._processes[process] = dataclasses.replace(known, gone=gone, kept_by=kept_by)

    def _count_busy_looks(self, process: ProcessId, records: list[WorkerRecord]) -> int:
        """In how many looks in a row the worker has been busy, or had run a task since the look before."""
        tasks = max((record.tasks_run for record in records), default=0)
        looks, tasks_before = self._busy_streaks.get(process, (0, tasks))
        looks = looks + 1 if tasks > tasks_before or any(record.work for record in records) else 0
        self._busy_streaks[process] = looks, tasks
        return looks

    def _record_process(
        self, state: ProcessState, container: Container, origin: Origin, *, is_exiting: bool = False
    ) -> None:
        """Adds the process to the evidence, or brings its record up to date. The origin `run` replaces any other."""
        process = container.process_id(state)
        known = self._processes.get(process)
        if known is None or (origin == "run" and known.origin != "run"):
            name = state.title.partition(" ")[0]
            known = Process(id=process, host=container.name, pid=pid_of(process), name=name, origin=origin)
        if is_exiting and known.exit_began is None:
            known = dataclasses.replace(known, exit_began=self._start)
        elif known.exit_began is not None and container.workers_above(known.pid, state):  # it had only not answered
            known = dataclasses.replace(known, exit_began=None)
        self._processes[process] = known

    def _note_gaps(self, look: Look, containers: list[Container]) -> None:
        nodes = {seen.node.id: seen for seen in look.nodes}
        for lost in (self._nodes[node_id] for node_id in self._nodes.keys() - nodes.keys()):
            for device in self._hosts.offered_by(lost):
                self.doubt(f"the node {lost.node.hostname} died or was scaled away", device, "nvml")
        self._nodes = nodes
        for reason in _unread_nodes(look):
            self.doubt(reason)
        for container in containers:
            for device, reason in container.unreadable.items():
                self.doubt(reason, device, "nvml")
            for pid in container.hidden_workers():
                self.doubt(f"on {container.name}, /proc does not show the GPU worker {pid}")


def _unread_nodes(look: Look) -> Iterator[str]:
    """The reason for each node of which the look has missed something."""
    listed = {worker.actor for seen in look.nodes for worker in (*seen.before, *seen.after)}
    unlisted_actors = Counter(
        actor.node
        for actor_id, actor in look.actors.items()
        if actor_id not in listed and actor.has_gpus and actor.is_up
    )
    for seen in look.nodes:
        where, gpus = f"on {seen.node.hostname}", seen.node.gpus
        silent = max(seen.silent, unlisted_actors[seen.node.id])
        if seen.error:
            yield f"{where}, {seen.error[0].lower()}{seen.error[1:]}"
        elif gpus and seen.machine and not seen.machine.inventory:
            yield f"Ray counts {gpus} GPUs {where}, which has no NVIDIA driver"
        elif gpus and silent:
            yield f"{where}, {silent} of Ray's workers did not say what they hold"
