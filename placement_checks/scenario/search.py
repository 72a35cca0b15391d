"""Tune's search spaces, written as one-key mappings inside a config."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from placement_checks.scenario.problems import KeyPath, Problem, describe, nearest

FORMS = ("grid_search", "choice", "uniform", "loguniform", "randint")
LIST_FORMS = ("grid_search", "choice")
_OTHER_TUNE_FORMS = {
    "quniform",
    "qloguniform",
    "qrandint",
    "lograndint",
    "qlograndint",
    "randn",
    "qrandn",
    "sample_from",
}


def search_form(value: object) -> tuple[str, list[Any]] | None:
    """`("uniform", [0, 1])` for `{"uniform": [0, 1]}`, and likewise for the other forms; None for anything else."""
    if isinstance(value, dict) and len(value) == 1:
        [(form, arguments)] = value.items()
        if form in FORMS and isinstance(arguments, list):
            return form, arguments
    return None


def substitute(
    value: Any,
    for_form: Callable[[str, list[Any]], Any],
    by_path: Mapping[KeyPath, Any] | None = None,
    path: KeyPath = (),
) -> Any:
    """A copy with `for_form(name, arguments)` for each search form, inner ones first, and the values of `by_path`."""
    if by_path and path in by_path:
        return by_path[path]
    if isinstance(value, list):
        return [substitute(item, for_form, by_path, (*path, index)) for index, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    converted = {key: substitute(item, for_form, by_path, (*path, key)) for key, item in value.items()}
    return for_form(*form) if (form := search_form(converted)) else converted


def count_variants(value: object) -> int:
    """How many configs the grids in `value` expand to."""
    match search_form(value), value:
        case ("grid_search", options), _:
            return sum(map(count_variants, options))
        case None, dict() as mapping:
            return math.prod(map(count_variants, mapping.values()))
        case None, list() as items:
            return math.prod(map(count_variants, items))
    return 1


def leaves(value: object, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Every scalar in `value`, with its path."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, (*path, key))
    else:
        yield path, value


def parameter_of(path: KeyPath) -> KeyPath:
    """The parameter that a path sets: `("env",)` for `("env", "grid_search", 0)`."""
    while len(path) > 2 and path[-2] in FORMS and isinstance(path[-1], int):
        path = path[:-2]
    return path


def search_problems(value: object, path: KeyPath = ()) -> Iterator[Problem]:
    """Malformed forms, and near misses that Tune would hand to one trial as plain data."""
    if isinstance(value, dict):
        for key, item in value.items():
            if cause := _key_problem(str(key), item, alone=len(value) == 1, is_parameter=not path):
                yield Problem((*path, key), cause, at_key=True)
            elif key in FORMS and len(value) == 1 and (cause := _argument_problem(key, item)):
                yield Problem((*path, key), cause)
            yield from search_problems(item, (*path, key))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from search_problems(item, (*path, index))


def _key_problem(key: str, value: object, *, alone: bool, is_parameter: bool) -> str | None:
    is_list = isinstance(value, list)
    if key in FORMS:
        if is_parameter and (alone or key == "grid_search"):
            return f"{key!r} belongs under a parameter's name, as in lr: {{{key}: [...]}}"
        if not alone and not is_parameter and (is_list or key == "grid_search"):
            return f"{key!r} must be the only key of its mapping; check the indentation"
        return None
    bare = key.lower().removeprefix("ray.").removeprefix("tune.")
    if is_parameter or not (is_list or alone):
        return None
    if alone and bare in _OTHER_TUNE_FORMS:
        return f"the search form {key!r} is not supported; use one of {', '.join(FORMS)}"
    candidates = FORMS if alone and is_list else ("grid_search",)
    if match := "grid_search" if bare == "grid" and alone and is_list else nearest(bare, candidates, cutoff=0.8):
        return f"unknown search form {key!r}; did you mean {match!r}?"
    return None


def _argument_problem(form: str, arguments: object) -> str | None:
    if not isinstance(arguments, list):
        return f"expected a list, got {describe(arguments)}"
    if form not in LIST_FORMS:
        return _bounds_problem(form, arguments)
    if not arguments:
        return "needs at least one value"
    if form == "choice" and any("grid_search" in path for path, _ in leaves(arguments)):
        return "a grid inside a choice makes the number of trials random; use a grid for both"
    return None


def _bounds_problem(form: str, bounds: list[Any]) -> str | None:
    types, noun = ((int,), "whole numbers") if form == "randint" else ((int, float), "numbers")
    if len(bounds) != 2 or any(type(bound) not in types or abs(bound) == math.inf for bound in bounds):
        return f"expected two unquoted {noun}, [lower, upper]"
    if bounds[0] >= bounds[1]:
        return f"the lower bound {bounds[0]} must be below the upper bound {bounds[1]}"
    if form == "loguniform" and bounds[0] <= 0:
        return "the bounds must be above zero; they are values, not exponents"
    return None
