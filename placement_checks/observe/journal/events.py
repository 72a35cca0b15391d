"""The base of all the journal's events, and those about processes, devices and the run.

Those about Ray's work are in `work_events`, and those about its daemons and nodes in `run_events`. Every kind needs a
rule in `observe/assemble/rules.py`. A process is named by its `procfs.key`, and a device by NVML's UUID unless the
field says otherwise. An *assignment* is one task, one actor's life or the driver, in one process.

An event class is written like a dataclass, and type checkers take it for one. It is none, since making dataclasses
would slow the start of every process of a run.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform

    from placement_checks.evidence.model import Act
else:

    def dataclass_transform(**_):
        return lambda base: base


_Event = TypeVar("_Event", bound="JournalEvent")

_CLASSES: "dict[str, type[JournalEvent]]" = {}
"""Each kind of event that has been imported, by its tag."""
_TIMES = ("at", "last_seen", "since")
"""The fields, of any event, that hold a time on the journal's clock."""


@dataclass_transform(kw_only_default=True)
class _Fields:
    """What a dataclass would give: keyword arguments as attributes, equality and a `repr`."""

    def __init__(self, **fields: Any) -> None:
        self.__dict__ = fields

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(**{vars(self)})"


CONTEXT_CREATION_SECONDS = 1.0
"""For how long after a process has first seen a context NVML's figure may still rise, as the driver builds it."""


class JournalEvent(_Fields):
    """One line of the journal. Defaults must be immutable, as instances share them."""

    tag: ClassVar[str] = ""
    """What the line calls its kind. A class without a tag of its own is only a base."""
    _required: ClassVar[frozenset[str]] = frozenset(["at"])
    """The fields that a line must have."""

    at: float = 0
    """The journal fills it in, unless it is given."""
    host: str | None = None
    """The journal fills this in too. None is the driver's host."""
    relayed: bool = False
    """It was copied from the journal of a cluster's node."""

    def __init_subclass__(cls, tag: str = "") -> None:
        cls._required |= {name for name in cls.__annotations__ if not hasattr(cls, name)}
        if tag:
            cls.tag, _CLASSES[tag] = tag, cls

    def replace(self: _Event, **changes: Any) -> _Event:
        return type(self)(**vars(self) | changes)

    def retimed(self: _Event, convert: Callable[[float], float]) -> _Event:
        """Returns the event with its times converted to another clock."""
        fields = vars(self)
        return self.replace(**{name: convert(fields[name]) for name in _TIMES if name in fields})


def from_json(fields: Any) -> JournalEvent:
    """Returns the event of a parsed line, which takes over `fields`. Raises `ValueError` unless they are whole."""
    try:
        kind = _CLASSES[fields.pop("event")]
    except (AttributeError, KeyError, TypeError):
        raise ValueError("not an event") from None
    if not kind._required <= fields.keys():
        raise ValueError("not a whole event")
    event = object.__new__(kind)  # its `__init__` would copy the fields, and a journal can have millions of lines
    event.__dict__ = fields
    return event


class ProcessEvent(JournalEvent):
    """The base of the events about one process."""

    process: str


# From the probe.


class SelfReading(ProcessEvent):
    """The base of the events that hold what a process saw of itself. `probe.self_reading.Figures` has the fields."""

    mask: str | None
    order: str | None
    fixed: Sequence[str] | None = None
    contexts: Sequence[str] = ()
    used: Sequence[str] | None = None
    """None where the reading does not say, as in `Started`."""
    held: Sequence[int] = ()
    peak: Sequence[int] = ()
    freed: Sequence[int] = ()


class Started(SelfReading, tag="process"):
    """The probe writes this first, in a new process, in a fork, and after an exec."""

    name: str
    worker: str | None
    """The assignment that it descends from."""
    forked_from: Sequence[str] = ()
    """The processes whose open files it has by forks alone, its parent first."""


class Delegated(ProcessEvent, tag="delegated"):
    """A subprocess works for another assignment than the one that it descends from.

    The probe writes it when another task gives work to a pool, and as a fork server's child starts.
    """

    worker: str
    is_new: bool = False
    """It has done nothing for the earlier one: a fork server has only just made it."""


class Changed(SelfReading, tag="reading"):
    """The probe writes this for each reading that differs from the last in more than `held` and `freed`."""


class Settled(SelfReading, tag="settled"):
    """The probe writes this for a reading that held while NVML was read, so that both are of one moment."""


class Allocated(SelfReading, tag="allocated"):
    """The probe writes this when torch's allocator has served a task's or a trial's first requests on a device."""

    ordinals: Sequence[int]
    since: float
    """When the task or the trial began."""


class CudaLoaded(SelfReading, tag="cuda_loaded"):
    """The probe writes this when its process first opens libcuda through ctypes, and may start it at any moment."""


class OtherDriverLoaded(ProcessEvent, tag="other_driver_loaded"):
    """A GPU worker has NVIDIA's driver for graphics, video or OpenCL, whose contexts it cannot see for itself.

    The probe's polling thread writes it once, in a worker that sees no context.
    """


class Called(ProcessEvent, tag="called"):
    """The probe writes this when its process does something that a finding may blame on a line.

    The fields are those of the evidence's `Call`.
    """

    act: "Act"
    site: dict[str, Any] | None
    exact: bool = True
    value: str | None = None
    order: str | None = None
    uuid: str | None = None
    """libcuda's UUID of the device that it is about."""
    error: str | None = None


class LastReading(ProcessEvent, tag="last_reading"):
    """The probe writes this after its last look, before an exit or an exec, if CUDA may have started."""


class Signalled(ProcessEvent, tag="signalled"):
    """A sender's probe writes this after a sample, just before `process` is sent a signal that asks it to end."""


