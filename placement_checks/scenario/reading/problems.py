"""The types in which all of `scenario` says what is wrong and where, and the words that its messages share.

A validator knows only keys, and reports a `Problem`. `loading` looks those keys up in the file to make a
`PlacedProblem`, and at the end raises one `ScenarioError` with all of them.
"""

import difflib
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from placement_checks.errors import UsageError

KeyPath = tuple[str | int, ...]
"""The keys and list indices that lead to a value."""


class ScenarioError(UsageError):
    """A scenario cannot be used. The text holds every problem, a line each, as `file:line:column: cause`."""


class Position(NamedTuple):
    """A place in a file, counted from 1."""

    line: int
    column: int

    @classmethod
    def after(cls, text: str) -> "Position":
        """Returns the place of the character that follows `text`."""
        return cls(text.count("\n") + 1, len(text) - text.rfind("\n"))


class Problem(NamedTuple):
    """Something wrong in a scenario, known by the keys that lead to it."""

    path: KeyPath
    cause: str
    at_key: bool = False
    """The problem is in the last key of the path rather than in its value."""

    def under(self, *keys: str | int) -> "Problem":
        """Returns this problem as seen from further up, with `keys` in front of its path."""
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
    """Returns the end of a message about an unknown `word`: the nearest choice or, if none is near, all of them."""
    choices = list(choices)
    longer = [choice for choice in choices if len(word) > 3 and choice.startswith(word)]
    match = nearest(word, longer, cutoff=0) or nearest(word, choices)
    return f"did you mean {match!r}?" if match else f"valid {noun}: {', '.join(choices)}"


def nearest(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    """Returns the choice most like `word` in any letter case, if their likeness, from 0 to 1, reaches `cutoff`."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(word[:100].lower(), by_lower_case, n=1, cutoff=cutoff)
    return by_lower_case[matches[0]] if matches else None


def describe(value: object) -> str:
    """Returns the words for a value in a message that says "expected ..., got ..."."""
    if isinstance(value, Mapping):
        return "a mapping"
    if isinstance(value, list | tuple):
        return "a list"
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    if isinstance(value, str):
        return repr(value if len(value) <= 60 else value[:57] + "...") if value else "an empty value"
    return repr(value) if isinstance(value, int | float) else f"a Python {type(value).__name__}"
