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
_LONGEST_WITHOUT_LISTS = 1.4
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
        self._has_mps_clients = False

    def read(self, now: float, *, with_lists: bool) -> None:
        """Without `with_lists`, those who were on the card are taken to be there still. An empty one is always read."""
        if with_lists or not self._processes:
            self._list(now)
        self.changes += self.meter.read(self._processes, now, has_mps_clients=self._has_mps_clients)

    def _list(self, now: float) -> None:
        computing = nvml.compute_list(self.gpu)
        if now >= self._drawing_due_at:
            self._drawing, self._drawing_due_at = nvml.graphics_processes(self.gpu), now + _GRAPHICS_INTERVAL
        self._processes = {
            listed_id: self._processes.get(listed_id) or _key_of(listed_id)
            for listed_id in computing.memory | self._drawing
        }
        self._has_mps_clients = computing.has_mps_clients


class Metering:
    """The meters of a node's cards. The survey calls `read_if_due` while it waits, and `hand_over` for each answer."""

    def __init__(self, gpus: list[nvml.Gpu]) -> None:
        self._cards = [_MeteredCard(gpu) for gpu in gpus]
        self._due_at = time.monotonic() + INTERVAL
        self._asked_at, self._between_looks, self._lists_due_at = time.monotonic(), 0.0, 0.0

    def read_if_due(self) -> float:
        """Reads the cards if it is time to, and says when it will next be, on the monotonic clock."""
        now = time.monotonic()
        if now >= self._due_at:
            self._due_at = now + INTERVAL
            # The lists cost the most. Where looks are far apart, nothing is gained by dating a context finely.
            with_lists = now >= self._lists_due_at
            if with_lists:
                self._lists_due_at = now + min(self._between_looks / 3, _LONGEST_WITHOUT_LISTS)
            for card in self._cards:
                if now >= card.meter.due_at:
                    with contextlib.suppress(nvml.NvmlError):  # the meter will see that it has missed some time
                        card.read(now, with_lists=with_lists)
        return self._due_at

    def hand_over(self) -> dict[str, tuple[LevelChange, ...]]:
        """Gives the changes on each card since the last call, by UUID. They begin with the levels as they then were."""
        now, handed = time.monotonic(), {}
        self._asked_at, self._between_looks, self._lists_due_at = now, now - self._asked_at, now
        for card in self._cards:
            handed[card.gpu.uuid] = tuple((round(now - at, 3), process, level) for at, process, level in card.changes)
            card.changes = [Change(now, process, level) for process, level in card.meter.levels().items()]
        return handed


def _key_of(listed_id: int) -> str:
    pid = procfs.process_of_thread(listed_id)
    return (procfs.key(pid) if pid else None) or nameless(listed_id)
