"""Indexes Ray's tasks and actors for the rest of the assembly: what was asked for, and what began.

The probe tells of most of that. A worker whose `runtime_env` starts another Python has no probe, and only Ray's tables
tell of it. `UnprobedWorkers` makes of those what it can, and a gap of the rest. A gap is a span of time in which the
use of a GPU was not observed.
"""

from collections import defaultdict
from collections.abc import Iterator

from placement_checks.evidence.model import Gap
from placement_checks.observe.assemble.index import JournalIndex
from placement_checks.observe.ids import nameless, pid_of
from placement_checks.observe.journal.events import HostAdded, RayWorker, Sighted, Started
from placement_checks.observe.journal.work_events import (
    ActorPlaced,
    Assigned,
    HolderActor,
    Joining,
    Submitted,
    WorkerDied,
    WorkerListed,
)

_HINT = "ran without the probe; does its runtime_env start another Python or a container?"


class WorkIndex:
    """The journal's tasks and actors. "Work" is Ray's id for one of them, which stays the same over retries."""

    def __init__(self, journal: JournalIndex, *, is_script: bool) -> None:
        self.submissions = {event.work: event for event in journal.of(Submitted)}
        """The request for each task or actor, by Ray's id for it."""
        self.announced = {event.work for event in journal.of(HolderActor)}
        """The actors of trials and of `actors:`."""
        self.announced.update(event.work for event in self.submissions.values() if event.holder)
        probed = {event.worker_id: event.process for event in journal.of(Joining) if event.worker_id}
        self.unprobed = UnprobedWorkers(journal, set(probed), self.submissions, self.announced, is_script)
        self.process_of = probed | self.unprobed.process_of
        """Each worker's process, by Ray's id for the worker."""
        self.begun = {event.id: event for event in (*journal.of(Assigned), *self.unprobed.actors.values())}
        """The start of each assignment, by the assignment's id. Work comes after the work that asked for it."""
        self.tries: dict[str, list[Assigned]] = defaultdict(list)
        """The same events by work, which has several if it was retried or restarted."""
        for event in self.begun.values():
            self.tries[event.work].append(event)


