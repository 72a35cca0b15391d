"""The records that make up the evidence of one run: what was seen, and no judgement of it.

`observe/assemble/` builds them from a run's journal, and `inspection/` from looks (snapshots) at a running cluster.
`files` saves and loads them, and `attribution/`, the checks and the reports read them. Start at `Evidence`, near the
end. Times are seconds since the run began, and sizes are bytes. A *mask* is a value of `CUDA_VISIBLE_DEVICES`, and the
*probe* is this package's code in each Python process of a run.

Records refer to each other by id. What Ray promised and what the GPUs saw meet in the `Process`:

    Holder -> Attempt -> Assignment -> Process <- Context -> Device

`books` has the records of who holds each resource, and who waits for it. `usage` has those of how busy the cards were.

The names of the fields are the keys of `evidence.json`, and a saved file must open in every later release. So add
fields with defaults, or raise `VERSION` and migrate in `files`.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

from placement_checks.evidence.books import Books, NodeRoom
from placement_checks.evidence.usage import PlacedGroup, Queued, Trace

VERSION = 3
"""The format that this release saves.

Each format only adds to the one before, but a release that passed over the additions would miss faults.
"""

DeviceId = str
"""Names a device across all nodes, as `host/UUID`."""
ProcessId = str
"""Names a process across all nodes, as `host/PID/start time`. The start time tells a reused PID apart."""

Sight = Literal["masks", "endings", "requests", "allocations", "whole_run"]
"""A kind of fact that evidence may or may not be able to show. A check declares which of these it needs.

- masks: each process's own `CUDA_VISIBLE_DEVICES`, as it changed.
- endings: how each actor and task ended.
- requests: what was asked for, apart from what Ray reserved.
- allocations: what torch's allocator held in each process.
- whole_run: all work from its start, however short, and not only what was there at some moments.
"""
SEEN_BY_PROBE: tuple[Sight, ...] = ("masks", "endings", "requests", "allocations", "whole_run")
"""What a run shows when its processes have the probe."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Device:
    """A physical GPU, called a card, or one MIG instance of a card."""

    id: DeviceId
    host: str
    uuid: str
    name: str
    memory: int | None
    index: int
    """NVML's index, as nvidia-smi shows it."""
    cuda_index: int | None
    """The integer that names it in a mask, under the node's `CUDA_DEVICE_ORDER`."""
    offered: bool = True
    """Whether the scenario was given it. A run can see cards that are not its own."""
    utilisation: int | None = None
    """The percentage of time in which it was busy, at the last look from outside, where NVML gives that."""
    exclusive_process: bool = False
    """Whether its compute mode lets only one process at a time have a context, unless MPS serves them."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Reading:
    """What a process saw of its own mask, of CUDA and of torch's allocator. It holds until its next reading."""

    at: float
    mask: str | None
    """The value of `CUDA_VISIBLE_DEVICES`; None if it is unset."""
    visible: tuple[DeviceId, ...]
    """The devices that this mask names, in the order in which CUDA would number them."""
    order: str | None = None
    """The value of `CUDA_DEVICE_ORDER`."""
    fixed: tuple[DeviceId, ...] | None = None
    """The devices that libcuda saw when it started, which no later mask changes.

    None if it has not started, or cannot be read.
    """
    allocator: dict[DeviceId, int] = field(default_factory=dict)
    """The most that torch's allocator has held on each device since the process began."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Site:
    """A line of source that a finding can blame: the innermost of the user's own on the stack, where there was one."""

    path: str
    line: int
    code: str = ""
    """The line's text, where the process could read it."""
    call: str = ""
    """The library's function, or the `import`, that was running under it."""
    caller: str = ""
    """The user's line above it, as `path:line`."""
    in_library: bool = False
    """Whether the line is a library's, because none of the user's code was on the stack."""


Act = Literal["mask", "order", "child_mask", "launch", "start", "context", "out_of_memory", "crash"]
"""What a process did in a `Call`.

- mask, order: it wrote or deleted `CUDA_VISIBLE_DEVICES` or `CUDA_DEVICE_ORDER`.
- child_mask: it started a program with another mask than its own.
- launch: it started a program without changing the mask.
- start: it started CUDA.
- context: it opened a context.
- out_of_memory: it raised that error.
- crash: it raised another error about GPUs, or the one that ended the process.
"""


