"""What a process can see of its own GPU state without changing it."""

import ctypes
from typing import TYPE_CHECKING, TypedDict

from placement_checks.gpu import libcuda

if TYPE_CHECKING:
    from placement_checks.observe.probe.torch_probe import TorchProbe

# PyDLL keeps the GIL, so that no Python thread changes the environment under the call.
_getenv = ctypes.PyDLL(None).getenv
_getenv.restype = ctypes.c_char_p


class Figures(TypedDict):
    mask: str | None
    order: str | None
    fixed: list[str] | None
    """libcuda's UUIDs of the devices that it fixed as it started."""
    contexts: list[str]
    used: list[str]
    """Those of `fixed` on which a context counts as use. On the others, any context is torch's and is empty so far."""
    held: list[int]
    """This and the rest are the figures of torch's allocator, by ordinal."""
    peak: list[int]
    freed: list[int]


def read(torch: "TorchProbe", ask_cuda: bool) -> tuple[Figures, list[int]]:
    """The figures and, by ordinal, how many requests torch's allocator has served."""
    fixed, contexts = (libcuda.read_passively() if ask_cuda else None) or (None, [])
    statistics, used = torch.read(fixed, contexts) if ask_cuda else ([], [])
    return {
        "mask": variable("CUDA_VISIBLE_DEVICES"),
        "order": variable("CUDA_DEVICE_ORDER"),
        "fixed": fixed,
        "contexts": contexts,
        "used": used,
        "held": [device.held for device in statistics],
        "peak": [device.peak for device in statistics],
        "freed": [device.freed for device in statistics],
    }, [device.requests for device in statistics]


def still_holds(figures: Figures, torch: "TorchProbe", ask_cuda: bool) -> bool:
    """Whether `read` would give the same again, `held` and `freed` aside. It is quicker, and asks the same sources.

    The figures must show no empty context, since the first use of one need not raise a peak.
    """
    if variable("CUDA_VISIBLE_DEVICES") != figures["mask"] or variable("CUDA_DEVICE_ORDER") != figures["order"]:
        return False
    if not ask_cuda:
        return figures["fixed"] is None and not figures["peak"]
    return has_same_contexts(figures) and torch.agrees_with(figures)


def has_same_contexts(figures: Figures) -> bool:
    """Whether libcuda says what it said for these figures."""
    return (libcuda.read_passively() or (None, [])) == (figures["fixed"], figures["contexts"])


def variable(name: str) -> str | None:
    """As CUDA would read it; `os.environ` misses what C code sets."""
    value = _getenv(name.encode())
    return None if value is None else str(value.decode(errors="replace"))
