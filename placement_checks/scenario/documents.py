"""A scenario as plain data, as `Scenario.as_document` gives it: look-ups, and edits that give a copy."""

import copy
from collections.abc import Iterable, Iterator
from typing import Any

from placement_checks.scenario.model import runtime_envs
from placement_checks.scenario.reading.problems import KeyPath

Document = dict[str, Any]


def at(document: Any, path: KeyPath) -> Any:
    """None where there is nothing."""
    for key in path:
        if isinstance(document, list) and isinstance(key, int) and key < len(document):
            document = document[key]
        else:
            document = document.get(key) if isinstance(document, dict) else None
    return document


def with_value(document: Document, path: KeyPath, value: Any) -> Document:
    document = copy.deepcopy(document)
    at(document, path[:-1])[path[-1]] = value
    return document


def without(document: Document, paths: Iterable[KeyPath]) -> Document:
    """Sections that this empties go too."""
    document = copy.deepcopy(document)
    for path in paths:
        while isinstance(parent := at(document, path[:-1]), dict) and path[-1] in parent:
            del parent[path[-1]]
            path = path[:-1]
            if parent or path[-1:] not in (("env",), ("env_vars",), ("runtime_env",), ("config",)):
                break
    return document


def variables(document: Document) -> Iterator[tuple[KeyPath, Any]]:
    """Every environment variable that it sets, with its value."""
    nodes = document.get("nodes")
    of_nodes = [("nodes", number, "env") for number in range(len(nodes) if isinstance(nodes, list) else 0)]
    for path in [("env",), *of_nodes, *((*path, "env_vars") for path in runtime_envs(document))]:
        if isinstance(table := at(document, path), dict):
            yield from (((*path, name), value) for name, value in table.items())


def dotted(path: KeyPath) -> str:
    return ".".join(map(str, path))
