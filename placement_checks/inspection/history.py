"""Turns a series of looks into evidence. It keeps changes, not looks.

Ray's books and NVML cannot be read at one instant. So work counts only where the books show it both before and after
the cards were read: a card that changes hands in between is then nobody's, and no collision.
"""

import dataclasses
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from placement_checks.evidence.model import (
    Assignment,
    Attempt,
    Context,
    DeviceId,
    Evidence,
    Gap,
    Holder,
    Process,
    ProcessId,
)
from placement_checks.inspection.cluster import Look, NodeLook
from placement_checks.inspection.hosts import Container, Hosts
from placement_checks.observe.assemble.assignments import role_of
from placement_checks.observe.survey import Listed, ProcessState
from placement_checks.ray_internals.books import Actor, Worker

_TRIAL_NAME = re.compile(r".+?_(?:[0-9a-f]{5}_\d{5}|[0-9a-f]{8})(?=_\d+_)")
_LOOKS_TO_MATCH = 3
"""A busy worker that so many looks in a row find between two tasks has tasks too short to be judged."""


@dataclass(slots=True)
class _Busy:
    """A worker whose work was the same on both sides of a survey."""

    worker: Worker
    state: ProcessState
    node: NodeLook
    container: Container
    actor: Actor | None
    given_name: str | None

    @property
    def devices(self) -> tuple[DeviceId, ...]:
        return self.container.named_by(self.worker, self.state, self.node)[1]

    @property
    def trial(self) -> str | None:
        if self.actor is None or self.given_name:
            return self.given_name
        if folder := self.state.trial_folder:
            return match[0] if (match := _TRIAL_NAME.match(folder)) else folder  # the rest of it is the trial's config
        name = f"{self.actor.name or self.actor.class_name}_{self.worker.id[:5]}"
        return name if self.actor.is_trainable else None


@dataclass(slots=True)
class _OpenContext:
    start: float
    end: float
    graphics: bool
    memory: list[tuple[float, int]] = field(default_factory=list)


