"""`pin` puts an actor on a chosen card, so that Ray counts it there. Users call it, and so do scenarios.

Ray has no option for that, and to set the mask by hand would use one card while Ray counts another. So `pin` reserves,
asks where the reservation landed, and holds on to the misses until one lands on the card.
"""

import functools
import os
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from placement_checks.errors import HarnessError, UsageError
from placement_checks.gpu import cards, inventory, masks
from placement_checks.gpu.inventory import InstalledCard
from placement_checks.observe.journal.work_events import GroupGivenBack
from placement_checks.observe.probe import probe


@dataclass(frozen=True)
class Pin:
    """A reservation on one card, for one actor. As a context manager it releases itself."""

    uuid: str
    options: dict[str, Any]
    """The options that put an actor on the card, as in `Actor.options(**pin.options)`."""
    group: Any = field(repr=False)

    def release(self) -> None:
        """Give the reservation back, which ends an actor that is still in it."""
        _remove(self.group)

    def __enter__(self) -> "Pin":
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


def pin(
    *,
    uuid: str | None = None,
    model: str | None = None,
    index: int | None = None,
    num_gpus: float = 1,
    resources: Mapping[str, float] | None = None,
    timeout: float = 60,
) -> Pin:
    """Reserve `num_gpus` of the card with this UUID, model or NVML index. Ray must be running.

    `resources` are reserved beside it, under Ray's names, such as `{"CPU": 2}`. Raises `UsageError` if there is no
    such card, or if it has no room within `timeout` seconds. Meanwhile other cards' free shares are held too.
    """
    import ray

    selectors = {"uuid": uuid, "model": model, "index": index}
    given = {name: value for name, value in selectors.items() if value not in (None, "")}
    if len(given) != 1:
        raise UsageError("pin() needs exactly one of uuid, model and index")
    if not 0 < num_gpus <= 1:
        raise UsageError(f"pin() reserves a part of one card, so num_gpus must be in (0, 1], not {num_gpus}")
    if not ray.is_initialized():  # Ray would start a cluster of its own accord
        raise UsageError("pin() needs a running Ray; call ray.init() first")

    search = _Search(*given.popitem(), time.monotonic() + timeout)
    others = {resource: amount for resource, amount in (resources or {}).items() if amount and resource != "GPU"}
    try:
        group, card = search.reserve({"GPU": num_gpus})
        if others:  # only now, since misses that held CPUs could leave none for the hit
            search.held.remove(group)
            _give_back(group)
            group, card = search.reserve({"GPU": num_gpus, **others})
        search.held.remove(group)
    finally:
        for miss in search.held:
            _give_back(miss)
    options = {"num_gpus": num_gpus, "num_cpus": others.pop("CPU", 0), "scheduling_strategy": _inside(group)}
    if "memory" in others:
        options["memory"] = others.pop("memory")
    return Pin(card.uuid, {**options, "resources": others}, group)


class _Search:
    """The search of one call of `pin` for the card whose `key` has this `value`. `pin` gives back what it `held`."""

    def __init__(self, key: str, value: object, deadline: float) -> None:
        self._is_wanted = functools.partial(cards.selects, {key: value})
        self._wanted = f"{key} {value!r}"
        self._deadline = deadline
        self._missed: dict[str, InstalledCard] = {}
        """By UUID, the other cards on which a reservation has landed."""
        self.held: list[Any] = []
        """The placement groups that have been made and not given back."""

    def reserve(self, bundle: dict[str, float]) -> tuple[Any, InstalledCard]:
        """Reserves the bundle again and again until it lands on the card. Returns that group, and the card."""
        import ray

        # `max_calls=0` lets one worker answer every time; it never starts CUDA.
        ask = ray.remote(num_cpus=0, num_gpus=bundle["GPU"], max_calls=0)(_where_am_i)
        gpus_by_node = list(filter(None, (node["Resources"].get("GPU") for node in ray.nodes() if node["Alive"])))
        while len(self._missed) < sum(gpus_by_node):
            group = ray.util.placement_group([bundle])
            self.held.append(group)
            answer = ask.options(scheduling_strategy=_inside(group)).remote()
            if not ray.wait([answer], timeout=max(0, self._deadline - time.monotonic()))[0]:
                ray.cancel(answer)
                raise UsageError(f"Ray found no room for {bundle} on a card with {self._wanted} in time")
            assigned, on_node = ray.get(answer)
            if assigned and self._is_wanted(assigned[0]):
                return group, assigned[0]
            if len(gpus_by_node) == 1 and not any(map(self._is_wanted, on_node)):
                raise UsageError(f"No card has {self._wanted}; the node has {_listed(on_node)}")
            self._missed |= {card.uuid: card for card in assigned}
        raise UsageError(f"No card that Ray was given has {self._wanted}; it has {_listed(self._missed.values())}")


def _listed(some_cards: Iterable[InstalledCard]) -> str:
    return ", ".join(f"{card.index}: {card.name}" for card in some_cards) or "none"


def _where_am_i() -> tuple[list[InstalledCard], tuple[InstalledCard, ...]]:
    """A task that returns the cards which Ray has assigned to it, and all of its node's. It does not start CUDA."""
    import ray

    installed, order = _node_inventory(), os.environ.get(masks.ORDER)
    uuids = [uuid for ray_id in ray.get_gpu_ids() for uuid in installed.visible(str(ray_id), order)]
    return [card for card in installed.cards if card.uuid in uuids], installed.cards


@functools.cache
def _node_inventory() -> inventory.Inventory:
    installed = inventory.take(os.environ)
    if installed is None:
        raise HarnessError("This node has no NVIDIA driver.")
    return installed


def _inside(group: Any) -> Any:
    from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

    return PlacementGroupSchedulingStrategy(group, placement_group_bundle_index=0)


def _give_back(group: Any) -> None:
    """Removes a group that was only tried."""
    if probe.current:  # so that it is not taken for a reservation that nothing used
        probe.current.journal.write(GroupGivenBack(group=group.id.hex()))
    _remove(group)


def _remove(group: Any) -> None:
    import ray

    ray.util.remove_placement_group(group)
