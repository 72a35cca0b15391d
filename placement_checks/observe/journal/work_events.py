"""The journal's events about Ray's work: tasks, actors, placement groups and holders.

In all of them, `work` is Ray's id for a task or an actor, and `id` names an *assignment*: one task, or one actor's
life, in one process. A *holder* is what a reservation belongs to, such as a Tune trial.
"""

from collections.abc import Sequence
from typing import Any, Literal

from placement_checks.observe.journal.events import JournalEvent, ProcessEvent, SelfReading

Status = Literal["completed", "failed", "paused", "running", "pending"]


class Joining(ProcessEvent, tag="joining"):
    """The probe writes this as its process connects to Ray."""

    cluster: str
    worker_id: str | None
    """Ray's id for the worker. None for a driver."""
    by: str | None
    """The assignment that it descends from."""
    versions: dict[str, str] | None = None
    """A driver's word on the Ray that it has imported."""


class NodeStarted(JournalEvent, tag="node_started"):
    """A raylet was started under these variables. The starter's probe writes this, or a script's companion."""

    node: str
    mask: str | None
    order: str | None


class Leaving(ProcessEvent, tag="leaving"):
    """A driver's probe writes this when `ray.shutdown` is called, or the script has ended."""

    job: str
    since: float
    """From then on, it may have dropped handles only because it was on its way out."""


class Submitted(JournalEvent, tag="submitted"):
    """The probe writes this when its process has asked Ray for a task or an actor."""

    work: str
    by: str | None
    """The assignment that asked."""
    function: str = ""
    kind: Literal["actor", "task"] = "task"
    holder: str | None = None
    """The trial whose trainable it is."""
    resources: dict[str, float] | None = None
    """What it asks for. Given only if GPUs are among that."""
    group: str | None = None
    detached: bool = False
    name: str | None = None
    """The name that an actor was given."""
    bundle: int | None = None
    """The index of the bundle that it names. This field and the next are given only with `resources`."""
    is_confined: bool = False
    """Labels or an affinity keep it to certain nodes."""


class Assigned(SelfReading, tag="assigned"):
    """A worker's probe writes this as a task or the life of an actor begins, once Ray has set the mask."""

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
    """A worker's probe writes this short form of `Assigned` for a task without a GPU, on the terms of the last."""

    id: str
    work: str
    function: str


class TaskEnded(ProcessEvent, tag="task_ended"):
    """A worker's probe writes this as a task ends, before its caller can know."""

    id: str


class Constructed(ProcessEvent, tag="constructed"):
    """A worker's probe writes this when an actor's constructor has ended. If it raised, a `Raised` follows.

    It is not written for a constructor that an exit cut short. For a Serve replica it means the deployment's.
    """

    id: str


class Titled(ProcessEvent, tag="titled"):
    """A worker's probe writes this once, after the call in which an actor has learnt what its library calls it."""

    id: str
    title: str


class Raised(ProcessEvent, tag="raised"):
    """A worker's probe writes this when a task or a constructor has raised."""

    id: str
    error: str | None
    """None if it was only cancelled."""


class Exiting(ProcessEvent, tag="exiting"):
    """A worker's probe writes this as the worker begins to exit."""

    on_purpose: bool
    """Whether it called `exit_actor`."""


class Killed(JournalEvent, tag="killed"):
    """The caller's probe writes this just before `ray.kill`."""

    work: str
    may_restart: bool = False


class Cancelled(JournalEvent, tag="cancelled"):
    """The caller's probe writes this just before `ray.cancel`."""

    work: str
    force: bool = False
    recursive: bool = True


class Dropped(JournalEvent, tag="dropped"):
    """A driver's probe writes this when the script lets go of its handle on a GPU actor.

    The actor may live on: others may have a handle, and a call that waits counts as one.
    """

    work: str


ROUTINE = (Submitted, Repeated, TaskEnded, Raised, Cancelled)
"""The events that can come with every task."""


class GroupAsked(JournalEvent, tag="group_asked"):
    """A placement group was asked for.

    Its maker's probe writes this, and a driver's probe again from Ray's tables, which do not say `by` whom.
    """

    group: str
    name: str = ""
    bundles: Sequence[dict[str, float]]
    """Empty for one that Tune made."""
    by: str | None = None
    job: str | None = None
    detached: bool = False
    """Only Ray's tables give these two."""


