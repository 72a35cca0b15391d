"""Measures how busy each process keeps one card, and reports only the changes.

The sampler has a `Meter` for each card, and so has the survey from outside. `traces.py` folds the changes into the
evidence's traces. A *level* is a utilisation in percent, in steps of 5, or `UNKNOWN`.

NVML gives a row only for a process that was busy, so a busy process that it cannot speak for looks like an idle one.
A missing row therefore counts as idle in only two cases: if the card's own figure is 0 as well, or if other rows
account for that figure, on a card that has been seen to give rows under its processes' PIDs. Otherwise the process's
level is unknown, and the card's figure is recorded, for `accounting/` to use where one holder had the card alone.
"""

import time
from collections.abc import Mapping
from typing import NamedTuple

from placement_checks.gpu import nvml
from placement_checks.observe import procfs
from placement_checks.observe.ids import is_nameless, pid_of

INTERVAL = 0.5
"""Seconds between two readings. It is the `TICK` of a trace."""
UNKNOWN = -1
"""As in `evidence/usage.py`, which the survey cannot import."""
MPS_NAME = "nvidia-cuda-mps"
"""How the name of the MPS server's process begins."""
_SHARE_OF_TIME = 0.02
"""If reading a card takes more of the time than this, the readings are up to twice as far apart."""
_LONGEST_READING = 2.5
"""The most seconds that one reading can speak for. The driver keeps its samples only for a while."""
_LEAST_PATIENCE, _MOST_PATIENCE = 2, 4
"""How many idle readings in a row end a spell of work. A driver may sample more rarely than it is asked, and give each
sample to just one process. So it takes one more for each other process that is busy meanwhile."""
_SHORTEST_LEVEL = 5.0
"""The level of busy work is its mean over this many seconds, so that jitter is no change."""
_LEAST_CHANGE = 15
"""By how many points that mean must move to be a change."""


class Change(NamedTuple):
    """From a moment on, a process has this level. A later change for the same moment takes its place."""

    at: float
    process: str | None
    """Its key; None for the whole card."""
    level: int | None
    """None if the process has left the card."""


class Meter:
    """The meter of one card. Its owner calls `read` whenever `due_at` has come, with times of any steady clock."""

    def __init__(self, gpu: nvml.Gpu, now: float) -> None:
        self._gpu = gpu
        self._read_at, self._timestamp = now, _timestamp()
        self.due_at = now + INTERVAL
        self._card = _Smoother(None, busy_tail=1)
        self._processes: dict[str, _Smoother] = {}
        self._listed: dict[int, str] = {}
        """The process behind each id that NVML listed at the last reading, and behind that process's own PID."""
        self._newest_sample: dict[int, int] = {}
        self._is_mps_server: dict[str, bool] = {}
        self._is_proven = False
        """Whether the card has ever given a row for a process that it listed."""

    def levels(self) -> dict[str | None, int]:
        """The level that the changes so far have given each process, and the card."""
        smoothers = (self._card, *self._processes.values())
        return {smoother.process: smoother.level for smoother in smoothers if smoother.level is not None}

    def read(self, listed: Mapping[int, str], now: float, *, has_mps_clients: bool = False) -> list[Change]:
        """Reads NVML. `listed` gives the key of the process behind each id in the card's lists of processes."""
        since, self._read_at, began = self._read_at, now, time.monotonic()
        earlier, self._listed = self._listed, {pid_of(process): process for process in listed.values()} | dict(listed)
        card = nvml.utilisation(self._gpu)
        rows = self._new_rows() if listed or earlier else {}
        self._timestamp = _timestamp()
        self.due_at = now + min(max(INTERVAL, (time.monotonic() - began) / _SHARE_OF_TIME), 2 * INTERVAL)

        named = {process for process in listed.values() if not is_nameless(process)}
        self._is_mps_server = {process: self._runs_mps(process) for process in named}
        if now - since > _LONGEST_READING:
            rows = card = None
        if has_mps_clients or any(self._is_mps_server.values()):  # the server gets the rows of its clients
            rows = None
        levels = self._levels_of(named, earlier | self._listed, rows, card)

        changes = []
        patience = min(_LEAST_PATIENCE + len(rows or ()), _MOST_PATIENCE)
        for process in self._processes.keys() - named:
            changes += self._processes.pop(process).end(now)
        for process, level in levels.items():
            smoother = self._processes.get(process) or self._processes.setdefault(process, _Smoother(process))
            changes += smoother.take(since, now, level, patience)
        is_told_by_processes = bool(named) and named == set(listed.values()) and UNKNOWN not in levels.values()
        return changes + self._card.take(since, now, UNKNOWN if is_told_by_processes or card is None else card)

    def _runs_mps(self, process: str) -> bool:
        known = self._is_mps_server.get(process)
        return procfs.name(pid_of(process)).startswith(MPS_NAME) if known is None else known

    def _new_rows(self) -> dict[int, int] | None:
        """The percentage for each id that was busy since the last reading, or None if NVML does not say."""
        samples = nvml.process_utilisation(self._gpu, self._timestamp)
        if samples is None:
            return None
        # A driver whose clock is ahead of ours gives the same samples again and again.
        fresh = [sample for sample in samples if sample.timestamp != self._newest_sample.get(sample.pid)]
        self._newest_sample = {sample.pid: sample.timestamp for sample in samples}
        return {sample.pid: sample.percent for sample in sorted(fresh, key=lambda row: row.percent) if sample.percent}

    def _levels_of(
        self, named: set[str], process_of: Mapping[int, str], rows: dict[int, int] | None, card: int | None
    ) -> dict[str, int]:
        """The level of each named process since the last reading."""
        if rows is None:
            return dict.fromkeys(named, UNKNOWN)
        busy = {process_of[listed_id]: percent for listed_id, percent in rows.items() if listed_id in process_of}
        self._is_proven |= any(busy.get(process, 101) <= 100 for process in named)
        if card and not rows:  # the samples have missed some work, which is anyone's unless only one is there
            missing = card if self._is_proven and len(set(process_of.values())) == 1 else UNKNOWN
        else:
            missing = 0 if self._is_proven or (card == 0 and not rows) else UNKNOWN
        levels = {process: busy.get(process, missing) for process in named}
        return {process: level if level <= 100 else UNKNOWN for process, level in levels.items()}


