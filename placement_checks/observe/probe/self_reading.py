"""Takes a reading for the `Probe`: what a process can see of its own GPU state without changing it.

The sources are the C library's environment, libcuda and torch's allocator. The probe imports this module only when it
first looks, since ctypes is slow to load.
"""

import ctypes
from typing import TypedDict

from placement_checks.gpu import libcuda
from placement_checks.gpu.masks import MASK, ORDER
from placement_checks.observe.probe.allocator import AllocatorReader

# PyDLL keeps the GIL, so that no Python thread changes the environment under the call.
_getenv = ctypes.PyDLL(None).getenv
_getenv.restype = ctypes.c_char_p


class Figures(TypedDict):
    """One reading. Its keys become the fields of the journal's `SelfReading` events."""

    mask: str | None
    order: str | None
    fixed: list[str] | None
    """libcuda's UUIDs of the devices that it fixed as it started, by ordinal. None if it has not started."""
    contexts: list[str]
    """Those of `fixed` on which the process has a primary context."""
    used: list[str]
    """Those of `fixed` on which a context counts as use. On the others, any context is torch's and is empty so far."""
    held: list[int]
    """This and the rest are the bytes of torch's allocator, by ordinal. They are empty if it has none to give."""
    peak: list[int]
    freed: list[int]


def read(allocator: AllocatorReader, ask_cuda: bool) -> tuple[Figures, list[int]]:
    """Returns a reading and, by ordinal, how many requests torch's allocator has served."""
    fixed, contexts = (libcuda.read_passively() if ask_cuda else None) or (None, [])
    by_ordinal, used = allocator.read(fixed, contexts) if ask_cuda else ([], [])
    return {
        "mask": variable(MASK),
        "order": variable(ORDER),
        "fixed": fixed,
        "contexts": contexts,
        "used": used,
        "held": [device.held for device in by_ordinal],
        "peak": [device.peak for device in by_ordinal],
        "freed": [device.freed for device in by_ordinal],
    }, [device.requests for device in by_ordinal]


def still_holds(reading: Figures, allocator: AllocatorReader, ask_cuda: bool) -> bool:
    """Whether `read` would give the same again, `held` and `freed` aside. It is quicker, and asks the same sources.

    The reading must show no empty context, since the first use of one need not raise a peak.
    """
    if variable(MASK) != reading["mask"] or variable(ORDER) != reading["order"]:
        return False
    fixed, peaks = reading["fixed"], reading["peak"]
    if not ask_cuda:
        return fixed is None and not peaks
    return has_same_contexts(reading) and allocator.agrees_with(fixed, reading["contexts"], peaks, reading["used"])


def has_same_contexts(reading: Figures) -> bool:
    """Whether libcuda still has the devices and the contexts of this reading."""
    return (libcuda.read_passively() or (None, [])) == (reading["fixed"], reading["contexts"])


def variable(name: str) -> str | None:
    """Returns an environment variable as CUDA would read it. `os.environ` misses what C code sets."""
    value = _getenv(name.encode())
    return None if value is None else str(value.decode(errors="replace"))
