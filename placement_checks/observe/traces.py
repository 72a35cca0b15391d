"""Folds a meter's changes into the text of the evidence's traces, for the assembly and for `inspect` alike.

A job that flickers between busy and idle has a change every few seconds. Folded, each takes a few bytes.
"""

import math
import re
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

from placement_checks.evidence.usage import TICK, spelt

_Key = TypeVar("_Key", bound=Hashable)
_LONGEST_TEXT = 1000
"""A trace is closed once it has so many characters, so that a reader of recent times can skip the earlier ones."""
_RUN_BACKWARDS = re.compile(r"([0-9]*)[^0-9]")


class Folded(NamedTuple):
    """The `start` and `levels` of one `Trace`, and when it ends."""

    start: float
    end: float
    levels: str

    def since(self, at: float) -> "Folded":
        """Returns it without the runs that were over by a moment."""
        if at <= self.start:
            return self
        start, first = self.end, len(self.levels)
        for run in _RUN_BACKWARDS.finditer(self.levels[::-1]):
            if start <= at:
                break
            start, first = start - int(run[1][::-1] or 1) * TICK, first - len(run[0])
        return Folded(start, self.end, self.levels[first:])


@dataclass(slots=True)
class _Open:
    """A trace that goes on. `text` spells its first `ticks`, and the `level` has held since then."""

    start: float
    level: int
    ticks: int = 0
    text: str = ""

    def until(self, at: float) -> tuple[int, str]:
        """Its ticks and its text if the level has held until a moment. An earlier moment adds nothing."""
        more = math.floor((at - self.start) / TICK + 0.5) - self.ticks
        return (self.ticks + more, self.text + spelt(self.level, more)) if more > 0 else (self.ticks, self.text)

    def folded(self, at: float) -> Folded:
        ticks, text = self.until(at)
        return Folded(self.start, self.start + ticks * TICK, text)


@dataclass
class Traces(Generic[_Key]):
    """The traces so far, each under a key of the caller's that names a process and a device."""

    open: dict[_Key, _Open] = field(default_factory=dict)
    _closed: dict[_Key, list[Folded]] = field(default_factory=dict)

    def change(self, key: _Key, at: float, level: int | None) -> None:
        """Takes one key's next change. A level of None ends its trace."""
        trace = self.open.get(key)
        if trace is None:
            if level is not None:
                self.open[key] = _Open(at, level)
        elif level is None or (level != trace.level and len(trace.text) >= _LONGEST_TEXT):
            folded = self.open.pop(key).folded(at)
            self._closed.setdefault(key, []).append(folded)
            self.change(key, folded.end, level)
        elif level != trace.level:
            trace.ticks, trace.text = trace.until(at)
            trace.level = level

    def take_ended(self, before: float) -> list[tuple[_Key, Folded]]:
        """Removes the traces that ended before a moment, and returns them."""
        closed, self._closed, ended = self._closed, {}, []
        for key, own in closed.items():
            for folded in own:
                if folded.end >= before:
                    self._closed.setdefault(key, []).append(folded)
                elif folded.levels:
                    ended.append((key, folded))
        return ended

    def so_far(self, end_of: Callable[[_Key], float]) -> Iterator[tuple[_Key, Folded]]:
        """Yields all traces, those of one key in order. `end_of` says until when an open one is known to have held."""
        for key, closed in self._closed.items():
            yield from ((key, folded) for folded in closed if folded.levels)
        for key, trace in self.open.items():
            folded = trace.folded(end_of(key))
            if folded.levels:
                yield key, folded
