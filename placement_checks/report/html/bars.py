"""Turns the attribution of a run into the bars of the page's timeline, which `lanes` then lays out.

A bar is one actor, task or other work on one device, or a process that no work accounts for. Its shapes show when the
device was assigned to it, when its mask named the device without that, and when it had a context there. Its pauses
show when the account of GPU time has it as not busy, or does not know. Reserved time without a card gets bars too.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter
from typing import Literal, NamedTuple

from placement_checks.accounting import name_of
from placement_checks.accounting.model import Hold, Part
from placement_checks.attribution import Attribution
from placement_checks.attribution.model import Piece, Relation, Work
from placement_checks.attribution.spans import merged
from placement_checks.checks import lending, wording
from placement_checks.checks.account import accounts_of
from placement_checks.checks.facts import is_misplaced
from placement_checks.evidence.model import DeviceId, Holder, ProcessId
from placement_checks.report.html.blame import WorkerIdentity

Kind = Literal[
    "assigned", "masked", "used", "borrowed", "unproven", "stray", "outside", "doubtful", "stranger", "tenant", "empty"
]

MEANINGS: dict[Kind, str] = {
    "assigned": "assigned",
    "used": "used (has a context)",
    "borrowed": "borrowed, as declared",
    "unproven": "borrowed, but no lender was seen",
    "stray": "used, but not assigned",
    "masked": "in its mask, but not assigned",
    "outside": "held outside its work, or while exiting",
    "doubtful": "perhaps used",
    "stranger": "used by an unknown process",
    "tenant": "used by another tenant",
    "empty": "empty",
}
"""The legend. A kind is also the name of a class in style.css."""
_KINDS: dict[Relation, Kind] = {
    Relation.ASSIGNED: "used",
    Relation.STRAY: "stray",
    Relation.UNRESERVED: "stray",
    Relation.IDLE: "outside",
    Relation.LINGERING: "outside",
    Relation.TENANT: "tenant",
    Relation.UNATTRIBUTED: "stranger",
    Relation.DOUBTFUL: "doubtful",
}
_MOST_PAUSES = 2000
"""The most pauses that a page marks. They are the longest. A bar may have three unknown ones besides."""


class Shape(NamedTuple):
    """One rectangle of a bar, with its times in seconds into the run."""

    start: float
    end: float
    kind: Kind


class Pause(NamedTuple):
    """A span of a reservation that is not known to have been busy."""

    start: float
    end: float
    part: Part


@dataclass(eq=False)
class Bar:
    """All that is drawn for one owner on one device. `label` is written on it, and `who` appears on hovering."""

    device: DeviceId | None
    process: object
    """Bars with the same share a track."""
    who: str
    label: str
    holder: Holder | None = None
    worker: WorkerIdentity | None = None
    shapes: list[Shape] = field(default_factory=list)
    holds: list[Hold] = field(default_factory=list)
    pauses: list[Pause] = field(default_factory=list)

    @property
    def start(self) -> float:
        return min(shape.start for shape in self.shapes)

    @property
    def end(self) -> float:
        return max(shape.end for shape in self.shapes)


def bars_of(attribution: Attribution) -> list[Bar]:
    bars: dict[tuple[Work | ProcessId, DeviceId], Bar] = {}

    def add(owner: Work | ProcessId, device: DeviceId, shape: Shape) -> None:
        if (owner, device) not in bars:
            bars[owner, device] = _new_bar(attribution, owner, device)
        bars[owner, device].shapes.append(shape)

    for work in attribution.work:
        for device, shape in _assigned_and_masked(attribution, work):
            add(work, device, shape)
    borrowed = borrowed_pieces(attribution)
    for piece in attribution.pieces:
        for shape in _of_piece(attribution, piece, borrowed.get(piece) or _KINDS[piece.relation]):
            add(piece.work or piece.context.process, piece.context.device, shape)
    for hold in accounts_of(attribution).holds:
        if hold.work and hold.device and (hold.work, hold.device) in bars:
            bars[hold.work, hold.device].holds.append(hold)
    return list(bars.values())


def borrowed_pieces(attribution: Attribution) -> dict[Piece, Kind]:
    """The pieces that would be use without an assignment, were it not for a declaration under `borrows`."""
    loans = lending.loans(attribution)
    kinds: dict[Kind, list[lending.Loan]] = {"borrowed": loans.allowed, "unproven": loans.undecided}
    return {
        piece: kind for kind, some in kinds.items() for loan in some for piece in filter(is_misplaced, loan.stay.pieces)
    }


def bar_without_card(attribution: Attribution, hold: Hold) -> Bar:
    """The bar of a hold that is in an empty bundle, or whose worker's ids name no card."""
    name = name_of(hold) if hold.holder or hold.work else f"placement group {name_of(hold)}"
    shape = Shape(hold.start, hold.end, "assigned" if hold.work else "empty")
    worker = WorkerIdentity.of_work(attribution, hold.work) if hold.work else None
    label = f"{name}: {wording.gpus(hold.share)}"
    return Bar(None, hold, label, label, hold.holder, worker, [shape], [hold])


