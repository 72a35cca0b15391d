"""Chooses which of a machine's real cards a scenario gets: those that it asks for, inside the caller's own mask.

It runs in the harness (the process that the user started), and `sites` uses it. A scenario asks in two ways. Each entry
of its `gpus` is a request for one card. A selector, under `pin` or `on_device`, names cards that some trials or actors
must be on.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from placement_checks.gpu import cards, masks
from placement_checks.gpu.inventory import InstalledCard, Inventory
from placement_checks.gpu.masks import MASK, ORDER
from placement_checks.scenario import CardRequest, Scenario
from placement_checks.scenario.sections.actors import ActorSpec
from placement_checks.scenario.sections.devices import USABLE_PART
from placement_checks.units import format_size


class _Need(NamedTuple):
    """The cards that a selector names, and how many of them its holders can fill."""

    described: str
    uuids: frozenset[str]
    wanted: int

    def served(self, chosen: Iterable[str]) -> int:
        """How many of the wanted cards are among the chosen ones."""
        return min(self.wanted, len(self.uuids.intersection(chosen)))


class RealCards:
    """The choice of cards for one scenario on one machine.

    `sites.claim` first asks for the `shortfall`. If there is none, it has a lease call `to_lease` until enough cards
    are free, and then calls `given` with the leased ones. Cards are named by UUID throughout.
    """

    def __init__(self, scenario: Scenario, inventory: Inventory, caller: Mapping[str, str]) -> None:
        """`caller` is the environment in which the harness was started."""
        self.inventory = inventory
        self._scenario = scenario
        self._caller = caller
        self._environment = {**caller, **scenario.env}
        self._cards = {card.uuid: card for card in inventory.cards}
        self.allowed = [uuid for uuid in inventory.within(caller.get(MASK), caller.get(ORDER)) if uuid in self._cards]
        """The cards inside the caller's mask."""
        self._needs = _needs(scenario, inventory.cards)
        self._ideal = self._best_of(self.allowed)
        """The cards that the scenario would get if the machine were idle."""

    def shortfall(self) -> str | None:
        """Why the machine does not meet the scenario, if it does not."""
        scenario = self._scenario
        if not self.allowed:
            return (
                f"{MASK}={self._caller.get(MASK)!r} leaves no usable GPU" if self._cards else "there is no usable GPU"
            )
        if scenario.only_simulated:
            return scenario.only_simulated
        chosen = self._ideal
        if chosen is None:
            needs = "1 GPU" if len(scenario.devices) == 1 else f"{len(scenario.devices)} GPUs"
            wanted = counted_names(filter(None, map(_wanted, scenario.devices)))
            had = counted_names(_named(self._cards[uuid].name, self._cards[uuid].memory) for uuid in self.allowed)
            return f"it needs {needs}{f' ({wanted})' if wanted else ''}, and may use {had}"
        unmet = [need.described for need in self._needs if not need.served(chosen)]
        if unmet:
            return f"it names a card with {unmet[0]}, and the cards that it may use and that fit its `gpus` have none"
        if self._reached(chosen) - set(self.allowed):
            return f"its own masks would reach a card outside the caller's {MASK}"
        # Written out, the key is how a scenario says that its code sets masks, and those may name any card.
        if scenario.exclusive and "exclusive" in scenario.model_fields_set and set(self._cards) - set(self.allowed):
            return f"it needs the whole machine, which has a card outside the caller's {MASK}"
        return None

    def to_lease(self, free: Sequence[str]) -> Sequence[str] | None:
        """Which of the free cards to lease, or None if they do not suffice. An exclusive scenario takes all."""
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
            mask = self._mask(chosen)
            if mask is not None:
                environment[MASK] = mask
        return offered, environment

    def _mask(self, uuids: Sequence[str]) -> str | None:
        """The mask that confines Ray to these cards, or None where Ray is to see the whole machine."""
        order = self.inventory.within(None, self._environment.get(ORDER))
        by_uuid = masks.is_by_uuid(self._caller.get(MASK, "")) or any(map(masks.is_mig, uuids))
        # Without a mask Ray counts through NVML, which includes cards that are lost, or denied to this process.
        is_whole = set(uuids) == set(order) == set(self._cards) and not self.inventory.faults
        # Ray refuses to have more GPUs than its mask has items.
        if self._scenario.ray_gpus is not None or (is_whole and not by_uuid):
            return None
        return ",".join(uuid if by_uuid else str(order.index(uuid)) for uuid in sorted(uuids, key=order.index))

    def _reached(self, chosen: Sequence[str]) -> set[str]:
        """The cards that masks written in the scenario name, and that Ray's ids name under an order written there."""
        scenario = self._scenario
        reached = set(self.inventory.by_bus) if scenario.ray_gpus is not None else set()
        for variables in (
            scenario.env,
            *(runtime_env.get("env_vars", {}) for runtime_env in scenario.runtime_envs.values()),
        ):
            if MASK in variables or ORDER in variables:
                mask = variables.get(MASK, scenario.env.get(MASK, self._mask(chosen)))
                reached.update(self.inventory.within(mask, variables.get(ORDER, self._environment.get(ORDER))))
        return reached

    def _choose(self, free: Sequence[str]) -> list[str] | None:
        """The best of the free cards, or None if they suit the selectors less well than an idle machine's would.

        No verdict is to rest on which cards happened to be free.
        """
        chosen = self._best_of(free)
        if chosen is None or any(need.served(chosen) < need.served(self._ideal or ()) for need in self._needs):
            return None
        return chosen

    def _best_of(self, free: Sequence[str]) -> list[str] | None:
        """A free card for each request, or None if there are too few.

        First come the cards that the selectors need, one for each selector in turn, and then any.
        """
        requests = self._scenario.devices
        seated: dict[int, str] = {}

        def seat(uuid: str, tried: set[int]) -> bool:
            """Give the card to a request that it meets, moving other cards to other requests if that makes room."""
            for request in sorted(range(len(requests)), key=seated.__contains__):
                if request not in tried and _meets(self._cards[uuid], requests[request]):
                    tried.add(request)
                    if request not in seated or seat(seated[request], tried):
                        seated[request] = uuid
                        return True
            return False

        def add_one(candidates: Iterable[str]) -> bool:
            return len(seated) < len(requests) and any(
                seat(uuid, set()) for uuid in candidates if uuid not in seated.values()
            )

        for turn in range(max((need.wanted for need in self._needs), default=0)):
            for need in self._needs:
                if need.served(seated.values()) <= turn < need.wanted:
                    add_one(uuid for uuid in free if uuid in need.uuids)
        while add_one(free):
            pass
        return list(seated.values()) if len(seated) == len(requests) else None


