"""Keeps the time of a card from being counted twice.

Holds can add up to more than there is. Ray may book one card twice, which is a fault, and two observers date one
hand-over a little differently. For as long as that lasts, each of those holds counts for proportionally less.

Sums are in Ray's whole units of a GPU, so that nothing is left over by rounding.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from operator import attrgetter, mul, sub
from typing import NamedTuple

from placement_checks.accounting.model import Hold
from placement_checks.attribution.model import WHOLE
from placement_checks.attribution.spans import Span, Timed, Timeline
from placement_checks.evidence.model import DeviceId

_START = attrgetter("start")
_Changes = dict[float, int]
"""By how many units a sum changes at each moment."""


class Cut(NamedTuple):
    """A span in which holds count for only a part of their share."""

    start: float
    end: float
    factor: float


class Crowding:
    """How many GPUs some holds have reserved over time, and where that is more than a card, or than all the `cards`.

    There must be at least one hold.
    """

    def __init__(self, holds: Sequence[Hold], cards: int) -> None:
        by_card: dict[DeviceId | None, list[Hold]] = defaultdict(list)
        for hold in holds:
            by_card[hold.device].append(hold)
        without_card = by_card.pop(None, [])
        self.cuts: dict[DeviceId | None, Timeline[Cut]] = {}
        """By card, for the few that have any. Those under None are for the holds whose card is not known."""
        changes = _changes(holds)
        for device, there in by_card.items():
            there.sort(key=_START)
            if any(hold.end > following.start for hold, following in pairwise(there)):
                self._cut(device, list(_excesses(_changes(there), WHOLE)), changes)
        self._moments = sorted(changes)
        self._units = list(accumulate(map(changes.__getitem__, self._moments)))
        """The sum from each of those moments on."""
        if max(self._units) > cards * WHOLE:
            self._cut_those_without_card(_changes(without_card), cards * WHOLE)
        lengths = map(sub, self._moments[1:], self._moments)
        self._before = list(accumulate(map(mul, lengths, self._units), initial=0.0))
        """The unit-seconds before each moment."""

    @property
    def whole(self) -> Span:
        """From the first hold's start to the last one's end."""
        return Span(self._moments[0], self._moments[-1])

    def reserved(self, span: Timed) -> float:
        """Returns the GPU-seconds that were reserved within a span of the whole."""
        return (self._until(span.end) - self._until(span.start)) / WHOLE

    def _until(self, at: float) -> float:
        position = max(bisect_right(self._moments, at) - 1, 0)
        return self._before[position] + (at - self._moments[position]) * self._units[position]

    def _cut(self, device: DeviceId | None, excesses: list[tuple[float, float, int]], changes: _Changes) -> None:
        """Notes the cuts of one card, and takes what they cut off out of the cluster's `changes`."""
        if excesses:
            self.cuts[device] = Timeline(Cut(start, end, WHOLE / (WHOLE + excess)) for start, end, excess in excesses)
        for start, end, excess in excesses:
            changes[start] -= excess
            changes[end] += excess

    def _cut_those_without_card(self, changes: _Changes, capacity: int) -> None:
        """The holds whose card is not known get the room that the others leave."""
        cuts, without_card = [], 0
        for position, (start, end) in enumerate(pairwise(self._moments)):
            without_card += changes.get(start, 0)
            excess = min(self._units[position] - capacity, without_card)
            if excess > 0:
                cuts.append(Cut(start, end, 1 - excess / without_card))
                self._units[position] -= excess
        self.cuts[None] = Timeline(cuts)


def _changes(holds: Iterable[Hold]) -> _Changes:
    changes: _Changes = defaultdict(int)
    share, units = 0.0, 0
    for hold in holds:
        if hold.share != share:  # which it seldom is
            share, units = hold.share, round(hold.share * WHOLE)
        changes[hold.start] += units
        changes[hold.end] -= units
    return changes


def _excesses(changes: _Changes, limit: int) -> Iterator[tuple[float, float, int]]:
    """Yields each span in which the sum is over the limit, as (start, end, by how much)."""
    total = 0
    for start, end in pairwise(sorted(changes)):
        total += changes[start]
        if total > limit:
            yield start, end, total - limit
