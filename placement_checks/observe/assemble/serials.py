"""Finds lines that are missing from a journal, by the numbers that each writer gives its own."""

from collections.abc import Iterable, Iterator

from placement_checks.observe.events import Event
from placement_checks.observe.journal import SERIAL


class Serials:
    """Follows one reading of a journal. Lines without a number, as in older journals, are passed over.

    The threads of a process may write in another order than they took their numbers, so a number that was skipped is
    missing only if it never comes. Lines that are lost from the end of a writer's leave no hole: `witnesses` has those.
    """

    def __init__(self) -> None:
        self._next: dict[str, int] = {}
        self._skipped: dict[tuple[str, int], float] = {}
        """By writer and number, the time of the line that came in its place."""

    def following(self, events: Iterable[Event]) -> Iterator[Event]:
        for event in events:
            if serial := vars(event).get(SERIAL):
                writer, number = serial
                self._note(writer, number, event.at)
            yield event

    def missing_before(self, end: float) -> int:
        """How many lines were lost by then. The teardown after it may kill a thread that is about to write."""
        return sum(at <= end for at in self._skipped.values())

    def _note(self, writer: str, number: int, at: float) -> None:
        expected = self._next.get(writer, 0)
        if number < expected:
            self._skipped.pop((writer, number), None)
            return
        for skipped in range(expected, number):
            self._skipped[writer, skipped] = at
        self._next[writer] = number + 1
