"""The `tune:` workload: the trials of one `tune.run`."""

import functools
import importlib.util
import json
import traceback
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from placement_checks import ray_internals
from placement_checks.checks.wording import counted
from placement_checks.errors import UsageError
from placement_checks.evidence.model import Ask, Evidence
from placement_checks.observe.probe import holder_events
from placement_checks.plan import by_config, rllib
from placement_checks.plan.demands import rllib_demands
from placement_checks.plan.model import Demand, Request
from placement_checks.scenario import Scenario, Target
from placement_checks.scenario.documents import Document, at, dotted, with_value, without
from placement_checks.scenario.reading.problems import KeyPath
from placement_checks.scenario.sections.search import LIST_FORMS, SAMPLE_FROM, count_variants, search_form, substitute
from placement_checks.scenario.sections.searchers import RANDOM, SEARCHERS
from placement_checks.scenario.values.resources import Bundle, bundles_of
from placement_checks.scenario.values.targets import BUILT_IN
from placement_checks.workloads import tune_sketch, user_code
from placement_checks.workloads.cuts import Cut, drops, settings
from placement_checks.workloads.sketch import Question, Sketch
from placement_checks.workloads.workload import DriverServices, Workload

_WORKER_COUNTS = ("num_env_runners", "num_workers", "num_learners", "evaluation_num_env_runners")
# Without `stop` a trial may run until the timeout, and without resources there is no placement.
_NEVER_CUT = ("run", "config", "stop", "resources_per_trial", "num_samples")


class Tune(Workload):
    """Trials, which take turns on the cards."""

    noun = "trial"

    def __init__(self, scenario: Scenario) -> None:
        assert scenario.tune
        self._spec = scenario.tune
        self.holders = scenario.tune.trial_count

    def request(self) -> Request:
        return self._request(may_import=self._spec.run.kind == "rllib")

    def launch(self, driver: DriverServices) -> None:
        request = self._request(may_import=True)
        driver.plan(request)
        _ = self._trainable  # as in a script, the user's module is imported before Ray starts
        driver.start_ray(tune=True)

        from ray import tune

        def note_request(change: str, trial: Any, _: Any) -> None:
            if change == "added":
                if (asks := self._asks(trial.config)) is not None:
                    holder_events.asked(driver.journal, trial.trial_id, asks)
                if request.demands is None or self._spec.resources_function:
                    driver.plan_late(Demand("trials", tuple(filter(None, holder_events.bundles_of(trial))), 1))

        ray_internals.on_trial_change(note_request)
        try:
            tune.run(
                self._spec.run.name if self._spec.run.kind == "rllib" else self._with_resources(),
                storage_path=str(driver.storage),
                raise_on_failed_trial=False,
                verbose=0,
                **self._arguments(),
            )
        except (tune.TuneError, ValueError, TypeError) as error:
            raise UsageError(f"Tune refuses the scenario: {holder_events.summary(error)}") from error
        except Exception as error:
            if (target := self._raised_in(error)) is None:
                raise
            raise UsageError(f"{target.text} raises {holder_events.summary(error)}") from error

    def _raised_in(self, error: Exception) -> Target | None:
        """Tune calls the user's samplers and resource function in the driver, as it makes each trial."""
        frames = {frame.name for frame in traceback.extract_tb(error.__traceback__)}
        targets = [self._spec.resources_function, *self._spec.config_targets.values()]
        return next((target for target in targets if target and target.name in frames), None)

    def sketch(self, question: Question, look: str, evidence: Evidence) -> Sketch:
        return tune_sketch.sketch(self._spec, question, look, evidence)

    @staticmethod
    def cuts(document: Document, bundles: Sequence[Bundle]) -> Iterator[Cut]:
        yield from _fewer_trials(document, bundles)
        yield from drops(document, settings(document, kept=_NEVER_CUT))
        yield from _smaller_trials(document)

    @functools.cached_property
    def _trainable(self) -> Any:
        match self._spec.run.kind:
            case "builtin":
                from placement_checks.helpers.hold_gpu import hold_gpu

                return hold_gpu
            case "rllib":
                return rllib.algorithm(self._spec.run.name)
        return user_code.load(self._spec.run)

    @functools.cached_property
    def _resources(self) -> Any:
        """The user's function of the config, if the scenario names one."""
        target = self._spec.resources_function
        function = target and user_code.load(target)
        if target and not callable(function):
            raise UsageError(f"{target.text} is not a function of the config")
        return function

    def _with_resources(self) -> Any:
        from ray import tune

        return tune.with_resources(self._trainable, self._resources) if self._resources else self._trainable

    def _request(self, *, may_import: bool) -> Request:
        spec, demands = self._spec, None
        if spec.search_alg:
            _require_library_of(spec.search_alg["name"])
        if spec.resources_function:
            if may_import:
                demands = by_config.demands(spec, self._resources, _search_space(spec.config, spec.config_targets))
        elif spec.bundles is not None or spec.run.kind == "builtin":
            demands = [Demand("trials", spec.bundles or bundles_of({}), spec.trial_count)]
        elif may_import and rllib.is_algorithm(self._trainable):
            demands = rllib_demands(spec, self._trainable)
        return Request(demands, max_concurrent=spec.max_concurrent_trials)

    def _arguments(self) -> dict[str, Any]:
        from ray import tune

        spec = self._spec
        arguments = {**spec.keyword_arguments(), "config": _search_space(spec.config, spec.config_targets)}
        if spec.bundles is not None:
            arguments["resources_per_trial"] = tune.PlacementGroupFactory([dict(bundle) for bundle in spec.bundles])
        if spec.scheduler:
            options = _search_space(spec.scheduler.options, {})
            arguments["scheduler"] = tune.create_scheduler(spec.scheduler.name, **options)
        if spec.search_alg:
            options = {key: value for key, value in spec.search_alg.items() if key != "name"}
            if spec.search_alg["name"] == RANDOM:  # Tune would pass over `max_concurrent_trials` for this one
                options["max_concurrent"] = arguments.pop("max_concurrent_trials", 0)
            arguments["search_alg"] = tune.create_searcher(spec.search_alg["name"], **options)
        if spec.checkpoint_config:
            arguments["checkpoint_config"] = tune.CheckpointConfig(**spec.checkpoint_config)
        return arguments

    def _asks(self, config: Mapping[str, Any]) -> tuple[Ask, ...] | None:
        bundles = by_config.bundles(self._spec, self._resources, config) if self._resources else self._spec.bundles
        if bundles is not None:
            return (Ask(key="resources_per_trial", gpus=sum(bundle.get("GPU", 0) for bundle in bundles)),)
        return rllib.asks(self._trainable, config) if rllib.is_algorithm(self._trainable) else None