def mark_pauses(attribution: Attribution, bars: Sequence[Bar], shortest: float) -> float:
    """Gives the bars their longest pauses, and returns the length up to which pauses were left out, or 0."""
    accounts, pauses = accounts_of(attribution), []
    for bar in bars:
        first, last = bar.start, bar.end
        stretches = (stretch for hold in bar.holds for stretch in accounts.stretches(hold))
        for part, alike in groupby(stretches, key=itemgetter(2)):
            joined = list(alike)
            start, end = max(joined[0][0], first), min(joined[-1][1], last)
            if part not in ("busy", "empty") and start < end:
                pauses.append((end - start, bar, Pause(start, end, part)))
    if len(pauses) > _MOST_PAUSES:
        shortest = max(shortest, heapq.nlargest(_MOST_PAUSES + 1, (length for length, _, _ in pauses))[-1])
    unmarked = 0.0
    for length, bar, pause in pauses:
        # A short bar of which much is unknown would otherwise be solid, as busy ones are.
        if length > shortest or (pause.part == "unknown" and length > (bar.end - bar.start) / 4):
            bar.pauses.append(pause)
        else:
            unmarked = shortest
    return unmarked


def _of_piece(attribution: Attribution, piece: Piece, kind: Kind) -> list[Shape]:
    """One shape, or two if Ray freed the card while the worker was exiting. No pause is marked after that moment."""
    if kind == "used" and piece.work:
        freed = attribution.held_until(piece.work.assignment)
        if piece.start < freed < piece.end:
            return [Shape(piece.start, freed, kind), Shape(freed, piece.end, "outside")]
    return [Shape(piece.start, piece.end, kind)]


def _assigned_and_masked(attribution: Attribution, work: Work) -> Iterator[tuple[DeviceId, Shape]]:
    """The shapes for the devices that the work was assigned, and for the others that its mask named.

    A mask that names another's device can fail a check by itself, so a collision may have nothing else to show.
    """
    for device in work.assignment.assigned if work.reserves else ():
        yield device, Shape(work.start, work.end, "assigned")
    masked = defaultdict(list)
    for device, span in attribution.masked_elsewhere(work):
        masked[device].append(span)
    for device, spans in masked.items():
        for span in merged(spans):
            yield device, Shape(*span, "masked")


def _new_bar(attribution: Attribution, owner: Work | ProcessId, device: DeviceId) -> Bar:
    if isinstance(owner, str):
        who = wording.process(attribution, owner)
        return Bar(device, owner, who, who)
    process, role = owner.assignment.process, owner.assignment.role
    name = owner.holder.name if owner.holder else f"PID {attribution.pid(process)}"
    label = name if role in ("trainable", "actor") else f"{name} ({role})"
    return Bar(
        device,
        process,
        wording.who(attribution, owner),
        label,
        owner.holder,
        WorkerIdentity.of_work(attribution, owner),
    )
