"""What the actors, tasks and placement groups of a scenario ask of Ray, step by step."""

import functools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

from placement_checks.plan.model import Demand, Group, Request, Stage
from placement_checks.scenario.sections.actors import WorkSpec
from placement_checks.scenario.sections.groups import GroupSpec
from placement_checks.scenario.sections.steps import Move, NumberedActor, StepHistory

_Spec = TypeVar("_Spec", bound=WorkSpec)
_Aim = tuple[str, int | None]
"""An actor's name, and the bundle that it is aimed at, if any."""
_Work = tuple[str, WorkSpec, int | None, int]
"""A label, what it asks for, the bundle that it is aimed at, and how many there are."""


def settled(spec: _Spec, groups: Mapping[str, GroupSpec]) -> _Spec:
    """With `num_cpus: 0` where its bundles have no CPU."""
    return spec.model_copy(update={"num_cpus": 0}) if spec.lacks_cpus(groups) else spec


def request_of(history: StepHistory, specs: Mapping[str, WorkSpec]) -> Request:
    """`specs` are the actors', settled and with what their classes declare."""
    demands = [_of_group(name, history) for name in history.groups]
    demands += [Demand(name, (spec.bundle,), spec.count) for name, spec in specs.items()]
    if not history.groups and all(move.step is None for move in history.moves):
        return Request(demands, all_at_once=True)
    for move in history.moves:
        if move.tasks:
            demands.append(Demand(_label(move), (settled(move.tasks, history.groups).bundle,), move.tasks.count))
    return Request(demands, all_at_once=True, stages=tuple(_stages(history, specs)))


def _stages(history: StepHistory, specs: Mapping[str, WorkSpec]) -> Iterator[Stage]:
    """What must fit together whenever the run waits. Work not waited for may get its room from a later step."""
    up: Counter[_Aim] = Counter()
    aims_of = functools.partial(_aims_of, history=history, counted={})
    groups: list[str] = []
    submitted: list[Move] = []
    has_grown = False
    for move in history.moves:
        if move.verb in ("create", "start"):
            up += aims_of(move.actors)
            groups += move.groups
            has_grown = True
        elif move.verb in ("kill", "remove"):
            up -= aims_of(move.actors)
            groups = [name for name in groups if name not in move.groups]
            submitted = [it for it in submitted if it.tasks and it.tasks.group not in move.groups]
        submitted += [move] if move.tasks else []
        if (move.wait or move is history.moves[-1]) and (has_grown or submitted):
            actors = [(name, specs[name], index, count) for (name, index), count in up.items()]
            for extra in [*_each_task(submitted, history)] or [[]]:
                yield _stage(move.step, groups, actors + extra, history)
            submitted, has_grown = [], False
    yield Stage(None, (), ())  # so that there is always one


def _aims_of(
    actors: tuple[NumberedActor, ...], history: StepHistory, counted: dict[int, Counter[_Aim]]
) -> Counter[_Aim]:
    """Moves that take all the actors of a name share their tuple, which is then counted only once."""
    if id(actors) not in counted:
        aims = ((name, history.actors[name].index_of(number, history.groups)) for name, number in actors)
        counted[id(actors)] = Counter(aims)
    return counted[id(actors)]


def _each_task(moves: Sequence[Move], history: StepHistory) -> Iterator[list[_Work]]:
    """Tasks take turns, so that one at a time must fit: one for each bundle that they are aimed at."""
    for move in moves:
        assert move.tasks
        spec = settled(move.tasks, history.groups)
        bundles = len(history.groups[spec.group].bundles) if spec.group else 1
        for index in dict.fromkeys(spec.index_of(number, history.groups) for number in range(min(spec.count, bundles))):
            yield [(_label(move), spec, index, 1)]


def _stage(step: int | None, groups: Sequence[str], work: Sequence[_Work], history: StepHistory) -> Stage:
    def members(group: str | None) -> tuple[tuple[Demand, int | None], ...]:
        return tuple(
            (Demand(label, (spec.bundle,), count), index) for label, spec, index, count in work if spec.group == group
        )

    made = tuple(Group(_of_group(name, history), history.groups[name].strategy, members(name)) for name in groups)
    return Stage(step, tuple(demand for demand, _ in members(None)), made)


def _of_group(name: str, history: StepHistory) -> Demand:
    return Demand(f"placement group {name}", tuple(history.groups[name].bundles), 1)


def _label(move: Move) -> str:
    return f"tasks of step {(move.step or 0) + 1}"
