"""Reads `search_alg:` under `tune:`, which names one of Tune's search algorithms and gives its options."""

from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator

from placement_checks.scenario.reading.problems import Problem, describe, suggestion
from placement_checks.scenario.reading.tree import canonical
from placement_checks.scenario.sections.schedulers import named_schema, read_named
from placement_checks.scenario.values.data import read_data
from placement_checks.scenario.values.scalars import read_boolean, read_mode, read_name, read_number, whole_number

RANDOM = "random"
"""Tune's default, and the only one that takes grids and `sample_from`."""


class Searcher(NamedTuple):
    """What is known of one search algorithm: the library that it needs, and the options that it takes."""

    module: str | None
    """The module that it imports, if it needs more than Tune."""
    package: str | None
    """What to install for that module."""
    options: tuple[str, ...]
    """The options that are plain data. `create_searcher` drops any that it does not know without a word."""


_COMMON = ("metric", "mode", "points_to_evaluate")
SEARCHERS = {
    "optuna": Searcher("optuna", "optuna", (*_COMMON, "seed", "evaluated_rewards", "study_name")),
    "hyperopt": Searcher("hyperopt", "hyperopt", (*_COMMON, "n_initial_points", "random_state_seed", "gamma")),
    "bayesopt": Searcher(
        "bayes_opt",
        "bayesian-optimization",
        (*_COMMON, "utility_kwargs", "random_state", "random_search_steps", "patience", "skip_duplicate"),
    ),
    "hebo": Searcher("hebo", "HEBO", (*_COMMON, "evaluated_rewards", "random_state_seed")),
    "ax": Searcher("ax", "ax-platform", (*_COMMON, "parameter_constraints", "outcome_constraints")),
    RANDOM: Searcher(None, None, ("random_state", "constant_grid_search")),
}
_NAME_BY_SPELLING = {name: name for name in SEARCHERS} | {"variantgenerator": RANDOM, "basicvariantgenerator": RANDOM}
_ONLY_IN_PYTHON = ("bohb", "tunebohb", "nevergrad", "zoopt")


def _read_searcher_name(value: object) -> str:
    written = read_name(value)
    spelling = canonical(written).replace("_", "").removesuffix("search")
    name = _NAME_BY_SPELLING.get(spelling)
    if name:
        return name
    if spelling in _ONLY_IN_PYTHON or ":" in written:
        raise ValueError(f"{written!r} has to be set up in Python; run such a search with `script:`")
    raise ValueError(f"unknown search algorithm {written!r}; {suggestion(written, SEARCHERS, noun='algorithms')}")


def _read_option(option: str, value: object, problems: list[Problem]) -> Any:
    match option:
        case "metric" | "study_name":
            return read_name(value)
        case "mode":
            return read_mode(value)
        case "skip_duplicate" | "constant_grid_search":
            return read_boolean(value)
        case "gamma":
            return read_number(value)
        case "points_to_evaluate":
            if not isinstance(value, list) or not all(isinstance(point, Mapping) for point in value):
                raise ValueError(f"expected a list of configs, such as [{{lr: 0.1}}], got {describe(value)}")
            return read_data(value, problems, (option,))
        case "evaluated_rewards" | "utility_kwargs" | "parameter_constraints" | "outcome_constraints":
            return read_data(value, problems, (option,))
    return whole_number(0, 2**32 - 1)(value)


def _read_searcher(value: object) -> dict[str, Any]:
    known = {name: searcher.options for name, searcher in SEARCHERS.items()}
    name, options = read_named(value, "optuna", _read_searcher_name, known, _read_option)
    return {"name": name, **options}


WrittenSearcher = Annotated[dict[str, Any], BeforeValidator(_read_searcher), named_schema(SEARCHERS)]
