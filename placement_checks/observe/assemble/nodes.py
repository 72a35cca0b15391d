"""Which cards each of Ray's nodes has. A worker's own ids cannot say, as they pass through the worker's mask."""

from placement_checks.evidence.model import DeviceId
from placement_checks.observe.assemble.log import Log
from placement_checks.observe.events import HostAdded
from placement_checks.observe.run_events import NodeCounted
from placement_checks.observe.work_events import NodeStarted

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
