"""The evidence of one run: what was seen, and no judgement of it. Times are seconds since the run began,
and sizes are bytes.

Saved files must open in every later release: add fields with defaults, or raise `VERSION` and migrate.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

VERSION = 3
"""Each format only adds to the one before, but a release that passed over the additions would miss faults."""

DeviceId = str
"""`host/UUID`."""
ProcessId = str
"""`host/PID/start time`."""

Sight = Literal["masks", "endings", "requests", "allocations", "whole_run"]
"""Something that evidence may or may not be able to show. A check declares which of these it needs.

masks: each process's own `CUDA_VISIBLE_DEVICES`, as it changed. endings: how each piece of work ended. requests: what
was asked for, apart from what Ray reserved. allocations: what torch's allocator held in each process. whole_run: all
work from its start, however short, and not only what was there at some moments."""
SEEN_BY_PROBE: tuple[Sight, ...] = ("masks", "endings", "requests", "allocations", "whole_run")
"""What a run shows when its processes have the probe."""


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
    utilisation: int | None = None
    """The percentage of time in which it was busy, at the last look from outside, where NVML gives that."""
    exclusive_process: bool = False
    """Its compute mode lets one process at a time have a context, unless MPS serves them."""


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
class Site:
    """A line of source: the innermost of the user's own on the stack, where there was one."""

    path: str
    line: int
    code: str = ""
    """The line's text, where the process could read it."""
    call: str = ""
    """The library's function, or the `import`, that was running under it."""
    caller: str = ""
    """The user's line above it, as `path:line`."""
    in_library: bool = False
    """None of the user's code was on the stack, so the line is a library's."""


