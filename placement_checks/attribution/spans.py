"""Searches and sweeps over spans of time, for attribution, the checks and the reports.

A run can have hundreds of thousands of spans, so nothing here compares all pairs. A span may be an instant, with its
end equal to its start, as for a context that was seen only once.
"""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from operator import attrgetter
from typing import Generic, NamedTuple, Protocol, TypeVar


class Timed(Protocol):
    """Anything with a start and an end, such as a context, a piece, some work or a gap."""

    @property
    def start(self) -> float: ...
    @property
    def end(self) -> float: ...


_TimedT = TypeVar("_TimedT", bound=Timed)
_LoadT = TypeVar("_LoadT", bound="Weighted")
_START, _END = attrgetter("start"), attrgetter("end")


class Span(NamedTuple):
    """A bare stretch of time."""

    start: float
    end: float


class Weighted(Timed, Protocol):
    """A load on something shared, such as a reservation on a card.

    The loads of one owner have one weight, which counts once however they overlap.
    """

    @property
    def owner(self) -> Hashable: ...
    @property
    def weight(self) -> int: ...


class Timeline(Generic[_TimedT]):
    """A fixed set of spans that can be searched by time. `items` has them in order of start."""

    __slots__ = ("_reach", "items")

    def __init__(self, items: Iterable[_TimedT]) -> None:
        self.items = sorted(items, key=_START)
        # The latest end among the spans up to each position. Most timelines have one span, and need no index.
        self._reach: Sequence[float] = list(accumulate(map(_END, self.items), max)) if len(self.items) > 1 else ()

    def touching(self, start: float, end: float) -> list[_TimedT]:
        """Returns the spans that share at least an instant with the given one."""
        near = self.items
        if self._reach:
            near = near[bisect_left(self._reach, start) : bisect_right(near, end, key=_START)]
        return [span for span in near if span.end >= start and span.start <= end]

    def touches(self, start: float, end: float) -> bool:
        return bool(self.touching(start, end))


def overlap(one: Timed, other: Timed) -> bool:
    """Whether two spans that touch share more than a boundary. For an instant, touching is enough."""
    return (one.start < other.end and other.start < one.end) or one.start == one.end or other.start == other.end


def within(start: float, end: float, bounds: Timed) -> Span:
    """Returns the part of a span that lies inside `bounds`.

    An instant is given the least possible length, towards the inside, so that sweeps see it.
    """
    start, end = max(start, bounds.start), min(end, bounds.end)
    if start < end:
        return Span(start, end)
    if start >= bounds.end:
        return Span(math.nextafter(bounds.end, -math.inf), bounds.end)
    return Span(start, math.nextafter(start, math.inf))


def merged(spans: Iterable[Timed]) -> list[Span]:
    """Joins the spans that touch, and returns the result in order of time."""
    joined: list[Span] = []
    for span in sorted(spans, key=_START):
        if not joined or span.start > joined[-1].end:
            joined.append(Span(span.start, span.end))
        elif span.end > joined[-1].end:
            joined[-1] = Span(joined[-1].start, span.end)
    return joined


def without(spans: Iterable[Span], holes: Sequence[Span]) -> list[Span]:
    """Returns what is left of some spans outside the holes. Each of the two is in order, and without overlap."""
    left = []
    for start, end in spans:
        position = bisect_right(holes, start, key=_END)
        while position < len(holes) and holes[position].start < end:
            if start < holes[position].start:
                left.append(Span(start, holes[position].start))
            start, position = holes[position].end, position + 1
        if start < end:
            left.append(Span(start, end))
    return left


def total_length(spans: Iterable[Timed]) -> float:
    """Returns the seconds in some spans. What two of them share counts twice, unless they are `merged` first."""
    return sum(span.end - span.start for span in spans)


def peak(loads: Iterable[tuple[float, float, int]]) -> int:
    """Returns the highest sum at one moment of loads given as (start, end, weight). A load is gone at its end."""
    changes = sorted(change for start, end, weight in loads for change in ((start, weight), (end, -weight)))
    return max(accumulate((weight for _, weight in changes), initial=0))


def edges(spans: Sequence[_TimedT]) -> Iterator[tuple[bool, int]]:
    """Yields each start and each end in order of time, as (whether it is a start, the span's position).

    At one moment, ends come before starts. Instants are left out.
    """
    events = []
    for position, span in enumerate(spans):
        if span.start < span.end:
            events += [(span.start, True, position), (span.end, False, position)]
    events.sort()
    return ((begins, position) for _, begins, position in events)


def crowds(loads: Sequence[_LoadT], limit: int) -> Iterator[tuple[Span, list[_LoadT]]]:
    """Yields each span in which the owners' weights add up to more than `limit`, with all loads that it saw."""
    take_turns = all(load.start <= load.end <= following.start for load, following in pairwise(loads))
    if take_turns and all(load.weight <= limit for load in loads):  # as on most devices
        return
    loads_of_owner: dict[Hashable, int] = defaultdict(int)
    total, since = 0, 0.0
    present: dict[int, _LoadT] = {}
    crowd: list[_LoadT] = []
    for begins, position in edges(loads):
        load = loads[position]
        owner = load.owner
        if begins:
            if not loads_of_owner[owner]:
                total += load.weight
            loads_of_owner[owner] += 1
            present[position] = load
            if crowd:
                crowd.append(load)
            elif total > limit:
                since, crowd = load.start, list(present.values())
        else:
            loads_of_owner[owner] -= 1
            if not loads_of_owner[owner]:
                total -= load.weight
            del present[position]
            if crowd and total <= limit:
                yield Span(since, load.end), crowd
                crowd = []
