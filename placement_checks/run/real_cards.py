"""Which of a machine's cards a scenario gets: those that it asks for, inside the caller's own mask."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from placement_checks import cards
from placement_checks.masks import MASK, ORDER
from placement_checks.observe.inventory import Card, Inventory
from placement_checks.scenario import CardRequest, Scenario
from placement_checks.units import format_size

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
        scenario = self._scenario
        if not self.allowed:
            return (
                f"{MASK}={self._caller.get(MASK)!r} leaves no usable GPU" if self._cards else "there is no usable GPU"
            )
        chosen = self._choose(self.allowed)
        if chosen is None:
            needs = f"{len(scenario.gpus)} GPU{'s' * (len(scenario.gpus) > 1)}"
            wanted = _listed(filter(None, (_named(request.model, request.memory) for request in scenario.gpus)))
            had = _listed(_named(self._cards[uuid].name, self._cards[uuid].memory) for uuid in self.allowed)
            return f"it needs {needs}{f' ({wanted})' if wanted else ''}, and may use {had}"
        if self._reached(chosen) - set(self.allowed):
            return f"its own masks would reach a card outside the caller's {MASK}"
        # Written out, the key is how a scenario says that its code sets masks, and those may name any card.
        if scenario.exclusive and "exclusive" in scenario.model_fields_set and set(self._cards) - set(self.allowed):
            return f"it needs the whole machine, which has a card outside the caller's {MASK}"
        return None

    def to_lease(self, free: Sequence[str]) -> Sequence[str] | None:
        if self._scenario.exclusive:
            return free if len(free) == len(self.allowed) else None
        return self._choose(free)

    def given(self, leased: Sequence[str]) -> tuple[tuple[str, ...], dict[str, str]]:
        """The cards that the run may touch, and the environment that confines Ray to its own."""
        chosen = self._choose(leased) or []
        offered = tuple(dict.fromkeys([*chosen, *sorted(self._reached(chosen))]))
        environment = dict(self._environment)
        if MASK not in self._scenario.env:
            environment.pop(MASK, None)
            if (mask := self._mask(chosen)) is not None:
                environment[MASK] = mask
        return offered, environment

    def _mask(self, uuids: Sequence[str]) -> str | None:
        """None where Ray is to see the whole machine."""
        order = self.inventory.cuda_order(self._environment.get(ORDER))
        by_uuid = self._caller.get(MASK, "").startswith(("GPU-", "MIG-")) or any(u.startswith("MIG-") for u in uuids)
        # Ray refuses to have more GPUs than its mask has items.
        if self._scenario.ray_gpus is not None or (set(uuids) == set(order) and not by_uuid):
            return None
        return ",".join(uuid if by_uuid else str(order.index(uuid)) for uuid in sorted(uuids, key=order.index))

    def _reached(self, chosen: Sequence[str]) -> set[str]:
        """The cards that masks written in the scenario name, and that Ray's ids name under an order written there."""
        scenario = self._scenario
        runtime_envs = [scenario.runtime_env, *(actor.runtime_env or {} for actor in (scenario.actors or {}).values())]
        reached = set(self.inventory.by_bus) if scenario.ray_gpus is not None else set()
        for variables in (scenario.env, *(runtime_env.get("env_vars", {}) for runtime_env in runtime_envs)):
            if MASK in variables or ORDER in variables:
                mask = variables.get(MASK, scenario.env.get(MASK, self._mask(chosen)))
                reached.update(self.inventory.visible(mask, variables.get(ORDER, self._environment.get(ORDER))))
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


def _named(model: str | None, memory: int | None) -> str:
    return " of ".join(filter(None, (model, format_size(memory) if memory else None)))


def _listed(names: Iterable[str]) -> str:
    return ", ".join(f"{count} x {name}" for name, count in Counter(names).items())


def _meets(card: Card, request: CardRequest) -> bool:
    """A size describes the card, and is no minimum: a share of a larger card is another scenario."""
    if request.model and not cards.model_matches(request.model, card.name):
        return False
    return not request.memory or _USABLE_PART <= (card.memory or 0) / request.memory <= 1 / _USABLE_PART
