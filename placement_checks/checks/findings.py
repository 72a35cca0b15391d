"""What a check hands back, and how findings are made and capped."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from itertools import chain, islice
from typing import TypeVar

from placement_checks.attribution import Attribution
from placement_checks.attribution.model import Piece, Work
from placement_checks.attribution.spans import merged
from placement_checks.checks import causes as known_causes
from placement_checks.checks.result import Finding, Place, Row
from placement_checks.checks.rows import bare_row, rows_of
from placement_checks.evidence.model import Holder

MOST_FINDINGS = 20
MOST_ROWS = 64
"""Of one finding; likewise its holders and its places."""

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
    """What a built-in check found. A failure outranks a doubt, and a doubt outranks what was proven."""

    failures: Findings = NOTHING
    doubts: Findings = NOTHING
    proven: str | None = None
    """What a pass shows; None if the check had no subject."""
    lacking: str = "no_subject"
    """The cause to give then, where the scenario names the check."""


def findings(items: Collection[_Item], describe: Callable[[_Item], Finding]) -> Findings:
    """Only those that are shown are described, since diagnosis is the costly part."""
    return Findings(tuple(map(describe, islice(items, MOST_FINDINGS))), len(items))


def one(found: Finding) -> Findings:
    return Findings((found,), 1)


def finding(
    attribution: Attribution,
    message: str,
    causes: str | Collection[str],
    work: Collection[Work] = (),
    *,
    pieces: Collection[Piece] = (),
    holders: Iterable[Holder] = (),
    rows: Iterable[Row] | None = None,
    places: Iterable[Place] | None = None,
) -> Finding:
    """`causes` are all that fit the facts. Unless that is exactly one, the finding says that it is undecided.

    The rows are by default those of the `work` and the `pieces` that it is about, and the places those of the pieces.
    """
    fitting = [causes] if isinstance(causes, str) else sorted(set(causes))
    cause = fitting[0] if len(fitting) == 1 else "undecided"
    text = known_causes.CAUSES[cause].text + (f" It fits each of: {', '.join(fitting)}." if len(fitting) > 1 else "")
    work = list(dict.fromkeys([*work, *(piece.work for piece in pieces if piece.work)]))
    names = dict.fromkeys(holder.name for holder in (*holders, *(it.holder for it in work)) if holder)
    if rows is None:
        rows = chain(rows_of(attribution, work), (bare_row(attribution, it) for it in pieces if it.work is None))
    return Finding(
        message=message,
        cause=cause,
        cause_text=text,
        remedy=known_causes.remedy_for(cause, attribution.evidence.versions.get("ray", "")),
        holders=tuple(islice(names, MOST_ROWS)),
        rows=tuple(islice(rows, MOST_ROWS)),
        places=tuple(islice(_places(attribution, pieces) if places is None else places, MOST_ROWS)),
    )


def assigned_places(attribution: Attribution, some_work: Iterable[Work]) -> Iterable[Place]:
    """For a finding about a reservation, and not about a context."""
    return (Place(attribution.label(it), work.start, work.end) for work in some_work for it in work.assignment.assigned)


def _places(attribution: Attribution, pieces: Collection[Piece]) -> Iterable[Place]:
    for device in dict.fromkeys(piece.context.device for piece in pieces):
        spans = merged(piece for piece in pieces if piece.context.device == device)
        yield from (Place(attribution.label(device), *span) for span in spans)
