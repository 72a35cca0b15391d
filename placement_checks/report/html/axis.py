"""The time axis that all parts of the page's timeline share."""

import math
from collections.abc import Iterable, Iterator

from placement_checks.attribution.spans import Timed

_TICKS = 7
"""The most intervals between ticks along the time axis, before it is magnified."""
# The seconds that may lie between two ticks. Beyond these come whole days.
_STEPS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200)
_DAY = 86400
"""The seconds in a day."""
_LONG = 900
"""An axis of more seconds than this is labelled in hours and minutes."""
_LATEST = 1e9
"""Times beyond this are left off the axis. Evidence that was built in code may hold any float."""


class Axis:
    """The time axis. It gives a time as a percentage of a lane's width, so that a drawing fits any window."""

    def __init__(self, shown: Iterable[Timed]) -> None:
        times = [time for span in shown for time in (span.start, span.end) if abs(time) < _LATEST]
        first, last = min(times, default=0), max(times, default=1)
        margin = max(last - first, 1) / 50
        self.start, self.length = first - margin, last - first + 2 * margin

    def at(self, time: float) -> float:
        return round(max(0, min(100, 100 * (time - self.start) / self.length)), 3)

    def box(self, span: Timed) -> tuple[float, float]:
        """The span's left edge and width. An instant gets some width, or its outline would not be drawn."""
        left = self.at(span.start)
        return left, round(max(self.at(span.end) - left, 0.001), 3)

    def ticks(self, zoom: int) -> Iterator[tuple[float, str]]:
        """The place and the label of each tick, at this magnification."""
        least = self.length / (_TICKS * zoom)
        step = next((step for step in _STEPS if step >= least), math.ceil(least / _DAY) * _DAY)
        for number in range(max(0, math.ceil(self.start / step)), math.ceil((self.start + self.length) / step)):
            place = self.at(number * step)
            if (100 - place) * zoom > 5:  # or its label would be cut off
                yield place, self._label(number * step)

    def _label(self, time: float) -> str:
        if self.length <= _LONG:
            return f"{round(time, 2):,.10g} s"
        minutes, seconds = divmod(round(time), 60)
        hours, minutes = divmod(minutes, 60)
        parts = (hours, "h"), (minutes, "min"), (seconds, "s")
        return " ".join(f"{amount:,} {unit}" for amount, unit in parts if amount) or "0 s"