class UnprobedWorkers:
    """The workers in Ray's tables for which no probe wrote an event. Its dictionaries are by Ray's id for a worker.

    `probed` are the ids of all other workers. `submissions` and `announced` are those of the `WorkIndex`.
    """

    def __init__(
        self,
        journal: JournalIndex,
        probed: set[str],
        submissions: dict[str, Submitted],
        announced: set[str],
        is_script: bool,
    ) -> None:
        self._journal = journal
        self._died = {event.worker_id: event.at for event in reversed(journal.of(WorkerDied))}
        placed = {event.worker_id: event for event in journal.of(ActorPlaced) if event.worker_id not in probed}
        listed, of_run = _possibly_the_runs(journal, probed)
        self._first_events: dict[str, ActorPlaced | WorkerListed] = {**placed, **listed}
        self.process_of = dict(self._processes()) if self._first_events else {}
        # Such a worker inherits the driver's variables, so what it or its child does would pass for the driver's.
        on_a_gpu = {process for event in journal.of(Sighted) for process in (event.process, *event.ancestors)}
        gpu_users = {worker for worker, process in self.process_of.items() if process in on_a_gpu}
        self.actors = {
            worker: self._as_assigned(actor, submissions.get(actor.work))
            for worker, actor in placed.items()
            if actor.slots or actor.work in announced or worker in gpu_users
        }
        """The actors that have or use GPUs, or are a holder's own. The tables stand in for the probe's word."""

        # The tables do not say which tasks a worker ran. Any worker of a script may have had a GPU task that another
        # asked for. Any other worker is suspected only if it used a GPU, or outlived the request of a missing GPU task.
        suspects = of_run if is_script else of_run & gpu_users
        missing_since = _first_missing_gpu_task(journal, submissions)
        self._task_runners = [
            worker
            for worker in listed
            if worker not in placed and (worker in suspects or missing_since <= self._end(worker))
        ]
        """The workers that may have run a GPU task."""
        self._last_end = max(map(self._end, self._task_runners), default=-1)

    def may_have_run(self, submission: Submitted) -> bool:
        """Whether one of them may have run this task, which was not seen to begin."""
        return submission.kind == "task" and submission.at <= self._last_end

    def processes_with_tasks(self) -> set[str]:
        return {self.process_of[worker] for worker in self._task_runners}

    def ends(self) -> dict[str, float]:
        """When each of the actors that died did so, by its assignment's id."""
        return {
            actor.id: max(actor.at, self._died[worker]) for worker, actor in self.actors.items() if worker in self._died
        }

    def gaps(self) -> Iterator[Gap]:
        for worker in (*self.actors, *self._task_runners):
            who = f"the actor {self.actors[worker].function}" if worker in self.actors else "a worker of Ray's"
            start = max(0, self._first_events[worker].at)
            yield Gap(
                device=None,
                start=start,
                end=max(start, self._end(worker)),
                reason=f"{who} {_HINT}",
                kind="unobserved",
                process=self.process_of[worker],
            )

    def _end(self, worker: str) -> float:
        return self._died.get(worker, self._journal.end)

    def _processes(self) -> Iterator[tuple[str, str]]:
        """Each worker with its process, which is nameless unless the sampler or a probe before an exec saw it."""
        hosts = {event.node: event.host for event in self._journal.of(Assigned)}
        by_pid: dict[int, list[Started | Sighted]] = defaultdict(list)
        for sighting in self._journal.of(Started, Sighted):
            by_pid[pid_of(sighting.process)].append(sighting)
        for worker, event in self._first_events.items():
            host = hosts.get(event.node)
            fitting = [sighting for sighting in by_pid[event.pid] if host in (None, sighting.host)]
            nearest = min(fitting, key=lambda sighting: abs(sighting.at - event.at), default=None)
            yield worker, nearest.process if nearest else f"{host or event.host}/{nameless(event.pid)}"

    def _as_assigned(self, actor: ActorPlaced, submission: Submitted | None) -> Assigned:
        """The event that a probe would have written as the actor began, as far as the tables can tell."""
        process = self.process_of[actor.worker_id]
        return Assigned(
            at=max(self._first_events[actor.worker_id].at, submission.at if submission else 0),
            host=actor.host,
            process=process,
            id=f"{process}#0",
            work=actor.work,
            function=actor.function,
            kind="actor",
            job=actor.job,
            node=actor.node,
            group=actor.group,
            slots=actor.slots,
            ray_ids=(),
            runtime_env_mask=None,
            no_masks="",
            mask=None,
            order=None,
        )


def _possibly_the_runs(journal: JournalIndex, probed: set[str]) -> tuple[dict[str, WorkerListed], set[str]]:
    """The listed workers without a probe that may be the run's, and the ids of those that certainly are.

    On an existing cluster only a sampler can say whose a worker is, and it may have missed a brief one.
    """
    listed = {event.worker_id: event for event in reversed(journal.of(WorkerListed)) if event.worker_id not in probed}
    hosts = {event.node: event.described["name"] for event in journal.of(HostAdded) if event.node}
    if not hosts:
        return listed, set(listed)
    seen = {(event.host, pid_of(event.process), event.of_run) for event in journal.of(RayWorker)}
    of_run = set()
    for worker, event in list(listed.items()):
        if (hosts.get(event.node), event.pid, True) in seen:
            of_run.add(worker)
        elif (hosts.get(event.node), event.pid, False) in seen:
            del listed[worker]
    return listed, of_run


def _first_missing_gpu_task(journal: JournalIndex, submissions: dict[str, Submitted]) -> float:
    """When the first GPU task was asked for that was never seen to begin. It is after the end if there is none."""
    begun = {event.work for event in journal.of(Assigned)}
    return min(
        (task.at for task in submissions.values() if task.kind == "task" and task.resources and task.work not in begun),
        default=journal.end + 1,
    )
