"""Follows a cluster's work from look to look, and makes the evidence's assignments and holders of it for `recorder.py`.

An assignment is a task, an actor's life, a subprocess or a driver, in one process. A holder is what a reservation
belongs to: a trial with all its workers or, outside Tune, one actor or task.

Ray's books (its record of which worker holds which GPU) and NVML cannot be read at one instant. So work counts only
where the books show it both before and after the cards were read: a card that changes hands in between is then
nobody's, and no collision. A look is one snapshot of a running cluster, taken from outside its workers.
"""

import dataclasses
import enum
import re
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass
from typing import Literal, NamedTuple

from placement_checks.attribution.holder_names import HolderNames
from placement_checks.evidence.model import Assignment, Attempt, DeviceId, Holder, ProcessId
from placement_checks.inspection.cluster import NodeLook
from placement_checks.inspection.containers import Container, ray_ids_of
from placement_checks.observe import builders, roles
from placement_checks.observe.survey import ProcessState
from placement_checks.ray_internals.books import ActorRecord, WorkerRecord, work_in_title
from placement_checks.ray_internals.conventions import TRIAL_NAME_PATTERN


class TrialSign(enum.IntEnum):
    """What a trial is known by, from the weakest sign to the surest."""

    CLASS = enum.auto()
    """Its actor's class is one of Tune's trainables."""
    FOLDER = enum.auto()
    """Its process works in a trial's folder."""
    TUNE = enum.auto()
    """Tune has told the callback which actor it has."""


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
    """A worker or driver whose work was the same before and after its node's cards were read."""

    worker: WorkerRecord
    state: ProcessState
    node: NodeLook
    container: Container
    actor: ActorRecord | None
    function: str
    """The function or class that it runs, spelt as `roles.role_of` takes it."""
    trial: Trial | None = None
    """If it is a trainable."""

    @property
    def process(self) -> ProcessId:
        return self.container.process_id(self.state)

    @property
    def devices(self) -> tuple[DeviceId, ...]:
        return self.container.devices_of(self.worker, self.state, self.node)


