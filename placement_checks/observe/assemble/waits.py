"""The long waits in Ray's queues, with the work of the run that they may be of."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence

from placement_checks.attribution.model import WHOLE
from placement_checks.evidence.model import Assignment, BundleRoom, DeviceId, NodeRoom, Wait, Waiter
from placement_checks.observe.assemble.endings import Endings
from placement_checks.observe.assemble.log import Log
from placement_checks.observe.assemble.nodes import slots_of_nodes
from placement_checks.observe.assemble.work import WorkIndex
from placement_checks.observe.builders import role_of
from placement_checks.observe.journal.events import BecameDriver, HostAdded
from placement_checks.observe.journal.work_events import (
    ActorDied,
    Cancelled,
    GroupAsked,
    HolderActor,
    HolderAdded,
    Killed,
    Submitted,
    Waited,
)

_MOST_WAITERS = 64


def waits_of(log: Log, work: WorkIndex, endings: Endings, assignments: Sequence[Assignment]) -> Iterator[Wait]:
    if not (events := log.of(Waited)):
        return
    waiting, cards = _Waiting(log, work, endings, assignments), _Cards(log, assignments)
    names = {event.group: event.name for event in log.of(GroupAsked) if event.by}
    of_tune = {event.group for event in log.of(GroupAsked) if not event.bundles}
    for event in events:
        asked = [] if event.strategy else waiting.during(event)
        waiters = [Waiter(name=waiting.name(it), kind=it.kind) for it in asked]
        waiters += (
            Waiter(name="", kind="trial") if it in of_tune else Waiter(name=names.get(it) or it[:8], kind="group")
            for it in event.pending[:_MOST_WAITERS]
        )
        if waiters:  # or else the request is another job's
            yield Wait(
                start=event.since,
                end=event.at,
                bundles=tuple(event.bundles),
                count=event.count,
                waiters=tuple(waiters),
                strategy=event.strategy,
                queued_on=event.queued_on,
                group=event.inside,
                bundle=event.bundle,
                is_confined=any(it.is_confined for it in asked),
                with_index=tuple(waiting.with_index(event)),
                nodes=tuple(
                    NodeRoom(
                        node=it["node"],
                        devices=tuple(cards.of(it["node"], it["gpus"])),
                        free=it["free"],
                        bundles=tuple(BundleRoom(**bundle) for bundle in it["bundles"]),
                    )
                    for it in event.nodes
                ),
            )


class _Waiting:
    """The run's tasks and actors that ask for GPUs."""

    def __init__(self, log: Log, work: WorkIndex, endings: Endings, assignments: Sequence[Assignment]) -> None:
        self._work, self._endings = work, endings
        self._by_id = {it.id: it for it in assignments}
        self._queues: dict[tuple[object, ...], deque[Submitted]] = defaultdict(deque)
        self._with_index: dict[str | None, list[Assignment]] = defaultdict(list)
        for it in sorted(work.submissions.values(), key=lambda it: it.at):
            if it.resources:
                units = round(it.resources.get("GPU", 0) * WHOLE)
                self._queues[it.group, it.bundle, units, it.is_confined].append(it)
                if it.group and it.bundle is not None:
                    self._with_index[it.group] += self._runs(it)
        names = {event.holder: event.name for event in log.of(HolderAdded)}
        self._names = {it.work: names[it.holder] for it in log.of(HolderActor, Submitted) if it.holder in names}
        ends = [*log.of(Cancelled, ActorDied), *(it for it in log.of(Killed) if not it.may_restart)]
        self._ended = {event.work: event.at for event in sorted(ends, key=lambda it: -it.at)}

    def name(self, asked: Submitted) -> str:
        return self._names.get(asked.work) or role_of(asked.function)

    def during(self, event: Waited) -> list[Submitted]:
        """The first few of its shape that had no worker throughout, the confined first. Events come in order."""
        shape = event.inside, event.bundle, round(event.bundles[0]["GPU"] * WHOLE)
        found: list[Submitted] = []
        for is_confined in (True, False):
            queue, passed = self._queues[(*shape, is_confined)], list[Submitted]()
            while queue and queue[0].at <= event.since and len(found) < _MOST_WAITERS:
                if not self._is_over(asked := queue.popleft(), event.at):  # so a long backlog is gone through once
                    passed.append(asked)
                    found += [asked] * self._has_no_worker(asked, event)
            queue.extendleft(reversed(passed))
        return found

    def with_index(self, event: Waited) -> Iterator[str]:
        return (it.id for it in self._with_index[event.inside] if it.start <= event.at <= it.end)

    def _is_over(self, asked: Submitted, at: float) -> bool:
        last = self._runs(asked)[-1:] if asked.kind == "task" else []
        has_run = any(it.start <= at and self._endings.attempt(it).ending != "failed" for it in last)
        return has_run or self._ended.get(asked.work, at) < at

    def _runs(self, asked: Submitted) -> list[Assignment]:
        return [self._by_id[run.id] for run in self._work.runs.get(asked.work, ())]

    def _has_no_worker(self, asked: Submitted, event: Waited) -> bool:
        """It has had none, or it may be waiting for a restart or a retry."""
        if not (begun := [it for it in self._runs(asked) if it.start <= event.at]):
            return True
        last = begun[-1]
        return last.end < event.at and (asked.kind == "actor" or self._endings.attempt(last).ending == "failed")


class _Cards:
    """The device behind each of a node's GPU slots."""

    def __init__(self, log: Log, assignments: Sequence[Assignment]) -> None:
        def offered(event: BecameDriver) -> tuple[DeviceId, ...]:
            return tuple(log.device(log.host(event), uuid) for uuid in log.host(event).offered)

        self._seen = {
            (it.node, it.slots[0]): it.assigned[0]
            for it in assignments
            if len(it.slots) == len(it.assigned) == 1 and it.runtime_env_mask is None
        }
        self._of_node = slots_of_nodes(log)
        # In older journals, the head of a script's `nodes` has no event of its own.
        has_joined = any(event.node for event in log.of(HostAdded))
        self._of_head = () if has_joined else next(map(offered, log.of(BecameDriver)), ())

    def of(self, node: str, gpus: int) -> Iterator[DeviceId | None]:
        listed = self._of_node.get(node, self._of_head)
        for slot in range(gpus):
            yield self._seen.get((node, slot), listed[slot] if slot < len(listed) else None)
