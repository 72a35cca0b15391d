"""Measures how busy each process keeps one card, and reports only the changes.

The sampler has a `Meter` for each card, and so has the survey from outside. `smoothing.py` turns its readings into
changes of level, and `traces.py` folds those into the evidence's traces.

NVML gives a row only for a process that was busy, so a busy process that it cannot speak for looks like an idle one.
A missing row therefore counts as idle in only two cases: if the card's own figure is 0 as well, or if other rows
account for that figure, on a card that has been seen to give rows under its processes' PIDs. Otherwise the process's
level is unknown, and the card's figure is recorded, for `accounting/` to use where one holder had the card alone.
"""

import time
from collections.abc import Mapping

from placement_checks.gpu import nvml
from placement_checks.observe import procfs
from placement_checks.observe.ids import is_nameless, pid_of
from placement_checks.observe.smoothing import INTERVAL, UNKNOWN, Change, Smoother

MPS_NAME = "nvidia-cuda-mps"
"""How the name of the MPS server's process begins."""
_SHARE_OF_TIME = 0.02
"""If reading a card takes more of a core than this, the readings are up to twice as far apart."""
_LONGEST_READING = 2.5
"""The most seconds that one reading can speak for. The driver keeps its samples only for a while."""


class Meter:
    """The meter of one card. Its owner calls `read` whenever `due_at` has come, with times of any steady clock."""

    def __init__(self, gpu: nvml.Gpu, now: float) -> None:
        self._gpu = gpu
        self._read_at, self._timestamp = now, _timestamp()
        self.due_at = now + INTERVAL
        self._card = Smoother(None, busy_tail=1)
        self._processes: dict[str, Smoother] = {}
        self._listed: dict[int, str] = {}
        """The process behind each id that NVML listed at the last reading, and behind that process's own PID."""
        self._newest_sample: dict[int, int] = {}
        self._is_mps_server: dict[str, bool] = {}
        self._is_proven = False
        """Whether the card has ever given a row for a process that it listed."""
        self._had_rows = False

    def levels(self) -> dict[str | None, int]:
        """The level that the changes so far have given each process, and the card."""
        smoothers = (self._card, *self._processes.values())
        return {smoother.process: smoother.level for smoother in smoothers if smoother.level is not None}

    def read(self, listed: Mapping[int, str], now: float, *, has_mps_clients: bool = False) -> list[Change]:
        """Reads NVML. `listed` gives the key of the process behind each id in the card's lists of processes."""
        since, self._read_at, began = self._read_at, now, time.thread_time()
        earlier, self._listed = self._listed, {pid_of(process): process for process in listed.values()} | dict(listed)
        card = nvml.utilisation(self._gpu)
        rows = self._new_rows() if listed or earlier else {}
        self._timestamp = _timestamp()
        self.due_at = now + min(max(INTERVAL, (time.thread_time() - began) / _SHARE_OF_TIME), 2 * INTERVAL)

        named = {process for process in listed.values() if not is_nameless(process)}
        self._is_mps_server = {process: self._runs_mps(process) for process in named}
        if now - since > _LONGEST_READING:
            rows = card = None
        if has_mps_clients or any(self._is_mps_server.values()):  # the server gets the rows of its clients
            rows = None
        levels = self._levels_of(named, earlier | self._listed, rows, card)

        changes, busy_neighbours = [], len(rows or ()) or int(bool(card))
        for process in self._processes.keys() - named:
            changes += self._processes.pop(process).end(now)
        for process, level in levels.items():
            smoother = self._processes.get(process) or self._processes.setdefault(process, Smoother(process))
            changes += smoother.take(since, now, level, busy_neighbours, is_sure=card == 0 and not rows)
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
        had_rows, self._had_rows = self._had_rows, bool(rows)
        if card and not rows and self._is_proven and len(set(process_of.values())) == 1:
            missing = card  # the samples have missed some work, and only one process is there
        elif card and not rows:  # just after rows, the card's figure may lag, or the next sample be yet to come
            missing = 0 if self._is_proven and had_rows else UNKNOWN
        else:
            missing = 0 if self._is_proven or (card == 0 and not rows) else UNKNOWN
        levels = {process: busy.get(process, missing) for process in named}
        return {process: level if level <= 100 else UNKNOWN for process, level in levels.items()}


def _timestamp() -> int:
    """The present, as NVML dates its samples."""
    return time.time_ns() // 1000
