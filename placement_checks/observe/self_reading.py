"""What a process can see of its own GPU state without changing it."""

import ctypes
import sys
from typing import Any, TypedDict

from placement_checks.observe import libcuda

# PyDLL keeps the GIL, so that no Python thread changes the environment under the call.
_getenv = ctypes.PyDLL(None).getenv
_getenv.restype = ctypes.c_char_p


class Figures(TypedDict):
    mask: str | None
    order: str | None
    fixed: list[str] | None
    """libcuda's UUIDs of the devices that it fixed as it started."""
    contexts: list[str]
    held: list[int]
    """This and the rest are the figures of torch's allocator, by ordinal."""
    peak: list[int]
    freed: list[int]


def read(ask_cuda: bool = True) -> tuple[Figures, list[int]]:
    """The figures and, by ordinal, how many requests torch's allocator has served."""
    fixed, contexts = (libcuda.read_passively() if ask_cuda else None) or (None, [])
    statistics = _allocator(fixed) if ask_cuda else []
    figures = [reserved for reserved, _ in statistics]
    return {
        "mask": variable("CUDA_VISIBLE_DEVICES"),
        "order": variable("CUDA_DEVICE_ORDER"),
        "fixed": fixed,
        "contexts": contexts,
        "held": [each["current"] for each in figures],
        "peak": [each["peak"] for each in figures],
        "freed": [each.get("freed", 0) for each in figures],
    }, [count for _, count in statistics]


def variable(name: str) -> str | None:
    """As CUDA would read it; `os.environ` misses what C code sets."""
    value = _getenv(name.encode())
    return None if value is None else str(value.decode(errors="replace"))


def _allocator(fixed: list[str] | None) -> list[tuple[dict[str, int], int]]:
    cuda: Any = sys.modules.get("torch.cuda")
    try:
        if not cuda.is_initialized():
            return []
        ordinals = range(cuda.device_count() if fixed is None else len(fixed))
        statistics = map(cuda.memory_stats_as_nested_dict, ordinals)
        return [(it["reserved_bytes"]["all"], it["allocation"]["all"]["allocated"]) for it in statistics]
    except Exception:  # torch is absent, half imported or half gone, or its allocator keeps no figures
        return []
