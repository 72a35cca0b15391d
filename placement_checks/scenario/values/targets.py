"""Reads targets, which name the code that a scenario runs: a built-in, an RLlib algorithm or the user's own.

Nothing is imported here. A name in a file is checked against that file's source, and `workloads.user_code` imports it
when the run starts.
"""

import os
import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo, WithJsonSchema

from placement_checks.scenario.reading.files import similar_name
from placement_checks.scenario.reading.problems import describe, nearest
from placement_checks.scenario.values.scalars import read_name
from placement_checks.scenario.values.section import surroundings
from placement_checks.scenario.values.sources import definition_problem, rllib_algorithms

BUILT_IN = "hold_gpu"
_NAME = r"[^\W\d]\w*"
MODULE_TARGET = re.compile(rf"({_NAME}(?:\.{_NAME})*):({_NAME})")
_FILE_TARGET = re.compile(rf"(.+\.py):({_NAME})")


class Target(BaseModel):
    """A function, a class or an algorithm, by name."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    kind: Literal["builtin", "rllib", "file", "module"] = Field(description="Where the name is found.")
    name: str = Field(description="The attribute, algorithm or built-in.")
    file: Path | None = Field(default=None, description="The absolute path of a `file` target's file.")
    module: str | None = Field(default=None, description="The dotted module of a `module` target.")
    text: str = Field(description="The target as a scenario spells it.")


HOLD_GPU = Target(kind="builtin", name=BUILT_IN, text=BUILT_IN)


def read_target(value: object, folder: Path) -> Target:
    """Reads `hold_gpu`, `PPO`, `train.py:fn` (relative to `folder`) or `pkg.module:Class`. Raises `ValueError`."""
    if isinstance(value, Target):
        return value
    text = read_name(value)
    if text.lower() == BUILT_IN:
        return HOLD_GPU
    if match := _FILE_TARGET.fullmatch(text):
        return _file_target(text, match[1], match[2], folder)
    if match := MODULE_TARGET.fullmatch(text):
        return Target(kind="module", name=match[2], module=match[1], text=text)
    if text.endswith(".py"):
        raise ValueError(f"{text!r} names no function or class; write {text}:NAME")
    if re.fullmatch(r"[\w-]+", text):
        return _algorithm(text)
    raise ValueError(f"expected {BUILT_IN}, an RLlib algorithm, file.py:name or pkg.module:name, got {describe(text)}")


def read_function(value: object, folder: Path) -> Target:
    """Reads a target that must be the user's own code, in a file or a module. Raises `ValueError`."""
    if not isinstance(value, Target) and not re.search(r"\.py$|\S:\w+$", read_name(value)):
        raise ValueError(f"expected a function as file.py:name or pkg.module:name, got {describe(value)}")
    return read_target(value, folder)


def _file_target(text: str, written: str, name: str, folder: Path) -> Target:
    joined = folder / os.path.expanduser(written)
    file = Path(os.path.realpath(joined.parent), joined.name)
    if not os.path.isfile(file):
        match = similar_name(file)
        advice = f"did you mean {match!r}?" if match else "paths are relative to the scenario's folder"
        raise ValueError(f"there is no file {str(file)!r}; {advice}")
    cause = definition_problem(file, name)
    if cause:
        raise ValueError(cause)
    return Target(kind="file", name=name, file=file, text=text)


def _algorithm(text: str) -> Target:
    algorithms = rllib_algorithms()
    for name in algorithms:
        if name.lower() == text.lower():
            return Target(kind="rllib", name=name, text=name)
    match = nearest(text, [BUILT_IN, *algorithms])
    if match:
        raise ValueError(f"{text!r} is neither built in nor an RLlib algorithm; did you mean {match!r}?")
    raise ValueError(
        f"{text!r} is neither {BUILT_IN} nor an RLlib algorithm ({', '.join(algorithms)}); "
        f"name your own code as file.py:{text}"
    )


def _validate(value: object, info: ValidationInfo) -> Target:
    return read_target(value, surroundings(info).folder)


WrittenTarget = Annotated[
    Target,
    BeforeValidator(_validate),
    WithJsonSchema({"type": "string", "examples": [BUILT_IN, "PPO", "train.py:train", "pkg.module:Trainable"]}),
]
