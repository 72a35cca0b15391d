"""Keeps this process's one simulated driver, and opens its two libraries, libcuda and NVML.

`install` imports this module only when a process first needs the driver. So `gpu/libcuda.py` can tell from
`sys.modules` whether there may be a simulated libcuda to ask.
"""

import ctypes
import functools
import os
import sys
import traceback
from collections.abc import Callable

from placement_checks.errors import HarnessError
from placement_checks.simulator.abi import Export, Library
from placement_checks.simulator.driver import SimulatedDriver
from placement_checks.simulator.libcuda import Libcuda
from placement_checks.simulator.machine import Machine
from placement_checks.simulator.nvml import Nvml
from placement_checks.simulator.unmodelled import lookout

# Filled with `setdefault`: threads that race agree on one value, and no lock can be left held by a fork.
_drivers: dict[str, SimulatedDriver] = {}
_nvmls: dict[str, Nvml] = {}


def driver(folder: str) -> SimulatedDriver:
    """Returns this process's driver for the machine in `folder`."""
    return _drivers.get(folder) or _drivers.setdefault(folder, SimulatedDriver(Machine(folder)))


def load(folder: str, name: str, mode: int) -> ctypes.CDLL:
    """Opens libcuda or NVML. Like `dlopen`, it fails with `OSError`.

    With `RTLD_NOLOAD` in `mode`, libcuda opens only if the process has loaded it already.
    """
    try:
        cuda = driver(folder)
    except HarnessError as error:
        raise OSError(f"{name}: {error}") from error
    if "libnvidia-ml" in name:
        return Library(name, (_nvmls.get(folder) or _nvmls.setdefault(folder, Nvml(cuda.machine))).find)
    if mode & os.RTLD_NOLOAD and (not cuda.loaded or cuda.machine.quirks.opaque_libcuda):
        raise OSError(f"{name}: not loaded")
    cuda.loaded = True
    find = Libcuda(cuda).find
    return Library(name, find if mode & os.RTLD_NOLOAD else functools.partial(_find_or_note, find))


def _find_or_note(find: Callable[[str], Export | None], symbol: str) -> Export | None:
    """Looks a symbol up, and tells the lookout which package asked if there is none.

    A library such as Numba takes a missing function for a missing driver, and may go on without a GPU.
    """
    export = find(symbol)
    if export is None and not symbol.startswith("_"):
        callers = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe()))
        packages = (name.partition(".")[0] for name in callers)
        lookout.note(next((name for name in packages if name not in ("placement_checks", "ctypes")), None))
    return export
