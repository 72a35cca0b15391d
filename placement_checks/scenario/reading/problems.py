"""What is wrong with a scenario, where, and how to say so."""

import difflib
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from placement_checks.errors import UsageError

KeyPath = tuple[str | int, ...]


class ScenarioError(UsageError):
    """A scenario cannot be used. The text holds every problem, a line each, as `file:line:column: cause`."""


class Position(NamedTuple):
    """A place in a file, counted from 1."""

    line: int
    column: int

    @classmethod
    def after(cls, text: str) -> "Position":
        """The place of the character that follows `text`."""
        return cls(text.count("\n") + 1, len(text) - text.rfind("\n"))


class Problem(NamedTuple):
    """Something wrong in a scenario, known by the keys that lead to it."""

    path: KeyPath
    cause: str
    at_key: bool = False
    """The problem is in the last key of the path rather than in its value."""

    def under(self, *keys: str | int) -> "Problem":
        return self._replace(path=(*keys, *self.path))

    def __str__(self) -> str:
        path = self.path[:-1] if self.at_key else self.path
        dotted = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path).removeprefix(".")
        return f"{dotted}: {self.cause}" if dotted else self.cause


class PlacedProblem(NamedTuple):
    """Something wrong in a scenario, known by its place in a file."""

    position: Position
    cause: str


class UnreadableError(Exception):
    """A problem after which the rest of the file cannot be read."""

    def __init__(self, position: Position, cause: str) -> None:
        super().__init__(cause)
        self.problem = PlacedProblem(position, cause)


def suggestion(word: str, choices: Iterable[str], *, noun: str = "keys") -> str:
    """The end of a message about an unknown `word`: the nearest choice or, if none is near, all of them."""
    choices = list(choices)
    longer = [choice for choice in choices if len(word) > 3 and choice.startswith(word)]
    if match := nearest(word, longer, cutoff=0) or nearest(word, choices):
        return f"did you mean {match!r}?"
    return f"valid {noun}: {', '.join(choices)}"


def nearest(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    by_lower_case = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(word[:100].lower(), by_lower_case, n=1, cutoff=cutoff)
    return by_lower_case[matches[0]] if matches else None


def describe(value: object) -> str:
    """A value as a message names it."""
    if isinstance(value, Mapping):
        return "a mapping"
    if isinstance(value, list | tuple):
        return "a list"
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    if isinstance(value, str):
        return repr(value if len(value) <= 60 else value[:57] + "...") if value else "an empty value"
    return repr(value) if isinstance(value, int | float) else f"a Python {type(value).__name__}"