class Unmodelled(ProcessEvent, tag="unmodelled"):
    """The probe writes this when the simulator says that the process sought a GPU in a way that it cannot answer."""

    reason: str
    since: float


class Unprobed(JournalEvent, tag="unprobed"):
    """A descendant that could use a GPU runs without the probe.

    Its parent's probe writes this if the command line shows it, and the sampler if it finds such a process in /proc.
    """

    process: str | None
    """None for a command of `os.system`, or if the process had ended before it could be named."""
    name: str
    since: float


class BecameDriver(ProcessEvent, tag="driver"):
    """The probe writes this when its process is about to start Ray, or to join it."""

    is_masked_by_ray: bool = False
    """It is the entrypoint of a job that was submitted with resources of its own."""


class RecordingFailure(JournalEvent, tag="fault"):
    """Something could not be recorded, which keeps the run from passing.

    The probe writes it when one of its hooks or readings fails. A reader of the journal makes one up for lost lines.
    """

    message: str
    process: str | None = None


class Misfit(JournalEvent, tag="misfit"):
    """The probe writes this when it finds that its hooks do not fit the script's Ray."""

    message: str


# From the sampler.


class SamplerStarted(ProcessEvent, tag="sampler_started"):
    """The sampler writes this after its first sample, once it takes requests. `process` is its own."""

    devices: Sequence[str]
    """The devices that NVML could open."""


class SamplerStopped(JournalEvent, tag="sampler_stopped"):
    """The sampler writes this after its last sample, once it has read a `Stop`."""


class SamplerFailed(JournalEvent, tag="sampler_failed"):
    """The sampler writes this if NVML does not start. A node's agent makes one up for a sampler that died then."""

    message: str


class Stalled(JournalEvent, tag="stalled"):
    """The sampler writes this after a sample that came too long after the one at `since`."""

    since: float


class Unreadable(JournalEvent, tag="unreadable"):
    """The sampler writes this when NVML begins to fail for a device. It bears the time of the sample before."""

    device: str
    reason: str


class Readable(JournalEvent, tag="readable"):
    """The sampler writes this when NVML answers again for a device that was `Unreadable`."""

    device: str


class Sighted(ProcessEvent, tag="sighted"):
    """The sampler writes this when NVML begins to list a process on a device, with what /proc says of it."""

    name: str
    is_local: bool
    """False if its id names no process here, as a host's PID does in a container."""
    before: bool
    """It was there at the first sample."""
    thread: int | None = None
    """The id that NVML lists, where that is a thread's and not the PID."""
    of_run: bool = False
    """It is a process of the run. Only then are `worker` and `ancestors` given."""
    of_other_job: bool = False
    """It is a Ray worker of another job on the cluster, or descends from one."""
    worker: str | None = None
    """The assignment that it descends from."""
    ancestors: Sequence[str] = ()
    """Its ancestors, its parent first."""


class RayWorker(ProcessEvent, tag="ray_worker"):
    """The sampler on a node of an existing cluster writes this for each worker that it finds there."""

    of_run: bool
    """Otherwise it is another job's, one that Ray started beforehand, or the run's agent."""


class RowListed(ProcessEvent, tag="row"):
    """The sampler writes this when NVML lists the process on the device for the first time, or with another figure."""

    device: str
    memory: int | None
    graphics: bool = False
    """It is in the graphics list alone."""


class RowGone(ProcessEvent, tag="row_gone"):
    """The sampler writes this when NVML stops listing the process on the device. So does the relay of a lost node."""

    device: str
    last_seen: float


class Utilised(JournalEvent, tag="utilised"):
    """The sampler writes this for each `Change` that a device's meter reports, and dates it as the meter does."""

    device: str
    process: str | None
    level: int | None


class MpsServer(ProcessEvent, tag="mps_server"):
    """The sampler writes this once for a process that it finds to be the MPS server, whose clients are listed apart."""


class Gone(ProcessEvent, tag="gone"):
    """The sampler writes this when a process of the run has ended. So does the relay of a node that has left."""

    last_seen: float


# From the harness's own processes. A relay is the thread that copies a cluster node's events into the run's journal.


class HostAdded(JournalEvent, tag="host"):
    """A host is part of the run.

    The harness writes it before the run begins or, on an existing cluster, the node's relay once its agent answers.
    """

    described: dict[str, Any]
    """The host, as `Host.as_json` gives it."""
    tags: Sequence[str | None]
    """The values of `JournalEvent.host` that mean it."""
    simulated: bool
    node: str | None = None
    """Ray's id for it, on an existing cluster."""


class HostLost(SamplerStopped, tag="host_lost"):
    """A node's relay writes this when nothing more will come from that node of an existing cluster."""

    since: float
    """When it last answered."""
    reason: str
    has_left: bool
    """The node is gone, and its work with it. Otherwise only the observation has ended."""


class RayStarted(JournalEvent, tag="ray_started"):
    """The harness's driver, or a script's companion, writes this once it has started or joined the run's Ray."""

    daemons: dict[str, str]
    """The names of the processes that Ray cannot do without, by process."""


class Finished(JournalEvent, tag="finished"):
    """The run is to end, with this outcome.

    The harness's driver writes it when the workload is over or cannot be run. Under a script, the companion writes it
    if Ray cannot be set up, and the probe if a trial can never be placed. Live checking writes it to end a run early.
    """

    outcome: dict[str, Any]
    """An `Outcome`, as `dataclasses.asdict` gives it."""


class Stop(JournalEvent, tag="stop"):
    """Tells the samplers that observation has ended. The keeper writes it, and on a cluster's node the agent."""
