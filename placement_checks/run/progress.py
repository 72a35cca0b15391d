"""How far a run has come, read from its journal."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from placement_checks.observe.events import Finished, RayStarted, Row, RowGone
from placement_checks.observe.journal import Journal
from placement_checks.observe.work_events import HolderAdded, HolderStatus


@dataclass(frozen=True)
class Progress:
    stage: str
    holders: dict[str, int]
    """How many trials or actors have each status."""
    contexts: int = 0

    def __str__(self) -> str:
        counts = [f"{count} {status}" for status, count in self.holders.items()]
        return ", ".join([self.stage, *counts, *([f"{self.contexts} on a GPU"] if self.contexts else [])])


class ProgressReader:
    def __init__(self, run_folder: Path) -> None:
        self._journal = Journal(run_folder)
        self._stage = "starting Ray"
        self._status: dict[str, str] = {}
        self._rows: set[tuple[str, str]] = set()

    def read(self) -> Progress:
        for event in self._journal.stream(routine=False):
            match event:
                case RayStarted():
                    self._stage = "running"
                case Finished():
                    self._stage = "waiting for contexts to close"
                case HolderAdded():
                    self._status[event.holder] = "pending"
                case HolderStatus():
                    self._status[event.holder] = event.status
                case Row():
                    self._rows.add((event.device, event.process))
                case RowGone():
                    self._rows.discard((event.device, event.process))
        return Progress(self._stage, dict(Counter(self._status.values())), len(self._rows))
