"""Real NVIDIA cards, and the ways in which people name one.

The simulator builds its cards from `KNOWN_CARDS`. Scenarios, checks and `pin` use `selects` and `model_matches` to tell
which card a user means by a model, a UUID or an index.
"""

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Protocol

from placement_checks.units import GIB, MIB


@dataclass(frozen=True)
class KnownCard:
    """A card that the simulator can build from its model alone."""

    name: str
    """The card's name, as NVML reports it."""
    memory: int
    """Nominal size in bytes; a real card reports up to a tenth less."""
    context: int
    """Bytes that one process's CUDA context costs, with lazy module loading."""
    speed: int
    """A rank for CUDA's fastest-first order, higher first. NVIDIA does not publish its heuristic."""


def _card(name: str, *, gib: int, context_mib: int, speed: int) -> KnownCard:
    return KnownCard(name, gib * GIB, context_mib * MIB, speed)


# Contexts marked "reported" come from public measurements. The others are estimates, at the 3 to 4 MiB per
# multiprocessor that those measurements fit. `speed` is about the card's single-precision TFLOPS.
# A model that matches several names means the first, so the plainest variant leads.
DEFAULT_CARD = _card("Tesla V100-SXM2-16GB", gib=16, context_mib=300, speed=16)
KNOWN_CARDS = (
    DEFAULT_CARD,
    _card("Tesla V100-SXM2-32GB", gib=32, context_mib=300, speed=16),
    _card("Tesla P100-PCIE-16GB", gib=16, context_mib=250, speed=10),
    _card("Tesla T4", gib=16, context_mib=110, speed=8),
    _card("NVIDIA A10", gib=24, context_mib=250, speed=31),
    _card("NVIDIA A10G", gib=24, context_mib=260, speed=32),
    _card("NVIDIA A40", gib=48, context_mib=270, speed=37),
    _card("NVIDIA L4", gib=24, context_mib=190, speed=30),
    _card("NVIDIA L40S", gib=48, context_mib=430, speed=91),
    _card("NVIDIA A100-SXM4-40GB", gib=40, context_mib=420, speed=19),
    _card("NVIDIA A100-SXM4-80GB", gib=80, context_mib=420, speed=19),
    _card("NVIDIA A100 80GB PCIe", gib=80, context_mib=420, speed=19),
    _card("NVIDIA H100 80GB HBM3", gib=80, context_mib=518, speed=67),  # inferred from reported process sizes
    _card("NVIDIA H200", gib=140, context_mib=518, speed=67),  # likewise
    _card("NVIDIA GeForce GTX 1080", gib=8, context_mib=100, speed=9),
    _card("NVIDIA GeForce GTX 1080 Ti", gib=11, context_mib=135, speed=11),
    _card("NVIDIA GeForce GTX 1650", gib=4, context_mib=60, speed=3),
    _card("NVIDIA GeForce RTX 2080 Ti", gib=11, context_mib=200, speed=13),
    _card("NVIDIA GeForce RTX 3080", gib=10, context_mib=220, speed=29),
    _card("NVIDIA GeForce RTX 3090", gib=24, context_mib=256, speed=36),  # reported
    _card("NVIDIA GeForce RTX 4060 Ti", gib=8, context_mib=107, speed=22),  # reported
    _card("NVIDIA GeForce RTX 4090", gib=24, context_mib=390, speed=83),
    _card("NVIDIA RTX A6000", gib=48, context_mib=270, speed=39),
    _card("NVIDIA RTX 6000 Ada Generation", gib=48, context_mib=426, speed=90),  # reported
)


@functools.lru_cache
def find(model: str) -> KnownCard | None:
    """Returns the first known card whose name matches `model`."""
    return next((card for card in KNOWN_CARDS if model_matches(model, card.name)), None)


def described(model: str | None) -> KnownCard:
    """Returns the card that a scenario means by `model`. An unknown one is like the default but for its name."""
    if model is None:
        return DEFAULT_CARD
    return find(model) or replace(DEFAULT_CARD, name=f"NVIDIA {model.removeprefix('NVIDIA ')}")


class Selectable(Protocol):
    """Anything that describes a card as NVML does, and so can be matched against a selector."""

    @property
    def name(self) -> str: ...
    @property
    def uuid(self) -> str: ...
    @property
    def index(self) -> int: ...


def selects(selector: Mapping[str, Any], card: Selectable) -> bool:
    """Whether the card has the selector's `model`, `uuid` (or its beginning) and `index`. An empty one selects none."""
    return bool(selector) and all(_has(card, key, value) for key, value in selector.items())


def _has(card: Selectable, key: str, value: Any) -> bool:
    if key == "model":
        return model_matches(str(value), card.name)
    if key == "uuid":
        uuid, beginning = card.uuid.casefold(), str(value).casefold()
        return uuid.startswith((beginning, f"gpu-{beginning}"))  # a Jetson's nvidia-smi prints no `GPU-`
    return key == "index" and bool(card.index == value)


def model_matches(model: str, nvml_name: str) -> bool:
    """Whether `model` spells whole neighbouring words of the name, ignoring case and separators.

    `rtx3090` matches `NVIDIA GeForce RTX 3090`; `A10` matches neither `NVIDIA A100` nor `NVIDIA A10G`.
    """
    wanted = "".join(_words(model))
    words = _words(nvml_name)
    return any("".join(words[start:end]) == wanted for end in range(len(words) + 1) for start in range(end))


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.casefold())
