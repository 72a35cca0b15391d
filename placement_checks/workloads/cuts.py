"""The cuts that all kinds of workload share, and the helpers for making others.

A cut is a scenario with something taken away, such as a variable or half of the trials. `repro.shrink` runs cuts in
turn and goes on from each that still fails, to find the smallest scenario that shows a fault.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

from placement_checks.scenario.documents import Document, dotted, variables, without
from placement_checks.scenario.model import runtime_envs, workload_sections
from placement_checks.scenario.reading.problems import KeyPath
from placement_checks.scenario.values.environment import bears_on_masks

_Item = TypeVar("_Item")


class Cut(NamedTuple):
    """A smaller scenario, with a label that says what was taken from it."""

    label: str
    document: Document


def settings(document: Document, *, kept: Sequence[str]) -> list[KeyPath]:
    """Returns the paths of the settings that a scenario may do without, for `drops`.

    They are what Ray starts with, the keys of the workload other than `kept`, and the keys of its configs.
    """
    paths: list[KeyPath] = [(key,) for key in ("cpus", "ray_gpus") if key in document]
    paths += [(*path, key) for path, table in runtime_envs(document).items() for key in table if key != "env_vars"]
    for path, section in workload_sections(document).items():
        paths += [(*path, key) for key in section if key not in kept]
        paths += [(*path, "config", key) for key in section.get("config", {})]
    return paths


def drops(document: Document, paths: Sequence[KeyPath]) -> Iterator[Cut]:
    """Yields the scenario without its variables and `paths`: all at once, then by halves, quarters and so on.

    Variables that decide which cards a process sees are the likeliest cause, so they come last, one by one.
    """
    names = [path for path, _ in variables(document)]
    suspects = [path for path in names if bears_on_masks([str(path[-1])])]
    others = [*(path for path in names if path not in suspects), *paths]
    for part in [*halvings(others), *([path] for path in suspects)]:
        yield Cut(f"without {', '.join(map(dotted, part))}", without(document, part))


def halvings(items: Sequence[_Item]) -> list[Sequence[_Item]]:
    """Returns the whole sequence, then its halves, its quarters and so on, down to single items."""
    parts = [items] if items else []
    for part in parts:  # the loop goes on over the parts that it adds
        if len(part) > 1:
            parts += part[: len(part) // 2], part[len(part) // 2 :]
    return parts
