"""Finds out from Python source, without importing it, which names a user's file defines and RLlib has.

`targets` uses this to refuse a misspelt name while the scenario is loaded. An import would run the user's code, and
take seconds for RLlib.
"""

import ast
import functools
import importlib.machinery
import symtable
import warnings
from collections.abc import Iterator
from importlib.util import decode_source
from pathlib import Path

from placement_checks.scenario.reading.problems import nearest

# For a Ray that is not installed, or whose registry is laid out in another way.
_USUAL_ALGORITHMS = ("APPO", "BC", "CQL", "DQN", "DreamerV3", "IMPALA", "IQL", "MARWIL", "PPO", "SAC")


def definition_problem(file: Path, name: str) -> str | None:
    """Says why importing `name` from `file` is certain to fail, or returns None if it may succeed."""
    try:
        names = _top_level_names(file.read_bytes())
    except OSError as error:
        return f"{file.name} cannot be read: {error.strerror}"
    except SyntaxError as error:
        where = f" on line {error.lineno}" if error.lineno else ""
        return f"{file.name} has a syntax error{where}: {error.msg}"
    except ValueError as error:
        return f"{file.name} is not Python source: {error}"
    except (RecursionError, MemoryError):  # too deeply nested to tell
        return None
    if names is None or name in names:
        return None
    match = nearest(name, names)
    return f"{file.name} defines no {name!r} at its top level" + (f"; did you mean {match!r}?" if match else "")


@functools.lru_cache(maxsize=64)
def _top_level_names(content: bytes) -> frozenset[str] | None:
    """Returns the names that a module binds, or None if it may bind others as it runs."""
    source = decode_source(content)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tree = ast.parse(source)
        symbols = symtable.symtable(source, "<target>", "exec").get_symbols()
    names = frozenset(
        symbol.get_name()
        for symbol in symbols
        if symbol.is_assigned() or symbol.is_imported() or symbol.is_declared_global()
    )
    return None if "__getattr__" in names or any(map(_binds_unknown_names, ast.walk(tree))) else names


def _binds_unknown_names(node: ast.AST) -> bool:
    match node:
        case ast.alias(name="*") | ast.Attribute(value=ast.Name(id="sys"), attr="modules"):
            return True
        case ast.Call(func=ast.Name(id="globals" | "locals" | "exec")) | ast.Call(func=ast.Name(id="vars"), args=[]):
            return True
    return False


@functools.cache
def rllib_algorithms() -> tuple[str, ...]:
    """Returns the names in the installed RLlib's registry, or the usual ones if that cannot be read."""
    spec = importlib.machinery.PathFinder.find_spec("ray")
    if spec is None or spec.origin is None:
        return _USUAL_ALGORITHMS
    try:
        tree = ast.parse(Path(spec.origin).with_name("rllib").joinpath("algorithms", "registry.py").read_bytes())
    except (OSError, SyntaxError):
        return _USUAL_ALGORITHMS
    return tuple(_registry_keys(tree)) or _USUAL_ALGORITHMS


def _registry_keys(tree: ast.Module) -> Iterator[str]:
    for statement in tree.body:
        match statement:
            case ast.Assign(targets=[ast.Name(id="ALGORITHMS")], value=ast.Dict(keys=keys)):
                yield from (str(key.value) for key in keys if isinstance(key, ast.Constant))
