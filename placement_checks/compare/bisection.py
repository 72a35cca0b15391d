"""The answer of `bisect`, and the file in which it stays beside the evidence of its two sides."""

import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from placement_checks import statuses
from placement_checks.checks import wording
from placement_checks.compare.changes import Comparison
from placement_checks.errors import HarnessError, UsageError
from placement_checks.evidence import writing
from placement_checks.report.text import plain, printable, wrap

FILE_NAME = "bisect.json"


@dataclass(frozen=True, kw_only=True)
class Tried:
    """A release that gave a verdict."""

    release: str
    failed: tuple[str, ...]
    """The checks that failed in any of its runs."""
    evidence: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"fails {wording.some(self.failed, most=len(self.failed))}" if self.failed else "passes"


@dataclass(frozen=True, kw_only=True)
class Skipped:
    release: str
    reason: str

    def __str__(self) -> str:
        return f"is skipped: {self.reason}"


@dataclass(frozen=True, kw_only=True)
class Bisection:
    name: str
    message: str
    before: str | None = None
    after: str | None = None
    """The releases between which the outcome changes; None if no change was found. Any between them were skipped."""
    verdict_before: str | None = None
    verdict_after: str | None = None
    failed_before: tuple[str, ...] = ()
    failed_after: tuple[str, ...] = ()
    tried: tuple[Tried, ...] = ()
    skipped: tuple[Skipped, ...] = ()
    diff: Comparison | None = None

    @property
    def exit_status(self) -> int:
        return statuses.PASS if self.after else statuses.INCONCLUSIVE

    def text(self, width: int) -> str:
        lines = [plain(f"{self.name}: {self.message}")]
        lines += (line for it in self.skipped for line in wrap(f"Ray {it.release} {it}", width))
        sides = (it for it in self.tried if it.release in (self.before, self.after))
        lines += (f"  Evidence on Ray {it.release}: {printable(it.evidence[0])}" for it in sides)
        return "\n".join([*lines, *(["", self.diff.text(width)] if self.diff else [])])

    def as_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self) | {"diff": self.diff and self.diff.as_json(), "exit_status": self.exit_status}

    def save(self) -> None:
        for side in (it for it in self.tried if it.release in (self.before, self.after)):
            for file in (Path(evidence).with_name(FILE_NAME) for evidence in side.evidence):
                try:
                    writing.write_text(file, json.dumps(self.as_json(), indent=2) + "\n")
                except OSError as error:
                    raise HarnessError(f"{file}: cannot be written: {error.strerror}") from None


def saved_beside(evidence: Path) -> Bisection | None:
    """The answer that a run, given by its evidence file or its folder, was a side of. It comes without its diff."""
    import msgspec

    file = (evidence if evidence.is_dir() else evidence.parent) / FILE_NAME
    try:
        return msgspec.convert({**json.loads(file.read_bytes()), "diff": None}, Bisection)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, TypeError) as error:
        raise UsageError(f"{file}: cannot be read as an answer of bisect: {error}") from None
