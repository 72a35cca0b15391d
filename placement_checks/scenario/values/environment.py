"""Reads environment variables and Ray's `runtime_env`, for the scenario and for its nodes, actors and tasks.

Values stay exactly as they were typed. The variables that decide which cards a process sees get extra care: a near miss
of such a name is refused, since it would silently have no effect.
"""

import os
from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, WithJsonSchema

from placement_checks.gpu.masks import MASK, NO_MASKS, ORDER
from placement_checks.scenario.reading.problems import describe
from placement_checks.scenario.reading.tree import is_blank
from placement_checks.scenario.values.data import Data
from placement_checks.scenario.values.scalars import Name, read_name
from placement_checks.scenario.values.section import Section, as_mapping, surroundings

_MASK_VARIABLES = (MASK, ORDER, NO_MASKS, "NVIDIA_VISIBLE_DEVICES", "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO")


def bears_on_masks(variables: Iterable[str]) -> bool:
    """Whether any of the variables changes which cards a process sees."""
    return any(name in _MASK_VARIABLES for name in variables)


def _read_variable_name(value: object) -> str:
    name = read_name(value)
    if name != value or any(character in name for character in "= \0"):
        raise ValueError(f"{describe(value)} is not the name of a variable; write NAME: value")
    for variable in _MASK_VARIABLES:
        if name != variable and name.upper().replace("-", "_").rstrip("S") == variable.rstrip("S"):
            raise ValueError(f"{name!r} would have no effect; did you mean {variable!r}?")
    return name


def _read_variable_value(value: object) -> str:
    if value is None or is_blank(value):
        # An empty mask hides every GPU and an unset one shows them all.
        raise ValueError('no value: write "" to set the variable empty, or remove it to leave it unset')
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError(f'expected text such as "0,1", got {describe(value)}')
    if "\0" in str(value):
        raise ValueError("a variable cannot hold a NUL character")
    return str(value)


Variables = dict[
    Annotated[str, BeforeValidator(_read_variable_name)],
    Annotated[str, BeforeValidator(_read_variable_value), WithJsonSchema({"type": ["string", "number", "boolean"]})],
]


def _resolve_local(location: str, info: ValidationInfo) -> str:
    """Makes a local path absolute, from the scenario's folder, and leaves a URI alone.

    Ray would start from the working directory, which differs from one way of running to another.
    """
    if "://" in location:
        return location
    path = os.path.realpath(surroundings(info).folder / os.path.expanduser(location))
    if not os.path.exists(path):
        raise ValueError(f"{path!r} does not exist; paths are relative to the scenario's folder")
    return path


_Location = Annotated[Name, AfterValidator(_resolve_local)]


class RuntimeEnvKeys(Section):
    """Ray's runtime environment. Ray takes an unknown key for a plugin's and ignores it, so keys are checked here."""

    may_be_blank = frozenset({"env_vars"})

    env_vars: Variables = Field(default={}, description="Variables of every worker, exactly as typed.")
    working_dir: _Location | None = Field(default=None, description="A folder or URI that workers run in.")
    py_modules: tuple[_Location, ...] = Field(default=(), description="Folders, wheels or URIs that workers import.")
    worker_process_setup_hook: Name | None = Field(
        default=None, description="`module.function`, called as each worker starts and before its mask is set."
    )
    preload_modules: Data = Field(default=None, description="Modules that each worker imports as it starts.")
    py_executable: Name | None = Field(default=None, description="The command that starts a worker's Python.")
    excludes: Data = Field(default=None, description="Patterns that are left out of uploads.")
    pip: Data = Field(default=None, description="Packages to install with pip.")
    uv: Data = Field(default=None, description="Packages to install with uv.")
    conda: Data = Field(default=None, description="A conda environment.")
    container: Data = Field(default=None, description="A container that workers run in.")
    image_uri: Name | None = Field(default=None, description="An image that workers run in.")
    java_jars: Data = Field(default=None, description="Jars for Java workers.")
    nsight: Data = Field(default=None, description="Options of the Nsight profiler.")
    rocprof_sys: Data = Field(default=None, description="Options of the ROCm profiler.")
    config: Data = Field(default=None, description="How Ray sets the environment up, such as its timeout.")

    def written(self) -> dict[str, Any]:
        # Ray insists on lists.
        return {key: list(value) if isinstance(value, tuple) else value for key, value in super().written().items()}


RuntimeEnv = Annotated[dict[str, Any], as_mapping(RuntimeEnvKeys)]
