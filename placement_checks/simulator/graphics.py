"""Stands in for a renderer such as EGL, which picks a card itself and ignores `CUDA_VISIBLE_DEVICES`.

A workload on a simulated machine uses it where its real code would begin to render.
"""

import os
import threading

from placement_checks import startup
from placement_checks.simulator import ledger
from placement_checks.simulator.machine import Machine


class GraphicsContext:
    """A row for this process in the graphics list of the card with this NVML index, until `close` or its exit."""

    def __init__(self, card: int) -> None:
        machine = Machine(os.environ[startup.SIMULATOR_VARIABLE])
        device = machine.whole_cards[card]
        self._row = ledger.OwnRow(
            machine.contexts_folder, device.uuid, threading.get_native_id(), device.card.context, graphics=True
        )
        os.register_at_fork(after_in_child=self._row.disown)

    def close(self) -> None:
        self._row.remove()
