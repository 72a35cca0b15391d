"""The assignments and holders that a series of looks shows.

Ray's books and NVML cannot be read at one instant. So work counts only where the books show it both before and after
the cards were read: a card that changes hands in between is then nobody's, and no collision.
"""

import dataclasses
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from placement_checks.evidence.model import Assignment, Attempt, DeviceId, Holder, ProcessId
from placement_checks.inspection.cluster import NodeLook
from placement_checks.inspection.hosts import Container
from placement_checks.observe.builders import role_of
from placement_checks.observe.survey import ProcessState
from placement_checks.ray_internals.books import Actor, Worker

_TRIAL_NAME = re.compile(r".+?_(?:[0-9a-f]{5}_\d{5}|[0-9a-f]{8})(?=_\d+_)")


@dataclass(slots=True)
class Busy:
    """A worker or driver whose work was the same on both sides of a survey."""

    worker: Worker
    state: ProcessState
    node: NodeLook
    container: Container
    actor: Actor | None
    trial: str | None
    """The trial's name, if it is a trainable."""

    @property
    def process(self) -> ProcessId:
        return self.container.process_id(self.state)

    @property
    def devices(self) -> tuple[DeviceId, ...]:
        return self.container.named_by(self.worker, self.state, self.node)[1]


class Assignments:
    """Each runs from the first look that saw it to the last."""

    def __init__(self) -> None:
        self.trial_names: dict[str, str] = {}
        """By the actor's id, for a caller that knows them from Tune."""
        self.busy: dict[str, Busy] = {}
        """In the present look, by the worker's id."""
        self.seen: dict[ProcessId, tuple[ProcessState, Container]] = {}
        """The processes that have an assignment in the present look."""
        self._all: dict[str, Assignment] = {}
        self._ends: dict[str, float] = {}
        self._latest: dict[ProcessId, tuple[object, str]] = {}
        """Each process's last assignment, with what tells that from its next."""
        self._holders: dict[str, tuple[str, Literal["trial", "actor", "task"], str]] = {}
        """By root assignment: its name, kind and group."""
        self._numbers: Counter[str] = Counter()
        self._present: dict[str, Assignment] = {}
        self._trainable_of_group: dict[str, Busy] = {}
        self._start = self._end = 0.0

    def __contains__(self, process: ProcessId) -> bool:
        return process in self._latest

    def begin_look(self, start: float, end: float, containers: Iterable[Container], actors: dict[str, Actor]) -> None:
        self._start, self._end, self._present, self.seen = start, end, {}, {}
        self.busy = {it.worker.id: it for container in containers for it in self._busy(container, actors)}
        self._trainable_of_group = {it.worker.group: it for it in self.busy.values() if it.worker.group and it.trial}

    def of_worker(self, busy: Busy) -> Assignment:
        """The one that it has in this look, which goes on from the last look if it can."""
        if (worker := busy.worker).id not in self._present:
            trainable = self._trainable_above(busy)
            root = self.of_worker(trainable).id if trainable else None
            terms = (worker.work, worker.slots, busy.trial, root)
            assignment = self._continued(busy.process, terms) or self._begun(busy, root)
            self._present[worker.id] = self._note(assignment, terms, busy.state, busy.container)
        return self._present[worker.id]

    def add_subprocess(self, worker: Assignment, state: ProcessState, container: Container) -> None:
        process = container.process_id(state)
        child = self._continued(process, worker.id) or dataclasses.replace(
            worker,
            id=self._next_id(process),
            process=process,
            kind="subprocess",
            role=f"child of {worker.role}",
            start=self._start,
            end=self._end,
        )
        self._note(child, worker.id, state, container)

    def add_finished(self, state: ProcessState, container: Container, *, is_worker: bool, job: str | None) -> None:
        """Work that was over by this look, of which nothing else is known."""
        name = self._next_id(process := container.process_id(state))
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
        self._note(finished, name, state, container)

    def so_far(self, running_since: float) -> tuple[tuple[Assignment, ...], tuple[Holder, ...]]:
        assignments = {name: dataclasses.replace(it, end=self._ends[name]) for name, it in self._all.items()}
        holders = (
            Holder(
                id=root.id,
                name=name,
                kind=kind,
                group=group,
                status="running" if root.end >= running_since else "completed",
                bundles=({"GPU": root.reserved},),
                attempts=(Attempt(root=root.id, start=root.start, end=root.end, ending="unfinished"),),
            )
            for root, (name, kind, group) in ((assignments[root], it) for root, it in self._holders.items())
        )
        return tuple(assignments.values()), tuple(holders)

    def _busy(self, container: Container, actors: dict[str, Actor]) -> Iterator[Busy]:
        for node in container.nodes:
            after = {worker.id: worker for worker in node.after}
            for worker in node.before:
                state = container.processes.get(worker.pid)
                if state and (worker.work or worker.is_driver) and after.get(worker.id) == worker:
                    actor = actors.get(worker.actor or "")
                    trial = self.trial_names.get(worker.actor or "") or _trial_name(worker, actor, state)
                    yield Busy(worker, state, node, container, actor, trial)

    def _trainable_above(self, busy: Busy) -> Busy | None:
        """By who asked for an actor, and else by the placement group."""
        above: Busy | None = busy
        for _ in range(len(self.busy)):
            if above is None or above.trial:
                break
            owner = self.busy.get(above.actor.owner) if above.actor else None
            above = owner or self._trainable_of_group.get(above.worker.group or "")
        return None if above is busy or above is None or not above.trial else above

    def _begun(self, busy: Busy, root: str | None) -> Assignment:
        worker, state, name = busy.worker, busy.state, self._next_id(busy.process)
        kind: Literal["driver", "actor", "task"] = "driver" if worker.is_driver else "actor" if worker.actor else "task"
        function = state.title.removeprefix("ray::").removesuffix("()").partition(" ")[0]
        role = role_of(f"ray.{busy.actor.class_name}") if busy.actor else function
        role = "driver" if worker.is_driver else "trainable" if busy.trial else role
        ray_ids, assigned = busy.container.named_by(worker, state, busy.node)
        if busy.trial:
            self._holders[name] = busy.trial, "trial", "trials"
        elif root is None and kind != "driver":
            self._numbers[role] += 1
            self._holders[name] = (busy.actor and busy.actor.name) or f"{role}[{self._numbers[role] - 1}]", kind, role
        return Assignment(
            id=name,
            process=busy.process,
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

    def _next_id(self, process: ProcessId) -> str:
        return f"{process}#{len(self._all)}"

    def _continued(self, process: ProcessId, terms: object) -> Assignment | None:
        last_terms, name = self._latest.get(process, (None, ""))
        return self._all[name] if last_terms == terms else None

    def _note(self, assignment: Assignment, terms: object, state: ProcessState, container: Container) -> Assignment:
        self._all[assignment.id] = assignment
        self._ends[assignment.id] = self._end if assignment.start < assignment.end else assignment.end
        self._latest[assignment.process] = terms, assignment.id
        self.seen[assignment.process] = state, container
        return assignment


def _trial_name(worker: Worker, actor: Actor | None, state: ProcessState) -> str | None:
    if actor and (folder := state.trial_folder):
        return match[0] if (match := _TRIAL_NAME.match(folder)) else folder  # the rest of it is the trial's config
    return f"{actor.name or actor.class_name}_{worker.id[:5]}" if actor and actor.is_trainable else None
