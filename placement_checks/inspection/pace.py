"""Spaces out work that is done again and again beside a job, such as judging the looks so far, by what it costs."""

import contextlib
import time
from collections.abc import Callable, Iterator


class Pace:
    """The turns of one kind of work. `rest` gives the seconds between two turns, for the CPU seconds that one takes."""

    def __init__(self, rest: Callable[[float], float]) -> None:
        self._rest = rest
        self._due_at = self._last_cost = 0.0

    @contextlib.contextmanager
    def turn(self) -> Iterator[bool]:
        """Yields whether the work is due, which the block then does."""
        began, used = time.monotonic(), time.thread_time()
        is_due = began >= self._due_at
        yield is_due
        if is_due:
            cost = time.thread_time() - used
            # A single costly turn says little. The first one imports modules, for one.
            self._due_at, self._last_cost = began + self._rest(min(cost, self._last_cost)), cost


def brisk(cost: float) -> float:
    """The rest that keeps the work within 2% of a core."""
    return cost / 0.02


def leisurely(cost: float) -> float:
    """The rest that keeps it within 0.2% of a core, for looks without an end. It may take more to stay up to date."""
    return max(min(cost / 0.002, 30), brisk(cost))
