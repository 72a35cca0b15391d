"""A simulated machine: a folder that describes its cards, shared by every process that runs on it.

A run, a test or a user's script calls `Machine.create`, and starts its processes with `Machine.environment`. The
simulated driver in each of those opens the same folder. This module's names are public; docs/simulator.md teaches them.
"""

import dataclasses
import functools
import hashlib
import json
import os
import threading
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from placement_checks import startup
from placement_checks.errors import HarnessError
from placement_checks.gpu import cards as known_cards
from placement_checks.gpu import masks
from placement_checks.simulator import unmodelled
from placement_checks.simulator.quirks import Quirks

__all__ = ["Card", "Machine", "Quirks", "SimulatedDevice"]

_REAL_LIBRARIES = ("libcuda.so", "libcuda.so.1", "libnvidia-ml.so", "libnvidia-ml.so.1")


@dataclass(frozen=True)
class Card:
    """A physical GPU to simulate. Sizes are in bytes."""

    name: str
    memory: int
    context: int
    """The memory that each process's context costs."""
    speed: int = 0
    """Its rank in speed. CUDA numbers faster cards first, unless told to follow the PCI bus."""
    mig: tuple[int, ...] = ()
    """The memory of each MIG instance. With any, CUDA sees the instances in place of the card."""
    capability: tuple[int, int] = (8, 6)
    serial: str = ""
    """A text that goes into the UUID, to tell apart like cards of different machines."""

    @classmethod
    def like(cls, model: str | None, memory: int | None = None, context: int | None = None, serial: str = "") -> "Card":
        """Returns a card of this model, or of the default one, with its usual sizes where none are given."""
        known = known_cards.described(model)
        context = known.context if context is None else context
        return cls(known.name, memory or known.memory, context, known.speed, serial=serial)


@dataclass(frozen=True)
class SimulatedDevice:
    """A whole card, or one MIG instance of it."""

    uuid: str
    name: str
    memory: int
    card: Card
    card_index: int
    instance: int | None = None
    """The GPU instance id, for a MIG instance."""


class Machine:
    """The simulated machine in a folder that `Machine.create` has made.

    Any number of processes may open it. Its cards never change, while `set_quirks` takes effect in all of them. The
    folder also holds the ledger of contexts, the record of activity, and the files that keep native code from a real
    driver.
    """

    def __init__(self, folder: Path | str) -> None:
        self.folder = Path(folder).absolute()
        self.contexts_folder = self.folder / "contexts"
        self.activity_folder = self.folder / "activity"
        try:
            described = json.loads((self.folder / "cards.json").read_bytes())
        except (OSError, ValueError) as error:
            raise HarnessError(f"{self.folder} holds no simulated machine: {error}") from error
        self.cards = tuple(Card(**_with_tuples(fields)) for fields in described)
        self.whole_cards = [_whole_card(index, card) for index, card in enumerate(self.cards)]

    @classmethod
    def create(cls, folder: Path, cards: Sequence[Card], quirks: Quirks = Quirks()) -> "Machine":  # noqa: B008
        """Builds a machine with `cards` in NVML's order, which is the order on the PCI bus."""
        for name in ("contexts", "activity", "lib"):
            (folder / name).mkdir(parents=True, exist_ok=True)
        # The dynamic loader gives up at an empty file, so native code cannot reach a real driver behind it.
        for name in _REAL_LIBRARIES:
            (folder / "lib" / name).touch()
        unmodelled.link(str(folder / unmodelled.FOLDER))
        _write_atomically(folder / "quirks.json", dataclasses.asdict(quirks))
        _write_atomically(folder / "cards.json", [dataclasses.asdict(card) for card in cards])
        return cls(folder)

    @property
    def uuids(self) -> list[str]:
        """The cards' UUIDs, in NVML's order."""
        return [device.uuid for device in self.whole_cards]

    @property
    def quirks(self) -> Quirks:
        """The quirks as they stand now."""
        return _parse_quirks((self.folder / "quirks.json").read_bytes())

    def set_quirks(self, quirks: Quirks) -> None:
        """Changes the driver's behaviour. Running processes see it at their next call."""
        _write_atomically(self.folder / "quirks.json", dataclasses.asdict(quirks))

    def environment(self, base: Mapping[str, str]) -> dict[str, str]:
        """Returns `base`, plus the variables that put any Python child on this machine."""
        own = [str(self.folder / name) for name in (unmodelled.FOLDER, "lib")]
        libraries = [*own, *filter(None, base.get("LD_LIBRARY_PATH", "").split(os.pathsep))]
        return {
            **base,
            "PYTHONPATH": startup.python_path(base),
            "LD_LIBRARY_PATH": os.pathsep.join(dict.fromkeys(libraries)),
            startup.SIMULATOR_VARIABLE: str(self.folder),
        }

    def own_environment(self, base: Mapping[str, str]) -> dict[str, str]:
        """Returns the `environment` without the mask and the order in `base`, which are about other cards."""
        return self.environment({name: value for name, value in base.items() if name not in (masks.MASK, masks.ORDER)})

    def instances(self, card_index: int) -> list[SimulatedDevice]:
        """Returns the MIG instances of a card."""
        card = self.cards[card_index]
        return [
            SimulatedDevice(
                uuid=_uuid("MIG", f"{self.whole_cards[card_index].uuid}/{instance}"),
                name=f"{card.name} MIG 1g.{round(memory / 2**30)}gb",
                memory=memory,
                card=card,
                card_index=card_index,
                instance=instance,
            )
            for instance, memory in enumerate(card.mig, start=1)
        ]

    def cuda_devices(self, order: str | None = None) -> list[SimulatedDevice]:
        """Returns the devices that CUDA can use, in its order under this value of `CUDA_DEVICE_ORDER`."""
        denied = self.quirks.no_permission
        cards = [device for device in self.whole_cards if device.card_index not in denied]
        if order != "PCI_BUS_ID":
            cards = sorted(cards, key=lambda device: -device.card.speed)
        return [device for card in cards for device in self.instances(card.card_index) or [card]]


def _whole_card(index: int, card: Card) -> SimulatedDevice:
    return SimulatedDevice(_uuid("GPU", f"{index}/{card.name}/{card.serial}"), card.name, card.memory, card, index)


def _uuid(prefix: str, identity: str) -> str:
    return f"{prefix}-{uuid.UUID(bytes=hashlib.sha256(identity.encode()).digest()[:16])}"


@functools.lru_cache(maxsize=1)
def _parse_quirks(text: bytes) -> Quirks:
    return Quirks(**_with_tuples(json.loads(text)))


def _with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}


def _write_atomically(path: Path, content: object) -> None:
    draft = path.with_suffix(f".{threading.get_native_id()}")
    draft.write_text(json.dumps(content))
    draft.replace(path)
