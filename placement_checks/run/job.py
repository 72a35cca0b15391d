"""What the harness hands to the processes of one run, through its private temporary folder."""

import pickle
import sys
from dataclasses import dataclass
from pathlib import Path

from placement_checks.evidence.model import Evidence
from placement_checks.observe.assemble import Host

SCENARIO_FILE = "scenario.pickle"
LOG_FILE = "ray.log"
_JOB_FILE = "job.pickle"


@dataclass(frozen=True)
class Job:
    folder: Path
    """Temporary, and short enough for sockets."""
    out: Path
    """Where the evidence and the log go."""
    heading: Evidence
    """The evidence as far as it is known beforehand."""
    host: Host
    timeout: float
    working_folder: Path
    node_environment: dict[str, str]
    driver_environment: dict[str, str]
    began: float

    def save(self) -> None:
        (self.folder / _JOB_FILE).write_bytes(pickle.dumps(self))

    @staticmethod
    def load(folder: Path) -> "Job":
        job: Job = pickle.loads((folder / _JOB_FILE).read_bytes())
        return job


def command(module: str, folder: Path) -> list[str]:
    """Runs a module's `main`. Not with `-m`: Ray would put the module's folder on every worker's path."""
    return [sys.executable, "-c", f"from {module} import main; main()", str(folder)]
