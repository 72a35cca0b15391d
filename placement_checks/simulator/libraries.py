"""This process's one simulated driver, and its two libraries."""

import ctypes
import os

from placement_checks.errors import HarnessError
from placement_checks.simulator.abi import Library
from placement_checks.simulator.driver import Driver
from placement_checks.simulator.libcuda import Libcuda
from placement_checks.simulator.machine import Machine
from placement_checks.simulator.nvml import Nvml

# Filled with `setdefault`: threads that race agree on one value, and no lock can be left held by a fork.
_drivers: dict[str, Driver] = {}
_nvmls: dict[str, Nvml] = {}


def driver(folder: str) -> Driver:
    return _drivers.get(folder) or _drivers.setdefault(folder, Driver(Machine(folder)))


def load(folder: str, name: str, mode: int) -> ctypes.CDLL:
    """Open libcuda or NVML. Like `dlopen`, it fails with `OSError`."""
    try:
        cuda = driver(folder)
    except HarnessError as error:
        raise OSError(f"{name}: {error}") from error
    if "libnvidia-ml" in name:
        return Library(name, (_nvmls.get(folder) or _nvmls.setdefault(folder, Nvml(cuda.machine))).find)
    if mode & os.RTLD_NOLOAD and (not cuda.loaded or cuda.machine.quirks.opaque_libcuda):
        raise OSError(f"{name}: not loaded")
    cuda.loaded = True
    return Library(name, Libcuda(cuda).find)
