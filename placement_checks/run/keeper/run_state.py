"""Follows a run's journal for the few facts by which the keeper steers the run. It runs in the keeper.

`RunState` knows whether the samplers run and how the workload ended. `Lingering` knows which processes are still on a
GPU, which decides how long the keeper goes on observing after that end. No verdict rests on either.
"""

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
from placement_checks.run.listed_rows import ListedRows

_Process = tuple[str | None, str]
"""A host, and the key of a process on it."""


class RunState:
    """What the journal has said of a run so far. The keeper calls `update` at every tick, and then reads the rest."""

    def __init__(self, run_folder: Path) -> None:
        self.journal = Journal(run_folder)
        self.outcome: Outcome | None = None
        """What the driver said as it finished."""
        self.failure: str | None = None
        """Why a sampler failed, if one did."""
        self.samplers_started = 0
        self.samplers: dict[str | None, SamplerStarted] = {}
        """The samplers that have not stopped, by host."""
        self.awaited_nodes: set[str | None] = set()
        """The nodes of an existing cluster whose samplers are still starting."""
        self._daemons: dict[str, str] = {}
        self.driver: str | None = None
        """The key of the last process that became a driver of Ray."""
        self.lingering = Lingering()

    def update(self) -> None:
        for event in self.journal.read_new(routine=False):
            self._follow_run(event)
            self.lingering.follow(event)
        if self.outcome is None and self.journal.has_lost_the_end:
            self.outcome = Outcome(kind="finished")

    def dead_daemon(self) -> str | None:
        """The name of a daemon that the run's Ray cannot do without and that has died, if there is one."""
        return next((name for key, name in self._daemons.items() if not procfs.is_alive(key)), None)

    def is_driver_alive(self) -> bool:
        return self.driver is not None and procfs.is_alive(self.driver)

    def is_sampling(self) -> bool:
        """Whether any sampler still runs. One on a cluster's node counts until it says that it has stopped."""
        return any(sampler.relayed or procfs.is_alive(sampler.process) for sampler in self.samplers.values())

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
                fields = dict(event.outcome)
                fields["obstacles"] = tuple(Obstacle(**obstacle) for obstacle in fields["obstacles"])
                fields["asks"] = tuple(Ask(**ask) for ask in fields["asks"])
                fields["survivors"] = ()
                self.outcome = Outcome(**fields)


class Lingering:
    """The processes that are still on a GPU, and are worth waiting for once the workload has ended.

    `RunState` calls `follow` with every event, and `Observers.await_release` asks the questions.
    """

    def __init__(self) -> None:
        self._drivers: set[_Process] = set()
        self._strangers: set[_Process] = set()
        """Processes that the sampler takes to be no part of the run."""
        self._probed: set[_Process] = set()
        self._under_workers: set[_Process] = set()
        """Ray's workers, and what they started."""
        self._rows = ListedRows()
        self._claims: set[_Process] = set()
        """Processes whose own probe says that they have a context."""
        self._by_ray_id: dict[str, _Process] = {}
        """Workers, by their own id and by their actor's."""
        self._exiting: set[_Process] = set()
        self._gone: dict[_Process, float] = {}
        """Dead processes that NVML still lists, with when each was found to be gone."""

    def processes(self) -> set[_Process]:
        """The processes to wait for.

        They do not include a driver, a stranger such as a run on other cards, or a window that is no worker's.
        """
        listed = {
            (row.host, row.process)
            for row in self._rows.values()
            if not row.graphics or (row.host, row.process) in self._under_workers
        }
        return (self._claims | listed) - (self._strangers - self._probed) - self._drivers

    def has_one_exiting(self) -> bool:
        """Whether one of the processes to wait for is known to be on its way out, and is not gone yet."""
        return not self._exiting.isdisjoint(self.processes() - self._gone.keys())

    def last_death(self) -> float:
        """When the last of the processes to wait for was found to be gone, or 0 if all of them live.

        A fork can keep a dead process's rows listed for ever.
        """
        return max((self._gone.get(process, 0) for process in self.processes()), default=0)

    def follow(self, event: JournalEvent) -> None:
        self._rows.follow(event)
        if isinstance(event, ProcessEvent):
            self._follow_process(event, (event.host, event.process))
        self._follow_exits(event)
        if isinstance(event, Gone | RowGone):
            self._forget_if_over(event)
        if isinstance(event, Unreadable):
            self._rows = ListedRows({key: row for key, row in self._rows.items() if row.device != event.device})

    def _forget_if_over(self, event: Gone | RowGone) -> None:
        """Forget a process once it is gone and has no row left, since a long run has any number of them."""
        process = event.host, event.process
        if isinstance(event, Gone):
            self._gone.setdefault(process, event.at)
        if process in self._gone and all((row.host, row.process) != process for row in self._rows.values()):
            del self._gone[process]
            for known in (self._strangers, self._probed, self._under_workers, self._exiting):
                known.discard(process)
            self._by_ray_id = {ray_id: worker for ray_id, worker in self._by_ray_id.items() if worker != process}

    def _follow_process(self, event: JournalEvent, process: _Process) -> None:
        """Note whose the process is, and whether it says that it has a context."""
        match event:
            case BecameDriver():
                self._drivers.add(process)
            case Started():
                self._probed.add(process)
            case Sighted() if event.before or (event.is_local and not event.of_run):
                self._strangers.add(process)
            case MpsServer():
                self._strangers.add(process)
            case Changed() | Assigned() if event.contexts:
                self._claims.add(process)
            case Changed() | Gone():
                self._claims.discard(process)
        if isinstance(event, Assigned) or (isinstance(event, Started | Sighted) and event.worker not in (None, DRIVER)):
            self._under_workers.add(process)

    def _follow_exits(self, event: JournalEvent) -> None:
        """Note which workers are about to exit. When the driver leaves, all of them are."""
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
