"""The program that tidies up a node of an existing cluster once the run's agent there is gone, however that went.

The agent (`cluster.agent`) starts it on its node, and holds the other end of its standard input. That input ends when
the agent does.
"""

import os
import shutil
import signal
import sys
from pathlib import Path

from placement_checks.observe import procfs
from placement_checks.run.keeper import sweep


def main() -> None:
    """Wait for the agent's end, then end the run's processes on this node and remove the node's folder.

    The arguments are that folder, and which of the processes to end: `all`, or only the `sampler`.
    """
    folder, to_end = Path(sys.argv[1]), sys.argv[2]
    if os.fork():  # Ray kills a dead worker's children
        return
    sys.stdin.read()
    try:
        _end_sampler(folder)
        if to_end == "all" and folder.exists():
            sweep.end_strays(folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _end_sampler(folder: Path) -> None:
    for pid in procfs.pids():
        words = procfs.command(pid)
        if str(folder) in words and any("placement_checks.observe.sampler.sampler" in word for word in words):
            sweep.send([pid], signal.SIGKILL)
