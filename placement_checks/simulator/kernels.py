"""Stands in for a workload's kernels, for code that is to keep a simulated GPU busy without torch and without a CPU."""

import os
import sys

from placement_checks import startup
from placement_checks.errors import HarnessError
from placement_checks.simulator import libraries
from placement_checks.simulator.driver import SimulatedDriver


def run(seconds: float, percent: float = 100, *, ordinal: int | None = None) -> None:
    """Keeps a device `percent` busy for `seconds`, while the caller sleeps.

    It takes longer while all processes together ask for more than 100% of the device, since they take turns.

    `ordinal` is CUDA's number for the device. The default is torch's current device if torch has started CUDA, or else
    the first on which the process has a context, or else 0. A context is opened there if need be, and stays.
    """
    if not 0 <= percent <= 100:
        raise ValueError(f"percent must be from 0 to 100, and is {percent}")
    if startup.SIMULATOR_VARIABLE not in os.environ:
        raise HarnessError("Simulated kernels need simulated GPUs, and this process has none.")
    driver = libraries.driver(os.environ[startup.SIMULATOR_VARIABLE])
    driver.initialise()
    ordinal = _current(driver) if ordinal is None else ordinal
    context = driver.context(ordinal) or driver.retain(ordinal)
    context.activity.run(seconds, round(percent))


def _current(driver: SimulatedDriver) -> int:
    cuda = sys.modules.get("torch.cuda")
    if cuda is not None and cuda.is_initialized():
        return int(cuda.current_device())
    return next((ordinal for ordinal in range(len(driver.devices())) if driver.context(ordinal)), 0)
