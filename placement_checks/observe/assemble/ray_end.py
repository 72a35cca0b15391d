"""Whether Ray lasted for as long as the run needed it, and whether the script's end of it was seen.

A script can exit with 0 although its raylet was killed under it. All its work then looks as if the script had ended it.
"""

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass

from placement_checks.attribution.tolerances import SIGHT_SKEW
from placement_checks.evidence.model import Gap, Outcome, ProcessId
from placement_checks.observe.assemble.log import Log, pid_of
from placement_checks.observe.assemble.nodes import is_private, unasked_deaths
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


def with_rays_end(log: Log, outcome: Outcome) -> Outcome:
    """The outcome, turned to `broken` if a raylet or the GCS died unasked while it was needed."""
    if outcome.kind in ("finished", "timeout") and (deaths := sorted(_untimely_deaths(log))):
        at, name = deaths[0]  # the others may have followed from it
        return dataclasses.replace(outcome, kind="broken", message=f"Ray's {name} died {at:.1f} s into the run.")
    return outcome


def unseen_ends(log: Log, outcome: Outcome) -> Iterator[Gap]:
    """A gap for each driver of a script that exited with 0, if the driver neither left Ray nor was told to end.

    A script that starts another driver afterwards, as to restore an experiment, has dealt with the loss of the first.
    """
    if outcome.kind != "finished" or outcome.script_status != 0:
        return
    joinings = log.of(Joining)
    came_and_went = any(log.is_gone(event.process) for event in log.of(BecameDriver))
    if came_and_went and joinings and all(event.worker_id for event in joinings):
        reason = "Ray had workers, and no driver of the script was seen to join it"
        yield Gap(device=None, start=0, end=log.end, reason=reason, kind="unrecorded")
    connections = _connections(log)
    signalled = {event.process: event.at for event in log.of(Signalled)}
    last_start = max((connection.start for connection in connections), default=0)
    for connection in connections:
        was_told = (
            log.is_gone(connection.driver)
            and signalled.get(connection.driver, -math.inf) >= connection.end - SIGHT_SKEW
        )
        if not connection.has_left and not was_told and last_start <= connection.end:
            reason = f"the script ended, and its driver (PID {pid_of(connection.driver)}) was not seen to leave Ray"
            yield Gap(device=None, start=0, end=log.end, reason=reason, kind="unrecorded")


def _connections(log: Log) -> list[_Connection]:
    connections: list[_Connection] = []
    still_open: dict[ProcessId, _Connection] = {}
    for event in log.of(Joining, Leaving):
        if isinstance(event, Leaving):
            if connection := still_open.pop(event.process, None):
                connection.end, connection.has_left = event.at, True
        elif event.worker_id is None and event.by == DRIVER:
            if attempt := still_open.get(event.process):  # a `ray.init` that failed
                connections.remove(attempt)
            still_open[event.process] = _Connection(event.process, event.at, log.last_alive(event.process))
            connections.append(still_open[event.process])
    return connections


def _untimely_deaths(log: Log) -> Iterator[tuple[float, str]]:
    """When each such daemon died, and its name."""
    if is_private(log):  # a raylet that shuts down gracefully ends its workers well before its own process
        yield from ((event.at, "raylet") for event in unasked_deaths(log).values())
    deaths = _deaths(log)
    for started in log.of(RayStarted):  # the harness's own Ray is needed until observation ends
        yield from ((deaths[daemon], name) for daemon, name in started.daemons.items() if daemon in deaths)
    dismissals = {event.daemon: event.at for event in reversed(log.of(DaemonDismissed))}
    connections = _connections(log)
    for event in log.of(DaemonStarted):
        died = deaths.get(event.daemon, math.inf)
        # A driver's own Ray goes with that driver. One from `ray start` may serve any.
        own = [connection for connection in connections if _without_host(connection.driver) == event.starter]
        was_needed = any(connection.start <= died <= connection.end for connection in own or connections)
        if was_needed and died < dismissals.get(event.daemon, math.inf):
            yield died, event.name


def _deaths(log: Log) -> dict[str, float]:
    """When each process died. A signal that killed one dates that better than the sample which found it gone."""
    gone = {event.process: event for event in log.of(Gone)}
    deaths = {_without_host(process): event.at for process, event in gone.items()}
    for signal in log.of(Signalled):
        if signal.process in gone and signal.at >= gone[signal.process].last_seen - SIGHT_SKEW:
            process = _without_host(signal.process)
            deaths[process] = min(deaths[process], signal.at)
    return deaths


def _without_host(process: ProcessId) -> str:
    """The simulated hosts of a run share one /proc, and the process that names a daemon may be on another."""
    return process.partition("/")[2]
