"""Questions to libcuda. UUIDs come without the `GPU-` or `MIG-` that NVML puts in front."""

import ctypes
import os

NAME = "libcuda.so.1"

_loaded: ctypes.CDLL | None = None


def read_passively() -> tuple[list[str], list[str]] | None:
    """The devices that this process fixed as CUDA started, and those on which it has a primary context.

    None if CUDA has not started. This neither loads the library nor starts it.
    """
    global _loaded
    try:
        _loaded = _loaded or ctypes.CDLL(NAME, mode=os.RTLD_NOLOAD)
        devices = _devices(_loaded)
        return list(devices), [uuid for uuid, device in devices.items() if _has_context(_loaded, device)]
    except (OSError, AttributeError):
        return None


def start_and_list() -> list[str]:
    """Start CUDA, which fixes the mask and breaks fork: only for a throwaway process. Raises `OSError`."""
    library = ctypes.CDLL(NAME)
    _succeed("cuInit", library.cuInit(0))
    return list(_devices(library))


def _devices(library: ctypes.CDLL) -> dict[str, int]:
    count = ctypes.c_int()
    _succeed("cuDeviceGetCount", library.cuDeviceGetCount(ctypes.byref(count)))
    devices = {}
    for ordinal in range(count.value):
        device, raw = ctypes.c_int(), ctypes.create_string_buffer(16)
        _succeed("cuDeviceGet", library.cuDeviceGet(ctypes.byref(device), ordinal))
        _succeed("cuDeviceGetUuid_v2", library.cuDeviceGetUuid_v2(raw, device.value))
        digits = raw.raw.hex()
        devices["-".join((digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:]))] = device.value
    return devices


def _has_context(library: ctypes.CDLL, device: int) -> bool:
    flags, active = ctypes.c_uint(), ctypes.c_int()
    status = library.cuDevicePrimaryCtxGetState(device, ctypes.byref(flags), ctypes.byref(active))
    _succeed("cuDevicePrimaryCtxGetState", status)
    return bool(active.value)


def _succeed(function: str, status: int) -> None:
    if status:
        raise OSError(f"{function} failed with CUDA error {status}")
