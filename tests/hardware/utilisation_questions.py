"""Measures how whichever driver this process finds reports utilisation, and prints the answers as JSON.

Usage: CUDA_VISIBLE_DEVICES=UUID python utilisation_questions.py. Nothing else may use that card meanwhile. It knows
nothing of the simulator, or of the product. Its waits are fixed, since what it measures is time.
"""

import contextlib
import itertools
import json
import os
import statistics
import subprocess
import sys
import threading
import time
from typing import NamedTuple

import pynvml

STEADY_SECONDS = 3
SETTLING_SECONDS = 1.3
"""A little over the longest period of sampling that NVML documents."""
LONGEST_BUFFER = 25
"""Seconds after which a buffer that still holds old work is not waited for."""
BURSTS = {"1 ms": 0.001, "10 ms": 0.01, "100 ms": 0.1}
TRIES = 2
SHARERS = 4


class Reading(NamedTuple):
    """Both figures at one moment of the wall clock. `card` is None where the driver has no such figure."""

    at: float
    card: int | None
    rows: list


class Card:
    """The card's two queries. `refusals` has each error that they gave, but for NOT_FOUND."""

    def __init__(self):
        pynvml.nvmlInit()
        self._handle = pynvml.nvmlDeviceGetHandleByUUID(os.environ["CUDA_VISIBLE_DEVICES"])
        self.refusals = {}

    def percent(self):
        try:
            return pynvml.nvmlDeviceGetUtilizationRates(self._handle).gpu
        except pynvml.NVMLError as error:
            self.refusals["card"] = type(error).__name__
            return None

    def rows(self, since):
        """The rows after a `time.time()`."""
        try:
            return pynvml.nvmlDeviceGetProcessUtilization(self._handle, int(since * 1e6))
        except pynvml.NVMLError_NotFound:
            return []
        except pynvml.NVMLError as error:
            self.refusals["processes"] = type(error).__name__
            return []

    def busy_rows(self, since):
        return [row for row in self.rows(since) if row.smUtil]

    def newer_query(self, since):
        """The percentages by the query that came with driver 550, or its error. Some cards may answer only that."""
        try:
            return [row.smUtil for row in pynvml.nvmlDeviceGetProcessesUtilizationInfo(self._handle, int(since * 1e6))]
        except pynvml.NVMLError as error:
            return type(error).__name__

    def follow(self, seconds, pause=0.01):
        """Reads both figures again and again, asking each time for the rows since the reading before."""
        readings, since = [], time.time()
        end = since + seconds
        while time.time() < end:
            time.sleep(pause)
            at = time.time()
            readings.append(Reading(at, self.percent(), self.busy_rows(since)))
            since = at
        return readings


class Worker(threading.Thread):
    """Repeats some work for the length of a `with` block, and waits for the card after each time."""

    def __init__(self, work):
        super().__init__()
        self._work, self._ending = work, threading.Event()

    def __enter__(self):
        self.start()

    def __exit__(self, *exception):
        self._ending.set()
        self.join()

    def run(self):
        while not self._ending.is_set():
            self._work()


def median(values):
    values = [value for value in values if value is not None]
    return round(statistics.median(values), 3) if values else None


def milliseconds_for(call):
    def once():
        started = time.perf_counter()
        call()
        return 1000 * (time.perf_counter() - started)

    return median(once() for _ in range(20))


def while_steady(card):
    """What shows while this process keeps the card busy."""
    time.sleep(SETTLING_SECONDS)
    since = time.time()
    readings = card.follow(STEADY_SECONDS / 2)
    polls = card.follow(STEADY_SECONDS, pause=0.5)
    news = [reading.at for reading in readings if reading.rows]
    whole = card.rows(since)
    return {
        "card's percent": median(poll.card for poll in polls),
        "process's percents, each half second": [[row.smUtil for row in poll.rows] for poll in polls],
        "rows over several seconds": [{"is this process": row.pid == os.getpid(), "%": row.smUtil} for row in whole],
        "percents by the newer query": card.newer_query(since),
        "seconds between samples": median(later - earlier for earlier, later in itertools.pairwise(news)),
        "seconds that a timestamp is behind the wall clock": {
            "over half a second": median(poll.at - row.timeStamp / 1e6 for poll in polls for row in poll.rows),
            "over several seconds": median(time.time() - row.timeStamp / 1e6 for row in whole),
            "over the whole buffer": median(time.time() - row.timeStamp / 1e6 for row in card.busy_rows(0)),
        },
        "milliseconds for a call": {
            "card": milliseconds_for(card.percent),
            "processes": milliseconds_for(lambda: card.rows(time.time() - 0.5)),
        },
        "busy PIDs that another namespace sees": from_another_namespace(),
    }


