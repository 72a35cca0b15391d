"""What the sketches of all kinds of workload share: their parts, and helpers that write Python source.

A sketch is a workload written as plain Ray code, which needs nothing of this package. `repro.script` puts the start of
Ray before it and a verdict after it, to make the short script of a bug report. Where plain code would not do just what
the run did, the writer raises `CannotSketch`, and the report gets a script that replays the scenario instead.

Text from the user enters a sketch only as a literal, or as a name that has been checked to be one.
"""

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
    """Plain Ray code would show something other than the run did. The message completes "because ..."."""


class Question(enum.Enum):
    """What a sketch must find out for the verdict to be made.

    It leaves the answers in the variable `seen`, a dictionary by the name of each trial or actor.
    """

    LOOK = enum.auto()
    """What the code given as `look` returns in the process of each, after its own code has run."""
    LOOK_TOGETHER = enum.auto()
    """What `look` returns in each, at a time when all of them hold their resources."""
    LOOK_IN_BUNDLES = enum.auto()
    """What `look` returns in each. `aims` then has its group's name and bundle's index, and `groups` has the groups."""
    STARTED = enum.auto()
    """Whether each trial or actor started."""
    RESERVED = enum.auto()
    """The GPUs that Ray reserved for each."""


@dataclass
class Sketch:
    """A workload as plain Ray code, in the parts that `repro.script` puts together."""

    definitions: list[str] = field(default_factory=list)
    """The functions, classes and constants, which come before the start of Ray."""
    statements: list[str] = field(default_factory=list)
    """The statements that run the work, after the start of Ray."""
    imports: list[str] = field(default_factory=list)
    """Its import statements, other than those of the standard library and of `ray` itself."""
    keys: tuple[str, ...] = ()
    """The scenario's keys that it stands for."""
    looked_at: set[str] | None = None
    """The actors that are up at the end, which are the only ones that it looks at. None if it looks at all work."""


class Code(str):
    """Python source, which `python` writes as it is rather than as a string literal."""


def require_known(given: Iterable[str], known: Container[str], where: str = "") -> None:
    """Raises `CannotSketch` for a key that the sketch would leave out, since that may be the cause of the fault."""
    for key in given:
        if key not in known:
            raise CannotSketch(f"a short script has no place for the key {where}{key}")


def imported(target: Target, sketch: Sketch) -> Code:
    """Adds an import of the user's function or class to the sketch, and returns the name that it has there."""
    module = target.file.stem if target.file else str(target.module)
    if not all(word.isidentifier() and not keyword.iskeyword(word) for word in [*module.split("."), target.name]):
        raise CannotSketch(f"{target.text} cannot be named in an import statement")
    plain = f"from {module} import {target.name}"
    rivals = [line for line in sketch.imports if line.endswith(f" {target.name}") and line != plain]
    is_taken = rivals or target.name in _TAKEN or target.name in vars(builtins)
    name = f"{module.replace('.', '_')}_{target.name}" if is_taken else target.name
    sketch.imports.append(f"{plain} as {name}" if is_taken else plain)
    return Code(name)


def plain_function(target: Target) -> ast.FunctionDef:
    """Returns the definition of the user's function, if a script can call it and look at its process afterwards.

    Raises `CannotSketch` for anything else, such as a class, a generator or a decorated function.
    """
    module = ast.parse(target.file.read_bytes()).body if target.file else []
    if any(MASK in ast.unparse(node) for node in module if not isinstance(node, ast.FunctionDef | ast.ClassDef)):
        raise CannotSketch(f"the module of {target.text} deals with {MASK} as it is imported")
    match [node for node in module if isinstance(node, ast.FunctionDef) and node.name == target.name]:
        case [function] if not function.decorator_list and not _yields(function):
            return function
    raise CannotSketch(f"{target.text} is not a plain function in a file of its own")


def _yields(function: ast.FunctionDef) -> bool:
    return any(isinstance(node, ast.Yield | ast.YieldFrom) for node in ast.walk(function))


def call(function: str, /, *arguments: Any, **keywords: Any) -> Code:
    """Returns the source of a call with these values as its arguments."""
    items = [*map(python, arguments), *(_after(f"{name}=", python(value)) for name, value in keywords.items())]
    return Code(_enclosed(f"{function}(", items, ")", _WIDEST_CALL))


def python(value: Any) -> str:
    """Returns the source of a literal for plain data."""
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
    """Returns a copy of the data with whole amounts as people write them: 1, where a scenario has read 1.0."""
    if isinstance(value, Mapping):
        return {key: amounts(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [amounts(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _after(prefix: str, code: str) -> str:
    """Puts `prefix` in front of the code, and indents the code's later lines to match."""
    return prefix + code.replace("\n", "\n" + " " * len(prefix))


def _enclosed(opening: str, items: list[str], closing: str, width: int = _WIDEST_DATA) -> str:
    """Lists the items between brackets, with as many on each line as fit, since a script is short of lines."""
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
