"""Turns the record of activity into NVML's two figures of utilisation, as the machine's quirks distort them.

The simulated NVML calls it. A quirk is a way in which some real driver departs from the ideal one.
"""

import random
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
    work = activity.spans(machine.activity_folder, device.uuid, since - _CARD_WINDOW, until)
    if quirks.one_process_a_sample:
        had, since, until = _sampled(work, since, until)
    else:
        had = activity.shares(activity.within(work, since, until))
    times: dict[int, float] = defaultdict(float)
    for owner, time in had.items():
        times[_shown_pid(owner, quirks)] += time
    return [
        ProcessSample(pid, until, ABSURD_PERCENT if quirks.absurd_utilisation else _percent(time, until - since))
        for pid, time in sorted(times.items())
    ]


def _sampled(work: list[activity.Span], since: int, until: int) -> tuple[dict[activity.Owner, float], int, int]:
    """Returns the time that the samples between two moments credit to each process, and the span that they cover.

    Who is running at a sample's moment is drawn by each one's share. That moment is the seed, so all readers agree.
    """
    since, until = since - since % _CARD_WINDOW, until - until % _CARD_WINDOW
    credited: dict[activity.Owner, float] = defaultdict(float)
    for start in range(since, until, _CARD_WINDOW):
        had = activity.shares(activity.within(work, start, start + _CARD_WINDOW))
        draw = random.Random(start).uniform(0, _CARD_WINDOW)
        for owner, time in sorted(had.items()):
            if 0 <= draw < time:
                credited[owner] += sum(had.values())
            draw -= time
    return credited, since, until


def _shown_pid(owner: activity.Owner, quirks: Quirks) -> int:
    if quirks.mps:
        return MPS_SERVER_PID
    return owner.pid + quirks.host_pid_offset if quirks.host_pid_samples else quirks.shown_pid(*owner)


def _percent(busy: float, window: int) -> int:
    """Any work at all gives at least 1."""
    return min(100, max(1, round(100 * busy / window)))
