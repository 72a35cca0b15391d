"""Reads what waits in Ray's scheduler, and what each node has free, from the report that Ray keeps for its autoscaler.

The driver's probe reads it through `Tables.queues`, to find work that waits, and above all work that waits although
there is room for it. `claims` builds Ray's books on the same reading.

A raylet counts a request in that report only while it has no resources for it. One that waits for a worker to start or
for a `runtime_env` has them already, and one that waits for an argument is in another queue.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from placement_checks.ray_internals import names
from placement_checks.startup.wrapping import after

Amounts = dict[str, float]
"""How much there is of each resource, by its name."""

_OF_GROUP = re.compile(r"(?P<name>.+)_group_(?:(?P<index>\d+)_)?(?P<group>[0-9a-f]{36})")
GROUP_TOKEN = "bundle"
"""The resource with which Ray ties work to a group."""


class QueuedDemand(NamedTuple):
    """Tasks and actors of one shape in a raylet's queue, or pending placement groups of one shape."""

    bundles: tuple[tuple[tuple[str, float], ...], ...]
    node: str | None = None
    group: str | None = None
    bundle: int | None = None
    strategy: str | None = None
    """A pending group's strategy, such as `PACK`. Tasks and actors have none."""


class BundleResources(NamedTuple):
    """What one placed bundle has reserved, and how much of that no work holds."""

    total: Amounts
    free: Amounts


class NodeResources(NamedTuple):
    """One node's resources."""

    gpus: int
    free: Amounts
    """What is free outside placement groups."""
    bundles: dict[tuple[str, int], BundleResources]
    """By group and index."""
    free_in_groups: dict[str, Amounts]


class QueueLine(NamedTuple):
    """The requests of one shape. If all the counts are 0, they have their resources and wait for a worker."""

    ready: int = 0
    infeasible: int = 0
    backlog: int = 0
    """The tasks that their owners hold back until those in the queue have been served."""
    ids: frozenset[str] = frozenset()
    """Those of the requests that are known by id."""

    @property
    def length(self) -> int:
        return self.ready + self.infeasible + self.backlog


class Queues(NamedTuple):
    """What waits at one moment. All but `lines` is about requests for GPUs, and the room that there is for them."""

    leases: dict[QueuedDemand, int]
    """How many tasks and actors wait for each demand."""
    groups: dict[QueuedDemand, dict[str, int]]
    """The pending groups of each demand, by id, with how often Ray has tried to place them."""
    rooms: dict[str, NodeResources]
    """By node. Empty while nothing waits for a GPU."""
    lines: "dict[QueuedDemand, QueueLine]"
    """All that waits in the cluster, whatever for and whoever's, with no regard to the node that has queued it."""
    short_of: tuple[str, ...] | None = None
    """What `shortage` makes of those lines."""


def on_node_start(callback: Callable[[str], None]) -> None:
    """Report Ray's id for each node that this process starts."""

    def made(_: None, node: Any, *__: Any, connect_only: bool = False, **___: Any) -> None:
        if not connect_only:
            callback(node.node_id)

    names.MAKE_NODE.hook(after, made)


def parsed(report: bytes, job: bytes) -> Queues:
    """The requests for GPUs that are not tied to certain nodes.

    The groups are those of `job`. The tasks and actors are those of all jobs, as a raylet names no jobs.
    """
    usage = names.USAGE_ROW.get().FromString(report)
    leases: dict[QueuedDemand, int] = {}
    for node in usage.batch:
        for demand, count in _leases(node):
            leases[demand] = leases.get(demand, 0) + count
    groups: dict[QueuedDemand, dict[str, int]] = {}
    for row in usage.placement_group_load.placement_group_data:
        if row.creator_job_id == job and row.state == row.PENDING and not _is_confined(row):
            demand = demand_of_group(row)
            if any("GPU" in dict(bundle) for bundle in demand.bundles):
                groups.setdefault(demand, {})[row.placement_group_id.hex()] = row.stats.scheduling_attempt
    nodes = (node for node in usage.batch if not node.is_draining) if leases or groups else ()
    lines = lines_of(usage)
    return Queues(leases, groups, {node.node_id.hex(): room_of(node) for node in nodes}, lines, shortage(usage, lines))


def lines_of(usage: Any) -> dict[QueuedDemand, QueueLine]:
    """Gives `Queues.lines` from the parsed report."""
    lines: dict[QueuedDemand, QueueLine] = {}
    for node in usage.batch:
        for row in node.resource_load_by_shape.resource_demands:
            demand = demand_of(row.shape)
            line = lines.get(demand, QueueLine())
            lines[demand] = QueueLine(
                line.ready + row.num_ready_requests_queued,
                line.infeasible + row.num_infeasible_requests_queued,
                line.backlog + row.backlog_size,
            )
    for row in usage.placement_group_load.placement_group_data:
        demand = demand_of_group(row)
        ids = lines.get(demand, QueueLine()).ids | {row.placement_group_id.hex()}
        lines[demand] = QueueLine(ready=len(ids), ids=ids)
    return lines


