"""Reads requests for resources, and works out the bundles that Ray reserves for them.

The sections of trials, actors, placement groups and nodes use it. Ray takes any name that it does not know for a custom
resource, so a slip such as `gpus` would reserve no GPU. Names that resemble Ray's own are therefore refused.
"""

import re
from collections.abc import Mapping
from numbers import Real
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, ValidationInfo

from placement_checks.scenario.reading.problems import Problem, describe, nearest
from placement_checks.scenario.reading.tree import canonical
from placement_checks.scenario.values.scalars import Amount, Memory, Name, read_amount, read_memory, read_name
from placement_checks.scenario.values.section import Section, refuse, surroundings
from placement_checks.scenario.values.targets import Target, read_function

Bundle = dict[str, float]
"""Amounts of resources that are reserved together on one node, under Ray's names."""

_RAY_NAMES = {"cpu": "CPU", "gpu": "GPU", "memory": "memory", "accelerator_type": "accelerator_type"}
_ACCELERATOR_SHARE = 0.001  # what Ray itself reserves of a node's accelerator_type resource


def make_bundle(
    *, cpu: float, gpu: float, memory: float, accelerator_type: str | None, custom: Mapping[str, float]
) -> Bundle:
    """Returns a bundle under Ray's names, without the zeros that Ray drops."""
    bundle = {"CPU": cpu, "GPU": gpu, "memory": memory, **custom}
    if accelerator_type:
        bundle[f"accelerator_type:{accelerator_type}"] = _ACCELERATOR_SHARE
    return without_zeros(bundle)


def without_zeros(bundle: Mapping[str, float]) -> Bundle:
    return {name: float(amount) for name, amount in bundle.items() if amount}


def _resembled_resource(name: str) -> str | None:
    """Returns the resource of Ray's own that `name` is probably meant for, if there is one."""
    key = canonical(name).removeprefix("num_").removeprefix("extra_")
    if ":" in key or key[-1:].isdigit():
        return None
    match = nearest(key, _RAY_NAMES, cutoff=0.85)
    return _RAY_NAMES[match] if match else None


def _read_custom_name(value: object) -> str:
    name = read_name(value)
    resource = _resembled_resource(name)
    if resource:
        raise ValueError(f"{name!r} is not a custom resource; ask for {resource} with its own key")
    return name


CustomResources = dict[Annotated[str, BeforeValidator(_read_custom_name)], Amount]


class TrialResources(Section):
    """What one trial reserves, as a single bundle."""

    cpu: Amount = Field(default=0, description="CPUs. None are reserved if only other resources are given.")
    gpu: Amount = Field(default=0, description="GPUs: a whole number, or a fraction of one.")
    memory: Memory = Field(default=0, description="The host's memory, not the GPU's.")
    accelerator_type: Name | None = Field(default=None, description="A node's type of GPU, as Ray labels it.")
    custom_resources: CustomResources = Field(default={}, description="Amounts of custom resources, by name.")

    @classmethod
    def advice(cls, key: str) -> str | None:
        if key.startswith("extra_") or key == "bundles":
            return "write resources_per_trial as a list of bundles, such as [{CPU: 1}, {GPU: 1}]"
        resource = _resembled_resource(key)
        return f"did you mean {resource.lower()!r}?" if resource else None


def bundles_of(resources: Mapping[str, Any] | list[Bundle]) -> tuple[Bundle, ...]:
    """Returns what Tune reserves for a validated `resources_per_trial`."""
    if isinstance(resources, list):
        return tuple(map(without_zeros, resources))
    if not resources:
        return ({"CPU": 1.0},)
    bundle = make_bundle(
        cpu=resources.get("cpu", 0),
        gpu=resources.get("gpu", 0),
        memory=resources.get("memory", 0),
        accelerator_type=resources.get("accelerator_type"),
        custom=resources.get("custom_resources", {}),
    )
    return (bundle,)


