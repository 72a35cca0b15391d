"""Tells the processes of other jobs on a cluster's node from the run's own, and from those that may be anyone's.

Every worker of the run has the run's name in a variable, with or without the probe.
"""

import os

from placement_checks import startup
from placement_checks.observe import procfs
from placement_checks.observe.journal.events import RayWorker
from placement_checks.observe.journal.journal import Journal
from placement_checks.startup.shipped import AGENT_VARIABLE

_RAYLET_VARIABLE = "RAY_RAYLET_PID"


class OtherJobs:
    def __init__(self, run_name: str, journal: Journal) -> None:
        self._run_name = run_name
        self._journal = journal
        self._raylet = os.environ.get(_RAYLET_VARIABLE)
        self._settled: set[int] = set()

    def own(self, pid: int) -> bool:
        """Whether the process is a Ray worker or descends from one, with nothing of the run on the way down."""
        while pid:
            environment = procfs.initial_environment(pid)
            # In a submitted job the whole run descends from another job's worker. Its keeper has only the arguments.
            if self._is_marked(environment) or any(self._run_name in word for word in procfs.command(pid)):
                return False
            pid = procfs.parent(pid)
            if procfs.name(pid) == "raylet":
                # A raylet may adopt orphans. One with a clean environment could be the run's.
                return environment.get(_RAYLET_VARIABLE) == str(pid)
        return False

    def search(self) -> None:
        """Tell whose each new worker of this raylet is, which Ray's table of workers does not say."""
        pids = set(procfs.pids())
        self._settled &= pids
        for pid in pids - self._settled:
            if _is_worker(procfs.command(pid)):
                environment, process = procfs.initial_environment(pid), procfs.key(pid)
                if process and environment.get(_RAYLET_VARIABLE) == self._raylet:
                    of_run = self._is_marked(environment) and AGENT_VARIABLE not in environment
                    self._journal.write(RayWorker(process=process, of_run=of_run))
            elif str(procfs.parent(pid)) == self._raylet:
                continue  # it may yet become one
            self._settled.add(pid)

    def _is_marked(self, environment: dict[str, str]) -> bool:
        names = (startup.NODE_FOLDERS_VARIABLE, startup.PROBE_VARIABLE)
        return any(self._run_name in environment.get(name, "") for name in names)


def _is_worker(command: list[str]) -> bool:
    """Only once Ray's launcher and its shell have made way for it does a worker have its job's variables."""
    programs = [os.path.basename(word) for word in command if word.endswith(".py") and " " not in word]
    return command[0].startswith("ray::") or programs[:1] == ["default_worker.py"]
