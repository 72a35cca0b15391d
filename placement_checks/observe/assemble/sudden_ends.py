"""Processes that died with CUDA started, before anyone had looked at them for the last time."""

from collections.abc import Iterator

from placement_checks.attribution.tolerances import SIGHT_SKEW, UNSEEN_SPAN
from placement_checks.evidence.model import DeviceId, Gap, ProcessId
from placement_checks.observe.assemble.contexts import MatchedContexts
from placement_checks.observe.assemble.endings import NEVER, Endings
from placement_checks.observe.assemble.log import Log, pid_of
from placement_checks.observe.assemble.readings import view_of
from placement_checks.observe.journal.events import CudaLoaded, Gone, LastReading, SelfReading, Signalled, Started
from placement_checks.observe.journal.work_events import Joining


def cut_off(log: Log, endings: Endings) -> set[ProcessId]:
    """The processes that died so."""
    return {death.process for death, _ in _deaths(log, endings)}


def sudden_ends(log: Log, use: MatchedContexts, endings: Endings) -> Iterator[Gap]:
    """A gap for each device on which such a process could have had a context that was not seen."""
    seen = {(context.process, context.device) for context in use.contexts}
    for death, readings in _deaths(log, endings):
        process = death.process
        # From within its known life, so that the gap touches the work that it was at.
        start = min(max(readings[0].at, death.last_seen - UNSEEN_SPAN), log.last_alive(process))
        reason = f"PID {pid_of(process)} died with CUDA started, before its last reading"
        for device in _within_reach(log, readings[-1]):
            if (process, device) not in seen:
                yield Gap(device=device, start=start, end=death.at, reason=reason, kind="sudden_end", process=process)


def _deaths(log: Log, endings: Endings) -> Iterator[tuple[Gone, list[SelfReading]]]:
    """Each such death, with the readings that its process took once it had CUDA."""
    loaded = {event.process: event for event in log.of(CudaLoaded)}
    last_looks = {event.process: event.at for event in log.of(LastReading)}
    askers = _Askers(log, endings)
    for death in log.of(Gone):
        process = death.process
        readings = [it for it in log.readings.get(process, ()) if it.fixed is not None]
        if not readings and process in loaded:
            readings = [loaded[process]]
        if readings and last_looks.get(process, -1) < readings[-1].at and not askers.asked(death):
            yield death, readings


def _within_reach(log: Log, reading: SelfReading) -> tuple[DeviceId, ...]:
    view = view_of(log, reading)
    return view.visible if view.fixed is None else view.fixed


class _Askers:
    """Those who can ask a process to end: Ray, a signal from the run, and the end of the worker that began it."""

    def __init__(self, log: Log, endings: Endings) -> None:
        self._log = log
        self._signalled = {event.process: event.at for event in log.of(Signalled)}
        self._workers = {event.process for event in log.of(Joining) if event.worker_id}
        self._parents = {event.process: (event.worker or "").rpartition("#")[0] for event in log.of(Started)}
        self._crashed = endings.crashed()
        self._exits = endings.exits_began()

    def asked(self, death: Gone) -> bool:
        process: ProcessId = death.process
        if self._signalled.get(process, -NEVER) >= death.last_seen - SIGHT_SKEW:
            return True
        if process in self._workers or process in self._exits or process in self._crashed:
            return process not in self._crashed
        parent = self._parents.get(process, "")
        went_with_it = (
            self._exits.get(parent, NEVER) <= death.at and death.last_seen <= self._log.last_alive(parent) + SIGHT_SKEW
        )
        return went_with_it and parent not in self._crashed
