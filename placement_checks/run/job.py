"""Describes one run to all of its processes.

The harness (the process that the user started) makes the `Job` and pickles it into the run's private temporary folder.
The keeper (the process that supervises the run), the driver and the companion load it from there. The names of the
other files that they share are here too. The companion is a second Ray driver, which prepares the cluster for a script.
"""

import pickle
from dataclasses import dataclass, field
from pathlib import Path

from placement_checks.evidence.model import Evidence
from placement_checks.evidence.redaction import Redactor
from placement_checks.gpu.host import Host

SCENARIO_FILE = "scenario.pickle"
LOG_FILE = "ray.log"
RAY_LOGS_FOLDER = "ray-logs"
"""The folder for Ray's own logs, among the results of a scenario that did not pass."""
TRIALS_FOLDER = "trials"
"""The storage of a scenario's Tune experiment, in the work folder."""
SCRIPT_ENVIRONMENT_FILE = "script_environment.json"
"""The companion writes the script's environment to this file once the script may start."""
_JOB_FILE = "job.pickle"

Streams = tuple[int | None, int | None, int | None]
"""The descriptors of a program's input, output and error. None stands for one that is closed."""


@dataclass(frozen=True)
class LocalNode:
    """A raylet that the run starts on this machine."""

    host: Host
    environment: dict[str, str]
    """The environment of the host's sampler, which has no probe."""
    ray_environment: dict[str, str]
    """The environment of the raylet, which its workers inherit."""


@dataclass(frozen=True, kw_only=True)
class Watched:
    """The settings of a run that observes the user's own job and must not disturb it, as under `watch`."""

    command: tuple[str, ...]
    """The user's command, as it was typed."""
    has_deadline: bool
    fail_fast: bool
    has_all_cards: bool
    """The user has not asked for certain cards, so the job gets those that it would get unwatched, without a wait."""
    chooses_its_ray: bool
    """Each `ray.init` goes where it would unwatched. Otherwise the user has named a cluster, or a private Ray."""
    process_group: int
    """The caller's process group, which the script joins. It is 0 if its leader is outside this PID namespace."""
    witnesses_socket: int
    """A descriptor that the keeper inherits for the witness."""
    descriptors: tuple[int, ...] = ()
    """The descriptors above 2 that the job inherits."""


@dataclass(frozen=True)
class Job:
    """The description of one run. It is not a job in Ray's sense.

    The runner makes it before the run has cards, and fills in `nodes`, the environments and `began` once it has them.
    """

    folder: Path
    """The run's temporary folder, which holds the journal. Its path is short enough for sockets."""
    work_folder: Path
    """The temporary folder of a simulated machine, and of a scenario's Ray. What is still needed outlasts the run."""
    out: Path
    """Where the evidence and the log go."""
    heading: Evidence
    """The evidence as far as it is known beforehand."""
    redactor: Redactor
    """It knows the secrets of the scenario and of the caller's shell."""
    address: str | None
    """The address of an existing cluster, if the run is to use one."""
    mode: str
    """Which GPUs the user asked for, as a `GpuMode`."""
    timeout: float
    working_folder: Path
    """The current directory of the driver or the script."""
    nodes: tuple[LocalNode, ...] = ()
    """The raylets to start, the head first. None at all with an `address`."""
    driver_environment: dict[str, str] = field(default_factory=dict)
    began: float = 0
    """When the run began, by the journal's clock."""
    command: tuple[str, ...] = ()
    """The user's program, which takes the place of the harness's own driver."""
    watched: Watched | None = None
    """The terms of a watched script, or None for a scenario."""
    streams: Streams | None = None
    """The keeper's copies of a watched program's standard streams. They are given if the harness stands in for the
    program, as the `watch` command does. Without them the program's output goes to the log."""
    blocked_signals: frozenset[int] = frozenset()
    """The caller's signal mask. The keeper itself starts with all blocked."""
    companion_environment: dict[str, str] | None = None
    """Given if the `command` joins a Ray that is there before it: an existing cluster, or the scenario's `nodes`."""

    def save(self) -> None:
        (self.folder / _JOB_FILE).write_bytes(pickle.dumps(self))

    @staticmethod
    def load(folder: Path) -> "Job":
        job: Job = pickle.loads((folder / _JOB_FILE).read_bytes())
        return job
