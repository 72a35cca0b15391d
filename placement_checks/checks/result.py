"""What judging evidence gives."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from placement_checks.evidence.model import Subject

Verdict = Literal["pass", "fail", "inconclusive", "error", "not_applicable"]

_VERDICTS_WORST_LAST: tuple[Verdict, ...] = ("not_applicable", "pass", "inconclusive", "fail", "error")


class Row(NamedTuple):
    """One process on one device. Devices are named by NVML's index, after the host where there are several."""

    holder: str | None
    role: str
    pid: int | None
    reserved: float
    assigned: tuple[str, ...]
    mask: str | None
    """None if unset, `?` if never read."""
    device: str | None
    """Where it was seen holding a context; None if nowhere."""
    uuid: str | None = None
    memory: int | None = None
    """Its peak there."""
    overhead: int | None = None
    """Only where the finding is about it."""
    graphics: bool = False
    """The context is a renderer's, such as EGL's, and not CUDA's."""


class Place(NamedTuple):
    """Where and when something was found. The device is named as in a `Row`, and times are seconds into the run."""

    device: str
    start: float
    end: float
    collision: bool = False
    """Several workers were there at once."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Finding:
    """One reason why a check failed or could not decide."""

    message: str
    cause: str
    """A stable id."""
    cause_text: str
    remedy: str
    holders: tuple[str, ...] = ()
    rows: tuple[Row, ...] = ()
    places: tuple[Place, ...] = ()
    """None if it is about no device, as a crash is not."""


@dataclass(frozen=True, slots=True)
class CheckResult:
    """One check's verdict."""

    name: str
    verdict: Verdict
    message: str
    findings: tuple[Finding, ...] = ()
    omitted: int = 0
    """How many further findings were left out."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Result:
    """A run's verdict."""

    scenario: Subject
    gpus: Literal["real", "simulated"]
    verdict: Verdict
    message: str
    checks: tuple[CheckResult, ...] = ()
    notes: tuple[str, ...] = ()
    placements: tuple[Row, ...] = ()
    reproduced: bool | None = None
    """None unless the scenario has `reproduces`."""
    exit_status: int

    @property
    def failed(self) -> list[CheckResult]:
        return [check for check in self.checks if check.verdict == "fail"]


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=_VERDICTS_WORST_LAST.index, default="not_applicable")
