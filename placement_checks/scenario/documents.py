"""Looks into and edits a document, which is a scenario as plain data, as `Scenario.as_document` gives it.

`repro` and `hunt` derive new scenarios this way, and `from_mapping` validates the result. Every edit returns a copy.
"""

import copy
from collections.abc import Iterable, Iterator
from typing import Any

from placement_checks.scenario.model import runtime_envs
from placement_checks.scenario.reading.problems import KeyPath

Document = dict[str, Any]

_DROPPED_WHEN_EMPTY = ("env", "env_vars", "runtime_env", "config")


def at(document: Any, path: KeyPath) -> Any:
    """Returns the value that the path leads to, or None if there is none."""
    for key in path:
        if isinstance(document, list) and isinstance(key, int) and key < len(document):
            document = document[key]
        else:
            document = document.get(key) if isinstance(document, dict) else None
    return document


def with_value(document: Document, path: KeyPath, value: Any) -> Document:
    """Returns a copy with the value at `path`, whose parent must exist."""
    document = copy.deepcopy(document)
    at(document, path[:-1])[path[-1]] = value
    return document


def without(document: Document, paths: Iterable[KeyPath]) -> Document:
    """Returns a copy that lacks these keys, and any table of variables, `runtime_env` or config that this empties."""
    document = copy.deepcopy(document)
    for path in paths:
        _delete(document, path)
    return document


def _delete(document: Document, path: KeyPath) -> None:
    parent = at(document, path[:-1])
    if isinstance(parent, dict) and path[-1] in parent:
        del parent[path[-1]]
        if not parent and len(path) > 1 and path[-2] in _DROPPED_WHEN_EMPTY:
            _delete(document, path[:-1])


def variables(document: Document) -> Iterator[tuple[KeyPath, Any]]:
    """Yields the path and the value of every environment variable that the document sets."""
    nodes = document.get("nodes")
    node_tables = [("nodes", number, "env") for number in range(len(nodes) if isinstance(nodes, list) else 0)]
    for path in [("env",), *node_tables, *((*path, "env_vars") for path in runtime_envs(document))]:
        table = at(document, path)
        if isinstance(table, dict):
            yield from (((*path, name), value) for name, value in table.items())


def dotted(path: KeyPath) -> str:
    return ".".join(map(str, path))