def _require_library_of(name: str) -> None:
    module, package, _ = SEARCHERS[name]
    if module and importlib.util.find_spec(module) is None:
        raise UsageError(f"The search algorithm {name} needs a package that is not installed: pip install {package}")


def _search_space(value: Any, targets: Mapping[KeyPath, Target]) -> Any:
    """Plain data, with Tune's objects for the search forms and the user's classes for their names."""
    from ray import tune

    def tunes_own(form: str, arguments: list[Any]) -> Any:
        return getattr(tune, form)(*([arguments] if form in LIST_FORMS else arguments))

    return substitute(value, tunes_own, {path: user_code.load(target) for path, target in targets.items()})


def _fewer_trials(document: Document, bundles: Sequence[Bundle]) -> Iterator[Cut]:
    tune = document["tune"]
    config = tune.get("config", {})
    trials = tune.get("num_samples", 1) * count_variants(config)
    if tune["run"] != BUILT_IN:
        reserved = [bundle for bundle in bundles if bundle.get("GPU")][:1]
        written = tune.get("resources_per_trial")
        if resources := reserved if isinstance(written, str) else written or reserved:  # a function needs the config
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
            yield Cut(f"{dotted(path)} cut to {json.dumps(part)}", with_value(document, path, value))


def _smaller_trials(document: Document) -> Iterator[Cut]:
    counts: list[tuple[KeyPath, int]] = [(("tune", "config", key), 0) for key in _WORKER_COUNTS]
    for path, least in [*counts, (("tune", "stop", "training_iteration"), 1)]:
        if isinstance(count := at(document, path), int | float):
            for fewer in (each for each in (least, 1, int(count) // 2) if least <= each < count):
                yield Cut(f"{dotted(path)}: {fewer}", with_value(document, path, fewer))
    path = ("tune", "resources_per_trial")
    if isinstance(bundles := at(document, path), list):
        for count in dict.fromkeys(each for each in (1, len(bundles) - 1) if 0 < each < len(bundles)):
            yield Cut(f"only the first {count} of the bundles", with_value(document, path, bundles[:count]))


def _first_of_a_grid(form: str, arguments: list[Any]) -> Any:
    return arguments[0] if form == "grid_search" else {form: arguments[0] if form == SAMPLE_FROM else arguments}


def _grids(value: Any, path: KeyPath) -> Iterator[tuple[KeyPath, list[Any]]]:
    if (form := search_form(value)) and form[0] == "grid_search":
        yield path, form[1]
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _grids(item, (*path, key))


def _cards(document: Document) -> Sequence[Any]:
    gpus = document.get("gpus", 1)
    return gpus if isinstance(gpus, list) else range(gpus)
