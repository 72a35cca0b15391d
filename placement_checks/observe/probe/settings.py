"""Lists the texts in a config, each with the names that lead to it, so that the secrets among them can be masked.

`secret_probe` uses it in the job's processes, and `inspection` on the trials that it reads. A config can hold anything,
even a data set or a model. So the walk is bounded, sees what is near the top first, and keeps to what objects have
stored: it calls no property, and resolves no interpolation.
"""

import functools
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from types import ModuleType
from typing import Any

Setting = tuple[tuple[str, ...], str | int]
"""The names that lead to a value, such as `("wandb", "api_key")`, and the value."""

SHORTEST_TEXT, LONGEST_TEXT = 4, 2**14
"""A text of another length is not masked by its value."""
_LEAST_NUMBER, _GREATEST_NUMBER = 10**5, 10**40
"""A whole number outside these is not taken for a password."""
_MOST_ITEMS, _MOST_PARTS = 1000, 10_000
"""How many values are looked at in one container, and in a whole config."""
_CHOICES = ("grid_search", "categories")
"""Under these, Tune's search spaces keep the values that stand for their own name."""


def settings_in(config: object) -> Iterator[Setting]:
    """Yields the config's texts, and its large whole numbers, since a password may be one."""
    waiting: deque[tuple[tuple[str, ...], Any]] = deque([((), config)])
    # By id and last name, as one object may stand under two names. Each is kept, so that its id is not used again.
    entered: dict[tuple[int, tuple[str, ...]], object] = {}
    parts_left = _MOST_PARTS
    while waiting:
        path, value = waiting.popleft()
        kind = type(value)  # `isinstance` would ask a proxy for its class
        if issubclass(kind, str | bytes):
            if SHORTEST_TEXT <= len(value) <= LONGEST_TEXT:
                yield path, value.decode(errors="replace") if isinstance(value, bytes) else str.__str__(value)
        elif kind is int:
            if _LEAST_NUMBER <= value <= _GREATEST_NUMBER:
                yield path, value
        elif kind not in (float, bool) and parts_left > 0 and (id(value), path[-1:]) not in entered:
            entered[id(value), path[-1:]] = value
            for name, part in _parts(value):
                is_named = type(name) is str and name not in _CHOICES
                waiting.append(((*path, name) if is_named else path, part))
                parts_left -= 1


def _parts(value: Any) -> list[tuple[Any, Any]]:
    """Returns what a value holds, each part with its name or None. An object that resists has no parts."""
    try:
        return list(islice(_named_parts(value), _MOST_ITEMS))
    except (AttributeError, TypeError, ValueError, RuntimeError):
        return []


def _named_parts(value: Any) -> Iterable[tuple[Any, Any]]:
    kind = type(value)
    if issubclass(kind, dict):
        return dict.items(value)
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return zip(value._fields, value, strict=False)
    if issubclass(kind, list | tuple | set | frozenset):
        return _after_options(value)
    if kind is functools.partial:
        return dict(value.keywords).items()
    if kind.__module__.startswith("omegaconf."):
        return [(None, sys.modules["omegaconf"].OmegaConf.to_container(value, resolve=False))]
    if callable(value) or issubclass(kind, ModuleType):
        return ()
    declared = [
        *getattr(kind, "__dataclass_fields__", ()),
        *(field.name for field in getattr(kind, "__attrs_attrs__", ())),
    ]
    if declared:  # they may be slots
        return [(name, getattr(value, name, None)) for name in declared]
    attributes = object.__getattribute__(value, "__dict__")
    return [(name, part) for name, part in attributes.items() if not name.startswith("_")]


def _after_options(words: Iterable[Any]) -> Iterator[tuple[str | None, Any]]:
    """Yields each element with the option before it, if any. A list may be a command line."""
    option = None
    for word in words:
        is_option = type(word) is str and word.startswith("-")
        yield None if is_option else option, word
        option = word if is_option and "=" not in word else None
