"""How tasks and actors ended. An end is bad if nobody had asked for it by then."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Literal, TypeVar

from placement_checks.attribution.tolerances import ORPHAN_DELAY
from placement_checks.evidence.model import Assignment, Attempt, Outcome
from placement_checks.observe.assemble.log import Log
from placement_checks.observe.assemble.nodes import unasked_deaths
from placement_checks.observe.assemble.work import WorkIndex
from placement_checks.observe.journal.events import Gone, JournalEvent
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
    """Each time that it gives is `NEVER` if the thing did not happen."""

    def __init__(self, log: Log, work: WorkIndex, outcome: Outcome) -> None:
        self._log = log
        self._work = work
        self._is_finished = outcome.kind == "finished"
        self._raised = {event.id: event for event in log.of(Raised)}
        self._returned = {event.id: event.at for event in log.of(TaskEnded)}
        self._went_idle = {event.id: event.at for event in log.of(WentIdle)}
        self._dead_nodes = unasked_deaths(log)
        self._constructed = {event.id for event in log.of(Constructed)}
        self._kills = _grouped((event.work, event) for event in log.of(Killed))
        self._cancels = _grouped((event.work, event) for event in log.of(Cancelled))
        self._exits = _grouped((event.process, event) for event in log.of(Exiting))
        self._actor_deaths = _grouped((event.work, event) for event in log.of(ActorDied))
        self._deaths = {work.process_of.get(event.worker_id): event for event in reversed(log.of(WorkerDied))}
        self._gone = {event.process: event.at for event in log.of(Gone)}
        self._drops = {event.work: event.at for event in log.of(Dropped)}
        self._leavings = log.of(Leaving)
        self._job_ends = {event.job: event.at for event in self._leavings}
        self._cluster_ends = self._ends_of_clusters()
        self.removed: dict[str | None, float] = {event.group: event.at for event in reversed(log.of(GroupRemoved))}
        """By placement group."""
        self.of_script = self._end_of_script()
        self._cancelled_from_above: dict[str, list[Cancelled]] = {}
        for event in work.begun.values():  # parents first, which spares a deep recursion
            self._cancelled_from_above[event.work] = [it for it in self._cancels_of(event.work) if it.recursive]

    def exits_began(self) -> dict[str, float]:
        """For each worker whose exit was seen to begin, `Process.exit_began`."""
        last_work = {event.process: event for event in self._work.begun.values()}
        began = {
            process: min(self._told_to_exit(event), _first(self._exits.get(process)), _time(self._deaths.get(process)))
            for process, event in last_work.items()
        }
        return {process: at for process, at in began.items() if at < NEVER}

    def crashed(self) -> set[str]:
        """The workers that died before they were told to exit, or began to."""
        last_work = {event.process: event for event in self._work.begun.values()}
        return {
            process
            for process, event in last_work.items()
            if self._death(event)[0] < min(self._told_to_exit(event), _first(self._exits.get(process)))
        }

    def attempt(self, assignment: Assignment) -> Attempt:
        event = self._work.begun[assignment.id]
        raised = self._raised.get(event.id)
        has_returned = event.id in self._returned
        told = self._told_to_exit(event)
        bad_at, error = (raised.at, raised.error) if raised else (NEVER, None) if has_returned else self._death(event)
        ending: Literal["completed", "failed", "unfinished"]
        excused_from = min(told, _first(self._cancels_of(event.work)))
        if error and bad_at < excused_from:
            ending = "failed"
        elif raised and error and self._went_idle.get(event.id, NEVER) < excused_from:
            ending = "unfinished"  # the sampler saw it over by then, so the error's time cannot excuse it
        elif has_returned or min(bad_at, told) < NEVER or self._outlived_the_workload(event):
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

    def got_its_turn(self, work: str) -> bool:
        """Work that waits when a script ends can still begin, as the handles on the work before it are dropped."""
        runs, submission = self._work.runs.get(work), self._work.submissions.get(work)
        return bool(runs) and not (runs and submission and submission.at < self.of_script < runs[0].at)

    def without_turn(self, submission: Submitted) -> tuple[Literal["pending", "withdrawn", "failed"], str | None]:
        """The status and the error of work that never got its turn."""
        work, death = submission.work, self._actor_death(submission.work, 0)
        asked = min(
            _first(self._kills.get(work)), _first(self._cancels_of(work)), self.removed.get(submission.group, NEVER)
        )
        if death and death.cause == "failed" and death.at < min(asked, self.of_script):
            return "failed", death.error
        if death and death.cause == "killed":
            asked = min(asked, death.at)
        orphaned = death.at if death and death.cause == "orphaned" else self._owner_ended(submission)
        if 0 <= orphaned - self._drops.get(work, NEVER) < ORPHAN_DELAY:
            orphaned = self._drops[work]
        if any(event.since <= orphaned <= event.at + ORPHAN_DELAY for event in self._leavings):
            orphaned = NEVER
        return "withdrawn" if min(asked, orphaned) < self.of_script else "pending", None

    def _outlived_the_workload(self, event: Assigned) -> bool:
        """A scenario's Ray stays up after its workload. What the sampler saw alive until then ends with the run."""
        was_followed = event.host in self._log.watched_to_the_end and event.process in self._log.readings
        return self._is_finished and was_followed

    def _death(self, event: Assigned) -> tuple[float, str | None]:
        """The sampler's word is late, and so is Ray's on an actor, which is only of its last process."""
        word = self._deaths.get(event.process)
        at = min(_time(word), self._gone.get(event.process, NEVER))
        if (actor := self._actor_death(event.work, event.at)) and actor.cause == "failed" and actor.at < at:
            return actor.at, f"its process died: {(word or actor).error}"
        return at, None if at == NEVER else f"its process died: {word.error}" if word else "its process died"

    def _actor_death(self, work: str, since: float) -> ActorDied | None:
        """Ray brings back even an actor that went out of scope, if it needs the actor's results again."""
        return next((event for event in self._actor_deaths.get(work, ()) if event.at >= since), None)

    def _told_to_exit(self, event: Assigned) -> float:
        """When its process was first told to end, or chose to."""
        submission = self._work.submissions.get(event.work)
        times = [self._cluster_ends.get(event.job.partition(":")[0], NEVER)]
        if not (submission and submission.detached):
            times.append(self._job_ends.get(event.job, NEVER))
        times += (it.at for it in self._exits.get(event.process, ()) if it.on_purpose)
        if (death := self._deaths.get(event.process)) and death.by_ray and not self._went_with_node(event, death):
            times.append(death.at)
        if (actor := self._actor_death(event.work, event.at)) and actor.cause != "failed":
            times.append(actor.at)
        times += (it.at for it in self._kills.get(event.work, ()) if it.at >= event.at or not it.may_restart)
        # These three spare a worker whose task is over.
        while_at_work = [it.at for it in self._cancels_of(event.work) if it.force]
        while_at_work += self.removed.get(event.group, NEVER), self._owner_ended(submission)
        times += (at for at in while_at_work if at <= self._returned.get(event.id, NEVER))
        return max(event.at, min(times))

    def _went_with_node(self, event: Assigned, death: WorkerDied) -> bool:
        """A raylet that shuts down ends its workers in the ordinary way, though the job asked for no such thing."""
        node = self._dead_nodes.get(event.node)
        return node is not None and death.at >= node.since - ORPHAN_DELAY

    def _owner_ended(self, submission: Submitted | None) -> float:
        owner = self._work.begun.get(submission.by or "") if submission and not submission.detached else None
        if owner is None:
            return NEVER
        if death := self._deaths.get(owner.process):
            return death.at
        return self._log.last_alive(owner.process) if self._log.is_gone(owner.process) else NEVER

    def _cancels_of(self, work: str) -> list[Cancelled]:
        submission = self._work.submissions.get(work)
        parent = self._work.begun.get(submission.by or "") if submission and submission.kind == "task" else None
        return [*self._cancels.get(work, ()), *(self._cancelled_from_above.get(parent.work, ()) if parent else ())]

    def _ends_of_clusters(self) -> dict[str, float]:
        """When the last of the script's drivers left each."""
        log, ends = self._log, list[tuple[str, float]]()
        latest: dict[str, int] = {}
        for event in log.of(Joining, Leaving):
            if isinstance(event, Joining) and event.worker_id is None and event.by == DRIVER:
                latest[event.process] = len(ends)
                ends.append((event.cluster, log.last_alive(event.process) if log.is_gone(event.process) else NEVER))
            elif isinstance(event, Leaving) and event.process in latest:
                ends[latest[event.process]] = ends[latest[event.process]][0], event.at
        return dict(sorted(ends))

    def _end_of_script(self) -> float:
        """The launcher of `actors:` kills them when the last has ended, which withdraws nothing that they asked for."""
        if self._is_finished and any(event.kind == "actor" for event in self._log.of(HolderAdded)):
            return max((event.at for event in self._log.of(HolderStatus)), default=NEVER)
        return max(self._cluster_ends.values(), default=NEVER)


def _grouped(pairs: Iterable[tuple[str, E]]) -> dict[str, list[E]]:
    groups = defaultdict(list)
    for key, event in pairs:
        groups[key].append(event)
    return groups


def _first(events: Iterable[JournalEvent] | None) -> float:
    return min((event.at for event in events or ()), default=NEVER)


def _time(event: JournalEvent | None) -> float:
    return event.at if event else NEVER
