"""Tells the processes of other jobs from the run's own, for the sampler on a node of an existing cluster.

Every worker of the run has the run's name in a variable, with or without the probe. A process that cannot be shown to
be another job's may be anyone's, and so stays a doubt (something that could hide a fault).
"""

import os

from placement_checks import startup
from placement_checks.observe import procfs
from placement_checks.observe.journal.events import RayWorker
from placement_checks.observe.journal.journal import Journal
from placement_checks.ray_internals.conventions import RAYLET, RAYLET_PID_VARIABLE, TITLE_PREFIX, WORKER_SCRIPT
from placement_checks.startup.shipped import AGENT_VARIABLE


class OtherJobs:
    """The other jobs on one node. The sampler calls `search` at each interval, and `own` for a new process on a GPU."""

    def __init__(self, run_name: str, journal: Journal) -> None:
        self._run_name = run_name
        self._journal = journal
        self._raylet = os.environ.get(RAYLET_PID_VARIABLE)
        self._decided: set[int] = set()
        """The PIDs that `search` need not look at again."""

    def own(self, pid: int) -> bool:
        """Whether other jobs own the process: it is a Ray worker or is below one, with nothing of the run between."""
        while pid:
            environment = procfs.initial_environment(pid)
            # In a submitted job the whole run descends from another job's worker. Its keeper has only the arguments.
            if self._has_runs_name(environment) or any(self._run_name in word for word in procfs.command(pid)):
                return False
            pid = procfs.parent(pid)
            if procfs.name(pid) == RAYLET:
                # A raylet may adopt orphans. One with a clean environment could be the run's.
                return environment.get(RAYLET_PID_VARIABLE) == str(pid)
        return False

    def search(self) -> None:
        """Writes a `RayWorker` for each new worker of this raylet, as Ray's table of workers does not give its job."""
        pids = set(procfs.pids())
        self._decided &= pids
        for pid in pids - self._decided:
            if _is_worker(procfs.command(pid)):
                environment, process = procfs.initial_environment(pid), procfs.key(pid)
                if process and environment.get(RAYLET_PID_VARIABLE) == self._raylet:
                    of_run = self._has_runs_name(environment) and AGENT_VARIABLE not in environment
                    self._journal.write(RayWorker(process=process, of_run=of_run))
            elif str(procfs.parent(pid)) == self._raylet:
                continue  # it may yet become one
            self._decided.add(pid)

    def _has_runs_name(self, environment: dict[str, str]) -> bool:
        names = (startup.NODE_FOLDERS_VARIABLE, startup.PROBE_VARIABLE)
        return any(self._run_name in environment.get(name, "") for name in names)


def _is_worker(command: list[str]) -> bool:
    """Whether this is a worker's own command. Ray's launcher and shell come first, and lack the job's variables."""
    programs = [os.path.basename(word) for word in command if word.endswith(".py") and " " not in word]
    return command[0].startswith(TITLE_PREFIX) or programs[:1] == [WORKER_SCRIPT]
