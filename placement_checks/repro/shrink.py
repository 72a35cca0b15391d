"""The search for a smaller scenario. It runs nothing itself: a callback says whether each still fails."""

import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from placement_checks.checks.wording import counted
from placement_checks.repro.documents import Document, at, runtime_envs, variable_tables, with_value, without
from placement_checks.scenario.environment import bears_on_masks
from placement_checks.scenario.problems import KeyPath
from placement_checks.scenario.search import count_variants, search_form, substitute
from placement_checks.scenario.targets import BUILT_IN

_WORKER_COUNTS = ("num_env_runners", "num_workers", "num_learners", "evaluation_num_env_runners")
# Without `stop` a trial may run until the timeout, and without resources there is no placement.
_KEPT_OF_TUNE = ("run", "config", "stop", "resources_per_trial", "num_samples")
_KEPT_OF_ACTORS = ("run", "config", "method", "count", "num_gpus", "runtime_env")


class Cut(NamedTuple):
    label: str
    document: Document


class Shrunk(NamedTuple):
    document: Document
    runs: int
    is_minimal: bool
    """False if the budget ended the search."""


def shrink(
    document: Document,
    still_fails: Callable[[Cut], bool],
    *,
    budget: int,
    is_valid: Callable[[Document], bool] = lambda _: True,
    bundles: Sequence[dict[str, float]] = (),
) -> Shrunk:
    """Tries cuts, the largest first, and keeps each that still fails. Only valid ones are run, and none twice.

    `bundles` are what a trial reserved, which the built-in trainable asks for in place of one that asks by itself.
    """
    refused: set[str] = set()
    seen = {_identity(document)}
    runs = 0
    while True:
        for cut in _cuts(document, bundles):
            if cut.label in refused or _identity(cut.document) in seen or not is_valid(cut.document):
                continue
            if runs == budget:
                return Shrunk(document, runs, is_minimal=False)
            runs += 1
            seen.add(_identity(cut.document))
            if still_fails(cut):
                document = cut.document
                break
            refused.add(cut.label)
        else:
            return Shrunk(document, runs, is_minimal=True)


def _identity(document: Document) -> str:
    return json.dumps(document, sort_keys=True)


def _cuts(document: Document, bundles: Sequence[dict[str, float]]) -> Iterator[Cut]:
    variables = [(*path, name) for path, table in variable_tables(document) for name in table]
    suspects = [path for path in variables if bears_on_masks([str(path[-1])])]
    others = [path for path in variables if path not in suspects]
    if "tune" in document:
        yield from _fewer_trials(document, bundles)
    if "actors" in document:
        yield from _fewer_actors(document)
    if "script" not in document:
        others += _settings(document)
    yield from _drops(document, others)
    yield from (Cut(f"without {_named(path)}", without(document, [path])) for path in suspects)
    if "tune" in document:
        yield from _smaller_trials(document)


def _drops(document: Document, paths: Sequence[KeyPath]) -> Iterator[Cut]:
    """All at once, then by halves, quarters and so on."""
    level = [paths] if paths else []
    while level:
        yield from (Cut(f"without {', '.join(map(_named, part))}", without(document, part)) for part in level)
        level = [half for it in level if len(it) > 1 for half in (it[: len(it) // 2], it[len(it) // 2 :])]


def _settings(document: Document) -> list[KeyPath]:
    paths: list[KeyPath] = [(key,) for key in ("cpus", "ray_gpus") if key in document]
    paths += [(*path, key) for path, table in runtime_envs(document) for key in table if key != "env_vars"]
    sections: list[tuple[KeyPath, Sequence[str]]] = [(("tune",), _KEPT_OF_TUNE)]
    sections += [(("actors", name), _KEPT_OF_ACTORS) for name in document.get("actors", {})]
    for path, kept in sections:
        paths += [(*path, key) for key in at(document, path) or {} if key not in kept]
        paths += [(*path, "config", key) for key in at(document, (*path, "config")) or {}]
    return paths


def _fewer_trials(document: Document, bundles: Sequence[dict[str, float]]) -> Iterator[Cut]:
    tune = document["tune"]
    config = tune.get("config", {})
    trials = tune.get("num_samples", 1) * count_variants(config)
    if tune["run"] != BUILT_IN:
        reserved = [bundle for bundle in bundles if bundle.get("GPU")][:1]
        if resources := tune.get("resources_per_trial") or reserved:
            for count in dict.fromkeys([min(trials, 2), min(trials, len(_cards(document)) + 1)]):
                built_in = {"run": BUILT_IN, "resources_per_trial": resources, "num_samples": count}
                yield Cut(f"{counted(count, 'trial')} of {BUILT_IN}", {**document, "tune": built_in})
    for count in dict.fromkeys([2, 1, trials // 2, trials - 1]):
        if 0 < count < trials:
            plain = {"config": substitute(config, _first_of_a_grid)} if config else {}
            yield Cut(
                f"{counted(count, 'trial')}, all alike", {**document, "tune": {**tune, **plain, "num_samples": count}}
            )
    if tune.get("num_samples", 1) > 1 and count_variants(config) > 1:
        yield Cut("the grid only once", without(document, [("tune", "num_samples")]))
    for path, options in _grids(config, ("tune", "config")):
        half = len(options) // 2
        for part in (options[:1], options[:half], options[half:]) if half else (options,):
            value = {"grid_search": part} if len(part) > 1 else part[0]
            yield Cut(f"{_named(path)} cut to {json.dumps(part)}", with_value(document, path, value))


def _smaller_trials(document: Document) -> Iterator[Cut]:
    counts: list[tuple[KeyPath, int]] = [(("tune", "config", key), 0) for key in _WORKER_COUNTS]
    for path, least in [*counts, (("tune", "stop", "training_iteration"), 1)]:
        if isinstance(count := at(document, path), int | float):
            for fewer in (each for each in (least, 1, int(count) // 2) if least <= each < count):
                yield Cut(f"{_named(path)}: {fewer}", with_value(document, path, fewer))
    path = ("tune", "resources_per_trial")
    if isinstance(bundles := at(document, path), list):
        for count in dict.fromkeys(each for each in (1, len(bundles) - 1) if 0 < each < len(bundles)):
            yield Cut(f"only the first {count} of the bundles", with_value(document, path, bundles[:count]))


def _fewer_actors(document: Document) -> Iterator[Cut]:
    actors = document["actors"]
    for name, actor in actors.items():
        if len(actors) > 1:
            yield Cut(f"without the actor {name}", without(document, [("actors", name)]))
        count = actor.get("count", 1)
        for fewer in (each for each in (1, 2, count // 2, count - 1) if 0 < each < count):
            yield Cut(f"{fewer} of the actor {name}", with_value(document, ("actors", name, "count"), fewer))
        if actor.get("run", BUILT_IN) != BUILT_IN:
            own_code = [("actors", name, key) for key in ("run", "config", "method")]
            yield Cut(f"{BUILT_IN} as the actor {name}", without(document, own_code))


def _first_of_a_grid(form: str, arguments: list[Any]) -> Any:
    return arguments[0] if form == "grid_search" else {form: arguments}


def _grids(value: Any, path: KeyPath) -> Iterator[tuple[KeyPath, list[Any]]]:
    if (form := search_form(value)) and form[0] == "grid_search":
        yield path, form[1]
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _grids(item, (*path, key))


def _cards(document: Document) -> Sequence[Any]:
    gpus = document.get("gpus", 1)
    return gpus if isinstance(gpus, list) else range(gpus)


def _named(path: KeyPath) -> str:
    return ".".join(map(str, path))
