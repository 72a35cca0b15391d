"""`Section`, the base class of the format's models, and the way in which validators report several problems.

A section is lenient about how a key is spelt and strict about which keys exist. Pydantic stops a validator at its first
exception, so one that has several problems hands them to `refuse`, and `problems_of` takes them out again.
"""

import functools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    model_validator,
)
from pydantic_core import InitErrorDetails, PydanticCustomError

from placement_checks.scenario.reading.problems import Problem, describe, suggestion
from placement_checks.scenario.reading.tree import canonical, is_blank


@dataclass
class Surroundings:
    """What a part of a scenario needs to know about the whole, even when the whole has problems."""

    name: str
    path: Path
    folder: Path
    actors: Mapping[Any, Any] | None = None
    """The scenario's `actors` as written, or None if it has none that can be read. `Scenario.prepare` sets it."""
    has_trials: bool = False
    """Whether the scenario has `tune`. `Scenario.prepare` sets it."""


def surroundings(info: ValidationInfo) -> Surroundings:
    """Returns the validation's surroundings. A model built in Python has the working directory for its folder."""
    return info.context if isinstance(info.context, Surroundings) else Surroundings("scenario", Path(), Path.cwd())


class Section(BaseModel):
    """A mapping of the format with fixed keys. A field with `exclude=True` is derived, and is not a key.

    Validation calls the methods that a subclass may override in this order: `expand_shorthand` on the value as written,
    `is_key` on each key, `advice` on each unknown one, and `prepare` on the known ones. Then the fields read their
    values. The problems of keys, of `prepare` and of the fields are raised together.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    may_be_blank: ClassVar[frozenset[str]] = frozenset()
    """Keys for which nothing after the colon plainly means "none". Elsewhere it is a value left out by mistake."""
    other_keys: ClassVar[tuple[str, ...]] = ()
    """Keys that have no field, because `prepare` takes them out."""

    @classmethod
    @functools.cache
    def keys_in_yaml(cls) -> tuple[str, ...]:
        return (*cls._keys_by_field().values(), *cls.other_keys)

    @classmethod
    @functools.cache
    def _keys_by_field(cls) -> dict[str, str]:
        return {name: field.alias or name for name, field in cls.model_fields.items() if not field.exclude}

    @classmethod
    def is_key(cls, key: str) -> bool:
        return key in cls.keys_in_yaml()

    @classmethod
    def expand_shorthand(cls, value: Any) -> Any:
        """Turns a short way to write the section into its mapping."""
        return value

    @classmethod
    def advice(cls, key: str) -> str | None:
        """Returns what to say of an unknown key, where there is something better than to suggest the nearest one."""
        return None

    @classmethod
    def prepare(cls, given: dict[str, Any], around: Surroundings) -> Iterable[Problem]:
        """Adjusts `given` in place before the fields read it, and reports the problems between its values."""
        return ()

    def written(self) -> dict[str, Any]:
        """Returns the keys that were given, with their validated values."""
        keys = self._keys_by_field()
        return {keys[name]: value for name, value in self if name in self.model_fields_set and name in keys}

    @model_validator(mode="wrap")
    @classmethod
    def _read(cls, value: Any, handler: ValidatorFunctionWrapHandler, info: ValidationInfo) -> Any:
        if isinstance(value, cls):
            return value
        value = cls.expand_shorthand(value)
        if not isinstance(value, Mapping):
            raise ValueError(f"expected a mapping, got {describe(value)}")
        given, problems = cls._known_keys(value)
        problems += cls.prepare(given, surroundings(info))
        try:
            result = handler(given)
        except ValidationError as error:
            problems += problems_of(error)
        refuse(problems)
        return result

    @classmethod
    def _known_keys(cls, mapping: Mapping[Any, Any]) -> tuple[dict[str, Any], list[Problem]]:
        """Returns the entries under the format's own spelling, and the problems of unknown and repeated keys.

        An entry whose value is null counts as not given.
        """
        given: dict[str, Any] = {}
        spellings: dict[str, str] = {}
        problems = []
        for written, value in mapping.items():
            key, written = canonical(written), str(written)
            if not cls.is_key(key):
                advice = cls.advice(key) or suggestion(key, cls.keys_in_yaml())
                problems.append(Problem((written,), f"unknown key {written!r}; {advice}", at_key=True))
            elif spellings.setdefault(key, written) != written:
                problems.append(Problem((written,), f"{written!r} repeats {spellings[key]!r}", at_key=True))
            elif value is not None and not (is_blank(value) and key in cls.may_be_blank):
                given[key] = value
        return given, problems


def as_mapping(section: type[Section]) -> BeforeValidator:
    """Returns a validator for a field that is checked as `section`, but kept as the plain mapping that Ray takes."""

    def read(value: Any, info: ValidationInfo) -> dict[str, Any]:
        return section.model_validate(value, context=info.context).written()

    return BeforeValidator(read, json_schema_input_type=section)


def refuse(problems: Iterable[Problem]) -> None:
    """Raises all the problems at once from a validator, if there are any. Pydantic prefixes their paths."""
    details = [
        InitErrorDetails(
            type=PydanticCustomError("problem", "{cause}", {"cause": problem.cause, "at_key": problem.at_key}),
            loc=problem.path,
            input=None,
        )
        for problem in problems
    ]
    if details:
        raise ValidationError.from_exception_data("scenario", details)


def problems_of(error: ValidationError) -> Iterator[Problem]:
    """Yields pydantic's errors in the format's own words."""
    for detail in error.errors(include_url=False):
        path, context = detail["loc"], detail.get("ctx", {})
        at_key = path[-1:] == ("[key]",)
        path = path[:-1] if at_key else path
        match detail["type"]:
            case "problem":
                yield Problem(path, context["cause"], context["at_key"])
            case "value_error":
                yield Problem(path, str(context["error"]), at_key)
            case "missing":
                yield Problem(path, f"the key {path[-1]!r} is required", at_key=True)
            case "dict_type":
                yield Problem(path, f"expected a mapping, got {describe(detail['input'])}")
            case "tuple_type":
                yield Problem(path, f"expected a list, got {describe(detail['input'])}")
            case _:
                yield Problem(path, detail["msg"], at_key)
