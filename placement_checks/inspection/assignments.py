"""The assignments and holders that a series of looks shows.

Ray's books and NVML cannot be read at one instant. So work counts only where the books show it both before and after
the cards were read: a card that changes hands in between is then nobody's, and no collision.
"""

import dataclasses
import enum
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from placement_checks.evidence.model import Assignment, Attempt, DeviceId, Holder, ProcessId
from placement_checks.inspection.cluster import NodeLook
from placement_checks.inspection.containers import Container
from placement_checks.observe import builders
from placement_checks.observe.survey import ProcessState
from placement_checks.ray_internals.books import ActorRecord, WorkerRecord, work_in_title

_TRIAL_NAME = re.compile(r".+?_(?:[0-9a-f]{5}_\d{5}|[0-9a-f]{8})(?=_\d+_)")


class TrialSign(enum.IntEnum):
    """What a trial is known by, from the weakest sign to the surest."""

    CLASS = enum.auto()
    FOLDER = enum.auto()
    TUNE = enum.auto()


class Trial(NamedTuple):
    """The trial that a trainable works for. A trainable that is starting shows its signs one after another."""

    id: str
    """Tells it from the other trials that are known by the same source. Names need not differ."""
    name: str
    source: TrialSign = TrialSign.TUNE

    def follows(self, earlier: "Trial") -> bool:
        """Whether a trainable that showed `earlier` has gone on to another trial, and not just to a surer sign."""
        return self.source == earlier.source and self.id != earlier.id


@dataclass(slots=True)
class Busy:
    """A worker or driver whose work was the same on both sides of a survey."""

    worker: WorkerRecord
    state: ProcessState
    node: NodeLook
    container: Container
    actor: ActorRecord | None
    function: str
    """As `builders.role_of` takes it."""
    trial: Trial | None = None
    """If it is a trainable."""

    @property
    def process(self) -> ProcessId:
        return self.container.process_id(self.state)

    @property
    def devices(self) -> tuple[DeviceId, ...]:
        return self.container.named_by(self.worker, self.state, self.node)[1]


