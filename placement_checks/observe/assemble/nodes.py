"""Ray's nodes: which of them died, and which cards each has.

A worker's own ids cannot tell the cards, as they pass through the worker's mask.
"""

import math

from placement_checks.evidence.model import DeviceId
from placement_checks.observe.assemble.log import Log
from placement_checks.observe.journal.events import HostAdded
from placement_checks.observe.journal.run_events import DaemonDismissed, DaemonStarted, NodeCounted, NodeDied
from placement_checks.observe.journal.work_events import NodeStarted

Slots = tuple[DeviceId | None, ...]
"""The device behind each of a node's GPU slots; None where its id names none."""


def slots_of_nodes(log: Log) -> dict[str, Slots]:
    """By the mask that each raylet began with. Ray may count fewer GPUs than that names."""
    slots: dict[str, Slots] = {}
    for started in log.of(NodeStarted):
        host = log.host(started)
        numbers = map(str, range(len(host.inventory.cards)))
        ray_ids = numbers if started.mask is None else started.mask.split(",")
        slots[started.node] = tuple(next(iter(log.named_by(host, ray_id, started.order)), None) for ray_id in ray_ids)
    for added in log.of(HostAdded):
        if added.node:
            host = log.hosts[added.described["name"]]
            slots[added.node] = tuple(log.device(host, uuid) for uuid in host.offered)
    return slots


def cards_of_nodes(log: Log) -> dict[str, tuple[DeviceId, ...]]:
    """`Evidence.nodes`. A wrong list would fail correct work, so a node is left out if any slot of its is in doubt."""
    slots, cards = slots_of_nodes(log), {}
    for counted in log.of(NodeCounted):
        devices = tuple(filter(None, slots.get(counted.node, ())[: counted.gpus]))
        if counted.gpus and len(devices) == counted.gpus:
            cards[counted.node] = devices
    return cards


def is_private(log: Log) -> bool:
    """Whether the run started its own Ray, and did not join a cluster."""
    return bool(log.hosts) and not any(event.node for event in log.of(HostAdded))


def unasked_deaths(log: Log) -> dict[str, NodeDied]:
    """By node, those that Ray marked as dead under a driver, although its own code had not set about ending them."""
    # A process that starts several nodes tells of all its daemons each time, so the first word is the true one.
    node_of = {event.daemon: event.node for event in reversed(log.of(DaemonStarted))}
    dismissed = {node_of.get(event.daemon): event.at for event in reversed(log.of(DaemonDismissed))}
    return {event.node: event for event in reversed(log.of(NodeDied)) if event.at < dismissed.get(event.node, math.inf)}
