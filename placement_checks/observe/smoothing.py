"""Turns a meter's readings of one process, or of one card, into few changes of level.

A *level* is a utilisation in percent, in steps of 5, or `UNKNOWN`. Readings come twice a second and jitter, and the
journal and the evidence are to grow only with what really changes.
"""

from collections import deque
from typing import NamedTuple

INTERVAL = 0.5
"""Seconds between two readings. It is the `TICK` of a trace."""
UNKNOWN = -1
"""As in `evidence/usage.py`, which the survey cannot import."""
_LEAST_PATIENCE, _MOST_PATIENCE = 2, 4
"""How many idle readings in a row end a spell of work. A driver may sample more rarely than it is asked, and give each
sample to just one process. So it takes one more for each other process that is busy meanwhile."""
_SAMPLES_IN_A_READING = 3
_BY_CHANCE = 0.01
_LONGEST_DOUBT = 12
"""Such a driver can miss light work for longer still, while its neighbours get the samples. A pause beside them is
unknown until so many misses would be this unlikely by chance, and at most for this many readings."""
_RECENT_READINGS = 60
"""How light the work is goes by so many readings."""
_SHORTEST_MEAN = 5.0
"""The level of busy work is its mean over this many seconds."""
_LEAST_CHANGE = 15
"""By how many points that mean must move to be a change."""
_LEAST_DRIFT = 3.5
"""A level is corrected if the mean since it began is this far from it. That is more than rounding gives."""


class Change(NamedTuple):
    """From a moment on, a process has this level. A later change for the same moment takes its place."""

    at: float
    process: str | None
    """Its key; None for the whole card."""
    level: int | None
    """None if the process has left the card."""


class Smoother:
    """The changes of one process or card. The meter calls `take` with each reading, and `end` when a process leaves.

    Work begins and ends somewhere within the spans that two readings cover, and is dated to their middles. A few idle
    readings that may be misses count as busy. `busy_tail` is how much of its last reading's span work is taken to fill.
    """

    def __init__(self, process: str | None, busy_tail: float = 0.5) -> None:
        self.process = process
        self.level: int | None = None
        """The level of the last change."""
        self._busy_tail = busy_tail
        self._changes: list[Change] = []
        self._read_until = self._busy_until = 0.0
        self._mean_since = self._work = 0.0
        """Since when the present mean is taken, and the percent times seconds since then."""
        self._level_since = self._level_work = 0.0
        """The same for the present level, without the present mean."""
        self._is_first_mean = False
        self._recent: deque[int] = deque(maxlen=_RECENT_READINGS)
        """The last readings while it worked, with the misses in between."""
        self._paused_for = 0
        """How many idle readings have followed the last busy one, as long as they may have been misses."""
        self._doubted_since: float | None = None
        """When that pause began, if it is still reported as unknown."""

    def take(
        self, start: float, end: float, percent: int, busy_neighbours: int = 0, *, is_sure: bool = False
    ) -> list[Change]:
        """Takes the reading that covers a span, and gives the changes that it shows.

        An idle reading `is_sure` if the card's own figure agrees, so that it cannot be a miss.
        """
        if percent > 0:
            self._take_work(start, end, percent)
        elif percent == 0:
            self._take_pause(start, busy_neighbours, is_sure)
        else:
            self._stop_work(start)
            self._change(start, UNKNOWN)
        changes, self._changes, self._read_until = self._changes, [], end
        return changes

    def end(self, at: float) -> list[Change]:
        """Gives the last changes of a process that has left the card."""
        self._stop_work(self._read_until)
        return [*self._changes, Change(at, self.process, None)]

    @property
    def _is_busy(self) -> bool:
        return self.level is not None and self.level > 0

    def _take_work(self, start: float, end: float, percent: int) -> None:
        if not self._is_busy:
            self._mean_since = (start + end) / 2 if self.level == 0 else start
            self._is_first_mean, self._work = True, 0
            self._change(self._mean_since, _rounded(percent))
        elif start - self._mean_since >= _SHORTEST_MEAN:
            self._close_mean(start)
        self._recent.extend([*[0] * self._paused_for, percent])
        self._work += percent * (end - start)
        self._busy_until = start + self._busy_tail * (end - start)
        self._paused_for, self._doubted_since = 0, None

    def _take_pause(self, start: float, busy_neighbours: int, is_sure: bool) -> None:
        if not self._is_busy and self._doubted_since is None:
            self._change(start, 0)
            return
        self._paused_for += 1
        if self._is_busy and (is_sure or self._paused_for >= min(_LEAST_PATIENCE + busy_neighbours, _MOST_PATIENCE)):
            self._doubted_since = self._close_work(start)
        if self._doubted_since is not None:
            chance = (1 - sum(self._recent) / len(self._recent) / 100) ** (_SAMPLES_IN_A_READING * self._paused_for)
            if busy_neighbours and chance > _BY_CHANCE and self._paused_for < _LONGEST_DOUBT:
                self._change(self._doubted_since, UNKNOWN)
            else:
                self._change(self._doubted_since, 0)
                self._paused_for, self._doubted_since = 0, None

    def _stop_work(self, at: float) -> None:
        """Ends any spell of work, since no further reading will say whether it goes on."""
        if self._is_busy:
            ended = self._close_work(at)
            if self._paused_for and ended < at:
                self._change(ended, 0)
        self._paused_for, self._doubted_since = 0, None

    def _close_work(self, at_latest: float) -> float:
        """Closes the last mean of a spell of work, and says when the work ended."""
        ended = max(self._busy_until if self._paused_for else at_latest, self._mean_since + INTERVAL)
        self._close_mean(ended)
        return ended

    def _close_mean(self, at: float) -> None:
        """Corrects the level since `_mean_since`, if the mean has turned out otherwise, and begins the next mean."""
        mean = _rounded(self._work / (at - self._mean_since))
        is_telling = at - self._mean_since >= _SHORTEST_MEAN / 2 and abs(mean - (self.level or 0)) >= _LEAST_CHANGE
        if is_telling or self._is_first_mean:
            self._level_since, self._level_work = self._mean_since, self._work
            self._change(self._mean_since, mean)
        else:  # a small but lasting difference must not add up
            self._level_work += self._work
            since_change = self._level_work / (at - self._level_since)
            if abs(since_change - (self.level or 0)) > _LEAST_DRIFT:
                self._change(self._level_since, _rounded(since_change))
        self._mean_since, self._work, self._is_first_mean = at, 0, False

    def _change(self, at: float, level: int) -> None:
        if level != self.level:
            self.level = level
            self._changes.append(Change(at, self.process, level))


def _rounded(percent: float) -> int:
    """The level of busy work, which is never 0."""
    return min(max(5 * round(percent / 5), 5), 100)
