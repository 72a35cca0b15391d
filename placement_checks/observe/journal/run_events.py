"""The journal's events that vouch for Ray itself: its daemons, its nodes, and what its workers show from outside."""

from typing import Any

from placement_checks.observe.journal.events import JournalEvent, ProcessEvent

DAEMONS = ("raylet", "gcs_server")
"""The names of the processes that Ray cannot do without."""
SAMPLER_PATIENCE = 60.0
"""Seconds for which a worker on a new node waits for the sampler there. It then goes to work unobserved."""


class DaemonStarted(JournalEvent, tag="daemon_started"):
    """A process of a script has started a raylet or a GCS."""

    daemon: str
    name: str
    starter: str
    node: str | None = None


class DaemonDismissed(JournalEvent, tag="daemon_dismissed"):
    """Ray's own code is about to end the daemon, as in `ray.shutdown` or `Cluster.remove_node`."""

    daemon: str


class NodeFound(JournalEvent, tag="node_found"):
    """An existing cluster has this node. A `HostAdded` follows once a sampler runs there, or else a `NodeMissed`."""

    node: str
    name: str


class NodeCounted(JournalEvent, tag="node_counted"):
    """How many GPU slots Ray has on a node."""

    node: str
    gpus: int

    @staticmethod
    def of(node: dict[str, Any]) -> "NodeCounted":
        """`node` is an entry of `ray.nodes()`."""
        return NodeCounted(node=node["NodeID"], gpus=int(node["Resources"].get("GPU", 0)))


class NodeDied(JournalEvent, tag="node_died"):
    """A connected driver finds that Ray has marked a node as dead. Its raylet may yet be shutting down."""

    node: str
    since: float
    """When the driver last found it alive."""


class NodeMissed(JournalEvent, tag="node_missed"):
    """No sampler will run on a node that was found."""

    node: str
    reason: str
    is_harmless: bool
    """It left the cluster while it still held back any worker of the run."""


class WentIdle(ProcessEvent, tag="went_idle"):
    """The sampler saw a worker's title turn from that of its GPU task to that of an idle worker."""

    id: str
