"""Keeps and runs the user's own checks, which are added with `register_check` or by an entry point.

`scenario/` asks which names are known, and `judge` runs them. As for a built-in check, missing evidence is no pass.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from placement_checks.attribution import Attribution
from placement_checks.checks import catalogue, details, doubts
from placement_checks.checks.result import CheckResult, Finding
from placement_checks.errors import UsageError
from placement_checks.evidence.model import Evidence
from placement_checks.evidence.secrets import MASKED

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

ENTRY_POINTS = "placement_checks.checks"


@dataclass(frozen=True)
class Answer:
    """What a check of your own returns: its verdict, a sentence on why, and optionally what to do about it."""

    verdict: Literal["pass", "fail", "inconclusive"]
    message: str
    remedy: str = ""


CustomCheck = Callable[[Evidence, Any], Answer]
"""A check of the user's own. It gets the evidence, and whatever the scenario wrote after its name."""

_registered: dict[str, CustomCheck] = {}


def register_check(name: str) -> Callable[[CustomCheck], CustomCheck]:
    """A decorator that adds a check. Apply it before scenarios that use the name are loaded, as in a `conftest.py`."""
    if not (name.isidentifier() and name.islower()):
        raise UsageError(f"A check's name must be in lower_snake_case, not {name!r}")
    if name in catalogue.checks():
        raise UsageError(f"{name} is a built-in check, and cannot be replaced")

    def register(check: CustomCheck) -> CustomCheck:
        _registered[name] = check
        return check

    return register


def is_known(name: str) -> bool:
    """Whether the user has a check of this name. Asking imports none of that check's code."""
    return name in _registered or name in _advertised()


def run(name: str, attribution: Attribution) -> CheckResult:
    """Runs one of the user's checks. An exception in it, or a malformed answer, gives the verdict `error`."""
    evidence = attribution.evidence
    if MASKED in repr(evidence.scenario.expect[name]):
        return CheckResult(name, "inconclusive", "Not judged: its argument held a secret, which the evidence lacks.")
    try:
        check = _registered.get(name) or _advertised()[name].load()
        answer = check(evidence, evidence.scenario.expect[name])
    except Exception as error:
        return CheckResult(name, "error", f"The check {name} raised {type(error).__name__}: {error}")
    if not isinstance(answer, Answer) or answer.verdict not in ("pass", "fail", "inconclusive"):
        return CheckResult(name, "error", f"The check {name} must return an Answer with a verdict, not {answer!r}.")
    if answer.verdict != "pass":
        found = Finding(
            message=answer.message,
            cause="custom",
            cause_text=f"It is for the check {name} to say.",
            remedy=answer.remedy or "The check names none.",
        )
        return CheckResult(name, answer.verdict, answer.message, (found,))
    unseen = doubts.at_any_time(attribution)
    if unseen:
        return CheckResult(name, "inconclusive", unseen.shown[0].message, details.with_details(attribution, unseen))
    return CheckResult(name, "pass", answer.message)


@functools.cache
def _advertised() -> "dict[str, EntryPoint]":
    """The entry points of installed packages' checks. The import is slow, and most runs have no need of it."""
    from importlib.metadata import entry_points

    return {entry.name: entry for entry in entry_points(group=ENTRY_POINTS)}
