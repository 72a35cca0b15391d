"""What cards a machine has, and how CUDA numbers them.

It is read in throwaway processes: starting CUDA cannot be undone, and a broken driver may never answer.
"""

import json
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from placement_checks import masks
from placement_checks.errors import HarnessError

PCI_ORDER = "PCI_BUS_ID"
_PATIENCE = 60.0  # without persistence mode, a large machine takes a third of this


@dataclass(frozen=True)
class Card:
    uuid: str
    name: str
    memory: int | None
    index: int


@dataclass(frozen=True)
class Inventory:
    driver: str
    cards: tuple[Card, ...]
    fastest_first: tuple[str, ...]
    by_bus: tuple[str, ...]
    faults: tuple[str, ...] = ()
    """Why cards that NVML counts are not among `cards`."""

    def cuda_order(self, order: str | None) -> tuple[str, ...]:
        """UUIDs, under this value of `CUDA_DEVICE_ORDER`."""
        return self.by_bus if order == PCI_ORDER else self.fastest_first

    def visible(self, mask: str | None, order: str | None) -> list[str]:
        return masks.resolve(mask, self.cuda_order(order))


def take(environment: Mapping[str, str], patience: float = _PATIENCE) -> Inventory | None:
    """None if the machine has no NVIDIA driver. Raises `HarnessError` if it has a broken one."""
    unmasked = {name: value for name, value in environment.items() if name != "CUDA_VISIBLE_DEVICES"}
    answer = _ask({**unmasked, "CUDA_DEVICE_ORDER": "FASTEST_FIRST"}, patience)
    if answer is None:
        return None
    cards = tuple(Card(**card) for card in answer["cards"])
    by_bus = answer
    if len(answer["order"]) > 1:
        by_bus = _ask({**unmasked, "CUDA_DEVICE_ORDER": PCI_ORDER}, patience) or answer
    full_uuid = {bare_uuid(card.uuid): card.uuid for card in cards}

    def order(listing: dict[str, Any]) -> tuple[str, ...]:
        return tuple(full_uuid.get(uuid, f"GPU-{uuid}") for uuid in listing["order"])

    return Inventory(answer["driver"], cards, order(answer), order(by_bus), tuple(answer["faults"]))


def bare_uuid(uuid: str) -> str:
    """NVML's UUID as CUDA spells it."""
    return uuid.partition("-")[2]


def _ask(environment: Mapping[str, str], patience: float) -> dict[str, Any] | None:
    command = [sys.executable, "-c", f"import {__name__} as inventory; inventory.print_answer()"]
    try:
        child = subprocess.run(
            command, env=environment, cwd="/", capture_output=True, text=True, timeout=patience, check=False
        )
        answer: dict[str, Any] | None = json.loads(child.stdout.splitlines()[-1])
    except subprocess.TimeoutExpired:
        raise HarnessError(f"The NVIDIA driver did not answer within {patience:.0f} s.") from None
    except (ValueError, IndexError):
        raise HarnessError(f"The GPUs could not be listed: {child.stderr.strip()[-300:]}") from None
    if answer and "error" in answer:
        raise HarnessError(answer["error"])
    return answer


def print_answer() -> None:
    """What the throwaway process runs."""
    from placement_checks.observe import libcuda, nvml

    answer: dict[str, Any] | None
    try:
        driver = nvml.start()
        gpus, faults = nvml.gpus()
        cards = [{"uuid": gpu.uuid, "name": gpu.name, "memory": gpu.memory, "index": gpu.index} for gpu in gpus]
        answer = {"driver": driver, "cards": cards, "faults": faults, "order": libcuda.start_and_list() if gpus else []}
    except nvml.NvmlError as error:
        answer = None if error.means_no_driver else {"error": str(error)}
    except OSError as error:
        answer = {"error": f"NVML lists GPUs, but CUDA does not start: {error}"}
    print(json.dumps(answer))
