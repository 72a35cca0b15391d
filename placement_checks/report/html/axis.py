"""Time as a percentage of a lane's width, so that a drawing fits any window."""

import math
from collections.abc import Iterable, Iterator

from placement_checks.checks.intervals import Timed

_TICKS = 7
_STEPS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200)
_DAY = 86400
_LATEST = 1e9
"""An edited record may hold any float."""


class Axis:
    def __init__(self, shown: Iterable[Timed]) -> None:
        times = [time for each in shown for time in (each.start, each.end) if abs(time) < _LATEST]
        first, last = min(times, default=0), max(times, default=1)
        margin = max(last - first, 1) / 50
        self._start, self._length = first - margin, last - first + 2 * margin

    def at(self, time: float) -> float:
        return round(max(0, min(100, 100 * (time - self._start) / self._length)), 3)

    def box(self, stretch: Timed) -> tuple[float, float]:
        """Left edge and width. An instant gets some width, or its outline would not be drawn."""
        left = self.at(stretch.start)
        return left, round(max(self.at(stretch.end) - left, 0.001), 3)

    def ticks(self, zoom: int) -> Iterator[tuple[float, str]]:
        least = self._length / (_TICKS * zoom)
        step = next((step for step in _STEPS if step >= least), math.ceil(least / _DAY) * _DAY)
        for number in range(max(0, math.ceil(self._start / step)), math.ceil((self._start + self._length) / step)):
            if (100 - (place := self.at(number * step))) * zoom > 5:  # or its label would be cut off
                yield place, f"{round(number * step, 2):,.10g} s"
