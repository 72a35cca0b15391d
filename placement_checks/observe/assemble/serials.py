"""Counts the lines that are missing from a journal, for `index.py`, by the numbers that each writer gives its lines."""

import bisect
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from placement_checks.observe.journal.events import JournalEvent
from placement_checks.observe.journal.journal import SERIAL


class _Hole(NamedTuple):
    """Numbers that a writer skipped, with the time of the line that came in their place."""

    numbers: range
    at: float


class Serials:
    """The numbers that one pass over a journal has met. Pass the events through `following`, then ask `missing_before`.

    The threads of a process may write in another order than they took their numbers, so a number that was skipped is
    missing only if it never comes. An event without a number is passed over. A loss of a writer's last lines leaves no
    hole, and `silent_losses.py` looks for that.
    """

    def __init__(self) -> None:
        self._next: dict[str, int] = {}
        self._holes: dict[str, list[_Hole]] = defaultdict(list)
        """By writer. They are ranges, as the live window leaves out the lines of any number of tasks."""

    def following(self, events: Iterable[JournalEvent]) -> Iterator[JournalEvent]:
        for event in events:
            serial = vars(event).get(SERIAL)
            if serial:
                writer, number = serial
                self._note(writer, number, event.at)
            yield event

    def missing_before(self, end: float) -> int:
        """How many lines were lost by then. The teardown after it may kill a thread that is about to write."""
        return sum(len(hole.numbers) for holes in self._holes.values() for hole in holes if hole.at <= end)

    def _note(self, writer: str, number: int, at: float) -> None:
        expected = self._next.get(writer, 0)
        if number < expected:
            self._fill(self._holes[writer], number)
            return
        if number > expected:
            self._holes[writer].append(_Hole(range(expected, number), at))
        self._next[writer] = number + 1

    @staticmethod
    def _fill(holes: list[_Hole], number: int) -> None:
        """Takes a number that came late out of its hole."""
        position = bisect.bisect_right(holes, number, key=lambda hole: hole.numbers.start) - 1
        if position >= 0 and number in holes[position].numbers:
            numbers, at = holes[position]
            parts = range(numbers.start, number), range(number + 1, numbers.stop)
            holes[position : position + 1] = [_Hole(part, at) for part in parts if part]
