"""Reads `placement_groups:`, and the keys by which an actor or a task says where it is to run.

Work that gives `group`, and perhaps `bundle`, is said to be aimed at that group or bundle.
"""

from collections.abc import Iterator, Mapping
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, WithJsonSchema

from placement_checks.scenario.reading.problems import Problem, describe, suggestion
from placement_checks.scenario.values.resources import Bundle, read_bundles, without_zeros
from placement_checks.scenario.values.scalars import Amount, read_name, whole_number
from placement_checks.scenario.values.section import Section, refuse

EACH = "each"
_MAX_BUNDLES = 1_000


def _strategy(*choices: str) -> tuple[BeforeValidator, WithJsonSchema]:
    """Returns the validator and the schema of a field that holds one of these strategies."""

    def read(value: object) -> str:
        choice = read_name(value).upper().replace("-", "_")
        if choice not in choices:
            raise ValueError(f"expected {', '.join(choices[:-1])} or {choices[-1]}, got {describe(value)}")
        return choice

    return BeforeValidator(read), WithJsonSchema({"enum": list(choices)})


def _read_group_bundles(value: object) -> list[Bundle]:
    if not isinstance(value, list | tuple):
        raise ValueError(f"expected a list of bundles such as [{{GPU: 1}}, {{GPU: 1}}], got {describe(value)}")
    if not 1 <= len(value) <= _MAX_BUNDLES:
        raise ValueError(f"a placement group can have from 1 to {_MAX_BUNDLES:,} bundles, got {len(value):,}")
    bundles = [without_zeros(bundle) for bundle in read_bundles(value)]
    refuse(
        Problem((index,), "reserves nothing, which Ray refuses") for index, bundle in enumerate(bundles) if not bundle
    )
    return bundles


def _read_bundle_choice(value: object) -> int | str:
    if isinstance(value, str) and not any(map(str.isdigit, value)):
        if value.strip().lower() != EACH:
            raise ValueError(f"expected the index of a bundle or {EACH!r}, got {describe(value)}")
        return EACH
    return whole_number(0)(value)


_GROUP_STRATEGY = _strategy("PACK", "SPREAD", "STRICT_PACK", "STRICT_SPREAD")
_WORK_STRATEGY = _strategy("DEFAULT", "SPREAD")
SchedulingStrategy = Annotated[str, _WORK_STRATEGY[0], _WORK_STRATEGY[1]]
BundleChoice = Annotated[
    int | Literal["each"],
    BeforeValidator(_read_bundle_choice),
    WithJsonSchema({"anyOf": [{"type": "integer", "minimum": 0}, {"const": EACH}]}),
]


class GroupSpec(Section):
    """The arguments of `ray.util.placement_group`."""

    bundles: Annotated[
        list[Bundle], BeforeValidator(_read_group_bundles, json_schema_input_type=list[dict[str, Amount]])
    ] = Field(description="What each bundle reserves, such as `[{GPU: 1}, {GPU: 1}]`.")
    strategy: Annotated[str, _GROUP_STRATEGY[0], _GROUP_STRATEGY[1]] = Field(
        default="PACK", description="How Ray lays the bundles over the nodes."
    )


def aim_problems(group: str | None, choice: int | str | None, groups: Mapping[str, GroupSpec]) -> Iterator[Problem]:
    """Yields what is wrong with the `group` and the `bundle` that an actor or a task gives."""
    if group is None:
        return
    if group not in groups:
        advice = suggestion(group, groups, noun="names") if groups else "define it under 'placement_groups'"
        yield Problem(("group",), f"there is no placement group {group!r}; {advice}")
        return
    last = len(groups[group].bundles) - 1
    if isinstance(choice, int) and choice > last:
        yield Problem(("bundle",), f"the last bundle of {group!r} has the index {last}, got {choice}")
