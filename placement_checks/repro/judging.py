"""What a generated script can judge of a failure, and where it is blind."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from placement_checks.cards import selects
from placement_checks.checks.result import CheckResult
from placement_checks.evidence.model import Assignment, Evidence, Holder
from placement_checks.repro.portable import offered_cards
from placement_checks.scenario import Scenario

_OF_ANY_WORKER = ("distinct_devices", "within_capacity", "uses_assigned_device", "no_unreserved_use", "released")
_OF_HOLDERS = ("reserved_gpus_used", "memory_within_share", "max_memory", "on_device", "together", "apart")
_BRIEF = 0.5
"""Seconds. The script polls NVML, so a context that is shorter than this may slip past it."""


@dataclass
class Judging:
    checks: list[str] = field(default_factory=list)
    """The script's own checks that stand for the failed ones."""
    constants: dict[str, Any] = field(default_factory=dict)
    blind_spots: list[str] = field(default_factory=list)
    """Each keeps the script from ever saying that the fault is gone."""


def judging(scenario: Scenario, evidence: Evidence, failed: list[CheckResult]) -> Judging:
    plan = Judging()
    if reason := _not_the_same_run(scenario, evidence):
        plan.blind_spots.append(f"this script judges nothing, as {reason}; replay the scenario")
        return plan
    for check in failed:
        if check.name == "request_honoured" and evidence.outcome.kind == "refused":
            plan.checks.append("completed")  # RLlib raises an error for the key
        elif (constants := _constants(check.name, scenario, evidence)) is None:
            plan.blind_spots.append(f"this script cannot judge {check.name}; replay the scenario")
        else:
            plan.checks.append(check.name)
            plan.constants |= constants
            plan.blind_spots += (f"{check.name} may fail unseen, as {it}" for it in _blind_spots(check, evidence))
    plan.checks = list(dict.fromkeys(plan.checks))
    return plan


def _not_the_same_run(scenario: Scenario, evidence: Evidence) -> str | None:
    if scenario.nodes or len({work.node for work in evidence.assignments if work.node}) > 1:
        return "it starts one Ray node where the run had several"
    if scenario.script and scenario.script.command:
        return "it runs the file with plain Python where the run had another command"
    if any(actor.pin for actor in (scenario.actors or {}).values()):
        return "plain Ray cannot pin an actor to a card"
    return None


def _constants(check: str, scenario: Scenario, evidence: Evidence) -> dict[str, Any] | None:
    """What the script's check needs to know. None if it has no such check for this kind of workload."""
    if check == "uses_assigned_device":  # on the first card alone, a worker that ignores its mask looks right
        return {"CARDS_IN_USE": min(2, len({device for work in evidence.assignments for device in work.assigned}))}
    if check in _OF_ANY_WORKER or check == "reserved_gpus_used":
        return {}
    are_trials = all(holder.kind == "trial" for holder in evidence.holders)
    if scenario.script and not (evidence.holders and are_trials):  # of a script's actors, only the GPUs are known
        return None
    argument = scenario.expect.as_dict().get(check)
    match check:
        case "request_honoured":
            asked = {_asked(holder) for holder in evidence.holders}
            is_plain = len(asked) == 1 and all(_booked(holder) not in asked for holder in evidence.holders)
            return {"ASKED": asked.pop()} if are_trials and is_plain and 0 not in asked else None
        case "scheduled" | "completed" | "memory_within_share":
            return {}
        case "concurrent_trials" | "max_memory" | "together" | "apart":
            return {check.upper(): argument}
        case "on_device" if argument:
            return {"ON_DEVICE": {name: _allowed(selector, evidence) for name, selector in argument.items()}}
    return None


def _asked(holder: Holder) -> float:
    """A key that RLlib ignores stands in place of the one that it reads."""
    asks = holder.asks or ()
    replaced = {ask.instead for ask in asks if ask.fate != "read"}
    return round(sum(ask.gpus for ask in asks if ask.key not in replaced), 4)


def _booked(holder: Holder) -> float:
    return round(sum(bundle.get("GPU", 0) for bundle in holder.bundles), 4)


def _allowed(selector: dict[str, Any], evidence: Evidence) -> list[str | int]:
    if "model" in selector:
        names = (card.name for card in offered_cards(evidence) if selects(selector, card))
        return list(dict.fromkeys(names))
    return [selector["index"]] if "index" in selector else []


def _blind_spots(check: CheckResult, evidence: Evidence) -> Iterator[str]:
    rows = [row for finding in check.findings for row in finding.rows]
    pids = {row.pid for row in rows}
    blamed = {process.id for process in evidence.processes if process.pid in pids}
    contexts = [context for context in evidence.contexts if context.process in blamed]
    fleeting = {work.process for work in evidence.assignments if not _is_looked_at(work)}
    if check.name not in (*_OF_ANY_WORKER, *_OF_HOLDERS):
        return
    if contexts and all(context.source == "libcuda" for context in contexts):
        yield "NVML did not list the processes in the recorded run"
    if any(it.process in fleeting and it.end - it.start < _BRIEF for it in contexts):
        yield "a context of the recorded run was too brief for polling"
    if check.name in ("distinct_devices", "within_capacity"):
        had = [(row.pid, {*row.assigned, row.device} - {None}) for row in rows]
        if any(finding.cause == "detached_child" for finding in check.findings):
            yield "a process had outlived its trial"
        elif not any(a != b and mine & yours for (a, mine), (b, yours) in itertools.combinations(had, 2)):
            yield "only a mask showed it in the recorded run"
    if check.name in _OF_HOLDERS and _has_strays(evidence):
        yield "some workers were outside their trial's placement group"
    if check.name in ("memory_within_share", "max_memory") and _has_spikes(evidence):
        yield "memory peaked between two of NVML's readings"


def _is_looked_at(work: Assignment) -> bool:
    """The script looks before it ends a trainable or an actor of its own, and the driver stays to the end."""
    return work.kind == "driver" or (work.kind == "actor" and work.root == work.id)


def _has_strays(evidence: Evidence) -> bool:
    groups = {work.id: work.group for work in evidence.assignments}
    users = {context.process for context in evidence.contexts}
    return any(
        work.kind != "subprocess" and work.root not in (None, work.id) and work.process in users
        for work in evidence.assignments
        if work.group is None or work.group != groups.get(work.root or "")
    )


def _has_spikes(evidence: Evidence) -> bool:
    listed: dict[tuple[str, str], int] = {}
    for context in evidence.contexts:
        key = context.process, context.device
        listed[key] = max([listed.get(key, 0), *(size for _, size in context.memory)])
    return any(
        size > listed.get((process.id, device), 0)
        for process in evidence.processes
        for reading in process.readings
        for device, size in reading.allocator.items()
    )
