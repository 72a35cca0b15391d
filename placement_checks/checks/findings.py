"""What a built-in check hands back, and the functions with which it makes that.

A check returns a `Judgement`, whose failures and doubts are each a `Findings`. It collects what is wrong as plain
items, and passes them to `findings` together with a function that describes one of them by calling `finding`. A large
sweep can fail in thousands of trials, so only the first few items are described unless more are asked for.

A doubt is something that could hide a fault, and turns a pass into `inconclusive`.
"""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import TypeVar

from placement_checks.attribution import Attribution
from placement_checks.attribution.model import Piece, Work
from placement_checks.attribution.spans import Timed, merged
from placement_checks.checks.explain.causes import explanation
from placement_checks.checks.explain.setting import Circumstances
from placement_checks.checks.facts import by_device, cards_of
from placement_checks.checks.result import UNDECIDED, About, Finding, Place, Row
from placement_checks.checks.rows import rows_of
from placement_checks.evidence.model import DeviceId, Holder

MOST_FINDINGS = 20
"""How many failures, or doubts, of one check are described in full. The rest are only counted."""
MOST_ROWS = 64
"""The most rows that one finding lists, and also the most holders and places."""

_Item = TypeVar("_Item")


@dataclass(frozen=True, slots=True)
class Findings:
    """The first few findings of a check, and how many there are in all."""

    shown: tuple[Finding, ...] = ()
    total: int = 0
    describe_all: Callable[[], Iterable[Finding]] | None = field(default=None, compare=False, repr=False)

    def every(self) -> Iterable[Finding]:
        """All the findings, if those that are not shown can still be described. Otherwise only the shown ones."""
        return self.describe_all() if self.describe_all and self.total > len(self.shown) else self.shown

    @property
    def summary(self) -> str:
        """The first message, and the number of the others."""
        return self.shown[0].message + (f" (and {self.total - 1:,} more)" if self.total > 1 else "")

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
    """The message of a pass. None if the check had nothing to judge."""
    lacking: str = "no_subject"
    """The cause to give if there was nothing to judge, although the scenario asks for the check by name."""


def findings(items: Collection[_Item], describe: Callable[[_Item], Finding]) -> Findings:
    """One finding for each item. Only those that are shown are described at once, since diagnosis is costly."""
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
    holders: Collection[Holder] = (),
    rows: Iterable[Row] | None = None,
    places: Iterable[Place] | None = None,
) -> Finding:
    """Makes a finding about some work, pieces of contexts and holders, with a remedy that is fitted to them.

    `causes` are the ids of all the causes that fit the facts. Unless that is exactly one, the finding is undecided.
    By default the rows are those of the work and the pieces, and the places are those of the pieces.
    """
    fitting = [causes] if isinstance(causes, str) else sorted(set(causes))
    work = list(dict.fromkeys([*work, *(piece.work for piece in pieces if piece.work)]))
    by_name = {holder.name: holder for holder in (*holders, *(part.holder for part in work)) if holder}
    without_work = [piece for piece in pieces if piece.work is None]
    processes = {part.assignment.process for part in work} | {piece.context.process for piece in without_work}
    places = _capped(_places(attribution, pieces) if places is None else places)
    is_collision = any(where.collision for where in places)
    text, remedy = explanation(fitting, Circumstances(attribution, work, is_collision))
    return Finding(
        message=message,
        cause=fitting[0] if len(fitting) == 1 else UNDECIDED,
        cause_text=text,
        remedy=remedy,
        parties=frozenset(_parties(attribution, holders, work, without_work)),
        subjects=frozenset(holder.id for holder in by_name.values()) | processes,
        groups=frozenset(part.assignment.group for part in work if part.assignment.group),
        whereabouts=_capped(place(attribution, card, part) for part in work for card in cards_of(part)),
        holders=_capped(by_name),
        rows=_capped(rows_of(attribution, work, without_work) if rows is None else rows),
        places=places,
        about=About(fitting, list(by_name.values()), work, pieces, is_collision),
    )


def names_of(attribution: Attribution, work: Work) -> frozenset[str]:
    """The names by which a waiver covers the work. `driver` leaves out its children, which idle Ray workers are too."""
    worker = attribution.worker_of(work.assignment)
    role = work.assignment.role if worker.kind == "driver" else worker.role
    return frozenset([role, work.assignment.role, *([work.holder.group] if work.holder else [])])


def place(attribution: Attribution, device: DeviceId, when: Timed, *, collision: bool = False) -> Place:
    return Place(attribution.label(device), when.start, when.end, collision)


def assigned_places(attribution: Attribution, some_work: Iterable[Work]) -> Iterable[Place]:
    """The places for a finding that is about a reservation, and not about a context."""
    return (place(attribution, device, work) for work in some_work for device in work.assignment.assigned)


def _capped(items: Iterable[_Item]) -> tuple[_Item, ...]:
    return tuple(islice(items, MOST_ROWS))


def _parties(
    attribution: Attribution, holders: Iterable[Holder], some_work: Iterable[Work], without_work: Iterable[Piece]
) -> Iterable[frozenset[str]]:
    """Returns the value of `Finding.parties`, which is described there."""
    yield from (frozenset([holder.group]) for holder in holders)
    yield from (names_of(attribution, work) for work in some_work)
    for piece in without_work:
        # An actor's process is its own from the start, whereas a task's may serve anyone.
        first = attribution.assignments_of.get(piece.context.process, [])[:1]
        yield frozenset(assignment.role for assignment in first if assignment.kind != "task")


def _places(attribution: Attribution, pieces: Collection[Piece]) -> Iterable[Place]:
    for device, there in by_device(pieces).items():
        for span in merged(there):
            yield place(attribution, device, span)
