"""Makes torch use the simulated driver. A "CUDA" tensor is a CPU tensor that is booked to a device.

This is the only part of the simulator that knows torch, and it is imported only once torch has been.
"""

from placement_checks.simulator.driver import SimulatedDriver
from placement_checks.simulator.torch_cuda import (
    data_parallel,
    factories,
    generators,
    native,
    nccl,
    operations,
    saving,
    streams,
    tracking,
    transfers,
)
from placement_checks.simulator.torch_cuda.runtime import runtime


def install(driver: SimulatedDriver) -> None:
    runtime.attach(driver)
    for part in (operations, native, streams, tracking, transfers, factories, generators, saving, data_parallel, nccl):
        part.install()
