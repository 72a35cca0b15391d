"""Plans for work that comes and goes in steps, and for what runs inside placement groups."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from placement_checks.evidence.model import Obstacle
from placement_checks.plan import packing
from placement_checks.plan.model import Demand, Group, Plan, PlannedNode, Stage
from placement_checks.plan.packing import WHOLE, Budget, Bundle, FreeRoom, to_units
from placement_checks.plan.planner import plan

_SEARCH_STEPS = 20_000


def plan_stages(demands: Sequence[Demand], stages: Sequence[Stage], nodes: Sequence[PlannedNode]) -> Plan:
    """Its obstacles are those of the first stage that has any, and its figures the highest of any stage."""
    plans = [_plan(stage, nodes) for stage in _distinct(stages)]
    return replace(
        next((it for it in plans if it.obstacles), max(plans, key=lambda it: it.at_once)),
        demands=tuple(demands),
        cpus_at_once=max(it.cpus_at_once for it in plans),
        warnings=tuple(dict.fromkeys(warning for it in plans for warning in it.warnings)),
    )


def _distinct(stages: Sequence[Stage]) -> Iterable[Stage]:
    """The first of those that ask for the same. A scenario that churns comes back to a few, again and again."""
    firsts: dict[str, Stage] = {}
    for stage in stages:
        firsts.setdefault(repr((stage.demands, stage.groups)), stage)  # as text, since a bundle cannot be hashed
    return firsts.values()


def _plan(stage: Stage, nodes: Sequence[PlannedNode]) -> Plan:
    planned = plan([*(group.demand for group in stage.groups), *stage.demands], nodes, all_at_once=True)
    obstacles = planned.obstacles or [
        obstacle for group in stage.groups for obstacle in (*_of_strategy(group, nodes), *_of_members(group))
    ]
    inside = sum(member.count for group in stage.groups for member, _ in group.members)
    when = f"At step {stage.step + 1}: " if stage.step is not None else ""
    return replace(
        planned,
        obstacles=tuple(replace(obstacle, message=when + obstacle.message) for obstacle in obstacles),
        at_once=0 if obstacles else planned.at_once - len(stage.groups) + inside,
    )


def _of_strategy(group: Group, nodes: Sequence[PlannedNode]) -> Iterator[Obstacle]:
    demand = group.demand
    if group.strategy == "STRICT_PACK":
        if all(plan([demand], [node]).obstacles for node in nodes):
            message = f"{demand.label} needs all its bundles on one node, by STRICT_PACK, and no node can hold them."
            yield Obstacle(
                label=demand.label, kind="too_many_gpus" if any(demand.shares) else "missing_resource", message=message
            )
    elif group.strategy == "STRICT_SPREAD":
        seat = {"a node of its own": 1.0}
        apart = replace(demand, bundles=tuple({**bundle, **seat} for bundle in demand.bundles))
        if plan([apart], [replace(node, resources={**node.resources, **seat}) for node in nodes]).obstacles:
            message = (
                f"{demand.label} needs a node for each of its {len(demand.bundles)} bundles, by STRICT_SPREAD, "
                "and too few nodes can hold one."
            )
            yield Obstacle(label=demand.label, kind="missing_resource", message=message)


def _of_members(group: Group) -> Iterator[Obstacle]:
    """GPUs first and then one more resource each time, to find the one that is short."""
    others = sorted({name for member, _ in group.members for name in member.bundles[0]} - {"GPU"})
    for count, name in enumerate(("GPU", *others)):
        if _members_fit(group, others[:count]) is False:
            labels = ", ".join(dict.fromkeys(member.label for member, _ in group.members))
            wanted = sum(member.count * member.bundles[0].get(name, 0) for member, _ in group.members)
            reserved = ", ".join(f"{bundle.get(name, 0):g}" for bundle in group.demand.bundles)
            yield Obstacle(
                label=labels,
                kind="too_many_gpus" if name == "GPU" else "missing_resource",
                message=f"The {wanted:g} {name} for {labels} do not fit into the bundles that they are aimed at: "
                f"those of {group.demand.label} have {reserved}.",
            )
            return


def _members_fit(group: Group, names: Sequence[str]) -> bool | None:
    """As in Ray itself, a resource that only one bundle has keeps work to that bundle."""
    aimed_at = sorted({index for _, index in group.members if index is not None})
    total = sum(member.count for member, _ in group.members)

    def amounts(bundle: Mapping[str, float], index: int | None, seats: int) -> tuple[int, ...]:
        return (*(to_units(bundle.get(name, 0)) for name in names), *(seats * (it == index) for it in aimed_at))

    rooms: Counter[FreeRoom] = Counter()
    for number, (bundle, share) in enumerate(zip(group.demand.bundles, group.demand.shares, strict=True)):
        cards = ((min(share, WHOLE), max(1, share // WHOLE)),) if share else ()
        rooms[FreeRoom(cards, amounts(bundle, number, total))] += 1
    wanted: Counter[Bundle] = Counter()
    for member, index in group.members:
        if member.shares[0] > WHOLE and member.shares[0] % WHOLE:
            return False
        wanted[Bundle(member.shares[0], amounts(member.bundles[0], index, 1))] += member.count
    return packing.fits(wanted, rooms, Budget(_SEARCH_STEPS))
