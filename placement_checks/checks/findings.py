"""What a check hands back, and how findings are made and capped."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

from placement_checks.checks.causes import CAUSES, remedy_for
from placement_checks.checks.record import Record, Stint
from placement_checks.checks.result import Finding, Row
from placement_checks.checks.rows import rows_of
from placement_checks.evidence.model import Holder

MOST_FINDINGS = 20
MOST_ROWS = 64
"""Of one finding; likewise its holders."""

_Item = TypeVar("_Item")


@dataclass(frozen=True, slots=True)
class Findings:
    """The first few, and how many there are."""

    shown: tuple[Finding, ...] = ()
    total: int = 0

    def __bool__(self) -> bool:
        return self.total > 0

    def __add__(self, other: "Findings") -> "Findings":
        return Findings((self.shown + other.shown)[:MOST_FINDINGS], self.total + other.total)


NOTHING = Findings()


@dataclass(frozen=True, slots=True, kw_only=True)
class Judgement:
    """A failure outranks a doubt, and a doubt outranks what was proven."""

    failures: Findings = NOTHING
    doubts: Findings = NOTHING
    proven: str | None = None
    """What a pass shows; None if the check had no subject."""


def findings(items: Collection[_Item], describe: Callable[[_Item], Finding]) -> Findings:
    """Only those that are shown are described, since diagnosis is the costly part."""
    return Findings(tuple(map(describe, islice(items, MOST_FINDINGS))), len(items))


def one(found: Finding) -> Findings:
    return Findings((found,), 1)


def finding(
    record: Record,
    message: str,
    causes: str | Collection[str],
    stints: Collection[Stint] = (),
    *,
    holders: Iterable[Holder] = (),
    rows: Iterable[Row] | None = None,
) -> Finding:
    """`causes` are all that fit the facts. Unless that is exactly one, the finding says that it is undecided."""
    fitting = [causes] if isinstance(causes, str) else sorted(set(causes))
    cause = fitting[0] if len(fitting) == 1 else "undecided"
    text = CAUSES[cause].text + (f" It fits each of: {', '.join(fitting)}." if len(fitting) > 1 else "")
    names = dict.fromkeys(holder.name for holder in (*holders, *(stint.holder for stint in stints)) if holder)
    return Finding(
        message=message,
        cause=cause,
        cause_text=text,
        remedy=remedy_for(cause, record.evidence.versions.get("ray", "")),
        holders=tuple(islice(names, MOST_ROWS)),
        rows=tuple(islice(rows_of(record, stints) if rows is None else rows, MOST_ROWS)),
    )
