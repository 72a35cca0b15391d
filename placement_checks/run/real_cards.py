"""Which of a machine's cards a scenario gets: those that it asks for, inside the caller's own mask."""

from collections.abc import Mapping, Sequence

from placement_checks import cards
from placement_checks.observe.inventory import Card, Inventory
from placement_checks.scenario import CardRequest, Scenario

MASK = "CUDA_VISIBLE_DEVICES"
ORDER = "CUDA_DEVICE_ORDER"
_USABLE_PART = 0.9  # NVML reports up to a tenth less than a card's nominal size


class RealCards:
    def __init__(self, scenario: Scenario, inventory: Inventory, caller: Mapping[str, str]) -> None:
        self.inventory = inventory
        self._scenario = scenario
        self._caller = caller
        self._environment = {**caller, **scenario.env}
        self._cards = {card.uuid: card for card in inventory.cards}
        self.allowed = [uuid for uuid in inventory.visible(caller.get(MASK), caller.get(ORDER)) if uuid in self._cards]

    def shortfall(self) -> str | None:
        """Why the machine does not meet the scenario, if it does not."""
        if self._choose(self.allowed) is None:
            wanted = ", ".join(filter(None, (request.model for request in self._scenario.gpus)))
            had = ", ".join(self._cards[uuid].name for uuid in self.allowed) or "none"
            return f"it needs {len(self._scenario.gpus)} GPUs{f' ({wanted})' if wanted else ''}, and may use {had}"
        if self._reached() - set(self.allowed):
            return f"its own masks would reach a card outside the caller's {MASK}"
        return None

    def to_lease(self, free: Sequence[str]) -> Sequence[str] | None:
        if self._scenario.exclusive:
            return free if len(free) == len(self.allowed) else None
        return self._choose(free)

    def given(self, leased: Sequence[str]) -> tuple[tuple[str, ...], dict[str, str]]:
        """The cards that the run may touch, and the environment that confines Ray to its own."""
        chosen = self._choose(leased) or []
        offered = tuple(dict.fromkeys([*chosen, *sorted(self._reached())]))
        environment = dict(self._environment)
        if MASK not in self._scenario.env:
            environment.pop(MASK, None)
            # Ray refuses to have more GPUs than its mask has items.
            if self._scenario.ray_gpus is None and set(chosen) != set(self.inventory.by_bus):
                environment[MASK] = self._mask(chosen)
        return offered, environment

    def _mask(self, uuids: Sequence[str]) -> str:
        order = self.inventory.cuda_order(self._environment.get(ORDER))
        by_uuid = self._caller.get(MASK, "").startswith(("GPU-", "MIG-")) or any(u.startswith("MIG-") for u in uuids)
        return ",".join(uuid if by_uuid else str(order.index(uuid)) for uuid in sorted(uuids, key=order.index))

    def _reached(self) -> set[str]:
        """The cards that masks written in the scenario name."""
        scenario = self._scenario
        runtime_envs = [scenario.runtime_env, *(actor.runtime_env or {} for actor in (scenario.actors or {}).values())]
        reached = set(self.inventory.by_bus) if scenario.ray_gpus is not None else set()
        for variables in (scenario.env, *(runtime_env.get("env_vars", {}) for runtime_env in runtime_envs)):
            if MASK in variables:
                reached.update(
                    self.inventory.visible(variables[MASK], variables.get(ORDER, self._environment.get(ORDER)))
                )
        return reached

    def _choose(self, free: Sequence[str]) -> list[str] | None:
        """A card for each request, moving earlier requests to other cards where that makes room."""
        requests = self._scenario.gpus
        taken_by: dict[str, int] = {}

        def place(request: int, tried: set[str]) -> bool:
            for uuid in sorted(free, key=taken_by.__contains__):
                if uuid not in tried and _meets(self._cards[uuid], requests[request]):
                    tried.add(uuid)
                    if uuid not in taken_by or place(taken_by[uuid], tried):
                        taken_by[uuid] = request
                        return True
            return False

        return list(taken_by) if all(place(request, set()) for request in range(len(requests))) else None


def _meets(card: Card, request: CardRequest) -> bool:
    """A size describes the card, and is no minimum: a share of a larger card is another scenario."""
    if request.model and not cards.model_matches(request.model, card.name):
        return False
    return not request.memory or _USABLE_PART <= (card.memory or 0) / request.memory <= 1 / _USABLE_PART
