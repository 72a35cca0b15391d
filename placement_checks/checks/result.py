"""What judging a record gives."""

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
    overhead: int | None = None
    """Only where the finding is about it."""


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


@dataclass(frozen=True, slots=True)
class CheckResult:
    name: str
    verdict: Verdict
    message: str
    findings: tuple[Finding, ...] = ()
    omitted: int = 0
    """How many further findings were left out."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Result:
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
