"""Reads `tune:`, which holds the arguments of one `tune.run`. `workloads.tune` runs it.

Combinations that Tune would refuse only after Ray has started are refused here, with their line in the file.
"""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from pydantic import Field, ValidationInfo, field_validator

from placement_checks.scenario.reading.problems import KeyPath, Problem
from placement_checks.scenario.sections.rllib_config import find_targets, with_settings_read
from placement_checks.scenario.sections.schedulers import NEEDS_A_SCRIPT, SchedulerSpec, WrittenScheduler
from placement_checks.scenario.sections.search import (
    SAMPLE_FROM,
    count_variants,
    forms_in,
    leaves,
    search_form,
    search_problems,
)
from placement_checks.scenario.sections.searchers import RANDOM, WrittenSearcher
from placement_checks.scenario.values.data import read_data_mapping
from placement_checks.scenario.values.resources import Bundle, ResourcesPerTrial, bundles_of
from placement_checks.scenario.values.scalars import Boolean, Count, Duration, Index, Mode, Name, Number, Retries
from placement_checks.scenario.values.section import Section, Surroundings, as_mapping
from placement_checks.scenario.values.targets import Target, WrittenTarget, read_function, read_target

_MAX_TRIALS = 100_000
_NOT_PASSED_THROUGH = {"run", "config", "resources_per_trial", "scheduler", "search_alg", "checkpoint_config"}
_ADVICE = {
    "checkpoint_freq": "write checkpoint_config: {checkpoint_frequency: N}",
    "checkpoint_at_end": "it belongs under checkpoint_config",
    "keep_checkpoints_num": "write checkpoint_config: {num_to_keep: N}",
    "param_space": "tune.run calls it 'config'",
    "run_or_experiment": "write 'run'",
    "trainable": "write 'run'",
    **dict.fromkeys(("searcher", "search_algorithm"), "tune.run calls it 'search_alg'"),
    **dict.fromkeys(
        (
            *("callbacks", "progress_reporter", "sync_config", "storage_filesystem", "export_formats"),
            *("trial_name_creator", "trial_dirname_creator", "restore", "resume", "resume_config", "scaling_config"),
        ),
        NEEDS_A_SCRIPT,
    ),
    **dict.fromkeys(("local_dir", "storage_path", "verbose", "log_to_file"), "remove it, as the run sets it"),
    **dict.fromkeys(
        ("gpu", "gpus", "num_gpus"), "ask for GPUs in resources_per_trial, or in config for an RLlib algorithm"
    ),
    **dict.fromkeys(("expect", "reproduces", "timeout", "runtime_env"), "it belongs at the top level"),
}


class CheckpointKeys(Section):
    """The arguments of Tune's `CheckpointConfig`."""

    num_to_keep: Count | None = Field(default=None, description="How many checkpoints a trial keeps.")
    checkpoint_score_attribute: Name | None = Field(default=None, description="The metric that ranks checkpoints.")
    checkpoint_score_order: Mode | None = Field(default=None, description="Whether the best is its `min` or `max`.")
    checkpoint_frequency: Index | None = Field(default=None, description="Iterations between checkpoints.")
    checkpoint_at_end: Boolean | None = Field(default=None, description="Whether a trial saves as it ends.")


