"""Reads the requests for GPUs in an RLlib config, and says what the installed RLlib makes of each.

RLlib has two stacks with different keys, and silently ignores a key of the other stack or one that it does not know.
The `tune:` workload and the hook on a script's trials record each request as an `Ask`, so that a check can report GPUs
that were asked for and never reserved.
"""

import difflib
from collections.abc import Iterator, Mapping
from typing import Any

from placement_checks.evidence.model import Ask
from placement_checks.ray_internals import support

_RENAMED = {"num_gpus_per_worker": "num_gpus_per_env_runner", "num_gpus_per_learner_worker": "num_gpus_per_learner"}
_GPU_KEYS = ("num_gpus", "num_gpus_per_learner", "num_gpus_per_env_runner")


def algorithm(name: str) -> Any:
    """Returns the class of RLlib's algorithm of this name, such as `PPO`."""
    from ray.tune.registry import get_trainable_cls

    support.require_library("RLlib")
    return get_trainable_cls(name)


def is_algorithm(trainable: Any) -> bool:
    """Whether it is an RLlib algorithm that leaves its resources to RLlib."""
    return getattr(getattr(trainable, "default_resource_request", None), "__module__", "").startswith("ray.rllib.")


def renamed_keys(config: Mapping[str, Any]) -> tuple[Ask, ...]:
    """Returns the requests that the config makes under keys that RLlib has renamed."""
    return tuple(
        Ask(key=key, gpus=_amount(config[key]), fate="renamed", instead=_RENAMED[key])
        for key in _RENAMED
        if key in config
    )


def asks(algorithm_class: Any, config: Mapping[str, Any]) -> tuple[Ask, ...]:
    """Returns every request for GPUs in one trial's config, whether or not RLlib reads it."""
    settings = algorithm_class.get_default_config().update_from_dict(dict(config))
    requests = [*_learner_asks(settings, config), *_runner_asks(settings)]
    if algorithm_class.__module__.startswith("ray.rllib."):  # a subclass may have keys of its own
        requests += _unknown_keys(algorithm_class.get_default_config(), config)
    return tuple(ask for ask in requests if ask.gpus > 0)


def _learner_asks(settings: Any, config: Mapping[str, Any]) -> Iterator[Ask]:
    gpus = {
        "num_gpus": 0 if settings.get("_fake_gpus", False) else settings.num_gpus,
        "num_gpus_per_learner": settings.num_gpus_per_learner * max(1, settings.num_learners),
    }
    old_key, new_key = gpus
    read, ignored = (new_key, old_key) if settings.enable_rl_module_and_learner else (old_key, new_key)
    yield Ask(key=read, gpus=gpus[read])
    # A default is no request (IMPALA's is num_gpus=1), and a config may well say the same thing to both stacks.
    if ignored in config and gpus[ignored] > gpus[read]:
        yield Ask(key=ignored, gpus=gpus[ignored], fate="ignored", instead=read)


def _runner_asks(settings: Any) -> Iterator[Ask]:
    key, per_runner = "num_gpus_per_env_runner", settings.num_gpus_per_env_runner
    evaluation = settings.get_evaluation_config_object()
    yield Ask(key=key, gpus=per_runner * settings.num_env_runners)
    yield Ask(key=f"{key} (evaluation)", gpus=evaluation.num_gpus_per_env_runner * settings.evaluation_num_env_runners)
    offline = "num_gpus_per_offline_eval_runner"
    yield Ask(key=offline, gpus=evaluation.get(offline, 0) * evaluation.get("num_offline_eval_runners", 0))
    # Without remote runners the only one lives in the trainable, and does not read the key.
    is_for_evaluation = settings.is_offline and settings.evaluation_num_env_runners
    if not settings.num_env_runners and not is_for_evaluation and not _local_runner_has_gpu(settings):
        yield Ask(key=key, gpus=per_runner, fate="ignored", instead="num_env_runners")
    is_local = settings.evaluation_interval and not settings.evaluation_num_env_runners
    wanted = evaluation.num_gpus_per_env_runner
    if is_local and wanted != per_runner and not _local_runner_has_gpu(evaluation):
        yield Ask(key=f"{key} (evaluation)", gpus=wanted, fate="ignored", instead="evaluation_num_env_runners")


def _local_runner_has_gpu(settings: Any) -> bool:
    """Whether the runner inside the trainable has a GPU. On the old stack it shares `num_gpus`; on the new, never."""
    return not settings.enable_env_runner_and_connector_v2 and settings.num_gpus > 0


def _unknown_keys(defaults: Any, config: Mapping[str, Any]) -> Iterator[Ask]:
    for key, value in config.items():
        if "gpu" in key.lower() and not hasattr(defaults, key):
            [nearest] = difflib.get_close_matches(key.lower(), _GPU_KEYS, n=1, cutoff=0)
            yield Ask(key=key, gpus=_amount(value), fate="unknown", instead=nearest)


def _amount(value: object) -> float:
    return float(value) if isinstance(value, int | float) else 0.0
