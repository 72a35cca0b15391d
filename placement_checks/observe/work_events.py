"""The journal's events about Ray's work: tasks, actors and holders. `work` is Ray's id for a task or an actor."""

from collections.abc import Sequence
from typing import Any, Literal

from placement_checks.observe.events import Event, ProcessEvent, SelfReading

Status = Literal["completed", "failed", "paused", "running", "pending"]


class Submitted(Event, tag="submitted"):
    """A process asked Ray for a task or an actor."""

    work: str
    by: str | None
    """The assignment that asked."""
    holder: str | None
    """The trial whose trainable it is."""


class Assigned(SelfReading, tag="assigned"):
    """A worker began a task, or the life of an actor."""

    id: str
    work: str
    function: str
    kind: Literal["actor", "task"]
    node: str
    group: str | None
    slots: Sequence[tuple[int, float]]
    """How much it holds of which of the node's GPU slots."""
    ray_ids: Sequence[str]
    runtime_env_mask: str | None
    no_masks: str
    """The value of `RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES`."""


class Repeated(ProcessEvent, tag="repeated"):
    """A task without a GPU, on the same terms as the process's last `Assigned`."""

    id: str
    work: str
    function: str


class TaskEnded(ProcessEvent, tag="task_ended"):
    id: str


ROUTINE = (Submitted, Repeated, TaskEnded)
"""The events that come with every task."""


class HolderEvent(Event):
    holder: str


class HolderAdded(HolderEvent, tag="holder_added"):
    name: str
    kind: Literal["trial", "actor"]
    group: str
    bundles: Sequence[dict[str, float]]


class HolderAsked(HolderEvent, tag="holder_asked"):
    asks: Sequence[dict[str, Any]]
    """Each an `Ask`, as `dataclasses.asdict` gives it."""


class HolderActor(HolderEvent, tag="holder_actor"):
    """The holder was given this actor."""

    work: str


class HolderStatus(HolderEvent, tag="holder_status"):
    status: Status
    last_report: float | None
    """It changes with each result."""


class HolderError(HolderEvent, tag="holder_error"):
    error: str


class HolderKept(HolderEvent, tag="holder_kept"):
    """Tune keeps the trial's actor for another."""


class HolderDropped(HolderEvent, tag="holder_dropped"):
    """Tune let go of the actor that it had kept."""
