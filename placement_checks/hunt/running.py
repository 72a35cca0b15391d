"""Runs a hunt's scenarios on Ray. The command `hunt` gives the `Runner` that is made here to `search.Hunt`."""

import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from placement_checks import api
from placement_checks.evidence import files
from placement_checks.evidence.model import Evidence
from placement_checks.hunt import faults
from placement_checks.hunt.search import HuntedRun, Runner
from placement_checks.scenario import Scenario

_CLEANING_UP = 2.0
"""Seconds between a run's timeout and its verdict."""


def on_ray(ray: str | None, out: Path, show: Callable[[str], None]) -> Runner:
    """A runner for this release of Ray, which keeps its runs under `out` and tells `show` how each is going.

    The GPUs are simulated: Ray's scheduler never touches a card, and no machine has every layout.
    """

    def run(scenario: Scenario, seconds: float) -> HuntedRun:
        began, timeout = time.monotonic(), min(scenario.timeout, max(seconds - _CLEANING_UP, 1))
        judged = api.run_scenario(
            scenario.model_copy(update={"timeout": timeout}),
            out=out / faults.RUNS,
            gpus="simulated",
            ray=ray,
            on_progress=lambda progress: show(f"{scenario.name}, {progress}"),
        )
        result, evidence = judged.result, files.load(judged.evidence)
        was_cut_short = timeout < scenario.timeout and time.monotonic() - began >= timeout
        return HuntedRun(
            verdict=result.verdict,
            message=result.message,
            failures={} if result.verdict == "error" else faults.failures_of(result, was_cut_short=was_cut_short),
            folder=judged.evidence.parent,
            was_cut_short=was_cut_short and result.verdict != "pass",
            placements=Counter(holder.kind for holder in evidence.holders for _ in holder.attempts),
            steps_reached=_steps_reached(scenario, evidence),
        )

    return run


def _steps_reached(scenario: Scenario, evidence: Evidence) -> int | None:
    """How many steps the run can have got through at most. None if it may have got through them all."""
    asked_for = {*(holder.group for holder in evidence.holders), *(group.name for group in evidence.groups)}
    for move in scenario.timeline.moves:
        if move.verb in ("create", "start") and not asked_for & {*move.groups, *(actor.name for actor in move.actors)}:
            return move.step
    return None
