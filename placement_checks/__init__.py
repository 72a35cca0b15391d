"""Proves on which GPU each Ray Tune trial really ran."""

import importlib

TYPE_CHECKING = False  # not from `typing`: every process of a run imports this package as it starts
if TYPE_CHECKING:
    from placement_checks.errors import HarnessError, PlacementChecksError, UsageError
    from placement_checks.helpers.memory_cap import cap_memory_to_share
    from placement_checks.helpers.pinning import Pin, pin

__all__ = ["HarnessError", "Pin", "PlacementChecksError", "UsageError", "cap_memory_to_share", "pin"]

_HOMES = {
    "HarnessError": "errors",
    "Pin": "helpers.pinning",
    "PlacementChecksError": "errors",
    "UsageError": "errors",
    "cap_memory_to_share": "helpers.memory_cap",
    "pin": "helpers.pinning",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
