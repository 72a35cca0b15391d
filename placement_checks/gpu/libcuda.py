"""Asks libcuda, the CUDA driver's library, about the process that it is in.

The probe calls `read_passively`, which changes nothing and is quick enough to follow every call of an actor. The
inventory and others that may start CUDA call `start_and_list`. UUIDs come without the `GPU-` or `MIG-` that NVML puts
in front.
"""

import ctypes
import itertools
import os
import sys

from placement_checks import startup
from placement_checks.gpu import loader
from placement_checks.startup import wrapping

NAME = "libcuda.so.1"
_SIMULATED_DRIVER = "placement_checks.simulator.libraries"
"""Once this module is imported, `ctypes` may have a libcuda that the loader knows nothing of."""

_loaded: ctypes.CDLL | None = None
fixed_devices: dict[str, int] | None = None
"""CUDA's handle of each device, by UUID, once CUDA was found started. They never change, and a fork inherits them."""
_spare_queries: list["_ContextQuery"] = []
"""The queries that no thread is using. Each has its own buffer, so that threads need no lock."""


class _ContextQuery:
    """The calls that ask each device for its primary context. They are made ready once, as they are made often."""

    def __init__(self, library: ctypes.CDLL, devices: dict[str, int]) -> None:
        self._get_state = library.cuDevicePrimaryCtxGetState
        self._uuids = list(devices)
        self._active = (ctypes.c_int * len(devices))()
        flags, size = ctypes.byref(ctypes.c_uint()), ctypes.sizeof(ctypes.c_int)
        self._arguments = [
            (device, flags, ctypes.byref(self._active, ordinal * size))
            for ordinal, device in enumerate(devices.values())
        ]

    def ask(self) -> tuple[list[str], list[str]] | None:
        """Returns the devices, and those with a context. None if a call fails, as in a fork or after CUDA's end."""
        if any(itertools.starmap(self._get_state, self._arguments)):
            return None
        return self._uuids.copy(), list(itertools.compress(self._uuids, self._active[:]))


def read_passively() -> tuple[list[str], list[str]] | None:
    """Returns the devices that this process fixed as CUDA started, and those on which it has a primary context.

    Returns None if CUDA has not started. This neither loads the library nor starts it.
    """
    try:
        query = _spare_queries.pop() if _spare_queries else _new_query()
    except IndexError:  # another thread was quicker
        query = _new_query()
    if query is None:
        return None
    state = query.ask()
    _spare_queries.append(query)
    return state


def _new_query() -> _ContextQuery | None:
    """Returns None unless CUDA is loaded and has started."""
    global _loaded, fixed_devices
    if not (_loaded or _may_be_loaded()):
        return None
    try:
        _loaded = _loaded or ctypes.CDLL(NAME, mode=os.RTLD_NOLOAD)
        if _loaded.cuDeviceGetCount(ctypes.byref(ctypes.c_int())):  # which fails until CUDA has started
            return None
        fixed_devices = fixed_devices or _devices(_loaded)
        return _ContextQuery(_loaded, fixed_devices)
    except (OSError, AttributeError) as error:
        wrapping.pass_on_if_the_jobs(error)
        return None


def _may_be_loaded() -> bool:
    if _SIMULATED_DRIVER in sys.modules:
        return True
    # The simulator would take a question to the loader for native code's search for a GPU.
    return not startup.unmodelled_uses and loader.is_loaded(NAME)


def start_and_list() -> list[str]:
    """Starts CUDA, and returns its devices by ordinal. Raises `OSError` if that fails.

    To start CUDA fixes the mask for good, and leaves later forks unable to use it. So the probe must never call this.
    """
    library = ctypes.CDLL(NAME)
    check_status("cuInit", library.cuInit(0))
    return list(_devices(library))


def _devices(library: ctypes.CDLL) -> dict[str, int]:
    """Returns CUDA's handle of each device by UUID, in ordinal order."""
    count = ctypes.c_int()
    check_status("cuDeviceGetCount", library.cuDeviceGetCount(ctypes.byref(count)))
    devices = {}
    for ordinal in range(count.value):
        device, raw = ctypes.c_int(), ctypes.create_string_buffer(16)
        check_status("cuDeviceGet", library.cuDeviceGet(ctypes.byref(device), ordinal))
        check_status("cuDeviceGetUuid_v2", library.cuDeviceGetUuid_v2(raw, device.value))
        digits = raw.raw.hex()
        devices["-".join((digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:]))] = device.value
    return devices


def check_status(function: str, status: int) -> None:
    """Raises `OSError` unless the function of libcuda has succeeded."""
    if status:
        raise OSError(f"{function} failed with CUDA error {status}")
