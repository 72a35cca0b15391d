"""Where and when the collisions that the judge found took place. A finding names its workers, but has no times."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from placement_checks.checks.intervals import Span, edges, merged
from placement_checks.checks.record import WHOLE, share
from placement_checks.evidence.model import DeviceId
from placement_checks.report.html.bars import Bar
from placement_checks.report.html.blame import Collision


class Clash(NamedTuple):
    start: float
    end: float
    collision: Collision


class _Stay(NamedTuple):
    start: float
    end: float
    weight: int


def locate(collision: Collision, bars: Sequence[Bar]) -> Iterator[tuple[DeviceId, Clash]]:
    """`bars` are those of its workers. It lies on the device that they have in common."""
    by_shares = collision.check == "within_capacity"
    # Shares are a matter of assignment alone, and what lingers is for `released`.
    kinds = ("assigned",) if by_shares else ("assigned", "masked", "used", "stray")
    spans: dict[DeviceId, dict[tuple[str, int], list[Span]]] = defaultdict(lambda: defaultdict(list))
    for bar in bars:
        for piece in bar.pieces:
            if bar.work and piece.kind in kinds:
                # A subprocess counts as its worker, with which it cannot collide.
                spans[bar.device][bar.work.worker, share(bar.work)].append(Span(piece.start, piece.end))
    most = max(map(len, spans.values()), default=0)
    for device, workers in spans.items():
        if len(workers) < most:
            continue
        stays = [
            _Stay(*span, units - 1 if by_shares else WHOLE if units == WHOLE else 1)
            for (_, units), own in workers.items()
            for span in merged(own)
        ]
        # If the finding's rows were cut, those that remain may not fill the device: then mark where any two meet.
        for span in _above(stays, WHOLE) or _above([stay._replace(weight=1) for stay in stays], 1):
            yield device, Clash(*span, collision)


def _above(stays: Sequence[_Stay], limit: int) -> list[Span]:
    found, total, since = [], 0, 0.0
    for begins, position in edges(stays):
        stay, before = stays[position], total
        total += stay.weight if begins else -stay.weight
        if before <= limit < total:
            since = stay.start
        elif total <= limit < before:
            found.append(Span(since, stay.end))
    return merged(found)
