"""Expands `matrix:`, which turns one document into several scenarios, each with some values replaced.

A setting is one value for one dotted path, such as `tune.config.lr`, and an item is the settings of one scenario.
`loading` calls `read_matrix` for the items, and then `label` and `apply` for each.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from placement_checks.scenario.model import Scenario
from placement_checks.scenario.reading.problems import PlacedProblem, Position, describe, nearest
from placement_checks.scenario.reading.tree import MAX_DEPTH, PlacedDict, PlacedList, canonical, is_blank, written_key

_MAX_ITEMS = 256
"""The most scenarios that one matrix may make."""
_MAX_PATHS = 32
"""The most dotted paths that one item of a matrix may set."""
_LONGEST_LABEL = 40
"""The most characters of a value in an item's name. A longer value is shown by its number, such as `#2`."""


class MatrixSetting(NamedTuple):
    """One value for one dotted path, with the positions of both in the file."""

    path: str
    value: Any
    path_position: Position
    position: Position
    number: int
    """Its place among the alternatives, from 1; it names a value too long to show."""


class MatrixError(Exception):
    """A setting's path leads to no place in the document where its value could go."""


def read_matrix(matrix: object, position: Position, problems: list[PlacedProblem]) -> list[tuple[MatrixSetting, ...]]:
    """Returns the items: every combination of a mapping's lists, or the mappings of a list one by one.

    If the matrix has problems, they are added to `problems` and there are no items.
    """
    problems_before = len(problems)
    items: Iterable[tuple[MatrixSetting, ...]]
    if isinstance(matrix, PlacedDict) and matrix:
        axes = [list(_axis(matrix, path, problems)) for path in matrix]
        problems += _path_problems([axis[0] for axis in axes if axis])
        count, items = math.prod(map(len, axes)), itertools.product(*axes)
    elif isinstance(matrix, PlacedList) and matrix and all(isinstance(row, PlacedDict) and row for row in matrix):
        count, items = len(matrix), [_row(row, number) for number, row in enumerate(matrix, start=1)]
        problems += (problem for item in items for problem in _path_problems(item))
    else:
        problems.append(
            PlacedProblem(position, "matrix: expected paths with lists of values, as in {tune.config.lr: [1, 2]}")
        )
        return []
    if count > _MAX_ITEMS:
        problems.append(PlacedProblem(position, f"matrix: more than the limit of {_MAX_ITEMS} items"))
    return list(items) if len(problems) == problems_before else []


def label(settings: tuple[MatrixSetting, ...]) -> list[str]:
    """Returns the parts of an item's name, such as `["lr=0.1"]` for `tune.config.lr`.

    A path is shown whole only if another ends in the same key.
    """
    endings = [setting.path.rpartition(".")[2] for setting in settings]
    uses = Counter(endings)
    labels = []
    for setting, ending in zip(settings, endings, strict=True):
        shown = _show(setting.value)
        if len(shown) > _LONGEST_LABEL or not shown.isprintable():
            shown = f"#{setting.number}"
        labels.append(f"{ending if uses[ending] == 1 else setting.path}={shown}")
    return labels


def apply(document: PlacedDict, settings: tuple[MatrixSetting, ...], problems: list[PlacedProblem]) -> PlacedDict:
    """Returns a copy of the document with the settings made. What an alias shares with another place stays."""
    for setting in settings:
        try:
            document = _replace(document, setting.path.split("."), setting)
        except MatrixError as error:
            problems.append(PlacedProblem(setting.path_position, f"matrix: cannot set {setting.path!r}: {error}"))
    return document


def _axis(matrix: PlacedDict, path: str, problems: list[PlacedProblem]) -> Iterator[MatrixSetting]:
    """Yields a setting for each value in the list of one path."""
    values = matrix[path]
    if not isinstance(values, PlacedList) or not values:
        got = "an empty one" if values == [] else describe(values)
        problems.append(
            PlacedProblem(matrix.key_positions[path], f"matrix: {path!r} needs a list of values, got {got}")
        )
        return
    for index, value in enumerate(values):
        yield MatrixSetting(str(path), value, matrix.key_positions[path], values.positions[index], index + 1)


def _row(row: PlacedDict, number: int) -> tuple[MatrixSetting, ...]:
    return tuple(
        MatrixSetting(str(path), row[path], row.key_positions[path], row.positions[path], number) for path in row
    )


def _path_problems(settings: Sequence[MatrixSetting]) -> Iterator[PlacedProblem]:
    if len(settings) > _MAX_PATHS:
        yield PlacedProblem(settings[_MAX_PATHS].path_position, f"matrix: more than the limit of {_MAX_PATHS} paths")
        return
    paths = {setting.path for setting in settings}
    for setting in settings:
        steps = setting.path.split(".")
        outer = [path for path in paths if setting.path.startswith(f"{path}.")]
        if not all(steps) or len(steps) > MAX_DEPTH // 2:
            cause = f"is not a path of 1 to {MAX_DEPTH // 2} keys joined by dots"
        elif canonical(steps[0]) not in Scenario.keys_in_yaml():
            match = nearest(steps[0], Scenario.keys_in_yaml(), cutoff=0.7)
            example = ".".join([match, *steps[1:]]) if match else f"tune.config.{steps[-1]}"
            cause = f"is not a path from the top of the scenario; did you mean {example!r}?"
        elif outer:
            cause = f"lies inside {min(outer)!r}, which the matrix also sets"
        else:
            continue
        yield PlacedProblem(setting.path_position, f"matrix: {setting.path!r} {cause}")


def _replace(node: object, steps: list[str], setting: MatrixSetting) -> Any:
    """Returns a copy of `node` with the setting's value at `steps`. Missing mappings on the way are created."""
    if not steps:
        return setting.value
    step, rest = steps[0], steps[1:]
    if isinstance(node, PlacedList):
        return _replace_item(node, step, rest, setting)
    if node is None or is_blank(node):
        node = PlacedDict()
    if not isinstance(node, PlacedDict):
        raise MatrixError(f"{step!r} would be inside {describe(node)}")
    key = written_key(node, step)
    if key not in (None, step):
        raise MatrixError(f"the scenario spells {step!r} as {key!r}")
    copy = node.without()
    value = _replace(node.get(step), rest, setting)
    if rest and step in node:
        copy[step] = value
    else:
        copy.put(step, value, setting.path_position, setting.position)
    return copy


def _replace_item(items: PlacedList, step: str, rest: list[str], setting: MatrixSetting) -> PlacedList:
    if step not in map(str, range(len(items))):
        raise MatrixError(f"{step!r} is not an index, from 0, of a list of {len(items)}")
    copy = PlacedList()
    for index, (item, position) in enumerate(zip(items, items.positions, strict=True)):
        if index == int(step):
            item, position = _replace(item, rest, setting), position if rest else setting.position
        copy.add(item, position)
    return copy


def _show(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_show(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "(" + ",".join(map(_show, value)) + ")"
    return "null" if value is None else str(value)
