"""Following a long job on a simulated clock: the harness's and the keeper's memory, and the time to a finding."""

import itertools
import time

import psutil

from placement_checks.run.keeper.run_state import RunState
from placement_checks.run.progress import ProgressReader
from placement_checks.units import MIB
from tests.benchmarks.measuring import Figure
from tests.benchmarks.recording import DAY, HOUR
from tests.unit.live.rehearsal import OPENING, STEP, Rehearsal, collision, empty_tasks, sweep

_HASTE = 30
"""Seconds between two steps, for all but the last minutes of the day."""


def measure(folder, _rounds):
    yield from _follow(folder / "sweep", "24 h of a sweep", sweep(DAY), warm_at=2 * HOUR, hurry_until=DAY - 300)
    yield from _follow(folder / "tasks", "100,000 empty tasks", empty_tasks(100_000), warm_at=20, hurry_until=0)


def _follow(folder, name, events, warm_at, hurry_until):
    folder.mkdir()
    rehearsal, process = Rehearsal(folder), psutil.Process()
    [follow] = rehearsal.steps
    resident, steps = [], []

    def step():
        began = time.thread_time()
        follow()
        if rehearsal.pace == STEP:
            steps.append(time.thread_time() - began)
        if rehearsal.now >= warm_at:
            resident.append(process.memory_info().rss)
        rehearsal.pace = _HASTE if rehearsal.now < hurry_until else STEP

    rehearsal.steps = [step, RunState(folder).update, ProgressReader(folder).read]
    rehearsal.play(itertools.chain(OPENING, events))
    assert not rehearsal.alarms
    planted = rehearsal.now + 2
    rehearsal.play(collision(planted), rest=10)
    [(told_at, _), _] = rehearsal.alarms
    yield Figure(f"growth over {name}", (max(resident) - resident[0]) / MIB, "MiB", 2, f"from {warm_at} s on")
    yield Figure("  time to a finding after it", told_at - planted + max(steps), "s", 5, f"{max(steps):.3f} s a look")
    yield Figure("  the follower's share of a core", 100 * sum(steps) / (len(steps) * STEP), "%")
