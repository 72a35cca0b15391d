"""Merges NVML's two lists of a device into one *row* for each process, as `nvidia-smi` shows them.

The sampler and a survey from outside both read the lists through this, so that they agree on who uses a device.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

Process = TypeVar("Process")


class NvmlRow(NamedTuple):
    """What NVML says of one process on one device."""

    memory: int | None
    graphics: bool
    """It is in the graphics list alone."""


def one_row_each(
    computing: Mapping[int, int | None], drawing: Mapping[int, int | None], process_of: Callable[[int], Process]
) -> dict[Process, NvmlRow]:
    """Merges the compute list and the graphics list, each of which gives bytes by listed id.

    A process may be in both, and under the ids of several of its threads, which `process_of` tells apart. Those entries
    are of the same memory, so the largest figure stands, and none are summed.
    """
    rows = {process_of(listed_id): NvmlRow(memory, graphics=True) for listed_id, memory in _smallest_first(drawing)}
    for listed_id, memory in _smallest_first(computing):
        process = process_of(listed_id)
        # Some drivers put a renderer into the compute list too, with 0 MiB, though it has never used CUDA.
        only_draws = memory == 0 and process in rows and rows[process].memory
        if not only_draws:
            rows[process] = NvmlRow(memory, graphics=False)
    return rows


def _smallest_first(listed: Mapping[int, int | None]) -> list[tuple[int, int | None]]:
    return sorted(listed.items(), key=lambda entry: entry[1] or 0)
