"""What cards a machine has, and how CUDA numbers them.

The harness (the process that the user started) takes an inventory of each host before a run, so that masks and ordinals
can be turned into devices. NVML lists the cards, but CUDA has an order of its own, which only a started CUDA tells. So
the questions go to throwaway processes.
"""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from placement_checks.errors import HarnessError
from placement_checks.gpu import masks, throwaway

PCI_ORDER = "PCI_BUS_ID"
_DEFAULT_ORDER = "FASTEST_FIRST"
"""The two values of `CUDA_DEVICE_ORDER`."""
_DRIVER_TIMEOUT = 60.0
"""Seconds for one question. Without persistence mode, a large machine takes a third of this."""
_FIRST_DRIVER_WITH_MANY_INSTANCES = 570

ComputeMode = Literal["default", "exclusive_process", "prohibited"]


@dataclass(frozen=True)
class InstalledCard:
    """A card, or a MIG instance under its card's index."""

    uuid: str
    name: str
    memory: int | None
    index: int
    mig_path: str | None = None
    """An instance's older name in a mask: `MIG-GPU-<card>/<GPU instance>/<compute instance>`."""
    compute_mode: ComputeMode = "default"


@dataclass(frozen=True)
class Inventory:
    """The cards of one machine, as its driver lists them."""

    driver: str
    """The NVIDIA driver's version."""
    cards: tuple[InstalledCard, ...]
    fastest_first: tuple[str, ...]
    """The UUIDs as CUDA numbers them by default. `by_bus` has them as it does under `PCI_ORDER`."""
    by_bus: tuple[str, ...]
    faults: tuple[str, ...] = ()
    """Why cards that NVML counts are not among `cards`."""

    def cuda_order(self, order: str | None) -> tuple[str, ...]:
        """Returns the UUIDs that a mask's integers name, under this value of `CUDA_DEVICE_ORDER`."""
        return self.by_bus if order == PCI_ORDER else self.fastest_first

    def within(self, mask: str | None, order: str | None) -> list[str]:
        """Returns the devices inside a mask, any of which a worker can be given. Some MIG instances have no integer."""
        uuids = list(self.cuda_order(order))
        if mask is None or masks.is_by_uuid(mask):
            uuids += [card.uuid for card in self.cards if masks.is_mig(card.uuid) and card.uuid not in uuids]
        return masks.resolve(mask, uuids, {card.mig_path: card.uuid for card in self.cards if card.mig_path})

    def visible(self, mask: str | None, order: str | None) -> list[str]:
        """Returns the devices that one process sees under a mask, in ordinal order."""
        uuids = self.within(mask, order)
        if _shows_one_instance(self.driver):
            return masks.first_instance_alone(uuids)
        return list(self.cuda_order(order)) if mask is None else uuids


def take(environment: Mapping[str, str], patience: float = _DRIVER_TIMEOUT) -> Inventory | None:
    """Takes this machine's inventory, whatever mask the environment has. Returns None if it has no NVIDIA driver.

    Raises `HarnessError` if it has a broken one, or one that takes more than `patience` seconds over a question.
    """
    unmasked = {name: value for name, value in environment.items() if name != masks.MASK}

    def ask(question: Callable[[], Any], order: str, **variables: str) -> Any:
        try:
            return throwaway.ask(question, {**unmasked, masks.ORDER: order, **variables}, patience)
        except throwaway.NoAnswerError as error:
            raise HarnessError(f"The NVIDIA driver did not list its GPUs: {error}.") from None

    answer = ask(_list_cards_and_order, _DEFAULT_ORDER)
    if answer is None:
        return None
    cards = tuple(InstalledCard(**card) for card in answer["cards"])
    full_uuid = {bare_uuid(card.uuid): card.uuid for card in cards}

    def as_nvml_spells(uuids: list[str]) -> tuple[str, ...]:
        return tuple(full_uuid.get(uuid, f"GPU-{uuid}") for uuid in uuids)

    def one_by_one(order: str) -> list[str]:
        """Asks what each integer names, for a driver that will not show all its devices to one process."""
        numbered: list[str] = []
        for number in range(len(cards)):
            seen = ask(_what_does_cuda_see, order, **{masks.MASK: str(number)})
            if not seen:
                break
            numbered.append(seen[0])
        return numbered

    fastest_first = by_bus = answer["order"]
    if len(cards) > 1 and _shows_one_instance(answer["driver"]) and any(masks.is_mig(card.uuid) for card in cards):
        fastest_first, by_bus = one_by_one(_DEFAULT_ORDER), one_by_one(PCI_ORDER)
    elif len(fastest_first) > 1:
        by_bus = ask(_list_cards_and_order, PCI_ORDER)["order"]
    return Inventory(
        answer["driver"], cards, as_nvml_spells(fastest_first), as_nvml_spells(by_bus), tuple(answer["faults"])
    )


def bare_uuid(uuid: str) -> str:
    """Returns NVML's UUID as CUDA spells it, without `GPU-` or `MIG-`."""
    return uuid[4:] if masks.is_by_uuid(uuid) else uuid


def _shows_one_instance(driver: str) -> bool:
    """Whether this driver shows a process only one MIG instance, and no card beside it."""
    major = driver.partition(".")[0]
    return major.isdigit() and int(major) < _FIRST_DRIVER_WITH_MANY_INSTANCES


def _list_cards_and_order() -> dict[str, Any] | None:
    """Runs in a throwaway process. Returns NVML's cards and CUDA's order, or None if there is no driver."""
    from placement_checks.gpu import libcuda, nvml

    try:
        driver = nvml.start()
        gpus, faults = nvml.gpus()
        cards = [{field.name: getattr(gpu, field.name) for field in dataclasses.fields(InstalledCard)} for gpu in gpus]
        return {"driver": driver, "cards": cards, "faults": faults, "order": libcuda.start_and_list() if gpus else []}
    except nvml.NvmlError as error:
        if error.means_no_driver:
            return None
        raise
    except OSError as error:
        raise HarnessError(f"NVML lists GPUs, but CUDA does not start: {error}") from error


def _what_does_cuda_see() -> list[str]:
    """Runs in a throwaway process. Returns the devices that its mask leaves visible."""
    from placement_checks.gpu import libcuda

    try:
        return libcuda.start_and_list()
    except OSError:  # the mask names nothing
        return []