@dataclass(frozen=True, slots=True, kw_only=True)
class Call:
    """Something that a process did, and the line that did it. A line that only repeats itself is recorded once."""

    at: float
    act: Act
    site: Site | None
    """The line; None if no Python code was running."""
    exact: bool = True
    """False if native code did it unseen, so that the line is only the nearest that is known."""
    value: str | None = None
    """What was written to the variable; None if the variable was deleted."""
    devices: tuple[DeviceId, ...] = ()
    """The devices that a mask names, or the one on which a context was opened or memory ran out."""
    error: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Process:
    """An operating-system process that worked for the run, or that was seen on a GPU."""

    id: ProcessId
    host: str
    pid: int
    name: str
    """The program's name, without arguments."""
    origin: Literal["run", "before", "mps", "other_job", "unknown"] = "run"
    """Whose it is.

    - run: it belongs to the run.
    - before: it was on a card before the run.
    - mps: it is the MPS server, whose clients are listed apart.
    - other_job: it is a worker of another job on the cluster.
    - unknown: it came later, and nothing ties it to the run.
    """
    readings: tuple[Reading, ...] = ()
    exit_began: float | None = None
    """When it was first told to end, began to exit by itself, or was taken for dead by Ray.

    Ray frees a worker's GPUs then, and the process may take seconds more. None if none of that was seen.
    """
    calls: tuple[Call, ...] = ()
    gone: float | None = None
    """When it was first found to be gone, if NVML still listed it then. Its contexts linger from then on."""
    kept_by: tuple[ProcessId, ...] = ()
    """Its forks that lived on after it was `gone`. They inherited its device files, so NVML goes on listing it."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Assignment:
    """One stretch of work in one process, with the GPUs that Ray gave it.

    It is an actor's life, a task, an OS subprocess, or the driver. A worker that runs ten tasks has ten assignments.
    """

    id: str
    process: ProcessId
    kind: Literal["actor", "task", "subprocess", "driver"]
    role: str
    """What reports call it: `trainable`, `env runner`, `learner`, `train worker`, or a class's or function's name."""
    start: float
    end: float
    root: str | None
    """The id of the assignment at the top of its holder, which may be its own.

    Under a trial, or an actor that Tune made for one, that is the trainable. Elsewhere a worker that reserves a GPU is
    its own root. Other work has the root of the nearest living ancestor that reserves one, or else is its own. None for
    the driver and the driver's subprocesses, and where the line of descent is lost.
    """
    worker: str
    """The assignment whose reservation it uses: its own id, or for a subprocess that of the worker that began it."""
    parent: str | None = None
    """The assignment that asked Ray for it; None for the driver and for a subprocess, and where that is not known."""
    reserved: float = 0
    """How many GPUs Ray set aside for it. A subprocess repeats this field and the next five from its worker."""
    ray_ids: tuple[str, ...] = ()
    """Its GPU ids, as `ray.get_gpu_ids()` gave them."""
    assigned: tuple[DeviceId, ...] = ()
    """The devices that those ids mean to CUDA. An id that names no device is left out.

    For the driver of a job that was submitted with resources, they are the devices in the mask that it began with.
    """
    node: str | None = None
    """Ray's id of its node."""
    slots: tuple[int, ...] = ()
    """The positions of its GPUs among those of its node. Unlike ids, they do not pass through the worker's mask."""
    group: str | None = None
    """The id of its placement group."""
    bundle: int | None = None
    """The index of the group's bundle whose GPUs it holds, where Ray says."""
    bundle_gpus: float | None = None
    """How many GPUs that bundle has, where Ray's tables were read in time to say."""
    job: str | None = None
    """Ray's id of its job. None for the driver of a run with the probe, and in formats 1 and 2 for all its work."""
    runtime_env_mask: str | None = None
    """The mask in the worker's `runtime_env`, if that has one."""
    ray_sets_mask: bool = True
    """False under `RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES`."""
    counted: bool = True
    """False for the momentary task with which `pin` asks which card a reservation is on."""
    title: str | None = None
    """What its library calls it: a Train worker's rank, a Serve replica, or a Data operator."""
    margins: tuple[float, float] = (0, 0)
    """Seen from outside: half the time since the look before its first, and half that until the look after its last.

    The checks go by what was seen. The account of GPU time adds these, which is right on average.
    """


