"""What this machine can prove, found by trying. No Ray is started."""

import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from placement_checks.doctor import foreign, gpus, software
from placement_checks.doctor.examination import Examination
from placement_checks.simulator.machine import Card, Machine

__all__ = ["Examination", "examine"]


def examine(*, needs_gpus: bool, patience: float, simulated: bool = False) -> Examination:
    """`patience` is the seconds to wait for each answer of the driver."""
    found, environment = Examination(), dict(os.environ)
    with ExitStack() as held:
        if simulated:
            folder = Path(held.enter_context(tempfile.TemporaryDirectory(prefix="pc-")))
            environment = Machine.create(folder, [Card.like(None)] * 2).own_environment(environment)
        meanwhile = held.enter_context(ThreadPoolExecutor(1))
        probe = meanwhile.submit(software.try_the_probe, environment)
        gpus.examine(found, environment, needs_gpus=needs_gpus, patience=patience)
        foreign.examine(found)
        software.examine_versions(found)
        found.remarks.append(probe.result())
    return found
