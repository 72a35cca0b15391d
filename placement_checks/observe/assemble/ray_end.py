"""Works out for `assemble` whether Ray lasted for as long as the run needed it, and whether the script left it in
order.

A script can exit with 0 although its raylet was killed under it. All its work then looks as if the script had ended it,
so without this module the run could pass.
"""

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass

from placement_checks.attribution.tolerances import SIGHT_SKEW
from placement_checks.evidence.model import Gap, Outcome, ProcessId
from placement_checks.observe.assemble.index import JournalIndex
from placement_checks.observe.assemble.nodes import is_private, unasked_deaths
from placement_checks.observe.ids import key_of, pid_of
from placement_checks.observe.journal.events import BecameDriver, Gone, RayStarted, Signalled
from placement_checks.observe.journal.journal import DRIVER
from placement_checks.observe.journal.run_events import DaemonDismissed, DaemonStarted
from placement_checks.observe.journal.work_events import Joining, Leaving


@dataclass
class _Connection:
    """The time for which one of the run's drivers was connected to Ray."""

    driver: ProcessId
    start: float
    end: float
    has_left: bool = False
    """The driver said that it was leaving. Otherwise `end` is when it was last known to live."""


def broken_if_ray_died(journal: JournalIndex, outcome: Outcome) -> Outcome:
    """The outcome, turned to `broken` if a raylet or the GCS died unasked while it was needed."""
    deaths = list(_untimely_deaths(journal)) if outcome.kind in ("finished", "timeout") else []
    if deaths:
        at, name = min(deaths)  # the others may have followed from the first
        return dataclasses.replace(outcome, kind="broken", message=f"Ray's {name} died {at:.1f} s into the run.")
    return outcome


def unseen_ends(journal: JournalIndex, outcome: Outcome) -> Iterator[Gap]:
    """A gap for each driver of a script that exited with 0, if the driver neither left Ray nor was told to end.

    A script that starts another driver afterwards, as to restore an experiment, has dealt with the loss of the first.
    """
    if outcome.kind != "finished" or outcome.script_status != 0:
        return
    joinings = journal.of(Joining)
    came_and_went = any(journal.is_gone(event.process) for event in journal.of(BecameDriver))
    if came_and_went and joinings and all(event.worker_id for event in joinings):
        reason = "Ray had workers, and no driver of the script was seen to join it"
        yield journal.unrecorded(reason)
    connections = _connections(journal)
    signalled = journal.last_times(Signalled)
    last_start = max((connection.start for connection in connections), default=0)
    for connection in connections:
        was_told = (
            journal.is_gone(connection.driver)
            and signalled.get(connection.driver, -math.inf) >= connection.end - SIGHT_SKEW
        )
        if not connection.has_left and not was_told and last_start <= connection.end:
            reason = f"the script ended, and its driver (PID {pid_of(connection.driver)}) was not seen to leave Ray"
            yield journal.unrecorded(reason)


def _connections(journal: JournalIndex) -> list[_Connection]:
    connections: list[_Connection] = []
    still_open: dict[ProcessId, _Connection] = {}
    for event in journal.of(Joining, Leaving):
        if isinstance(event, Leaving):
            connection = still_open.pop(event.process, None)
            if connection:
                connection.end, connection.has_left = event.at, True
        elif event.worker_id is None and event.by == DRIVER:
            if event.process in still_open:  # its last `ray.init` failed
                connections.remove(still_open[event.process])
            still_open[event.process] = _Connection(event.process, event.at, journal.last_alive(event.process))
            connections.append(still_open[event.process])
    return connections


def _untimely_deaths(journal: JournalIndex) -> Iterator[tuple[float, str]]:
    """The time and the name of each raylet or GCS that died unasked while it was needed."""
    if is_private(journal):  # a raylet that shuts down gracefully ends its workers well before its own process
        yield from ((event.at, "raylet") for event in unasked_deaths(journal).values())
    deaths = _deaths(journal)
    for started in journal.of(RayStarted):  # the harness's own Ray is needed until observation ends
        yield from ((deaths[daemon], name) for daemon, name in started.daemons.items() if daemon in deaths)
    dismissals = {event.daemon: event.at for event in reversed(journal.of(DaemonDismissed))}
    connections = _connections(journal)
    for event in journal.of(DaemonStarted):
        died = deaths.get(event.daemon, math.inf)
        # A driver's own Ray goes with that driver. One from `ray start` may serve any.
        own = [connection for connection in connections if key_of(connection.driver) == event.starter]
        was_needed = any(connection.start <= died <= connection.end for connection in own or connections)
        if was_needed and died < dismissals.get(event.daemon, math.inf):
            yield died, event.name


def _deaths(journal: JournalIndex) -> dict[str, float]:
    """When each process died, by its key. A signal that killed one dates that better than the sampler can.

    The host is left out, since the simulated hosts of a run share one /proc, and the process that names a daemon may be
    on another host than the sampler that saw it die.
    """
    gone = {event.process: event for event in journal.of(Gone)}
    deaths = {key_of(process): event.at for process, event in gone.items()}
    for signal in journal.of(Signalled):
        if signal.process in gone and signal.at >= gone[signal.process].last_seen - SIGHT_SKEW:
            process = key_of(signal.process)
            deaths[process] = min(deaths[process], signal.at)
    return deaths