Act = Literal["mask", "order", "child_mask", "launch", "start", "context", "out_of_memory", "crash"]
"""mask, order: wrote or deleted `CUDA_VISIBLE_DEVICES` or `CUDA_DEVICE_ORDER`. child_mask: started a program with
another mask than its own. launch: started one without. start: started CUDA. context: opened one. out_of_memory: raised
that error. crash: raised another about GPUs, or the one that ended the process."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Call:
    """Something that a process did, and the line that did it. A line that only repeats itself is recorded once."""

    at: float
    act: Act
    site: Site | None
    """None if no Python code was running."""
    exact: bool = True
    """False if native code did it unseen, so that the line is only the nearest that is known."""
    value: str | None = None
    """What was written; None if the variable was deleted."""
    devices: tuple[DeviceId, ...] = ()
    """Those that a mask names, or the one on which a context was opened or memory ran out."""
    error: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Process:
    id: ProcessId
    host: str
    pid: int
    name: str
    """The program's name, without arguments."""
    origin: Literal["run", "before", "mps", "other_job", "unknown"] = "run"
    """It belongs to the run; it was on a card before the run; it is the MPS server, whose clients are listed
    apart; it is a worker of another job on the cluster; or it came later and nothing ties it to the run."""
    readings: tuple[Reading, ...] = ()
    exit_began: float | None = None
    """When it was first told to end, began to exit by itself, or was taken for dead by Ray. Ray frees a worker's
    GPUs then, and the process may take seconds more. None if none of that was seen."""
    calls: tuple[Call, ...] = ()
    gone: float | None = None
    """When it was first found to be gone, if NVML still listed it then. What is left of its rows is lingering."""
    kept_by: tuple[ProcessId, ...] = ()
    """Its forks that lived on after it was `gone`. They inherited its device files, and so keep its rows."""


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
    """The work at the top of its holder, which may be itself. Under a trial, or an actor that Tune made for one, that
    is the trainable. Elsewhere a worker that reserves a GPU is its own root, and other work has that of the nearest
    living ancestor that reserves one, or else its own. None for the driver and the driver's subprocesses, and where the
    line of descent is lost."""
    worker: str
    """The assignment whose reservation it uses: its own id, or for a subprocess that of the worker that began it."""
    parent: str | None = None
    """The assignment that asked Ray for it; None for the driver and for a subprocess, and where that is not known."""
    reserved: float = 0
    """GPUs in Ray's books. A subprocess repeats this field and the next five from its worker."""
    ray_ids: tuple[str, ...] = ()
    """As `ray.get_gpu_ids()` gave them."""
    assigned: tuple[DeviceId, ...] = ()
    """What those ids mean to CUDA. An id that names no device is left out. For the driver of a job that was submitted
    with resources, the devices in the mask that it began with."""
    node: str | None = None
    slots: tuple[int, ...] = ()
    """Positions in the node's GPU books. Unlike ids, they do not pass through the worker's mask."""
    group: str | None = None
    """The placement group."""
    bundle: int | None = None
    """The index of the group's bundle whose GPUs it holds, where Ray says."""
    bundle_gpus: float | None = None
    """How many GPUs that bundle has, where Ray's tables were read in time to say."""
    job: str | None = None
    """Ray's id of its job, in a look from outside."""
    runtime_env_mask: str | None = None
    """The mask in the worker's `runtime_env`, if that has one."""
    ray_sets_mask: bool = True
    """False under `RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES`."""
    counted: bool = True
    """False for the momentary task with which `pin` asks which card a reservation is on."""
    title: str | None = None
    """What its library calls it: a Train worker's rank, a Serve replica, or a Data operator."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Context:
    """A span in which a process was seen holding a context on a device, from first sight to last."""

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
    graphics: bool = False
    """It was in NVML's graphics list alone, as an EGL renderer's or a display's is."""
    allocations: tuple[float, ...] | None = None
    """Moments by which torch's allocator had served new requests on the device: the first after the start of each
    task or trial in the process. They tell use from a context that was only inherited. None in format 1."""
    contents: Literal["something", "nothing", "unknown"] = "something"
    """nothing: torch opened it, its allocator served nothing there, and its memory never grew. unknown: that may be so,
    but the process fell silent before it could say, or NVML gave no figure. something: any other, and all where that
    cannot be told apart, as for another library's context, one seen from outside, or one in formats 1 and 2."""
    empty_until: float | None = None
    """For one that only later work in its process filled: when that work began. Until then it held nothing."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Gap:
    """A span in which use was not observed: of one device or, with None, of all."""

    device: DeviceId | None
    start: float
    end: float
    reason: str
    kind: Literal[
        "nvml", "unrecorded", "unobserved", "shared_row", "unnamed_row", "sudden_end", "unmodelled", "vacated"
    ] = "nvml"
    """nvml: NVML was not read. unrecorded: a process could not write down what it saw. unobserved: a GPU worker or a
    descendant ran without the probe, and NVML could not speak for it. shared_row: one row of NVML's may stand for
    several processes. unnamed_row: one row of NVML's names no process, while the others do. sudden_end: a process with
    CUDA started died before its last reading. unmodelled: code looked for a GPU in a way that the simulator does not
    model. vacated: its node left the cluster with nothing of the run on it, so that the gap hides nothing."""
    process: ProcessId | None = None
    """The process that it is about, if it is about one. `processes` need not describe it."""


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
    """Whether it reported a result or returned, and so was not cut off in its first step. An attempt that was
    killed or cancelled on request is `completed`."""
    kept_until: float | None = None
    """If Tune kept its process for reuse: when that went to the next trial, or was dropped."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Holder:
    """A trial with all its processes or, outside Tune, an actor or task that reserved or used a GPU.

    Every actor of an `actors:` scenario is one too. A retry, a restart or a resume is a further attempt.
    """

    id: str
    name: str
    kind: Literal["trial", "actor", "task"]
    group: str
    """The name that `expect` knows it by: the actors' name, or `trials`."""
    status: Literal["completed", "failed", "paused", "running", "pending", "withdrawn"]
    """How it stood at the end. One that was stopped, cancelled or killed before its turn is `withdrawn`."""
    error: str | None = None
    """The last error."""
    asks: tuple[Ask, ...] | None = None
    """None if the scenario leaves the request to the user's code."""
    bundles: tuple[dict[str, float], ...] = ()
    """What Ray was told to reserve, the trainable's or actor's own bundle first."""
    attempts: tuple[Attempt, ...] = ()
    config: tuple[str, ...] = ()
    """The hyperparameters that Tune's search chose for a trial, each as `name=value`."""


@dataclass(frozen=True, slots=True, kw_only=True)
class PlacementGroup:
    """A placement group with GPUs in it. Those that Tune makes are left out, as a trial's `bundles` stand for them,
    and so are those that `pin` tries and gives back."""

    id: str
    name: str
    """As its maker named it; often empty."""
    bundles: tuple[dict[str, float], ...]
    status: Literal["placed", "pending", "withdrawn"]
    """`pending` if it still waited for room at the end, and `withdrawn` if it was removed before it got any."""
    start: float
    """When it was asked for."""
    end: float
    """When it was removed, or the run ended."""
    maker: str | None = None
    """The assignment that asked for it."""
    awaited: bool = False
    """Work that was aimed at it never got its turn, because it was withdrawn or still waited at the end."""


