"""The journal's events that vouch for Ray itself: its daemons, its nodes, and what its workers show from outside.

From them, assembly tells whether Ray lasted to the end of the run, and whether every node was observed. A *relay* is a
thread, in the driver or the companion, that follows one node of an existing cluster. The companion is a second Ray
driver, which prepares the cluster for a script.
"""

from typing import Any

from placement_checks.observe.journal.events import JournalEvent, ProcessEvent

NEW_SAMPLER_TIMEOUT = 60.0
"""Seconds for which a worker on a new node waits for the sampler there. It then goes to work unobserved."""


class DaemonStarted(JournalEvent, tag="daemon_started"):
    """The probe in a script's process writes this when that process has started a raylet or a GCS."""

    daemon: str
    name: str
    starter: str
    node: str | None = None


class DaemonDismissed(JournalEvent, tag="daemon_dismissed"):
    """The probe writes this before Ray's own code ends a daemon, as in `ray.shutdown` or `Cluster.remove_node`."""

    daemon: str


class NodeFound(JournalEvent, tag="node_found"):
    """A relay writes this as it begins. A `HostAdded` follows once a sampler runs there, or else a `NodeMissed`."""

    node: str
    name: str


class NodeCounted(JournalEvent, tag="node_counted"):
    """How many GPU slots Ray has on a node. Drivers and relays write it when they first see the node."""

    node: str
    gpus: int

    @staticmethod
    def of(node: dict[str, Any]) -> "NodeCounted":
        """Returns the event for an entry of `ray.nodes()`."""
        return NodeCounted(node=node["NodeID"], gpus=int(node["Resources"].get("GPU", 0)))


class NodeDied(JournalEvent, tag="node_died"):
    """A driver's probe writes this when Ray has marked a node as dead. Its raylet may yet be shutting down."""

    node: str
    since: float
    """When the driver last found it alive."""


class NodeMissed(JournalEvent, tag="node_missed"):
    """A relay writes this when it gives up on a node that was found, before any sampler has run there."""

    node: str
    reason: str
    is_harmless: bool
    """It left the cluster while it still held back any worker of the run."""


class WentIdle(ProcessEvent, tag="went_idle"):
    """The sampler writes this when a worker's title turns from that of its GPU task, `id`, to that of an idle one."""

    id: str
