"""How commands are timed, and what a benchmark reports."""

import os
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import psutil

WORKLOADS = Path(__file__).parent / "workloads"
COMMAND = str(Path(sys.executable).with_name("placement-checks"))
_TIMEOUT = 600


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    unit: str
    limit: float | None = None
    detail: str = ""

    @property
    def is_missed(self):
        return self.limit is not None and self.value > self.limit

    def __str__(self):
        goal = "" if self.limit is None else f"{'MISSED' if self.is_missed else 'met'}: at most {self.limit:g}"
        return f"{self.name:<52}{self.value:>8.3g} {self.unit:<6}{goal:<22}{self.detail}".rstrip()


@dataclass(frozen=True)
class Timed:
    seconds: float
    peak_bytes: int
    output: str
    busy_seconds: float
    """Of all the machine's cores, since nobody waits for some of Ray's processes."""


def timed(command, folder, *, environment=None, status=0, meanwhile: Callable[[int], None] | None = None):
    """Runs a command to its end. One that ends otherwise than with `status` has measured nothing, and raises."""
    log = folder / "output"
    with log.open("w") as output:
        began, busy = time.perf_counter(), _busy_seconds()
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=output, stderr=output)
        deadline = threading.Timer(_TIMEOUT, process.kill)
        deadline.start()
        try:
            if meanwhile:
                meanwhile(process.pid)
            _, wait_status, usage = os.wait4(process.pid, 0)
        finally:
            deadline.cancel()
        seconds, busy = time.perf_counter() - began, _busy_seconds() - busy
    process.returncode = os.waitstatus_to_exitcode(wait_status)
    if process.returncode != status:
        raise RuntimeError(f"{command} ended with {process.returncode}:\n{log.read_text()[-3000:]}")
    return Timed(seconds, usage.ru_maxrss * 1024, log.read_text(), busy)


def _busy_seconds():
    times = psutil.cpu_times()
    return times.user + times.nice + times.system


def in_turns(rounds, *contenders):
    """Each contender's results. They take turns at going first, so that a drift in the machine hits all alike."""
    results = {contender: [] for contender in contenders}
    for number in range(rounds):
        for contender in contenders[:: -1 if number % 2 else 1]:
            results[contender].append(contender())
    return list(results.values())


def duration(name, runs, limit=None):
    seconds = [run.seconds for run in runs]
    return Figure(name, statistics.median(seconds), "s", limit, spread(seconds))


def ratio(name, seconds, against, limit=None):
    value = statistics.median(seconds) / statistics.median(against)
    return Figure(name, value, "times", limit, f"{spread(seconds)} against {spread(against)}")


def paired_ratio(name, seconds, against, limit=None):
    """The median of each round's own ratio, which a machine whose speed drifts between rounds does not move."""
    ratios = [one / other for one, other in zip(seconds, against, strict=True)]
    detail = f"{spread(seconds)} against {spread(against)}; rounds {min(ratios):.3g} to {max(ratios):.3g}"
    return Figure(name, statistics.median(ratios), "times", limit, detail)


def spread(seconds):
    return f"{statistics.median(seconds):.3g} s ({min(seconds):.3g} to {max(seconds):.3g})"
