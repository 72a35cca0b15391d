"""Reads `scheduler:` under `tune:`, which names one of Tune's trial schedulers and gives its options.

A search algorithm is written in the same way, so `searchers` shares `read_named` and `named_schema`.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema

from placement_checks.scenario.reading.problems import Problem, describe, suggestion
from placement_checks.scenario.reading.tree import canonical, written_key
from placement_checks.scenario.sections.search import SAMPLE_FROM, forms_in, search_problems
from placement_checks.scenario.values.data import read_data, read_data_mapping
from placement_checks.scenario.values.scalars import read_boolean, read_mode, read_name, read_number
from placement_checks.scenario.values.section import refuse

# `create_scheduler` drops options that it does not know without a word, so they are checked here.
_COMMON = ("time_attr", "metric", "mode")
_HALVING = (*_COMMON, "max_t", "reduction_factor", "stop_last_trials")
_POPULATION = (*_COMMON, "perturbation_interval", "quantile_fraction", "log_config", "require_attrs", "synch")
_OPTIONS = {
    "fifo": (),
    "async_hyperband": (*_HALVING, "grace_period", "brackets"),
    "hyperband": _HALVING,
    "median_stopping_rule": (*_COMMON, "grace_period", "min_samples_required", "min_time_slice", "hard_stop"),
    "pbt": (*_POPULATION, "burn_in_period", "hyperparam_mutations", "resample_probability", "perturbation_factors"),
    "pb2": (*_POPULATION, "hyperparam_bounds"),
}
_REQUIRED_OPTION = {"pbt": "hyperparam_mutations", "pb2": "hyperparam_bounds"}
_BOOLEAN_OPTIONS = {"stop_last_trials", "hard_stop", "log_config", "require_attrs", "synch"}
_NAME_BY_SPELLING = {name.replace("_", ""): name for name in _OPTIONS} | {
    "asha": "async_hyperband",
    "median": "median_stopping_rule",
    "medianstopping": "median_stopping_rule",
    "populationbasedtraining": "pbt",
}
_SHOWN_NAMES = ("ASHA", "PBT", "PB2", "HyperBand", "median_stopping_rule", "FIFO")
_OPTIONS_THAT_TAKE_OBJECTS = ("sampler", "storage", "space", "custom_explore_fn", "ax_client", "analysis")
NEEDS_A_SCRIPT = "YAML cannot say that; write the search in Python, and run it with `script:`"


class SchedulerSpec(BaseModel):
    """The arguments of `ray.tune.create_scheduler`."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    name: str = Field(description="The scheduler's name as `create_scheduler` knows it.")
    options: dict[str, Any] = Field(
        default={}, description="Its keyword arguments. `hyperparam_mutations` may hold sampling forms."
    )


def _read_scheduler_name(value: object) -> str:
    written = read_name(value)
    name = _NAME_BY_SPELLING.get(canonical(written).replace("_", "").removesuffix("scheduler"))
    if name:
        return name
    if ":" in written or any(word in canonical(written) for word in ("bohb", "resource", "replay")):
        raise ValueError(f"the scheduler {written!r} has no name here; {NEEDS_A_SCRIPT}")
    raise ValueError(f"unknown scheduler {written!r}; {suggestion(written, _SHOWN_NAMES, noun='schedulers')}")


def _read_option(option: str, value: object, problems: list[Problem]) -> Any:
    if option in _BOOLEAN_OPTIONS:
        return read_boolean(value)
    match option:
        case "time_attr" | "metric":
            return read_name(value)
        case "mode":
            return read_mode(value)
        case "perturbation_factors":
            return read_data(value, problems, (option,))
        case "hyperparam_mutations" | "hyperparam_bounds":
            space = read_data_mapping(value, problems, (option,))
            problems += (problem.under(option) for problem in search_problems(space))
            if SAMPLE_FROM in forms_in(space):
                raise ValueError(f"Tune's schedulers refuse {SAMPLE_FROM}")
            return space
    number = read_number(value)
    return int(number) if number.is_integer() else number


def _read_scheduler(value: object) -> SchedulerSpec:
    if isinstance(value, SchedulerSpec):
        return value
    name, options = read_named(value, "ASHA", _read_scheduler_name, _OPTIONS, _read_option, _REQUIRED_OPTION)
    return SchedulerSpec(name=name, options=options)


def read_named(
    value: object,
    example: str,
    name_of: Callable[[object], str],
    known: Mapping[str, Sequence[str]],
    option_of: Callable[[str, object, list[Problem]], Any],
    required: Mapping[str, str] | None = None,
) -> tuple[str, dict[str, Any]]:
    """Reads one of Tune's objects, written as its name or as a mapping of `name` and options, and returns both.

    `name_of` reads the name, and `option_of` one option. By name, `known` lists the options and `required` has the one
    that must be given. `example` is a name for messages.
    """
    if not isinstance(value, str | Mapping):
        raise ValueError(f"expected a name such as {example}, or a mapping with a name, got {describe(value)}")
    written = {"name": value} if isinstance(value, str) else dict(value)
    name_key = written_key(written, "name")
    if name_key is None:
        raise ValueError("the key 'name' is required")
    name = name_of(written.pop(name_key))
    options: dict[str, Any] = {}
    problems: list[Problem] = []
    for key, item in written.items():
        option = canonical(key)
        if option not in known[name]:
            advice = suggestion(option, known[name], noun="options") if known[name] else "it takes none"
            if option in _OPTIONS_THAT_TAKE_OBJECTS:
                advice = NEEDS_A_SCRIPT
            problems.append(Problem((str(key),), f"{name} has no option {key!r}; {advice}", at_key=True))
        elif option in options:
            problems.append(Problem((str(key),), f"{key!r} repeats {option!r}", at_key=True))
        else:
            try:
                options[option] = option_of(option, item, problems)
            except ValueError as error:
                problems.append(Problem((str(key),), str(error)))
    needed = (required or {}).get(name)
    if needed and written_key(written, needed) is None:
        problems.append(Problem((), f"{name} needs the option {needed!r}"))
    refuse(problems)
    return name, options


def named_schema(examples: Iterable[str]) -> WithJsonSchema:
    name = {"type": "string", "examples": list(examples)}
    return WithJsonSchema({"anyOf": [name, {"type": "object", "properties": {"name": name}}]})


WrittenScheduler = Annotated[SchedulerSpec, BeforeValidator(_read_scheduler), named_schema(_SHOWN_NAMES)]
