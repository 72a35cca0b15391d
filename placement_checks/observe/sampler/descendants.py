"""Follows the run's processes on one host through /proc: whose they are, which lack the probe, and when they end.

A process cannot report its own death, or that it has no probe, so somebody must watch from outside. The sampler does
that on each host. On an existing cluster, `run/cluster/existing_ray.py` does it for the driver and its children, whose
journal no sampler reads.
"""

import os
from dataclasses import dataclass

from placement_checks import startup
from placement_checks.observe import procfs
from placement_checks.observe.ids import pid_of
from placement_checks.observe.journal.events import Gone, JournalEvent, RayStarted, Sighted, Started, Unprobed
from placement_checks.observe.journal.journal import WORKER_VARIABLE, Journal, now
from placement_checks.observe.journal.run_events import DaemonStarted, WentIdle
from placement_checks.observe.journal.work_events import Assigned
from placement_checks.observe.probe import children
from placement_checks.ray_internals import conventions

_LONGEST_START = 10.0
"""Seconds after which a Python that should have a probe, and has not said so, is taken to have none."""
_HARMLESS = (*conventions.DAEMONS, "nvidia-smi")


@dataclass
class _GpuTask:
    """A task with a GPU, whose end has not been seen."""

    id: str
    was_seen_running: bool = False


class Descendants:
    """The processes of the run on one host.

    The `Sampler`, or `ExistingRay` for a driver's descendants, passes each event of the journal to `follow`, and then
    calls `note_ends` and `search`, over and over. Those two write what they find to the journal. Processes are named by
    their keys.
    """

    def __init__(self, run_folder: str, journal: Journal) -> None:
        self._run_folder = run_folder
        self._journal = journal
        self._alive: dict[str, float] = {}
        """The run's living processes on this host, with when each was last seen."""
        self._probed: set[str] = set()
        """The processes that have the probe. Those of other hosts are here too, as simulated hosts share one /proc."""
        self._searched_pids = set(procfs.pids())
        self._without_probe: dict[str, float] = {}
        """The run's processes from which no probe has spoken so far, with the earliest that each can have begun."""
        self._suspects: set[str] = set()
        """Those of them that could have used a GPU, at the last search."""
        self._tasks: dict[str, _GpuTask] = {}
        """By process, the GPU task that it was last given."""

    def follow(self, event: JournalEvent) -> None:
        """Learns from one event which processes are the run's, which have the probe, and which are at a GPU task."""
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
                    self._tasks[event.process] = _GpuTask(event.id)

    def note_ends(self) -> None:
        """Writes `Gone` for each process that has ended, and `WentIdle` for each GPU task that has."""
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
        """Goes by the workers' titles, so that a worker whose probe has fallen silent is not taken to be at work."""
        for process, task in list(self._tasks.items()):
            title = procfs.command(pid_of(process))[0]
            if not title.startswith(conventions.IDLE_TITLE):
                task.was_seen_running |= bool(title)
            elif task.was_seen_running:  # a worker also looks idle while it loads the task's function
                del self._tasks[process]
                self._journal.write(WentIdle(process=process, id=task.id))

    def lineage(self, pid: int) -> tuple[str | None, list[str]] | None:
        """The assignment that a process of the run descends from, and the keys of its ancestors. None for any other.

        The assignment is known only if the process has inherited the probe's variables. The ancestors come parent
        first, and end below the parent of the process that asks. Whatever descends from that parent is the run's.
        """
        environment = procfs.initial_environment(pid)
        ancestors: list[str] = []
        is_below_own_parent = False
        for ancestor in procfs.ancestors(pid):
            is_below_own_parent = ancestor == os.getppid()
            if is_below_own_parent:
                break
            ancestors.append(procfs.key(ancestor) or "")
        if environment.get(startup.PROBE_VARIABLE) == self._run_folder:
            return environment.get(WORKER_VARIABLE), ancestors
        return (None, ancestors) if is_below_own_parent or self._alive.keys() & ancestors else None

    def search(self, since: float) -> None:
        """Writes `Unprobed` for each process that could use a GPU and has no probe. The last search was at `since`."""
        pids = set(procfs.pids())
        for pid in pids - self._searched_pids:
            process = procfs.key(pid)
            if process and process not in self._probed and self.lineage(pid):
                self._without_probe[process] = since
        self._searched_pids = pids
        suspects = set()
        for process, began in list(self._without_probe.items()):
            if process in self._probed or not procfs.is_alive(process):
                del self._without_probe[process]
            elif _could_use_a_gpu(pid_of(process), age=now() - began):
                suspects.add(process)
        # It takes two searches in a row, as /proc shows half of each program while a process execs.
        for process in suspects & self._suspects:
            name = procfs.name(pid_of(process))
            self._journal.write(Unprobed(process=process, name=name, since=self._without_probe.pop(process)))
        self._suspects = suspects


def _could_use_a_gpu(pid: int, age: float) -> bool:
    """Whether a process that is `age` seconds old, and has written no event, could use a GPU unobserved.

    Any Python could, unless its probe may still be starting. Another program shows it by loading libcuda, which `sh`
    and `git` never do.
    """
    program, command, parent = procfs.program(pid), procfs.command(pid), procfs.parent(pid)
    if not children.is_python(program):
        return procfs.name(pid) not in _HARMLESS and procfs.has_mapped(pid, "libcuda.so")
    is_question = procfs.name(parent) == "uv" and "-I" in command and "-c" in command  # how uv learns of a Python
    if children.is_observer(command) or is_question:
        return False
    is_fork = command == procfs.command(parent)  # Ray's process titles overwrite the variables that /proc shows
    environment = procfs.initial_environment(pid)
    return age > _LONGEST_START or (not is_fork and children.misses_probe([program, *command[1:]], environment))
