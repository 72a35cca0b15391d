"""The answer of `bisect`, as text, as JSON, and as the file that stays beside the evidence of its two sides.

`bisecting` makes it. `repro` reads the file, to say in a bug report which releases have the fault.
"""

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
    """The evidence files of its runs that gave a verdict, those with the most failed checks first."""

    def __str__(self) -> str:
        return f"fails {wording.some(self.failed, most=len(self.failed))}" if self.failed else "passes"


@dataclass(frozen=True, kw_only=True)
class Skipped:
    """A release that gave no verdict."""

    release: str
    reason: str

    def __str__(self) -> str:
        return f"is skipped: {self.reason}"


@dataclass(frozen=True, kw_only=True)
class Bisection:
    """What a search through the releases found for one scenario. `tried` and `skipped` are in order of release."""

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

    @property
    def sides(self) -> list[Tried]:
        """The releases just before and just after the change. It is empty if no change was found."""
        return [step for step in self.tried if step.release in (self.before, self.after)]

    def text(self, width: int) -> str:
        lines = [plain(f"{self.name}: {self.message}")]
        lines += (line for step in self.skipped for line in wrap(f"Ray {step.release} {step}", width))
        lines += (f"  Evidence on Ray {side.release}: {printable(side.evidence[0])}" for side in self.sides)
        if self.diff:
            lines += ["", self.diff.text(width)]
        return "\n".join(lines)

    def as_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self) | {"diff": self.diff and self.diff.as_json(), "exit_status": self.exit_status}

    def save(self) -> None:
        """Write the answer beside each evidence file of its two sides. Raises `HarnessError`."""
        for side in self.sides:
            for file in (Path(evidence).with_name(FILE_NAME) for evidence in side.evidence):
                try:
                    writing.write_text(file, json.dumps(self.as_json(), indent=2) + "\n")
                except OSError as error:
                    raise HarnessError(f"{file}: cannot be written: {error.strerror}") from None


def saved_beside(evidence: Path) -> Bisection | None:
    """The answer of which a run was one side, without its diff. The run is given by its evidence file or its folder."""
    import msgspec

    file = (evidence if evidence.is_dir() else evidence.parent) / FILE_NAME
    try:
        return msgspec.convert({**json.loads(file.read_bytes()), "diff": None}, Bisection)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, TypeError) as error:
        raise UsageError(f"{file}: cannot be read as an answer of bisect: {error}") from None
