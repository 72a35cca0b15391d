"""Recognises, checks, counts and replaces the search spaces in a config of Tune.

YAML cannot call `tune.uniform(0, 1)`, so a scenario writes `{uniform: [0, 1]}`. Such a mapping of one key is called a
search form. The `tune:` section checks the forms, the planner expands them, and the workload turns them into Tune's
objects or into code.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from placement_checks.scenario.reading.problems import KeyPath, Problem, describe, nearest

LIST_FORMS = ("grid_search", "choice")
"""Tune's functions of these names take the whole list as one argument."""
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
    """Returns `("uniform", [0, 1])` for `{"uniform": [0, 1]}`, or None if the value is no search form."""
    if isinstance(value, dict) and len(value) == 1:
        [(form, arguments)] = value.items()
        if form == SAMPLE_FROM:
            return form, [arguments]
        if form in FORMS and isinstance(arguments, list):
            return form, arguments
    return None


def forms_in(config: Mapping[str, Any]) -> set[str]:
    """Returns the names of the search forms in a config, at any depth."""
    names: set[str] = set()
    substitute(dict(config), lambda form, _: names.add(form))
    return names


def substitute(
    value: Any,
    for_form: Callable[[str, list[Any]], Any],
    by_path: Mapping[KeyPath, Any] | None = None,
    path: KeyPath = (),
) -> Any:
    """Returns a copy of `value` with each search form replaced by `for_form(name, arguments)`, inner ones first.

    Whatever lies at a path in `by_path` is replaced by the value there. `value` itself is never taken for a form, since
    the keys of a config are the names of parameters.
    """
    if by_path and path in by_path:
        return by_path[path]
    if isinstance(value, list):
        return [substitute(item, for_form, by_path, (*path, index)) for index, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    converted = {key: substitute(item, for_form, by_path, (*path, key)) for key, item in value.items()}
    form = search_form(converted)
    return for_form(*form) if path and form else converted


def count_variants(value: object) -> int:
    """Returns how many configs the grids in `value` expand to."""
    match search_form(value), value:
        case ("grid_search", options), _:
            return sum(map(count_variants, options))
        case None, dict() as mapping:
            return math.prod(map(count_variants, mapping.values()))
        case None, list() as items:
            return math.prod(map(count_variants, items))
    return 1


def leaves(value: object, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Yields every scalar in `value`, with its path."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, (*path, key))
    else:
        yield path, value


def parameter_of(path: KeyPath) -> KeyPath:
    """Returns the parameter that a path sets, such as `("env",)` for `("env", "grid_search", 0)`."""
    while len(path) > 2 and path[-2] in FORMS and isinstance(path[-1], int):
        path = path[:-2]
    return path


def search_problems(value: object, path: KeyPath = ()) -> Iterator[Problem]:
    """Yields the malformed forms, and the near misses that Tune would hand to one trial as plain data."""
    if isinstance(value, dict):
        for key, item in value.items():
            alone = len(value) == 1
            is_form = bool(path) and alone and key in FORMS
            if is_form:
                cause = _argument_problem(key, item)
            elif key in FORMS:
                cause = _misplaced_form(key, item, alone=alone, is_parameter=not path)
            else:
                cause = _misspelt_form(str(key), item, alone=alone) if path else None
            if cause:
                yield Problem((*path, key), cause, at_key=not is_form)
            yield from search_problems(item, (*path, key))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from search_problems(item, (*path, index))


def _misplaced_form(key: str, value: object, *, alone: bool, is_parameter: bool) -> str | None:
    """Reports a form's name that is a parameter of the config, or has other keys beside it, if that is a slip."""
    if key not in _COMMON_FORMS:
        return None
    if is_parameter:
        if alone or key == "grid_search":
            return f"{key!r} belongs under a parameter's name, as in lr: {{{key}: [...]}}"
    elif isinstance(value, list) or key == "grid_search":
        return f"{key!r} must be the only key of its mapping; check the indentation"
    return None


def _misspelt_form(key: str, value: object, *, alone: bool) -> str | None:
    """Reports a key below a parameter that is probably meant for a form, such as `tune.uniform` or `gridsearch`."""
    is_list = isinstance(value, list)
    bare = key.lower().removeprefix("ray.").removeprefix("tune.")
    meant: str | None
    if alone and bare in FORMS and (is_list or bare not in _COMMON_FORMS):
        meant = bare
    elif alone and is_list:
        # A key such as `rand` is too likely to be the user's own.
        candidates = [form for form in FORMS if "randn" not in form]
        meant = "grid_search" if bare == "grid" else nearest(bare, candidates, cutoff=0.8)
    elif alone or is_list:
        meant = nearest(bare, ["grid_search"], cutoff=0.8)
    else:
        return None
    return f"unknown search form {key!r}; did you mean {meant!r}?" if meant else None


def _argument_problem(form: str, arguments: object) -> str | None:
    if form == SAMPLE_FROM:
        is_named = isinstance(arguments, str) and ":" in arguments and "lambda" not in arguments.split()
        return None if is_named else f"expected a function as file.py:name, got {describe(arguments)}"
    if not isinstance(arguments, list):
        return f"expected a list, got {describe(arguments)}"
    if form not in LIST_FORMS:
        return _numbers_problem(form, arguments)
    if not arguments:
        return "needs at least one value"
    if form == "choice" and any("grid_search" in path for path, _ in leaves(arguments)):
        return "a grid inside a choice makes the number of trials random; use a grid for both"
    return None


def _numbers_problem(form: str, numbers: list[Any]) -> str | None:
    """Says what is wrong with the arguments of a sampling function such as `uniform`, if anything is."""
    names = _ARGUMENTS[form]
    if form == "qrandint" and len(numbers) == 2:  # the one step that Tune has a default for
        numbers = [*numbers, 1]
    types, noun = ((int,), "whole numbers") if form.endswith("int") else ((int, float), "numbers")
    if len(numbers) != len(names) or any(type(number) not in types or abs(number) == math.inf for number in numbers):
        return f"expected {'two' if len(names) == 2 else 'three'} unquoted {noun}, [{', '.join(names)}]"
    for name, number in zip(names, numbers, strict=True):
        if name in ("sd", "q") and number <= 0:
            return f"{name} must be above zero, got {number}"
    return _bounds_problem(form, *numbers) if "lower" in names else None


def _bounds_problem(form: str, lower: float, upper: float, step: float | None = None) -> str | None:
    if lower >= upper:
        return f"the lower bound {lower} must be below the upper bound {upper}"
    if "log" in form and lower <= 0:
        return "the bounds must be above zero; they are values, not exponents"
    if step is None:
        return None
    if form.endswith("int"):
        if upper // step * step < lower:
            return f"no multiple of the step {step} lies between the bounds"
    elif not all(math.isclose(bound / step, round(bound / step)) for bound in (lower, upper)):
        return f"Tune needs both bounds to be multiples of the step {step}"
    return None