class Assignments:
    """Each runs from the first look that saw it to the last.

    `told_by_tune` gives trials by their actors' ids. Its owner keeps it up to date.
    """

    def __init__(self, told_by_tune: Mapping[str, Trial]) -> None:
        self._told_by_tune = told_by_tune
        self.busy: dict[str, Busy] = {}
        """In the present look, by the worker's id."""
        self.seen: dict[ProcessId, tuple[ProcessState, Container]] = {}
        """The processes that have an assignment in the present look."""
        self._all: dict[str, Assignment] = {}
        self._ends: dict[str, float] = {}
        self._latest: dict[ProcessId, tuple[object, str]] = {}
        """Each process's last assignment, with what tells that from its next."""
        self._holders: dict[str, Trial | str] = {}
        """By root assignment: its trial, or else its name."""
        self._names = builders.HolderNames()
        self._trial_of_actor: dict[str, Trial] = {}
        self._first_of_actor: dict[str, str] = {}
        """Each actor's first assignment."""
        self._present: dict[str, Assignment] = {}
        self._trainable_of_group: dict[str, Busy] = {}
        self._start = self._end = 0.0

    def __contains__(self, process: ProcessId) -> bool:
        return process in self._latest

    def begin_look(
        self, start: float, end: float, containers: Iterable[Container], actors: dict[str, ActorRecord]
    ) -> None:
        self._start, self._end, self._present, self.seen = start, end, {}, {}
        self.busy = {it.worker.id: it for container in containers for it in self._busy(container, actors)}
        for busy in self.busy.values():
            busy.trial = self._trial_of(busy)
        self._trainable_of_group = {it.worker.group: it for it in self.busy.values() if it.worker.group and it.trial}

    def of_worker(self, busy: Busy) -> Assignment:
        """The one that it has in this look, which goes on from the last look if it can."""
        if (worker := busy.worker).id not in self._present:
            trainable = self._trainable_above(busy)
            root = self.of_worker(trainable).id if trainable else None
            terms = (worker.work, worker.slots, root)
            assignment = self._continued(busy.process, terms)
            holder = self._holders.get(assignment.id) if assignment else None
            if assignment is None or (busy.trial and isinstance(holder, Trial) and busy.trial.follows(holder)):
                assignment = self._begun(busy, root)
            if worker.actor:
                self._first_of_actor.setdefault(worker.actor, assignment.id)
            if busy.trial:
                assignment = self._as_trainable(assignment, busy.trial)
            self._present[worker.id] = self._note(assignment, terms, busy.state, busy.container)
        return self._present[worker.id]

    def add_subprocess(self, worker: Assignment, state: ProcessState, container: Container) -> None:
        process = container.process_id(state)
        child = self._continued(process, worker.id) or builders.subprocess_of(
            worker, name=self._next_id(process), process=process, start=self._start, end=self._end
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

    def so_far(self) -> tuple[tuple[Assignment, ...], tuple[Holder, ...]]:
        self._name_the_short_lived()
        assignments = {name: dataclasses.replace(known, end=self._ends[name]) for name, known in self._all.items()}
        roots: dict[object, list[Assignment]] = {}
        for root, holder in self._holders.items():
            roots.setdefault(holder if isinstance(holder, Trial) else root, []).append(assignments[root])
        return tuple(assignments.values()), tuple(_holder(self._holders[own[0].id], own) for own in roots.values())

    def _as_trainable(self, assignment: Assignment, trial: Trial) -> Assignment:
        self._holders[assignment.id] = trial
        self._all[assignment.id] = dataclasses.replace(assignment, role="trainable")
        return self._all[assignment.id]

    def _name_the_short_lived(self) -> None:
        """A trainable that looks saw only while it was starting, before Tune told whose it is."""
        for actor, name in self._first_of_actor.items():
            holder, trial = self._holders.get(name), self._told_by_tune.get(actor)
            if trial and holder and not (isinstance(holder, Trial) and holder.source is TrialSign.TUNE):
                self._as_trainable(self._all[name], trial)

    def _busy(self, container: Container, actors: dict[str, ActorRecord]) -> Iterator[Busy]:
        for node in container.nodes:
            after = {worker.id: worker for worker in node.after}
            for worker in node.before:
                state = container.processes.get(worker.pid)
                if not (state and (worker.work or worker.is_driver) and after.get(worker.id) == worker):
                    continue
                actor = actors.get(worker.actor or "")
                # A worker that has its lease, and has not begun, does not yet say what it is.
                if (function := _function(worker, actor, state)) or container.process_id(state) in self:
                    yield Busy(worker, state, node, container, actor, function or "task")

    def _trial_of(self, busy: Busy) -> Trial | None:
        """By the surest sign that its actor has ever shown: a trainable may leave its folder."""
        if (actor := busy.worker.actor) is None:
            return None
        owner = self._owner(busy)
        if owner and owner.state.trial_folder and owner.state.trial_folder == busy.state.trial_folder:
            return None  # a worker that has followed its trainable into the trial's folder
        shown, known = self._told_by_tune.get(actor) or _trial_shown_by(busy), self._trial_of_actor.get(actor)
        if shown and (known is None or shown.source >= known.source):
            self._trial_of_actor[actor] = shown
        return self._trial_of_actor.get(actor)

    def _owner(self, busy: Busy) -> Busy | None:
        """The worker that asked for its actor."""
        owner = self.busy.get(busy.actor.owner) if busy.actor else None
        return None if owner is None or owner.worker.is_driver else owner

    def _trainable_above(self, busy: Busy) -> Busy | None:
        """By who asked for an actor, and else by the placement group."""
        above: Busy | None = busy
        for _ in range(len(self.busy)):
            if above is None or above.trial:
                break
            above = self._owner(above) or self._trainable_of_group.get(above.worker.group or "")
        return None if above is busy or above is None or not above.trial else above

    def _begun(self, busy: Busy, root: str | None) -> Assignment:
        worker, state, name = busy.worker, busy.state, self._next_id(busy.process)
        kind: Literal["driver", "actor", "task"] = "driver" if worker.is_driver else "actor" if worker.actor else "task"
        role = builders.role_of(busy.function)
        ray_ids, assigned = busy.container.named_by(worker, state, busy.node)
        if root is None and kind != "driver" and not busy.trial:
            numbered = self._names.next(role)
            self._holders[name] = (busy.actor and busy.actor.name) or numbered
        return Assignment(
            id=name,
            process=busy.process,
            kind=kind,
            role=role,
            title=builders.title_of(busy.function),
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


def _function(worker: WorkerRecord, actor: ActorRecord | None, state: ProcessState) -> str | None:
    if worker.is_driver:
        return "driver"
    if actor:
        return f"{actor.module}.{actor.class_name}"
    work = work_in_title(state.title)
    if work and worker.actor:  # the GCS has already dropped it
        return work.partition(".")[0]
    return work


def _trial_shown_by(busy: Busy) -> Trial | None:
    if folder := busy.state.trial_folder:
        match = _TRIAL_NAME.match(folder)  # the rest of it is the trial's config
        return Trial(f"{busy.worker.job}/{folder}", match[0] if match else folder, TrialSign.FOLDER)
    if busy.actor and busy.actor.is_trainable:
        function = busy.actor.name or "trainable"  # it names itself after its function, once it is up
        return Trial(busy.worker.id, f"{function}_{busy.worker.id[:5]}", TrialSign.CLASS)
    return None


def _holder(known_as: Trial | str, roots: list[Assignment]) -> Holder:
    """It stands as it was last seen, running: no look shows how work ended, only that it is no longer there."""
    first = roots[0]
    holder = Holder(
        id=first.id,
        name=known_as if isinstance(known_as, str) else known_as.name,
        kind="task" if first.kind == "task" else "actor",
        group=first.role,
        status="running",
        bundles=({"GPU": roots[-1].reserved},),
        attempts=tuple(Attempt(root=root.id, start=root.start, end=root.end, ending="unfinished") for root in roots),
    )
    if isinstance(known_as, str):
        return holder
    tunes_id = known_as.id if known_as.source is TrialSign.TUNE else None
    return dataclasses.replace(holder, id=tunes_id or holder.id, kind="trial", group="trials")
