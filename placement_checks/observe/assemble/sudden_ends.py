"""Finds the processes that died with CUDA started, unasked and before their last reading.

A process that ends in an orderly way reads its contexts one last time, and one that the run ends has NVML read first.
One that crashes does neither, so a context of its last moments can go unseen. `assemble` makes gaps of these deaths,
and `contents.py` does not take such a process's silence for proof. A gap is a span of time in which the use of a GPU
was not observed.
"""

from collections.abc import Iterable, Iterator

from placement_checks.attribution.tolerances import SIGHT_SKEW, UNSEEN_SPAN
from placement_checks.evidence.model import Context, Gap
from placement_checks.observe.assemble.endings import NEVER, Endings
from placement_checks.observe.assemble.index import JournalIndex
from placement_checks.observe.assemble.readings import view_of
from placement_checks.observe.ids import pid_of, process_of
from placement_checks.observe.journal.events import CudaLoaded, Gone, LastReading, SelfReading, Signalled, Started
from placement_checks.observe.journal.work_events import Joining


class SuddenEnds:
    """The sudden ends of one run, and the `processes` that had one."""

    def __init__(self, journal: JournalIndex, endings: Endings) -> None:
        self._journal, self._endings = journal, endings
        self._signalled = journal.last_times(Signalled)
        self._workers = {event.process for event in journal.of(Joining) if event.worker_id}
        self._parents = {event.process: process_of(event.worker or "") for event in journal.of(Started)}
        self._deaths: list[tuple[Gone, list[SelfReading]]] = []
        """Each with the readings that its process took once it had CUDA."""
        loaded = {event.process: event for event in journal.of(CudaLoaded)}
        last_readings = journal.last_times(LastReading)
        for death in journal.of(Gone):
            process = death.process
            readings = [reading for reading in journal.readings.get(process, ()) if reading.fixed is not None]
            if not readings and process in loaded:
                readings = [loaded[process]]
            if readings and last_readings.get(process, -1) < readings[-1].at and not self._was_asked_for(death):
                self._deaths.append((death, readings))
        self.processes = {death.process for death, _ in self._deaths}

    def gaps(self, contexts: Iterable[Context]) -> Iterator[Gap]:
        """A gap for each device on which such a process could have had a context, and was not seen with one."""
        seen = {(context.process, context.device) for context in contexts}
        for death, readings in self._deaths:
            process = death.process
            # From within its known life, so that the gap touches the work that it was at.
            start = min(max(readings[0].at, death.last_seen - UNSEEN_SPAN), self._journal.last_alive(process))
            reason = f"PID {pid_of(process)} died with CUDA started, before its last reading"
            for device in view_of(self._journal, readings[-1]).reachable:
                if (process, device) not in seen:
                    yield Gap(
                        device=device, start=start, end=death.at, reason=reason, kind="sudden_end", process=process
                    )

    def _was_asked_for(self, death: Gone) -> bool:
        """Whether the process was ended by a signal from the run, by Ray, or with the worker that began it."""
        process, exits, crashed = death.process, self._endings.exits_began, self._endings.crashed
        if self._signalled.get(process, -NEVER) >= death.last_seen - SIGHT_SKEW:
            return True
        if process in crashed:
            return False
        if process in self._workers or process in exits:
            return True
        parent = self._parents.get(process, "")
        return (
            parent not in crashed
            and exits.get(parent, NEVER) <= death.at
            and death.last_seen <= self._journal.last_alive(parent) + SIGHT_SKEW
        )