@dataclass(frozen=True, slots=True, kw_only=True)
class Context:
    """A process's presence on a device, from the first time that it was seen there to the last.

    It is what `nvidia-smi` lists with a PID and a memory figure. A process's first tensor on a device opens it.
    """

    process: ProcessId
    device: DeviceId
    start: float
    end: float
    source: Literal["nvml", "libcuda"] = "nvml"
    """Who saw it. `libcuda` only where NVML did not show it, so that the process's own word is the evidence."""
    memory: tuple[tuple[float, int], ...] = ()
    """NVML's figure, context included, as (time, bytes) at each change. Empty if the driver gives none."""
    overhead: int | None = None
    """The most by which NVML's figure exceeded what torch's allocator held at the same moment."""
    still_open: bool = False
    """Whether it was there when observation ended."""
    doubtful: bool = False
    """Whether NVML listed 0 MiB, as some drivers do for cards that were never used, and libcuda could not decide."""
    graphics: bool = False
    """Whether it was in NVML's graphics list alone, as an EGL renderer's or a display's is."""
    allocations: tuple[float, ...] | None = None
    """Moments by which torch's allocator had served new requests on the device; None in format 1.

    There is the first such moment after the start of each task or trial in the process. They tell use from a context
    that was only inherited.
    """
    contents: Literal["something", "nothing", "unknown"] = "something"
    """Whether anything was ever put into it.

    - nothing: torch opened it, its allocator served nothing there, and its memory never grew.
    - unknown: that may be so, but the process fell silent before it could say, or NVML gave no figure.
    - something: any other context. That includes all where it cannot be told: another library's, one seen from outside,
      and those in formats 1 and 2.
    """
    empty_until: float | None = None
    """If only later work in its process filled it: when that work began. Until then it held nothing."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Gap:
    """A span in which use was not observed: of one device or, with None, of all. A pass cannot rest on such a span."""

    device: DeviceId | None
    start: float
    end: float
    reason: str
    """Why, in words for the user."""
    kind: Literal[
        "nvml",
        "unrecorded",
        "unobserved",
        "shared_row",
        "unnamed_row",
        "sudden_end",
        "unmodelled",
        "vacated",
        "to_come",
    ] = "nvml"
    """Why, for the checks.

    - nvml: NVML was not read.
    - unrecorded: a process could not write down what it saw.
    - unobserved: a GPU worker or a descendant ran without the probe, and NVML could not speak for it.
    - shared_row: one row of NVML's process list may stand for several processes.
    - unnamed_row: one row of that list names no process, while the others do.
    - sudden_end: a process with CUDA started died before its last reading.
    - unmodelled: code looked for a GPU in a way that the simulator does not model.
    - vacated: its node left the cluster with nothing of the run on it, so that the gap hides nothing.
    - to_come: the looks from outside still go on, and this stands for all that they have yet to see.
    """
    process: ProcessId | None = None
    """The process that it is about, if it is about one. `processes` need not describe it."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Ask:
    """GPUs that the scenario asked for under one key, such as `num_gpus_per_learner`, summed over its workers."""

    key: str
    gpus: float
    fate: Literal["read", "ignored", "renamed", "unknown"] = "read"
    """What the installed RLlib, on this API stack, does with the key."""
    instead: str | None = None
    """The key that would be read in place of this one."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Attempt:
    """One try of a holder. A retry, a restart and a resume each begin another."""

    root: str
    """The id of the assignment of its trainable, actor or task. With `reuse_actors`, attempts share one."""
    start: float
    end: float
    ending: Literal["completed", "failed", "paused", "unfinished"]
    """How it ended. An attempt that was killed or cancelled on request is `completed`."""
    error: str | None = None
    progressed: bool = True
    """Whether it reported a result or returned, and so was not cut off in its first step."""
    kept_until: float | None = None
    """If Tune kept its process for reuse: when that went to the next trial, or was dropped."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Holder:
    """What a reservation belongs to: a trial with all its processes or, outside Tune, an actor or a task.

    An actor or a task is a holder if it reserved or used a GPU. So is every actor of an `actors:` scenario.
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
    """The GPUs that the scenario asked for; None if it leaves the request to the user's code."""
    bundles: tuple[dict[str, float], ...] = ()
    """What Ray was told to reserve, the trainable's or actor's own bundle first."""
    attempts: tuple[Attempt, ...] = ()
    config: tuple[str, ...] = ()
    """The hyperparameters that Tune's search chose for a trial, each as `name=value`."""
    max_concurrent: int | None = None
    """How many trials its sweep lets run at once: 0 without a limit, and None if that was not seen."""


