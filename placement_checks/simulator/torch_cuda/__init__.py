"""Makes torch use the simulated driver. A "CUDA" tensor is a CPU tensor that is booked to a device.

This is the only part of the simulator that knows torch, and it is imported only once torch has been.
"""

from placement_checks.simulator.driver import Driver
from placement_checks.simulator.torch_cuda import (
    distributed,
    factories,
    native,
    saving,
    streams,
    tensors,
    transfers,
)
from placement_checks.simulator.torch_cuda.runtime import runtime


def install(driver: Driver) -> None:
    runtime.attach(driver)
    for part in (native, streams, tensors, transfers, factories, saving, distributed):
        part.install()
