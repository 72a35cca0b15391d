"""Ray's tasks and actors: what was asked for, what began, and what began where there was no probe."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from placement_checks.evidence.model import Gap
from placement_checks.observe.assemble.log import Log, pid_of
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
    """An index of the journal's tasks and actors."""

    def __init__(self, log: Log, *, is_script: bool) -> None:
        self.submissions = {event.work: event for event in log.of(Submitted)}
        self.announced = {event.work for event in log.of(HolderActor)}
        """The actors of trials and of `actors:`."""
        self.announced.update(event.work for event in self.submissions.values() if event.holder)
        probed = {event.worker_id: event.process for event in log.of(Joining) if event.worker_id}
        self.unprobed = UnprobedWorkers(log, set(probed), self.submissions, self.announced, is_script)
        self.process_of = probed | self.unprobed.process_of
        """By Ray's id for a worker."""
        self.begun = {event.id: event for event in (*log.of(Assigned), *self.unprobed.actors.values())}
        """By assignment. Work comes after the work that asked for it."""
        self.runs: dict[str, list[Assigned]] = defaultdict(list)
        """By Ray's id: several if it was retried or restarted."""
        for event in self.begun.values():
            self.runs[event.work].append(event)


class UnprobedWorkers:
    """The workers in Ray's tables from which the probe said nothing. Its dictionaries are by Ray's id for a worker."""

    def __init__(
        self, log: Log, probed: set[str], submissions: dict[str, Submitted], announced: set[str], is_script: bool
    ) -> None:
        self._log = log
        self._died = {event.worker_id: event.at for event in reversed(log.of(WorkerDied))}
        placed = {it.worker_id: it for it in log.of(ActorPlaced) if it.worker_id not in probed}
        listed = {it.worker_id: it for it in reversed(log.of(WorkerListed)) if it.worker_id not in probed}
        is_of_run = _whose_workers(log, listed.values())
        listed = {worker: it for worker, it in listed.items() if is_of_run[worker] is not False}
        self._first_word: dict[str, ActorPlaced | WorkerListed] = {**placed, **listed}
        self.process_of = dict(self._processes()) if self._first_word else {}
        # Such a worker inherits the driver's variables, so what it or its child does would pass for the driver's.
        on_a_gpu = {process for event in log.of(Sighted) for process in (event.process, *event.ancestors)}
        users = {worker for worker, process in self.process_of.items() if process in on_a_gpu}
        self.actors = {
            worker: self._as_assigned(actor, submissions.get(actor.work))
            for worker, actor in placed.items()
            if actor.slots or actor.work in announced or worker in users
        }
        """Those that have or use GPUs, or are a holder's own. The tables stand in for the probe's word."""

        # The tables do not say which tasks a worker ran. Any of a script's may have had a GPU task, asked for by
        # another. For the others it takes a GPU task that is missing, since they may not be ours.
        seen = {event.work for event in log.of(Assigned)}
        missing = (it.at for it in submissions.values() if it.kind == "task" and it.resources and it.work not in seen)
        since = min(missing, default=log.end + 1)
        scripts = {worker for worker in listed if is_script and is_of_run[worker]}
        suspects = scripts | {worker for worker in users if is_of_run.get(worker)}
        self._with_tasks = [
            worker for worker in listed if worker not in placed and (worker in suspects or since <= self._end(worker))
        ]
        self._last_end = max(map(self._end, self._with_tasks), default=-1)

    def may_have_run(self, submission: Submitted) -> bool:
        return submission.kind == "task" and submission.at <= self._last_end

    def processes_with_tasks(self) -> set[str]:
        return {self.process_of[worker] for worker in self._with_tasks}

    def ends(self) -> dict[str, float]:
        """By assignment, for the actors that died."""
        return {it.id: max(it.at, self._died[worker]) for worker, it in self.actors.items() if worker in self._died}

    def gaps(self) -> Iterator[Gap]:
        for worker in (*self.actors, *self._with_tasks):
            who = f"the actor {self.actors[worker].function}" if worker in self.actors else "a worker of Ray's"
            start = max(0, self._first_word[worker].at)
            yield Gap(
                device=None,
                start=start,
                end=max(start, self._end(worker)),
                reason=f"{who} {_HINT}",
                kind="unobserved",
                process=self.process_of[worker],
            )

    def _end(self, worker: str) -> float:
        return self._died.get(worker, self._log.end)

    def _processes(self) -> Iterator[tuple[str, str]]:
        """The sampler may have seen them, and the probe may have been in them before an exec."""
        hosts = {event.node: event.host for event in self._log.of(Assigned)}
        known: dict[int, list[Started | Sighted]] = defaultdict(list)
        for sighting in self._log.of(Started, Sighted):
            known[pid_of(sighting.process)].append(sighting)
        for worker, event in self._first_word.items():
            fitting = [it for it in known[event.pid] if it.host == hosts.get(event.node, it.host)]
            nearest = min(fitting, key=lambda it: abs(it.at - event.at), default=None)
            yield worker, nearest.process if nearest else f"{hosts.get(event.node, event.host)}/{event.pid}/0"

    def _as_assigned(self, actor: ActorPlaced, submission: Submitted | None) -> Assigned:
        process = self.process_of[actor.worker_id]
        return Assigned(
            at=max(self._first_word[actor.worker_id].at, submission.at if submission else 0),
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


def _whose_workers(log: Log, workers: Iterable[WorkerListed]) -> dict[str, bool | None]:
    """Whether each is the run's. On an existing cluster only a sampler can say, and it may have missed a brief one."""
    hosts = {event.node: event.described["name"] for event in log.of(HostAdded) if event.node}
    if not hosts:
        return {worker.worker_id: True for worker in workers}
    words: dict[tuple[str | None, int], set[bool]] = defaultdict(set)
    for event in log.of(RayWorker):
        words[event.host, pid_of(event.process)].add(event.of_run)
    return {it.worker_id: max(words[hosts.get(it.node), it.pid], default=None) for it in workers}
