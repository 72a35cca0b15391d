"""Runs `inspect --follow` with metrics through some hours of eight busy cards, on a clock that jumps.

Usage: python -m tests.benchmarks.workloads.followed_day HOURS FOLDER [OPTION...]. For each hour, FOLDER/hours gets a
line with the most memory that the process has had, in bytes, and the CPU time that it has taken.
"""

import resource
import sys
import time
from pathlib import Path

from placement_checks.cli import main
from tests.unit.inspection.busy_cluster import BusyCluster, Sweep, followed_for

HOURS, FOLDER = float(sys.argv[1]), Path(sys.argv[2])
sweep, hours_noted = Sweep(), 0


def script(cluster):
    global hours_noted
    sweep(cluster)
    if cluster.now >= 3600 * (hours_noted + 1):
        hours_noted += 1
        with (FOLDER / "hours").open("a") as hours:
            print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024, time.process_time(), file=hours)


with followed_for(3600 * HOURS, BusyCluster(script)):
    main(["inspect", "--follow", f"--metrics-file={FOLDER}/day.prom", f"--out={FOLDER}", *sys.argv[3:]])
