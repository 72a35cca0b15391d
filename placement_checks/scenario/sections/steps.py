"""Reads `steps:`, the order in which the actors and placement groups of a scenario come and go.

A `Step` is what the user wrote. The `StepTimeline` plays the steps through without Ray, refuses those that are
impossible, and turns each into a `Move` that says exactly which actors it affects. The workload that runs the actors,
its planning, its bug reports and `hunt` all follow those moves.
"""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple, get_args

from pydantic import BeforeValidator, Field, WithJsonSchema

from placement_checks.scenario.reading.problems import KeyPath, Problem, suggestion
from placement_checks.scenario.sections.actors import ActorSpec, TaskSpec, WorkSpec
from placement_checks.scenario.sections.groups import GroupSpec, aim_problems
from placement_checks.scenario.values.scalars import Boolean, Duration, read_name
from placement_checks.scenario.values.section import Section, Surroundings

Verb = Literal["create", "start", "kill", "restart", "remove", "tasks", "sleep"]
VERBS: tuple[Verb, ...] = get_args(Verb)
_ONE_ACTOR = re.compile(r"(.+)\[(\d{1,9})\]")


def _read_names(value: object) -> tuple[str, ...]:
    names = tuple(map(read_name, value if isinstance(value, list | tuple) else [value]))
    if not names:
        raise ValueError("names nothing")
    return names


