"""Makes up scenarios: it fills a small cluster to the brim, and then has work come and go.

Each scenario draws a few features and leaves the others out, which gives more variety than a little of everything.
An actor costs a new Python process and a task does not, so most placements are tasks in the room that actors leave.
"""

import random
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from placement_checks.hunt.occupancy import Occupancy, PlannedReservation, Reservation
from placement_checks.plan.packing import WHOLE
from placement_checks.scenario.documents import Document
from placement_checks.scenario.sections.actors import HOLD_CONTEXT
from placement_checks.scenario.sections.steps import NumberedActor

_MACHINES = ([2], [4], [4], *[[2, 2]] * 5, [1, 2], [2, 1], [3, 1], [2, 3], [3, 2], [4, 2], [2, 2, 2])
"""The cards of each node."""
_FRACTIONS = (1000, 2000, 2500, 2500, 3000, 3333, 4000, 4000, 5000, 5000, 6000, 6000, 7000, 7500, 8000, 9000)
_GROUP_STRATEGIES = ("PACK", "PACK", "SPREAD", "STRICT_PACK", "STRICT_SPREAD")
_FEWEST_STARTS, _MOST_STARTS = 6, 16
"""Of actors in one scenario, restarts included. A hunt begins with few, as a plain fault needs no more."""
_MOST_ROUNDS = 8
_MOST_TASKS_AT_ONCE = 4
"""Each needs a worker."""