def shortage(usage: Any, lines: Mapping[QueuedDemand, QueueLine]) -> tuple[str, ...] | None:
    """What the waiting request for GPUs lacks that is nearest to fitting, or None if no such request waits."""
    lacks = [
        _lacking(usage, demand)
        for demand, line in lines.items()
        if line.length and any("GPU" in dict(bundle) for bundle in demand.bundles)
    ]
    return min(lacks, key=lambda lack: ("GPU" in lack, len(lack), lack), default=None)


def _lacking(usage: Any, demand: QueuedDemand) -> tuple[str, ...]:
    """The resources of which the cluster has too little free for all bundles, or every node for one of them."""
    suffix = f"_group_{demand.group}" if demand.group else ""
    asked: Amounts = {}
    for bundle in demand.bundles:
        for name, amount in bundle:
            asked[name] = asked.get(name, 0) + amount
    free = [{name: node.resources_available.get(name + suffix, 0.0) for name in asked} for node in usage.batch]
    lacking = {name for name, amount in asked.items() if round(sum(room[name] for room in free) - amount, 4) < 0}
    for bundle in set(demand.bundles):
        on_nodes = ({name for name, amount in bundle if round(room[name] - amount, 4) < 0} for room in free)
        lacking |= min(on_nodes, key=lambda names: ("GPU" in names, len(names)), default=set())
    return tuple(sorted(lacking))


def placed_gpus(usage: Any) -> dict[str, list[float]]:
    """For each placed group, by its id, the GPUs of each bundle that has any."""
    gpus: dict[str, list[float]] = {}
    for node in usage.batch:
        for key, total in node.resources_total.items():
            name, group, index = split_name(key) if key.startswith("GPU_") else (key, None, None)
            if name == "GPU" and group and index is not None:
                gpus.setdefault(group, []).append(round(total, 4))
    return gpus


def demand_of(resources: Mapping[str, float]) -> QueuedDemand:
    """The shape of a task or an actor that asks for these resources, as Ray has renamed them for its group."""
    amounts, group, bundle = {}, None, None
    for key, amount in resources.items():
        name, in_group, index = split_name(key)
        amounts[name] = amount
        group = in_group or group
        bundle = bundle if index is None else index
    if group:
        amounts.pop(GROUP_TOKEN, None)
    return QueuedDemand((_shape(amounts),), None, group, bundle)


def demand_of_group(row: Any) -> QueuedDemand:
    """The shape of the placement group in this row of Ray's table."""
    shapes = tuple(_shape(bundle.unit_resources) for bundle in row.bundles)
    return QueuedDemand(shapes, strategy=enum_name(row, "strategy"))


def enum_name(row: Any, field: str) -> str:
    """The name of the value that an enumerated field of a protobuf message has."""
    return str(row.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number[getattr(row, field)].name)


def node_of(address: Any) -> str:
    """The id of the node in a worker's address."""
    return str((address.node_id if hasattr(address, "node_id") else address.raylet_id).hex())


def _leases(node: Any) -> Iterator[tuple[QueuedDemand, int]]:
    """Each demand for GPUs in one raylet's queue, with its count."""
    for row in node.resource_load_by_shape.resource_demands:
        has_labels = any(selector.ListFields() for selector in getattr(row, "label_selectors", ()))
        if not row.num_ready_requests_queued or has_labels:
            continue
        demand = demand_of(row.shape)
        if "GPU" in dict(demand.bundles[0]):
            yield demand._replace(node=node.node_id.hex()), row.num_ready_requests_queued


def _is_confined(group: Any) -> bool:
    """Whether labels or a topology limit the nodes on which the group may be placed."""
    labels = (getattr(bundle, "label_selector", None) for bundle in group.bundles)
    return bool(any(labels) or getattr(group, "topology_strategy", None))


def room_of(node: Any) -> NodeResources:
    """What a node has, from its entry in the report."""
    free: dict[str | None, Amounts] = {None: {}}
    bundles: dict[tuple[str, int], BundleResources] = {}
    for key, total in node.resources_total.items():
        name, group, index = split_name(key)
        left = round(node.resources_available.get(key, 0.0), 4)
        if group is None or index is None:
            free.setdefault(group, {})[name] = left
        else:
            bundle = bundles.setdefault((group, index), BundleResources({}, {}))
            bundle.total[name], bundle.free[name] = round(total, 4), left
    return NodeResources(
        gpus=int(node.resources_total.get("GPU", 0)),
        free=free[None],
        bundles=bundles,
        free_in_groups={group: amounts for group, amounts in free.items() if group},
    )


def gpu_figures(node: Any) -> dict[str, float]:
    """What a node in the report has free of its GPUs, and of those of each bundle, under Ray's names for them."""
    return {name: node.resources_available.get(name, 0.0) for name in node.resources_total if name.startswith("GPU")}


def split_name(resource: str) -> tuple[str, str | None, int | None]:
    """The plain name, the group and the bundle of a resource, which Ray renames within a group: `GPU_group_0_<id>`."""
    if match := _OF_GROUP.fullmatch(resource):
        name, index = match["name"], match["index"]
        return name, match["group"], None if index is None else int(index)
    return resource, None, None


def _shape(amounts: Mapping[str, float]) -> tuple[tuple[str, float], ...]:
    return tuple(sorted((name, round(amount, 4)) for name, amount in amounts.items() if amount))
