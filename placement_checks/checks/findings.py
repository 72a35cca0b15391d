"""What a check hands back, and how findings are made and capped."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import TypeVar

from placement_checks.attribution import Attribution
from placement_checks.attribution.model import Piece, Work
from placement_checks.attribution.spans import merged
from placement_checks.checks.explain import remedies
from placement_checks.checks.explain.setting import Circumstances
from placement_checks.checks.result import About, Finding, Place, Row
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
    describe_all: Callable[[], Iterable[Finding]] | None = field(default=None, compare=False, repr=False)

    def every(self) -> Iterable[Finding]:
        """Those that are not shown too, where they can still be described."""
        return self.describe_all() if self.describe_all and self.total > len(self.shown) else self.shown

    def __bool__(self) -> bool:
        return self.total > 0

    def __add__(self, other: "Findings") -> "Findings":
        shown = (self.shown + other.shown)[:MOST_FINDINGS]
        return Findings(shown, self.total + other.total, lambda: chain(self.every(), other.every()))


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
    return Findings(tuple(map(describe, islice(items, MOST_FINDINGS))), len(items), lambda: map(describe, items))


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
    work = list(dict.fromkeys([*work, *(piece.work for piece in pieces if piece.work)]))
    holders = list(holders)
    names = {holder.name: holder for holder in (*holders, *(it.holder for it in work)) if holder}
    if rows is None:
        rows = chain(rows_of(attribution, work), (bare_row(attribution, it) for it in pieces if it.work is None))
    places = tuple(islice(_places(attribution, pieces) if places is None else places, MOST_ROWS))
    text, remedy, *_ = remedies.fitted(fitting, Circumstances(attribution, work, places))
    return Finding(
        message=message,
        cause=cause,
        cause_text=text,
        remedy=remedy,
        parties=frozenset(_parties(attribution, holders, work, pieces)),
        subjects=frozenset(
            chain(
                (holder.id for holder in names.values()),
                (part.assignment.process for part in work),
                (piece.context.process for piece in pieces),
            )
        ),
        groups=frozenset(part.assignment.group for part in work if part.assignment.group),
        whereabouts=tuple(islice(_whereabouts(attribution, work), MOST_ROWS)),
        holders=tuple(islice(names, MOST_ROWS)),
        rows=tuple(islice(rows, MOST_ROWS)),
        places=places,
        about=About(fitting, list(names.values()), work, pieces, any(place.collision for place in places)),
    )


def names_of(attribution: Attribution, work: Work) -> frozenset[str]:
    """Those by which a waiver covers it. `driver` leaves out the driver's children, which idle Ray workers are too."""
    worker = attribution.worker_of(work.assignment)
    role = work.assignment.role if worker.kind == "driver" else worker.role
    return frozenset([role, work.assignment.role, *([work.holder.group] if work.holder else [])])


def _parties(
    attribution: Attribution, holders: Iterable[Holder], some_work: Iterable[Work], pieces: Iterable[Piece]
) -> Iterable[frozenset[str]]:
    yield from (frozenset([group]) for group in {holder.group for holder in holders})
    yield from (names_of(attribution, work) for work in some_work)
    for process in {piece.context.process for piece in pieces if piece.work is None}:
        first = attribution.assignments_of.get(process, [])[:1]  # an actor's process is its own from the start
        yield frozenset(it.role for it in first if it.kind != "task")


def assigned_places(attribution: Attribution, some_work: Iterable[Work]) -> Iterable[Place]:
    """For a finding about a reservation, and not about a context."""
    return (Place(attribution.label(it), work.start, work.end) for work in some_work for it in work.assignment.assigned)


def _places(attribution: Attribution, pieces: Collection[Piece]) -> Iterable[Place]:
    for device in dict.fromkeys(piece.context.device for piece in pieces):
        spans = merged(piece for piece in pieces if piece.context.device == device)
        yield from (Place(attribution.label(device), *span) for span in spans)


def _whereabouts(attribution: Attribution, some_work: Iterable[Work]) -> Iterable[Place]:
    for work in some_work:
        for device in dict.fromkeys(piece.context.device for piece in work.pieces) or work.assignment.assigned:
            yield Place(attribution.label(device), work.start, work.end)
