"""What the keeper needs to know of a run, followed through its journal."""

from pathlib import Path

from placement_checks.evidence.model import Ask, Obstacle, Outcome
from placement_checks.observe import procfs
from placement_checks.observe.journal.events import (
    BecameDriver,
    Changed,
    Finished,
    Gone,
    HostAdded,
    JournalEvent,
    MpsServer,
    ProcessEvent,
    RayStarted,
    RowGone,
    RowListed,
    SamplerFailed,
    SamplerStarted,
    SamplerStopped,
    Sighted,
    Started,
    Unreadable,
)
from placement_checks.observe.journal.journal import DRIVER, Journal
from placement_checks.observe.journal.run_events import NodeFound, NodeMissed
from placement_checks.observe.journal.work_events import (
    ActorDied,
    Assigned,
    Exiting,
    Joining,
    Killed,
    Leaving,
    WorkerDied,
)

_Process = tuple[str | None, str]


class RunState:
    def __init__(self, run_folder: Path) -> None:
        self.journal = Journal(run_folder)
        self.outcome: Outcome | None = None
        """What the driver said as it finished."""
        self.failure: str | None = None
        self.samplers_started = 0
        self.samplers: dict[str | None, SamplerStarted] = {}
        """By host, those that have not stopped."""
        self.awaited_nodes: set[str | None] = set()
        """Those of an existing cluster whose samplers are still starting."""
        self._daemons: dict[str, str] = {}
        self.driver: str | None = None
        self.lingering = Lingering()

    def update(self) -> None:
        for event in self.journal.read_new(routine=False):
            self._follow_run(event)
            self.lingering.follow(event)
        if self.outcome is None and self.journal.has_lost_the_end:
            self.outcome = Outcome(kind="finished")

    def dead_daemon(self) -> str | None:
        return next((name for key, name in self._daemons.items() if not procfs.is_alive(key)), None)

    def is_sampling(self) -> bool:
        return any(it.relayed or procfs.is_alive(it.process) for it in self.samplers.values())

    def _follow_run(self, event: JournalEvent) -> None:
        match event:
            case BecameDriver():
                self.driver = event.process
            case SamplerStarted():
                self.samplers_started += 1
                self.samplers[event.host] = event
            case SamplerStopped():
                self.samplers.pop(event.host, None)
            case SamplerFailed():
                self.failure = event.message
            case NodeFound():
                self.awaited_nodes.add(event.node)
            case HostAdded() | NodeMissed():
                self.awaited_nodes.discard(event.node)
            case RayStarted():
                self._daemons = event.daemons
            case Finished():
                told = dict(event.outcome)
                told["obstacles"] = tuple(Obstacle(**obstacle) for obstacle in told["obstacles"])
                told["asks"] = tuple(Ask(**ask) for ask in told["asks"])
                told["survivors"] = ()
                self.outcome = Outcome(**told)


class Lingering:
    """The processes that are still on a GPU, and are worth waiting for once the workload has ended."""

    def __init__(self) -> None:
        self._drivers: set[_Process] = set()
        self._strangers: set[_Process] = set()
        self._probed: set[_Process] = set()
        self._under_workers: set[_Process] = set()
        """Ray's workers, and what they started."""
        self._rows: dict[tuple[_Process, str], bool] = {}
        """Whether each is a graphics row."""
        self._claims: set[_Process] = set()
        self._by_ray_id: dict[str, _Process] = {}
        """Workers, by their own id and by their actor's."""
        self._exiting: set[_Process] = set()
        self._gone: dict[_Process, float] = {}
        """Those that NVML still lists, with when each was found to be gone."""

    def processes(self) -> set[_Process]:
        """Not the driver, nor a stranger such as a run on other cards, nor a window that is no worker's."""
        listed = {it for (it, _), is_graphics in self._rows.items() if not is_graphics or it in self._under_workers}
        return (self._claims | listed) - (self._strangers - self._probed) - self._drivers

    def has_one_exiting(self) -> bool:
        return not self._exiting.isdisjoint(self.processes() - self._gone.keys())

    def last_death(self) -> float:
        """When the last of them was found to be gone; 0 if all live. A fork can keep such a process's rows for ever."""
        return max((self._gone.get(process, 0) for process in self.processes()), default=0)

    def follow(self, event: JournalEvent) -> None:
        if isinstance(event, ProcessEvent):
            self._follow_origins(event, (event.host, event.process))
            self._follow_contexts(event, (event.host, event.process))
        self._follow_exits(event)
        if isinstance(event, Gone | RowGone):
            self._forget_if_over(event)
        if isinstance(event, Unreadable):
            self._rows = {place: it for place, it in self._rows.items() if place[1] != event.device}

    def _forget_if_over(self, event: Gone | RowGone) -> None:
        """A long run has any number of processes."""
        process = event.host, event.process
        if isinstance(event, Gone):
            self._gone.setdefault(process, event.at)
        if process in self._gone and all(listed != process for listed, _ in self._rows):
            del self._gone[process]
            for known in (self._strangers, self._probed, self._under_workers, self._exiting):
                known.discard(process)
            self._by_ray_id = {ray_id: it for ray_id, it in self._by_ray_id.items() if it != process}

    def _follow_origins(self, event: JournalEvent, process: _Process) -> None:
        match event:
            case BecameDriver():
                self._drivers.add(process)
            case Started():
                self._probed.add(process)
            case Sighted() if event.before or (event.is_local and not event.of_run):
                self._strangers.add(process)
            case MpsServer():
                self._strangers.add(process)
        if isinstance(event, Assigned) or (isinstance(event, Started | Sighted) and event.worker not in (None, DRIVER)):
            self._under_workers.add(process)

    def _follow_contexts(self, event: JournalEvent, process: _Process) -> None:
        match event:
            case RowListed():
                self._rows[process, event.device] = event.graphics
            case RowGone():
                self._rows.pop((process, event.device), None)
            case Changed() | Assigned() if event.contexts:
                self._claims.add(process)
            case Changed() | Gone():
                self._claims.discard(process)

    def _follow_exits(self, event: JournalEvent) -> None:
        match event:
            case Joining(worker_id=str(ray_id)) | Assigned(kind="actor", work=ray_id):
                self._by_ray_id[ray_id] = event.host, event.process
            case Exiting():
                self._exiting.add((event.host, event.process))
            case WorkerDied(worker_id=ray_id) | Killed(work=ray_id) | ActorDied(work=ray_id) if (
                ray_id in self._by_ray_id
            ):
                self._exiting.add(self._by_ray_id[ray_id])
            case Leaving() | Gone() if (event.host, event.process) in self._drivers:
                self._exiting.update(self._by_ray_id.values())
