"""How a run ends whose plan has obstacles."""

import dataclasses

from placement_checks.evidence.model import Obstacle, Outcome
from placement_checks.plan.model import Plan


def refusal(plan: Plan) -> Outcome | None:
    """None if everything can be placed."""
    obstacles = tuple(Obstacle(**dataclasses.asdict(obstacle)) for obstacle in plan.obstacles)
    return Outcome(kind="refused", message=obstacles[0].message, obstacles=obstacles) if obstacles else None