class _Smoother:
    """Turns the readings of one process, or of a card, into few changes.

    Work begins and ends somewhere within the spans that two readings cover, and is dated to their middles. A few idle
    readings between busy ones count as busy.

    `busy_tail` is how much of its last busy reading's span the work is taken to fill.
    """

    def __init__(self, process: str | None, busy_tail: float = 0.5) -> None:
        self.process = process
        self.level: int | None = None
        """The level of the last change."""
        self._busy_tail = busy_tail
        self._changes: list[Change] = []
        self._mean_since = self._busy_until = self._work = 0.0
        """Since when the present mean is taken, when the work was last busy, and its percent times seconds so far."""
        self._read_until = 0.0
        self._is_first_mean = False
        self._paused_for = 0
        """How many idle readings have followed the last busy one."""

    def take(self, start: float, end: float, percent: int, patience: int = _LEAST_PATIENCE) -> list[Change]:
        """Takes the reading that covers a span, and gives the changes that have become certain."""
        is_busy = self.level is not None and self.level > 0
        if percent > 0:
            if not is_busy:
                self._mean_since = (start + end) / 2 if self.level == 0 else start
                self._is_first_mean, self._work = True, 0
                self._change(self._mean_since, _rounded(percent))
            elif start - self._mean_since >= _SHORTEST_LEVEL:
                self._close_mean(start)
            self._work += percent * (end - start)
            self._busy_until, self._paused_for = start + self._busy_tail * (end - start), 0
        elif is_busy and percent == 0 and self._paused_for + 1 < patience:
            self._paused_for += 1
        elif is_busy:
            ended = self._end_work(start)
            if percent == UNKNOWN and self._paused_for and ended < start:
                self._change(ended, 0)
            self._change(ended if percent == 0 else max(ended, start), percent)
        elif percent != self.level:
            self._change(start, percent)
        changes, self._changes, self._read_until = self._changes, [], end
        return changes

    def end(self, at: float) -> list[Change]:
        """Gives the last changes of a process that has left the card."""
        if self.level is not None and self.level > 0:
            ended = self._end_work(self._read_until)
            if self._paused_for:
                self._change(ended, 0)
        return [*self._changes, Change(at, self.process, None)]

    def _end_work(self, at_latest: float) -> float:
        """Closes the last mean of some busy work, and says when the work ended."""
        ended = max(self._busy_until if self._paused_for else at_latest, self._mean_since + INTERVAL)
        self._close_mean(ended)
        return ended

    def _close_mean(self, at: float) -> None:
        """Corrects the level since `_mean_since`, if the mean has turned out otherwise, and begins the next mean."""
        mean = _rounded(self._work / (at - self._mean_since))
        is_telling = at - self._mean_since >= _SHORTEST_LEVEL / 2 and abs(mean - (self.level or 0)) >= _LEAST_CHANGE
        if is_telling or (self._is_first_mean and mean != self.level):
            self._change(self._mean_since, mean)
        self._mean_since, self._work, self._is_first_mean = at, 0, False

    def _change(self, at: float, level: int) -> None:
        self.level = level
        self._changes.append(Change(at, self.process, level))


def _rounded(percent: float) -> int:
    """The level of busy work, which is never 0."""
    return min(max(5 * round(percent / 5), 5), 100)


def _timestamp() -> int:
    """The present, as NVML dates its samples."""
    return time.time_ns() // 1000
