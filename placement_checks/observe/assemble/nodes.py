"""Works out which cards each of Ray's nodes has, which nodes died, and whether the run had a Ray of its own.

A slot is a GPU's position among those of a Ray node. The card behind it comes from the mask that the raylet began with.
A worker's own GPU ids cannot tell, as they pass through the worker's mask.
"""

import math

from placement_checks.evidence.model import DeviceId
from placement_checks.observe.assemble.index import JournalIndex
from placement_checks.observe.builders import uuids_behind_slots
from placement_checks.observe.journal.events import HostAdded
from placement_checks.observe.journal.run_events import DaemonDismissed, DaemonStarted, NodeCounted, NodeDied
from placement_checks.observe.journal.work_events import NodeStarted

Slots = tuple[DeviceId | None, ...]
"""The device behind each of a node's GPU slots; None where its id names none."""


def slots_of_nodes(journal: JournalIndex) -> dict[str, Slots]:
    """The slots of each node, by Ray's id for it. Ray may count fewer GPUs than there are slots here."""
    slots: dict[str, Slots] = {}
    for started in journal.of(NodeStarted):
        host = journal.host(started)
        uuids = uuids_behind_slots(host.inventory, started.mask, started.order, len(host.inventory.cards))
        slots[started.node] = tuple(journal.device(host, uuid) if uuid else None for uuid in uuids)
    for added in journal.of(HostAdded):
        if added.node:
            host = journal.hosts[added.described["name"]]
            slots[added.node] = tuple(journal.device(host, uuid) for uuid in host.offered)
    return slots


def cards_of_nodes(journal: JournalIndex) -> dict[str, tuple[DeviceId, ...]]:
    """Gives `Evidence.nodes`. A wrong list would fail correct work, so a node is left out if any slot is in doubt."""
    slots, cards = slots_of_nodes(journal), {}
    for counted in journal.of(NodeCounted):
        devices = tuple(filter(None, slots.get(counted.node, ())[: counted.gpus]))
        if counted.gpus and len(devices) == counted.gpus:
            cards[counted.node] = devices
    return cards


def is_private(journal: JournalIndex) -> bool:
    """Whether the run started its own Ray, and did not join a cluster."""
    return bool(journal.hosts) and not any(event.node for event in journal.of(HostAdded))


def unasked_deaths(journal: JournalIndex) -> dict[str, NodeDied]:
    """By node, the deaths that a driver saw Ray record before Ray's own code had set about ending that node."""
    # A process that starts several nodes tells of all its daemons each time, so the first word is the true one.
    node_of = {event.daemon: event.node for event in reversed(journal.of(DaemonStarted))}
    dismissed = {node_of.get(event.daemon): event.at for event in reversed(journal.of(DaemonDismissed))}
    return {
        event.node: event for event in reversed(journal.of(NodeDied)) if event.at < dismissed.get(event.node, math.inf)
    }
