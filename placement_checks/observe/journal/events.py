"""The journal's events about processes, devices and the run. Those about Ray's work are in `work_events`.

A process is named by its `procfs.key`, and a device by NVML's UUID. An event class is written like a dataclass, and
type checkers take it for one. It is none, since making dataclasses would slow the start of every process of a run.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform

    from placement_checks.evidence.model import Act
else:

    def dataclass_transform(**_):
        return lambda base: base


E = TypeVar("E", bound="JournalEvent")

_CLASSES: "dict[str, type[JournalEvent]]" = {}
_TIMES = ("at", "last_seen", "since")


@dataclass_transform(kw_only_default=True)
class _Fields:
    def __init__(self, **fields: Any) -> None:
        self.__dict__ = fields

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(**{vars(self)})"


CREATION_SECONDS = 1.0
"""For how long after a process has first seen a context NVML's figure may still rise, as the driver builds it."""


class JournalEvent(_Fields):
    """One line of the journal. Defaults must be immutable, as instances share them."""

    tag: ClassVar[str] = ""
    """What the line calls its kind. A class without a tag of its own is only a base."""
    _required: ClassVar[frozenset[str]] = frozenset(["at"])

    at: float = 0
    """The journal fills it in, unless it is given."""
    host: str | None = None
    """Likewise. None is the driver's host."""
    relayed: bool = False
    """It was copied from the journal of a cluster's node."""

    def __init_subclass__(cls, tag: str = "") -> None:
        cls._required |= {name for name in cls.__annotations__ if not hasattr(cls, name)}
        if tag:
            cls.tag, _CLASSES[tag] = tag, cls

    def replace(self: E, **changes: Any) -> E:
        return type(self)(**vars(self) | changes)

    def retimed(self: E, convert: Callable[[float], float]) -> E:
        """The same on another clock."""
        fields = vars(self)
        return self.replace(**{name: convert(fields[name]) for name in _TIMES if name in fields})


def from_json(fields: Any) -> JournalEvent:
    """Takes over `fields`. Raises `ValueError` unless they are a whole event."""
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
    process: str


# From the probe.


class SelfReading(ProcessEvent):
    """What a process saw of itself: the fields of `self_reading.Figures`."""

    mask: str | None
    order: str | None
    fixed: Sequence[str] | None = None
    contexts: Sequence[str] = ()
    used: Sequence[str] | None = None
    """None as a process starts, and in the journals of releases that did not tell an empty context from use."""
    held: Sequence[int] = ()
    peak: Sequence[int] = ()
    freed: Sequence[int] = ()


class Started(SelfReading, tag="process"):
    """The probe began in a new process, in a fork, or after an exec."""

    name: str
    worker: str | None
    """The assignment that it descends from."""
    forked_from: Sequence[str] = ()
    """The processes whose open files it has by forks alone, its parent first."""


class Delegated(ProcessEvent, tag="delegated"):
    """A subprocess works for another assignment than the one that it descends from, as in a pool that tasks share."""

    worker: str
    is_new: bool = False
    """It has done nothing for the earlier one: a fork server has only just made it."""


class Changed(SelfReading, tag="reading"):
    """A reading that differs from the process's last."""


class Settled(SelfReading, tag="settled"):
    """A reading that held while NVML was read, so that the figures of both are of one moment."""


class Allocated(SelfReading, tag="allocated"):
    """torch's allocator has served its first requests on some devices since a task or a trial began."""

    ordinals: Sequence[int]
    since: float
    """When that began."""


class CudaLoaded(SelfReading, tag="cuda_loaded"):
    """The process has opened libcuda through ctypes, and may start it at any moment."""


class OtherDriverLoaded(ProcessEvent, tag="other_driver_loaded"):
    """The process has NVIDIA's driver for graphics, video or OpenCL, whose contexts it cannot see for itself."""


class Called(ProcessEvent, tag="called"):
    """The process did something that a finding may blame on a line. The fields are those of the evidence's `Call`."""

    act: "Act"
    site: dict[str, Any] | None
    exact: bool = True
    value: str | None = None
    order: str | None = None
    uuid: str | None = None
    """libcuda's, of the device that it is about."""
    error: str | None = None


