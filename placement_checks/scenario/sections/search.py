"""Tune's search spaces, written as one-key mappings inside a config."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from placement_checks.scenario.reading.problems import KeyPath, Problem, describe, nearest

LIST_FORMS = ("grid_search", "choice")
SAMPLE_FROM = "sample_from"
_BOUNDS, _NORMAL = ("lower", "upper"), ("mean", "sd")
_ARGUMENTS = {
    **dict.fromkeys(("uniform", "loguniform", "randint", "lograndint"), _BOUNDS),
    **dict.fromkeys(("quniform", "qloguniform", "qrandint", "qlograndint"), (*_BOUNDS, "q")),
    "randn": _NORMAL,
    "qrandn": (*_NORMAL, "q"),
}
FORMS = (*LIST_FORMS, *_ARGUMENTS, SAMPLE_FROM)
_COMMON_FORMS = (*LIST_FORMS, "uniform", "loguniform", "randint")
"""Beside other keys, any other form's name is taken for a key of the user's own."""


def search_form(value: object) -> tuple[str, list[Any]] | None:
    """`("uniform", [0, 1])` for `{"uniform": [0, 1]}`, and likewise for the other forms; None for anything else."""
    if isinstance(value, dict) and len(value) == 1:
        [(form, arguments)] = value.items()
        if form == SAMPLE_FROM:
            return form, [arguments]
        if form in FORMS and isinstance(arguments, list):
            return form, arguments
    return None


def forms_in(config: Mapping[str, Any]) -> set[str]:
    """The names of the forms that it holds, at any depth."""
    found: set[str] = set()
    substitute(dict(config), lambda form, _: found.add(form))
    return found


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
    return for_form(*form) if path and (form := search_form(converted)) else converted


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
            elif path and key in FORMS and len(value) == 1 and (cause := _argument_problem(key, item)):
                yield Problem((*path, key), cause)
            yield from search_problems(item, (*path, key))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from search_problems(item, (*path, index))


def _key_problem(key: str, value: object, *, alone: bool, is_parameter: bool) -> str | None:
    is_list = isinstance(value, list)
    if key in FORMS and key not in _COMMON_FORMS:
        return None
    if key in FORMS:
        if is_parameter and (alone or key == "grid_search"):
            return f"{key!r} belongs under a parameter's name, as in lr: {{{key}: [...]}}"
        if not alone and not is_parameter and (is_list or key == "grid_search"):
            return f"{key!r} must be the only key of its mapping; check the indentation"
        return None
    bare = key.lower().removeprefix("ray.").removeprefix("tune.")
    if is_parameter or not (is_list or alone):
        return None
    if alone and bare in FORMS and (is_list or bare not in _COMMON_FORMS):
        return f"unknown search form {key!r}; did you mean {bare!r}?"
    # A key such as `rand` is too likely to be the user's own.
    candidates = [form for form in FORMS if "randn" not in form] if alone and is_list else ["grid_search"]
    if match := "grid_search" if bare == "grid" and alone and is_list else nearest(bare, candidates, cutoff=0.8):
        return f"unknown search form {key!r}; did you mean {match!r}?"
    return None


def _argument_problem(form: str, arguments: object) -> str | None:
    if form == SAMPLE_FROM:
        is_named = isinstance(arguments, str) and ":" in arguments and "lambda" not in arguments.split()
        return None if is_named else f"expected a function as file.py:name, got {describe(arguments)}"
    if not isinstance(arguments, list):
        return f"expected a list, got {describe(arguments)}"
    if form not in LIST_FORMS:
        return _bounds_problem(form, arguments)
    if not arguments:
        return "needs at least one value"
    if form == "choice" and any("grid_search" in path for path, _ in leaves(arguments)):
        return "a grid inside a choice makes the number of trials random; use a grid for both"
    return None


def _bounds_problem(form: str, numbers: list[Any]) -> str | None:
    names, is_whole = _ARGUMENTS[form], form.endswith("int")
    if form == "qrandint" and len(numbers) == 2:  # the one step that Tune has a default for
        numbers = [*numbers, 1]
    types, noun = ((int,), "whole numbers") if is_whole else ((int, float), "numbers")
    if len(numbers) != len(names) or any(type(it) not in types or abs(it) == math.inf for it in numbers):
        return f"expected {'two' if len(names) == 2 else 'three'} unquoted {noun}, [{', '.join(names)}]"
    given = dict(zip(names, numbers, strict=True))
    if bad := next((name for name in ("sd", "q") if given.get(name, 1) <= 0), None):
        return f"{bad} must be above zero, got {given[bad]}"
    if "lower" not in given:
        return None
    lower, upper, step = given["lower"], given["upper"], given.get("q")
    if lower >= upper:
        return f"the lower bound {lower} must be below the upper bound {upper}"
    if "log" in form and lower <= 0:
        return "the bounds must be above zero; they are values, not exponents"
    if step and is_whole and upper // step * step < lower:
        return f"no multiple of the step {step} lies between the bounds"
    if step and not is_whole and not all(math.isclose(it / step, round(it / step)) for it in (lower, upper)):
        return f"Tune needs both bounds to be multiples of the step {step}"
    return None
