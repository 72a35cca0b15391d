"""Holds a workload's request against the Ray nodes that it will get."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from placement_checks import ray_internals
from placement_checks.gpu.cards import described
from placement_checks.plan.model import Demand, Plan, PlannedNode, Request
from placement_checks.plan.planner import plan
from placement_checks.plan.stages import plan_stages
from placement_checks.scenario import Scenario
from placement_checks.scenario.sections.devices import devices_of

_CPUS_FOR_AN_UNKNOWN_TRIAL = 8
_ON_LOOPBACK = {"node:127.0.0.1": 1.0, "node:__internal_head__": 1.0}


@dataclass(frozen=True)
class Raylet:
    """A Ray node as it will be started, or as a running cluster reports it."""

    gpus: int
    cpus: float | None
    """None until the default is worked out."""
    resources: Mapping[str, float]
    first_card: str | None = None
    """Ray labels a node by the card at NVML's index 0, whatever the mask."""

    @classmethod
    def of(cls, node: Mapping[str, Any]) -> "Raylet":
        """From an entry of `ray.nodes()`."""
        has = dict(node["Resources"])
        return cls(int(has.pop("GPU", 0)), has.get("CPU", 0), has)


@dataclass(frozen=True)
class Preflight:
    """The nodes that a workload gets, and its plan on them."""

    raylets: tuple[Raylet, ...]
    plan: Plan | None
    """None where the user's code decides what a trial asks for."""

    @property
    def gpus(self) -> int:
        return sum(raylet.gpus for raylet in self.raylets)

    @property
    def cpus(self) -> int:
        return int(sum(raylet.cpus or 0 for raylet in self.raylets))

    def plan_for(self, demand: Demand) -> Plan:
        return plan([demand], [_node([demand], raylet) for raylet in self.raylets])


def preflight(scenario: Scenario, request: Request, cards: int, first_card: str | None) -> Preflight:
    """The plan on the scenario's own Ray. `cards` is how many one node finds before the scenario's mask."""
    if scenario.nodes:
        raylets = [
            Raylet(
                _gpus_found({**scenario.env, **node.env}, len(devices_of(node.gpus))),
                node.cpus or scenario.cpus,
                {**_ON_LOOPBACK, **node.resources},
                described(node.gpus[0].model).name,
            )
            for node in scenario.nodes
        ]
    else:
        gpus = _gpus_found(scenario.env, cards) if scenario.ray_gpus is None else scenario.ray_gpus
        raylets = [Raylet(gpus, scenario.cpus, _ON_LOOPBACK, first_card)]
    cpus = _default_cpus(request, raylets) if any(raylet.cpus is None for raylet in raylets) else None
    return preflight_on([replace(raylet, cpus=raylet.cpus or cpus) for raylet in raylets], request)


def preflight_on(raylets: Sequence[Raylet], request: Request) -> Preflight:
    """The plan on a Ray whose nodes are known."""
    return Preflight(tuple(raylets), _plan(request, raylets))


def _default_cpus(request: Request, raylets: Sequence[Raylet]) -> int:
    gpus, demands = sum(raylet.gpus for raylet in raylets), request.demands or ()
    spare = 4 + 2 * gpus  # for work that leaves its trial's placement group
    with_gpus, for_gpus = [it for it in demands if any(it.shares)], None
    # Where no GPU bounds the trials, a large grid must still not start all at once.
    if not request.all_at_once and len(with_gpus) < len(demands):
        for_gpus = _plan(replace(request, demands=with_gpus or None), raylets)
        request = replace(request, max_concurrent=request.max_concurrent or max(2, gpus))
    if (planned := _plan(request, raylets)) is None:
        return _CPUS_FOR_AN_UNKNOWN_TRIAL * max(gpus, 1) + spare
    largest = max(sum(bundle.get("CPU", 0) for bundle in demand.bundles) for demand in demands)
    return math.ceil(max(planned.cpus_at_once, for_gpus.cpus_at_once if for_gpus else 0, largest)) + spare


def _plan(request: Request, raylets: Sequence[Raylet]) -> Plan | None:
    if request.demands is None:
        return None
    nodes = [_node(request.demands, raylet) for raylet in raylets]
    if request.stages:
        return plan_stages(request.demands, request.stages, nodes)
    return plan(request.demands, nodes, all_at_once=request.all_at_once, max_concurrent=request.max_concurrent)


def _gpus_found(variables: Mapping[str, str], cards: int) -> int:
    mask = variables.get("CUDA_VISIBLE_DEVICES")
    if mask is None:
        return cards
    return 0 if mask in ("", "NoDevFiles") else min(cards, len(mask.split(",")))  # Ray counts items, valid or not


def _node(demands: Sequence[Demand], raylet: Raylet) -> PlannedNode:
    resources = {**raylet.resources, "CPU": math.inf if raylet.cpus is None else raylet.cpus}
    names = {name for demand in demands for bundle in demand.bundles for name in bundle}
    # Asking for the label imports Ray.
    if raylet.gpus and raylet.first_card and any(name.startswith("accelerator_type:") for name in names):
        resources[f"accelerator_type:{ray_internals.accelerator_type(raylet.first_card)}"] = 1
    return PlannedNode(raylet.gpus, resources)