class LastReading(ProcessEvent, tag="last_reading"):
    """A process that may have started CUDA has looked at itself, as it is about to end or to exec."""


class Signalled(ProcessEvent, tag="signalled"):
    """A process of the run had NVML read, and then sent this one a signal that asks it to end."""


class Unmodelled(ProcessEvent, tag="unmodelled"):
    """The process looked for a GPU in a way that the driver says it cannot answer."""

    reason: str
    since: float


class Unprobed(JournalEvent, tag="unprobed"):
    """A descendant that could use a GPU runs without the probe. The sampler writes it too."""

    process: str | None
    """None if it is not known, and has ended."""
    name: str
    since: float


class BecameDriver(ProcessEvent, tag="driver"):
    """The process is about to start Ray, or to join it."""

    is_masked_by_ray: bool = False
    """It is the entrypoint of a job that was submitted with resources of its own."""


class RecordingFailure(JournalEvent, tag="fault"):
    """Something could not be recorded."""

    message: str
    process: str | None = None


class Misfit(JournalEvent, tag="misfit"):
    """The probe's hooks do not fit the script's Ray."""

    message: str


# From the sampler.


class SamplerStarted(ProcessEvent, tag="sampler_started"):
    devices: Sequence[str]
    """Those that NVML could open."""


class SamplerStopped(JournalEvent, tag="sampler_stopped"):
    """It took its last sample, as it was told to."""


class SamplerFailed(JournalEvent, tag="sampler_failed"):
    message: str


class Stalled(JournalEvent, tag="stalled"):
    """NVML was not read for too long."""

    since: float


class Unreadable(JournalEvent, tag="unreadable"):
    device: str
    reason: str


class Readable(JournalEvent, tag="readable"):
    device: str


class Sighted(ProcessEvent, tag="sighted"):
    """What /proc says of a process that NVML has begun to list."""

    name: str
    is_local: bool
    """False if its id names no process here, as a host's PID does in a container."""
    before: bool
    """It was there at the first sample."""
    thread: int | None = None
    """The id that NVML lists, where that is a thread's and not the PID."""
    of_run: bool = False
    of_other_job: bool = False
    """It is a Ray worker of another job on the cluster, or descends from one."""
    worker: str | None = None
    ancestors: Sequence[str] = ()
    """Its parent first."""


class RayWorker(ProcessEvent, tag="ray_worker"):
    """A worker on a node of an existing cluster."""

    of_run: bool
    """Otherwise it is another job's, one that Ray started beforehand, or the run's agent."""


class RowListed(ProcessEvent, tag="row"):
    """NVML lists the process on the device, for the first time or with another figure."""

    device: str
    memory: int | None
    graphics: bool = False
    """It is in the graphics list alone."""


class RowGone(ProcessEvent, tag="row_gone"):
    device: str
    last_seen: float


class MpsServer(ProcessEvent, tag="mps_server"):
    """The process is the MPS server, whose clients are listed apart."""


class Gone(ProcessEvent, tag="gone"):
    """A process of the run has ended."""

    last_seen: float


# From the harness, the keeper and the driver.


class HostAdded(JournalEvent, tag="host"):
    described: dict[str, Any]
    """`Host.as_json`."""
    tags: Sequence[str | None]
    """The values of `Event.host` that mean it."""
    simulated: bool
    node: str | None = None
    """Ray's id for it, on an existing cluster."""


class HostLost(SamplerStopped, tag="host_lost"):
    """Nothing more will come from a node of an existing cluster."""

    since: float
    """When it last answered."""
    reason: str
    has_left: bool
    """The node is gone, and its work with it. Otherwise only the observation has ended."""


class RayStarted(JournalEvent, tag="ray_started"):
    daemons: dict[str, str]
    """The names of the processes that Ray cannot do without, by process."""


class Finished(JournalEvent, tag="finished"):
    outcome: dict[str, Any]
    """An `Outcome`, as `dataclasses.asdict` gives it."""


class Stop(JournalEvent, tag="stop"):
    """Tells the samplers that observation has ended."""
