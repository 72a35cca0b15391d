"""What work each process did, and from which of the driver's actors or tasks that work descends.

Descent follows who asked for whom, not placement groups: Ray Train's workers and some tasks leave their trial's.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Sequence

from placement_checks.evidence.model import Assignment, Context
from placement_checks.observe.assemble.handovers import with_handovers
from placement_checks.observe.assemble.holders import wanted_until
from placement_checks.observe.assemble.log import Log
from placement_checks.observe.events import BecameDriver, Sighted, Started
from placement_checks.observe.journal import DRIVER
from placement_checks.observe.work_events import Assigned, Submitted, TaskEnded

_ROLES = {
    "EnvRunner": "env runner",
    "RolloutWorker": "env runner",
    "_WrappedExecutable": "learner",
    "AggregatorActor": "aggregator",
    "RayTrainWorker": "train worker",
    "TrainController": "train controller",
}
_PIN_QUESTION = "placement_checks.helpers.pinning."


def assignments_of(log: Log, contexts: Sequence[Context]) -> list[Assignment]:
    last_use: dict[str, float] = defaultdict(float)
    for context in contexts:
        last_use[context.process] = max(last_use[context.process], context.end)
    # An actor that Tune gave up before it had started is in no attempt, so no word of the driver's ends it.
    wanted = wanted_until(log)
    ended_by_driver = {event.id for event in log.of(Assigned) if event.at <= wanted.get(event.work, -1)}
    ray_workers = with_handovers(list(_ray_workers(log, last_use)), log.end, ended_by_driver)
    workers = {worker.id: worker for worker in ray_workers}
    for event in log.of(BecameDriver):
        workers[DRIVER] = Assignment(
            id=DRIVER,
            process=event.process,
            kind="driver",
            role="driver",
            start=0,
            end=log.end,
            root=None,
            worker=DRIVER,
        )
    return [*workers.values(), *_subprocesses(log, workers, last_use)]


def _ray_workers(log: Log, last_use: dict[str, float]) -> Iterator[Assignment]:
    events = log.of(Assigned)
    ends = {event.id: event.at for event in log.of(TaskEnded)}
    previous: dict[str, str] = {}
    for event in events:
        if event.process in previous:
            ends.setdefault(previous[event.process], event.at)
        previous[event.process] = event.id
    submissions = {event.work: event for event in log.of(Submitted)}
    roots: dict[str, str | None] = {}
    for event in events:  # work is assigned after the work that asked for it
        submission = submissions.get(event.work)
        by, is_trainable = (submission.by, bool(submission.holder)) if submission else (None, False)
        roots[event.id] = event.id if by == DRIVER or is_trainable else roots.get(by or "")
        end = ends.get(event.id) or max(log.last_alive(event.process), last_use.get(event.process, 0))
        yield _ray_worker(log, event, end, roots[event.id], is_trainable=is_trainable)


def _ray_worker(log: Log, event: Assigned, end: float, root: str | None, *, is_trainable: bool) -> Assignment:
    named = (device for ray_id in event.ray_ids for device in log.named_by(log.host(event), ray_id, event.order))
    return Assignment(
        id=event.id,
        process=event.process,
        kind=event.kind,
        role="trainable" if is_trainable else _role(event.function),
        start=event.at,
        end=end,
        root=root,
        worker=event.id,
        reserved=round(sum(share for _, share in event.slots), 4),
        ray_ids=tuple(event.ray_ids),
        assigned=tuple(dict.fromkeys(named)),
        node=event.node,
        slots=tuple(slot for slot, _ in event.slots),
        group=event.group,
        runtime_env_mask=event.runtime_env_mask,
        # Rays differ on which values count as set, so the mask itself has the last word.
        ray_sets_mask=not event.no_masks or (event.no_masks.lower() in ("0", "false") and _was_masked(event)),
        counted=not event.function.startswith(_PIN_QUESTION),
    )


def _was_masked(event: Assigned) -> bool:
    return set((event.mask or "").split(",")) == set(event.ray_ids)


def _role(function: str) -> str:
    name = function.removesuffix(".__init__").rpartition(".")[2]
    is_rays = function.startswith("ray.")
    return next((role for ending, role in _ROLES.items() if is_rays and name.endswith(ending)), name)


def _subprocesses(log: Log, workers: dict[str, Assignment], last_use: dict[str, float]) -> Iterator[Assignment]:
    work_of_process: dict[str, list[Assignment]] = defaultdict(list)
    for assignment in workers.values():
        work_of_process[assignment.process].append(assignment)
    seen = set(work_of_process)
    # A process's own word comes first; the sampler's is for those without a probe.
    for event in log.of(Started) + log.of(Sighted):
        process = event.process
        if process in seen:
            continue
        seen.add(process)
        worker = workers.get(event.worker or "") or _worker_by_ancestry(event, work_of_process)
        # Ray's own daemons and idle workers descend from the driver too. They matter only if they use a GPU.
        if worker and (worker.kind != "driver" or process in last_use):
            yield dataclasses.replace(
                worker,
                id=process,
                process=process,
                kind="subprocess",
                role=f"child of {worker.role}",
                start=event.at,
                end=max(log.last_alive(process), last_use.get(process, 0), event.at),
            )


def _worker_by_ancestry(event: Started | Sighted, work_of_process: dict[str, list[Assignment]]) -> Assignment | None:
    for ancestor in event.ancestors if isinstance(event, Sighted) else ():
        begun = [work for work in work_of_process.get(ancestor, ()) if work.start <= event.at]
        if begun:
            return begun[-1]
    return None
