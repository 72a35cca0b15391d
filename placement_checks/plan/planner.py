"""Says, without Ray, whether requests can be placed, how many run at once, and what limits that."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from placement_checks.evidence.model import Obstacle
from placement_checks.plan import packing
from placement_checks.plan.mixes import Holder, Peak, bundles_of, most_at_once
from placement_checks.plan.model import ACCELERATOR_TYPE, Demand, Plan, PlannedNode, asked, supplied
from placement_checks.plan.packing import WHOLE, Budget, Bundle, FreeRoom, to_units
from placement_checks.plan.shortages import amount, gpu_amount, shortage

_SEARCH_STEPS = 20_000


def plan(
    demands: Iterable[Demand],
    nodes: Iterable[PlannedNode],
    *,
    all_at_once: bool = False,
    max_concurrent: int | None = None,
) -> Plan:
    """Holders may take turns, as trials do, unless `all_at_once`. Doubt gives a warning, never an obstacle."""
    demands = tuple(demands)
    wanted = [demand for demand in demands if demand.count > 0]
    cluster = _PlannedCluster(tuple(nodes), wanted)
    warnings = [warning for demand in wanted for warning in _precision_warnings(demand)]
    blocked: list[tuple[Obstacle, str]] = []
    placeable = []
    for demand in wanted:
        found = _uneven_bundle(demand) or cluster.obstacle([demand.alone], warnings)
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
        stranded = cluster.gpus * WHOLE - sum(b.gpu * count for b, count in bundles_of(peak.mix).items())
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


class _PlannedCluster:
    """The nodes, and the questions put to them. Leaving resources out of a question shows which one is to blame."""

    def __init__(self, nodes: Sequence[PlannedNode], demands: Sequence[Demand]) -> None:
        self._nodes = nodes
        self._share_lists = {demand.shares for demand in demands}
        self._budget = Budget(2 * _SEARCH_STEPS)
        self._rooms: dict[tuple[str, ...], Counter[FreeRoom]] = {}
        self.gpus = sum(node.gpus for node in nodes)
        names = {name for demand in demands for bundle in demand.bundles for name in bundle} - {"GPU"}
        # A resource of which every node has enough for all demands together cannot matter.
        self.scarce = tuple(
            name
            for name in sorted(names, key=lambda name: (not name.startswith(ACCELERATOR_TYPE), name != "CPU", name))
            if min((node.supply(name) for node in nodes), default=0) < asked(demands, name)
        )

    def obstacle(self, demands: Sequence[Demand], warnings: list[str]) -> tuple[Obstacle, str] | None:
        """Why these demands can never be placed together, and the resource at fault."""
        label = ", ".join(demand.label for demand in demands)
        verdict = self._fits(demands, self.scarce)
        if verdict is None:
            warnings.append(f"{label}: there are too many arrangements to tell whether the bundles fit.")
        if verdict is not False:
            return None
        absent = (name for name in self.scarce if asked(demands, name) and not supplied(self._nodes, name))
        resource = next((name for name in absent if name.startswith(ACCELERATOR_TYPE)), None)
        resource = resource or next(
            name for name, names in self._stages() if names == self.scarce or self._fits(demands, names) is False
        )
        kind, reason = shortage(demands, self._nodes, resource)
        holders = sum(demand.count for demand in demands)
        subject = f"{label} needs" if holders == 1 else f"Together, {label} ({holders} holders) need"
        return Obstacle(label=label, kind=kind, message=f"{subject} {reason}."), resource

    def order_obstacle(self, demand: Demand, warnings: list[str]) -> tuple[Obstacle, str] | None:
        """For bundles that fit in some arrangement, but not in the one that Ray makes."""
        if self._fits_in_order([demand.alone]):
            return None
        shares = ", ".join(amount(gpu) for gpu in demand.shares if gpu)
        reason = (
            f"{demand.label} needs GPU shares of {shares}, which do not pack onto {gpu_amount(self.gpus * WHOLE)} "
            "in that order: Ray gives each bundle in turn the fullest card that has room, so list them card by card"
        )
        # Another holder's fraction changes which card is fullest, and several nodes change who meets whom.
        spare = self.gpus * WHOLE - sum(demand.shares)
        may_be_nudged = any(
            sum(other) <= spare and any(share % WHOLE for share in other)
            for other in self._share_lists - {demand.shares}
        )
        if may_be_nudged or len(self._nodes) > 1:
            warnings.append(f"{reason}, or it may never start.")
            return None
        return Obstacle(label=demand.label, kind="fractions_do_not_pack", message=f"{reason}."), "GPU"

    def order_warnings(self, demands: Sequence[Demand]) -> list[str]:
        """Never an obstacle: Ray does not promise to place separate holders in the order of their creation."""
        if self._fits_in_order(demands):
            return []
        return [
            f"{', '.join(demand.label for demand in demands)} do not pack onto {gpu_amount(self.gpus * WHOLE)} in that "
            "order: Ray gives each in turn the fullest card that has room, so some may never start."
        ]

    def peak(self, demands: Sequence[Demand], names: tuple[str, ...], limit: int) -> Peak:
        if not self._nodes:
            return Peak({}, proven=True)
        return most_at_once(_mix(demands, names), self._idle(names), limit, Budget(_SEARCH_STEPS))

    def bottleneck(self, demands: Sequence[Demand], at_once: int, limit: int) -> str:
        return next(
            name
            for name, names in self._stages()
            if names == self.scarce or self.peak(demands, names, min(limit, at_once + 1)).size <= at_once
        )

    def _stages(self) -> list[tuple[str, tuple[str, ...]]]:
        """GPUs alone, then with one more resource each time; paired with the name of the one just added."""
        return [(name, self.scarce[:index]) for index, name in enumerate(("GPU", *self.scarce))]

    def _idle(self, names: tuple[str, ...]) -> Counter[FreeRoom]:
        if names not in self._rooms:
            self._rooms[names] = Counter(
                FreeRoom.idle(node.gpus, tuple(node.supply(name) for name in names)) for node in self._nodes
            )
        return self._rooms[names]

    def _fits(self, demands: Sequence[Demand], names: tuple[str, ...]) -> bool | None:
        # One hard demand must not leave the later ones without any search.
        self._budget.steps = max(self._budget.steps, _SEARCH_STEPS // 50)
        return packing.fits(bundles_of(_mix(demands, names)), self._idle(names), self._budget)

    def _fits_in_order(self, demands: Sequence[Demand]) -> bool:
        runs: list[tuple[int, int]] = []
        for demand in demands:
            shares = [share for share in demand.shares if share]
            if len(set(shares)) == 1:
                runs.append((shares[0], len(shares) * demand.count))
            else:
                runs += [(share, 1) for share in shares] * demand.count
        return packing.fits_in_order(runs, self.gpus)


def split(bundle: dict[str, float]) -> tuple[dict[str, float], ...]:
    """A bundle such as 1.5 GPUs as its whole cards and the rest, which fit wherever the bundle does."""
    cards, rest = divmod(bundle.get("GPU", 0), 1)
    return ({**bundle, "GPU": cards}, {"GPU": rest}) if cards and rest else (bundle,)


def _uneven_bundle(demand: Demand) -> tuple[Obstacle, str] | None:
    for bundle in demand.bundles:
        gpus = bundle.get("GPU", 0)
        if gpus > 1 and gpus % 1:
            message = f"{demand.label} asks for {gpus} GPUs in one bundle, but above 1 Ray takes only whole numbers."
            return Obstacle(label=demand.label, kind="fraction_above_one", message=message), "GPU"
    return None


def _precision_warnings(demand: Demand) -> list[str]:
    return [
        f"{demand.label} asks for {quantity:g} {name}, less than Ray's unit of 0.0001: "
        "a bundle reserves none of it, and an actor is refused."
        for bundle in demand.bundles
        for name, quantity in bundle.items()
        if quantity > 0 and not to_units(quantity)
    ]


def _cpus_at_once(demands: Sequence[Demand], cluster: _PlannedCluster, limit: int) -> int:
    """The least of several upper bounds; exact when the holders are alike."""
    with_gpus = [demand for demand in demands if any(demand.shares)]
    admitted = cluster.peak(with_gpus, (), limit)
    holders = [(asked([d.alone], "CPU"), sum(d.shares), d.count) for d in demands]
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
