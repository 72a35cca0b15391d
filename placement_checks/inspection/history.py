"""Turns a series of looks into evidence. It keeps changes, not looks."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from placement_checks.attribution.tolerances import RELEASE_GRACE
from placement_checks.evidence.model import Context, DeviceId, Evidence, Gap, Process, ProcessId
from placement_checks.inspection.assignments import Assignments, Trial, TrialSign
from placement_checks.inspection.cluster import Look, NodeLook
from placement_checks.inspection.containers import Container, Origin
from placement_checks.inspection.hosts import Hosts
from placement_checks.observe import builders
from placement_checks.observe.survey import ProcessState, SurveyedRow
from placement_checks.ray_internals.books import NO_JOB, WorkerRecord

_Place = tuple[ProcessId, DeviceId]

_LOOKS_TO_MATCH = 3
"""A busy worker that so many looks in a row find between two tasks has tasks too short to be judged."""
_LONGEST_PAUSE = RELEASE_GRACE / 2
"""After a longer time between two looks, nothing says for how long a context has been without work."""


@dataclass(slots=True)
class _OpenContext:
    start: float
    end: float
    graphics: bool
    memory: list[tuple[float, int]] = field(default_factory=list)

    def at(self, place: _Place, *, still_open: bool) -> Context:
        return Context(
            process=place[0],
            device=place[1],
            start=self.start,
            end=self.end,
            memory=tuple(self.memory),
            still_open=still_open,
            doubtful=bool(self.memory) and not any(size for _, size in self.memory),
            graphics=self.graphics,
        )


class LookHistory:
    """With a `job`, other jobs' workers and other tenants are taken up only where they are on one of its cards.

    `trials` are that job's, by their actors' ids, as Tune tells them.
    """

    def __init__(self, began: float, job: str | None = None, trials: Mapping[str, Trial] | None = None) -> None:
        self.assignments = Assignments({} if trials is None else trials)
        self.unsettled: set[ProcessId] = set()
        """The processes whose contexts the last look could tie to no work."""
        self.last_whole_look = 0.0
        self._began = began
        self._job = job
        self._cards_of_job: set[DeviceId] = set()
        self._hosts = Hosts()
        self._nodes: dict[str, NodeLook] = {}
        self._processes: dict[ProcessId, Process] = {}
        self._there_at_first: set[ProcessId] | None = None
        self._open: dict[_Place, _OpenContext] = {}
        self._closed: list[Context] = []
        self._gaps: dict[object, list[Gap]] = defaultdict(list)
        self._unmatched: dict[ProcessId, tuple[int, int]] = {}
        """For each unsettled worker: in how many looks in a row it had been busy, and how many tasks it had run."""
        self._previous = self._start = self._end = 0.0
        self._is_after_pause = False

    def add(self, look: Look, only: set[ProcessId] | None = None) -> None:
        """With `only`, the look serves to see what becomes of those processes' contexts, and takes up no others."""
        self._previous = self._end
        self._start, surveyed, self._end = (
            round(at - self._began, 6) for at in (look.began, look.surveyed, look.ended)
        )
        containers = self._hosts.containers(look)
        self._take_up_workers(look, containers, only)
        rows = [
            (container.process_id(container.state_of(row)), device, row, container)
            for container in containers
            for device, on_card in container.rows.items()
            for row in on_card
        ]
        if self._there_at_first is None:
            self._there_at_first = {process for process, *_ in rows}
        self._close_contexts({(process, device) for process, device, *_ in rows}, containers, only)
        self.unsettled = set()
        for process, device, row, container in rows:
            if self._is_wanted(row, device, container) if only is None else process in only:
                self._account_for(row, device, container)
                self._note_if_missing(row, device, container)
                context = self._open.setdefault((process, device), _OpenContext(surveyed, surveyed, row.graphics))
                context.end, context.graphics = surveyed, context.graphics and row.graphics
                if row.memory is not None and (not context.memory or context.memory[-1][1] != row.memory):
                    context.memory.append((surveyed, row.memory))
        self._unmatched = {process: it for process, it in self._unmatched.items() if process in self.unsettled}
        for state, container in self.assignments.seen.values():
            self._know(state, container, "run")
        if only is None:
            self._note_gaps(look, containers)
            self.last_whole_look = self._start

    def doubt(
        self, reason: str, device: DeviceId | None = None, kind: Literal["nvml", "unobserved"] = "unobserved"
    ) -> None:
        """A gap from the look before to the last one."""
        self._add_gap(Gap(device=device, start=self._previous, end=self._end, reason=reason, kind=kind))

    def stopped_early(self, left: float) -> None:
        """A gap over the seconds for which the looks were still to go on."""
        reason = "the command was stopped before its time was up"
        self._add_gap(Gap(device=None, start=self._end, end=self._end + left, reason=reason, kind="unobserved"))

    def evidence(self, heading: Evidence) -> Evidence:
        assignments, holders = self.assignments.so_far()
        return dataclasses.replace(
            heading,
            view="outside",
            shows=(),
            gpus="simulated" if self._hosts.is_simulated else "real",
            versions=heading.versions | self._hosts.versions,
            duration=self._end,
            devices=self._hosts.devices,
            nodes=dict(self._hosts.nodes),
            holders=holders,
            processes=tuple(self._processes.values()),
            assignments=assignments,
            contexts=(*self._closed, *(it.at(place, still_open=True) for place, it in self._open.items())),
            gaps=tuple(gap for alike in self._gaps.values() for gap in alike),
        )

    def _add_gap(self, gap: Gap) -> None:
        """One that goes on from the last with the same reason is joined to it."""
        alike = self._gaps[gap.device, gap.reason]
        if alike and alike[-1].end >= gap.start:
            gap = dataclasses.replace(gap, start=alike.pop().start)
        alike.append(gap)

    def _take_up_workers(self, look: Look, containers: list[Container], only: set[ProcessId] | None) -> None:
        self.assignments.begin_look(self._start, self._end, containers, look.actors)
        workers = [it for it in self.assignments.busy.values() if not it.worker.is_driver]
        self._cards_of_job = {card for it in workers if it.worker.job == self._job for card in it.devices}
        for busy in workers:
            matters = busy.worker.slots or (busy.trial and busy.trial.source is TrialSign.TUNE)
            is_new = only is None and matters and self._concerns_job(busy.worker.job, self._job and busy.devices)
            if is_new or busy.process in self.assignments:
                self.assignments.of_worker(busy)

    def _concerns_job(self, job: str | None, devices: Iterable[DeviceId] | None) -> bool:
        return self._job in (None, job) or not self._cards_of_job.isdisjoint(devices or ())

    def _is_wanted(self, row: SurveyedRow, device: DeviceId, container: Container) -> bool:
        state = container.state_of(row)
        job = next((worker.job for worker, _ in container.workers_above(row.pid, state)), state.job)
        return (container.process_id(state), device) in self._open or self._concerns_job(job, [device])

    def _close_contexts(self, listed: set[_Place], containers: list[Container], only: set[ProcessId] | None) -> None:
        self._is_after_pause = self._start - self._previous > _LONGEST_PAUSE
        unread = self._hosts.present - {device for container in containers for device in container.rows}
        for place in [place for place in self._open if only is None or place[0] in only]:
            if place[1] not in unread and (place not in listed or self._is_after_pause):
                self._closed.append(self._open.pop(place).at(place, still_open=False))

    def _account_for(self, row: SurveyedRow, device: DeviceId, container: Container) -> None:
        """Gives the row's process an assignment, or else an origin that says whose it is."""
        state = container.state_of(row)
        process, sightings = container.process_id(state), container.workers_above(row.pid, state)
        if busy := next(filter(None, (self.assignments.busy.get(it.id) for it, _ in sightings)), None):
            if (worker := self.assignments.of_worker(busy)).process != process:
                self.assignments.add_subprocess(worker, state, container)
            return
        origin = container.origin_of(row, state, is_new=process not in (self._there_at_first or ()))
        if origin != "run" and not sightings and process not in self.assignments:
            self._know(state, container, origin)
            if origin == "unknown" and state.raylet and not self._hosts.is_offered(device):  # or it is a doubt anyway
                self.doubt(f"PID {row.pid} has lost its parent, and may be the child of any worker of its job")
            return
        is_worker = any(it.pid == row.pid for it, _ in sightings) or container.is_raylets_child(state)
        is_first_row = process not in self.unsettled
        self.unsettled.add(process)
        was_busy = self._count_unmatched(process, [it for it, _ in sightings]) if is_first_row else 0
        if was_busy or process not in self.assignments or self._is_after_pause:
            job = sightings[0][0].job if sightings else state.job
            self.assignments.add_finished(state, container, is_worker=is_worker, job=None if job == NO_JOB else job)
        had = [container.named_by(it, state, node)[1] for it, node in sightings if it.work]
        if was_busy >= _LOOKS_TO_MATCH or (had and not any(device in devices for devices in had)):
            self.doubt(f"the tasks of PID {row.pid} are too short to be matched to its context")
        if is_worker and not sightings and not container.is_gone(row.pid):  # Ray has dropped it from its books
            self._know(state, container, "run", is_exiting=True)

    def _note_if_missing(self, row: SurveyedRow, device: DeviceId, container: Container) -> None:
        """For a row without a living process: that it has died and which forks keep its row, or that it is unknown."""
        if row.pid in container.unnamed and self._hosts.is_offered(device):
            self._add_gap(builders.unnamed_row(row.pid, device, self._previous, self._end))
        if not container.is_gone(row.pid):
            return
        state, forks = container.state_of(row), container.forks_of(row.pid)
        if (process := container.process_id(state)) not in self._processes:
            self._know(state, container, "run")
        known = self._processes[process]
        for fork in forks:
            self._know(fork, container, "run" if known.origin == "run" else "unknown")
        kept_by = tuple(dict.fromkeys([*known.kept_by, *map(container.process_id, forks)]))
        gone = self._start if known.gone is None else known.gone
        self._processes[process] = dataclasses.replace(known, gone=gone, kept_by=kept_by)

    def _count_unmatched(self, process: ProcessId, sightings: list[WorkerRecord]) -> int:
        """In how many looks in a row the worker has been busy, or had run a task since the look before."""
        tasks = max((it.tasks_run for it in sightings), default=0)
        looks, tasks_before = self._unmatched.get(process, (0, tasks))
        looks = looks + 1 if tasks > tasks_before or any(it.work for it in sightings) else 0
        self._unmatched[process] = looks, tasks
        return looks

    def _know(self, state: ProcessState, container: Container, origin: Origin, *, is_exiting: bool = False) -> None:
        process = container.process_id(state)
        known = self._processes.get(process)
        if known is None or (origin == "run" and known.origin != "run"):
            pid, name = int(state.key.partition("/")[0]), state.title.partition(" ")[0]
            known = Process(id=process, host=container.name, pid=pid, name=name, origin=origin)
        if is_exiting and known.exit_began is None:
            known = dataclasses.replace(known, exit_began=self._start)
        elif known.exit_began is not None and container.workers_above(known.pid, state):  # it had only not answered
            known = dataclasses.replace(known, exit_began=None)
        self._processes[process] = known

    def _note_gaps(self, look: Look, containers: list[Container]) -> None:
        nodes = {it.node.id: it for it in look.nodes}
        for lost in (self._nodes[name] for name in self._nodes.keys() - nodes.keys()):
            for device in self._hosts.offered_by(lost):
                self.doubt(f"the node {lost.node.hostname} died or was scaled away", device, "nvml")
        self._nodes = nodes
        listed = {worker.actor for node in look.nodes for worker in (*node.before, *node.after)}
        unlisted = (actor for name, actor in look.actors.items() if name not in listed)
        missing = Counter(actor.node for actor in unlisted if actor.has_gpus and actor.is_up)
        for node in look.nodes:
            where = f"on {node.node.hostname}"
            if node.error:
                self.doubt(f"{where}, {node.error[0].lower()}{node.error[1:]}")
            elif node.node.gpus and node.machine and not node.machine.inventory:
                self.doubt(f"Ray counts {node.node.gpus} GPUs {where}, which has no NVIDIA driver")
            elif node.node.gpus and (count := max(node.silent, missing[node.node.id])):
                self.doubt(f"{where}, {count} of Ray's workers did not say what they hold")
        for container in containers:
            for device, reason in container.unreadable.items():
                self.doubt(reason, device, "nvml")
            for pid in container.hidden_workers():
                self.doubt(f"on {container.name}, /proc does not show the GPU worker {pid}")
