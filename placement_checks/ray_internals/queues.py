"""Reads what waits in Ray's scheduler, and what each node has free, from the report that Ray keeps for its autoscaler.

The driver's probe reads it through `Tables.queues`, to find work that waits although there is room for it.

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
_TOKEN = "bundle"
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
    """The bundles that have GPUs, by group and index."""
    free_in_groups: dict[str, Amounts]


class Queues(NamedTuple):
    """All that waits for a GPU at one moment, and the room that there is for it."""

    leases: dict[QueuedDemand, int]
    """How many tasks and actors wait for each demand."""
    groups: dict[QueuedDemand, dict[str, int]]
    """The pending groups of each demand, by id, with how often Ray has tried to place them."""
    rooms: dict[str, NodeResources]
    """By node. Empty while nothing waits for a GPU."""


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
            shapes = tuple(_shape(bundle.unit_resources) for bundle in row.bundles)
            demand = QueuedDemand(shapes, strategy=enum_name(row, "strategy"))
            if any("GPU" in dict(bundle) for bundle in demand.bundles):
                groups.setdefault(demand, {})[row.placement_group_id.hex()] = row.stats.scheduling_attempt
    nodes = (node for node in usage.batch if not node.is_draining) if leases or groups else ()
    return Queues(leases, groups, {node.node_id.hex(): _room(node) for node in nodes})


def enum_name(row: Any, field: str) -> str:
    """The name of the value that an enumerated field of a protobuf message has."""
    return str(row.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number[getattr(row, field)].name)


def _leases(node: Any) -> Iterator[tuple[QueuedDemand, int]]:
    """Each demand for GPUs in one raylet's queue, with its count."""
    for row in node.resource_load_by_shape.resource_demands:
        has_labels = any(selector.ListFields() for selector in getattr(row, "label_selectors", ()))
        if not row.num_ready_requests_queued or has_labels:
            continue
        amounts, group, bundle = {}, None, None
        for key, amount in row.shape.items():
            name, in_group, index = _split(key)
            amounts[name] = amount
            group = in_group or group
            bundle = bundle if index is None else index
        if group:
            amounts.pop(_TOKEN, None)
        if amounts.get("GPU"):
            yield QueuedDemand((_shape(amounts),), node.node_id.hex(), group, bundle), row.num_ready_requests_queued


def _is_confined(group: Any) -> bool:
    """Whether labels or a topology limit the nodes on which the group may be placed."""
    labels = (getattr(bundle, "label_selector", None) for bundle in group.bundles)
    return bool(any(labels) or getattr(group, "topology_strategy", None))


def _room(node: Any) -> NodeResources:
    free: dict[str | None, Amounts] = {None: {}}
    bundles: dict[tuple[str, int], BundleResources] = {}
    for key, total in node.resources_total.items():
        name, group, index = _split(key)
        left = round(node.resources_available.get(key, 0.0), 4)
        if group is None or index is None:
            free.setdefault(group, {})[name] = left
        else:
            bundle = bundles.setdefault((group, index), BundleResources({}, {}))
            bundle.total[name], bundle.free[name] = round(total, 4), left
    return NodeResources(
        gpus=int(node.resources_total.get("GPU", 0)),
        free=free[None],
        bundles={place: bundle for place, bundle in bundles.items() if bundle.total.get("GPU")},
        free_in_groups={group: amounts for group, amounts in free.items() if group},
    )


def _split(resource: str) -> tuple[str, str | None, int | None]:
    """The plain name, the group and the bundle of a resource, which Ray renames within a group: `GPU_group_0_<id>`."""
    if match := _OF_GROUP.fullmatch(resource):
        name, index = match["name"], match["index"]
        return name, match["group"], None if index is None else int(index)
    return resource, None, None


def _shape(amounts: Mapping[str, float]) -> tuple[tuple[str, float], ...]:
    return tuple(sorted((name, round(amount, 4)) for name, amount in amounts.items() if amount))
