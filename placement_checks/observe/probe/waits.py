"""Follows Ray's queues from look to look, and tells of requests that stay there while some node has GPUs free."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from placement_checks.evidence.model import LONG_WAIT
from placement_checks.observe.journal.work_events import Waited
from placement_checks.ray_internals.queues import Amounts, BundleResources, NodeResources, QueuedDemand, Queues

_FEWEST_LOOKS = 5
"""So that a driver that was itself held up does not take two looks for a long wait."""


@dataclass
class _OpenWait:
    since: float
    rooms: dict[str, NodeResources]
    """The least that each node had free."""
    count: int
    tries: dict[str, int]
    """For each group that was there at every look, how often Ray had tried it at the first."""
    looks: int = 0


class Waits:
    def __init__(self) -> None:
        self._waits: dict[QueuedDemand, _OpenWait] = {}
        self._told: dict[QueuedDemand, tuple[object, float, float]] = {}
        """What was last told, when that first was, and when last."""

    def look(self, queues: Queues, at: float) -> Iterator[Waited]:
        counts = queues.leases | {demand: len(tries) for demand, tries in queues.groups.items()}
        before, self._waits = self._waits, {}
        self._told = {demand: told for demand, told in self._told.items() if demand in counts}
        for demand, count in counts.items():
            tries = queues.groups.get(demand, {})
            if wait := before.get(demand):
                wait.rooms = {node: _least(it, queues.rooms[node]) for node, it in _both(wait.rooms, queues.rooms)}
                wait.tries = dict(_both(wait.tries, tries))
                wait.count = min(wait.count, count)
            if not (wait and _has_room(demand, wait.rooms) and bool(wait.tries) == bool(tries)):
                wait = _OpenWait(at, queues.rooms, count, tries)
            wait.looks += 1
            if at - wait.since < LONG_WAIT or wait.looks < _FEWEST_LOOKS:
                self._waits[demand] = wait
            elif (tried := [it for it in wait.tries if tries[it] > wait.tries[it]]) or not tries:
                yield from self._news(demand, _event(demand, wait, tried, at))

    def _news(self, demand: QueuedDemand, event: Waited) -> Iterator[Waited]:
        """What does not change is told ever more rarely, as trials may wait for days beside scraps of cards."""
        facts = event.nodes, event.count, event.pending
        told, first, last = self._told.get(demand, (None, 0, 0))
        if facts != told or event.at - last >= last - first:
            self._told[demand] = facts, first if facts == told else event.at, event.at
            yield event


def _both(one: dict[Any, Any], other: dict[Any, Any]) -> Iterator[tuple[Any, Any]]:
    return ((key, value) for key, value in one.items() if key in other)


def _lesser(one: Amounts, other: Amounts) -> Amounts:
    return {name: min(amount, other[name]) for name, amount in _both(one, other)}


def _least(one: NodeResources, other: NodeResources) -> NodeResources:
    return NodeResources(
        gpus=one.gpus,
        free=_lesser(one.free, other.free),
        bundles={
            place: BundleResources(it.total, _lesser(it.free, other.bundles[place].free))
            for place, it in _both(one.bundles, other.bundles)
        },
        free_in_groups={
            group: _lesser(it, other.free_in_groups[group])
            for group, it in _both(one.free_in_groups, other.free_in_groups)
        },
    )


def _free(demand: QueuedDemand, room: NodeResources) -> Amounts:
    return room.free_in_groups.get(demand.group, {}) if demand.group else room.free


def _has_room(demand: QueuedDemand, rooms: dict[str, NodeResources]) -> bool:
    """By the nodes' sums, which is the most that can be true of their cards."""
    return all(
        any(all(_free(demand, room).get(name, 0) >= amount for name, amount in bundle) for room in rooms.values())
        for bundle in demand.bundles
    )


def _event(demand: QueuedDemand, wait: _OpenWait, pending: list[str], at: float) -> Waited:
    asked = sorted({name for bundle in demand.bundles for name, _ in bundle})

    def of_interest(amounts: Amounts) -> Amounts:
        return {name: amounts[name] for name in asked if name in amounts}

    nodes = [
        {
            "node": node,
            "gpus": room.gpus,
            "free": of_interest(_free(demand, room)),
            "bundles": [
                {"group": group, "index": index, "total": of_interest(it.total), "free": of_interest(it.free)}
                for (group, index), it in sorted(room.bundles.items())
                if demand.group in (None, group)
            ],
        }
        for node, room in sorted(wait.rooms.items())
        if any(of_interest(_free(demand, room)).values())
    ]
    return Waited(
        at=at,
        since=wait.since,
        bundles=[dict(bundle) for bundle in demand.bundles],
        count=len(pending) or wait.count,
        queued_on=demand.node,
        inside=demand.group,
        bundle=demand.bundle,
        strategy=demand.strategy,
        pending=pending,
        nodes=nodes,
    )
