"""The command as a process of its own, with literal looks in place of a cluster and records in place of runs.

    python -m tests.fronts.stand_ins pass|fail COMMAND...

The first word is what `inspect` sees. The run whose number is in HANG_IN_RUN makes the file `hanging`, and waits.
"""

import itertools
import os
import signal
import sys
import time
from pathlib import Path
from types import SimpleNamespace

from placement_checks import inspection, releases
from placement_checks.cli import main
from placement_checks.run import runner
from placement_checks.run.signals import interrupts
from tests.fronts.saved_runs import Recorder
from tests.unit.inspection.looks import Looks, Raylet


def cluster_of(looks):
    def look(**_):
        looks.now = time.monotonic()
        return looks.next()

    return SimpleNamespace(address="head", versions={}, look=look, close=lambda: None)


def _stand_in(verdict):
    node = Raylet()
    node.trial(0, 100, 0, uses=[0 if verdict == "pass" else 1])
    inspection.InspectedCluster = lambda _: cluster_of(Looks(node))
    inspection.series.INTERVAL = inspection.FOLLOWING_INTERVAL = 0.05
    recorder, numbers = Recorder(), itertools.count(1)

    def record(scenario, *arguments):
        if str(next(numbers)) == os.environ.get("HANG_IN_RUN"):
            with interrupts.allowed():
                Path("hanging").touch()
                time.sleep(600)
        return recorder(scenario.model_copy(update={"description": scenario.description or "collision"}), *arguments)

    runner.record = record
    installed = releases.install(None)
    releases.install, releases.offered = lambda *_: installed, list


if __name__ == "__main__":
    for number in (signal.SIGHUP, signal.SIGQUIT):  # tests may run under `nohup`, or in the background
        signal.signal(number, signal.SIG_DFL)
    _stand_in(sys.argv.pop(1))
    main()
