"""The `actors:` form: named groups of plain Ray actors."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator

from placement_checks.scenario.data import DataMapping
from placement_checks.scenario.devices import DeviceSelector
from placement_checks.scenario.environment import RuntimeEnv
from placement_checks.scenario.problems import describe
from placement_checks.scenario.resources import Bundle, CustomResources, make_bundle
from placement_checks.scenario.scalars import Amount, Count, Memory, Name, Retries, whole_number
from placement_checks.scenario.section import Section
from placement_checks.scenario.targets import HOLD_GPU, Target, WrittenTarget

_MAX_ACTORS = 10_000
_NOT_RAY_OPTIONS = {"count", "run", "config", "method", "pin"}


class ActorSpec(Section):
    """Actors that are alike: what they run, and Ray's options for them."""

    may_be_blank = frozenset({"config", "resources", "runtime_env"})

    count: Annotated[int, BeforeValidator(whole_number(1, _MAX_ACTORS))] = Field(
        default=1, description="How many of these actors start."
    )
    run: WrittenTarget = Field(
        default=HOLD_GPU, description="`hold_gpu`, or a function or class as `file.py:name` or `pkg.module:name`."
    )
    config: DataMapping = Field(default={}, description="Handed to `run`, if that takes an argument.")
    method: Name | None = Field(default=None, description="A method of the class, called once the actor is up.")
    num_gpus: Amount | None = Field(default=None, description="GPUs that each reserves, such as 1 or 1/8.")
    num_cpus: Amount | None = Field(default=None, description="CPUs that each reserves.")
    memory: Memory | None = Field(default=None, description="The host's memory that each reserves.")
    resources: CustomResources | None = Field(default=None, description="Amounts of custom resources, by name.")
    accelerator_type: Name | None = Field(default=None, description="A node's type of GPU. It does not pick a card.")
    runtime_env: RuntimeEnv | None = Field(default=None, description="These actors' own runtime environment.")
    max_restarts: Retries | None = Field(default=None, description="How often Ray restarts one; -1 is without end.")
    max_concurrency: Count | None = Field(default=None, description="How many calls one serves at once.")
    pin: DeviceSelector | None = Field(
        default=None, description="The card that they must get. Needs `num_gpus` above 0 and at most 1."
    )

    def options(self) -> dict[str, Any]:
        """Ray's options that were given, ready for `.options(**...)`."""
        return {key: value for key, value in self.written().items() if key not in _NOT_RAY_OPTIONS}

    @property
    def bundle(self) -> Bundle:
        """What one actor holds while it lives. Ray adds a CPU as soon as it asks for a GPU or a custom resource."""
        asks = self.num_gpus is not None or self.resources or self.accelerator_type
        return make_bundle(
            cpu=(1 if asks else 0) if self.num_cpus is None else self.num_cpus,
            gpu=self.num_gpus or 0,
            memory=self.memory or 0,
            accelerator_type=self.accelerator_type,
            custom=self.resources or {},
        )

    @field_validator("run")
    @classmethod
    def _is_no_algorithm(cls, run: Target) -> Target:
        if run.kind == "rllib":
            raise ValueError(f"{run.name} is an RLlib algorithm; run it under `tune`")
        return run

    @field_validator("method")
    @classmethod
    def _has_a_class(cls, method: str, info: ValidationInfo) -> str:
        if not method.isidentifier():
            raise ValueError(f"expected the name of a method, got {describe(method)}")
        if info.data.get("run") == HOLD_GPU:
            raise ValueError("a method needs a class of yours in `run`")
        return method

    @field_validator("pin")
    @classmethod
    def _reserves_part_of_one_card(cls, pin: DeviceSelector, info: ValidationInfo) -> DeviceSelector:
        if not 0 < (info.data.get("num_gpus", 1) or 0) <= 1:
            raise ValueError("pinning needs num_gpus above 0 and at most 1")
        return pin
