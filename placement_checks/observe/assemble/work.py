"""Ray's tasks and actors: what was asked for, what began, and what began where there was no probe."""

from collections import defaultdict
from collections.abc import Iterator

from placement_checks.evidence.model import Gap
from placement_checks.observe.assemble.log import Log
from placement_checks.observe.events import Sighted, Started
from placement_checks.observe.work_events import (
    ActorPlaced,
    Assigned,
    HolderActor,
    Joining,
    Submitted,
    WorkerDied,
    WorkerListed,
)

_HINT = "ran without the probe; does its runtime_env start another Python or a container?"


class Work:
    def __init__(self, log: Log, *, is_script: bool) -> None:
        self._log = log
        self._is_script = is_script
        self.submissions = {event.work: event for event in log.of(Submitted)}
        self.process_of = {event.worker_id: event.process for event in log.of(Joining) if event.worker_id}
        """By Ray's id for a worker."""
        probed = log.of(Assigned)
        self._died = {event.worker_id: event.at for event in reversed(log.of(WorkerDied))}
        self._unprobed = {
            it.worker_id: it for it in reversed(log.of(WorkerListed)) if it.worker_id not in self.process_of
        }
        self._actors = {it.worker_id: it for it in log.of(ActorPlaced) if it.worker_id not in self.process_of}
        self._name_processes(probed)
        self.unprobed_actors = {it.id: it for it in self._unprobed_actors()}
        """Those with GPUs, or that are a holder's own. Ray's tables stand in for what the probe would have said."""
        self.begun = {event.id: event for event in (*probed, *self.unprobed_actors.values())}
        """By assignment. Work comes after the work that asked for it."""
        self.runs: dict[str, list[Assigned]] = defaultdict(list)
        """By Ray's id: several if it was retried or restarted."""
        for event in self.begun.values():
            self.runs[event.work].append(event)
        missing = (
            it for it in self.submissions.values() if it.kind == "task" and it.resources and it.work not in self.runs
        )
        self._first_missing = min((event.at for event in missing), default=None)
        self._doubtful = [
            it for it in self._unprobed.values() if it.worker_id not in self._actors and self._is_doubtful(it)
        ]
        self._last_doubt = max((self._end_of(event.worker_id) for event in self._doubtful), default=-1)
        self.unprobed_processes = {self.process_of[event.worker_id] for event in self._doubtful}
        """The workers that may have run GPU tasks."""

    def may_have_run_unseen(self, submission: Submitted) -> bool:
        """Ray's tables do not say which tasks a worker ran."""
        return submission.kind == "task" and submission.at <= self._last_doubt

    def ends_without_probe(self) -> dict[str, float]:
        """By assignment, for those that ended."""
        died = {self.process_of[worker_id]: at for worker_id, at in self._died.items() if worker_id in self._actors}
        return {it.id: max(it.at, died[it.process]) for it in self.unprobed_actors.values() if it.process in died}

    def _end_of(self, worker_id: str) -> float:
        return self._died.get(worker_id, self._log.end)

    def gaps(self) -> Iterator[Gap]:
        actors = {event.process: event for event in self.unprobed_actors.values()}
        doubtful = {event.worker_id for event in self._doubtful}
        for worker_id, event in (self._actors | self._unprobed).items():
            process = self.process_of[worker_id]
            if process in actors or worker_id in doubtful:
                who = f"The actor {actors[process].function}" if process in actors else "A worker of Ray's"
                span = {"start": max(0, event.at), "end": max(event.at, self._end_of(worker_id))}
                yield Gap(device=None, **span, reason=f"{who} {_HINT}", kind="unobserved", process=process)

    def _is_doubtful(self, worker: WorkerListed) -> bool:
        """In a script's Ray any might have asked for GPU tasks in turn. Another Ray has workers that are not ours."""
        return self._is_script or (
            self._first_missing is not None and self._first_missing <= self._end_of(worker.worker_id)
        )

    def _name_processes(self, probed: list[Assigned]) -> None:
        """The sampler may have seen them, and the probe may have been in them before an exec."""
        hosts = {event.node: event.host for event in probed}
        known: dict[int, list[Started | Sighted]] = defaultdict(list)
        for sighting in self._log.of(Started, Sighted) if self._unprobed or self._actors else ():
            known[int(sighting.process.rsplit("/", 2)[1])].append(sighting)
        for worker_id, event in (self._unprobed | self._actors).items():
            fitting = [it for it in known[event.pid] if it.host == hosts.get(event.node, it.host)]
            nearest = min(fitting, key=lambda it: abs(it.at - event.at), default=None)
            self.process_of[worker_id] = (
                nearest.process if nearest else f"{hosts.get(event.node, event.host)}/{event.pid}/0"
            )

    def _unprobed_actors(self) -> Iterator[Assigned]:
        holders = {it.work for it in self._log.of(HolderActor)} | {
            it.work for it in self.submissions.values() if it.holder
        }
        for worker_id, actor in self._actors.items():
            if actor.slots or actor.work in holders:
                process, submission = self.process_of[worker_id], self.submissions.get(actor.work)
                yield Assigned(
                    at=max(self._unprobed.get(worker_id, actor).at, submission.at if submission else 0),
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
