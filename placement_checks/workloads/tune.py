"""Launches the `tune:` form."""

import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from placement_checks import ray_internals
from placement_checks.errors import UsageError
from placement_checks.evidence.model import Ask
from placement_checks.observe import holder_events
from placement_checks.observe.journal import Journal
from placement_checks.plan import rllib
from placement_checks.scenario import Target, TuneSpec
from placement_checks.scenario.problems import KeyPath
from placement_checks.scenario.search import LIST_FORMS, substitute
from placement_checks.workloads import user_code


class TuneLauncher:
    def __init__(self, spec: TuneSpec, journal: Journal, storage: Path) -> None:
        self._spec = spec
        self._journal = journal
        self._storage = storage

    @functools.cached_property
    def trainable(self) -> Any:
        match self._spec.run.kind:
            case "builtin":
                from placement_checks.workloads.hold_gpu import hold_gpu

                return hold_gpu
            case "rllib":
                return rllib.algorithm(self._spec.run.name)
        return user_code.load(self._spec.run)

    def run(self, on_request: Callable[[list[dict[str, float]]], None]) -> None:
        """`on_request` gets each trial's bundles as Tune makes the trial."""
        from ray import tune

        def note_request(change: str, trial: Any, _: Any) -> None:
            if change == "added":
                if (asks := self._asks(trial.config)) is not None:
                    holder_events.asked(self._journal, trial.trial_id, asks)
                on_request(holder_events.bundles_of(trial))

        ray_internals.on_trial_change(note_request)
        try:
            tune.run(
                self._spec.run.name if self._spec.run.kind == "rllib" else self.trainable,
                storage_path=str(self._storage),
                raise_on_failed_trial=False,
                verbose=0,
                **self._arguments(),
            )
        except (tune.TuneError, ValueError, TypeError) as error:
            raise UsageError(f"Tune refuses the scenario: {holder_events.summary(error)}") from error

    def _arguments(self) -> dict[str, Any]:
        from ray import tune

        spec = self._spec
        arguments = {**spec.keyword_arguments(), "config": _search_space(spec.config, spec.config_targets)}
        if spec.bundles is not None:
            arguments["resources_per_trial"] = tune.PlacementGroupFactory([dict(bundle) for bundle in spec.bundles])
        if spec.scheduler:
            options = _search_space(spec.scheduler.options, {})
            arguments["scheduler"] = tune.create_scheduler(spec.scheduler.name, **options)
        if spec.checkpoint_config:
            arguments["checkpoint_config"] = tune.CheckpointConfig(**spec.checkpoint_config)
        return arguments

    def _asks(self, config: Mapping[str, Any]) -> tuple[Ask, ...] | None:
        if self._spec.bundles is not None:
            return (Ask(key="resources_per_trial", gpus=sum(bundle.get("GPU", 0) for bundle in self._spec.bundles)),)
        return rllib.asks(self.trainable, config) if rllib.is_algorithm(self.trainable) else None


def _search_space(value: Any, targets: Mapping[KeyPath, Target]) -> Any:
    """Plain data, with Tune's objects for the search forms and the user's classes for their names."""
    from ray import tune

    def tunes_own(form: str, arguments: list[Any]) -> Any:
        return getattr(tune, form)(*([arguments] if form in LIST_FORMS else arguments))

    return substitute(value, tunes_own, {path: user_code.load(target) for path, target in targets.items()})
