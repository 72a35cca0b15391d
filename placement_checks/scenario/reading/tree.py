"""YAML data that remembers where and how it was typed.

Scalars stay text until a field reads them, since only the field knows whether `01` is a mask or a number.
"""

from collections.abc import Mapping
from typing import Any

from placement_checks.scenario.reading.problems import KeyPath, Position, Problem

MAX_DEPTH = 32
MAX_VALUES = 10_000
"""Keys and values in one file, with every alias counted as what it stands for."""


class Unquoted(str):
    """A scalar typed without quotes, so that it may stand for a number, a boolean or nothing at all."""

    __slots__ = ()


class PlacedDict(dict[str, Any]):
    """A mapping with the positions of its keys and values."""

    def __init__(self) -> None:
        super().__init__()
        self.key_positions: dict[str, Position] = {}
        self.positions: dict[str, Position] = {}

    def put(self, key: str, value: Any, key_position: Position, position: Position) -> None:
        self[key] = value
        self.key_positions[key] = key_position
        self.positions[key] = position

    def take(self, source: "PlacedDict", key: str) -> None:
        self.put(key, source[key], source.key_positions[key], source.positions[key])

    def without(self, *keys: str) -> "PlacedDict":
        """A shallow copy that lacks `keys`."""
        copy = PlacedDict()
        for key in self:
            if key not in keys:
                copy.take(self, key)
        return copy


class PlacedList(list[Any]):
    """A list with the positions of its items."""

    def __init__(self) -> None:
        super().__init__()
        self.positions: list[Position] = []

    def add(self, value: Any, position: Position) -> None:
        self.append(value)
        self.positions.append(position)


def is_blank(value: object) -> bool:
    """Whether nothing at all was typed after the colon."""
    return isinstance(value, Unquoted) and not value


def canonical(key: object) -> str:
    """One spelling for a key of the format, whatever its letter case, and with `-` for `_`."""
    return str(key).strip().lower().replace("-", "_").replace(" ", "_")


def written_key(mapping: Mapping[Any, Any], key: object) -> Any:
    """The key of `mapping` that spells `key`, or None."""
    if key in mapping:
        return key
    return next((written for written in mapping if canonical(written) == canonical(key)), None)


def is_written(path: KeyPath, node: object) -> bool:
    """Whether the path leads to something below the top of the tree `node`."""
    for step in path:
        if isinstance(node, dict) and (key := written_key(node, step)) is not None:
            node = node[key]
        elif isinstance(node, list) and isinstance(step, int) and step < len(node):
            node = node[step]
        else:
            return False
    return bool(path)


def locate(problem: Problem, node: object, position: Position) -> Position:
    """Where a problem lies in the tree `node`; as near as it gets if its path leads to something not written."""
    key_position = position
    for step in problem.path:
        if isinstance(node, PlacedDict) and (key := written_key(node, step)) is not None:
            node, key_position, position = node[key], node.key_positions[key], node.positions[key]
        elif isinstance(node, PlacedList) and isinstance(step, int) and step < len(node):
            node, key_position, position = node[step], node.positions[step], node.positions[step]
        else:
            return key_position if isinstance(node, dict) else position
    # A block starts on the line below its key, and a blank nowhere.
    return key_position if problem.at_key or isinstance(node, dict | list) or is_blank(node) else position
