"""What the judge's findings name. Every mark on a page comes from here."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from placement_checks.checks.findings import MOST_ROWS
from placement_checks.checks.record import Record, Stint
from placement_checks.checks.result import CheckResult, Result, Row, Verdict

_ABOUT_SHARING = ("distinct_devices", "within_capacity")


class Worker(NamedTuple):
    """As much of a worker's identity as a finding's row has."""

    holder: str | None
    role: str
    pid: int | None
    assigned: tuple[str, ...]

    @classmethod
    def of_row(cls, row: Row) -> "Worker":
        return cls(row.holder, row.role, row.pid, row.assigned)

    @classmethod
    def of_stint(cls, record: Record, stint: Stint) -> "Worker":
        work, holder = stint.work, stint.holder.name if stint.holder else None
        return cls(holder, work.role, record.pid(work.process), tuple(map(record.label, work.assigned)))


class Collision(NamedTuple):
    check: str
    message: str
    workers: frozenset[Worker]


@dataclass
class Cause:
    """The findings that one explanation covers."""

    verdict: Verdict
    text: str
    remedy: str
    messages: dict[str, list[str]] = field(default_factory=dict)
    """Each with the checks that say it, as all do after a gap."""


class Blame:
    def __init__(self, result: Result) -> None:
        self.checks = [
            check for verdict in ("fail", "inconclusive") for check in result.checks if check.verdict == verdict
        ]
        self.named: dict[Worker, dict[str, Verdict]] = {}
        for check in self.checks:
            for row in (row for finding in check.findings for row in finding.rows):
                self.named.setdefault(Worker.of_row(row), {})[check.name] = check.verdict

    @property
    def causes(self) -> list[Cause]:
        causes: dict[tuple[Verdict, str, str], Cause] = {}
        # The checks take turns, so that each is among the few messages that are not folded away.
        numbered = ((number, check, it) for check in self.checks for number, it in enumerate(check.findings))
        for _, check, finding in sorted(numbered, key=lambda it: (it[1].verdict != "fail", it[0])):
            key = check.verdict, finding.cause_text, finding.remedy
            sayers = causes.setdefault(key, Cause(*key)).messages.setdefault(finding.message, [])
            if check.name not in sayers:
                sayers.append(check.name)
        return list(causes.values())

    @property
    def collisions(self) -> Iterator[Collision]:
        for check in self._failed():
            for finding in check.findings if check.name in _ABOUT_SHARING else ():
                yield Collision(check.name, finding.message, frozenset(map(Worker.of_row, finding.rows)))

    @property
    def is_partial(self) -> bool:
        """Whether the judge left out findings or rows, so that the lack of a mark clears nobody."""
        return any(
            check.omitted or any(len(finding.rows) >= MOST_ROWS for finding in check.findings)
            for check in self._failed()
        )

    @property
    def omits_collisions(self) -> bool:
        return any(check.omitted for check in self._failed() if check.name in _ABOUT_SHARING)

    def failures_of(self, worker: Worker | None) -> list[str]:
        return [name for name, verdict in self.named.get(worker, {}).items() if verdict == "fail"] if worker else []

    def _failed(self) -> Iterator[CheckResult]:
        return (check for check in self.checks if check.verdict == "fail")