class GroupPlaced(JournalEvent, tag="group_placed"):
    """A driver's probe writes this when Ray's tables show that a group with GPUs has got its room."""

    group: str


class GroupRemoved(JournalEvent, tag="group_removed"):
    """The caller's probe writes this just before a group is removed, and a driver's when the tables show it."""

    group: str


class GroupGivenBack(JournalEvent, tag="group_given_back"):
    """`pin` writes this for a group that it has only tried, and does not keep."""

    group: str


# From Ray's tables and queues, which a driver reads. Where a table says when it happened, the event bears that time.


class WorkerListed(JournalEvent, tag="worker_listed"):
    """A driver's probe writes this for each worker in Ray's tables, whether or not that has a probe."""

    worker_id: str
    pid: int
    node: str


class WorkerDied(JournalEvent, tag="worker_died"):
    """A driver's probe writes this when Ray has taken a worker for dead, and freed what it held."""

    worker_id: str
    by_ray: bool = False
    """Ray ended it in the ordinary course of things."""
    error: str = ""


class ActorPlaced(JournalEvent, tag="actor_placed"):
    """A driver's probe writes this when Ray's tables show that an actor has been given a worker."""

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
    """A driver's probe writes this when Ray has marked an actor as dead, and not as restarting."""

    work: str
    cause: Literal["killed", "orphaned", "failed"]
    """`orphaned` if its handles or its owner went."""
    error: str = ""


class Waited(JournalEvent, tag="waited"):
    """A driver's probe writes this when requests of one shape have long stayed in Ray's queue although there was room.

    The fields are those of the evidence's `Wait`.
    """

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


class QueueChanged(JournalEvent, tag="queue"):
    """A driver's probe writes this when requests for GPUs begin or cease to wait, or come to lack something else."""

    driver: str
    """The key of the driver's process."""
    short_of: Sequence[str] | None
    """As in the evidence's `Queued`; None if nothing waits."""


class BooksRead(JournalEvent, tag="books"):
    """A driver's probe writes this when a wait has become long or has changed, and as the script ends."""

    driver: str
    """The key of the driver's process."""
    cluster: str
    """What the journal's ids for work begin with on this cluster."""
    books: dict[str, Any]
    """The evidence's `Books`, as `dataclasses.asdict` gives them."""


# A driver writes these through `probe.holder_events`: from the hooks on Tune's loop, or as it launches `actors:`.


class HolderEvent(JournalEvent):
    """The base of the events about one holder."""

    holder: str


class HolderAdded(HolderEvent, tag="holder_added"):
    """Written when Tune has made a trial, or a scenario is about to start an actor."""

    name: str
    kind: Literal["trial", "actor"]
    group: str
    bundles: Sequence[dict[str, float]]
    is_over: bool = False
    """It had ended already when its experiment was restored."""
    config: Sequence[str] = ()
    max_concurrent: int | None = None


class HolderRestarted(HolderEvent, tag="holder_restarted"):
    """Written when Tune, on restoring an experiment, gives a new id to a trial that is to start afresh."""

    was: str
    """The trial's earlier id."""


class HolderAsked(HolderEvent, tag="holder_asked"):
    """Written by the harness's code in the driver as a holder is added, with what the user's settings ask for."""

    asks: Sequence[dict[str, Any]]
    """Each an `Ask`, as `dataclasses.asdict` gives it."""


class HolderActor(HolderEvent, tag="holder_actor"):
    """Written when the holder is given an actor."""

    work: str


class HolderStatus(HolderEvent, tag="holder_status"):
    """Written when Tune sets a trial's status, or a scenario's actor has completed or failed."""

    status: Status
    progressed: bool = True
    """For a status that ends an attempt: whether that gave a result."""
    config: Sequence[str] | None = None
    """Given as a trial starts, since a scheduler may have changed it."""


class HolderError(HolderEvent, tag="holder_error"):
    """Written when Tune handles a trial's error, or a scenario's actor has failed."""

    error: str


class HolderKept(HolderEvent, tag="holder_kept"):
    """Written when Tune keeps the trial's actor, to reuse it for another trial."""


class HolderDropped(HolderEvent, tag="holder_dropped"):
    """Written when Tune lets go of the actor that it had kept from this trial."""
