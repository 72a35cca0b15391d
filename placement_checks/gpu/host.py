"""A machine that a run has cards on. The harness writes it into the journal, and assembly reads it from there.

The harness is the process that the user started.
"""

import dataclasses
from dataclasses import dataclass
from typing import Any

from placement_checks.gpu.inventory import InstalledCard, Inventory


@dataclass(frozen=True)
class Host:
    """A machine's name and cards, and which of those are the run's."""

    name: str
    inventory: Inventory
    offered: tuple[str, ...]
    """The UUIDs of the cards that the scenario was given."""
    order: str | None = None
    """The `CUDA_DEVICE_ORDER` that Ray starts under."""
    kernel: str | None = None
    """Containers with different host names share their cards if they share this."""

    def as_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @staticmethod
    def from_json(fields: dict[str, Any]) -> "Host":
        """Rebuilds what `as_json` gave, with tuples where JSON has lists."""
        listed = fields["inventory"]
        inventory = Inventory(
            driver=listed["driver"],
            cards=tuple(InstalledCard(**card) for card in listed["cards"]),
            **{name: tuple(listed[name]) for name in ("fastest_first", "by_bus", "faults")},
        )
        return Host(**{**fields, "inventory": inventory, "offered": tuple(fields["offered"])})