@dataclass(frozen=True, slots=True, kw_only=True)
class BundleRoom:
    """A placed bundle that has GPUs."""

    group: str
    index: int
    total: dict[str, float]
    free: dict[str, float]


@dataclass(frozen=True, slots=True, kw_only=True)
class NodeRoom:
    """The least that a node had free during a wait, by Ray's own report, of the resources that were asked for."""

    node: str
    devices: tuple[DeviceId | None, ...]
    """Behind each of its GPU slots, where that is known."""
    free: dict[str, float]
    """Outside placement groups or, for a wait inside one, in that group."""
    bundles: tuple[BundleRoom, ...] = ()
    """For a wait inside a group, only that group's."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Waiter:
    name: str
    """Empty for a trial that waits for its placement group."""
    kind: Literal["actor", "task", "group", "trial"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Wait:
    """A span in which Ray's scheduler had requests of one shape without resources, while some node's sums had room."""

    start: float
    end: float
    bundles: tuple[dict[str, float], ...]
    """What a task or an actor asks for, or a pending placement group."""
    count: int
    """How many waited, by Ray's report."""
    waiters: tuple[Waiter, ...]
    """The run's work that asked for as many GPUs, and had no worker throughout."""
    nodes: tuple[NodeRoom, ...]
    strategy: str | None = None
    """That of a pending placement group; None for tasks and actors."""
    queued_on: str | None = None
    """The node whose raylet had them in its queue."""
    group: str | None = None
    bundle: int | None = None
    """The placement group that they are aimed at, and the index that they name."""
    is_confined: bool = False
    """Labels or an affinity keep one of the waiters to certain nodes."""
    with_index: tuple[str, ...] = ()
    """The assignments in that group that had named their bundles."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Obstacle:
    """Why preflight found that a request can never be placed."""

    label: str
    kind: str
    message: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Survivor:
    """A process that a watched script started on its own machine, and that was left running."""

    pid: int
    name: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Outcome:
    """How the run ended.

    finished: the workload returned, whatever became of its holders. timeout: the deadline passed first.
    refused: nothing was launched, for the `obstacles`, or because RLlib rejects the renamed GPU keys in `asks`.
    bad_scenario: Ray or Python rejected the scenario at launch. interrupted, broken: the harness could not finish.
    ongoing: the work was still running when this evidence was saved.
    """

    kind: Literal["finished", "timeout", "refused", "bad_scenario", "interrupted", "broken", "ongoing"]
    message: str = ""
    obstacles: tuple[Obstacle, ...] = ()
    asks: tuple[Ask, ...] = ()
    script_status: int | None = None
    """The exit status of a `script:` that ended by itself; negative for a signal."""
    error: str | None = None
    """The exception that ended a script, with its type. It may have several lines; a long one has lost its middle."""
    site: Site | None = None
    """Where that was raised."""
    log: str | None = None
    """The file with a script's output; None if that went to the terminal."""
    survivors: tuple[Survivor, ...] = ()
    saved_in: str | None = None
    """The folder with what a scenario's workload saved among Ray's temporary files, if it saved anything."""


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
    view: Literal["inside", "outside"] = "inside"
    """From `outside` there is no probe, only a series of looks at Ray's books, NVML and /proc. Spans then run from the
    first look that saw a thing to the last, no process has readings, and an assignment of no length stands for work
    that had finished before a look. It is for people: checks go by `shows`."""
    shows: tuple[Sight, ...] = SEEN_BY_PROBE
    """What this evidence is able to show."""
    first_format: int = VERSION
    """The format in which it was first saved. Rules of judgement that came later leave its verdict alone."""
    private_ray: bool = False
    """The run started its own Ray, so that no other job could be given a card that this one had finished with."""
    nodes: dict[str, tuple[DeviceId, ...]] = field(default_factory=dict)
    """The devices that each Ray node has, by the node's id and in the order of its slots. A node is left out unless
    they are known for certain."""
    since: float = 0
    """Work that ended before this may be missing. Only the window that is judged while a job runs has it above 0."""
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
    groups: tuple[PlacementGroup, ...] = ()
    waits: tuple[Wait, ...] = ()

    @property
    def keeps_older_rules(self) -> bool:
        """Whether it was first saved in format 1 or 2, and so is exempt from the rules that came with format 3.

        A saved file keeps its verdict. A rule of judgement that could change that verdict asks here first.
        """
        return self.first_format < 3


LONG_WAIT = 8.0
"""Seconds for which a request must stay in Ray's queue to be recorded. Word between nodes takes a fraction of one."""
