"""Reduces figures over time to a fixed number of columns, and outlines them as SVG paths.

A run may have millions of figures, and a page has room for a few thousand. A column is therefore either the mean of
its time, so that areas stay true, or its fullest moment, so that no spike is lost.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, groupby, pairwise

from placement_checks.report.html.axis import Axis

Step = tuple[float, float, float]
"""A span with one figure, as (start, end, figure)."""

FINEST = 2048
"""The most columns across the axis."""
TOP = 100
"""The height of a drawing, in the units of its paths."""
_ROUNDING = 1e-6
"""Less than this is an error of floating point, and not a figure."""


class Columns:
    """The axis, cut into `count` columns of equal width."""

    def __init__(self, axis: Axis, count: int) -> None:
        self.count = count
        self.seconds = axis.length / count
        """How long each column is."""
        self._start = axis.start

    def means(self, steps: Iterable[Step]) -> list[float]:
        """The mean of each column. Steps that overlap add up, and time without a step counts as 0."""
        changes = [0.0] * (self.count + 2)
        for start, end, figure in steps:
            for edge, change in (self._at(start), figure), (self._at(end), -figure):
                # A change within a column bears on what is left of that one, and fully on those after it.
                column = int(edge)
                late = change * (edge - column)
                changes[column] += change - late
                changes[column + 1] += late
        return list(accumulate(changes[: self.count]))

    def peaks(self, layers: Sequence[Iterable[Step]]) -> list[Sequence[float]]:
        """For each layer, its figure in each column at the moment when all layers together were highest there."""
        changes = sorted(
            change
            for layer, steps in enumerate(layers)
            for start, end, figure in steps
            for change in ((self._at(start), layer, figure), (self._at(end), layer, -figure))
        )
        now = [0.0] * len(layers)
        fullest = [tuple(now)] * self.count
        for (left, layer, change), (right, _, _) in pairwise(changes):
            now[layer] += change
            if left < right:
                first, last, moment = int(left), math.ceil(right) - 1, tuple(now)
                fullest[first + 1 : last] = [moment] * (last - first - 1)
                for column in first, last:
                    fullest[column] = max(fullest[column], moment, key=sum)
        return list(zip(*fullest, strict=True))

    def _at(self, time: float) -> float:
        column = (time - self._start) / self.seconds
        return column if 0 <= column <= self.count else self.count if column > 0 else 0


def stacked(layers: Iterable[Sequence[float]], full: float = TOP) -> Iterator[str]:
    """A path for each layer, lying on those before it. A figure of `full` reaches the top. Any above 0 shows."""
    totals: Sequence[float] = ()
    floor: Sequence[int] = ()
    for layer in layers:
        totals = list(map(float.__add__, totals, map(float, layer))) if totals else list(map(float, layer))
        heights = {total: min(math.ceil(total * TOP / full - _ROUNDING), TOP) for total in set(totals)}
        ceiling = list(map(heights.__getitem__, totals))
        yield _between(floor or [0] * len(ceiling), ceiling)
        floor = ceiling


def _between(floor: Sequence[int], ceiling: Sequence[int]) -> str:
    """The outline of the area between two heights. Its x is the column, and its y counts upwards."""
    path, right = [], 0
    for is_filled, stretch in groupby(zip(floor, ceiling, strict=True), key=lambda heights: heights[0] < heights[1]):
        lows, highs = zip(*stretch, strict=True)
        left, right = right, right + len(lows)
        if is_filled:
            path.append(f"M{left} {lows[0]}{_edge(highs, 1)}{_edge(lows[::-1], -1)}z")
    return "".join(path)


def _edge(heights: Sequence[int], direction: int) -> str:
    return "".join(f"V{height}h{direction * len(list(level))}" for height, level in groupby(heights))
