"""The table of reserved, assigned, visible and used."""

from collections.abc import Iterable, Iterator

from placement_checks.attribution import Attribution, memory
from placement_checks.attribution.model import Piece, Relation, Work
from placement_checks.checks.result import UNKNOWN_MASK, Row
from placement_checks.evidence.model import DeviceId


def rows_of(attribution: Attribution, some_work: Iterable[Work]) -> Iterator[Row]:
    """For each piece of work, a row for every device that it was on, or one that says it was on none."""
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
        by_device: dict[DeviceId, list[Piece]] = {}
        for piece in work.pieces:
            by_device.setdefault(piece.context.device, []).append(piece)
        for pieces in by_device.values():
            yield Row(*facts, *_use(attribution, pieces))
        if not by_device:
            yield Row(*facts, None)


def bare_row(attribution: Attribution, piece: Piece) -> Row:
    """For a piece that no work accounts for."""
    process = attribution.processes.get(piece.context.process)
    readings = attribution.readings(piece.context.process)
    name, mask = process.name if process else "unknown", readings[-1].mask if readings else UNKNOWN_MASK
    return Row(None, name, attribution.pid(piece.context.process), 0, (), mask, *_use(attribution, [piece]))


def placements(attribution: Attribution) -> tuple[Row, ...]:
    """Every trainable and actor, and all other work that reserved or used a GPU."""
    roots = {attempt.attempt.root for attempt in attribution.attempts}
    of_holders = (work for attempt in attribution.attempts for work in attempt.work)
    after_holders = (piece.work for piece in attribution.pieces if piece.work and not piece.is_at_work)
    everything = dict.fromkeys([*of_holders, *attribution.work, *after_holders])
    listed = (work for work in everything if work.pieces or work.reserves or work.assignment.id in roots)
    bare = (bare_row(attribution, piece) for piece in attribution.related[Relation.UNRESERVED] if piece.work is None)
    return (*rows_of(attribution, listed), *bare)


def _use(attribution: Attribution, pieces: list[Piece]) -> tuple[str, str | None, int | None, None, bool]:
    """The last fields of a row, for pieces on one device."""
    context = pieces[0].context
    device = attribution.devices.get(context.device)
    if len(pieces) > 1:  # what comes after its holder is no part of the holder's peak
        pieces = [piece for piece in pieces if piece.holder_ended is None] or pieces
    is_graphics = context.graphics and all(piece.context.graphics for piece in pieces)
    peak = memory.highest(attribution, pieces)
    return attribution.label(context.device), device.uuid if device else None, peak, None, is_graphics