_Names = Annotated[
    tuple[str, ...],
    BeforeValidator(_read_names),
    WithJsonSchema({"anyOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}, "minItems": 1}]}),
]


class Step(Section):
    """One thing that happens. It has one of the keys other than `wait`."""

    create: _Names | None = Field(default=None, description="Placement groups to create.")
    start: _Names | None = Field(default=None, description="Actors to start: all of a name, or one as `name[0]`.")
    kill: _Names | None = Field(default=None, description="Actors to end with `ray.kill`.")
    restart: _Names | None = Field(default=None, description="Actors to kill, and to have Ray restart.")
    remove: _Names | None = Field(default=None, description="Placement groups to remove, which ends their actors.")
    tasks: TaskSpec | None = Field(default=None, description="Tasks to run.")
    sleep: Duration | None = Field(default=None, description="A time to let pass, such as `0.5s`.")
    wait: Boolean = Field(default=True, description="Whether the next step waits for this one and all before it.")

    @property
    def verb(self) -> Verb:
        return next(verb for verb in VERBS if getattr(self, verb) is not None)

    @classmethod
    def prepare(cls, given: dict[str, Any], around: Surroundings) -> Iterator[Problem]:
        verbs = [key for key in given if key in VERBS]
        if len(verbs) > 1:
            yield Problem((verbs[1],), f"a step does one thing; give {verbs[1]!r} a step of its own", at_key=True)
        elif not verbs:
            yield Problem((), f"a step needs one of {', '.join(VERBS)}")
        elif "wait" in given and verbs[0] in ("restart", "sleep"):
            yield Problem(("wait",), f"{verbs[0]!r} takes no 'wait'", at_key=True)


class NumberedActor(NamedTuple):
    """One of the `count` actors that an entry of `actors` stands for, numbered from 0."""

    name: str
    number: int


@dataclass(frozen=True)
class Move:
    """A step with its names resolved to the actors and groups that it affects."""

    step: int | None
    """Its index in `steps`. None for what is there from the beginning."""
    verb: Verb
    actors: tuple[NumberedActor, ...] = ()
    """The actors that it starts, kills or restarts or, for `remove`, that end with the groups."""
    groups: tuple[str, ...] = ()
    tasks: TaskSpec | None = None
    seconds: float = 0
    wait: bool = True


class StepTimeline:
    """All that is to happen in a scenario of actors, as `moves` in order.

    `Scenario.timeline` makes one. The constructor plays all the steps through, and keeps track of which actors are up
    and which groups exist. The moves are sound only if `problems` is empty, as it is for a scenario that has loaded.

    Thousands of steps may each name thousands of actors, so those of one name are handled as a set of numbers.
    """

    def __init__(self, actors: Mapping[str, ActorSpec], groups: Mapping[str, GroupSpec], steps: Sequence[Step]) -> None:
        self.actors, self.groups = actors, groups
        self.problems: list[Problem] = []
        self.moves: list[Move] = []
        self._everyone: dict[str, tuple[NumberedActor, ...]] = {}
        self._up: dict[str, set[int]] = {name: set() for name in actors}
        self._existing: set[str] = set()
        self._restarts: dict[str, Counter[int]] = {name: Counter() for name in actors}
        """How often each actor has been restarted since its start. Counted only where `max_restarts` sets a limit."""
        for name, spec in actors.items():
            self._check_aim(spec, ("actors", name))
            if steps and spec.pin:
                self._refuse(
                    ("actors", name, "pin"), "a pin lasts for the whole run, so it cannot stand beside 'steps'"
                )
        self._add_opening_moves(steps)
        for number, step in enumerate(steps):
            self._add_move(number, step)

    @property
    def restarted(self) -> set[str]:
        """The names of the actors that some step restarts."""
        return {actor.name for move in self.moves if move.verb == "restart" for actor in move.actors}

    def label(self, actor: NumberedActor) -> str:
        """Returns what reports call the actor: `name`, or `name[2]` if there are several."""
        return actor.name if self.actors[actor.name].count == 1 else f"{actor.name}[{actor.number}]"

    def named(self, text: str) -> list[NumberedActor]:
        """Returns the actors that a step means by `name` or `name[2]`, which are none if that is unknown."""
        name, numbers = self._meant_by(text)
        return [NumberedActor(name, number) for number in numbers]

    def _meant_by(self, text: str) -> tuple[str, range]:
        if text in self.actors:
            return text, range(self.actors[text].count)
        match = _ONE_ACTOR.fullmatch(text)
        if match and match[1] in self.actors and int(match[2]) < self.actors[match[1]].count:
            return match[1], range(int(match[2]), int(match[2]) + 1)
        return text, range(0)

    def _numbered(self, name: str, numbers: Collection[int]) -> tuple[NumberedActor, ...]:
        """Returns these actors of one name, in order. The moves that take all of a name share one tuple."""
        if name not in self._everyone:
            self._everyone[name] = tuple(self.named(name))
        everyone = self._everyone[name]
        return everyone if len(numbers) == len(everyone) else tuple(everyone[number] for number in sorted(numbers))

    def _add_opening_moves(self, steps: Sequence[Step]) -> None:
        """Creates the groups and starts the actors that are there before the first step."""
        late_groups, late_actors = self._late_arrivals(steps)
        groups = tuple(name for name in self.groups if name not in late_groups)
        if groups:
            self._existing.update(groups)
            self.moves.append(Move(None, "create", groups=groups))
        actors = tuple(actor for name in self.actors for actor in self.named(name) if actor not in late_actors)
        if actors:
            self.moves.append(Move(None, "start", actors))
        for actor in actors:
            self._up[actor.name].add(actor.number)
        for name, spec in self.actors.items():
            if self._up[name] and spec.group in late_groups:
                cause = f"a step creates {spec.group!r}, so a later one must start {name!r}"
                self._refuse(("actors", name, "group"), cause)

    def _late_arrivals(self, steps: Sequence[Step]) -> tuple[set[str], set[NumberedActor]]:
        """Returns the groups and the actors that are created or started by the first step that names them."""
        group_verbs: dict[str, Verb] = {}
        text_verbs: dict[str, Verb] = {}
        for step in steps:
            for name in step.create or step.remove or ():
                group_verbs.setdefault(name, step.verb)
            for text in step.start or step.kill or step.restart or ():
                text_verbs.setdefault(text, step.verb)
        # Both `name` and `name[2]` can mean one actor. In reverse order, the earlier mention has the last word.
        actor_verbs = {actor: verb for text, verb in reversed(text_verbs.items()) for actor in self.named(text)}
        return (
            {name for name, verb in group_verbs.items() if verb == "create"},
            {actor for actor, verb in actor_verbs.items() if verb == "start"},
        )

    def _add_move(self, number: int, step: Step) -> None:
        verb, path = step.verb, ("steps", number, step.verb)
        of_each_name: list[tuple[NumberedActor, ...]] = []
        groups: list[str] = []
        if verb in ("create", "remove"):
            groups = [name for name in getattr(step, verb) if self._change_group(name, verb, path)]
            if verb == "remove":
                of_each_name = [self._end_all(name) for name, spec in self.actors.items() if spec.group in groups]
        elif verb in ("start", "kill", "restart"):
            of_each_name = [self._change_actors(text, verb, path) for text in getattr(step, verb)]
        elif step.tasks:
            self._check_aim(step.tasks, path)
            self._need_group(step.tasks, (*path, "group"))
        wait = step.wait and verb != "sleep"
        actors = of_each_name[0] if len(of_each_name) == 1 else tuple(itertools.chain(*of_each_name))
        self.moves.append(Move(number, verb, actors, tuple(groups), step.tasks, step.sleep or 0, wait))

    def _change_group(self, name: str, verb: Verb, path: KeyPath) -> bool:
        """Creates or removes a group, and returns whether that was possible."""
        unknown = next(aim_problems(name, None, self.groups), None)
        if unknown:
            self._refuse(path, unknown.cause)
        elif (name in self._existing) == (verb == "create"):
            self._refuse(path, f"{name!r} {'exists already' if verb == 'create' else 'does not exist'} at this step")
        else:
            self._existing ^= {name}  # adds it if it is absent, and else removes it
            return True
        return False

    def _end_all(self, name: str) -> tuple[NumberedActor, ...]:
        ended, self._up[name] = self._up[name], set()
        return self._numbered(name, ended)

    def _change_actors(self, text: str, verb: Verb, path: KeyPath) -> tuple[NumberedActor, ...]:
        """Starts, kills or restarts the actors that `text` means, and returns them.

        A name stands for those of its actors to which the verb can apply, and needs at least one.
        """
        name, meant = self._meant_by(text)
        if not meant:
            self._refuse(path, self._unknown_actor_cause(text))
            return ()
        spec, up, restarts = self.actors[name], self._up[name], self._restarts[name]
        numbers = set(meant) - up if verb == "start" else up.intersection(meant)
        if not numbers:
            self._refuse(path, f"{text!r} {'is running already' if verb == 'start' else 'is not running'} at this step")
        elif verb == "start":
            self._need_group(spec, path)
            up |= numbers
            for number in restarts.keys() & numbers if restarts else ():
                restarts.pop(number)
        elif verb == "kill":
            up -= numbers
        elif spec.max_restarts is not None and spec.max_restarts >= 0:
            restarts.update(numbers)
            if spec.max_restarts < max(restarts[number] for number in numbers):
                self._refuse(path, f"this is more restarts of {text!r} than its max_restarts of {spec.max_restarts}")
        return self._numbered(name, numbers)

    def _unknown_actor_cause(self, text: str) -> str:
        match = _ONE_ACTOR.fullmatch(text)
        if match and match[1] in self.actors:
            return f"there is no actor {text!r}; the last is '{match[1]}[{self.actors[match[1]].count - 1}]'"
        if text in self.groups:
            return f"{text!r} is a placement group, which a step can create or remove"
        return f"there is no actor {text!r}; {suggestion(text, self.actors, noun='names')}"

    def _check_aim(self, spec: WorkSpec, path: KeyPath) -> None:
        self.problems += (problem.under(*path) for problem in aim_problems(spec.group, spec.bundle_index, self.groups))

    def _need_group(self, spec: WorkSpec, path: KeyPath) -> None:
        if spec.group in self.groups and spec.group not in self._existing:
            self._refuse(path, f"the placement group {spec.group!r} does not exist at this step")

    def _refuse(self, path: KeyPath, cause: str) -> None:
        self.problems.append(Problem(path, cause))
