"""What the harness hands to the processes of one run, through its private temporary folder."""

import pickle
from dataclasses import dataclass, field
from pathlib import Path

from placement_checks.evidence.model import Evidence
from placement_checks.evidence.redaction import Redactor
from placement_checks.gpu.host import Host
from placement_checks.startup import programs

SCENARIO_FILE = "scenario.pickle"
LOG_FILE = "ray.log"
RAY_LOGS_FOLDER = "ray-logs"
"""Among the results of a scenario that did not pass."""
TRIALS_FOLDER = "trials"
"""In the work folder, the storage of a scenario's Tune experiment."""
SCRIPT_ENVIRONMENT_FILE = "script_environment.json"
"""The companion writes it once the script may start."""
_JOB_FILE = "job.pickle"

Streams = tuple[int | None, int | None, int | None]
"""The descriptors of a program's input, output and error. None stands for one that is closed."""


@dataclass(frozen=True)
class LocalNode:
    """A raylet that the run starts on this machine."""

    host: Host
    environment: dict[str, str]
    """Without the probe, for the host's sampler."""
    ray_environment: dict[str, str]


@dataclass(frozen=True, kw_only=True)
class Watched:
    """The terms on which a run is a guest in the user's own job, as under `watch`."""

    command: tuple[str, ...]
    """As it was typed."""
    has_deadline: bool
    fail_fast: bool
    has_all_cards: bool
    """The user has not asked for certain cards, so the job gets those that it would get unwatched, without a wait."""
    chooses_its_ray: bool
    """Each `ray.init` goes where it would unwatched. Otherwise the user has named a cluster, or a private Ray."""
    process_group: int
    """The caller's. It is 0 if its leader is outside this PID namespace."""
    witnesses_socket: int
    """A descriptor that the keeper inherits for the witness."""
    descriptors: tuple[int, ...] = ()
    """Those above 2 that the job inherits."""


@dataclass(frozen=True)
class Job:
    """One run. Its `nodes`, `driver_environment` and `began` are filled in once it has its cards."""

    folder: Path
    """For the observation. It is temporary, and short enough for sockets."""
    work_folder: Path
    """For the workload: a simulated machine, and a scenario's Ray. What is still needed outlasts the run."""
    out: Path
    """Where the evidence and the log go."""
    heading: Evidence
    """The evidence as far as it is known beforehand."""
    redactor: Redactor
    address: str | None
    mode: str
    timeout: float
    working_folder: Path
    nodes: tuple[LocalNode, ...] = ()
    """The raylets to start, the head first. None at all with an `address`."""
    driver_environment: dict[str, str] = field(default_factory=dict)
    began: float = 0
    command: tuple[str, ...] = ()
    """The user's program, which takes the place of the harness's own driver."""
    watched: Watched | None = None
    """None for a scenario."""
    streams: Streams | None = None
    """Those of a watched program, which the keeper inherits. Without them its output goes to the log."""
    blocked_signals: frozenset[int] = frozenset()
    """The caller's signal mask. The keeper itself starts with all blocked."""
    companion_environment: dict[str, str] | None = None
    """Given if that program joins a Ray that is there before it: an existing cluster, or the scenario's `nodes`."""

    def save(self) -> None:
        (self.folder / _JOB_FILE).write_bytes(pickle.dumps(self))

    @staticmethod
    def load(folder: Path) -> "Job":
        job: Job = pickle.loads((folder / _JOB_FILE).read_bytes())
        return job


command = programs.main_of
