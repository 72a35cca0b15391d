"""What work each process did, and which holder's it is.

Descent follows who asked for whom, not placement groups: Ray Train's workers and some tasks leave their trial's.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from placement_checks.evidence.model import Assignment, Context
from placement_checks.observe.assemble.log import Log
from placement_checks.observe.assemble.work import WorkIndex
from placement_checks.observe.builders import is_counted, role_of, subprocess_of, title_of
from placement_checks.observe.journal.events import BecameDriver, Sighted, Started
from placement_checks.observe.journal.journal import DRIVER
from placement_checks.observe.journal.work_events import Assigned, TaskEnded, Titled


def assignments_of(log: Log, work: WorkIndex, contexts: Sequence[Context]) -> list[Assignment]:
    last_use: dict[str, float] = defaultdict(float)
    for context in contexts:
        # NVML goes on listing a dead process for as long as a fork has its device files. That is no sign of life.
        gone = log.found_gone(context.process)
        last_use[context.process] = max(last_use[context.process], min(context.end, log.end if gone is None else gone))
    workers = {worker.id: worker for worker in _ray_workers(log, work, last_use)}
    for event in log.of(BecameDriver):
        given = next(iter(log.readings.get(event.process, ())), None) if event.is_masked_by_ray else None
        workers[DRIVER] = Assignment(
            id=DRIVER,
            process=event.process,
            kind="driver",
            role="driver",
            start=0,
            end=log.end,
            root=None,
            worker=DRIVER,
            assigned=log.named_by(log.host(event), given.mask, given.order) if given and given.mask else (),
        )
    return [*workers.values(), *_subprocesses(log, workers, last_use, work.unprobed.processes_with_tasks())]


def _ray_workers(log: Log, work: WorkIndex, last_use: dict[str, float]) -> Iterator[Assignment]:
    ends = {event.id: event.at for event in log.of(TaskEnded)} | work.unprobed.ends()
    previous: dict[str, str] = {}
    for event in work.begun.values():
        if event.process in previous:
            ends.setdefault(previous[event.process], event.at)
        previous[event.process] = event.id
    for event in work.begun.values():
        if event.id not in ends:
            ends[event.id] = max(log.last_alive(event.process), last_use.get(event.process, 0))
    titles = {event.id: event.title for event in log.of(Titled)}
    trial_of: dict[str | None, str | None] = {}
    reservers: dict[str | None, list[str]] = {DRIVER: []}  # those at or above each that lived as it began, nearest last
    for event in work.begun.values():
        submission = work.submissions.get(event.work)
        by, is_trainable = (submission.by, bool(submission.holder)) if submission else (None, False)
        trial = trial_of[event.id] = event.id if is_trainable else trial_of.get(by)
        root = trial
        if not trial and (event.slots or by in reservers):  # or else the line of descent is lost
            living = [it for it in reservers.get(by, ()) if ends[it] > event.at] + [event.id] * bool(event.slots)
            reservers[event.id], root = living, living[-1] if living else event.id
        role = "trainable" if is_trainable else role_of(event.function)
        title = title_of(event.function) or titles.get(event.id)
        yield _ray_worker(log, event, role=role, title=title, end=ends[event.id], root=root, parent=by)


def _ray_worker(
    log: Log, event: Assigned, *, role: str, title: str | None, end: float, root: str | None, parent: str | None
) -> Assignment:
    named = (device for ray_id in event.ray_ids for device in log.named_by(log.host(event), ray_id, event.order))
    return Assignment(
        id=event.id,
        process=event.process,
        kind=event.kind,
        role=role,
        title=title,
        start=event.at,
        end=end,
        root=root,
        worker=event.id,
        parent=parent,
        reserved=round(sum(share for _, share in event.slots), 4),
        ray_ids=tuple(event.ray_ids),
        assigned=tuple(dict.fromkeys(named)),
        node=event.node,
        slots=tuple(slot for slot, _ in event.slots),
        group=event.group,
        bundle=event.bundle,
        bundle_gpus=None if event.bundle is None else log.bundle_gpus.get((event.group, event.bundle)),
        runtime_env_mask=event.runtime_env_mask,
        # Rays differ on which values count as set, so the mask itself has the last word.
        ray_sets_mask=not event.no_masks or (event.no_masks.lower() in ("0", "false") and _was_masked(event)),
        counted=is_counted(event.function),
    )


def _was_masked(event: Assigned) -> bool:
    return set((event.mask or "").split(",")) == set(event.ray_ids)


def _subprocesses(
    log: Log, workers: dict[str, Assignment], last_use: dict[str, float], unprobed: set[str]
) -> Iterator[Assignment]:
    work_of_process: dict[str, list[Assignment]] = defaultdict(list)
    for assignment in workers.values():
        work_of_process[assignment.process].append(assignment)
    seen = set(work_of_process) | unprobed  # which Ray began, whatever variable they inherited
    # A process's own word comes first; the sampler's is for those without a probe.
    for event in log.of(Started) + log.of(Sighted):
        process = event.process
        if process in seen:
            continue
        seen.add(process)
        worker = workers.get(event.worker or "") or _worker_by_ancestry(event, work_of_process)
        # Ray's own daemons and idle workers descend from the driver too. They matter only if they use a GPU.
        if worker and (worker.kind != "driver" or process in last_use):
            end = max(log.last_alive(process), last_use.get(process, 0), event.at)
            yield subprocess_of(worker, name=process, process=process, start=event.at, end=end)


def _worker_by_ancestry(event: Started | Sighted, work_of_process: dict[str, list[Assignment]]) -> Assignment | None:
    for ancestor in event.ancestors if isinstance(event, Sighted) else ():
        begun = [work for work in work_of_process.get(ancestor, ()) if work.start <= event.at]
        if begun:
            return begun[-1]
    return None
