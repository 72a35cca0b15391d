"""A scenario's plan on the machine that it describes, worked out without starting Ray or importing the user's code."""

import contextlib
import dataclasses
import logging
import sys
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from placement_checks import cards
from placement_checks.errors import UsageError
from placement_checks.plan.demands import RenamedKeysError, demands_of
from placement_checks.plan.preflight import Preflight, preflight
from placement_checks.scenario import Scenario


@dataclass(frozen=True)
class Preview:
    scenario: Scenario
    preflight: Preflight
    renamed_keys: str | None = None
    """Why RLlib refuses the config's GPU keys, if it does."""

    @property
    def holders(self) -> int:
        tune, actors = self.scenario.tune, self.scenario.actors or {}
        return tune.trial_count if tune else sum(actor.count for actor in actors.values())

    @property
    def will_be_refused(self) -> bool:
        """Whether a run would fail before launch, and not in the way that `reproduces` declares."""
        has_obstacles = bool(self.preflight.plan and self.preflight.plan.obstacles)
        failing = "request_honoured" if self.renamed_keys else "scheduled" if has_obstacles else None
        return failing is not None and failing not in self.scenario.reproduces

    def as_json(self) -> dict[str, Any]:
        plan = self.preflight.plan
        return {
            "scenario": str(self.scenario.path),
            "name": self.scenario.name,
            **self.scenario.as_document(),
            "plan": {
                "holders": self.holders,
                "gpus": self.preflight.gpus,
                "cpus": self.preflight.cpus,
                "renamed_keys": self.renamed_keys,
                **(dataclasses.asdict(plan) if plan else {}),
            },
        }


def preview_all(scenarios: Iterable[Scenario]) -> list[Preview]:
    """Raises one `UsageError` for all the configs that RLlib refuses."""
    previews, refusals = [], []
    for scenario in scenarios:
        try:
            previews.append(preview(scenario))
        except UsageError as error:
            refusals.append(str(error))
    if refusals:
        raise UsageError("\n".join(dict.fromkeys(refusals)))
    return previews


def preview(scenario: Scenario) -> Preview:
    """Raises `UsageError` if RLlib refuses the config."""
    demands = renamed_keys = None
    logging.disable(logging.WARNING)  # RLlib is talkative as it reads a config
    try:
        with warnings.catch_warnings(), contextlib.redirect_stdout(sys.stderr):
            warnings.simplefilter("ignore")
            demands = demands_of(scenario)
    except RenamedKeysError as error:
        renamed_keys = str(error)
    except UsageError as error:
        raise UsageError(f"{scenario.path}: {error}") from None
    finally:
        logging.disable(logging.NOTSET)
    first_card = cards.described(scenario.gpus[0].model).name
    return Preview(scenario, preflight(scenario, demands, len(scenario.gpus), first_card), renamed_keys)
