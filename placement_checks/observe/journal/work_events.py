"""The journal's events about Ray's work: tasks, actors and holders. `work` is Ray's id for a task or an actor."""

from collections.abc import Sequence
from typing import Any, Literal

from placement_checks.observe.journal.events import JournalEvent, ProcessEvent, SelfReading

Status = Literal["completed", "failed", "paused", "running", "pending"]


class Joining(ProcessEvent, tag="joining"):
    """The process connects to Ray."""

    cluster: str
    worker_id: str | None
    """Ray's id for it; None for a driver."""
    by: str | None
    """The assignment that it descends from."""
    versions: dict[str, str] | None = None
    """A driver's word on the Ray that it has imported."""


class NodeStarted(JournalEvent, tag="node_started"):
    """A process started a raylet, under these variables."""

    node: str
    mask: str | None
    order: str | None


class Leaving(ProcessEvent, tag="leaving"):
    """A driver has called `ray.shutdown`, or its script has ended."""

    job: str
    since: float
    """From then on, it may have dropped handles only because it was on its way out."""


class Submitted(JournalEvent, tag="submitted"):
    """A process asked Ray for a task or an actor."""

    work: str
    by: str | None
    """The assignment that asked."""
    function: str = ""
    kind: Literal["actor", "task"] = "task"
    holder: str | None = None
    """The trial whose trainable it is."""
    resources: dict[str, float] | None = None
    """Given only if GPUs are among them."""
    group: str | None = None
    detached: bool = False
    bundle: int | None = None
    """The index that it names. This field and the next are given only with `resources`."""
    is_confined: bool = False
    """Labels or an affinity keep it to certain nodes."""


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
    job: str = ""
    bundle: int | None = None


class Repeated(ProcessEvent, tag="repeated"):
    """A task without a GPU, on the same terms as the process's last `Assigned`."""

    id: str
    work: str
    function: str


class TaskEnded(ProcessEvent, tag="task_ended"):
    id: str


class Constructed(ProcessEvent, tag="constructed"):
    """An actor's constructor has ended. If it raised, a `Raised` follows."""

    id: str


class Titled(ProcessEvent, tag="titled"):
    """An actor has learnt what its library calls it."""

    id: str
    title: str


class Raised(ProcessEvent, tag="raised"):
    """A task or a constructor raised."""

    id: str
    error: str | None
    """None if it was only cancelled."""


class Exiting(ProcessEvent, tag="exiting"):
    """A worker begins to exit."""

    on_purpose: bool
    """It called `exit_actor`."""


class Killed(JournalEvent, tag="killed"):
    """`ray.kill` is being called."""

    work: str
    may_restart: bool = False


class Cancelled(JournalEvent, tag="cancelled"):
    """`ray.cancel` is being called."""

    work: str
    force: bool = False
    recursive: bool = True


class Dropped(JournalEvent, tag="dropped"):
    """A driver let go of its handle on a GPU actor. Others may have one, and a call that waits counts as one."""

    work: str


ROUTINE = (Submitted, Repeated, TaskEnded, Raised, Cancelled)
"""The events that can come with every task."""


class GroupAsked(JournalEvent, tag="group_asked"):
    """From its maker, and again from Ray's tables, which do not say `by` whom."""

    group: str
    name: str = ""
    bundles: Sequence[dict[str, float]]
    """Empty for one that Tune made."""
    by: str | None = None


class GroupPlaced(JournalEvent, tag="group_placed"):
    group: str


class GroupRemoved(JournalEvent, tag="group_removed"):
    group: str


class GroupGivenBack(JournalEvent, tag="group_given_back"):
    """`pin` tried the group, and does not keep it."""

    group: str


# From Ray's tables, which a driver reads. They bear the time at which it happened.


class WorkerListed(JournalEvent, tag="worker_listed"):
    worker_id: str
    pid: int
    node: str


class WorkerDied(JournalEvent, tag="worker_died"):
    """Ray took the worker for dead, and freed what it held."""

    worker_id: str
    by_ray: bool = False
    """Ray ended it in the ordinary course of things."""
    error: str = ""


class ActorPlaced(JournalEvent, tag="actor_placed"):
    work: str
    function: str
    worker_id: str
    pid: int
    node: str
    group: str | None = None
    slots: Sequence[tuple[int, float]]
    job: str = ""
    has_started: bool = False
    """Ray has heard that its constructor ran."""


class ActorDied(JournalEvent, tag="actor_died"):
    """Ray has marked the actor as dead, and not as restarting."""

    work: str
    cause: Literal["killed", "orphaned", "failed"]
    """`orphaned` if its handles or its owner went."""
    error: str = ""


class Waited(JournalEvent, tag="waited"):
    """Requests of one shape have stayed in Ray's queue. The fields are those of the evidence's `Wait`."""

    since: float
    bundles: Sequence[dict[str, float]]
    count: int
    nodes: Sequence[dict[str, Any]]
    queued_on: str | None = None
    inside: str | None = None
    """The placement group that they are aimed at."""
    bundle: int | None = None
    strategy: str | None = None
    pending: Sequence[str] = ()
    """The placement groups that wait."""


# From Tune's loop, and from the launcher of `actors:`.


class HolderEvent(JournalEvent):
    holder: str


class HolderAdded(HolderEvent, tag="holder_added"):
    name: str
    kind: Literal["trial", "actor"]
    group: str
    bundles: Sequence[dict[str, float]]
    is_over: bool = False
    """It had ended already when its experiment was restored."""
    config: Sequence[str] = ()


class HolderRestarted(HolderEvent, tag="holder_restarted"):
    """On restoring an experiment, Tune gave a new id to a trial that is to start afresh."""

    was: str


class HolderAsked(HolderEvent, tag="holder_asked"):
    asks: Sequence[dict[str, Any]]
    """Each an `Ask`, as `dataclasses.asdict` gives it."""


class HolderActor(HolderEvent, tag="holder_actor"):
    """The holder was given this actor."""

    work: str


class HolderStatus(HolderEvent, tag="holder_status"):
    status: Status
    progressed: bool = True
    """For a status that ends an attempt: whether that gave a result."""
    config: Sequence[str] | None = None
    """Given as a trial starts, since a scheduler may have changed it."""


class HolderError(HolderEvent, tag="holder_error"):
    error: str


class HolderKept(HolderEvent, tag="holder_kept"):
    """Tune keeps the trial's actor for another."""


class HolderDropped(HolderEvent, tag="holder_dropped"):
    """Tune let go of the actor that it had kept."""
