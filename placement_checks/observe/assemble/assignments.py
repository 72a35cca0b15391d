"""Makes `Evidence.assignments`: what work each process did, and which holder's that is.

An assignment is a task, an actor's life, a subprocess or the driver, in one process. Its `root` is the assignment at
the top of its holder. Descent follows who asked for whom, and not placement groups, since Ray Train's workers and some
tasks leave their trial's group. A holder is a Tune trial, or an actor or task with a GPU.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from placement_checks.evidence.model import Assignment, Context
from placement_checks.observe.assemble.index import JournalIndex
from placement_checks.observe.assemble.work import WorkIndex
from placement_checks.observe.builders import subprocess_of
from placement_checks.observe.journal.events import BecameDriver, Sighted, Started
from placement_checks.observe.journal.journal import DRIVER
from placement_checks.observe.journal.work_events import Assigned, TaskEnded, Titled
from placement_checks.observe.roles import is_counted, role_of, title_of


def assignments_of(journal: JournalIndex, work: WorkIndex, contexts: Sequence[Context]) -> list[Assignment]:
    """The assignments of Ray's workers in the order in which they began, then the driver's, then the subprocesses'."""
    last_use: dict[str, float] = defaultdict(float)
    for context in contexts:
        # NVML goes on listing a dead process for as long as a fork has its device files. That is no sign of life.
        until = min(context.end, journal.found_gone(context.process), journal.end)
        last_use[context.process] = max(last_use[context.process], until)
    workers = {worker.id: worker for worker in _ray_workers(journal, work, _ends(journal, work, last_use))}
    for event in journal.of(BecameDriver):
        first = next(iter(journal.readings.get(event.process, ())), None) if event.is_masked_by_ray else None
        workers[DRIVER] = Assignment(
            id=DRIVER,
            process=event.process,
            kind="driver",
            role="driver",
            start=0,
            end=journal.end,
            root=None,
            worker=DRIVER,
            assigned=journal.named_by(journal.host(event), first.mask, first.order) if first and first.mask else (),
        )
    return [*workers.values(), *_subprocesses(journal, workers, last_use, work.unprobed.processes_with_tasks())]


def _ends(journal: JournalIndex, work: WorkIndex, last_use: dict[str, float]) -> dict[str, float]:
    """When each task and actor ended: as it said, or else when its process began the next, or was last seen."""
    ends = {event.id: event.at for event in journal.of(TaskEnded)} | work.unprobed.ends()
    next_began: dict[str, float] = {}
    for event in reversed(work.begun.values()):
        process = event.process
        if event.id not in ends:
            ends[event.id] = next_began.get(process, max(journal.last_alive(process), last_use.get(process, 0)))
        next_began[process] = event.at
    return ends


def _ray_workers(journal: JournalIndex, work: WorkIndex, ends: dict[str, float]) -> Iterator[Assignment]:
    """One assignment for each try of a task and each life of an actor. `Assignment.root` says how roots are chosen."""
    titles = {event.id: event.title for event in journal.of(Titled)}
    trainable_above: dict[str | None, str | None] = {}
    # For each assignment outside Tune: those at or above it that reserve GPUs and lived as it began, the nearest last.
    reservers: dict[str | None, list[str]] = {DRIVER: []}
    for event in work.begun.values():
        submission = work.submissions.get(event.work)
        parent, is_trainable = (submission.by, bool(submission.holder)) if submission else (None, False)
        root = trainable_above[event.id] = event.id if is_trainable else trainable_above.get(parent)
        if not root and (event.slots or parent in reservers):  # or else the line of descent is lost
            living = [reserver for reserver in reservers.get(parent, ()) if ends[reserver] > event.at]
            if event.slots:
                living.append(event.id)
            reservers[event.id] = living
            root = living[-1] if living else event.id
        host = journal.host(event)
        named = (device for ray_id in event.ray_ids for device in journal.named_by(host, ray_id, event.order))
        yield Assignment(
            id=event.id,
            process=event.process,
            kind=event.kind,
            role="trainable" if is_trainable else role_of(event.function),
            title=title_of(event.function) or titles.get(event.id),
            start=event.at,
            end=ends[event.id],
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
            bundle_gpus=None if event.bundle is None else journal.bundle_gpus.get((event.group, event.bundle)),
            job=event.job.rpartition(":")[2] or None,
            runtime_env_mask=event.runtime_env_mask,
            ray_sets_mask=_ray_sets_mask(event),
            counted=is_counted(event.function),
        )


def _ray_sets_mask(event: Assigned) -> bool:
    """Releases of Ray differ on whether `0` and `false` switch masks off, so for those the mask itself decides."""
    if event.no_masks.lower() in ("0", "false"):
        return set((event.mask or "").split(",")) == set(event.ray_ids)
    return not event.no_masks


def _subprocesses(
    journal: JournalIndex, workers: dict[str, Assignment], last_use: dict[str, float], unprobed: set[str]
) -> Iterator[Assignment]:
    """One assignment for each other process that descends from a worker, or from the driver and used a GPU.

    `unprobed` are Ray's workers without the probe. They are no subprocesses, whatever variable they inherited.
    """
    work_of_process: dict[str, list[Assignment]] = defaultdict(list)
    for assignment in workers.values():
        work_of_process[assignment.process].append(assignment)
    seen = set(work_of_process) | unprobed
    # A process's own word comes first; the sampler's is for those without a probe.
    for event in journal.of(Started) + journal.of(Sighted):
        process = event.process
        if process in seen:
            continue
        seen.add(process)
        worker = workers.get(event.worker or "") or _worker_by_ancestry(event, work_of_process)
        # Ray's own daemons and idle workers descend from the driver too. They matter only if they use a GPU.
        if worker and (worker.kind != "driver" or process in last_use):
            end = max(journal.last_alive(process), last_use.get(process, 0), event.at)
            yield subprocess_of(worker, name=process, process=process, start=event.at, end=end)


def _worker_by_ancestry(event: Started | Sighted, work_of_process: dict[str, list[Assignment]]) -> Assignment | None:
    """The work that the nearest ancestor with any was at when the sampler first saw the process."""
    for ancestor in event.ancestors if isinstance(event, Sighted) else ():
        begun = [work for work in work_of_process.get(ancestor, ()) if work.start <= event.at]
        if begun:
            return begun[-1]
    return None
