"""What waits in Ray's scheduler and what each node has free, from the report that the autoscaler reads.

A raylet counts a request there only while it has no resources for it. One that waits for a worker to start or for a
`runtime_env` has them already, and one that waits for an argument is in another queue.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from placement_checks.ray_internals import names
from placement_checks.startup.wrapping import after

Amounts = dict[str, float]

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
    """Only groups have one."""


class BundleResources(NamedTuple):
    total: Amounts
    free: Amounts


class NodeResources(NamedTuple):
    """One node's resources."""

    gpus: int
    free: Amounts
    """Outside placement groups."""
    bundles: dict[tuple[str, int], BundleResources]
    """Those with GPUs, by group and index."""
    free_in_groups: dict[str, Amounts]


class Queues(NamedTuple):
    leases: dict[QueuedDemand, int]
    groups: dict[QueuedDemand, dict[str, int]]
    """How often Ray has tried to place each."""
    rooms: dict[str, NodeResources]
    """By node. Empty while nothing waits for a GPU."""


def on_node_start(callback: Callable[[str], None]) -> None:
    """Report Ray's id for each node that this process starts."""

    def made(_: None, node: Any, *__: Any, connect_only: bool = False, **___: Any) -> None:
        if not connect_only:
            callback(node.node_id)

    names.MAKE_NODE.hook(after, made)


def parsed(report: bytes, job: bytes) -> Queues:
    """The requests for GPUs that any node may serve. The groups are this job's, but a raylet names no jobs."""
    usage = names.USAGE_ROW.get().FromString(report)
    leases: dict[QueuedDemand, int] = {}
    for node in usage.batch:
        for demand, count in _leases(node):
            leases[demand] = leases.get(demand, 0) + count
    groups: dict[QueuedDemand, dict[str, int]] = {}
    for row in usage.placement_group_load.placement_group_data:
        if row.creator_job_id == job and row.state == row.PENDING and not _is_confined(row):
            strategy = row.DESCRIPTOR.fields_by_name["strategy"].enum_type.values_by_number[row.strategy].name
            demand = QueuedDemand(tuple(_shape(it.unit_resources) for it in row.bundles), strategy=strategy)
            if any("GPU" in dict(bundle) for bundle in demand.bundles):
                groups.setdefault(demand, {})[row.placement_group_id.hex()] = row.stats.scheduling_attempt
    nodes = (node for node in usage.batch if not node.is_draining) if leases or groups else ()
    return Queues(leases, groups, {node.node_id.hex(): _room(node) for node in nodes})


def _leases(node: Any) -> Iterator[tuple[QueuedDemand, int]]:
    for row in node.resource_load_by_shape.resource_demands:
        has_labels = any(selector.ListFields() for selector in getattr(row, "label_selectors", ()))
        if not row.num_ready_requests_queued or has_labels:
            continue
        amounts, group, bundle = {}, None, None
        for key, amount in row.shape.items():
            name, in_group, index = _split(key)
            amounts[name], group, bundle = amount, in_group or group, bundle if index is None else index
        if group:
            amounts.pop(_TOKEN, None)
        if amounts.get("GPU"):
            yield QueuedDemand((_shape(amounts),), node.node_id.hex(), group, bundle), row.num_ready_requests_queued


def _is_confined(group: Any) -> bool:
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
    """Its plain name, its group and its bundle."""
    if match := _OF_GROUP.fullmatch(resource):
        name, index = match["name"], match["index"]
        return name, match["group"], None if index is None else int(index)
    return resource, None, None


def _shape(amounts: Mapping[str, float]) -> tuple[tuple[str, float], ...]:
    return tuple(sorted((name, round(amount, 4)) for name, amount in amounts.items() if amount))
