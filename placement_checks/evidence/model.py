"""The record of one run. Times are seconds since it began, and sizes are bytes.

Saved files must open in every later release: add fields with defaults, or raise `VERSION` and migrate.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

VERSION = 1

DeviceId = str
"""`host/UUID`."""
ProcessId = str
"""`host/PID/start time`."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Device:
    """A card, or a MIG instance."""

    id: DeviceId
    host: str
    uuid: str
    name: str
    memory: int | None
    index: int
    """NVML's index, as nvidia-smi shows it."""
    cuda_index: int | None
    """The integer that names it in a mask, under the node's device order."""
    offered: bool = True
    """Whether the scenario was given it."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Reading:
    """What a process saw of itself. It holds until the process's next reading."""

    at: float
    mask: str | None
    """`CUDA_VISIBLE_DEVICES`; None if unset."""
    visible: tuple[DeviceId, ...]
    """What that mask means now, in ordinal order."""
    order: str | None = None
    """`CUDA_DEVICE_ORDER`."""
    fixed: tuple[DeviceId, ...] | None = None
    """The devices that libcuda fixed when it started; None if it has not started, or cannot be read."""
    allocator: dict[DeviceId, int] = field(default_factory=dict)
    """The most that torch's allocator has held on each device since the process began."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Process:
    id: ProcessId
    host: str
    pid: int
    name: str
    """The program's name, without arguments."""
    origin: Literal["run", "before", "mps", "unknown"] = "run"
    """It belongs to the run; it was on a card before the run; it is the MPS server, whose clients are listed
    apart; or it came later and nothing ties it to the run."""
    readings: tuple[Reading, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Assignment:
    """One piece of work in one process: an actor's life, a task, an OS subprocess, or the driver."""

    id: str
    process: ProcessId
    kind: Literal["actor", "task", "subprocess", "driver"]
    role: str
    """For people: `trainable`, `env runner`, `learner`, `train worker`, or the name of a class or function."""
    start: float
    end: float
    root: str | None
    """The actor or task, asked for by the driver, that it descends from or is. None for the driver and the driver's
    subprocesses, and where the line of descent is lost."""
    worker: str
    """The assignment whose reservation it uses: its own id, or for a subprocess that of the worker that began it."""
    reserved: float = 0
    """GPUs in Ray's books. A subprocess repeats this field and the next five from its worker."""
    ray_ids: tuple[str, ...] = ()
    """As `ray.get_gpu_ids()` gave them."""
    assigned: tuple[DeviceId, ...] = ()
    """What those ids mean to CUDA. An id that names no device is left out."""
    node: str | None = None
    slots: tuple[int, ...] = ()
    """Positions in the node's GPU books. Unlike ids, they do not pass through the worker's mask."""
    group: str | None = None
    """The placement group."""
    runtime_env_mask: str | None = None
    """The mask in the worker's `runtime_env`, if that has one."""
    ray_sets_mask: bool = True
    """False under `RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES`."""
    counted: bool = True
    """False for the momentary task with which `pin` asks which card a reservation is on."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Context:
    """A stretch in which a process was seen holding a CUDA context on a device, from first sight to last."""

    process: ProcessId
    device: DeviceId
    start: float
    end: float
    source: Literal["nvml", "libcuda"] = "nvml"
    """`libcuda` only where NVML did not show it, so that the process's own word is the evidence."""
    memory: tuple[tuple[float, int], ...] = ()
    """NVML's figure, context included, as (time, bytes) at each change. Empty if the driver gives none."""
    overhead: int | None = None
    """The most by which NVML's figure exceeded what torch's allocator held at the same moment."""
    still_open: bool = False
    """It was there when observation ended."""
    doubtful: bool = False
    """NVML listed 0 MiB, as some drivers do for cards that a process never used, and libcuda could not decide."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Gap:
    """A stretch in which use was not observed: of one device or, with None, of all."""

    device: DeviceId | None
    start: float
    end: float
    reason: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Ask:
    """GPUs that the scenario asked for under one key, summed over the workers that the key applies to."""

    key: str
    gpus: float
    fate: Literal["read", "ignored", "renamed", "unknown"] = "read"
    """What the installed RLlib, on this API stack, does with the key."""
    instead: str | None = None
    """The key that would be read."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Attempt:
    """One interval of a holder. A retry or a resume is a new one."""

    root: str
    """The assignment of its trainable or actor. With `reuse_actors`, attempts share one."""
    start: float
    end: float
    ending: Literal["completed", "failed", "paused", "unfinished"]
    error: str | None = None
    progressed: bool = True
    """Whether it reported a result or returned, and so was not cut off in its first step."""
    kept_until: float | None = None
    """If Tune kept its process for reuse: when that went to the next trial, or was dropped."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Holder:
    """A trial, one actor of an `actors:` scenario, or an actor or task that a script asked for."""

    id: str
    name: str
    kind: Literal["trial", "actor", "task"]
    group: str
    """The name that `expect` knows it by: the actors' name, or `trials`."""
    status: Literal["completed", "failed", "paused", "running", "pending"]
    """How it stood at the end."""
    error: str | None = None
    """The last error."""
    asks: tuple[Ask, ...] | None = None
    """None if the scenario leaves the request to the user's code."""
    bundles: tuple[dict[str, float], ...] = ()
    """What Ray was told to reserve, the trainable's or actor's own bundle first."""
    attempts: tuple[Attempt, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Obstacle:
    """Why preflight found that a request can never be placed."""

    label: str
    kind: str
    message: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Outcome:
    """How the run ended.

    finished: the workload returned, whatever became of its holders. timeout: the deadline passed first.
    refused: nothing was launched, for the `obstacles`, or because RLlib rejects the renamed GPU keys in `asks`.
    bad_scenario: Ray or Python rejected the scenario at launch. interrupted, broken: the harness could not finish.
    """

    kind: Literal["finished", "timeout", "refused", "bad_scenario", "interrupted", "broken"]
    message: str = ""
    obstacles: tuple[Obstacle, ...] = ()
    asks: tuple[Ask, ...] = ()
    script_status: int | None = None
    """The exit status of a `script:` that ended by itself; negative for a signal."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Subject:
    """The scenario that ran."""

    name: str
    path: str
    expect: dict[str, Any] = field(default_factory=dict)
    """The keys written under `expect`, as `Expectations.as_dict` gives them."""
    reproduces: tuple[str, ...] = ()
    """The checks that it is known to fail on the Ray that ran it."""
    document: dict[str, Any] = field(default_factory=dict)
    """The file as it was understood, less secrets, and less variables that do not bear on placement."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Evidence:
    scenario: Subject
    gpus: Literal["real", "simulated"]
    outcome: Outcome
    started: str = ""
    """The date and time, in ISO 8601."""
    duration: float = 0
    """When observation ended."""
    versions: dict[str, str] = field(default_factory=dict)
    """Of `ray`, `torch`, `python`, `placement-checks` and the NVIDIA `driver`."""
    devices: tuple[Device, ...] = ()
    holders: tuple[Holder, ...] = ()
    processes: tuple[Process, ...] = ()
    assignments: tuple[Assignment, ...] = ()
    contexts: tuple[Context, ...] = ()
    gaps: tuple[Gap, ...] = ()


RELEASE_GRACE = 10.0
"""Seconds for which a context may outlive its holder. The runner watches a lingering one for longer."""
