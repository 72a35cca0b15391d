"""Which checks there are: the built-in ones, and those that users add in code or by entry point."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from placement_checks.errors import UsageError

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

    from placement_checks.evidence.model import Evidence

DEFAULT_CHECKS = (
    "request_honoured",
    "scheduled",
    "completed",
    "distinct_devices",
    "within_capacity",
    "uses_assigned_device",
    "reserved_gpus_used",
    "no_unreserved_use",
    "released",
)
REQUESTED_CHECKS = (
    "concurrent_trials",
    "memory_within_share",
    "max_memory",
    "max_context_overhead",
    "on_device",
    "together",
    "apart",
)
ENTRY_POINTS = "placement_checks.checks"


@dataclass(frozen=True)
class Answer:
    """What a check of one's own says."""

    verdict: Literal["pass", "fail", "inconclusive"]
    message: str
    remedy: str = ""


Check = Callable[["Evidence", Any], Answer]
"""It gets the evidence, and whatever the scenario wrote after its name."""

_registered: dict[str, Check] = {}


def register_check(name: str) -> Callable[[Check], Check]:
    """A decorator. Apply it before scenarios that use the name are loaded, as in a `conftest.py`."""
    if not (name.isidentifier() and name.islower()):
        raise UsageError(f"A check's name must be in lower_snake_case, not {name!r}")
    if name in DEFAULT_CHECKS + REQUESTED_CHECKS:
        raise UsageError(f"{name} is a built-in check, and cannot be replaced")

    def register(check: Check) -> Check:
        _registered[name] = check
        return check

    return register


def is_known(name: str) -> bool:
    """It imports none of the check's code."""
    return name in _registered or name in _advertised()


def find(name: str) -> Check:
    check: Check = _registered.get(name) or _advertised()[name].load()
    return check


@functools.cache
def _advertised() -> "dict[str, EntryPoint]":
    from importlib.metadata import entry_points

    return {entry.name: entry for entry in entry_points(group=ENTRY_POINTS)}
