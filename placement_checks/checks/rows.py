"""Makes the rows of the table that sets side by side what each process reserved, was assigned, could see, and used.

A finding has the rows of the work that it is about, and a result has those of the whole run.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, overload

from placement_checks.attribution import Attribution, memory
from placement_checks.attribution.model import Piece, Relation, Work
from placement_checks.checks.facts import by_device
from placement_checks.checks.result import UNKNOWN_MASK, Row

_MANY = 10_000
"""The rows of more work than this are made only as they are read."""


def rows_of(attribution: Attribution, some_work: Iterable[Work], without_work: Iterable[Piece] = ()) -> Iterator[Row]:
    """For each work, a row for every device that it was on, or one row that says that it was on none.

    After those comes a row for each piece of a context that no work accounts for.
    """
    for work in some_work:
        assignment = work.assignment
        readings = attribution.readings_during(assignment, work.start, work.end)
        facts = (
            work.holder.name if work.holder else None,
            assignment.role,
            attribution.pid(assignment.process),
            assignment.reserved,
            tuple(map(attribution.label, assignment.assigned)),
            readings[-1].mask if readings else UNKNOWN_MASK,
        )
        for pieces in by_device(work.pieces).values():
            yield Row(*facts, *_use(attribution, pieces))
        if not work.pieces:
            yield Row(*facts, None)
    for piece in without_work:
        process = attribution.processes.get(piece.context.process)
        readings = attribution.readings(piece.context.process)
        name, mask = process.name if process else "unknown", readings[-1].mask if readings else UNKNOWN_MASK
        yield Row(None, name, attribution.pid(piece.context.process), 0, (), mask, *_use(attribution, [piece]))


def placements(attribution: Attribution) -> Sequence[Row]:
    """The rows of the whole run: every trainable and actor, and all other work that reserved or used a GPU."""
    roots = {attempt.attempt.root for attempt in attribution.attempts}
    of_holders = (work for attempt in attribution.attempts for work in attempt.work)
    after_holders = (piece.work for piece in attribution.pieces if piece.work and not piece.is_at_work)
    everything = dict.fromkeys([*of_holders, *attribution.work, *after_holders])
    listed = [work for work in everything if work.pieces or work.reserves or work.assignment.id in roots]
    without_work = [piece for piece in attribution.related[Relation.UNRESERVED] if piece.work is None]
    if len(listed) > _MANY:
        return _ManyRows(attribution, listed, without_work)
    return tuple(rows_of(attribution, listed, without_work))


class _ManyRows(Sequence[Row]):
    """The rows of a large run. A terminal shows only the first few, and making them all would take a second."""

    def __init__(self, attribution: Attribution, some_work: list[Work], without_work: list[Piece]) -> None:
        self._source = rows_of(attribution, some_work, without_work)
        self._made: list[Row] = []
        on_cards = (len(by_device(work.pieces)) if work.pieces[1:] else 1 for work in some_work)
        self._length = sum(on_cards) + len(without_work)

    def __len__(self) -> int:
        return self._length

    @overload
    def __getitem__(self, index: int) -> Row: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Row]: ...
    def __getitem__(self, index: int | slice) -> Row | Sequence[Row]:
        positions = range(self._length)[index]
        last = positions if isinstance(positions, int) else max(positions, default=-1)
        self._made += islice(self._source, max(last + 1 - len(self._made), 0))
        return self._made[positions] if isinstance(positions, int) else tuple(map(self._made.__getitem__, positions))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and self[:] == tuple(other)

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (self[:],)


def _use(attribution: Attribution, pieces: list[Piece]) -> tuple[str, str | None, int | None, None, bool]:
    """The fields of a `Row` from `device` on, for pieces that are on one device."""
    context = pieces[0].context
    device = attribution.devices.get(context.device)
    if len(pieces) > 1:  # what comes after its holder is no part of the holder's peak
        pieces = [piece for piece in pieces if piece.holder_ended is None] or pieces
    is_graphics = context.graphics and all(piece.context.graphics for piece in pieces)
    peak = memory.highest(attribution, pieces)
    return attribution.label(context.device), device.uuid if device else None, peak, None, is_graphics