def _needs(scenario: Scenario, machine: Sequence[InstalledCard]) -> list[_Need]:
    """What `pin` and `on_device` ask for, the narrowest first."""
    actors = scenario.actors or {}
    pins = [(name, actor.pin) for name, actor in actors.items() if actor.pin]
    shares: dict[tuple[tuple[str, Any], ...], dict[str, float]] = defaultdict(dict)
    for name, selector in [*pins, *(scenario.expect.written().get("on_device") or {}).items()]:
        shares[tuple(selector.written().items())][name] = _cards_for(actors[name]) if name in actors else math.inf
    needs = [
        _Need(
            described=", ".join(f"{key} {value}" for key, value in selector),
            uuids=frozenset(card.uuid for card in machine if cards.selects(dict(selector), card)),
            wanted=max(1, math.ceil(min(len(scenario.devices), round(sum(by_name.values()), 4)))),
        )
        for selector, by_name in shares.items()
    ]
    return sorted(needs, key=lambda need: len(need.uuids))


def _cards_for(actors: ActorSpec) -> float:
    """How many cards these actors fill. A fraction that does not divide a card wastes the rest of it."""
    share = actors.num_gpus or 0
    return actors.count * (1 / math.floor(round(1 / share, 4)) if 0 < share < 1 else share)


def _named(model: str | None, memory: int | None) -> str:
    return " of ".join(filter(None, (model, format_size(memory) if memory else None)))


def _wanted(request: CardRequest) -> str:
    """A request in words, which are empty if any card will do."""
    words = [_named(request.model, request.memory), "as MIG" * len(request.mig)]
    if request.compute_mode:
        words.append(f"in {request.compute_mode} mode")
    return " ".join(filter(None, words))


def counted_names(names: Iterable[str]) -> str:
    """The names with their counts, as in "2 x T4, 1 x A10"."""
    return ", ".join(f"{count} x {name}" for name, count in Counter(names).items())


def _meets(card: InstalledCard, request: CardRequest) -> bool:
    """Whether the card is what the request asks for.

    A size describes the card, and is no minimum: a share of a larger card is another scenario.
    """
    if request.model and not cards.model_matches(request.model, card.name):
        return False
    if (request.mig and not masks.is_mig(card.uuid)) or request.compute_mode not in (None, card.compute_mode):
        return False
    return not request.memory or USABLE_PART <= (card.memory or 0) / request.memory <= 1 / USABLE_PART
