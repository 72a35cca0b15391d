"""Edits of a scenario's document, each of which gives a copy."""

import copy
from collections.abc import Iterable, Iterator
from typing import Any

from placement_checks.scenario.problems import KeyPath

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


def runtime_envs(document: Document) -> Iterator[tuple[KeyPath, Document]]:
    actors = document.get("actors")
    names = actors if isinstance(actors, dict) else ()
    return _tables(document, [("runtime_env",), *(("actors", name, "runtime_env") for name in names)])


def variable_tables(document: Document) -> Iterator[tuple[KeyPath, Document]]:
    nodes = document.get("nodes")
    of_nodes = [("nodes", number, "env") for number in range(len(nodes) if isinstance(nodes, list) else 0)]
    return _tables(document, [("env",), *of_nodes, *((*path, "env_vars") for path, _ in runtime_envs(document))])


def _tables(document: Document, paths: Iterable[KeyPath]) -> Iterator[tuple[KeyPath, Document]]:
    return ((path, table) for path in paths if isinstance(table := at(document, path), dict))
