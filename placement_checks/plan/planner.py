"""Says, without Ray, whether requests can be placed, how many run at once, and what limits that."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from placement_checks.plan import packing
from placement_checks.plan.packing import WHOLE, Budget, Bundle, Holder, Peak, Room, to_units

ObstacleKind = Literal[
    "too_many_gpus", "fractions_do_not_pack", "fraction_above_one", "missing_accelerator_type", "missing_resource"
]

_ACCELERATOR_TYPE = "accelerator_type:"
_JUDGED_ONLY_WHERE_STATED = ("memory", "object_store_memory")  # Ray fills these in from the machine
_UNLIMITED = 10**30
_SEARCH_STEPS = 20_000


@dataclass(frozen=True)
class Node:
    """One Ray node. `resources` holds all but the GPUs, under Ray's names; a quantity may be `math.inf`."""

    gpus: int
    resources: Mapping[str, float]


@dataclass(frozen=True)
class Demand:
    """`count` holders, each of which needs all these bundles at once, on any nodes."""

    label: str
    bundles: tuple[Mapping[str, float], ...]
    count: int


@dataclass(frozen=True)
class Obstacle:
    """A proof that the holders called `label` would wait for ever."""

    label: str
    kind: ObstacleKind
    message: str


@dataclass(frozen=True)
class Plan:
    """The figures leave out the demands that cannot be placed even alone."""

    demands: tuple[Demand, ...]
    obstacles: tuple[Obstacle, ...]
    at_once: int
    """The most holders that can run at once, in the best mix and arrangement; Ray may reach fewer."""
    limited_by: str
    """A resource's name, "max_concurrent_trials", or "nothing" when all run at once."""
    stranded_gpus: float
    """The GPU share that is free at that peak while holders wait for resources."""
    cpus_at_once: float
    """CPUs, summed over the nodes, that suffice for any mix of holders that the GPUs admit at once."""
    warnings: tuple[str, ...]
    at_once_is_exact: bool = True
    """False if the search gave up, so that `at_once` is only the most that it found."""


def plan(
    demands: Iterable[Demand], nodes: Iterable[Node], *, all_at_once: bool = False, max_concurrent: int | None = None
) -> Plan:
    """Holders may take turns, as trials do, unless `all_at_once`. Doubt gives a warning, never an obstacle."""
    demands = tuple(demands)
    wanted = [demand for demand in demands if demand.count > 0]
    cluster = _Cluster(tuple(nodes), wanted)
    warnings = [warning for demand in wanted for warning in _precision_warnings(demand)]
    blocked: list[tuple[Obstacle, str]] = []
    placeable = []
    for demand in wanted:
        found = _uneven_bundle(demand) or cluster.obstacle([_one_of(demand)], warnings)
        found = found or cluster.order_obstacle(demand, warnings)
        if found:
            blocked.append(found)
        else:
            placeable.append(demand)

    total = sum(demand.count for demand in placeable)
    if all_at_once and total > 1:
        if found := cluster.obstacle(placeable, warnings):
            blocked.append(found)
        else:
            warnings += cluster.order_warnings(placeable)

    limit = min(total, max_concurrent or total)  # to Tune, 0 means no limit
    peak = cluster.peak(placeable, cluster.scarce, limit)
    if not peak.proven:
        warnings.append(f"At least {peak.size} holders can run at once; there are too many mixes to rule out more.")
    stranded = 0
    if peak.size < limit:
        limited_by = cluster.bottleneck(placeable, peak.size, limit)
        stranded = cluster.gpus * WHOLE - sum(b.gpu * count for b, count in packing.bundles_of(peak.mix).items())
    elif limit < total:
        limited_by = "max_concurrent_trials"
    else:
        limited_by = blocked[0][1] if blocked else "nothing"
    return Plan(
        demands=demands,
        obstacles=tuple(obstacle for obstacle, _ in blocked),
        at_once=peak.size,
        limited_by=limited_by,
        stranded_gpus=stranded / WHOLE,
        cpus_at_once=_cpus_at_once(placeable, cluster, limit) / WHOLE,
        warnings=tuple(dict.fromkeys(warnings)),
        at_once_is_exact=peak.proven,
    )


