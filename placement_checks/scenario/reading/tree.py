"""The types of YAML data that remembers where and how it was typed, and ways to look keys up in it.

`yaml_reader` builds such a tree, the models read it as ordinary dicts and lists, and `loading` finds the line of each
problem in it. Scalars stay text until a field reads them, since only the field knows whether `01` is a value of
`CUDA_VISIBLE_DEVICES` or a number.
"""

from collections.abc import Mapping
from typing import Any

from placement_checks.scenario.reading.problems import KeyPath, Position, Problem

MAX_DEPTH = 32
"""The most levels to which a scenario's mappings and lists may be nested."""
MAX_VALUES = 10_000
"""The most keys and values in one file, with every alias counted as what it stands for."""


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
        """Copies one entry of `source`, with its positions."""
        self.put(key, source[key], source.key_positions[key], source.positions[key])

    def without(self, *keys: str) -> "PlacedDict":
        """Returns a shallow copy that lacks `keys`."""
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
    """Returns the format's own spelling of a key: in lower case, and with `_` for `-` and for spaces."""
    return str(key).strip().lower().replace("-", "_").replace(" ", "_")


def written_key(mapping: Mapping[Any, Any], key: object) -> Any:
    """Returns the key of `mapping` that is a spelling of `key`, or None."""
    if key in mapping:
        return key
    return next((written for written in mapping if canonical(written) == canonical(key)), None)


def is_written(path: KeyPath, node: object) -> bool:
    """Whether the path leads to something below the top of the tree `node`."""
    for step in path:
        key = written_key(node, step) if isinstance(node, dict) else None
        if isinstance(node, dict) and key is not None:
            node = node[key]
        elif isinstance(node, list) and isinstance(step, int) and step < len(node):
            node = node[step]
        else:
            return False
    return bool(path)


def locate(problem: Problem, node: object, position: Position) -> Position:
    """Returns where a problem lies in the tree `node`, which starts at `position`.

    If the problem's path leads to something that is not written, the answer is the last place on the way that is.
    """
    key_position = position
    for step in problem.path:
        key = written_key(node, step) if isinstance(node, dict) else None
        if isinstance(node, PlacedDict) and key is not None:
            node, key_position, position = node[key], node.key_positions[key], node.positions[key]
        elif isinstance(node, PlacedList) and isinstance(step, int) and step < len(node):
            node, key_position, position = node[step], node.positions[step], node.positions[step]
        else:
            return key_position if isinstance(node, dict) else position
    # A block starts on the line below its key, and a blank nowhere.
    return key_position if problem.at_key or isinstance(node, dict | list) or is_blank(node) else position