def from_another_namespace():
    """None where no PID namespace can be made."""
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    command = ["unshare", *as_root, "--pid", "--fork", "--mount-proc", sys.executable, __file__, "pids"]
    try:
        return json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL, timeout=30))
    except (OSError, subprocess.SubprocessError):
        return None


def after_stopping(card):
    """What becomes of the figures from the moment at which steady work has stopped."""
    stopped = time.time()
    readings = card.follow(STEADY_SECONDS)
    # 50 means that a row averages over all of the span, and 100 that it leaves the idle part out.
    half_idle = [row.smUtil for row in card.rows(stopped - STEADY_SECONDS)]
    idle = [row.smUtil for row in card.rows(time.time() - 1)]
    while card.busy_rows(0) and time.time() < stopped + LONGEST_BUFFER:
        time.sleep(0.1)
    return {
        "seconds of lag": {
            "card": round(max((each.at - stopped for each in readings if each.card), default=0), 3),
            "processes": round(max((each.at - stopped for each in readings if each.rows), default=0), 3),
        },
        "percents over a span that is half idle": half_idle,
        "percents of an idle context": idle,
        "seconds in the buffer": f"over {LONGEST_BUFFER}" if card.busy_rows(0) else round(time.time() - stopped, 1),
    }


def shown(card, work, seconds):
    """The highest figures that work of this length gives. It is done at least once."""
    since, highest = time.time(), 0
    work()
    while time.time() < since + seconds:
        work()
    for reading in card.follow(SETTLING_SECONDS):
        highest = max(highest, reading.card or 0)
    return {"card": highest, "process": max((row.smUtil for row in card.rows(since)), default=None)}


def half_seconds(card):
    """The card's percent and those of its rows, for each half second of some steady work."""
    time.sleep(SETTLING_SECONDS)
    return [[poll.card, [row.smUtil for row in poll.rows]] for poll in card.follow(2 * STEADY_SECONDS, pause=0.5)]


def lightly(work):
    """Repeats some work for 5 ms, and then rests nine times as long."""
    started = time.perf_counter()
    while time.perf_counter() < started + 0.005:
        work()
    time.sleep(9 * (time.perf_counter() - started))


def while_shared(card):
    """A sample may name only one process, and then the others seem idle."""
    command = [sys.executable, __file__, "work"]
    with contextlib.ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        others = [stack.enter_context(subprocess.Popen(command, **pipes)) for _ in range(SHARERS - 1)]
        is_shared = all(other.stdout.readline() for other in others)  # a card's compute mode may refuse them
        return half_seconds(card) if is_shared else None


def waiting_for(operation):
    import torch

    return lambda: (operation(), torch.cuda.synchronize())


def work():
    """Keeps the card busy, says so, and ends with its input."""
    import torch

    matrix = torch.ones(2048, 2048, device="cuda")
    with Worker(waiting_for(lambda: matrix @ matrix)):
        print(flush=True)
        sys.stdin.read()


def pids():
    print(json.dumps([row.pid for row in Card().busy_rows(time.time() - 2)]))


def answers():
    import torch

    card, matrix, number = Card(), torch.ones(2048, 2048, device="cuda"), torch.ones(1, device="cuda")
    host = torch.ones(2048, 2048).pin_memory()
    product, addition = waiting_for(lambda: matrix @ matrix), waiting_for(lambda: number.add_(1))
    product()  # the first call of each loads its kernel
    addition()
    with Worker(product):
        found = while_steady(card)
    found |= after_stopping(card)
    found["bursts"] = {"one tiny kernel": [shown(card, addition, 0) for _ in range(TRIES)]}
    found["bursts"] |= {name: [shown(card, product, length) for _ in range(TRIES)] for name, length in BURSTS.items()}
    found["copies alone"] = shown(card, waiting_for(lambda: matrix.copy_(host)), SETTLING_SECONDS)
    with Worker(lambda: lightly(product)):
        found["card and rows each half second, at a tenth of the time"] = half_seconds(card)
    with Worker(product):
        found[f"card and rows each half second, with {SHARERS} busy processes"] = while_shared(card)
    print(json.dumps(found | {"refusals": card.refusals}))


if __name__ == "__main__":
    globals()[sys.argv[1] if sys.argv[1:] else "answers"]()
