"""Holds a scenario's demands against the Ray node that it will get."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from placement_checks import ray_internals
from placement_checks.plan.planner import Demand, Node, Plan, plan
from placement_checks.scenario import Scenario

_CPUS_FOR_AN_UNKNOWN_TRIAL = 8


@dataclass(frozen=True)
class Preflight:
    gpus: int
    cpus: int
    first_card: str | None
    """Ray labels a node by the card at NVML's index 0, whatever the mask."""
    plan: Plan | None
    """None where the user's code decides what a trial asks for."""

    def plan_for(self, demand: Demand) -> Plan:
        return plan([demand], [_node([demand], self.gpus, self.cpus, self.first_card)])


def preflight(scenario: Scenario, demands: Sequence[Demand] | None, cards: int, first_card: str | None) -> Preflight:
    """`cards` is how many Ray finds before the scenario's own mask."""
    gpus = _gpus_in_rays_books(scenario, cards)
    spare = 4 + 2 * gpus  # for work that leaves its trial's placement group
    if demands is None:
        return Preflight(gpus, scenario.cpus or _CPUS_FOR_AN_UNKNOWN_TRIAL * max(gpus, 1) + spare, first_card, None)

    def planned(cpus: float, limit: int | None) -> Plan:
        node = _node(demands, gpus, cpus, first_card)
        return plan(demands, [node], all_at_once=scenario.tune is None, max_concurrent=limit)

    limit = scenario.tune.max_concurrent_trials if scenario.tune else None
    cpus = scenario.cpus
    if cpus is None:
        # Where no GPU bounds the trials, a large grid must still not start all at once.
        unbounded = scenario.tune and not all(any(b.get("GPU") for b in demand.bundles) for demand in demands)
        needed = planned(math.inf, limit or (max(2, gpus) if unbounded else None)).cpus_at_once
        largest = max(sum(bundle.get("CPU", 0) for bundle in demand.bundles) for demand in demands)
        cpus = math.ceil(max(needed, largest)) + spare
    return Preflight(gpus, cpus, first_card, planned(cpus, limit))


def _gpus_in_rays_books(scenario: Scenario, cards: int) -> int:
    if scenario.ray_gpus is not None:
        return scenario.ray_gpus
    mask = scenario.env.get("CUDA_VISIBLE_DEVICES")
    if mask is None:
        return cards
    return 0 if mask in ("", "NoDevFiles") else min(cards, len(mask.split(",")))  # Ray counts items, valid or not


def _node(demands: Sequence[Demand], gpus: int, cpus: float, first_card: str | None) -> Node:
    resources = {"CPU": cpus}
    names = {name for demand in demands for bundle in demand.bundles for name in bundle}
    resources |= {name: 1 for name in names if name in ("node:127.0.0.1", "node:__internal_head__")}
    # Asking for the label imports Ray.
    if gpus and first_card and any(name.startswith("accelerator_type:") for name in names):
        resources[f"accelerator_type:{ray_internals.accelerator_type(first_card)}"] = 1
    return Node(gpus, resources)
