"""How a scenario stands after all its runs, which may be none."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from placement_checks import statuses
from placement_checks.checks import faults
from placement_checks.checks.explain.fractions import sentences
from placement_checks.checks.result import Result
from placement_checks.errors import PlacementChecksError, UnmetError
from placement_checks.evidence.redaction import Redactor
from placement_checks.report import json_report, terminal
from placement_checks.report.suite import SuiteEntry, verdict_word
from placement_checks.report.text import plain, printable, wrap

_MOST_ADVICE = 5


@dataclass(frozen=True)
class Judged:
    result: Result
    evidence: Path


@dataclass(frozen=True)
class Standing:
    name: str
    path: str
    runs: tuple[Judged, ...] = ()
    stopped_by: PlacementChecksError | None = None
    """Why a run that was due gave no evidence. Without runs there is always such a reason."""

    @classmethod
    def of(cls, judged: Judged) -> "Standing":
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
    def word(self) -> str:
        if not self.stopped_by and (run := self.deciding):
            return verdict_word(run.result)
        return "skipped" if isinstance(self.stopped_by, UnmetError) and not self.runs else "error"

    @property
    def status(self) -> int:
        if not self.stopped_by and (run := self.deciding):
            return run.result.exit_status
        return statuses.INCONCLUSIVE if self.word == "skipped" else statuses.of_error(self.stopped_by)

    @property
    def reason(self) -> str:
        run = self.deciding
        finding = _finding(run.result) if run and not self.stopped_by else str(self.stopped_by)
        return f"{finding} {self._frequency()}" if len(self.runs) > 1 else finding

    def text(self, *, width: int, colour: bool = False, rerun: str | None = None) -> str:
        """`rerun` is shown under a scenario that ran, or tried to, and did not end well."""
        lines = []
        if self.stopped_by:
            lines += [f"{self.word.upper()} {plain(self.name)}", *wrap(str(self.stopped_by), width)]
        if run := self.deciding:
            lines += [
                terminal.render(run.result, width=width, colour=colour, placements=True, evidence_path=run.evidence)
            ]
        if len(self.runs) > 1:
            lines += wrap(self._frequency(), width)
        if rerun and self.status and self.word != "skipped":
            lines.append(f"  Rerun: {rerun}")  # never wrapped, so that it can be copied
        return "\n".join(lines)

    def entry(self, *, width: int, rerun: str | None = None) -> SuiteEntry:
        run = self.deciding
        return SuiteEntry(
            name=plain(self.name),
            path=printable(self.path),
            word=self.word,
            status=self.status,
            finding=plain(self.reason),
            gpus=run.result.gpus if run else None,
            evidence=printable(str(run.evidence.absolute())) if run else None,
            advice=plain(" ".join(sentences(run.result.advice[:_MOST_ADVICE]))) if run else "",
            text=self.text(width=width, rerun=rerun),
        )

    def as_json(self) -> dict[str, Any]:
        if run := self.deciding:
            report = json_report.as_json(run.result, run.evidence)
        else:
            report = {"scenario": self.path, "name": self.name, "gpus": None, "evidence": None}
            report |= {"checks": [], "faults": [], "notes": [], "advice": [], "placements": []}
        if self.stopped_by:
            report |= {"verdict": self.word, "message": str(self.stopped_by), "reproduced": None}
        runs = [
            {"verdict": it.result.verdict, "reproduced": it.result.reproduced, "evidence": str(it.evidence)}
            for it in self.runs
        ]
        return report | {"exit_status": self.status, "runs": runs, "failures": dict(self._failures())}

    def _failures(self) -> Counter[str]:
        return Counter(name for run in self.runs for name in _failed(run.result))

    def _frequency(self) -> str:
        total = len(self.runs)
        words = Counter("not reproduced" if _only_missed(it.result) else verdict_word(it.result) for it in self.runs)
        counts = ", ".join(f"{count} {word}" for word, count in sorted(words.items()))
        faults = (f" {name} failed in {count} of {total}." for name, count in self._failures().items())
        return f"Of {total} runs: {counts}.{''.join(faults)}"


def masked(result: Result, redactor: Redactor) -> Result:
    """The result without the secrets that its checks may have quoted."""
    checks = redactor.within(result.checks)
    return replace(result, message=redactor.text(result.message), checks=checks, faults=faults.behind(checks))


def _failed(result: Result) -> list[str]:
    return [check.name for check in result.failed]


def _only_missed(result: Result) -> bool:
    """It did not show the whole of the declared fault, and showed no other."""
    is_miss = result.reproduced is False and result.verdict != "error"
    return is_miss and set(_failed(result)) <= set(result.scenario.reproduces)


def _finding(result: Result) -> str:
    """The verdict's sentence, and its first fault or else its first doubt."""
    if result.verdict == "fail" and result.faults:
        root = result.faults[0].signs[0].check
        return f"{result.message} {next(check.message for check in result.checks if check.name == root)}"
    blamed = [check for check in result.checks if check.verdict == result.verdict and check.findings]
    return f"{result.message} {blamed[0].message}" if blamed else result.message