class Assignments:
    """The assignments that the looks so far have shown. Each runs from the first look that saw it to the last.

    For each look, the recorder calls `begin_look`, which fills `busy`. It then calls `of_worker`, `add_subprocess` and
    `add_finished` for the work that belongs in the evidence. `so_far` may be called between looks.

    `told_by_tune` gives trials by their actors' ids. The Tune callback adds to it as the experiment goes on.
    """

    def __init__(self, told_by_tune: Mapping[str, Trial]) -> None:
        self._told_by_tune = told_by_tune
        self.busy: dict[str, Busy] = {}
        """The workers and drivers that are at work in the present look, by Ray's id."""
        self.seen: dict[ProcessId, tuple[ProcessState, Container]] = {}
        """The processes that have an assignment in the present look."""
        self._all: dict[str, Assignment] = {}
        """By id. Their ends are in `_ends`, so that a look need not copy each that goes on."""
        self._ends: dict[str, float] = {}
        self._made = 0
        self._margins_after: dict[str, float] = {}
        self._in_look: set[str] = set()
        """The ids of the assignments that the present look has seen."""
        self._latest: dict[ProcessId, tuple[object, str]] = {}
        """For each process, the terms and the id of its last assignment. Other terms mean a new assignment."""
        self._holders: dict[str, Trial | str] = {}
        """By root assignment: its trial, or else its name."""
        self._names = HolderNames()
        self._trial_of_actor: dict[str, Trial] = {}
        self._first_of_actor: dict[str, str] = {}
        """Each actor's first assignment."""
        self._present: dict[str, Assignment] = {}
        """What `of_worker` has given in the present look, by Ray's id for the worker."""
        self._trainable_of_group: dict[str, Busy] = {}
        self._start = self._end = self._halfway = 0.0

    def __contains__(self, process: ProcessId) -> bool:
        """Whether the process has had an assignment that is not forgotten."""
        return process in self._latest

    def begin_look(
        self,
        start: float,
        end: float,
        containers: Iterable[Container],
        actors: dict[str, ActorRecord],
        *,
        halfway: float,
    ) -> None:
        """Begins a look that lasts from `start` to `end`. `halfway` lies between the look before and this one."""
        self._margins_after |= dict.fromkeys(self._in_look, round(halfway - self._end, 3))
        self._in_look, self._halfway = set(), halfway
        self._start, self._end, self._present, self.seen = start, end, {}, {}
        self.busy = {busy.worker.id: busy for container in containers for busy in self._busy_in(container, actors)}
        for busy in self.busy.values():
            busy.trial = self._trial_of(busy)
        self._trainable_of_group = {
            busy.worker.group: busy for busy in self.busy.values() if busy.worker.group and busy.trial
        }

    def of_worker(self, busy: Busy) -> Assignment:
        """Records and gives the worker's assignment in this look, which goes on from the last look's if it can."""
        worker = busy.worker
        if worker.id not in self._present:
            trainable = self._trainable_above(busy)
            root = self.of_worker(trainable).id if trainable else None
            terms = (worker.work, worker.slots, root)
            assignment = self._continued(busy.process, terms)
            holder = self._holders.get(assignment.id) if assignment else None
            if assignment is None or (busy.trial and isinstance(holder, Trial) and busy.trial.follows(holder)):
                assignment = self._new_assignment(busy, root)
            if worker.actor:
                self._first_of_actor.setdefault(worker.actor, assignment.id)
            if busy.trial:
                assignment = self._as_trainable(assignment, busy.trial)
            self._present[worker.id] = self._record(assignment, terms, busy.state, busy.container)
        return self._present[worker.id]

    def add_subprocess(self, worker: Assignment, state: ProcessState, container: Container) -> None:
        process = container.process_id(state)
        child = self._continued(process, worker.id) or builders.subprocess_of(
            worker, name=self._next_id(process), process=process, start=self._start, end=self._end
        )
        self._record(child, worker.id, state, container)

    def add_finished(self, state: ProcessState, container: Container, *, is_worker: bool, job: str | None) -> None:
        """Records work that was over by this look, and of which nothing else is known. Its assignment has no length."""
        process = container.process_id(state)
        name = self._next_id(process)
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
        self._record(finished, name, state, container)

    def so_far(self) -> tuple[tuple[Assignment, ...], tuple[Holder, ...]]:
        """Gives `Evidence.assignments` and `Evidence.holders`."""
        self._name_the_short_lived()
        return self._records(self._all)

    def forget(self, before: float, staying: Set[ProcessId]) -> tuple[tuple[Assignment, ...], tuple[Holder, ...]]:
        """Removes the assignments and the holders that ended before a moment, and returns them.

        The last assignment of each `staying` process stays too, since its context may be left from that. So does all
        that an assignment which stays refers to, and a holder goes only with all its attempts.
        """
        attempts_with = {root: roots for roots in self._roots_of_holders() for root in roots}
        needed = [name for name, end in self._ends.items() if end >= before]
        needed += (name for process, (_, name) in self._latest.items() if process in staying)
        kept: set[str] = set()
        while needed:
            name = needed.pop()
            if name not in kept and name in self._all:
                kept.add(name)
                needed += self._all[name].worker, self._all[name].root or name, *attempts_with.get(name, ())
        gone = [name for name in self._all if name not in kept]
        records = self._records(gone)
        for name in gone:
            for table in (self._all, self._ends, self._margins_after, self._holders):
                table.pop(name, None)
        self._latest = {process: latest for process, latest in self._latest.items() if latest[1] in kept}
        self._first_of_actor = {actor: name for actor, name in self._first_of_actor.items() if name in kept}
        actors = {busy.worker.actor for busy in self.busy.values()} | self._first_of_actor.keys()
        self._trial_of_actor = {actor: trial for actor, trial in self._trial_of_actor.items() if actor in actors}
        return records

    @property
    def processes(self) -> set[ProcessId]:
        return {assignment.process for assignment in self._all.values()}

    def _records(self, names: Iterable[str]) -> tuple[tuple[Assignment, ...], tuple[Holder, ...]]:
        """The assignments with these ids, and the holders whose roots they are."""
        assignments = {
            name: dataclasses.replace(
                self._all[name],
                end=self._ends[name],
                margins=(self._all[name].margins[0], self._margins_after.get(name, 0)),
            )
            for name in names
        }
        holders = (
            _holder(self._holders[roots[0]], [assignments[root] for root in roots])
            for roots in self._roots_of_holders()
            if roots[0] in assignments
        )
        return tuple(assignments.values()), tuple(holders)

    def _roots_of_holders(self) -> Iterable[list[str]]:
        roots: dict[object, list[str]] = {}
        for root, holder in self._holders.items():
            roots.setdefault(holder if isinstance(holder, Trial) else root, []).append(root)
        return roots.values()

    def _as_trainable(self, assignment: Assignment, trial: Trial) -> Assignment:
        self._holders[assignment.id] = trial
        self._all[assignment.id] = dataclasses.replace(assignment, role="trainable")
        return self._all[assignment.id]

    def _name_the_short_lived(self) -> None:
        """Gives its trial to each trainable that looks saw only while it was starting, before Tune said whose it is."""
        for actor, name in self._first_of_actor.items():
            holder, trial = self._holders.get(name), self._told_by_tune.get(actor)
            if trial and holder and not (isinstance(holder, Trial) and holder.source is TrialSign.TUNE):
                self._as_trainable(self._all[name], trial)

    def _busy_in(self, container: Container, actors: dict[str, ActorRecord]) -> Iterator[Busy]:
        for node in container.nodes:
            after = {worker.id: worker for worker in node.after}
            for worker in node.before:
                state = container.processes.get(worker.pid)
                if not (state and (worker.work or worker.is_driver) and after.get(worker.id) == worker):
                    continue
                actor = actors.get(worker.actor or "")
                function = _function(worker, actor, state)
                # A worker that has its lease, and has not begun, does not yet say what it is.
                if function or container.process_id(state) in self:
                    yield Busy(worker, state, node, container, actor, function or "task")

    def _trial_of(self, busy: Busy) -> Trial | None:
        """The trial whose trainable the worker is.

        That goes by the surest sign that it has ever shown, since a trainable may leave its trial's folder.
        """
        actor = busy.worker.actor
        if actor is None:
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
        """The trainable that the worker works under, found by who asked for each actor, or else by placement group."""
        above: Busy | None = busy
        for _ in self.busy:  # a bound, in case the links form a circle
            if above is None or above.trial:
                break
            above = self._owner(above) or self._trainable_of_group.get(above.worker.group or "")
        return None if above is busy or above is None or not above.trial else above

    def _new_assignment(self, busy: Busy, root: str | None) -> Assignment:
        """A new assignment for the worker. One that is under no trainable, and is none itself, is a new holder too."""
        worker, state, name = busy.worker, busy.state, self._next_id(busy.process)
        kind: Literal["driver", "actor", "task"] = "driver" if worker.is_driver else "actor" if worker.actor else "task"
        role = roles.role_of(busy.function)
        if root is None and kind != "driver" and not busy.trial:
            self._holders[name] = self._names.next(role, busy.actor.name if busy.actor else None)
        return Assignment(
            id=name,
            process=busy.process,
            kind=kind,
            role=role,
            title=roles.title_of(busy.function),
            start=self._start,
            end=self._end,
            root=None if worker.is_driver else root or name,
            worker=name,
            reserved=round(sum(share for _, share in worker.slots), 4),
            ray_ids=ray_ids_of(worker, state, busy.node),
            assigned=busy.devices,
            node=busy.node.node.id,
            slots=tuple(slot for slot, _ in worker.slots),
            group=worker.group,
            job=worker.job,
            runtime_env_mask=state.mask if busy.node.machine and state.mask != busy.node.machine.mask else None,
            ray_sets_mask=not state.no_masks,
            margins=(round(self._start - self._halfway, 3), 0),
        )

    def _next_id(self, process: ProcessId) -> str:
        self._made += 1
        return f"{process}#{self._made - 1}"

    def _continued(self, process: ProcessId, terms: object) -> Assignment | None:
        """The process's last assignment, if that was on the same terms."""
        last_terms, name = self._latest.get(process, (None, ""))
        return self._all[name] if last_terms == terms else None

    def _record(self, assignment: Assignment, terms: object, state: ProcessState, container: Container) -> Assignment:
        """Notes that this look has seen the assignment. One without a length keeps its end."""
        self._all[assignment.id] = assignment
        self._in_look.add(assignment.id)
        self._margins_after.pop(assignment.id, None)
        self._ends[assignment.id] = self._end if assignment.start < assignment.end else assignment.end
        self._latest[assignment.process] = terms, assignment.id
        self.seen[assignment.process] = state, container
        return assignment


