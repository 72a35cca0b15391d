"""Runs the meters of one node between two looks from outside, for `survey.py`.

In a run with the probe, the sampler does that beside its own reading of NVML's lists. Here the lists are read for the
meters alone.
"""

import contextlib
import time

from placement_checks.gpu import nvml
from placement_checks.observe import procfs
from placement_checks.observe.ids import nameless
from placement_checks.observe.meter import Meter
from placement_checks.observe.smoothing import INTERVAL, Change

LevelChange = tuple[float, str | None, int | None]
"""A `Change` that is dated by how many seconds ago it was, since the asker has another clock."""
_GRAPHICS_INTERVAL = 2.0
"""Seconds between two readings of the graphics list, which can take milliseconds under the driver's lock."""


class _MeteredCard:
    """One card's meter, with the changes that have not been handed over yet."""

    def __init__(self, gpu: nvml.Gpu) -> None:
        self.gpu, self.meter = gpu, Meter(gpu, time.monotonic())
        self.changes: list[Change] = []
        self._processes: dict[int, str] = {}
        self._drawing: dict[int, int | None] = {}
        self._drawing_due_at = 0.0

    def read(self, now: float) -> None:
        computing = nvml.compute_list(self.gpu)
        if now >= self._drawing_due_at:
            self._drawing, self._drawing_due_at = nvml.graphics_processes(self.gpu), now + _GRAPHICS_INTERVAL
        self._processes = {
            listed_id: self._processes.get(listed_id) or _key_of(listed_id)
            for listed_id in computing.memory | self._drawing
        }
        self.changes += self.meter.read(self._processes, now, has_mps_clients=computing.has_mps_clients)


class Metering:
    """The meters of a node's cards. The survey calls `read_if_due` while it waits, and `hand_over` for each answer."""

    def __init__(self, gpus: list[nvml.Gpu]) -> None:
        self._cards = [_MeteredCard(gpu) for gpu in gpus]
        self._due_at = time.monotonic() + INTERVAL

    def read_if_due(self) -> float:
        """Reads the cards if it is time to, and says when it will next be, on the monotonic clock."""
        now = time.monotonic()
        if now >= self._due_at:
            self._due_at = now + INTERVAL
            for card in self._cards:
                if now >= card.meter.due_at:
                    with contextlib.suppress(nvml.NvmlError):  # the meter will see that it has missed some time
                        card.read(now)
        return self._due_at

    def hand_over(self) -> dict[str, tuple[LevelChange, ...]]:
        """Gives the changes on each card since the last call, by UUID. They begin with the levels as they then were."""
        now, handed = time.monotonic(), {}
        for card in self._cards:
            handed[card.gpu.uuid] = tuple((round(now - at, 3), process, level) for at, process, level in card.changes)
            card.changes = [Change(now, process, level) for process, level in card.meter.levels().items()]
        return handed


def _key_of(listed_id: int) -> str:
    pid = procfs.process_of_thread(listed_id)
    return (procfs.key(pid) if pid else None) or nameless(listed_id)