def generate(seed: int, number: int) -> Document:
    """The same seed and number always give the same scenario."""
    starts = min(_FEWEST_STARTS + number // 2, _MOST_STARTS)
    attempts = (_Generator(random.Random(f"{seed}/{number}/{attempt}"), starts).scenario() for attempt in range(1000))
    return next(document for document in attempts if document["actors"])


class _Generator:
    def __init__(self, chance: random.Random, starts: int) -> None:
        self._chance = chance
        self._up = Occupancy(chance.choice(_MACHINES))
        self._actors: dict[str, dict[str, Any]] = {}
        self._groups: dict[str, dict[str, Any]] = {}
        self._steps: list[dict[str, Any]] = []
        self._starts = self._starts_left = starts
        self._newcomers: list[Hashable] = []
        """What has been asked for since the last step that waited."""
        self._shares: Sequence[int] = ()
        self._places = chance.choice([["outside"], ["outside"], ["inside"], *[["outside", "inside"]] * 4])
        self._strategies = chance.choice([["DEFAULT"], ["DEFAULT"], ["DEFAULT"], ["SPREAD"], ["DEFAULT", "SPREAD"]])
        self._aims = chance.choice([["each"], ["each", "index"], ["each"], ["any"], ["each", "index", "any"]])
        self._haste = chance.choice([0, 0, 0.4, 0.8])
        """How often a step is not waited for."""
        self._restarts = self._maybe(0.3)
        self._fractions = _FRACTIONS if self._maybe(0.93) else ()
        self._uses_cpus = self._maybe(0.7)

    def scenario(self) -> Document:
        for turn in range(self._maybe(0.3), _MOST_ROUNDS):
            if not self._up.actors:
                self._shares = self._draw_shares()
            if self._places[turn % len(self._places)] == "inside":
                self._create_groups()
                self._run_tasks()
            self._fill()
            if self._starts_left <= 0:
                break
            self._churn()
        self._kill(self._some(self._up.actors, 0.5))
        self._run_tasks()
        nodes = self._up.nodes
        document = {
            **({"nodes": [{"gpus": cards} for cards in nodes]} if len(nodes) > 1 else {"gpus": nodes[0]}),
            **({"placement_groups": self._groups} if self._groups else {}),
            "actors": self._actors,
            "steps": self._steps,
        }
        # A bundle that stays empty, or an actor that is killed as it starts, is no fault of Ray's.
        return {**document, "expect": {"reserved_gpus_used": False}} if self._groups or self._haste else document

    def _draw_shares(self) -> list[int]:
        """Of a small share, it would take too many actors to fill the cluster."""
        if not self._fractions:
            return [WHOLE, 2 * WHOLE]
        least = min(sum(self._up.nodes) * WHOLE * 2 // (3 * self._starts), WHOLE // 2)
        shares = self._chance.sample([it for it in _FRACTIONS if it >= least], self._chance.choice([1, 1, 2, 2, 3]))
        return shares + self._chance.choice([[], [], [], [WHOLE], [WHOLE, 2 * WHOLE]])

    def _create_groups(self) -> None:
        for _ in range(self._chance.choice([1, 1, 2]) if not self._up.groups else 0):
            sizes = self._chance.choice([[WHOLE], [WHOLE], [WHOLE, 2 * WHOLE], self._shares, [WHOLE, *self._shares]])
            strategy = self._chance.choice(_GROUP_STRATEGIES)
            bundles: tuple[int, ...] = ()
            for size in self._chance.choices(sizes, k=self._chance.choice([2, 2, 3, 4, 6])):
                bundles += (size,) if self._up.has_room_for_group(Reservation((*bundles, size), strategy)) else ()
            name = f"g{len(self._groups) + 1}"
            self._up.groups[name] = Reservation(bundles, strategy)
            if not (bundles and self._up.admits(self._newcomers)):
                del self._up.groups[name]
                continue
            self._groups[name] = {"bundles": [{"GPU": _gpus(size)} for size in bundles]}
            self._groups[name] |= {} if strategy == "PACK" else {"strategy": strategy}
            self._newcomers.append(name)
            self._step({"create": name})

    def _fill(self) -> None:
        """A few actors at a time, until nothing more is sure to fit or the round has had its part of the starts."""
        wanted = [(share, group) for share in self._shares for group in self._targets()]
        for_later = self._starts_left - max(self._starts // 2, sum(self._up.nodes))
        while wanted and (most := self._starts_left - max(for_later, 0)) > 0:
            share, group = chosen = self._chance.choice(wanted)
            if self._start(share, group, min(most, self._chance.choice([1, 2, 2, 3, 4]))):
                self._run_tasks()
            else:
                wanted.remove(chosen)

    def _start(self, share: int, group: str | None, most: int) -> bool:
        name, options = f"a{len(self._actors) + 1}", self._options(share, group)
        count = 0
        while count < most:
            actor = NumberedActor(name, count)
            self._up.actors[actor] = self._claim(share, options, count)
            if not self._up.admits([*self._newcomers, actor]):
                del self._up.actors[actor]
                break
            self._newcomers.append(actor)
            count += 1
        if count:
            self._starts_left -= count
            self._actors[name] = {**options, **({"count": count} if count > 1 else {})}
            self._step({"start": name})
        return count > 0

    def _churn(self) -> None:
        chosen = self._some(self._up.actors, 0.3)[:2] if self._restarts else []
        if chosen and self._up.admits(chosen):
            self._starts_left -= len(chosen)
            self._step({"restart": self._labels(chosen)}, may_hurry=False)
        is_clean_sweep = self._maybe(0.6)
        for name in self._some(self._up.groups, 1 if is_clean_sweep else 0.3):
            del self._up.groups[name]
            self._up.actors = {key: it for key, it in self._up.actors.items() if it.group != name}
            self._step({"remove": name})
        self._kill(self._some(self._up.actors, 1 if is_clean_sweep else 0.5))
        self._run_tasks()

    def _kill(self, actors: Sequence[Any]) -> None:
        if actors:
            self._up.actors = {key: it for key, it in self._up.actors.items() if key not in actors}
            self._step({"kill": self._labels(actors)})

    def _run_tasks(self) -> None:
        """Some of the largest fraction that is sure of room, and some of any share that is.

        They are waited for, as later actors may take that room.
        """
        for group in self._some(self._targets(), 0.9):
            options, count = self._options(WHOLE, group), self._chance.randint(4, 9)
            sure = [
                share
                for share in sorted({*self._fractions, *self._shares, WHOLE})
                if all(self._up.has_room(it) for it in {self._claim(share, options, it) for it in range(count)})
            ]
            tightest = [share for share in sure if share < WHOLE][-1:]
            for share in dict.fromkeys(self._chance.sample(sure, min(1, len(sure))) + tightest):
                is_roomy = self._up.free(group) // share > _MOST_TASKS_AT_ONCE
                tasks = {**options, "num_gpus": _gpus(share), "count": min(count, 3) if is_roomy else count}
                self._step({"tasks": {**tasks, "max_calls": 0}}, may_hurry=False)

    def _targets(self) -> list[str | None]:
        return [*self._up.groups, *([None] if "outside" in self._places or not self._up.groups else [])]

    def _options(self, share: int, group: str | None) -> dict[str, Any]:
        options: dict[str, Any] = {"num_gpus": _gpus(share)}
        if group is None:
            options |= {} if self._uses_cpus else {"num_cpus": 0}
            options |= {"scheduling_strategy": "SPREAD"} if self._chance.choice(self._strategies) == "SPREAD" else {}
        else:
            index = self._chance.randrange(len(self._up.groups[group].bundles))
            aim = self._chance.choice(self._aims)
            options |= (
                {"group": group} if aim == "any" else {"group": group, "bundle": index if aim == "index" else aim}
            )
        return {**options, "run": HOLD_CONTEXT.name}

    def _claim(self, share: int, options: dict[str, Any], number: int) -> PlannedReservation:
        group, index = options.get("group"), options.get("bundle")
        return PlannedReservation(
            share, group, number % len(self._up.groups[str(group)].bundles) if index == "each" else index
        )

    def _step(self, step: dict[str, Any], may_hurry: bool = True) -> None:
        if may_hurry and self._maybe(self._haste):
            self._steps.append({**step, "wait": False})
            if self._maybe(0.3):
                self._steps.append({"sleep": self._chance.choice([0.02, 0.1, 0.5])})
        else:
            self._steps.append(step)
            self._newcomers = []

    def _labels(self, actors: Sequence[NumberedActor]) -> list[str]:
        """A name alone where all that are up of it are meant."""
        left = {it.name for it in self._up.actors if isinstance(it, NumberedActor) and it not in actors}
        return list(dict.fromkeys(f"{it.name}[{it.number}]" if it.name in left else it.name for it in actors))

    def _some(self, items: Iterable[Any], share: float) -> list[Any]:
        return [item for item in items if self._maybe(share)]

    def _maybe(self, probability: float) -> bool:
        return self._chance.random() < probability


def _gpus(units: int) -> float:
    return units // WHOLE if units % WHOLE == 0 else units / WHOLE
