"""Another tenant of a simulated machine: a process that holds memory on its devices, and does nothing else.

`run/machines/sites.py` starts one for a machine that is described as having memory in use already.
"""

import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from placement_checks.errors import HarnessError
from placement_checks.simulator import ledger
from placement_checks.startup import programs

_NAME = "other-tenant"


@contextlib.contextmanager
def holding(contexts_folder: Path, memory: Mapping[str, int]) -> Iterator[None]:
    """Runs a tenant for the length of the block. `memory` has the bytes that it holds, by each device's UUID.

    The tenant leaves when its input closes, so it does not outlive a harness that is killed.
    """
    command = programs.main_of(__name__, contexts_folder, json.dumps(memory))
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, cwd="/", start_new_session=True) as tenant:
        try:
            if not (tenant.stdout and tenant.stdout.readline()):
                raise HarnessError("The simulated GPUs' other tenant did not start.")
            yield
        finally:
            tenant.kill()


def main() -> None:
    """Runs the tenant, which adds its rows to the ledger, prints a line to say so, and waits for its input to close."""
    Path("/proc/self/comm").write_text(_NAME)
    folder, memory = Path(sys.argv[1]), json.loads(sys.argv[2])
    _rows = [ledger.OwnRow(folder, uuid, os.getpid(), size) for uuid, size in memory.items()]
    print(flush=True)
    sys.stdin.read()