class _Cluster:
    """The nodes, and the questions put to them. Leaving resources out of a question shows which one is to blame."""

    def __init__(self, nodes: Sequence[Node], demands: Sequence[Demand]) -> None:
        self._nodes = nodes
        self._share_lists = {_shares(demand) for demand in demands}
        self._budget = Budget(2 * _SEARCH_STEPS)
        self._rooms: dict[tuple[str, ...], Counter[Room]] = {}
        self.gpus = sum(node.gpus for node in nodes)
        names = {name for demand in demands for bundle in demand.bundles for name in bundle} - {"GPU"}
        # A resource of which every node has enough for all demands together cannot matter.
        self.scarce = tuple(
            name
            for name in sorted(names, key=lambda name: (not name.startswith(_ACCELERATOR_TYPE), name != "CPU", name))
            if min((_supply(node, name) for node in nodes), default=0) < _asked(demands, name)
        )

    def obstacle(self, demands: Sequence[Demand], warnings: list[str]) -> tuple[Obstacle, str] | None:
        """Why these demands can never be placed together, and the resource at fault."""
        label = ", ".join(demand.label for demand in demands)
        verdict = self._fits(demands, self.scarce)
        if verdict is None:
            warnings.append(f"{label}: there are too many arrangements to tell whether the bundles fit.")
        if verdict is not False:
            return None
        absent = (name for name in self.scarce if _asked(demands, name) and not self._total(name))
        resource = next((name for name in absent if name.startswith(_ACCELERATOR_TYPE)), None)
        resource = resource or next(
            name for name, names in self._stages() if names == self.scarce or self._fits(demands, names) is False
        )
        kind, reason = self._gpu_shortage(demands) if resource == "GPU" else self._shortage(demands, resource)
        holders = sum(demand.count for demand in demands)
        subject = f"{label} needs" if holders == 1 else f"Together, {label} ({holders} holders) need"
        return Obstacle(label, kind, f"{subject} {reason}."), resource

    def order_obstacle(self, demand: Demand, warnings: list[str]) -> tuple[Obstacle, str] | None:
        """For bundles that fit in some arrangement, but not in the one that Ray makes."""
        if self._fits_in_order([_one_of(demand)]):
            return None
        shares = ", ".join(_number(gpu) for gpu in _shares(demand) if gpu)
        reason = (
            f"{demand.label} needs GPU shares of {shares}, which do not pack onto {_gpus(self.gpus * WHOLE)} in that "
            "order: Ray gives each bundle in turn the fullest card that has room, so list them card by card"
        )
        # Another holder's fraction changes which card is fullest, and several nodes change who meets whom.
        spare = self.gpus * WHOLE - sum(_shares(demand))
        may_be_nudged = any(
            sum(other) <= spare and any(share % WHOLE for share in other)
            for other in self._share_lists - {_shares(demand)}
        )
        if may_be_nudged or len(self._nodes) > 1:
            warnings.append(f"{reason}, or it may never start.")
            return None
        return Obstacle(demand.label, "fractions_do_not_pack", f"{reason}."), "GPU"

    def order_warnings(self, demands: Sequence[Demand]) -> list[str]:
        """Never an obstacle: Ray does not promise to place separate holders in the order of their creation."""
        if self._fits_in_order(demands):
            return []
        return [
            f"{', '.join(demand.label for demand in demands)} do not pack onto {_gpus(self.gpus * WHOLE)} in that "
            "order: Ray gives each in turn the fullest card that has room, so some may never start."
        ]

    def peak(self, demands: Sequence[Demand], names: tuple[str, ...], limit: int) -> Peak:
        if not self._nodes:
            return Peak({}, proven=True)
        return packing.most_at_once(_mix(demands, names), self._idle(names), limit, Budget(_SEARCH_STEPS))

    def bottleneck(self, demands: Sequence[Demand], at_once: int, limit: int) -> str:
        return next(
            name
            for name, names in self._stages()
            if names == self.scarce or self.peak(demands, names, min(limit, at_once + 1)).size <= at_once
        )

    def _stages(self) -> list[tuple[str, tuple[str, ...]]]:
        """GPUs alone, then with one more resource each time; paired with the name of the one just added."""
        return [(name, self.scarce[:index]) for index, name in enumerate(("GPU", *self.scarce))]

    def _idle(self, names: tuple[str, ...]) -> Counter[Room]:
        if names not in self._rooms:
            self._rooms[names] = Counter(
                Room.idle(node.gpus, tuple(_supply(node, name) for name in names)) for node in self._nodes
            )
        return self._rooms[names]

    def _fits(self, demands: Sequence[Demand], names: tuple[str, ...]) -> bool | None:
        # One hard demand must not leave the later ones without any search.
        self._budget.steps = max(self._budget.steps, _SEARCH_STEPS // 50)
        return packing.fits(packing.bundles_of(_mix(demands, names)), self._idle(names), self._budget)

    def _fits_in_order(self, demands: Sequence[Demand]) -> bool:
        runs: list[tuple[int, int]] = []
        for demand in demands:
            shares = [share for share in _shares(demand) if share]
            if len(set(shares)) == 1:
                runs.append((shares[0], len(shares) * demand.count))
            else:
                runs += [(share, 1) for share in shares] * demand.count
        return packing.fits_in_order(runs, self.gpus)

    def _total(self, name: str) -> int:
        return sum(_supply(node, name) for node in self._nodes)

    def _gpu_shortage(self, demands: Sequence[Demand]) -> tuple[ObstacleKind, str]:
        asked = _asked(demands, "GPU")
        if asked > self.gpus * WHOLE:
            return "too_many_gpus", f"{_gpus(asked)}, but the cluster has {self.gpus}"
        sizes = Counter({b.gpu: count for b, count in packing.bundles_of(_mix(demands, ())).items() if b.gpu})
        widest = max(node.gpus for node in self._nodes)
        if max(sizes) > widest * WHOLE:
            return "too_many_gpus", f"{_gpus(max(sizes))} on one node, but the largest node has {widest}"
        listed = ", ".join(f"{count} x {_number(size)}" for size, count in sorted(sizes.items(), reverse=True))
        if all(size % WHOLE == 0 for size in sizes):
            layout = ", ".join(str(node.gpus) for node in self._nodes if node.gpus)
            return "too_many_gpus", f"bundles of {listed} GPUs, which do not pack onto nodes with {layout} GPUs"
        return "fractions_do_not_pack", (
            f"GPU shares of {listed}, which add up to {_number(asked)} but do not pack onto "
            f"{_gpus(self.gpus * WHOLE)}, as a share cannot span two cards"
        )

    def _shortage(self, demands: Sequence[Demand], name: str) -> tuple[ObstacleKind, str]:
        if name.startswith(_ACCELERATOR_TYPE):
            return "missing_accelerator_type", self._accelerator_shortage(demands, name)
        asked, total = _asked(demands, name), self._total(name)
        largest = max(to_units(bundle.get(name, 0)) for demand in demands for bundle in demand.bundles)
        widest = max((_supply(node, name) for node in self._nodes), default=0)
        if asked > total:
            reason = f"{_number(asked)} {name}, but the cluster has {_number(total)}"
        elif largest > widest:
            reason = f"{_number(largest)} {name} on one node, but the largest node has {_number(widest)}"
        else:
            reason = (
                f"{_number(asked)} {name} in bundles of up to {_number(largest)}, but no split over the "
                f"{len(self._nodes)} nodes gives every bundle its {name} beside its other resources"
            )
        return "missing_resource", reason

    def _accelerator_shortage(self, demands: Sequence[Demand], name: str) -> str:
        model = name.removeprefix(_ACCELERATOR_TYPE)
        matching = [node for node in self._nodes if _supply(node, name)]
        if not matching:
            present = {key for node in self._nodes for key in node.resources if key.startswith(_ACCELERATOR_TYPE)}
            models = ", ".join(sorted(key.removeprefix(_ACCELERATOR_TYPE) for key in present))
            return f"accelerator type {model}, but the cluster has {f'only {models}' if models else 'none of any type'}"
        if (asked := _asked(demands, name)) > self._total(name):
            return f"{_number(asked)} of {name}, but the cluster has {_number(self._total(name))}"
        typed = [
            Demand(demand.label, tuple(bundle for bundle in demand.bundles if bundle.get(name)), demand.count)
            for demand in demands
        ]
        return (
            f"{_gpus(_asked(typed, 'GPU'))} of type {model}, in bundles that do not pack onto the "
            f"{_gpus(sum(node.gpus for node in matching) * WHOLE)} of the nodes with that type"
        )


def _uneven_bundle(demand: Demand) -> tuple[Obstacle, str] | None:
    for bundle in demand.bundles:
        gpus = bundle.get("GPU", 0)
        if gpus > 1 and gpus % 1:
            message = f"{demand.label} asks for {gpus} GPUs in one bundle, but above 1 Ray takes only whole numbers."
            return Obstacle(demand.label, "fraction_above_one", message), "GPU"
    return None


def _precision_warnings(demand: Demand) -> list[str]:
    return [
        f"{demand.label} asks for {quantity:g} {name}, less than Ray's unit of 0.0001: "
        "a bundle reserves none of it, and an actor is refused."
        for bundle in demand.bundles
        for name, quantity in bundle.items()
        if quantity > 0 and not to_units(quantity)
    ]


def _cpus_at_once(demands: Sequence[Demand], cluster: _Cluster, limit: int) -> int:
    """The least of several upper bounds; exact when the holders are alike."""
    with_gpus = [demand for demand in demands if any(_shares(demand))]
    admitted = cluster.peak(with_gpus, (), limit)
    holders = [(_asked([_one_of(d)], "CPU"), sum(_shares(d)), d.count) for d in demands]
    by_count = _most_cpus([(cpu, 1, n) for cpu, gpu, n in holders if gpu], admitted.size if admitted.proven else limit)
    by_share = _most_cpus([(cpu, gpu, n) for cpu, gpu, n in holders if gpu], cluster.gpus * WHOLE)
    without_gpus = sum(cpu * n for cpu, gpu, n in holders if not gpu)
    bound = min(without_gpus + min(by_count, by_share), _most_cpus([(cpu, 1, n) for cpu, _, n in holders], limit))
    step = math.gcd(*(cpu for cpu, _, _ in holders)) or 1  # every mix needs a multiple of this
    return bound - bound % step


def _most_cpus(holders: Sequence[tuple[int, int, int]], space: int) -> int:
    """The fractional knapsack over (CPU units, size, count)."""
    cpus = 0
    for cpu, size, count in sorted(holders, key=lambda holder: holder[0] / holder[1], reverse=True):
        taken = min(space, size * count)
        cpus += cpu * taken // size
        space -= taken
    return cpus


def _mix(demands: Sequence[Demand], names: Sequence[str]) -> Counter[Holder]:
    mix: Counter[Holder] = Counter()
    for demand in demands:
        bundles = (
            Bundle(to_units(bundle.get("GPU", 0)), tuple(to_units(bundle.get(name, 0)) for name in names))
            for bundle in demand.bundles
        )
        mix[tuple(sorted(bundles))] += demand.count
    return mix


def _one_of(demand: Demand) -> Demand:
    return Demand(demand.label, demand.bundles, 1)


def _shares(demand: Demand) -> tuple[int, ...]:
    return tuple(to_units(bundle.get("GPU", 0)) for bundle in demand.bundles)


def _asked(demands: Sequence[Demand], name: str) -> int:
    return sum(to_units(bundle.get(name, 0)) * demand.count for demand in demands for bundle in demand.bundles)


def _supply(node: Node, name: str) -> int:
    quantity = node.resources.get(name, math.inf if name in _JUDGED_ONLY_WHERE_STATED else 0)
    return _UNLIMITED if math.isinf(quantity) else to_units(quantity)


def _number(units: int) -> str:
    return f"{units / WHOLE:.4f}".rstrip("0").rstrip(".")


def _gpus(units: int) -> str:
    return f"{_number(units)} GPU{'' if units == WHOLE else 's'}"
