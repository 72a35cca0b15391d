"""Hooks on the places where a job hands its configs and environment variables to Ray.

The probe learns the job's secrets there, so that they can be masked before Ray prints them. A Ray that lacks one of
these places goes without that hook.
"""

from collections.abc import Callable
from typing import Any

from placement_checks.ray_internals import names
from placement_checks.ray_internals.trials import on_trial_change
from placement_checks.startup.wrapping import after, around, observe

_TRAINING_CONFIGS = ("train_loop_config", "_train_loop_config")
"""The attribute of a trainer, in Ray Train's second version and in its first."""


def on_config(callback: Callable[[Any], None]) -> None:
    """Report each search space, each trial's config and each trainer's, before Ray can print it."""

    def trainer_made(_: None, trainer: Any, *_arguments: Any, **_keywords: Any) -> None:
        callback([vars(trainer).get(name) for name in _TRAINING_CONFIGS])

    def trial_changed(change: str, trial: Any, detail: Any) -> None:
        if change == "added" or (change == "status" and detail == "RUNNING"):  # a scheduler may have changed it
            callback(trial.config)

    names.MAKE_TUNER.hook(around, _reporting("param_space", callback))
    names.MAKE_EXPERIMENT.hook(around, _reporting("config", callback))
    for trainer in names.TRAINERS:
        trainer.hook(after, trainer_made)
    on_trial_change(trial_changed)


def on_variables(callback: Callable[[Any], None]) -> None:
    """Report the `env_vars` of each `runtime_env`, whether or not a worker ever starts with them."""
    names.MAKE_RUNTIME_ENV.hook(around, _reporting("env_vars", callback))


def _reporting(keyword: str, callback: Callable[[Any], None]) -> Callable[..., Any]:
    """A replacement for `around` that first hands the value of one keyword argument to the callback."""

    def call(original: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        if keywords.get(keyword) is not None:
            observe(keyword, callback, keywords[keyword])
        return original(*arguments, **keywords)

    return call
