"""The cuts of a `tune:` workload: smaller scenarios that `repro --minimise` tries in its place.

The most useful one runs the built-in trainable in place of the user's, since a fault that survives it needs none of the
user's code. The others have fewer trials, fewer settings, or smaller trials.
"""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from placement_checks.checks.wording import counted
from placement_checks.scenario.documents import Document, at, dotted, with_value, without
from placement_checks.scenario.reading.problems import KeyPath
from placement_checks.scenario.sections.search import SAMPLE_FROM, count_variants, search_form, substitute
from placement_checks.scenario.values.resources import Bundle
from placement_checks.scenario.values.targets import BUILT_IN
from placement_checks.workloads.cuts import Cut, drops, settings

_WORKER_COUNTS = ("num_env_runners", "num_workers", "num_learners", "evaluation_num_env_runners")
# Without `stop` a trial may run until the timeout, and without resources there is no placement.
_NEVER_CUT = ("run", "config", "stop", "resources_per_trial", "num_samples")


def cuts(document: Document, bundles: Sequence[Bundle]) -> Iterator[Cut]:
    """Yields the cuts, the largest first. `bundles` are what one trial of the run reserved."""
    yield from _built_in_trials(document, bundles)
    yield from _fewer_trials(document)
    yield from drops(document, settings(document, kept=_NEVER_CUT))
    yield from _smaller_trials(document)


def _built_in_trials(document: Document, bundles: Sequence[Bundle]) -> Iterator[Cut]:
    """Replaces the user's trainable: first with two trials at most, then with one more than there are cards."""
    tune = document["tune"]
    resources = tune.get("resources_per_trial")
    if not resources or isinstance(resources, str):  # the trainable asked by itself, or a function of its config did
        resources = [bundle for bundle in bundles if bundle.get("GPU")][:1]
    if tune["run"] == BUILT_IN or not resources:
        return
    gpus = document.get("gpus", 1)
    cards = len(gpus) if isinstance(gpus, list) else gpus
    for count in dict.fromkeys(min(_trial_count(tune), most) for most in (2, cards + 1)):
        built_in = {"run": BUILT_IN, "resources_per_trial": resources, "num_samples": count}
        yield Cut(f"{counted(count, 'trial')} of {BUILT_IN}", {**document, "tune": built_in})


def _fewer_trials(document: Document) -> Iterator[Cut]:
    tune = document["tune"]
    config, trials = tune.get("config", {}), _trial_count(tune)
    alike = {**tune, "config": substitute(config, _first_of_a_grid)} if config else tune
    for count in dict.fromkeys([2, 1, trials // 2, trials - 1]):
        if 0 < count < trials:
            yield Cut(f"{counted(count, 'trial')}, all alike", {**document, "tune": {**alike, "num_samples": count}})
    if 1 < count_variants(config) < trials:
        yield Cut("the grid only once", without(document, [("tune", "num_samples")]))
    for path, options in _grids(config, ("tune", "config")):
        half = len(options) // 2
        for part in (options[:1], options[:half], options[half:]) if half else (options,):
            value = {"grid_search": part} if len(part) > 1 else part[0]
            yield Cut(f"{dotted(path)} cut to {json.dumps(part)}", with_value(document, path, value))


def _smaller_trials(document: Document) -> Iterator[Cut]:
    """Lowers RLlib's counts of workers, the number of iterations, and the number of bundles."""
    counts: list[tuple[KeyPath, int]] = [(("tune", "config", key), 0) for key in _WORKER_COUNTS]
    for path, least in [*counts, (("tune", "stop", "training_iteration"), 1)]:
        count = at(document, path)
        if isinstance(count, int | float):
            for fewer in (least, 1, int(count) // 2):
                if least <= fewer < count:
                    yield Cut(f"{dotted(path)}: {fewer}", with_value(document, path, fewer))
    path = ("tune", "resources_per_trial")
    bundles = at(document, path)
    if isinstance(bundles, list) and len(bundles) > 1:
        for count in sorted({1, len(bundles) - 1}):
            yield Cut(f"only the first {count} of the bundles", with_value(document, path, bundles[:count]))


def _first_of_a_grid(form: str, arguments: list[Any]) -> Any:
    """Returns a grid's first value, and any other search form as it was written."""
    return arguments[0] if form == "grid_search" else {form: arguments[0] if form == SAMPLE_FROM else arguments}


def _grids(value: Any, path: KeyPath) -> Iterator[tuple[KeyPath, list[Any]]]:
    """Yields the path and the values of each `grid_search` that does not lie within another."""
    form = search_form(value)
    if form and form[0] == "grid_search":
        yield path, form[1]
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _grids(item, (*path, key))


def _trial_count(tune: dict[str, Any]) -> int:
    return int(tune.get("num_samples", 1) * count_variants(tune.get("config")))
