"""A workload as plain Ray code, for the short script of a bug report. Users' text enters it only as literals."""

import ast
import builtins
import enum
import keyword
import math
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from placement_checks.gpu.masks import MASK
from placement_checks.scenario import Target

PATIENCE = 45
"""Seconds for which a script lets work wait before it calls it not placed."""
_WIDEST_CALL, _WIDEST_DATA = 106, 85
"""In columns. A call may follow an assignment, and data its keyword."""
_TAKEN = {
    *("os", "signal", "site", "sys", "tempfile", "time", "Path", "ray", "tune", "torch", "pynvml", "Cluster", "home"),
    *("cluster", "node", "look", "seen", "trial", "config", "TRIALS", "analysis", "Worker", "workers", "groups", "i"),
    *("tasks", "task", "aims", "calls", "ready", "settle", "strategy"),
}
"""The names that a script binds before it is done with the user's."""


class CannotSketch(Exception):
    """Plain code would show something other than the run did. The message completes "because ..."."""


class Question(enum.Enum):
    """What a sketch leaves in the variable `seen`, a dictionary by the name of each trial or actor."""

    LOOK = enum.auto()
    """What the script's `look` returned in its process, after its own code."""
    LOOK_TOGETHER = enum.auto()
    """The same, while all of them held their resources."""
    LOOK_IN_BUNDLES = enum.auto()
    """The same. Also, `aims` has the group's name and the bundle's index for each, and `groups` has the groups."""
    STARTED = enum.auto()
    """Whether it started."""
    RESERVED = enum.auto()
    """The GPUs that Ray reserved for it."""


@dataclass
class Sketch:
    definitions: list[str] = field(default_factory=list)
    statements: list[str] = field(default_factory=list)
    """They follow the start of Ray."""
    imports: list[str] = field(default_factory=list)
    """Other than of the standard library and `ray` itself."""
    keys: tuple[str, ...] = ()
    """The scenario's keys that it stands for."""
    looked_at: set[str] | None = None
    """The holders that `seen` has, if it has only those that are left at the end."""


class Code(str):
    """Python source among data."""


def require_known(given: Iterable[str], known: Container[str], where: str = "") -> None:
    """A key that a sketch does not write may be the cause of the fault."""
    for key in given:
        if key not in known:
            raise CannotSketch(f"a short script has no place for the key {where}{key}")


def imported(target: Target, sketch: Sketch) -> Code:
    """Imports the user's function or class, and gives its name."""
    module = target.file.stem if target.file else str(target.module)
    if not all(it.isidentifier() and not keyword.iskeyword(it) for it in [*module.split("."), target.name]):
        raise CannotSketch(f"{target.text} cannot be named in an import statement")
    plain = f"from {module} import {target.name}"
    rivals = [it for it in sketch.imports if it.endswith(f" {target.name}") and it != plain]
    is_taken = rivals or target.name in _TAKEN or target.name in vars(builtins)
    name = f"{module.replace('.', '_')}_{target.name}" if is_taken else target.name
    sketch.imports.append(f"{plain} as {name}" if is_taken else plain)
    return Code(name)


def plain_function(target: Target) -> ast.FunctionDef:
    """The definition of the user's function, if a script can call it and look at its process afterwards."""
    module = ast.parse(target.file.read_bytes()).body if target.file else []
    if any(MASK in ast.unparse(it) for it in module if not isinstance(it, ast.FunctionDef | ast.ClassDef)):
        raise CannotSketch(f"the module of {target.text} deals with {MASK} as it is imported")
    found = [it for it in module if isinstance(it, ast.FunctionDef) and it.name == target.name]
    if len(found) != 1 or found[0].decorator_list or any(_yields(it) for it in ast.walk(found[0])):
        raise CannotSketch(f"{target.text} is not a plain function in a file of its own")
    return found[0]


def _yields(node: ast.AST) -> bool:
    return isinstance(node, ast.Yield | ast.YieldFrom)


def call(function: str, /, *arguments: Any, **keywords: Any) -> Code:
    items = [*map(python, arguments), *(_after(f"{name}=", python(value)) for name, value in keywords.items())]
    return Code(_enclosed(f"{function}(", items, ")", _WIDEST_CALL))


def python(value: Any) -> str:
    if isinstance(value, Code):
        return value
    if isinstance(value, Mapping):
        return _enclosed("{", [_after(f"{python(key)}: ", python(item)) for key, item in value.items()], "}")
    if isinstance(value, list | tuple):
        return _enclosed("[", [python(item) for item in value], "]")
    if isinstance(value, str):
        literal = repr(str(value))
        return literal if '"' in value or "'" in value else f'"{literal[1:-1]}"'
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    return repr(value)


def amounts(value: Any) -> Any:
    """Resources as people write them: 1, where a scenario has read 1.0."""
    if isinstance(value, Mapping):
        return {key: amounts(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [amounts(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _after(prefix: str, code: str) -> str:
    return prefix + code.replace("\n", "\n" + " " * len(prefix))


def _enclosed(opening: str, items: list[str], closing: str, width: int = _WIDEST_DATA) -> str:
    """With as many items on each line as fit, since lines are what a script is short of."""
    indent = " " * (len(opening) if len(opening) <= 30 else 8)
    lines = [opening]
    for item in items:
        if lines == [opening]:
            lines[-1] += item.replace("\n", f"\n{indent}")
        elif "\n" not in lines[-1] + item and len(lines[-1] + item) <= width:
            lines[-1] += f", {item}"
        else:
            lines[-1] += ","
            lines.append(indent + item.replace("\n", f"\n{indent}"))
    return "\n".join(lines) + closing