class TuneSpec(Section):
    """The keyword arguments of `tune.run`, spelt as in Ray's experiment files."""

    may_be_blank = frozenset({"config", "stop", "checkpoint_config"})
    other_keys = ("env",)

    run: WrittenTarget = Field(
        description="`hold_gpu`, an RLlib algorithm, `file.py:name` relative to this file, or `pkg.module:name`."
    )
    config: dict[str, Any] = Field(
        default={},
        description="Each trial's config. A value at any depth may be `{grid_search: [...]}`, `{choice: [...]}`, "
        "`{sample_from: file.py:name}`, or another of Tune's sampling functions with its arguments, as in "
        "`{quniform: [a, b, q]}`.",
    )
    config_targets: dict[KeyPath, Target] = Field(
        default={}, exclude=True, description="The user's code that the config names, by its paths there."
    )
    num_samples: Count = Field(default=1, description="How many times the grid is run.")
    stop: dict[Name, Number] | None = Field(
        default=None, description="A trial stops once any metric reaches its value."
    )
    resources_per_trial: ResourcesPerTrial | None = Field(
        default=None,
        description="What a trial reserves: `{cpu: 1, gpu: 1}`, a list of bundles, or a function of the config as "
        "`file.py:name`. Not for RLlib.",
    )
    reuse_actors: Boolean = Field(default=False, description="Whether one process may serve several trials in turn.")
    max_failures: Retries = Field(default=0, description="How often a failed trial is retried; -1 is without end.")
    fail_fast: Boolean = Field(default=False, description="Whether the first failed trial ends the run.")
    max_concurrent_trials: Count | None = Field(default=None, description="The most trials that run at once.")
    time_budget_s: Duration | None = Field(default=None, description="Tune stops all trials after this long.")
    metric: Name | None = Field(default=None, description="The metric that the scheduler compares trials by.")
    mode: Mode | None = Field(default=None, description="Whether the metric is best at its `min` or its `max`.")
    name: Name | None = Field(default=None, description="The experiment's name.")
    checkpoint_config: Annotated[dict[str, Any], as_mapping(CheckpointKeys)] | None = Field(
        default=None, description="When trials save checkpoints."
    )
    scheduler: WrittenScheduler | None = Field(
        default=None, description="A name such as `ASHA` or `PBT`, or a mapping of `name` and the scheduler's options."
    )
    search_alg: WrittenSearcher | None = Field(
        default=None, description="A name such as `optuna`, or a mapping of `name` and the algorithm's options."
    )

    @property
    def bundles(self) -> tuple[Bundle, ...] | None:
        """The bundles that Ray reserves for `resources_per_trial`. None if that is a function, or not given."""
        resources = self.resources_per_trial
        return None if resources is None or isinstance(resources, Target) else bundles_of(resources)

    @property
    def resources_function(self) -> Target | None:
        return self.resources_per_trial if isinstance(self.resources_per_trial, Target) else None

    @property
    def trial_count(self) -> int:
        return self.num_samples * count_variants(self.config)

    def keyword_arguments(self) -> dict[str, Any]:
        """Returns the arguments that were given and that `tune.run` takes as they are."""
        return {key: value for key, value in self.written().items() if key not in _NOT_PASSED_THROUGH}

    @classmethod
    def advice(cls, key: str) -> str | None:
        return _ADVICE.get(key)

    @classmethod
    def prepare(cls, given: dict[str, Any], around: Surroundings) -> Iterator[Problem]:
        is_rllib = _is_rllib(given.get("run"), around)
        if is_rllib and "resources_per_trial" in given:
            cause = "an RLlib algorithm refuses resources_per_trial; ask in config, as with num_gpus_per_learner"
            yield Problem(("resources_per_trial",), cause, at_key=True)
        # Ray's experiment files have RLlib's `env` beside `run`, and RLlib reads it from the config.
        config, env = given.get("config", {}), given.pop("env", None)
        moves_env = env is not None and isinstance(config, Mapping)
        if moves_env and "env" in config:
            yield Problem(("env",), "'env' is given both here and in config", at_key=True)
        elif moves_env and isinstance(env, Mapping) and not is_rllib:
            yield Problem(("env",), "'env' here is RLlib's environment; variables belong at the top level", at_key=True)
        elif moves_env:
            given["config"] = {"env": env, **config}
        if "config" in given:
            for problem in _read_config(given, around, is_rllib=is_rllib):
                yield problem if moves_env and problem.path[:1] == ("env",) else problem.under("config")

    @field_validator("config")
    @classmethod
    def _grid_within_limit(cls, config: dict[str, Any]) -> dict[str, Any]:
        if count_variants(config) > _MAX_TRIALS:
            raise ValueError(f"the grid makes more than the limit of {_MAX_TRIALS:,} trials")
        return config

    @field_validator("num_samples")
    @classmethod
    def _trials_within_limit(cls, num_samples: int, info: ValidationInfo) -> int:
        trials = num_samples * count_variants(info.data.get("config"))
        if trials > _MAX_TRIALS:
            raise ValueError(f"{trials:,} trials are more than the limit of {_MAX_TRIALS:,}")
        return num_samples

    @field_validator("fail_fast")
    @classmethod
    def _excludes_retries(cls, fail_fast: bool, info: ValidationInfo) -> bool:
        if fail_fast and info.data.get("max_failures"):
            raise ValueError("Tune refuses fail_fast together with max_failures")
        return fail_fast

    @field_validator("scheduler")
    @classmethod
    def _can_compare_trials(cls, scheduler: SchedulerSpec, info: ValidationInfo) -> SchedulerSpec:
        for key in ("metric", "mode"):
            if key in scheduler.options and info.data.get(key):
                raise ValueError(f"{key!r} is given both here and beside `run`, which Tune refuses")
        # A `mode` that is missing from the data has a problem of its own, which is reported already.
        lacks_mode = "mode" in info.data and info.data["mode"] is None
        if lacks_mode and scheduler.name != "fifo" and "mode" not in scheduler.options:
            raise ValueError("a scheduler needs `metric` and `mode` beside `run`, to compare trials")
        return scheduler

    @field_validator("search_alg")
    @classmethod
    def _can_search(cls, searcher: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        name = searcher["name"]
        if name == RANDOM or not {"config", "metric", "mode"} <= info.data.keys():
            return searcher
        for key in ("metric", "mode"):
            if key in searcher and info.data[key]:
                raise ValueError(f"{key!r} is given both here and beside `run`; give it once")
            if key not in searcher and not info.data[key]:
                raise ValueError("a search algorithm needs `metric` and `mode` beside `run`, to compare trials")
        forms = forms_in(info.data["config"])
        if "grid_search" in forms:
            raise ValueError(f"{name} takes no grid_search; write choice, and raise num_samples")
        if SAMPLE_FROM in forms:
            raise ValueError(f"{name} takes no {SAMPLE_FROM}; derive that value in the trainable")
        if not forms:
            raise ValueError(f"{name} has nothing to search; give a value in config a form, as in {{uniform: [0, 1]}}")
        return searcher


def _is_rllib(run: object, around: Surroundings) -> bool:
    try:
        return read_target(run, around.folder).kind == "rllib"
    except ValueError:
        return False  # the field reports it


def _is_form(value: Any, path: KeyPath) -> bool:
    """Whether the path leads to a search form, such as `{sample_from: ...}`."""
    for step in path:
        value = value[step]
    return search_form(value) is not None


def _read_config(given: dict[str, Any], around: Surroundings, *, is_rllib: bool) -> list[Problem]:
    """Replaces `given["config"]` with its plain data, adds the code that it names, and returns its problems."""
    problems: list[Problem] = []
    written = with_settings_read(given["config"], problems) if is_rllib else given["config"]
    given["config"] = config = read_data_mapping(written, problems)
    problems += search_problems(config)
    targets = find_targets(config, around.folder, problems) if is_rllib else {}
    faulty = {problem.path for problem in problems}
    for path, value in leaves(config):
        if len(path) > 1 and path[-1] == SAMPLE_FROM and path not in faulty and _is_form(config, path[:-1]):
            try:
                targets[path] = read_function(value, around.folder)
            except ValueError as error:
                problems.append(Problem(path, str(error)))
    if is_rllib or targets:
        given["config_targets"] = targets
    return problems
