"""The ways to make a scenario smaller that all kinds of workload share."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from placement_checks.scenario.documents import Document, dotted, variables, without
from placement_checks.scenario.model import runtime_envs, workload_sections
from placement_checks.scenario.reading.problems import KeyPath
from placement_checks.scenario.values.environment import bears_on_masks


class Cut(NamedTuple):
    """A smaller scenario, and what was taken from it."""

    label: str
    document: Document


def settings(document: Document, *, kept: Sequence[str]) -> list[KeyPath]:
    """What Ray starts with, the keys of the workload other than `kept`, and the keys of its configs."""
    paths: list[KeyPath] = [(key,) for key in ("cpus", "ray_gpus") if key in document]
    paths += [(*path, key) for path, table in runtime_envs(document).items() for key in table if key != "env_vars"]
    for path, section in workload_sections(document).items():
        paths += [(*path, key) for key in section if key not in kept]
        paths += [(*path, "config", key) for key in section.get("config", {})]
    return paths


def drops(document: Document, paths: Sequence[KeyPath]) -> Iterator[Cut]:
    """Without the variables and `paths`: all at once, then by halves, quarters and so on.

    Variables that bear on masks are the likeliest cause, so they come last, one by one.
    """
    names = [path for path, _ in variables(document)]
    suspects = [path for path in names if bears_on_masks([str(path[-1])])]
    others = [*(path for path in names if path not in suspects), *paths]
    level = [others] if others else []
    while level:
        yield from (Cut(f"without {', '.join(map(dotted, part))}", without(document, part)) for part in level)
        level = [half for it in level if len(it) > 1 for half in (it[: len(it) // 2], it[len(it) // 2 :])]
    yield from (Cut(f"without {dotted(path)}", without(document, [path])) for path in suspects)
