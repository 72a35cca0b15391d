"""Arranges a result's findings for the page: the explanations, the marks on the timeline, and the table of processes.

Every mark on a page comes from here, and so from a finding: the page blames nobody by a rule of its own. Which findings
make one fault has been settled by `checks.faults`.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from placement_checks.accounting.model import Hold
from placement_checks.attribution import Attribution
from placement_checks.attribution.model import Work
from placement_checks.checks.faults import by_explanation, consequences_of, signs_of
from placement_checks.checks.result import Place, Result, Row, Sign, Verdict
from placement_checks.report.table import is_cut_short
from placement_checks.report.text import in_turn


class WorkerIdentity(NamedTuple):
    """What a finding's row and a bar of the timeline both know of a worker, by which the two are matched."""

    holder: str | None
    role: str
    pid: int | None
    assigned: tuple[str, ...]

    @classmethod
    def of_row(cls, row: Row) -> "WorkerIdentity":
        return cls(row.holder, row.role, row.pid, row.assigned)

    @classmethod
    def of_work(cls, attribution: Attribution, work: Work) -> "WorkerIdentity":
        assignment, holder = work.assignment, work.holder.name if work.holder else None
        labels = tuple(map(attribution.label, assignment.assigned))
        return cls(holder, assignment.role, attribution.pid(assignment.process), labels)


class Mark(NamedTuple):
    """A device and a span of time at which a check failed, to be marked on the timeline."""

    check: str
    message: str
    place: Place


class Fact(NamedTuple):
    """A row of reserved, assigned, visible and used, with the checks whose findings name it."""

    row: Row
    named_by: dict[str, Verdict]
    is_borrowed: bool
    """Whether a declaration under `borrows` covers its use of the device."""

    @property
    def strays(self) -> bool:
        """Whether it used a device that it was not assigned. That is not said where the judge has only doubts."""
        is_excused = self.is_borrowed or set(self.named_by.values()) == {"inconclusive"}
        return self.row.device is not None and self.row.device not in self.row.assigned and not is_excused


@dataclass
class ExplainedFindings:
    """One box under the page's Findings: a cause and its remedy, with all the findings that they explain."""

    verdict: Verdict
    text: str
    remedy: str
    is_consequence: bool
    """It followed from the fault before it."""
    messages: dict[str, list[str]] = field(default_factory=dict)
    """Each message with the checks that give it. After a gap in the evidence, all give the same one."""
    lines: dict[str, None] = field(default_factory=dict)
    """The blamed lines. A dict keeps them in order and without repeats, and so it does the details."""
    details: dict[str, None] = field(default_factory=dict)


class Blame:
    """A result's findings, arranged for the templates and for `lanes`.

    `checks` are those that failed and then those that were inconclusive. `named` has each worker that one of their
    findings names, with the names and verdicts of those checks.
    """

    def __init__(self, result: Result) -> None:
        self._placements = result.placements
        self._faults = result.faults
        self._failed = result.failed
        self._undecided = [check for check in result.checks if check.verdict == "inconclusive"]
        self.checks = self._failed + self._undecided
        self.named: dict[WorkerIdentity, dict[str, Verdict]] = {}
        self._named_rows: list[Row] = []
        self._empty_groups: dict[str, dict[str, None]] = {}
        """The failed checks with a finding about a placement group and about no worker in it, by the group's id."""
        for name, finding in signs_of(self._failed):
            for group in () if finding.whereabouts else finding.groups:
                self._empty_groups.setdefault(group, {})[name] = None
        for check in self.checks:
            for finding in check.findings:
                self._named_rows += finding.rows
                for row in finding.rows:
                    self.named.setdefault(WorkerIdentity.of_row(row), {})[check.name] = check.verdict

    @property
    def causes(self) -> list[ExplainedFindings]:
        """Each fault's cause with what followed from it, and then the reasons for what could not be decided."""
        causes = []
        for alike in by_explanation(sign for fault in self._faults for sign in fault.signs):
            causes.append(_explained("fail", alike))
            effects = consequences_of(alike, self._faults)
            causes += [_explained("fail", same, is_consequence=True) for same in by_explanation(effects)]
        return causes + [_explained("inconclusive", alike) for alike in by_explanation(signs_of(self._undecided))]

    @property
    def marks(self) -> list[Mark]:
        signs = signs_of(self._failed)
        return [Mark(check, finding.message, place) for check, finding in signs for place in finding.places]

    def facts(self, borrowed: Collection[tuple[WorkerIdentity, str]]) -> list[Fact]:
        """The table's rows. Those that findings name come first, then those whose use and assignment differ.

        `borrowed` has each declared borrower with the label of the device that it borrowed.
        """
        rows = list(self._placements)
        listed = {(WorkerIdentity.of_row(row), row.device) for row in rows}
        for row in self._named_rows:
            key = WorkerIdentity.of_row(row), row.device
            if key not in listed:
                listed.add(key)
                rows.append(row)
        workers = zip(rows, map(WorkerIdentity.of_row, rows), strict=True)
        facts = (Fact(row, self.named.get(worker, {}), (worker, row.device) in borrowed) for row, worker in workers)
        return sorted(
            facts, key=lambda fact: ("fail" not in fact.named_by.values(), not fact.named_by, not fact.strays)
        )

    @property
    def is_partial(self) -> bool:
        """Whether the judge left out findings or rows, so that the lack of a mark clears nobody."""
        return any(map(is_cut_short, self._failed))

    @property
    def omits_collisions(self) -> bool:
        """Whether the judge left out findings of a check that found collisions, so that some may have no mark."""
        signs = signs_of(check for check in self._failed if check.omitted)
        return any(place.collision for sign in signs for place in sign.finding.places)

    def failures_of(self, worker: WorkerIdentity | None) -> list[str]:
        """The names of the failed checks whose findings name this worker."""
        return [name for name, verdict in self.named.get(worker, {}).items() if verdict == "fail"] if worker else []

    def failures_of_empty(self, hold: Hold) -> list[str]:
        """The names of the failed checks whose findings are about this empty part of a placement group."""
        return list(self._empty_groups.get(hold.group.id, ())) if hold.group and not hold.work else []


def _explained(verdict: Verdict, alike: list[Sign], *, is_consequence: bool = False) -> ExplainedFindings:
    cause = ExplainedFindings(verdict, alike[0].finding.cause_text, alike[0].finding.remedy, is_consequence)
    by_check: dict[str, list[Sign]] = {}
    for sign in alike:
        by_check.setdefault(sign.check, []).append(sign)
    # The checks take turns, so that each is among the few messages that are not folded away.
    for check, finding in in_turn(by_check.values()):
        cause.lines |= dict.fromkeys(line.message for line in finding.lines)
        cause.details |= dict.fromkeys(finding.details)
        checks = cause.messages.setdefault(finding.message, [])
        if check not in checks:
            checks.append(check)
    return cause