def _function(worker: WorkerRecord, actor: ActorRecord | None, state: ProcessState) -> str | None:
    """What the worker runs, as `roles.role_of` takes it. None if it does not say yet."""
    if worker.is_driver:
        return "driver"
    if actor:
        return f"{actor.module}.{actor.class_name}"
    work = work_in_title(state.title)
    if work and worker.actor:  # the GCS has already dropped it
        return work.partition(".")[0]
    return work


def _trial_shown_by(busy: Busy) -> Trial | None:
    """The trial that the worker's own folder or class points to."""
    folder = busy.state.trial_folder
    if folder:
        match = re.match(TRIAL_NAME_PATTERN, folder)  # the rest of it is the trial's config
        return Trial(f"{busy.worker.job}/{folder}", match[0] if match else folder, TrialSign.FOLDER)
    if busy.actor and busy.actor.is_trainable:
        function = busy.actor.name or "trainable"  # it names itself after its function, once it is up
        return Trial(busy.worker.id, f"{function}_{busy.worker.id[:5]}", TrialSign.CLASS)
    return None


def _holder(known_as: Trial | str, roots: list[Assignment]) -> Holder:
    """The holder with these root assignments as its attempts.

    It stands as running, as it was last seen. No look shows how work ended, only that it is no longer there.
    """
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
