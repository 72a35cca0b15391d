"""Tells how far a run has come, by reading its journal. It runs in the harness, which reports that as it waits.

The harness is the process that the user started.
"""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from placement_checks.observe.journal.events import Finished, RayStarted
from placement_checks.observe.journal.journal import Journal
from placement_checks.observe.journal.work_events import HolderAdded, HolderStatus, Waited
from placement_checks.run.listed_rows import ListedRows

_MOST_ENDED = 1000
"""How many holders are remembered by name after their end, as Tune may yet pause or retry them."""


@dataclass(frozen=True)
class Progress:
    """The state of a run at one moment. As text, it is the line that a user sees while the run goes on."""

    stage: str
    holders: dict[str, int]
    """How many trials or actors have each status."""
    contexts: int = 0
    """How many contexts NVML lists."""
    run_folder: Path | None = field(default=None, compare=False, repr=False)
    """The run's temporary folder, once the job is in it."""
    has_had_long_wait: bool = field(default=False, compare=False, repr=False)
    """Whether some work has waited long enough for the journal to say why."""

    def __str__(self) -> str:
        counts = [f"{count} {status}" for status, count in self.holders.items()]
        if self.contexts:
            counts.append(f"{self.contexts} on a GPU")
        return ", ".join([self.stage, *counts])


class ProgressReader:
    """Follows a run's journal. The harness calls `read` a few times a second, and each call takes in the new events."""

    def __init__(self, run_folder: Path) -> None:
        self._folder = run_folder
        self._journal = Journal(run_folder)
        self._stage = "starting Ray"
        self._active: dict[str, str] = {}
        self._ended: dict[str, str] = {}
        """These two have each holder's status. The holders that ended first are the first to be forgotten."""
        self._counts: Counter[str] = Counter()
        self._rows = ListedRows()
        self._has_had_long_wait = False

    def read(self) -> Progress:
        for event in self._journal.stream(routine=False):
            match event:
                case RayStarted():
                    self._stage = "running"
                case Finished():
                    self._stage = "waiting for contexts to close"
                case HolderAdded():
                    self._note_status(event.holder, "pending")
                case HolderStatus():
                    self._note_status(event.holder, event.status)
                case Waited():
                    self._has_had_long_wait = True
            self._rows.follow(event)
        # Two raylets on one machine each have a sampler, and both may list the same row.
        contexts = {(row.process, row.device) for row in self._rows.values()}
        return Progress(self._stage, dict(+self._counts), len(contexts), self._folder, self._has_had_long_wait)

    def _note_status(self, holder: str, status: str) -> None:
        before = self._active.pop(holder, None) or self._ended.pop(holder, None)
        if before:
            self._counts[before] -= 1
        self._counts[status] += 1
        (self._ended if status in ("completed", "failed") else self._active)[holder] = status
        if len(self._ended) > _MOST_ENDED:
            del self._ended[next(iter(self._ended))]
