"""The records that the account of GPU time rests on, beside assignments and contexts.

They say how busy each process kept its card, for how long each placement group had its room, and when requests for GPUs
waited. `accounting/` reads them. As in `model`, the names of the fields are the keys of `evidence.json`.

A *level* is a utilisation in percent: the share of time in which a kernel ran. It is 0 for idle, and `UNKNOWN` where
NVML did not say. A `Trace` spells each level as one character, so that a day of them stays small.
"""

import functools
import re
from dataclasses import dataclass

UNKNOWN = -1
"""The level of a time about which NVML said nothing that can be trusted."""
TICK = 0.5
"""The unit of time in a trace, in seconds."""

_LETTERS = {UNKNOWN: "?", 0: "_"} | {5 * step: letter for step, letter in enumerate("abcdefghijklmnopqrst", start=1)}
_DOUBLES = {level: letter.upper() for level, letter in _LETTERS.items() if level > 0} | {0: "="}
"""The characters that stand for two ticks, with which work that flickers takes half the room."""
_LEVELS = {letter: level for letters in (_LETTERS, _DOUBLES) for level, letter in letters.items()}
_RUNS = re.compile(r"[^0-9][0-9]{0,12}").findall


@dataclass(frozen=True, slots=True, kw_only=True)
class Trace:
    """The levels of one process on one device, or of the whole device, over a span of time.

    A long life has several traces, one after the other. A device's own level is recorded only where the levels of its
    processes leave something open, and is unknown in between.
    """

    device: str
    process: str | None = None
    """None for the whole device. `Evidence.processes` need not describe it."""
    start: float
    levels: str
    """Each level as a character, followed by its number of ticks if that is more than one.

    `_` is idle, `?` is unknown, and `a` to `t` are 5% to 100%. So `_4t20` is idle for 2 s, then fully busy for 10 s.
    `=` and the capitals last twice as long as `_` and the small letters.
    """

    def runs(self) -> list[tuple[float, float, int]]:
        """Returns each span with one level as (start, end, level), in order. An unknown character is `UNKNOWN`."""
        runs, start = [], self.start
        for seconds, level in map(_read, _RUNS(self.levels)):
            runs.append((start, start := start + seconds, level))
        return runs

    @property
    def end(self) -> float:
        return self.start + sum([seconds for seconds, _ in map(_read, _RUNS(self.levels))])


@functools.lru_cache(maxsize=4096)
def _read(run: str) -> tuple[float, int]:
    """Returns the seconds and the level of one run of `Trace.levels`."""
    level = _LEVELS.get(run[0], UNKNOWN)
    return int(run[1:] or 1) * (2 if run[0] == _DOUBLES.get(level) else 1) * TICK, level


def spelt(level: int, ticks: int) -> str:
    """Returns one run of `Trace.levels`. The level must be a multiple of 5, or `UNKNOWN`."""
    if ticks == 2 and level in _DOUBLES:
        return _DOUBLES[level]
    return _LETTERS[level] + (str(ticks) if ticks > 1 else "")


@dataclass(frozen=True, slots=True, kw_only=True)
class PlacedGroup:
    """The time for which a placement group had its GPUs. Tune's groups are among these, one for each trial."""

    id: str
    """Ray's id for it, which ends in that of its job."""
    gpus: float
    """In all its bundles."""
    smallest: float = 0
    """The GPUs of the smallest bundle that has any."""
    start: float
    end: float
    name: str = ""
    is_tunes: bool = False
    """Whether Tune is known to have made it."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Queued:
    """A span in which Ray's queues held some request for GPUs, of any job."""

    start: float
    end: float
    short_of: tuple[str, ...] = ()
    """The resources of which too little was free for the request that lacked the fewest."""
