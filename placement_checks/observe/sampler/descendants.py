"""The sampler's account of the run's processes on its host: whose they are, which lack a probe, and when they end."""

import os
from dataclasses import dataclass

from placement_checks import startup
from placement_checks.observe import procfs
from placement_checks.observe.journal.events import Gone, JournalEvent, RayStarted, Sighted, Started, Unprobed
from placement_checks.observe.journal.journal import WORKER_VARIABLE, Journal, now
from placement_checks.observe.journal.run_events import DaemonStarted, WentIdle
from placement_checks.observe.journal.work_events import Assigned
from placement_checks.observe.probe import children
from placement_checks.ray_internals import names

_LONGEST_START = 10.0
"""Seconds after which a Python that should have a probe, and has not said so, is taken to have none."""
_HARMLESS = ("raylet", "gcs_server", "nvidia-smi")


@dataclass
class _Task:
    id: str
    was_seen_running: bool = False


class Descendants:
    def __init__(self, run_folder: str, journal: Journal) -> None:
        self._run_folder = run_folder
        self._journal = journal
        self._alive: dict[str, float] = {}
        """When each was last seen."""
        self._probed: set[str] = set()
        """Those of other hosts too, as simulated hosts share one /proc."""
        self._known = set(procfs.pids())
        self._silent: dict[str, float] = {}
        """Those that have no probe so far, with when they were found."""
        self._suspects: set[str] = set()
        self._tasks: dict[str, _Task] = {}
        """By process, the GPU task that it was last given."""

    def follow(self, event: JournalEvent) -> None:
        match event:
            case Gone():
                self._probed.discard(event.process)
            case Started() | Sighted(of_run=True) | Unprobed() if event.process:
                if isinstance(event, Started):
                    self._probed.add(event.process)
                if event.host == self._journal.host:
                    self._alive.setdefault(event.process, event.at)
            case DaemonStarted() if event.host == self._journal.host:
                self._alive.setdefault(event.daemon, event.at)
            case RayStarted() if event.host in (None, self._journal.host):
                for daemon in event.daemons:
                    self._alive.setdefault(daemon, event.at)
            case Assigned() if event.host == self._journal.host:
                self._tasks.pop(event.process, None)
                if event.kind == "task" and event.slots:
                    self._tasks[event.process] = _Task(event.id)

    def note_ends(self) -> None:
        checked_at = now()
        for process, last_seen in list(self._alive.items()):
            if procfs.is_alive(process):
                self._alive[process] = checked_at
            else:
                del self._alive[process]
                self._tasks.pop(process, None)
                self._journal.write(Gone(process=process, last_seen=last_seen))
        self._note_ends_of_tasks()

    def _note_ends_of_tasks(self) -> None:
        """By the workers' titles, so that one whose probe has fallen silent is not taken to be still at work."""
        for process, task in list(self._tasks.items()):
            title = procfs.command(procfs.pid_of(process))[0]
            if not title.startswith(names.IDLE_TITLE):
                task.was_seen_running |= bool(title)
            elif task.was_seen_running:  # a worker also looks idle while it loads the task's function
                del self._tasks[process]
                self._journal.write(WentIdle(process=process, id=task.id))

    def lineage(self, pid: int) -> tuple[str | None, list[str]] | None:
        """The worker that a process of the run names, and its ancestors. None for any other process."""
        environment = procfs.initial_environment(pid)
        ancestors = []
        while (pid := procfs.parent(pid)) and pid != os.getppid():
            ancestors.append(procfs.key(pid) or "")
        if environment.get(startup.PROBE_VARIABLE) == self._run_folder:
            return environment.get(WORKER_VARIABLE), ancestors
        return (None, ancestors) if pid or any(ancestor in self._alive for ancestor in ancestors) else None

    def search(self, since: float) -> None:
        """Tell of each process that could use a GPU and has no probe. `since` is the time of the last search."""
        pids = set(procfs.pids())
        for pid in pids - self._known:
            if (process := procfs.key(pid)) and process not in self._probed and self.lineage(pid):
                self._silent[process] = since
        self._known = pids
        self._silent = {it: at for it, at in self._silent.items() if it not in self._probed and procfs.is_alive(it)}
        suspects = {it for it, at in self._silent.items() if _could_use_a_gpu(procfs.pid_of(it), now() - at)}
        # Twice in a row, as /proc shows half of each program while a process changes from one to the other.
        for process in suspects & self._suspects:
            name = procfs.name(procfs.pid_of(process))
            self._journal.write(Unprobed(process=process, name=name, since=self._silent.pop(process)))
        self._suspects = suspects


def _could_use_a_gpu(pid: int, age: float) -> bool:
    """Any Python could. Another program shows it by loading libcuda, which `sh` and `git` never do."""
    program, command, parent = procfs.program(pid), procfs.command(pid), procfs.parent(pid)
    if not children.is_python(program):
        return procfs.name(pid) not in _HARMLESS and procfs.has_mapped(pid, "libcuda.so")
    is_question = procfs.name(parent) == "uv" and "-I" in command and "-c" in command  # how uv learns of a Python
    if children.is_observer(command) or is_question:
        return False
    is_fork = command == procfs.command(parent)  # Ray's process titles overwrite the variables that /proc shows
    environment = procfs.initial_environment(pid)
    return age > _LONGEST_START or (not is_fork and children.misses_probe([program, *command[1:]], environment))
