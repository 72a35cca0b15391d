"""`expect:` and `reproduces:`: which checks judge a scenario, and which it is known to fail."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, TypeVar, get_args

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    GetCoreSchemaHandler,
    GetJsonSchemaHandler,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WithJsonSchema,
    field_validator,
)
from pydantic_core import CoreSchema, core_schema

from placement_checks import check_registry
from placement_checks.check_registry import DEFAULT_CHECKS, REQUESTED_CHECKS
from placement_checks.scenario.data import Data
from placement_checks.scenario.devices import DeviceSelector
from placement_checks.scenario.problems import Problem, describe, suggestion
from placement_checks.scenario.scalars import Boolean, Count, Name, Size, boolean_or_none, read_name, read_number
from placement_checks.scenario.section import Section, Surroundings, surroundings
from placement_checks.scenario.tree import canonical, written_key

_ALL_TRIALS = "trials"


def _check_holder(name: str, info: ValidationInfo) -> str:
    around = surroundings(info)
    if around.actors is not None:
        names = [str(actor).strip() for actor in around.actors]
        if name not in names:
            raise ValueError(f"there is no actor {name!r}; {suggestion(name, names, noun='names')}")
    elif around.has_trials and name != _ALL_TRIALS:
        raise ValueError(f"there is no actor {name!r}; with `tune` the only name is {_ALL_TRIALS!r}")
    return name


_Holder = Annotated[Name, AfterValidator(_check_holder)]


class _Switchable:
    """Lets `false` stand for an argument. A plain union would report each fault once for either side."""

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        argument = handler.generate_schema(get_args(source)[0])
        return core_schema.no_info_wrap_validator_function(self._read, argument)

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        return {"anyOf": [handler(schema), {"const": False}]}

    @staticmethod
    def _read(value: object, handler: ValidatorFunctionWrapHandler) -> Any:
        return False if boolean_or_none(value) is False else handler(value)


_Argument = TypeVar("_Argument")
_OrOff = Annotated[_Argument | Literal[False], _Switchable()]


class Expectations(Section):
    """Checks beyond the defaults. `false` turns a check off; naming a default one requires evidence for it."""

    request_honoured: Boolean | None = Field(default=None, description="Ray reserves the GPUs that were asked for.")
    scheduled: Boolean | None = Field(default=None, description="Every trial or actor starts.")
    completed: Boolean | None = Field(default=None, description="Every trial or actor ends well, before the timeout.")
    distinct_devices: Boolean | None = Field(
        default=None, description="A device reserved whole is no other GPU worker's at the same time."
    )
    within_capacity: Boolean | None = Field(default=None, description="The shares of a device add up to at most 1.")
    uses_assigned_device: Boolean | None = Field(
        default=None, description="A process with a reservation uses only the devices that it was assigned."
    )
    reserved_gpus_used: Boolean | None = Field(default=None, description="Every reserved GPU is used.")
    no_unreserved_use: Boolean | None = Field(default=None, description="No process uses a GPU without reserving one.")
    released: Boolean | None = Field(default=None, description="No context outlives its trial or actor.")
    concurrent_trials: _OrOff[Count] | None = Field(
        default=None, description="The peak number of trials that hold their resources at once."
    )
    memory_within_share: Boolean | None = Field(
        default=None, description="Peak memory on a device, context included, stays within the reserved share."
    )
    max_memory: _OrOff[Size] | None = Field(default=None, description="The most GPU memory of one trial or actor.")
    max_context_overhead: _OrOff[Size] | None = Field(
        default=None, description="The most that a process may cost beyond what torch's allocator holds."
    )
    on_device: _OrOff[dict[_Holder, DeviceSelector]] | None = Field(
        default=None, description="The only device that each named actor, or `trials`, may use."
    )
    together: _OrOff[tuple[_Holder, ...]] | None = Field(default=None, description="Actors that all share one device.")
    apart: _OrOff[tuple[_Holder, ...]] | None = Field(default=None, description="Names of which no two share a device.")
    custom: dict[str, Data] = Field(default={}, exclude=True, description="The user's own checks, by name.")

    @classmethod
    def is_key(cls, key: str) -> bool:
        return super().is_key(key) or check_registry.is_known(key)

    def written(self) -> dict[str, Any]:
        return {**super().written(), **self.custom}

    def as_dict(self) -> dict[str, Any]:
        """The checks that were written, with their arguments as JSON holds them; sizes are in bytes."""
        checks = {name: list(value) if isinstance(value, tuple) else value for name, value in self.written().items()}
        if self.on_device:
            checks["on_device"] = {name: selector.written() for name, selector in self.on_device.items()}
        return checks

    def runs(self, check: str) -> bool:
        """Whether the check judges the scenario, by default or on request."""
        value = self.written().get(check)
        return check in DEFAULT_CHECKS if value is None else value is not False

    @classmethod
    def expand_shorthand(cls, value: Any) -> Any:
        if isinstance(value, list | str) and value:
            raise ValueError(f"expected a mapping such as {{distinct_devices: true}}, got {describe(value)}")
        return value

    @classmethod
    def prepare(cls, given: dict[str, Any], around: Surroundings) -> Iterator[Problem]:
        if custom := {key: given.pop(key) for key in list(given) if key not in cls.keys_in_yaml()}:
            given["custom"] = custom
        for check in ("together", "apart"):
            if around.has_trials and around.actors is None and boolean_or_none(given.get(check, False)) is not False:
                del given[check]
                yield Problem((check,), f"{check!r} compares actors; for trials use distinct_devices", at_key=True)

    @field_validator("on_device", "together", "apart")
    @classmethod
    def _can_fail(cls, names: Any, info: ValidationInfo) -> Any:
        """A check with nothing to compare would always pass."""
        if names is False:
            return names
        if not names:
            raise ValueError("names nothing; write false to turn the check off")
        if len(set(names)) < len(names):
            raise ValueError("names the same actor twice")
        if info.field_name == "apart" and len(names) < 2:
            raise ValueError("needs two names or more; actors of one name are not compared with each other")
        if info.field_name == "together" and len(names) < 2 and _is_one_actor(names[0], surroundings(info)):
            raise ValueError(f"{names[0]!r} is a single actor; name another, or give it a count")
        return names


def _is_one_actor(name: str, around: Surroundings) -> bool:
    actor = (around.actors or {}).get(name)
    if isinstance(actor, Mapping):
        count = actor.get(written_key(actor, "count"))
        with contextlib.suppress(ValueError):  # the actor's own field reports it
            return count is None or read_number(count) == 1
    return False


def _read_check_name(value: object) -> str:
    checks = DEFAULT_CHECKS + REQUESTED_CHECKS
    if (name := canonical(read_name(value))) not in checks and not check_registry.is_known(name):
        raise ValueError(f"unknown check {value!r}; {suggestion(name, checks, noun='checks')}")
    return name


def _check_specifier(text: str) -> str:
    from packaging.specifiers import InvalidSpecifier, SpecifierSet  # 20 ms that few scenarios need

    try:
        if len(SpecifierSet(text)):
            return text
    except InvalidSpecifier:
        pass
    raise ValueError(f'expected versions such as ">=2.56" or ">=2.50,<2.56", got {describe(text)}')


CheckName = Annotated[
    str, BeforeValidator(_read_check_name), WithJsonSchema({"enum": [*DEFAULT_CHECKS, *REQUESTED_CHECKS]})
]


class KnownFailure(Section):
    """Checks that the scenario is known to fail, on some versions of Ray or on all."""

    checks: tuple[CheckName, ...] = Field(description="The checks that must all fail.")
    ray: Annotated[Name, AfterValidator(_check_specifier)] | None = Field(
        default=None, description='The versions of Ray on which they do, such as ">=2.56".'
    )
