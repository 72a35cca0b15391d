"""Turns the record of activity into NVML's two figures of utilisation, as the machine's quirks distort them.

The simulated NVML calls it. A quirk is a way in which some real driver departs from the ideal one.
"""

from collections import defaultdict
from typing import NamedTuple

from placement_checks.simulator import activity
from placement_checks.simulator.activity import SECOND
from placement_checks.simulator.machine import Machine, SimulatedDevice
from placement_checks.simulator.quirks import ABSURD_PERCENT, MPS_SERVER_PID, Quirks

_CARD_WINDOW = SECOND // 6


class ProcessSample(NamedTuple):
    """One row of utilisation by process. `timestamp` is in microseconds of the wall clock."""

    pid: int
    timestamp: int
    percent: int


def of_card(machine: Machine, device: SimulatedDevice) -> int:
    """Returns the percent of the latest window in which the card was busy."""
    until, window = activity.now(), _CARD_WINDOW
    if machine.quirks.slow_utilisation:
        until, window = until - until % SECOND, SECOND
    work = activity.spans(machine.activity_folder, device.uuid, until - window, until)
    return _percent(sum(activity.shares(work).values()), window) if work else 0


def of_processes(machine: Machine, device: SimulatedDevice, since: int) -> list[ProcessSample]:
    """Returns a row for each process that used the card after `since`, with its average from then until now."""
    quirks = machine.quirks
    until = activity.now()
    since = max(since, until - activity.KEPT)
    if quirks.slow_utilisation:
        since, until = since - since % SECOND, until - until % SECOND
    if quirks.no_process_samples or since >= until:
        return []
    times: dict[int, float] = defaultdict(float)
    for owner, time in activity.shares(activity.spans(machine.activity_folder, device.uuid, since, until)).items():
        times[_shown_pid(owner, quirks)] += time
    return [
        ProcessSample(pid, until, ABSURD_PERCENT if quirks.absurd_utilisation else _percent(time, until - since))
        for pid, time in sorted(times.items())
    ]


def _shown_pid(owner: activity.Owner, quirks: Quirks) -> int:
    if quirks.mps:
        return MPS_SERVER_PID
    return owner.pid + quirks.host_pid_offset if quirks.host_pid_samples else quirks.shown_pid(*owner)


def _percent(busy: float, window: int) -> int:
    """Any work at all gives at least 1."""
    return min(100, max(1, round(100 * busy / window)))
