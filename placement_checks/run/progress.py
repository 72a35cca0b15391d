"""How far a run has come, read from its journal."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from placement_checks.observe.journal.events import Finished, RayStarted, RowGone, RowListed
from placement_checks.observe.journal.journal import Journal
from placement_checks.observe.journal.work_events import HolderAdded, HolderStatus, Waited

_MOST_ENDED = 1000
"""Holders that are remembered by name after their end, as Tune may yet pause or retry them."""


@dataclass(frozen=True)
class Progress:
    stage: str
    holders: dict[str, int]
    """How many trials or actors have each status."""
    contexts: int = 0
    run_folder: Path | None = field(default=None, compare=False, repr=False)
    """The run's temporary folder, once the job is in it."""
    has_had_long_wait: bool = field(default=False, compare=False, repr=False)

    def __str__(self) -> str:
        counts = [f"{count} {status}" for status, count in self.holders.items()]
        return ", ".join([self.stage, *counts, *([f"{self.contexts} on a GPU"] if self.contexts else [])])


class ProgressReader:
    def __init__(self, run_folder: Path) -> None:
        self._folder = run_folder
        self._journal = Journal(run_folder)
        self._stage = "starting Ray"
        self._status: dict[str, str] = {}
        self._ended: dict[str, str] = {}
        self._counts: Counter[str] = Counter()
        self._rows: set[tuple[str, str]] = set()
        self._has_had_long_wait = False

    def read(self) -> Progress:
        for event in self._journal.stream(routine=False):
            match event:
                case RayStarted():
                    self._stage = "running"
                case Finished():
                    self._stage = "waiting for contexts to close"
                case HolderAdded():
                    self._set(event.holder, "pending")
                case HolderStatus():
                    self._set(event.holder, event.status)
                case Waited():
                    self._has_had_long_wait = True
                case RowListed():
                    self._rows.add((event.device, event.process))
                case RowGone():
                    self._rows.discard((event.device, event.process))
        return Progress(self._stage, dict(+self._counts), len(self._rows), self._folder, self._has_had_long_wait)

    def _set(self, holder: str, status: str) -> None:
        if before := self._status.pop(holder, None) or self._ended.pop(holder, None):
            self._counts[before] -= 1
        self._counts[status] += 1
        (self._ended if status in ("completed", "failed") else self._status)[holder] = status
        if len(self._ended) > _MOST_ENDED:
            del self._ended[next(iter(self._ended))]
