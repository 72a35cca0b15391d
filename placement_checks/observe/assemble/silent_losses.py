"""Holds what one writer of the journal said against what another did. Where one is silent, that is a gap.

Numbered lines show a loss from the middle of what a process wrote. They cannot show that a process, or one of its
hooks, fell silent for good, and a worker that Ray kills has no last word to miss.
"""

from collections.abc import Iterator

from placement_checks.attribution.tolerances import CLOCK_ERROR
from placement_checks.evidence.model import Gap
from placement_checks.observe.assemble.log import Log, pid_of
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


def silences(log: Log) -> Iterator[Gap]:
    """For the whole journal of a run that has ended. While it goes on, the other word may be yet to come."""
    comparisons = (
        _lost_lines,
        _unended_tasks,
        _unbegun_tasks,
        _unbegun_actors,
        _mute_users,
        _unknown_trials,
        _late_trials,
        _unknown_groups,
        _unbegun_rows,
    )
    for reason in dict.fromkeys(reason for compare in comparisons for reason in compare(log)):
        # What is missing may be about any time.
        yield Gap(device=None, start=0, end=log.end, reason=reason, kind="unrecorded")


def _lost_lines(log: Log) -> Iterator[str]:
    if log.missing_lines:
        yield f"the journal lacks {log.missing_lines:,} of the lines that the run's processes wrote"


def _unended_tasks(log: Log) -> Iterator[str]:
    ended = {event.id for event in log.of(TaskEnded, Raised)}
    for event in log.of(WentIdle):
        if event.id not in ended:
            yield f"PID {pid_of(event.process)} finished a task, and did not say how"


def _unbegun_tasks(log: Log) -> Iterator[str]:
    """Only in a process that was on a GPU, as most tasks of the others are left out of the log."""
    on_a_gpu = {event.process for event in log.of(RowListed)}
    begun = {event.id for event in log.of(Assigned)}
    for event in log.of(TaskEnded):
        if event.process in on_a_gpu and event.id not in begun:
            yield f"PID {pid_of(event.process)} ended a task whose start is not in the journal"


def _unbegun_actors(log: Log) -> Iterator[str]:
    """Such an actor would count as withdrawn before its turn. One whose worker never had the probe is another gap."""
    begun = {event.work for event in log.of(Assigned)}
    probed = {event.worker_id for event in log.of(Joining)}
    for actor in log.of(ActorPlaced):
        if actor.has_started and actor.worker_id in probed and actor.work not in begun:
            yield f"Ray started the actor {actor.function} in PID {actor.pid}, which did not say so"


def _mute_users(log: Log) -> Iterator[str]:
    """A worker without work counts as the driver's child, whose use of a GPU after the work would be only a note."""
    spoke = {event.process for event in log.of(Assigned, CudaLoaded)}
    spoke |= {event.process for event in log.of(Changed) if event.fixed is not None}
    mute = {event.process for event in log.of(Joining) if event.worker_id} - spoke
    for process in dict.fromkeys(event.process for event in log.of(RowListed) if event.process in mute):
        yield f"the worker with PID {pid_of(process)} was on a GPU, and told neither of work nor of CUDA"


def _unknown_trials(log: Log) -> Iterator[str]:
    known = set()
    for event in log.of(HolderAdded, HolderRestarted, HolderActor, Submitted):
        if isinstance(event, HolderAdded | HolderRestarted):
            known.add(event.holder)
        elif isinstance(event, HolderActor | Submitted) and event.holder and event.holder not in known:
            yield f"the trial {event.holder} got an actor, and Tune was not seen to add it"


def _late_trials(log: Log) -> Iterator[str]:
    """Tune gives a trial its actor once that is made. By a clock that is off, the trial would have had no turn."""
    trials = {event.holder for event in log.of(HolderAdded) if event.kind == "trial"}
    began = {event.work: event.at for event in reversed(log.of(Assigned))}
    for event in log.of(HolderActor):
        if event.holder in trials and began.get(event.work, 0) > event.at + CLOCK_ERROR:
            yield f"the trial {event.holder} was running before its worker said that it began"


def _unknown_groups(log: Log) -> Iterator[str]:
    asked = {event.group for event in log.of(GroupAsked)}
    if any(event.group not in asked for event in log.of(GroupPlaced)):
        yield "Ray placed a placement group whose bundles are not in the journal"


def _unbegun_rows(log: Log) -> Iterator[str]:
    listed = {(event.process, event.device) for event in log.of(RowListed)}
    if any((event.process, event.device) not in listed for event in log.of(RowGone)):
        yield "a row of NVML's ended whose start is not in the journal"
