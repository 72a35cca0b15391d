"""What the actors, tasks and placement groups of a scenario ask of Ray, step by step."""

import functools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

from placement_checks.plan.model import Demand, Group, Request, Stage
from placement_checks.scenario.sections.actors import WorkSpec
from placement_checks.scenario.sections.groups import GroupSpec
from placement_checks.scenario.sections.steps import Move, NumberedActor, Timeline

_Spec = TypeVar("_Spec", bound=WorkSpec)
_Aim = tuple[str, int | None]
"""An actor's name, and the bundle that it is aimed at, if any."""
_Work = tuple[str, WorkSpec, int | None, int]
"""A label, what it asks for, the bundle that it is aimed at, and how many there are."""


def settled(spec: _Spec, groups: Mapping[str, GroupSpec]) -> _Spec:
    """With `num_cpus: 0` where its bundles have no CPU."""
    return spec.model_copy(update={"num_cpus": 0}) if spec.lacks_cpus(groups) else spec


def request_of(timeline: Timeline, specs: Mapping[str, WorkSpec]) -> Request:
    """`specs` are the actors', settled and with what their classes declare."""
    demands = [_of_group(name, timeline) for name in timeline.groups]
    demands += [Demand(name, (spec.bundle,), spec.count) for name, spec in specs.items()]
    if not timeline.groups and all(move.step is None for move in timeline.moves):
        return Request(demands, all_at_once=True)
    for move in timeline.moves:
        if move.tasks:
            demands.append(Demand(_label(move), (settled(move.tasks, timeline.groups).bundle,), move.tasks.count))
    return Request(demands, all_at_once=True, stages=tuple(_stages(timeline, specs)))


def _stages(timeline: Timeline, specs: Mapping[str, WorkSpec]) -> Iterator[Stage]:
    """What must fit together whenever the run waits. Work not waited for may get its room from a later step."""
    up: Counter[_Aim] = Counter()
    aims_of = functools.partial(_aims_of, timeline=timeline, counted={})
    groups: list[str] = []
    submitted: list[Move] = []
    has_grown = False
    for move in timeline.moves:
        if move.verb in ("create", "start"):
            up += aims_of(move.actors)
            groups += move.groups
            has_grown = True
        elif move.verb in ("kill", "remove"):
            up -= aims_of(move.actors)
            groups = [name for name in groups if name not in move.groups]
            submitted = [it for it in submitted if it.tasks and it.tasks.group not in move.groups]
        submitted += [move] if move.tasks else []
        if (move.wait or move is timeline.moves[-1]) and (has_grown or submitted):
            actors = [(name, specs[name], index, count) for (name, index), count in up.items()]
            for extra in [*_each_task(submitted, timeline)] or [[]]:
                yield _stage(move.step, groups, actors + extra, timeline)
            submitted, has_grown = [], False
    yield Stage(None, (), ())  # so that there is always one


def _aims_of(actors: tuple[NumberedActor, ...], timeline: Timeline, counted: dict[int, Counter[_Aim]]) -> Counter[_Aim]:
    """Moves that take all the actors of a name share their tuple, which is then counted only once."""
    if id(actors) not in counted:
        aims = ((name, timeline.actors[name].index_of(number, timeline.groups)) for name, number in actors)
        counted[id(actors)] = Counter(aims)
    return counted[id(actors)]


def _each_task(moves: Sequence[Move], timeline: Timeline) -> Iterator[list[_Work]]:
    """Tasks take turns, so that one at a time must fit: one for each bundle that they are aimed at."""
    for move in moves:
        assert move.tasks
        spec = settled(move.tasks, timeline.groups)
        bundles = len(timeline.groups[spec.group].bundles) if spec.group else 1
        for index in dict.fromkeys(
            spec.index_of(number, timeline.groups) for number in range(min(spec.count, bundles))
        ):
            yield [(_label(move), spec, index, 1)]


def _stage(step: int | None, groups: Sequence[str], work: Sequence[_Work], timeline: Timeline) -> Stage:
    def members(group: str | None) -> tuple[tuple[Demand, int | None], ...]:
        return tuple(
            (Demand(label, (spec.bundle,), count), index) for label, spec, index, count in work if spec.group == group
        )

    made = tuple(Group(_of_group(name, timeline), timeline.groups[name].strategy, members(name)) for name in groups)
    return Stage(step, tuple(demand for demand, _ in members(None)), made)


def _of_group(name: str, timeline: Timeline) -> Demand:
    return Demand(f"placement group {name}", tuple(timeline.groups[name].bundles), 1)


def _label(move: Move) -> str:
    return f"tasks of step {(move.step or 0) + 1}"
