"""What the judge's findings name. Every mark on a page comes from here."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, zip_longest
from typing import NamedTuple

from placement_checks.attribution import Attribution
from placement_checks.attribution.model import Work
from placement_checks.checks.faults import by_explanation, consequences_of, signs_of
from placement_checks.checks.findings import MOST_ROWS
from placement_checks.checks.result import CheckResult, Place, Result, Row, Sign, Verdict


class WorkerIdentity(NamedTuple):
    """As much of a worker's identity as a finding's row has."""

    holder: str | None
    role: str
    pid: int | None
    assigned: tuple[str, ...]

    @classmethod
    def of_row(cls, row: Row) -> "WorkerIdentity":
        return cls(row.holder, row.role, row.pid, row.assigned)

    @classmethod
    def of_work(cls, attribution: Attribution, work: Work) -> "WorkerIdentity":
        it, holder = work.assignment, work.holder.name if work.holder else None
        return cls(holder, it.role, attribution.pid(it.process), tuple(map(attribution.label, it.assigned)))


class Mark(NamedTuple):
    """A place that a failed check's finding gives."""

    check: str
    message: str
    place: Place


class Fact(NamedTuple):
    """A row of reserved, assigned, visible and used, with the checks whose findings name it."""

    row: Row
    named_by: dict[str, Verdict]

    @property
    def strays(self) -> bool:
        """Not said of an unknown process or assignment, about which the judge has only doubts."""
        only_doubted = set(self.named_by.values()) == {"inconclusive"}
        return self.row.device is not None and self.row.device not in self.row.assigned and not only_doubted


@dataclass
class ExplainedFindings:
    """The findings that one explanation covers."""

    verdict: Verdict
    text: str
    remedy: str
    is_consequence: bool
    """It followed from the fault before it."""
    messages: dict[str, list[str]] = field(default_factory=dict)
    """Each with the checks that say it, as all do after a gap."""
    lines: dict[str, None] = field(default_factory=dict)
    details: dict[str, None] = field(default_factory=dict)


class Blame:
    """A result's findings, arranged for the page."""

    def __init__(self, result: Result) -> None:
        self._placements = result.placements
        self._faults = result.faults
        self.checks = [
            check for verdict in ("fail", "inconclusive") for check in result.checks if check.verdict == verdict
        ]
        self.named: dict[WorkerIdentity, dict[str, Verdict]] = {}
        for check in self.checks:
            for row in (row for finding in check.findings for row in finding.rows):
                self.named.setdefault(WorkerIdentity.of_row(row), {})[check.name] = check.verdict

    @property
    def causes(self) -> list[ExplainedFindings]:
        """Each fault's cause with what followed from it, and then the reasons for what could not be decided."""
        causes = []
        for alike in by_explanation(sign for fault in self._faults for sign in fault.signs):
            causes.append(_cause("fail", alike))
            effects = consequences_of(alike, self._faults)
            causes += [_cause("fail", same, is_consequence=True) for same in by_explanation(effects)]
        doubts = signs_of(check for check in self.checks if check.verdict == "inconclusive")
        return causes + [_cause("inconclusive", alike) for alike in by_explanation(doubts)]

    @property
    def marks(self) -> list[Mark]:
        return [
            Mark(check.name, it.message, at) for check in self._failed() for it in check.findings for at in it.places
        ]

    @property
    def facts(self) -> list[Fact]:
        """Those that findings name come first, then those whose use and assignment differ."""
        rows = list(self._placements)
        listed = {(WorkerIdentity.of_row(row), row.device) for row in rows}
        for row in (row for check in self.checks for finding in check.findings for row in finding.rows):
            if (key := (WorkerIdentity.of_row(row), row.device)) not in listed:
                listed.add(key)
                rows.append(row)
        found = (Fact(row, self.named.get(WorkerIdentity.of_row(row), {})) for row in rows)
        return sorted(found, key=lambda it: ("fail" not in it.named_by.values(), not it.named_by, not it.strays))

    @property
    def is_partial(self) -> bool:
        """Whether the judge left out findings or rows, so that the lack of a mark clears nobody."""
        return any(
            check.omitted or any(len(finding.rows) >= MOST_ROWS for finding in check.findings)
            for check in self._failed()
        )

    @property
    def omits_collisions(self) -> bool:
        places = (at for check in self._failed() if check.omitted for it in check.findings for at in it.places)
        return any(place.collision for place in places)

    def failures_of(self, worker: WorkerIdentity | None) -> list[str]:
        return [name for name, verdict in self.named.get(worker, {}).items() if verdict == "fail"] if worker else []

    def _failed(self) -> Iterator[CheckResult]:
        return (check for check in self.checks if check.verdict == "fail")


def _cause(verdict: Verdict, alike: list[Sign], *, is_consequence: bool = False) -> ExplainedFindings:
    cause = ExplainedFindings(verdict, alike[0].finding.cause_text, alike[0].finding.remedy, is_consequence)
    by_check: dict[str, list[Sign]] = {}
    for sign in alike:
        by_check.setdefault(sign.check, []).append(sign)
    # The checks take turns, so that each is among the few messages that are not folded away.
    for check, finding in filter(None, chain.from_iterable(zip_longest(*by_check.values()))):
        cause.lines |= dict.fromkeys(line.message for line in finding.lines)
        cause.details |= dict.fromkeys(finding.details)
        sayers = cause.messages.setdefault(finding.message, [])
        if check not in sayers:
            sayers.append(check)
    return cause