def _read_entry(name: str, value: object) -> tuple[str, float]:
    """Reads one entry of a bundle, and returns Ray's name for the resource with the amount."""
    match _RAY_NAMES.get(canonical(name)):
        case "accelerator_type":
            return f"accelerator_type:{read_name(value)}", _ACCELERATOR_SHARE
        case "memory":
            return "memory", float(read_memory(value))
        case str() as resource:
            return resource, read_amount(value)
    resembled = _resembled_resource(name)
    if resembled:
        raise ValueError(f"Ray would take {name!r} for a custom resource; did you mean {resembled!r}?")
    return read_name(name), read_amount(value)


def read_bundles(written: list[Any] | tuple[Any, ...]) -> list[Bundle]:
    """Reads a list of bundles, and raises the problems of all of them together. Amounts of zero are kept."""
    problems: list[Problem] = []
    bundles = [_read_bundle(bundle, index, problems) for index, bundle in enumerate(written)]
    refuse(problems)
    return bundles


def _read_bundle(written: object, index: int, problems: list[Problem]) -> Bundle:
    if not isinstance(written, Mapping):
        problems.append(Problem((index,), f"expected a bundle such as {{CPU: 1, GPU: 1}}, got {describe(written)}"))
        return {}
    bundle = {}
    for key, value in written.items():
        try:
            name, amount = _read_entry(str(key), value)
        except ValueError as error:
            problems.append(Problem((index, str(key)), str(error)))
            continue
        if name in bundle:
            problems.append(Problem((index, str(key)), f"{key!r} repeats {name!r}", at_key=True))
        bundle[name] = amount
    return bundle


def returned_bundle(asked: object) -> Bundle:
    """Returns what Tune reserves when the user's function of the config returns `asked`. Raises `ValueError`."""
    if asked is not None and not isinstance(asked, dict):
        raise ValueError(f"expected a dict or a tune.PlacementGroupFactory, got {describe(asked)}")
    remaining: dict[str, Any] = dict(asked or {"cpu": 1})
    custom = remaining.pop("custom_resources", None)
    bundle = {name: remaining.pop(name.lower(), remaining.pop(name, 0)) for name in ("CPU", "GPU", "memory")}
    for name, amount in {**bundle, **remaining, **(custom or {})}.items():
        resembled = _resembled_resource(str(name))
        if resembled and name not in bundle:
            raise ValueError(f"Tune would take {name!r} for a custom resource; did you mean {resembled!r}?")
        if isinstance(amount, bool) or not isinstance(amount, Real) or not float(amount) >= 0:
            raise ValueError(f"expected an amount for {name}, got {describe(amount)}")
    bundle = without_zeros({**bundle, **(custom or remaining)})
    if not bundle:
        raise ValueError("it reserves nothing")
    return bundle


def _read_resources(value: object, info: ValidationInfo) -> dict[str, Any] | list[Bundle] | Target:
    """Reads `resources_per_trial`, which is a function's name, a list of bundles, or the mapping of one bundle."""
    resources: dict[str, Any] | list[Bundle]
    if isinstance(value, Target) or (isinstance(value, str) and re.search(r"\.py\b|:[^\W\d]", value)):
        return read_function(value, surroundings(info).folder)
    if isinstance(value, list | tuple):
        resources = read_bundles(value)
    elif isinstance(value, Mapping):
        resources = TrialResources.model_validate(value).written()
    else:
        forms = "a mapping such as {cpu: 1, gpu: 1}, a list of bundles, or a function as file.py:name"
        raise ValueError(f"expected {forms}, got {describe(value)}")
    bundles = bundles_of(resources)
    if not any(bundles):
        raise ValueError("reserves nothing, which Tune refuses")
    refuse(
        Problem((index,), "only the first bundle may be empty")
        for index, bundle in enumerate(bundles)
        if index and not bundle
    )
    return resources


ResourcesPerTrial = Annotated[
    Target | dict[str, Any] | list[Bundle],
    BeforeValidator(_read_resources, json_schema_input_type=TrialResources | list[dict[str, Amount]] | str),
]
