"""The catalogue of built-in checks, and of the causes that they can name.

A check declares itself with `declare`, in any module of `built_in/`. Its key under `expect`, its place in the schema,
`placement-checks explain` and docs/checks.md all follow from that declaration.

Code outside `checks/` that treats some checks or causes differently asks `check_traits` or `cause`.
It matches no name.
"""

import enum
import functools
import importlib
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from placement_checks.checks import lending
from placement_checks.checks.explain.causes import CAUSES, Cause
from placement_checks.checks.findings import Judgement
from placement_checks.checks.result import Harm
from placement_checks.evidence.model import Evidence, Sight

_Function = TypeVar("_Function", bound=Callable[..., Judgement])
_FIRST_MODULES = ("lifecycle", "sharing", "use", "release", "memory", "affinity")
"""Reports list their checks in this order, and those of any other module after them."""


class Argument(enum.Enum):
    """What a scenario writes after a check's name, as the manual spells it."""

    SWITCH = "true"
    COUNT = "N"
    SIZE = "SIZE"
    DURATION = "DURATION"
    SHARE = "SHARE"
    """A share such as `50%`, which evidence has as a fraction."""
    DEVICE_BY_NAME = "{NAME: {model or uuid or index: ...}}"
    ACTORS = "[NAME, ...]"
    """Names that stand for two actors or more."""
    NAMES = "[NAME or trials, ...]"
    """Names that stand for two actors or more, or for the trials."""
    LENDERS_BY_NAME = "{BORROWER: LENDER or [LENDER, ...]}"

    def fits(self, value: object) -> bool:
        """Whether the value has this form. Saved evidence may have been edited, or written by another release."""
        match self:
            case Argument.COUNT | Argument.SIZE:
                return type(value) is int and value >= 0
            case Argument.DURATION:
                return isinstance(value, int | float) and not isinstance(value, bool) and value > 0
            case Argument.SHARE:
                return isinstance(value, int | float) and not isinstance(value, bool) and 0 < value <= 1
            case Argument.DEVICE_BY_NAME:
                return isinstance(value, Mapping) and all(isinstance(device, Mapping) for device in value.values())
            case Argument.ACTORS | Argument.NAMES:
                return isinstance(value, list | tuple) and all(isinstance(name, str) for name in value)
            case Argument.LENDERS_BY_NAME:
                return lending.read(value) is not None
        return True


Sketch = Literal["reservation", "waiting", "shared_card", "bundle_card", "stray_use", "idle_card"]
"""The kinds of fault that `repro` can show in a few lines of plain Ray."""


@dataclass(frozen=True, kw_only=True)
class CheckTraits:
    """What other code may ask about a check, in place of matching its name. The defaults are neutral."""

    title: str = "GPU work is not placed as expected"
    """What has gone wrong if it fails, as the title of a bug report."""
    promise: str = "The check passes."
    """What holds if it passes, for the schema and for bug reports."""
    is_about: Literal["holder", "process", "run"] = "holder"
    """What each of its findings is about. A live run raises one alarm for each such subject."""
    is_symptom: bool = False
    """It fails for any error or hang at all, and so often in the wake of another check."""
    has_grace: bool = False
    """It fails only for what has lasted a while, so its failure needs no second look."""
    needs_whole_run: bool = False
    """Its failure says that something never happened, which a run that broke off cannot show."""
    needs_whole_attempt: bool = False
    """Its failure rests on everything that a holder's workers did since its attempt began."""
    needs_history: bool = False
    """It rests on all that happened since any reservation began, and not only on what is recent."""
    harm: Harm | None = None
    """What its failure can do to other work. `faults` ties an error, such as a lack of memory, to it by that."""
    sketch: Sketch | None = None
    """How a few lines of plain Ray can show its failure, if they can."""


@dataclass(frozen=True, kw_only=True)
class Check(CheckTraits):
    """A built-in check, which is named after its function."""

    function: Callable[..., Judgement]
    """It gets the `Attribution` and, unless the argument is a switch, the argument."""
    fails: str
    """The end of a sentence that begins "Fails when"."""
    detail: str
    """The rest of its section in the manual."""
    no_subject: str
    """What a report says if there was nothing to judge."""
    causes: Sequence[str]
    """The ids of the usual causes of its failure, for the manual."""
    argument: Argument = Argument.SWITCH
    by_default: bool = False
    judges_gpus: bool = True
    """Whether its pass says something about GPUs. A run in which no such check passed is inconclusive."""
    passes_on_absence: bool = False
    """It passes where no GPU was touched at all, so its pass says something only if the scenario names it."""
    needs: tuple[Sight, ...] = ()
    """What the evidence must be able to show for it to pass. `judge` deals with any lack, so the check need not."""

    @property
    def name(self) -> str:
        return self.function.__name__


_declared: list[Check] = []


def declare(**description: Any) -> Callable[[_Function], _Function]:
    """Makes a function a built-in check. The arguments are the fields of `Check` and `CheckTraits`."""

    def add(function: _Function) -> _Function:
        _declared.append(Check(function=function, **description))
        return function

    return add


@functools.cache
def checks() -> dict[str, Check]:
    """Every built-in check by its name, the default ones first. The first call loads them."""
    built_in = importlib.import_module(".built_in", __package__)
    names = [*_FIRST_MODULES, *(module.name for module in pkgutil.iter_modules(built_in.__path__))]
    modules = [importlib.import_module(f".{name}", built_in.__name__).__name__ for name in names]
    ordered = sorted(_declared, key=lambda check: (not check.by_default, modules.index(check.function.__module__)))
    return {check.name: check for check in ordered}


def check_traits(name: str) -> CheckTraits:
    """The traits of the check with this name. A check of the user's own has neutral ones."""
    return checks().get(name) or CheckTraits()


def cause(cause_id: str) -> Cause:
    """The record of the cause with this id. An unknown one, as from a check of the user's own, has neutral traits."""
    checks()  # causes are defined as the checks' modules load
    return CAUSES.get(cause_id) or Cause()


def is_required(name: str, evidence: Evidence) -> bool:
    """Whether the scenario asks for a built-in check by name. A waiver names a check too, but asks less of it."""
    expect = evidence.scenario.expect
    return name in expect and not (checks()[name].by_default and isinstance(expect[name], Mapping))
