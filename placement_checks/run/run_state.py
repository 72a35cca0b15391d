"""What the keeper needs to know of a run, followed through its journal."""

from pathlib import Path

from placement_checks.evidence.model import Ask, Obstacle, Outcome
from placement_checks.observe import procfs
from placement_checks.observe.events import (
    BecameDriver,
    Changed,
    Event,
    Finished,
    Gone,
    MpsServer,
    NodeFailed,
    ProcessEvent,
    RayStarted,
    Row,
    RowGone,
    SamplerFailed,
    SamplerStarted,
    SamplerStopped,
    Sighted,
    Started,
    Unreadable,
)
from placement_checks.observe.journal import Journal
from placement_checks.observe.work_events import Assigned

_Process = tuple[str | None, str]


class RunState:
    def __init__(self, run_folder: Path) -> None:
        self.journal = Journal(run_folder)
        self.outcome: Outcome | None = None
        """What the driver said as it finished."""
        self.failure: str | None = None
        self.samplers_started = 0
        self._samplers: dict[str | None, str | None] = {}
        """By host, those that have not stopped; with the process, if it is on this machine."""
        self._daemons: dict[str, str] = {}
        self.driver: str | None = None
        self._exempt: set[_Process] = set()
        self._probed: set[_Process] = set()
        self._rows: set[tuple[_Process, str]] = set()
        self._claims: set[_Process] = set()

    def update(self) -> None:
        for event in self.journal.read_new(routine=False):
            self._follow_run(event)
            if isinstance(event, ProcessEvent):
                self._follow_contexts(event, (event.host, event.process))
        if self.outcome is None and self.journal.has_lost_the_end:
            self.outcome = Outcome(kind="finished")

    def dead_daemon(self) -> str | None:
        return next((name for key, name in self._daemons.items() if not procfs.is_alive(key)), None)

    def is_sampling(self) -> bool:
        return any(process is None or procfs.is_alive(process) for process in self._samplers.values())

    def has_lingering_context(self) -> bool:
        """Other than the driver's, and those of strangers, such as a run on the machine's other cards."""
        present = self._claims | {process for process, _ in self._rows}
        return any(key != self.driver for _, key in present - (self._exempt - self._probed))

    def _follow_run(self, event: Event) -> None:
        match event:
            case BecameDriver():
                self.driver = event.process
            case SamplerStarted():
                self.samplers_started += 1
                self._samplers[event.host] = None if event.relayed else event.process
            case SamplerStopped():
                self._samplers.pop(event.host, None)
            case SamplerFailed() | NodeFailed():
                self.failure = event.message
            case Unreadable():
                self._rows = {row for row in self._rows if row[1] != event.device}
            case RayStarted():
                self._daemons = event.daemons
            case Finished():
                told = dict(event.outcome)
                told["obstacles"] = tuple(Obstacle(**obstacle) for obstacle in told["obstacles"])
                told["asks"] = tuple(Ask(**ask) for ask in told["asks"])
                self.outcome = Outcome(**told)

    def _follow_contexts(self, event: Event, process: _Process) -> None:
        match event:
            case Started():
                self._probed.add(process)
            case Sighted() if event.before or (event.is_local and not event.of_run):
                self._exempt.add(process)
            case MpsServer():
                self._exempt.add(process)
            case Row():
                self._rows.add((process, event.device))
            case RowGone():
                self._rows.discard((process, event.device))
            case Changed() | Assigned() if event.contexts:
                self._claims.add(process)
            case Changed() | Gone():
                self._claims.discard(process)