class History:
    """With a `job`, other jobs' workers and other tenants are taken up only while they are on one of its cards."""

    def __init__(self, began: float, job: str | None = None) -> None:
        self._began = began
        self._job = job
        self._cards_of_job: set[DeviceId] = set()
        self.trial_names: dict[str, str] = {}
        """By the actor's id, for a caller that knows them from Tune."""
        self._hosts = Hosts()
        self._processes: dict[ProcessId, Process] = {}
        self._assignments: dict[str, Assignment] = {}
        self._ends: dict[str, float] = {}
        self._latest: dict[ProcessId, tuple[object, str]] = {}
        """Each process's last assignment, with what tells that from its next."""
        self._holders: dict[str, tuple[str, Literal["trial", "actor", "task"], str]] = {}
        """By root assignment: its name, kind and group."""
        self._numbers: Counter[str] = Counter()
        self._open: dict[tuple[ProcessId, DeviceId], _OpenContext] = {}
        self._closed: list[Context] = []
        self._gaps: dict[tuple[Any, ...], list[Gap]] = defaultdict(list)
        self._unmatched: Counter[ProcessId] = Counter()
        self._nodes: dict[str, NodeLook] = {}
        self._previous = self._start = self._surveyed = self._end = self.last_whole_look = 0.0
        self._looks = 0
        self._busy_now: dict[str, _Busy] = {}
        self._assigned_now: dict[str, Assignment] = {}
        """These two are by the worker's id, and like the next are of the look that is being added."""
        self._trainable_of_group: dict[str, _Busy] = {}
        self.unsettled: set[ProcessId] = set()
        """The processes whose contexts the last look could tie to no work."""

    def add(self, look: Look, only: set[ProcessId] | None = None) -> None:
        """With `only`, the look serves to see what becomes of those processes, and takes up no others."""
        self._previous = self._end
        self._start, self._surveyed, self._end = (
            round(at - self._began, 6) for at in (look.began, look.surveyed, look.ended)
        )
        containers = self._hosts.containers(look)
        busy = {it.worker.id: it for container in containers for it in self._busy(container, look)}
        self._busy_now, self._assigned_now = busy, {}
        self._trainable_of_group = {it.worker.group: it for it in busy.values() if it.worker.group and it.trial}
        self._cards_of_job = {card for it in busy.values() if it.worker.job == self._job for card in it.devices}
        for it in busy.values():
            process = it.container.process_id(it.state)
            is_new = it.worker.slots and self._concerns_job(it.worker.job, it.devices if self._job else ())
            if (is_new or process in self._latest) if only is None else process in only:
                self._assignment(it)
        unmatched, self._unmatched, self.unsettled = self._unmatched, Counter(), set()
        seen = {place for container in containers for place in self._contexts(container, only, unmatched)}
        readable = {device for container in containers for device in container.rows}
        for place in [it for it in self._open if it not in seen and (only is None or it[0] in only)]:
            if place[1] in readable or place[1] not in self._hosts.present:
                self._closed.append(self._context(place, self._open.pop(place), still_open=False))
        if only is None:
            self._note_gaps(look, containers)
            self.last_whole_look = self._start
        self._looks += 1

    def doubt(self, reason: str) -> None:
        self._gap(None, reason, "unobserved")

    def evidence(self, heading: Evidence) -> Evidence:
        assignments = {name: dataclasses.replace(it, end=self._ends[name]) for name, it in self._assignments.items()}
        still_open = (self._context(place, it, still_open=True) for place, it in self._open.items())
        return dataclasses.replace(
            heading,
            view="outside",
            gpus="simulated" if self._hosts.is_simulated else "real",
            versions=heading.versions | self._hosts.versions,
            duration=self._end,
            devices=self._hosts.devices,
            holders=tuple(self._holder(assignments[root]) for root in self._holders),
            processes=tuple(self._processes.values()),
            assignments=tuple(assignments.values()),
            contexts=(*self._closed, *still_open),
            gaps=tuple(gap for alike in self._gaps.values() for gap in alike),
        )

    def _concerns_job(self, job: str | None, devices: Iterable[DeviceId]) -> bool:
        return self._job in (None, job) or not self._cards_of_job.isdisjoint(devices)

    def _busy(self, container: Container, look: Look) -> Iterator[_Busy]:
        for node in container.nodes:
            after = {worker.id: worker for worker in node.after}
            for worker in node.before:
                state = container.processes.get(worker.pid)
                if state and (worker.work or worker.is_driver) and after.get(worker.id) == worker:
                    actor = worker.actor or ""
                    yield _Busy(worker, state, node, container, look.actors.get(actor), self.trial_names.get(actor))

    def _assignment(self, busy: _Busy) -> Assignment:
        """The one that the worker has in this look, which goes on from the last look if it can."""
        worker, process = busy.worker, busy.container.process_id(busy.state)
        if worker.id not in self._assigned_now:
            trainable = self._trainable_above(busy)
            root = self._assignment(trainable).id if trainable else None
            terms = (worker.work, worker.slots, busy.trial, root)
            assignment = self._continued(process, terms) or self._begun(busy, process, root)
            self._assigned_now[worker.id] = self._seen(assignment, terms, busy.state, busy.container)
        return self._assigned_now[worker.id]

    def _trainable_above(self, busy: _Busy) -> _Busy | None:
        """By who asked for an actor, and else by the placement group."""
        above: _Busy | None = busy
        for _ in range(len(self._busy_now)):
            if above is None or above.trial:
                break
            owner = self._busy_now.get(above.actor.owner) if above.actor else None
            above = owner or self._trainable_of_group.get(above.worker.group or "")
        return None if above is busy or above is None or not above.trial else above

    def _begun(self, busy: _Busy, process: ProcessId, root: str | None) -> Assignment:
        worker, state, name = busy.worker, busy.state, f"{process}#{len(self._assignments)}"
        kind: Literal["driver", "actor", "task"] = "driver" if worker.is_driver else "actor" if worker.actor else "task"
        role = role_of(f"ray.{busy.actor.class_name}") if busy.actor else _function(state.title)
        role = "driver" if worker.is_driver else "trainable" if busy.trial else role
        ray_ids, assigned = busy.container.named_by(worker, state, busy.node)
        if busy.trial:
            self._holders[name] = busy.trial, "trial", "trials"
        elif root is None and kind != "driver":
            self._numbers[role] += 1
            self._holders[name] = (busy.actor and busy.actor.name) or f"{role}[{self._numbers[role] - 1}]", kind, role
        return Assignment(
            id=name,
            process=process,
            kind=kind,
            role=role,
            start=self._start,
            end=self._end,
            root=None if worker.is_driver else root or name,
            worker=name,
            reserved=round(sum(share for _, share in worker.slots), 4),
            ray_ids=ray_ids,
            assigned=assigned,
            node=busy.node.node.id,
            slots=tuple(slot for slot, _ in worker.slots),
            group=worker.group,
            job=worker.job,
            runtime_env_mask=state.mask if busy.node.machine and state.mask != busy.node.machine.mask else None,
            ray_sets_mask=not state.no_masks,
        )

    def _continued(self, process: ProcessId, terms: object) -> Assignment | None:
        last_terms, name = self._latest.get(process, (None, ""))
        return self._assignments[name] if last_terms == terms else None

    def _seen(self, assignment: Assignment, terms: object, state: ProcessState, container: Container) -> Assignment:
        self._assignments[assignment.id] = assignment
        self._ends[assignment.id] = self._end if assignment.start < assignment.end else assignment.end
        self._latest[assignment.process] = terms, assignment.id
        self._know(assignment.process, state, container, "run")
        return assignment

    def _know(self, process: ProcessId, state: ProcessState, container: Container, origin: Any) -> None:
        if (known := self._processes.get(process)) is None or (origin == "run" and known.origin != "run"):
            for place in [place for place in self._open if place[0] == process] if known else ():
                del self._open[place]  # it was taken for another tenant's, and begins again with its work
            pid, name = int(state.key.partition("/")[0]), state.title.partition(" ")[0]
            self._processes[process] = Process(id=process, host=container.name, pid=pid, name=name, origin=origin)

    def _contexts(
        self, container: Container, only: set[ProcessId] | None, unmatched: Counter[ProcessId]
    ) -> Iterator[tuple[ProcessId, DeviceId]]:
        for device, rows in container.rows.items():
            for row in rows:
                state = container.state_of(row)
                process = container.process_id(state)
                job = next((worker.job for worker, _ in container.workers_above(row.pid, state)), state.job)
                is_wanted = process in self._processes or self._concerns_job(job, [device])
                if is_wanted if only is None else process in only:
                    self._account_for(row, device, state, container, unmatched)
                    context = self._open.setdefault((process, device), _OpenContext(self._surveyed, 0, row.graphics))
                    context.end, context.graphics = self._surveyed, context.graphics and row.graphics
                    if row.memory is not None and (not context.memory or context.memory[-1][1] != row.memory):
                        context.memory.append((self._surveyed, row.memory))
                    yield process, device

    def _account_for(
        self, row: Listed, device: DeviceId, state: ProcessState, container: Container, unmatched: Counter[ProcessId]
    ) -> None:
        """Gives the row's process an assignment, or else an origin that says whose it is."""
        process = container.process_id(state)
        sightings = container.workers_above(row.pid, state)
        if busy := next((self._busy_now[it.id] for it, _ in sightings if it.id in self._busy_now), None):
            assignment = self._assignment(busy)
            if assignment.process != process:
                own = {"id": f"{process}#{len(self._assignments)}", "process": process, "kind": "subprocess"}
                own |= {"role": f"child of {assignment.role}"}
                child = dataclasses.replace(assignment, start=self._start, end=self._end, **own)  # type: ignore[arg-type]
                self._seen(self._continued(process, assignment.id) or child, assignment.id, state, container)
            return
        origin = container.origin_of(row, state, has_begun=self._looks > 0)
        if origin != "run" and not sightings and process not in self._latest:
            self._know(process, state, container, origin)
            return
        at_work = [(worker, node) for worker, node in sightings if worker.work]
        is_worker = any(worker.pid == row.pid for worker, _ in sightings) or container.is_raylets_child(state)
        if at_work or process not in self._latest:
            self._finished_work(process, state, container, is_worker, sightings[0][0].job if sightings else state.job)
        if is_worker and not sightings and self._processes[process].exit_began is None and process in self._latest:
            self._processes[process] = dataclasses.replace(self._processes[process], exit_began=self._start)
        self.unsettled.add(process)
        if at_work:
            self._unmatched[process] = unmatched[process] + 1
            had = (container.named_by(it, state, node)[1] for it, node in at_work)
            if self._unmatched[process] >= _LOOKS_TO_MATCH or not any(device in devices for devices in had):
                reason = f"the tasks of PID {row.pid} are too short to be matched to its context"
                self._gap(device, reason, "unobserved")

    def _finished_work(
        self, process: ProcessId, state: ProcessState, container: Container, is_worker: bool, job: str | None
    ) -> None:
        name = f"{process}#{len(self._assignments)}"
        finished = Assignment(
            id=name,
            process=process,
            kind="task" if is_worker else "subprocess",
            role="idle worker" if is_worker else state.title,
            start=self._start,
            end=self._start,
            root=name,
            worker=name,
            job=job,
        )
        self._seen(finished, name, state, container)

    def _note_gaps(self, look: Look, containers: list[Container]) -> None:
        nodes = {it.node.id: it for it in look.nodes}
        for lost in self._nodes.keys() - nodes.keys():
            for device in self._hosts.offered_by(self._nodes[lost]):
                self._gap(device, f"the node {self._nodes[lost].node.hostname} died or was scaled away", "nvml")
        self._nodes = nodes
        listed = {worker.actor for node in look.nodes for worker in (*node.before, *node.after)}
        missing = Counter(it.node for name, it in look.actors.items() if it.has_gpus and name not in listed)
        for node in look.nodes:
            where = f"on {node.node.hostname}"
            if node.error:
                self._gap(None, f"{where}, {node.error[0].lower()}{node.error[1:]}", "unobserved")
            elif node.node.gpus and node.machine and not node.machine.inventory:
                self._gap(None, f"Ray counts {node.node.gpus} GPUs {where}, which has no NVIDIA driver", "unobserved")
            elif node.node.gpus and (count := max(node.silent, missing[node.node.id])):
                self._gap(None, f"{where}, {count} of Ray's workers did not say what they hold", "unobserved")
        for container in containers:
            for device, reason in container.unreadable.items():
                self._gap(device, reason, "nvml")
            for pid in container.hidden_workers():
                self._gap(None, f"on {container.name}, /proc does not show the GPU worker {pid}", "unobserved")

    def _gap(self, device: DeviceId | None, reason: str, kind: Any) -> None:
        alike = self._gaps[device, reason, kind]
        start = alike.pop().start if alike and alike[-1].end >= self._previous else self._previous
        alike.append(Gap(device=device, start=start, end=self._end, reason=reason, kind=kind))

    def _context(self, place: tuple[ProcessId, DeviceId], it: _OpenContext, *, still_open: bool) -> Context:
        return Context(
            process=place[0],
            device=place[1],
            start=it.start,
            end=it.end,
            memory=tuple(it.memory),
            still_open=still_open,
            doubtful=bool(it.memory) and not any(size for _, size in it.memory),
            graphics=it.graphics,
        )

    def _holder(self, root: Assignment) -> Holder:
        name, kind, group = self._holders[root.id]
        is_running = root.end >= self.last_whole_look
        attempt = Attempt(root=root.id, start=root.start, end=root.end, ending="unfinished")
        status: Literal["running", "completed"] = "running" if is_running else "completed"
        bundles = ({"GPU": root.reserved},)
        return Holder(
            id=root.id, name=name, kind=kind, group=group, status=status, bundles=bundles, attempts=(attempt,)
        )


def _function(title: str) -> str:
    return title.removeprefix("ray::").removesuffix("()").partition(" ")[0]
