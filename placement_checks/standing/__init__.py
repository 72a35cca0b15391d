"""Decides how a scenario stands after all its runs, and what exit status that gives.

`checks` judges one run. A scenario may be run several times, or not at all, and a job has many scenarios. This module
weighs the runs of one scenario, and `suite` weighs the scenarios of one job. The command and the pytest plugin both
decide here, so that they cannot disagree, and `report` only writes out what was decided.
"""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from placement_checks import statuses
from placement_checks.checks.result import Result, Verdict
from placement_checks.errors import PlacementChecksError, UnmetError

Word = Verdict | Literal["reproduced", "skipped"]
"""How a scenario came out. `reproduced` is the failure that it declares, and `skipped` means unsuitable GPUs."""


@dataclass(frozen=True)
class Judged:
    """The result of one run, and the path of the evidence from which it was judged."""

    result: Result
    evidence: Path


@dataclass(frozen=True)
class Standing:
    """A scenario's runs, of which there may be none, and the outcome that they add up to."""

    name: str
    path: str
    runs: tuple[Judged, ...] = ()
    stopped_by: PlacementChecksError | None = None
    """Why a run that was due gave no evidence. Without runs there is always such a reason."""

    @classmethod
    def of(cls, judged: Judged) -> "Standing":
        """The standing of a scenario that had just this run."""
        return cls(judged.result.scenario.name, judged.result.scenario.path, (judged,))

    @property
    def deciding(self) -> Judged | None:
        """The worst run. A known fault may be rare, so once it has shown, runs that only missed it do not count."""
        runs = self.runs
        if any(run.result.reproduced for run in runs):
            runs = tuple(run for run in runs if not _only_missed(run.result))
        status = statuses.worst(run.result.exit_status for run in runs)
        worst = (run for run in runs if run.result.exit_status == status)
        # One simulated run is enough not to call the whole real.
        return max(worst, key=lambda run: run.result.gpus == "simulated", default=None)

    @property
    def word(self) -> Word:
        if self.deciding and not self.stopped_by:
            return verdict_word(self.deciding.result)
        return "skipped" if isinstance(self.stopped_by, UnmetError) and not self.runs else "error"

    @property
    def status(self) -> int:
        """The exit status, if neither skips nor inconclusive scenarios are allowed."""
        if self.deciding and not self.stopped_by:
            return self.deciding.result.exit_status
        return statuses.INCONCLUSIVE if self.word == "skipped" else statuses.of_error(self.stopped_by)

    @property
    def reason(self) -> str:
        """Why it stands so, in a few sentences. They may quote the user, and are not yet safe to print."""
        reason = _reason(self.deciding.result) if self.deciding and not self.stopped_by else str(self.stopped_by)
        return f"{reason} {self.frequency}" if len(self.runs) > 1 else reason

    @property
    def failures(self) -> Counter[str]:
        """In how many runs each check failed."""
        return Counter(check.name for run in self.runs for check in run.result.failed)

    @property
    def frequency(self) -> str:
        """Sentences that count the runs by their outcome, and the failures by their check."""
        total = len(self.runs)
        words = Counter("not reproduced" if _only_missed(run.result) else verdict_word(run.result) for run in self.runs)
        counts = ", ".join(f"{count} {word}" for word, count in sorted(words.items()))
        failures = (f" {name} failed in {count} of {total}." for name, count in self.failures.items())
        return f"Of {total} runs: {counts}.{''.join(failures)}"


def verdict_word(result: Result) -> Word:
    return "reproduced" if result.reproduced else result.verdict


def _only_missed(result: Result) -> bool:
    """Whether the run did not show the whole of the fault that its scenario declares, and showed no other."""
    is_miss = result.reproduced is False and result.verdict != "error"
    return is_miss and all(check.name in result.scenario.reproduces for check in result.failed)


def _reason(result: Result) -> str:
    """The verdict's sentence, followed by that of the first fault or else of the first doubt."""
    if result.verdict == "fail" and result.faults:
        blamed = [check for check in result.checks if check.name == result.faults[0].signs[0].check]
    else:
        blamed = [check for check in result.checks if check.verdict == result.verdict and check.findings]
    return f"{result.message} {blamed[0].message}" if blamed else result.message
