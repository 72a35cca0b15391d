"""The format's scalar types, for the fields of its sections.

Each reader takes a value as it was typed, quoted or not, or as Python gives it. It raises `ValueError` with a message
for the user.
"""

import re
from collections.abc import Callable
from typing import Annotated

from pydantic import BeforeValidator, WithJsonSchema

from placement_checks import units
from placement_checks.scenario.reading.problems import describe
from placement_checks.scenario.reading.tree import is_blank

_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_SMALLEST_AMOUNT = 0.0001
"""Ray counts resources in units of this size, so it cannot reserve less."""


def _scalar(value: object, expected: str) -> str | float:
    """Returns the value if it is text or a number. `expected` names what was wanted, for the message."""
    if isinstance(value, bool) or not isinstance(value, str | int | float) or is_blank(value):
        raise ValueError(f"expected {expected}, got {describe(value)}")
    return value


def read_text(value: object) -> str:
    return str(_scalar(value, "text"))


def read_name(value: object) -> str:
    name = str(_scalar(value, "a name")).strip()
    if not name:
        raise ValueError("expected a name, got an empty value")
    return name


def boolean_or_none(value: object) -> bool | None:
    if isinstance(value, bool):
        return value
    return _BOOLEANS.get(value.strip().lower()) if isinstance(value, str) else None


def read_boolean(value: object) -> bool:
    result = boolean_or_none(value)
    if result is None:
        raise ValueError(f"expected true or false, got {describe(value)}")
    return result


def read_number(value: object) -> float:
    scalar = _scalar(value, "a number")
    if isinstance(scalar, str) and re.fullmatch(r"0\d+", scalar) and int(scalar[-9:]) > 7:
        raise ValueError(f"{describe(value)} is octal to some YAML readers; drop the leading zero")
    return units.parse_fraction(scalar)


def read_amount(value: object) -> float:
    """Reads an amount of a Ray resource, such as `2` or `1/8`."""
    amount = read_number(value)
    if amount < 0:
        raise ValueError(f"an amount cannot be negative, got {amount:g}")
    if 0 < amount < _SMALLEST_AMOUNT:
        raise ValueError(f"Ray cannot reserve less than {_SMALLEST_AMOUNT}, got {amount:g}")
    return amount


def read_size(value: object) -> int:
    size = units.parse_size(_scalar(value, "a size such as 1.5GiB"))
    if size < units.MIB:
        raise ValueError(f"{describe(value)} is {size} bytes, less than 1 MiB; write a unit, as in 700MiB or 16GiB")
    return size


def read_memory(value: object) -> int:
    """Reads a reservation of memory, which unlike other sizes may be zero."""
    is_zero = units.parse_size(_scalar(value, "a size such as 1.5GiB")) == 0
    return 0 if is_zero else read_size(value)


def read_duration(value: object) -> float:
    seconds = units.parse_duration(_scalar(value, "a duration such as 90s"))
    if not seconds:
        raise ValueError("a duration must be longer than zero")
    return seconds


def read_share(value: object) -> float:
    return units.parse_percentage(_scalar(value, "a share such as 50%"))


def whole_number(least: int, most: int = 10**9) -> Callable[[object], int]:
    """Returns a reader of whole numbers from `least` to `most`."""

    def read(value: object) -> int:
        number = read_number(value)
        if not number.is_integer():
            raise ValueError(f"expected a whole number, got {describe(value)}")
        if number < least:
            raise ValueError(f"must be at least {least}, got {number:g}")
        if number > most:
            raise ValueError(f"{number:,.0f} is more than the limit of {most:,}")
        return int(number)

    return read


def one_of(*choices: str) -> Callable[[object], str]:
    """Returns a reader of one of these words, in any letter case."""

    def read(value: object) -> str:
        choice = read_name(value).lower()
        if choice not in choices:
            raise ValueError(f"expected {' or '.join(choices)}, got {describe(value)}")
        return choice

    return read


read_mode = one_of("min", "max")


def _number_or_text(*examples: str) -> WithJsonSchema:
    return WithJsonSchema({"type": ["number", "string"], "minimum": 0, "examples": list(examples)})


Text = Annotated[str, BeforeValidator(read_text)]
Name = Annotated[str, BeforeValidator(read_name)]
Boolean = Annotated[bool, BeforeValidator(read_boolean)]
Number = Annotated[float, BeforeValidator(read_number)]
Count = Annotated[int, BeforeValidator(whole_number(1)), WithJsonSchema({"type": "integer", "minimum": 1})]
Index = Annotated[int, BeforeValidator(whole_number(0)), WithJsonSchema({"type": "integer", "minimum": 0})]
Retries = Annotated[int, BeforeValidator(whole_number(-1)), WithJsonSchema({"type": "integer", "minimum": -1})]
Amount = Annotated[float, BeforeValidator(read_amount), _number_or_text("1/8")]
Size = Annotated[int, BeforeValidator(read_size), _number_or_text("700MiB", "16GiB")]
Memory = Annotated[int, BeforeValidator(read_memory), _number_or_text("2GiB")]
Duration = Annotated[float, BeforeValidator(read_duration), _number_or_text("90s", "4m")]
Share = Annotated[float, BeforeValidator(read_share), _number_or_text("50%")]
Mode = Annotated[str, BeforeValidator(read_mode), WithJsonSchema({"enum": ["min", "max"]})]
