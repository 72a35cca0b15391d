"""Reads numbers, sizes, durations and shares as people write them in scenarios and options, and shows them in reports.

Every parser raises a `ValueError` whose message tells the user what is wrong.
"""

import math
import re
from decimal import Decimal

KIB = 2**10
MIB = 2**20
GIB = 2**30

_DECIMAL = r"(?:\d+(?:_\d+)*\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?"
_NUMBER = re.compile(rf"([-+]?{_DECIMAL})(?:\s*/\s*({_DECIMAL}))?", re.ASCII)
_QUANTITY = re.compile(rf"({_DECIMAL})\s*([a-z]*)\s*", re.ASCII | re.IGNORECASE)
_LONGEST_TEXT = 100
"""The most characters in a number, a size or a duration."""

_BYTES_PER_UNIT = {"": 1, "b": 1, "byte": 1, "bytes": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", start=1)
    for suffix, base in (("", 1000), ("b", 1000), ("i", 1024), ("ib", 1024))
}
_SECONDS_PER_UNIT = {
    spelling: Decimal(seconds)
    for seconds, spellings in (
        ("0.001", "ms"),
        ("1", "s sec secs second seconds"),
        ("60", "m min mins minute minutes"),
        ("3600", "h hr hrs hour hours"),
        ("86400", "d day days"),
    )
    for spelling in spellings.split()
}


def parse_fraction(value: str | float) -> float:
    """Reads a finite number written as `2`, `0.5`, `1e-4` or `1/8`."""
    text = _text_of(value)
    match = _NUMBER.fullmatch(text)
    if not match:
        raise ValueError(f"{text!r} is not a number; write one such as 2, 0.5 or 1/8")
    divisor = Decimal(match[2] or 1)
    if not divisor:
        raise ValueError(f"{text!r} divides by zero")
    return _finite(Decimal(match[1]) / divisor, text)


def parse_size(value: str | float) -> int:
    """Reads a size into bytes. `GiB` and `Gi` are powers of 1024, `GB` and `G` of 1000; a bare number is bytes."""
    text = _text_of(value)
    match = _QUANTITY.fullmatch(text)
    if not match or match[2].lower() not in _BYTES_PER_UNIT:
        raise ValueError(f"{text!r} is not a size; write one such as 700MiB, 1.5GiB or 16GB")
    size = Decimal(match[1]) * _BYTES_PER_UNIT[match[2].lower()]
    if size >= 2**63:
        raise ValueError(f"{text!r} is too large")
    return round(size)


def parse_duration(value: str | float) -> float:
    """Reads a duration such as `90s`, `2m` or `1h30m` into seconds; a bare number is seconds."""
    text = _text_of(value)
    if re.fullmatch(_DECIMAL, text, re.ASCII):
        return _finite(Decimal(text), text)
    seconds, position = Decimal(0), 0
    for match in _QUANTITY.finditer(text):
        if match.start() != position or match[2].lower() not in _SECONDS_PER_UNIT:
            break
        seconds += Decimal(match[1]) * _SECONDS_PER_UNIT[match[2].lower()]
        position = match.end()
    if not text or position < len(text):
        raise ValueError(f"{text!r} is not a duration; write one such as 90s, 2m or 1h30m")
    return _finite(seconds, text)


def parse_percentage(value: str | float) -> float:
    """Reads a share such as `50%`, `0.5` or `1/2` into a fraction above 0 and up to 1."""
    text = _text_of(value)
    number = text.removesuffix("%").strip()
    if not _NUMBER.fullmatch(number):
        raise ValueError(f"{text!r} is not a share; write one such as 50% or 0.5")
    share = parse_fraction(number) / (100 if text.endswith("%") else 1)
    if 1 < share <= 100 and not text.endswith("%"):
        raise ValueError(f"{text!r} is more than the whole; for a percentage, write {number}%")
    if not 0 < share <= 1:
        raise ValueError(f"a share must be above 0% and at most 100%, got {text}")
    return share


def format_duration(seconds: float) -> str:
    """Shows a time in seconds up to five minutes, and beyond that in minutes or hours."""
    if seconds < 300:
        return f"{seconds:.1f} s" if seconds < 9.95 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"


def format_size(size: float) -> str:
    """Shows bytes in MiB, as nvidia-smi does, and in GiB from 10 GiB up."""
    if abs(size) >= 10 * GIB:
        return f"{size / GIB:.1f} GiB"
    if size == 0 or abs(size) >= MIB:
        return f"{size / MIB:.0f} MiB"
    return f"{size / KIB:.0f} KiB" if abs(size) >= KIB else f"{size:.0f} B"


def _text_of(value: str | float) -> str:
    """Returns a value as text with single spaces. Raises `ValueError` if it is too long, or has a comma in a number."""
    text = " ".join(str(value).split())
    if len(text) > _LONGEST_TEXT:
        raise ValueError(f"{text[:20]!r}... is too long to be a number")
    if re.search(r"\d,\d", text):
        # 0,1 is a tenth to some people and two devices to others; 1,024 is about one or about a thousand.
        raise ValueError(f"the comma in {text!r} is ambiguous; write decimals with a point, and thousands without one")
    return text


def _finite(number: Decimal, text: str) -> float:
    if not math.isfinite(number):  # as a float
        raise ValueError(f"{text!r} is too large")
    return float(number)
