"""Proves on which GPU each Ray Tune trial really ran. These names are the public API; docs/api.md describes them.

To read the source, begin with docs/architecture.md, which follows one finding through the packages. docs/glossary.md
explains the project's words, such as holder, look, doubt, probe, harness and keeper.

Every process of a run imports this package as it starts, so each name's module is imported only when the name is first
used. A name therefore stands here three times: for type checkers, in `__all__`, and in the table of modules.

PYTEST_DONT_REWRITE: on simulated GPUs this is imported before pytest, which would warn of that.
"""

import importlib

TYPE_CHECKING = False  # importing `typing` for this would slow every process of a run
if TYPE_CHECKING:
    from placement_checks.api import Judged, build_scenario, load_evidence, load_scenarios, run_scenario
    from placement_checks.callback import PlacementCallback, PlacementFailedError, PlacementWarning
    from placement_checks.checks.custom import Answer, register_check
    from placement_checks.checks.judge import judge
    from placement_checks.checks.result import CheckResult, Fault, Finding, Result
    from placement_checks.errors import HarnessError, PlacementChecksError, UnmetError, UsageError
    from placement_checks.evidence.model import Evidence
    from placement_checks.helpers.memory_cap import cap_memory_to_share
    from placement_checks.helpers.pinning import Pin, pin
    from placement_checks.inspection import Inspected, inspect
    from placement_checks.scenario import Scenario
    from placement_checks.watching import Observed, observe_function, watch

__all__ = [
    "Answer",
    "CheckResult",
    "Evidence",
    "Fault",
    "Finding",
    "HarnessError",
    "Inspected",
    "Judged",
    "Observed",
    "Pin",
    "PlacementCallback",
    "PlacementChecksError",
    "PlacementFailedError",
    "PlacementWarning",
    "Result",
    "Scenario",
    "UnmetError",
    "UsageError",
    "build_scenario",
    "cap_memory_to_share",
    "inspect",
    "judge",
    "load_evidence",
    "load_scenarios",
    "observe_function",
    "pin",
    "register_check",
    "run_scenario",
    "watch",
]

_NAMES_BY_MODULE = {
    "api": ("Judged", "build_scenario", "load_evidence", "load_scenarios", "run_scenario"),
    "callback": ("PlacementCallback", "PlacementFailedError", "PlacementWarning"),
    "checks.custom": ("Answer", "register_check"),
    "checks.judge": ("judge",),
    "checks.result": ("CheckResult", "Fault", "Finding", "Result"),
    "errors": ("HarnessError", "PlacementChecksError", "UnmetError", "UsageError"),
    "evidence.model": ("Evidence",),
    "helpers.memory_cap": ("cap_memory_to_share",),
    "helpers.pinning": ("Pin", "pin"),
    "inspection": ("Inspected", "inspect"),
    "scenario": ("Scenario",),
    "watching": ("Observed", "observe_function", "watch"),
}


def __getattr__(name: str) -> object:
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