@dataclass(frozen=True, slots=True, kw_only=True)
class PlacementGroup:
    """A placement group with GPUs in it.

    Those that Tune makes are left out, as a trial's `bundles` stand for them. So are those that `pin` tries and gives
    back.
    """

    id: str
    name: str
    """The name that its maker gave it, which is often empty."""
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
    """Whether work that was aimed at it never got its turn, because it was withdrawn or still waited at the end."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Waiter:
    """An actor, a task, a placement group or a trial of the run that may be the one behind a `Wait`."""

    name: str
    """Its name; empty for a trial that waits for its placement group."""
    kind: Literal["actor", "task", "group", "trial"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Wait:
    """A span in which requests of one shape stood in Ray's queue, although some node's sums had room for them.

    Only a wait of at least `LONG_WAIT` is recorded.
    """

    start: float
    end: float
    bundles: tuple[dict[str, float], ...]
    """The shape: what a task or an actor asks for, or the bundles of a pending placement group."""
    count: int
    """How many waited, by Ray's report."""
    waiters: tuple[Waiter, ...]
    """The run's work that asked for as many GPUs, and had no worker throughout."""
    nodes: tuple[NodeRoom, ...]
    strategy: str | None = None
    """The strategy of a pending placement group; None for tasks and actors."""
    queued_on: str | None = None
    """The node whose raylet had them in its queue."""
    group: str | None = None
    """The placement group that they are aimed at."""
    bundle: int | None = None
    """The index of the bundle that they name in that group."""
    is_confined: bool = False
    """Whether labels or an affinity keep one of the waiters to certain nodes."""
    with_index: tuple[str, ...] = ()
    """The assignments in that group that had named their bundles."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Obstacle:
    """A reason why a request can never be placed, which the planner in `plan/` found before launch."""

    label: str
    """Whose request it is."""
    kind: str
    """A stable name for the reason, such as `too_many_gpus`."""
    message: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Survivor:
    """A process that a watched script started on its own machine, and that was left running."""

    pid: int
    name: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Outcome:
    """How the run ended. That is no verdict: a run whose trials all failed has still `finished`.

    - finished: the workload returned, whatever became of its holders.
    - timeout: the deadline passed first.
    - refused: nothing was launched, for the `obstacles`, or because RLlib rejects the renamed GPU keys in `asks`.
    - bad_scenario: Ray or Python rejected the scenario at launch.
    - interrupted, broken: the harness could not finish.
    - ongoing: the work was still running when this evidence was saved.
    """

    kind: Literal["finished", "timeout", "refused", "bad_scenario", "interrupted", "broken", "ongoing"]
    message: str = ""
    obstacles: tuple[Obstacle, ...] = ()
    """Why the run was refused. A watched script runs on past them, so a `finished` run can have some too."""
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
    """The scenario that ran, with what it expects, so that saved evidence can be judged without the scenario's file."""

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
    """All that was seen of one run. The checks judge this, and nothing else."""

    scenario: Subject
    gpus: Literal["real", "simulated"]
    outcome: Outcome
    view: Literal["inside", "outside"] = "inside"
    """Where the run was seen from. It is for people: checks go by `shows`.

    From `outside` there is no probe, only a series of looks at Ray's books, NVML and /proc. Spans then run from the
    first look that saw a thing to the last, no process has readings, and an assignment of no length stands for work
    that had finished before a look.
    """
    shows: tuple[Sight, ...] = SEEN_BY_PROBE
    """What this evidence is able to show."""
    first_format: int = VERSION
    """The format in which it was first saved. See `keeps_older_rules`."""
    private_ray: bool = False
    """Whether the run started its own Ray, so that no other job could be given a card that it had finished with."""
    cores: int | None = None
    """How many cores the machine that began the run has for it. Under a private Ray, all work shares those."""
    nodes: dict[str, tuple[DeviceId, ...]] = field(default_factory=dict)
    """The devices that each Ray node has, by the node's id and in the order of its slots.

    A node is left out unless they are known for certain.
    """
    since: float = 0
    """Work that ended before this may be missing. Only the window that is judged while a job runs has it above 0."""
    started: str = ""
    """The date and time at which the run began, in ISO 8601."""
    duration: float = 0
    """When observation ended."""
    first_look: float = 0
    """When the first look from outside began."""
    versions: dict[str, str] = field(default_factory=dict)
    """The versions of `ray`, `torch`, `python`, `placement-checks` and the NVIDIA `driver`."""
    devices: tuple[Device, ...] = ()
    holders: tuple[Holder, ...] = ()
    processes: tuple[Process, ...] = ()
    assignments: tuple[Assignment, ...] = ()
    contexts: tuple[Context, ...] = ()
    gaps: tuple[Gap, ...] = ()
    groups: tuple[PlacementGroup, ...] = ()
    waits: tuple[Wait, ...] = ()
    books: tuple[Books, ...] = ()
    """Readings of Ray's books, in order of time. They are taken when work has waited for long, and at the end."""
    utilisation: tuple[Trace, ...] = ()
    placed_groups: tuple[PlacedGroup, ...] = ()
    queued: tuple[Queued, ...] = ()

    @property
    def keeps_older_rules(self) -> bool:
        """Whether it was first saved in format 1 or 2, and so is exempt from the rules that came with format 3.

        A saved file keeps its verdict. A rule of judgement that could change that verdict asks here first.
        """
        return self.first_format < 3
