"""Reads `script:`, which names an unedited Python program. `workloads.script` runs it."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, ValidationInfo, WithJsonSchema

from placement_checks.scenario.reading.problems import Problem, describe
from placement_checks.scenario.values.scalars import read_name
from placement_checks.scenario.values.section import Section, Surroundings, surroundings


def _read_file(value: object, info: ValidationInfo) -> Path:
    written = read_name(str(value) if isinstance(value, Path) else value)
    file = Path(os.path.abspath(surroundings(info).folder / os.path.expanduser(written)))
    if not os.path.isfile(file):
        advice = "put its arguments under `args`" if " " in written else "paths are relative to the scenario's folder"
        raise ValueError(f"there is no file {str(file)!r}; {advice}")
    return file


def _read_argument(value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float) or "\0" in str(value):
        raise ValueError(f"expected one argument as text, got {describe(value)}")
    return str(value)


_Arguments = tuple[Annotated[str, BeforeValidator(_read_argument), WithJsonSchema({"type": ["string", "number"]})], ...]


class ScriptSpec(Section):
    """What to run: `command`, then `file`, then `args`."""

    may_be_blank = frozenset({"args"})

    file: Annotated[Path, BeforeValidator(_read_file)] | None = Field(
        default=None, description="A Python file, relative to the scenario."
    )
    args: _Arguments = Field(default=(), description="Its arguments, exactly as typed.")
    command: _Arguments = Field(
        default=(), description="What runs it, such as `[python, -m, my.package]`. By default, this Python."
    )

    @property
    def argv(self) -> list[str]:
        return [*(self.command or [sys.executable]), *([str(self.file)] if self.file else []), *self.args]

    @classmethod
    def expand_shorthand(cls, value: Any) -> Any:
        return {"file": value} if isinstance(value, str | Path) else value

    @classmethod
    def prepare(cls, given: dict[str, Any], around: Surroundings) -> Iterator[Problem]:
        if "file" not in given and not given.get("command"):
            yield Problem((), "needs a `file`, or a `command`")
