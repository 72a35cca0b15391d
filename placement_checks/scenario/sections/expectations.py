"""Reads `expect:`, which says what checks judge a scenario, and `reproduces:`, which says what it is known to fail.

No check is listed here. The keys of `expect:` and the types of their arguments come from the declarations in
`checks.catalogue`, so a new check needs no change in this package.
"""

import contextlib
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    GetCoreSchemaHandler,
    GetJsonSchemaHandler,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WithJsonSchema,
    create_model,
)
from pydantic_core import CoreSchema, core_schema

from placement_checks.checks import custom as custom_checks
from placement_checks.checks import lending, waivers
from placement_checks.checks.catalogue import Argument, checks
from placement_checks.scenario.reading.problems import KeyPath, Problem, describe, suggestion
from placement_checks.scenario.reading.tree import canonical, written_key
from placement_checks.scenario.sections.devices import DeviceSelector
from placement_checks.scenario.sections.lenders import LendersByName
from placement_checks.scenario.sections.waivers import SwitchOrWaiver, as_names
from placement_checks.scenario.values.data import Data
from placement_checks.scenario.values.scalars import (
    Boolean,
    Count,
    Duration,
    Name,
    Share,
    Size,
    boolean_or_none,
    read_name,
    read_number,
)
from placement_checks.scenario.values.section import Section, Surroundings, surroundings

DEFAULT_CHECKS = tuple(name for name, check in checks().items() if check.by_default)
REQUESTED_CHECKS = tuple(name for name, check in checks().items() if not check.by_default)
CHECKS_OF_SEVERAL_TRIALS = tuple(name for name, check in checks().items() if check.argument is Argument.NAMES)
"""The checks that can compare trials with each other, and so have nothing to judge in a single trial."""
_ALL_TRIALS = "trials"


def _check_holder(name: str, info: ValidationInfo) -> str:
    """Refuses a name that is neither one of the scenario's actors nor, with `tune`, `trials`. A script may have any."""
    around = surroundings(info)
    if around.actors is not None:
        names = [str(actor).strip() for actor in around.actors]
        if name not in names:
            raise ValueError(f"there is no actor {name!r}; {suggestion(name, names, noun='names')}")
    elif around.has_trials and name != _ALL_TRIALS:
        raise ValueError(f"there is no actor {name!r}; with `tune` the only name is {_ALL_TRIALS!r}")
    return name


_Holder = Annotated[Name, AfterValidator(_check_holder)]
_Holders = Annotated[tuple[_Holder, ...], BeforeValidator(as_names, json_schema_input_type=list[str] | str)]


def _names_something(names: Any) -> Any:
    """Refuses an argument without names, with which a check would always pass, and one that repeats a name."""
    if not names:
        raise ValueError("names nothing; write false to turn the check off")
    if len(set(names)) < len(names):
        raise ValueError("names the same actor twice")
    return names


def _names_two_actors(names: Any, info: ValidationInfo) -> Any:
    if len(_names_something(names)) < 2 and _is_one_actor(names[0], surroundings(info)):
        raise ValueError(f"{names[0]!r} is a single actor; name another, or give it a count")
    return names


class _Switchable:
    """An annotation that lets `false` stand for an argument. A plain union would report a problem for either side."""

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        argument = handler.generate_schema(get_args(source)[0])
        return core_schema.no_info_wrap_validator_function(self._read, argument)

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        return {"anyOf": [handler(schema), {"const": False}]}

    @staticmethod
    def _read(value: object, handler: ValidatorFunctionWrapHandler) -> Any:
        return False if boolean_or_none(value) is False else handler(value)


def _or_off(argument: Any, *validators: Any) -> Any:
    """Returns the type of a check's argument that passes these validators, or is `false` to turn the check off."""
    checked = Annotated[(argument, *map(AfterValidator, validators))] if validators else argument
    return Annotated[checked | Literal[False], _Switchable()]


_TYPE_OF_ARGUMENT: dict[Argument, Any] = {
    Argument.SWITCH: Boolean,
    Argument.COUNT: _or_off(Count),
    Argument.SIZE: _or_off(Size),
    Argument.DURATION: _or_off(Duration),
    Argument.SHARE: _or_off(Share),
    Argument.DEVICE_BY_NAME: _or_off(dict[_Holder, DeviceSelector], _names_something),
    Argument.ACTORS: _or_off(_Holders, _names_two_actors),
    Argument.NAMES: _or_off(_Holders, _names_two_actors),
    Argument.LENDERS_BY_NAME: LendersByName,
}

# A model with a field for each built-in check. A type checker cannot follow a base class that is made at run time.
if TYPE_CHECKING:
    _BuiltInChecks = Section
else:
    _BuiltInChecks = create_model(
        "_BuiltInChecks",
        __base__=Section,
        **{
            name: (
                SwitchOrWaiver if check.by_default else _TYPE_OF_ARGUMENT[check.argument] | None,
                Field(default=None, description=check.promise),
            )
            for name, check in checks().items()
        },
    )


class Expectations(_BuiltInChecks):
    """Checks beyond the defaults. A default one is turned off by `false`, required by `true`, and can be waived."""

    custom: dict[str, Data] = Field(default={}, exclude=True, description="The user's own checks, by name.")

    @classmethod
    def is_key(cls, key: str) -> bool:
        return super().is_key(key) or custom_checks.is_known(key)

    def written(self) -> dict[str, Any]:
        return {**super().written(), **self.custom}

    def as_dict(self) -> dict[str, Any]:
        """Returns the checks that were written, with their arguments as JSON holds them, in bytes and seconds."""
        return {name: _plain_argument(argument) for name, argument in self.written().items()}

    @property
    def waived(self) -> dict[str, list[str]]:
        """The names in each check's waiver."""
        return {
            name: argument[waivers.KEY]
            for name, argument in self.written().items()
            if name in DEFAULT_CHECKS and isinstance(argument, dict)
        }

    def names_of_work(self) -> Iterator[tuple[KeyPath, str]]:
        """Yields each name in a waiver or in `borrows`, after its place. These may name what the user's code starts."""
        for check, names in self.waived.items():
            yield from (((check, waivers.KEY, index), name) for index, name in enumerate(names))
        for borrower, lenders in (lending.read(self.written().get(lending.CHECK)) or {}).items():
            yield from (((lending.CHECK, borrower), name) for name in (borrower, *lenders))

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
        custom = {key: given.pop(key) for key in list(given) if key not in cls.keys_in_yaml()}
        if custom:
            given["custom"] = custom
        if not around.has_trials or around.actors is not None:
            return
        for name, check in checks().items():
            if check.argument is Argument.ACTORS and boolean_or_none(given.get(name, False)) is not False:
                del given[name]
                cause = f"{name!r} compares actors; for trials use on_device, apart or distinct_devices"
                yield Problem((name,), cause, at_key=True)


def _plain_argument(argument: Any) -> Any:
    if isinstance(argument, dict):
        return {key: value.written() if isinstance(value, Section) else value for key, value in argument.items()}
    return list(argument) if isinstance(argument, tuple) else argument


def _is_one_actor(name: str, around: Surroundings) -> bool:
    actor = (around.actors or {}).get(name)
    if isinstance(actor, Mapping):
        count = actor.get(written_key(actor, "count"))
        with contextlib.suppress(ValueError):  # the actor's own field reports it
            return count is None or read_number(count) == 1
    return False


def _read_check_name(value: object) -> str:
    name = canonical(read_name(value))
    if name not in checks() and not custom_checks.is_known(name):
        raise ValueError(f"unknown check {value!r}; {suggestion(name, checks(), noun='checks')}")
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
