"""Reads `actors:`, which lists plain Ray actors by name, and the tasks that `steps:` can run beside them.

`workloads.actors` runs what these sections describe.
"""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, ValidationInfo, WithJsonSchema, field_validator

from placement_checks.scenario.reading.problems import Problem, describe
from placement_checks.scenario.sections.devices import DeviceSelector
from placement_checks.scenario.sections.groups import EACH, BundleChoice, GroupSpec, SchedulingStrategy
from placement_checks.scenario.values.data import DataMapping
from placement_checks.scenario.values.environment import RuntimeEnv
from placement_checks.scenario.values.resources import Bundle, CustomResources, make_bundle
from placement_checks.scenario.values.scalars import Amount, Count, Index, Memory, Name, Retries, whole_number
from placement_checks.scenario.values.section import Section, Surroundings, surroundings
from placement_checks.scenario.values.targets import BUILT_IN, HOLD_GPU, Target, read_target

HOLD_CONTEXT = Target(kind="builtin", name="hold_context", text="hold_context")
_MAX_ACTORS = 10_000
"""The highest `count` of one entry."""
_NOT_RAY_OPTIONS = {"count", "run", "config", "method", "pin", "group", "bundle"}


def _read_run(value: object, info: ValidationInfo) -> Target:
    if isinstance(value, str) and value.strip().lower() == HOLD_CONTEXT.name:
        return HOLD_CONTEXT
    run = read_target(value, surroundings(info).folder)
    if run.kind == "rllib":
        raise ValueError(f"{run.name} is an RLlib algorithm; run it under `tune`")
    return run


_Run = Annotated[
    Target,
    BeforeValidator(_read_run),
    WithJsonSchema({"type": "string", "examples": [BUILT_IN, HOLD_CONTEXT.name, "work.py:serve", "pkg.module:name"]}),
]


class WorkSpec(Section):
    """What actors and tasks have in common: what they run, what they reserve, and where."""

    may_be_blank = frozenset({"config", "resources", "runtime_env"})

    count: Annotated[int, BeforeValidator(whole_number(1, _MAX_ACTORS))] = Field(
        default=1, description="How many of them start."
    )
    run: _Run = Field(
        default=HOLD_GPU, description="`hold_gpu`, `hold_context`, or your code as `file.py:name` or `pkg.module:name`."
    )
    config: DataMapping = Field(default={}, description="Handed to `run`, if that takes an argument.")
    num_gpus: Amount | None = Field(default=None, description="GPUs that each reserves, such as 1 or 1/8.")
    num_cpus: Amount | None = Field(default=None, description="CPUs that each reserves.")
    memory: Memory | None = Field(default=None, description="The host's memory that each reserves.")
    resources: CustomResources | None = Field(default=None, description="Amounts of custom resources, by name.")
    accelerator_type: Name | None = Field(default=None, description="A node's type of GPU. It does not pick a card.")
    runtime_env: RuntimeEnv | None = Field(default=None, description="Their own runtime environment.")
    scheduling_strategy: SchedulingStrategy | None = Field(
        default=None, description="How Ray picks their nodes, outside a placement group."
    )
    group: Name | None = Field(default=None, description="The placement group in which they run.")
    bundle_index: BundleChoice | None = Field(
        default=None,
        alias="bundle",
        description="The index of their bundle, or `each` for one bundle after another. By default Ray chooses.",
    )

    def options(self) -> dict[str, Any]:
        """Returns Ray's options that were given, for `.options(**...)`. The placement group is not among them."""
        return {key: value for key, value in self.written().items() if key not in _NOT_RAY_OPTIONS}

    @property
    def bundle(self) -> Bundle:
        """The resources that one actor or task holds while it lives."""
        return make_bundle(
            cpu=self._default_cpus if self.num_cpus is None else self.num_cpus,
            gpu=self.num_gpus or 0,
            memory=self.memory or 0,
            accelerator_type=self.accelerator_type,
            custom=self.resources or {},
        )

    @property
    def _default_cpus(self) -> float:
        return 1

    def index_of(self, number: int, groups: Mapping[str, GroupSpec]) -> int | None:
        """Returns the index of the bundle that the actor or task with this number is aimed at. None if Ray chooses."""
        if self.group and self.bundle_index == EACH:
            return number % len(groups[self.group].bundles)
        return self.bundle_index if isinstance(self.bundle_index, int) else None

    def lacks_cpus(self, groups: Mapping[str, GroupSpec]) -> bool:
        """Whether it leaves `num_cpus` to Ray's default, and a bundle that it may land in has no CPU to give."""
        if self.group is None or self.num_cpus is not None:
            return False
        bundles = groups[self.group].bundles
        if isinstance(self.bundle_index, int):
            return "CPU" not in bundles[self.bundle_index]
        without_cpus = [bundle for bundle in bundles if "CPU" not in bundle]
        if self.bundle_index == EACH:
            return bool(without_cpus)
        return without_cpus == bundles or any("GPU" in bundle for bundle in without_cpus)

    @classmethod
    def advice(cls, key: str) -> str | None:
        meant = {
            "placement_group": "group",
            "placement_group_bundle_index": "bundle",
            "strategy": "scheduling_strategy",
        }
        return f"did you mean {meant[key]!r}?" if key in meant else None

    @classmethod
    def prepare(cls, given: dict[str, Any], around: Surroundings) -> Iterator[Problem]:
        if "bundle" in given and "group" not in given:
            yield Problem(("bundle",), "a bundle needs the name of its placement group in 'group'", at_key=True)
        ways = [key for key in ("group", "pin", "scheduling_strategy") if key in given]
        if len(ways) > 1:
            yield Problem((ways[1],), f"give either {ways[0]!r} or {ways[1]!r}, not both", at_key=True)


class TaskSpec(WorkSpec):
    """Tasks that are alike: what they run, and Ray's options for them."""

    max_calls: Index | None = Field(
        default=None, description="How many of them one worker runs; 0 is without end. With `num_gpus` it is 1."
    )


class ActorSpec(WorkSpec):
    """Actors that are alike: what they run, and Ray's options for them."""

    method: Name | None = Field(default=None, description="A method of the class, called once the actor is up.")
    max_restarts: Retries | None = Field(default=None, description="How often Ray restarts one; -1 is without end.")
    max_concurrency: Count | None = Field(default=None, description="How many calls one serves at once.")
    pin: DeviceSelector | None = Field(
        default=None, description="The card that they must get. Needs `num_gpus` above 0 and at most 1."
    )

    @property
    def _default_cpus(self) -> float:
        """Ray adds a CPU as soon as an actor asks for a GPU or a custom resource."""
        return 1 if self.num_gpus is not None or self.resources or self.accelerator_type else 0

    @field_validator("method")
    @classmethod
    def _has_a_class(cls, method: str, info: ValidationInfo) -> str:
        if not method.isidentifier():
            raise ValueError(f"expected the name of a method, got {describe(method)}")
        if info.data.get("run") in (HOLD_GPU, HOLD_CONTEXT):
            raise ValueError("a method needs a class of yours in `run`")
        return method

    @field_validator("pin")
    @classmethod
    def _reserves_part_of_one_card(cls, pin: DeviceSelector, info: ValidationInfo) -> DeviceSelector:
        if not 0 < (info.data.get("num_gpus", 1) or 0) <= 1:
            raise ValueError("pinning needs num_gpus above 0 and at most 1")
        return pin
