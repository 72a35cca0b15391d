"""Works out how each task and actor ended, for the modules that make holders, groups, waits and processes.

An exception or a death is a failure only if nobody had asked for that end by then. So most of this module finds when
work was first told to end: by `ray.kill` or `ray.cancel`, or by the end of its placement group, its owner, its job or
its cluster. A holder is a Tune trial, or an actor or task with a GPU.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Literal, TypeVar

from placement_checks.attribution.tolerances import ORPHAN_DELAY
from placement_checks.evidence.model import Assignment, Attempt, Outcome
from placement_checks.observe.assemble.index import JournalIndex
from placement_checks.observe.assemble.nodes import unasked_deaths
from placement_checks.observe.assemble.work import WorkIndex
from placement_checks.observe.journal.events import JournalEvent
from placement_checks.observe.journal.journal import DRIVER
from placement_checks.observe.journal.run_events import WentIdle
from placement_checks.observe.journal.work_events import (
    ActorDied,
    Assigned,
    Cancelled,
    Constructed,
    Dropped,
    Exiting,
    GroupRemoved,
    HolderAdded,
    HolderStatus,
    Joining,
    Killed,
    Leaving,
    Raised,
    Submitted,
    TaskEnded,
    WorkerDied,
)

E = TypeVar("E", bound=JournalEvent)

NEVER = math.inf


class Endings:
    """The ends of a run's work. Each time that it gives is `NEVER` if the thing did not happen.

    `work` in a method's arguments is Ray's id for a task or an actor, and `event` is the start of one try of it.
    """

    def __init__(self, journal: JournalIndex, work: WorkIndex, outcome: Outcome) -> None:
        self._journal = journal
        self._work = work
        self._is_finished = outcome.kind == "finished"
        self._raised = {event.id: event for event in journal.of(Raised)}
        self._returned = {event.id: event.at for event in journal.of(TaskEnded)}
        self._went_idle = {event.id: event.at for event in journal.of(WentIdle)}
        self._dead_nodes = unasked_deaths(journal)
        self._constructed = {event.id for event in journal.of(Constructed)}
        self._kills = _grouped((event.work, event) for event in journal.of(Killed))
        self._cancels = _grouped((event.work, event) for event in journal.of(Cancelled))
        self._exits = _grouped((event.process, event) for event in journal.of(Exiting))
        self._actor_deaths = _grouped((event.work, event) for event in journal.of(ActorDied))
        self._worker_deaths = {
            work.process_of.get(event.worker_id): event for event in reversed(journal.of(WorkerDied))
        }
        """The first report of each worker's death, by process."""
        self._drops = {event.work: event.at for event in journal.of(Dropped)}
        self._leavings = journal.of(Leaving)
        self._job_ends = {event.job: event.at for event in self._leavings}
        self._cluster_ends = self._ends_of_clusters()
        self.group_removals: dict[str | None, float] = {
            event.group: event.at for event in reversed(journal.of(GroupRemoved))
        }
        self.of_script = self._end_of_script()
        """When the script, or the workload of `actors:`, was over. What happens later comes of that end."""
        self._recursive_cancels: dict[str, list[Cancelled]] = {}
        """For each task or actor, the cancellations that reach the tasks that it asked for."""
        for event in work.begun.values():  # parents first, which spares a deep recursion
            self._recursive_cancels[event.work] = [
                cancel for cancel in self._cancels_of(event.work) if cancel.recursive
            ]
        self.exits_began: dict[str, float] = {}
        """For each worker process whose exit was seen to begin, `Process.exit_began`."""
        self.crashed: set[str] = set()
        """The worker processes that died before they were told to exit, or began to."""
        last_work = {event.process: event for event in work.begun.values()}
        for process, event in last_work.items():
            orderly_from = min(self._told_to_exit(event), _earliest(self._exits.get(process)))
            if self._death(event)[0] < orderly_from:
                self.crashed.add(process)
            began = min(orderly_from, _time(self._worker_deaths.get(process)))
            if began < NEVER:
                self.exits_began[process] = began

    def attempt(self, assignment: Assignment) -> Attempt:
        """The assignment as an attempt of its holder, with how it ended."""
        event = self._work.begun[assignment.id]
        raised = self._raised.get(event.id)
        has_returned = event.id in self._returned
        told_at = self._told_to_exit(event)
        if raised:
            bad_at, error = raised.at, raised.error
        else:
            bad_at, error = (NEVER, None) if has_returned else self._death(event)
        ending: Literal["completed", "failed", "unfinished"]
        excused_from = min(told_at, _earliest(self._cancels_of(event.work)))
        if error and bad_at < excused_from:
            ending = "failed"
        elif raised and error and self._went_idle.get(event.id, NEVER) < excused_from:
            ending = "unfinished"  # the sampler saw it over by then, so the error's time cannot excuse it
        elif has_returned or min(bad_at, told_at) < NEVER or self._outlived_the_workload(event):
            ending = "completed"
        else:
            ending = "unfinished"
        return Attempt(
            root=assignment.id,
            start=assignment.start,
            end=assignment.end,
            ending=ending,
            error=error if ending == "failed" else None,
            progressed=(has_returned or event.id in self._constructed) and not raised,
        )

    def was_cut_short(self, idle: WentIdle) -> bool:
        """Whether the task that the sampler saw end was ended by Ray, which may leave its probe no time to say so.

        Ray's SIGTERM unwinds the task, which turns the worker's title to idle, and its kill follows within
        milliseconds. The order tells this from a silent probe: the worker was told to end, then its probe wrote that
        it was exiting, and only then was it idle.
        """
        event = self._work.begun.get(idle.id)
        if event is None:
            return False
        return self._told_to_exit(event) <= _earliest(self._exits.get(idle.process)) <= idle.at

    def of_job(self, job: str, *, detached: bool) -> float:
        """When a job's actors and groups were told to end. Those that are `detached` last as long as its cluster."""
        of_cluster = self._cluster_ends.get(job.partition(":")[0], NEVER)
        return of_cluster if detached else min(of_cluster, self._job_ends.get(job, NEVER))

    def got_its_turn(self, work: str) -> bool:
        """Whether the work began, other than as a result of the script's end.

        Work that waits when a script ends can still begin, as the handles on the work before it are dropped.
        """
        tries, submission = self._work.tries.get(work), self._work.submissions.get(work)
        if not tries:
            return False
        return not (submission and submission.at < self.of_script < tries[0].at)

    def without_turn(self, submission: Submitted) -> tuple[Literal["pending", "withdrawn", "failed"], str | None]:
        """Returns the status and the error of work that never began, or began only because the script ended.

        It was withdrawn if the script killed it, cancelled it or let go of it before the script's own end.
        """
        work, death = submission.work, self._actor_death(submission.work, 0)
        asked = min(
            _earliest(self._kills.get(work)),
            _earliest(self._cancels_of(work)),
            self.group_removals.get(submission.group, NEVER),
        )
        if death and death.cause == "failed" and death.at < min(asked, self.of_script):
            return "failed", death.error
        if death and death.cause == "killed":
            asked = min(asked, death.at)
        orphaned = death.at if death and death.cause == "orphaned" else self._owner_ended(submission)
        if 0 <= orphaned - self._drops.get(work, NEVER) < ORPHAN_DELAY:  # Ray's word is later than the driver's
            orphaned = self._drops[work]
        if any(event.since <= orphaned <= event.at + ORPHAN_DELAY for event in self._leavings):
            orphaned = NEVER  # the driver let go of it only because it was leaving
        return "withdrawn" if min(asked, orphaned) < self.of_script else "pending", None

    def _outlived_the_workload(self, event: Assigned) -> bool:
        """Whether the work, which has no end of its own, was watched until the workload finished.

        A scenario's Ray stays up after its workload, so such work ends with the run.
        """
        was_followed = event.host in self._journal.watched_to_the_end and event.process in self._journal.readings
        return self._is_finished and was_followed

    def _death(self, event: Assigned) -> tuple[float, str | None]:
        """Returns when the work's process died, and the error that says so.

        Three sources each notice a death late, so the earliest counts. They are the sampler, Ray's table of workers,
        and its table of actors, which tells only of the last try.
        """
        worker = self._worker_deaths.get(event.process)
        actor = self._actor_death(event.work, event.at)
        at = min(_time(worker), self._journal.found_gone(event.process))
        if actor and actor.cause == "failed" and actor.at < at:
            return actor.at, f"its process died: {(worker or actor).error}"
        if at == NEVER:
            return at, None
        return at, f"its process died: {worker.error}" if worker else "its process died"

    def _actor_death(self, work: str, since: float) -> ActorDied | None:
        """The actor's first death since then. It may have several, as Ray revives one whose results it needs again."""
        return next((event for event in self._actor_deaths.get(work, ()) if event.at >= since), None)

    def _told_to_exit(self, event: Assigned) -> float:
        """When its process was first told to end, or chose to."""
        submission = self._work.submissions.get(event.work)
        death, actor_death = self._worker_deaths.get(event.process), self._actor_death(event.work, event.at)
        times = [self.of_job(event.job, detached=bool(submission and submission.detached))]
        times += (exiting.at for exiting in self._exits.get(event.process, ()) if exiting.on_purpose)
        if death and death.by_ray and not self._went_with_node(event, death):
            times.append(death.at)
        if actor_death and actor_death.cause != "failed":
            times.append(actor_death.at)
        times += (kill.at for kill in self._kills.get(event.work, ()) if kill.at >= event.at or not kill.may_restart)
        # These three end a worker only while it is at the task.
        while_at_work = [cancel.at for cancel in self._cancels_of(event.work) if cancel.force]
        while_at_work += self.group_removals.get(event.group, NEVER), self._owner_ended(submission)
        times += (at for at in while_at_work if at <= self._returned.get(event.id, NEVER))
        return max(event.at, min(times))

    def _went_with_node(self, event: Assigned, death: WorkerDied) -> bool:
        """Whether the worker ended because its node did.

        A raylet that shuts down ends its workers in the ordinary way, though the job asked for no such thing.
        """
        node = self._dead_nodes.get(event.node)
        return node is not None and death.at >= node.since - ORPHAN_DELAY

    def _owner_ended(self, submission: Submitted | None) -> float:
        """When the worker that asked for the work ended. Ray then ends the work too, unless it is detached."""
        owner = self._work.begun.get(submission.by or "") if submission and not submission.detached else None
        if owner is None:
            return NEVER
        death = self._worker_deaths.get(owner.process)
        return death.at if death else self._end_of_process(owner.process)

    def _end_of_process(self, process: str) -> float:
        return self._journal.last_alive(process) if self._journal.is_gone(process) else NEVER

    def _cancels_of(self, work: str) -> list[Cancelled]:
        """The cancellations of the work itself, and the recursive ones of the work that asked for it."""
        submission = self._work.submissions.get(work)
        parent = self._work.begun.get(submission.by or "") if submission and submission.kind == "task" else None
        return [*self._cancels.get(work, ()), *(self._recursive_cancels.get(parent.work, ()) if parent else ())]

    def _ends_of_clusters(self) -> dict[str, float]:
        """For each cluster, when the last of the script's drivers left it."""
        stays: list[tuple[str, float]] = []  # the cluster and the end of each time that a driver joined one
        latest_stay: dict[str, int] = {}
        for event in self._journal.of(Joining, Leaving):
            if isinstance(event, Joining) and event.worker_id is None and event.by == DRIVER:
                latest_stay[event.process] = len(stays)
                stays.append((event.cluster, self._end_of_process(event.process)))
            elif isinstance(event, Leaving) and event.process in latest_stay:
                position = latest_stay[event.process]
                stays[position] = stays[position][0], event.at
        return dict(sorted(stays))  # the latest end of each cluster comes last, and so stands

    def _end_of_script(self) -> float:
        if self._is_finished and any(event.kind == "actor" for event in self._journal.of(HolderAdded)):
            # The launcher of `actors:` kills them once the last has ended, which withdraws nothing that they asked for.
            return max((event.at for event in self._journal.of(HolderStatus)), default=NEVER)
        return max(self._cluster_ends.values(), default=NEVER)


def _grouped(pairs: Iterable[tuple[str, E]]) -> dict[str, list[E]]:
    groups = defaultdict(list)
    for key, event in pairs:
        groups[key].append(event)
    return groups


def _earliest(events: Iterable[JournalEvent] | None) -> float:
    return min((event.at for event in events or ()), default=NEVER)


def _time(event: JournalEvent | None) -> float:
    return event.at if event else NEVER
