"""Finds what is missing from a journal although no writer said so, and makes a gap of each loss for `assemble`.

Numbered lines (`serials.py`) show a loss from the middle of what a process wrote. They cannot show that a process, or
one of its hooks, fell silent for good, and a worker that Ray kills has no last line to miss. So each function here
holds what one writer said against what another should then have said, and yields a reason where the other is silent.

A gap is a span of time in which the use of a GPU was not observed.
"""

from collections.abc import Iterator

from placement_checks.attribution.tolerances import CLOCK_ERROR
from placement_checks.evidence.model import Gap
from placement_checks.observe.assemble.endings import Endings
from placement_checks.observe.assemble.index import JournalIndex
from placement_checks.observe.ids import pid_of
from placement_checks.observe.journal.events import Changed, CudaLoaded, RowGone, RowListed
from placement_checks.observe.journal.run_events import WentIdle
from placement_checks.observe.journal.work_events import (
    ActorPlaced,
    Assigned,
    GroupAsked,
    GroupPlaced,
    HolderActor,
    HolderAdded,
    HolderRestarted,
    Joining,
    Raised,
    Submitted,
    TaskEnded,
)


def silent_losses(journal: JournalIndex, endings: Endings) -> Iterator[Gap]:
    """The gaps in the whole journal of a run that has ended. While it goes on, the other line may be yet to come."""
    reasons = (
        *_lost_lines(journal),
        *_unended_tasks(journal, endings),
        *_unbegun_tasks(journal),
        *_unbegun_actors(journal),
        *_gpu_workers_without_work(journal),
        *_unknown_trials(journal),
        *_trials_before_their_workers(journal),
        *_work_after_its_process(journal),
        *_unknown_groups(journal),
        *_unbegun_rows(journal),
    )
    for reason in dict.fromkeys(reasons):
        yield journal.unrecorded(reason)


def _lost_lines(journal: JournalIndex) -> Iterator[str]:
    if journal.missing_lines:
        yield f"the journal lacks {journal.missing_lines:,} of the lines that the run's processes wrote"


def _unended_tasks(journal: JournalIndex, endings: Endings) -> Iterator[str]:
    ended = {event.id for event in journal.of(TaskEnded, Raised)}
    for event in journal.of(WentIdle):
        if event.id not in ended and not endings.was_cut_short(event):
            yield f"PID {pid_of(event.process)} finished a task, and did not say how"


def _unbegun_tasks(journal: JournalIndex) -> Iterator[str]:
    """Finds tasks with an end but no start.

    Only processes on a GPU count, as `repeats.py` drops tasks of the others.
    """
    on_a_gpu = journal.processes_with(RowListed)
    begun = {event.id for event in journal.of(Assigned)}
    for event in journal.of(TaskEnded):
        if event.process in on_a_gpu and event.id not in begun:
            yield f"PID {pid_of(event.process)} ended a task whose start is not in the journal"


def _unbegun_actors(journal: JournalIndex) -> Iterator[str]:
    """Actors that Ray started, and whose probe did not say so. Each would count as withdrawn before its turn.

    An actor whose worker never had the probe gets its gap from `work.py`.
    """
    begun = {event.work for event in journal.of(Assigned)}
    probed = {event.worker_id for event in journal.of(Joining)}
    for actor in journal.of(ActorPlaced):
        if actor.has_started and actor.worker_id in probed and actor.work not in begun:
            yield f"Ray started the actor {actor.function} in PID {actor.pid}, which did not say so"


def _gpu_workers_without_work(journal: JournalIndex) -> Iterator[str]:
    """Finds the workers on a GPU whose probe recorded no task or actor.

    Such a worker would count as the driver's child, whose use of a GPU after the work is only a note.
    """
    spoke = journal.processes_with(Assigned, CudaLoaded)
    spoke |= {event.process for event in journal.of(Changed) if event.fixed is not None}
    mute = {event.process for event in journal.of(Joining) if event.worker_id} - spoke
    for process in dict.fromkeys(event.process for event in journal.of(RowListed) if event.process in mute):
        yield f"the worker with PID {pid_of(process)} was on a GPU, and told neither of work nor of CUDA"


def _unknown_trials(journal: JournalIndex) -> Iterator[str]:
    known = set()
    for event in journal.of(HolderAdded, HolderRestarted, HolderActor, Submitted):
        if isinstance(event, HolderAdded | HolderRestarted):
            known.add(event.holder)
        elif isinstance(event, HolderActor | Submitted) and event.holder and event.holder not in known:
            yield f"the trial {event.holder} got an actor, and Tune was not seen to add it"


def _trials_before_their_workers(journal: JournalIndex) -> Iterator[str]:
    """Finds trials that ran before their workers began. With a clock so far off, they would count as never started."""
    trials = {event.holder for event in journal.of(HolderAdded) if event.kind == "trial"}
    began = {event.work: event.at for event in reversed(journal.of(Assigned))}
    for event in journal.of(HolderActor):
        if event.holder in trials and began.get(event.work, 0) > event.at + CLOCK_ERROR:
            yield f"the trial {event.holder} was running before its worker said that it began"


def _work_after_its_process(journal: JournalIndex) -> Iterator[str]:
    """Finds work that is dated after its process had gone. Were that after the script's end, it would not be judged."""
    for event in journal.of(Assigned):
        if event.at > journal.found_gone(event.process) + CLOCK_ERROR:
            yield f"PID {pid_of(event.process)} had gone before it said that it began its work"


def _unknown_groups(journal: JournalIndex) -> Iterator[str]:
    asked = {event.group for event in journal.of(GroupAsked)}
    if any(event.group not in asked for event in journal.of(GroupPlaced)):
        yield "Ray placed a placement group whose bundles are not in the journal"


def _unbegun_rows(journal: JournalIndex) -> Iterator[str]:
    listed = {(event.process, event.device) for event in journal.of(RowListed)}
    if any((event.process, event.device) not in listed for event in journal.of(RowGone)):
        yield "a row of NVML's ended whose start is not in the journal"
