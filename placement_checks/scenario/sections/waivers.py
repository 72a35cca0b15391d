"""A default check's argument, which may be a waiver, and the names that a waiver can give."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any

from pydantic import BeforeValidator, WithJsonSchema

from placement_checks.checks import waivers
from placement_checks.scenario.reading.problems import Problem, describe, nearest, suggestion
from placement_checks.scenario.reading.tree import canonical
from placement_checks.scenario.sections.actors import ActorSpec
from placement_checks.scenario.sections.tune import TuneSpec
from placement_checks.scenario.values.scalars import boolean_or_none, read_name
from placement_checks.scenario.values.section import refuse
from placement_checks.scenario.values.targets import Target

_RLLIB_ROLES = ("env runner", "learner", "aggregator")


def as_names(value: object) -> object:
    """One name may stand for a list of it."""
    if boolean_or_none(value) is not None:
        raise ValueError(f"expected a list of names, got {describe(value)}")
    if isinstance(value, str) and ("," in value or ";" in value):
        raise ValueError(f"expected a list of names in brackets, such as [one, other], got {describe(value)}")
    return [value] if isinstance(value, str) else value


def _read_names(value: object) -> list[str]:
    if not isinstance(listed := as_names(value), list | tuple):
        raise ValueError(f"expected a list of names, got {describe(value)}")
    if not listed:
        raise ValueError("names nothing; leave the waiver out")
    names = [read_name(name) for name in listed]
    if odd := next((name for name in names if any(mark in name for mark in "*?[;,")), None):
        raise ValueError(f"{odd!r} is not a name; give that of a class, a function or an entry of `actors`, in full")
    return list(dict.fromkeys(names))


def _read_switch_or_waiver(value: object) -> bool | dict[str, list[str]]:
    if (switch := boolean_or_none(value)) is not None:
        return switch
    if not isinstance(value, Mapping) or not value:
        raise ValueError(f"expected true or false, got {describe(value)}; a waiver is {{except: [NAME, ...]}}")
    (key, *others) = sorted(value, key=lambda key: canonical(key) != waivers.KEY)
    unknown = others if canonical(key) == waivers.KEY else value
    refuse(Problem((str(it),), f"unknown key {it!r}; a waiver has only {waivers.KEY!r}", at_key=True) for it in unknown)
    try:
        return {waivers.KEY: _read_names(value[key])}
    except ValueError as error:
        refuse([Problem((str(key),), str(error))])
        raise


_NAMES_SCHEMA = {
    "description": "The actors, tasks, `trials` or `driver` whose findings become a note.",
    "type": ["array", "string"],
    "items": {"type": "string"},
    "minItems": 1,
}
_WAIVER_SCHEMA = {
    "type": "object",
    "properties": {waivers.KEY: _NAMES_SCHEMA},
    "required": [waivers.KEY],
    "additionalProperties": False,
}
SwitchOrWaiver = Annotated[
    Any, BeforeValidator(_read_switch_or_waiver), WithJsonSchema({"anyOf": [{"type": "boolean"}, _WAIVER_SCHEMA]})
]


def names_of_nothing(
    waived: Mapping[str, list[str]],
    tune: TuneSpec | None,
    actors: Mapping[str, ActorSpec] | None,
    tasks: Sequence[Target] = (),
) -> Iterator[Problem]:
    """The names that the scenario cannot have. The user's code can start work of any name, and so can a script."""
    if tune:
        targets = [tune.run, *tune.config_targets.values()]
        names = ["trials", "trainable", *(_RLLIB_ROLES if tune.run.kind != "builtin" else ())]
        is_open = any(str(key).startswith("input") for key in tune.config)  # RLlib reads offline data with Ray Data
    elif actors:
        targets = [*(actor.run for actor in actors.values()), *tasks]
        names, is_open = [*actors, *dict.fromkeys(task.name for task in tasks)], False
    else:
        return
    code = [target for target in targets if target.kind in ("file", "module")]
    names.append("driver")
    for check, listed in waived.items():
        for index, name in enumerate(listed):
            if name.removeprefix("child of ") in names:
                continue
            if not (code or is_open) or (nearest(name, names, cutoff=0.8) and not _may_mention(code, name)):
                cause = f"the scenario has nothing named {name!r}; {suggestion(name, names, noun='names')}"
                yield Problem((check, waivers.KEY, index), cause)


def _may_mention(code: list[Target], name: str) -> bool:
    return any(target.file is None or name.encode() in target.file.read_bytes() for target in code)
