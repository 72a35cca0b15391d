"""Runs the hardware tests, the questions and the shipped scenarios on this machine's idle GPUs, most valuable first.

It stops in time, and leaves a folder that can be copied to tests/unit/saved/recordings/. The exit status is 0 if all
that fits the machine passed, 1 if something failed, and 3 if not all of it got to run.
"""

import argparse
import datetime
import importlib.metadata
import itertools
import json
import os
import platform
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from placement_checks import startup
from placement_checks.errors import HarnessError
from placement_checks.evidence.model import VERSION
from placement_checks.gpu import inventory
from placement_checks.gpu.masks import MASK, ORDER
from tests import stubs
from tests.hardware import lanes, plan, recording

STATUSES = ("passed", "failed", "skipped", "cut short", "not reached")
LONGEST_STEP = 300
"""Seconds after which a step is taken to hang, and makes room for the next."""
RESERVE = lanes.TIDYING_SECONDS + 5
"""Seconds at the end in which the last steps are stopped."""


class Tally:
    """What has become of each test. The summary is saved at every change, so that even a kill leaves a recording."""

    def __init__(self, folder, heading, tests, scrubber):
        self._folder, self._heading, self._scrubber = folder, heading, scrubber
        self._results = {test: {"status": "not reached"} for test in tests}
        self._lock = threading.Lock()

    def add(self, results):
        """Called by each lane as a step ends."""
        with self._lock:
            for test, result in results.items():
                self._results[test] = {key: self._scrubber.data(value) for key, value in result.items() if value}
            if counts := Counter(result["status"] for result in results.values()):
                seconds = sum(result.get("seconds", 0) for result in results.values())
                print(f"{_in_words(counts):>12} {seconds:4.0f} s  {_name(list(results))}", flush=True)
            summary = self._heading | {"tests": self._results}
            (self._folder / recording.SUMMARY).write_text(json.dumps(summary, indent=1) + "\n")

    def conclude(self):
        """Prints all that did not pass, and gives the exit status."""
        for status in reversed(STATUSES[1:]):
            tests = [test for test, result in self._results.items() if result["status"] == status]
            for step in [[test] for test in tests] if status == "failed" else plan.steps(tests):
                reason = self._results[step[0]].get("reason", "")
                print(f"{status.upper()} {_name(step)}", *_gist(reason), sep="\n    ")
        counts = Counter(result["status"] for result in self._results.values())
        print(f"On {self._heading['ran_on']}: {_in_words(counts)}. The recording is in {self._folder}.")
        if counts["failed"]:
            return 1
        return 3 if counts["cut short"] or counts["not reached"] or not counts["passed"] else 0


def main():
    began = time.monotonic()
    parser = _parser()
    arguments = parser.parse_args()
    folder = arguments.out.absolute()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        parser.error(f"{folder} is in use; give another --out")
    try:
        machine = inventory.take(os.environ)
    except HarnessError as error:
        parser.error(str(error))
    usable = machine.within(os.environ.get(MASK), os.environ.get(ORDER)) if machine else []
    if not usable:
        parser.error("there is no usable NVIDIA GPU; to rehearse, put `python -m tests.stubs 2` in front")
    cards = [card for card in machine.cards if card.uuid in usable]
    prefix = lanes.isolation(cards[0])
    lane_count = (arguments.lanes or lanes.count_for(len(os.sched_getaffinity(0)), cards)) if prefix else 1
    tests = plan.collect(arguments.k)

    heading = _heading(machine, cards) | {"lanes": lane_count, "in_namespaces": bool(prefix)}
    print(json.dumps(heading), flush=True)
    folder.mkdir(parents=True, exist_ok=True)
    os.environ[recording.FOLDER_VARIABLE] = str(folder)
    tally = Tally(folder, heading, tests, recording.Scrubber([card.uuid for card in machine.cards]))
    unfit = {test: reason for test in tests if (reason := plan.why_unfit(test, machine))}
    tally.add({test: {"status": "skipped", "reason": reason} for test, reason in unfit.items()})
    steps = plan.steps(test for test in tests if test not in unfit)
    _run(steps, prefix, lane_count, tally, deadline=began + arguments.minutes * 60 - RESERVE)
    return tally.conclude()


def _run(steps, prefix, lane_count, tally, deadline):
    interrupted = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: interrupted.set())

    def run(tests):
        limit = min(deadline, time.monotonic() + LONGEST_STEP)

        def must_stop():
            return interrupted.is_set() or time.monotonic() > limit

        if not must_stop():
            tally.add(lanes.run_step(tests, prefix, must_stop))

    for is_solitary, stretch in itertools.groupby(steps, plan.is_solitary):
        with ThreadPoolExecutor(1 if is_solitary else lane_count) as pool:
            list(pool.map(run, stretch))


def _parser():
    def positive(kind):
        def number(text):
            if not kind(text) > 0:
                raise ValueError(text)
            return kind(text)

        return number

    parser = argparse.ArgumentParser(prog="python -m tests.hardware", description=__doc__)
    parser.add_argument("--minutes", type=positive(float), default=9, help="the time limit (default: 9)")
    default = recording.PARENT_FOLDER / f"{datetime.datetime.now():%Y%m%d-%H%M%S}"
    parser.add_argument("--out", type=Path, default=default, metavar="FOLDER", help="a new or empty folder")
    parser.add_argument("--lanes", type=positive(int), help="tests at once, where namespaces work (default: by cores)")
    parser.add_argument("-k", default="", metavar="EXPRESSION", help="only the tests that match, as for pytest")
    return parser


def _heading(machine, cards):
    """The product calls a run on the stubs `real`, so the recording has to say what it ran on."""
    if stubs.are_in_use():
        ran_on = "stubs"
    else:
        ran_on = "the simulator" if startup.SIMULATOR_VARIABLE in os.environ else "hardware"
    versions = {name: importlib.metadata.version(name) for name in ("placement-checks", "ray", "torch")}
    return {
        "ran_on": ran_on,
        "date": datetime.date.today().isoformat(),
        "cards": [card.name for card in cards],
        "versions": versions | {"python": platform.python_version(), "driver": machine.driver},
        "commit": _commit(),
        "evidence_format": VERSION,
    }


def _commit():
    """None outside a clone."""
    command = ["git", "describe", "--always", "--dirty"]
    try:
        return subprocess.check_output(command, cwd=recording.ROOT, stderr=subprocess.DEVNULL, text=True).strip()
    except (OSError, subprocess.CalledProcessError):
        return None


def _in_words(counts):
    return ", ".join(f"{counts[status]} {status}" for status in STATUSES if counts[status])


def _name(tests):
    """Of one test, or of several in one file."""
    first = tests[0].removeprefix("tests/hardware/")
    return first if len(tests) == 1 else f"{first.partition('::')[0]} ({len(tests)} tests)"


def _gist(reason):
    """The lines of pytest's report that say what went wrong. The summary has the rest."""
    lines = reason.splitlines()
    return [line[:300] for line in [line for line in lines if line.startswith("E ")][:4] or lines[-4:]]


if __name__ == "__main__":
    sys.exit(main())
