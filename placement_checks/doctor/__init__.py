"""Finds out, by trying, what this machine can prove. The `doctor` subcommand prints the answer. No Ray is started.

- `examination` is the record of what was found, and draws the conclusion.
- `gpus` examines NVIDIA's driver and its cards, and `foreign` looks for other makers' accelerators.
- `software` examines the installed versions, and whether the probe fits this Python and this Ray.
- `questions` has the functions that those run in throwaway processes.
"""

import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from placement_checks.doctor import foreign, gpus, software
from placement_checks.doctor.examination import Examination
from placement_checks.simulator.machine import Card, Machine

__all__ = ["Examination", "examine"]

_SIMULATED_CARDS = 2
"""How many cards the machine has that `doctor --gpus simulated` examines."""


def examine(*, needs_gpus: bool, patience: float, simulated: bool = False) -> Examination:
    """Examines this machine or, with `simulated`, a simulated one with two cards.

    With `needs_gpus`, a lack of GPUs is an error. `patience` is the seconds to wait for each answer of the driver.
    """
    examination, environment = Examination(), dict(os.environ)
    with ExitStack() as held:
        if simulated:
            folder = Path(held.enter_context(tempfile.TemporaryDirectory(prefix="pc-")))
            environment = Machine.create(folder, [Card.like(None)] * _SIMULATED_CARDS).own_environment(environment)
        # The probe's self-test imports Ray, which takes seconds, so the GPUs are examined meanwhile.
        meanwhile = held.enter_context(ThreadPoolExecutor(1))
        probe = meanwhile.submit(software.try_the_probe, environment)
        gpus.examine(examination, environment, needs_gpus=needs_gpus, patience=patience)
        foreign.examine(examination)
        software.examine_versions(examination)
        examination.remarks.append(probe.result())
    return examination
