"""Reads free-form data such as a trial's `config`, where no field says what type a value has.

An unquoted scalar gets its type from its spelling. A spelling that could mean two things, such as `no` or `1,5`, is
refused with a fix, since a wrong guess would silently run another experiment.
"""

import math
import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator

from placement_checks.scenario.reading.problems import KeyPath, Problem, describe
from placement_checks.scenario.reading.tree import Unquoted
from placement_checks.scenario.values.section import refuse

_CONSTANTS = {"": None, "true": True, "false": False, ".inf": math.inf, "+.inf": math.inf, "-.inf": -math.inf}
_INTEGER = re.compile(r"[-+]?(?:0|[1-9]\d*(?:_\d+)*|0x[0-9a-fA-F]+|0o[0-7]+)", re.ASCII)
_FLOAT = re.compile(r"[-+]?(?:\d+(?:_\d+)*(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?", re.ASCII)
_LONGEST_NUMBER = 100
"""An unquoted scalar of more characters than this stays text, whatever it spells."""
_NUMERAL = r"[-+]?\.?\d[\d._]*(?:[eE][-+]?\d+)?"
_LITERAL = rf"(?:{_NUMERAL}|(?i:true|false|null|none))"

# YAML 1.1, which Ray's own files follow, YAML 1.2 and the person typing do not agree on these spellings.
# Each comes with the fix that its message gives.
_AMBIGUOUS = [
    (re.compile(pattern, re.ASCII), fix)
    for pattern, fix in (
        (r"(?i:yes|no|on|off)", "write true or false"),
        (r"None|(?i:\.?nan)", "write null"),
        (r"(?i:[-+]?inf(inity)?)", "write .inf or -.inf"),
        (r"[-+]?0\d+", "drop the leading zero"),
        (r"[-+]?\d[\d.]*(,\d[\d.]*)+([eE][-+]?\d+)?", "write decimals with a point and lists in [brackets]"),
        (r"[-+]?\d{1,3}([ ']\d{3})+", "write the digits together"),
        (rf"{_LITERAL}(?:(?: *[,;] *| +){_LITERAL})+,?", "write a list as [1, 2]"),
        (rf"{_LITERAL} *[,;]", "drop the mark at its end"),
        (rf"{_LITERAL}#.*", "put a space before a comment"),
        (rf"{_NUMERAL}(?: */ *{_NUMERAL}|(?: *(?:\^|\*\*?) *{_NUMERAL})+)", "write it as a decimal"),
        (r"\((?:[-+\d., ]|(?<=[\d.])[eE])*\)?", "write a list in [brackets]"),
        (
            r"((ray\.)?tune\.\w+|grid_search|choice|(log)?uniform|randint)\(.*",
            "write a search as {grid_search: [1, 2]} or {uniform: [0, 1]}",
        ),
    )
]

# JSON has neither infinity nor keys other than text, so documents carry those under these keys.
_FLOAT_ESCAPE = "$float"
_PAIRS_ESCAPE = "$pairs"


def read_data(value: Any, problems: list[Problem], path: KeyPath = ()) -> Any:
    """Returns a copy of `value` in plain Python types. What cannot be read goes to `problems`, and becomes None."""
    if isinstance(value, Mapping):
        return _read_mapping(value, problems, path)
    if isinstance(value, list | tuple):
        return [read_data(item, problems, (*path, index)) for index, item in enumerate(value)]
    try:
        return _read_scalar(value)
    except ValueError as error:
        problems.append(Problem(path, str(error)))
        return None


def unquote(value: object) -> object:
    """Takes the quotes off a number or a boolean, for places where text cannot be meant."""
    if isinstance(value, str) and (value.lower() in ("true", "false") or _FLOAT.fullmatch(value)):
        return Unquoted(value)
    return value


def as_json(value: Any) -> Any:
    """Returns plain data in a form that strict JSON holds and `read_data` reads back."""
    if isinstance(value, Mapping):
        if all(isinstance(key, str) for key in value):
            return {key: as_json(item) for key, item in value.items()}
        return {_PAIRS_ESCAPE: [[key, as_json(item)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    return {_FLOAT_ESCAPE: str(value)} if isinstance(value, float) and math.isinf(value) else value


def read_data_mapping(value: Any, problems: list[Problem], path: KeyPath = ()) -> dict[str, Any]:
    """Reads free-form data that must be a mapping. Its own keys become text, even those that look like numbers."""
    if not isinstance(value, Mapping):
        problems.append(Problem(path, f"expected a mapping, got {describe(value)}"))
        return {}
    return {str(key): read_data(item, problems, (*path, str(key))) for key, item in value.items()}


def _read_mapping(mapping: Mapping[Any, Any], problems: list[Problem], path: KeyPath) -> Any:
    """Reads a mapping, and undoes the escapes of `as_json`."""
    if len(mapping) == 1 and mapping.get(_FLOAT_ESCAPE) in ("inf", "-inf"):
        return float(mapping[_FLOAT_ESCAPE])
    pairs = mapping.get(_PAIRS_ESCAPE) if len(mapping) == 1 else None
    if not (isinstance(pairs, list) and all(isinstance(pair, list) and len(pair) == 2 for pair in pairs)):
        pairs = list(mapping.items())
    result = {}
    for written, item in pairs:
        if not isinstance(written, str | int):
            problems.append(Problem(path, f"a key must be a name or a whole number, not {describe(written)}"))
            continue
        is_number = isinstance(written, Unquoted) and re.fullmatch(r"0|-?[1-9][0-9]{0,17}", written)
        key = int(written) if is_number or isinstance(written, int) else str(written)
        result[key] = read_data(item, problems, (*path, key))
    return result


def _read_scalar(value: object) -> object:
    if isinstance(value, Unquoted):
        return _resolve(str(value))
    if isinstance(value, float) and math.isnan(value):
        raise ValueError("NaN is not allowed")
    if value is None or isinstance(value, str | int | float):
        return value
    raise ValueError(f"expected plain data, got {describe(value)}")


def _resolve(text: str) -> object:
    """Returns the value that an unquoted scalar stands for. Raises `ValueError` if that is ambiguous."""
    if len(text) > _LONGEST_NUMBER:
        return text
    if text.lower() in _CONSTANTS:
        return _CONSTANTS[text.lower()]
    if _INTEGER.fullmatch(text):
        return int(text, 0)
    for pattern, fix in _AMBIGUOUS:
        if pattern.fullmatch(text):
            raise ValueError(f"{describe(text)} is ambiguous; {fix}, or quote it if it is text")
    if not _FLOAT.fullmatch(text):
        return text
    number = float(text)
    if math.isinf(number):
        raise ValueError(f"{describe(text)} is too large for a number; quote it if it is text")
    return number


def _validator(read: Callable[[object, list[Problem]], Any]) -> BeforeValidator:
    def validate(value: object) -> Any:
        problems: list[Problem] = []
        result = read(value, problems)
        refuse(problems)
        return result

    return BeforeValidator(validate)


Data = Annotated[Any, _validator(read_data)]
DataMapping = Annotated[dict[str, Any], _validator(read_data_mapping)]
