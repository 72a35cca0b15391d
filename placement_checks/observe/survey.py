"""Surveys one node from outside: which processes NVML lists on its cards, how busy they are, and what /proc shows.

`inspect` and the Tune callback use this where there is no probe. `inspection/surveyor.py` runs `main` in a process of
its own, with the raylet's environment, and `inspection/cluster.py` reads the answers back into the classes here. On a
node that lacks this package the code is sent along, so every module that it imports must be listed in `_SURVEY_MODULES`
there.
"""

import contextlib
import dataclasses
import json
import os
import re
import select
import socket
import sys
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from placement_checks import startup
from placement_checks.errors import HarnessError
from placement_checks.gpu import inventory, nvml
from placement_checks.gpu.masks import MASK, NO_MASKS, ORDER
from placement_checks.gpu.rows import one_row_each
from placement_checks.observe import procfs
from placement_checks.observe.ids import start_of
from placement_checks.observe.metering import LevelChange, Metering
from placement_checks.ray_internals import conventions

_WORKER_LOG = re.compile(conventions.WORKER_LOG_PATTERN)


@dataclass(frozen=True)
class NodeFacts:
    """What does not change while a node lives."""

    hostname: str
    kernel: str
    """The kernel's boot id. Containers with different host names share their cards if they share this."""
    pid_namespace: str
    inventory: inventory.Inventory | None
    is_simulated: bool
    raylet: int
    """The raylet's PID."""
    mask: str | None
    """The raylet's `CUDA_VISIBLE_DEVICES`."""
    order: str | None
    """The raylet's `CUDA_DEVICE_ORDER`."""


@dataclass(frozen=True)
class SurveyedRow:
    """One process that NVML lists on a card."""

    pid: int
    memory: int | None
    graphics: bool = False


@dataclass(frozen=True)
class CardState:
    """What NVML says of one card, or the `error` with which it failed to."""

    rows: tuple[SurveyedRow, ...] = ()
    utilisation: int | None = None
    mps_server: int | None = None
    error: str | None = None
    changes: tuple[LevelChange, ...] = ()
    """The levels of utilisation as of the last survey, and then their changes since."""


@dataclass(frozen=True)
class ProcessState:
    """What /proc shows of one process."""

    key: str
    title: str
    """Ray puts the running task or actor here, as `ray::NAME`. Of any other program, only the name is kept."""
    ancestors: tuple[int, ...] = ()
    trial_folder: str | None = None
    """The name of its working folder, if Tune made that for a trial."""
    experiment: str | None = None
    """The name of that trial's experiment."""
    is_readable: bool = True
    """Whether its environment could be read. The next five fields are from the one that it began with."""
    mask: str | None = None
    order: str | None = None
    no_masks: bool = False
    raylet: int | None = None
    job: str | None = None
    started: int = 0
    """In clock ticks since the machine booted."""
    user: int | None = None
    terminal: str | None = None
    """The terminal that is its standard input."""
    group: int | None = None
    """Its process group. Like the next field, it is inherited, and so outlasts the parent."""
    log_of: str | None = None
    """The id of the Ray worker whose log it writes to."""


@dataclass(frozen=True)
class Survey:
    """One reading of a node's cards and processes."""

    cards: dict[str, CardState]
    """The state of each card, by UUID."""
    processes: dict[int, ProcessState]
    """By PID: those that were asked about, those on a card with their ancestors, and the `forks`. A PID that /proc does
    not show is left out."""
    forks: dict[int, list[int]] = field(default_factory=dict)
    """For each dead worker that NVML still lists, its living forks, which keep its device files open."""


def main() -> None:
    """Describes the machine, and then answers each line of PIDs with a survey, until its input closes.

    Between the questions it measures utilisation, which the looks alone would sample too coarsely.
    """
    answers, sys.stdout = sys.stdout, sys.stderr
    try:
        machine = _machine(int(sys.argv[1]))
        gpus = nvml.gpus()[0] if machine.inventory and nvml.start() else []
    except HarnessError as error:
        print(json.dumps({"error": str(error)}), file=answers, flush=True)
        return
    print(json.dumps(dataclasses.asdict(machine)), file=answers, flush=True)
    metering = Metering(gpus)
    while True:
        # The asker waits for each answer, so no second line can hide in the buffer.
        if not select.select([sys.stdin], [], [], max(metering.read_if_due() - time.monotonic(), 0))[0]:
            continue
        line = sys.stdin.readline()
        if not line:
            return
        surveyed = survey(gpus, json.loads(line))
        for uuid, changes in metering.hand_over().items():
            surveyed.cards[uuid] = dataclasses.replace(surveyed.cards[uuid], changes=changes)
        print(json.dumps(surveyed, default=vars), file=answers, flush=True)  # `asdict` would cost as much as the survey


def survey(gpus: list[nvml.Gpu], pids: list[int]) -> Survey:
    """Reads the cards, the processes with these PIDs, and all that can tell whose the processes on the cards are."""
    processes: dict[int, ProcessState] = {}

    def read(wanted: Iterable[int]) -> None:
        for pid in wanted:
            state = processes.get(pid) or _process(pid)
            if state:
                processes[pid] = state

    read(pids)
    cards = {}
    for gpu in gpus:
        card = _card(gpu)
        read(row.pid for row in card.rows)
        missing = {row.pid for row in card.rows} - processes.keys()
        if missing:  # each may just have exited, which a second reading shows
            gone = missing - {row.pid for row in _card(gpu).rows}
            card = dataclasses.replace(card, rows=tuple(row for row in card.rows if row.pid not in gone))
        cards[gpu.uuid] = card
    listed = {row.pid for card in cards.values() for row in card.rows}
    forks = _forks_of({pid for pid in listed if pid not in processes or not procfs.is_alive(processes[pid].key)})
    for pid in listed.intersection(processes).difference(pids):
        read(processes[pid].ancestors)
    for living in forks.values():
        read(living)
    return Survey(cards, processes, forks)


def _forks_of(dead: set[int]) -> dict[int, list[int]]:
    """The living forks of these dead workers, by the worker's PID.

    A fork has its worker's title, and also its process group or its log. A program that the worker ran has another
    title.
    """
    forks: dict[int, list[int]] = {}
    for pid in procfs.pids() if dead else ():
        if procfs.command(pid)[0].startswith(conventions.TITLE_PREFIX):
            log = _log_written_by(pid)
            for parent in dead & {_group(pid), int(log["pid"]) if log else None}:
                forks.setdefault(parent, []).append(pid)
    return forks


def _machine(raylet: int) -> NodeFacts:
    simulated = os.environ.get(startup.SIMULATOR_VARIABLE)
    with open("/proc/sys/kernel/random/boot_id") as boot:
        kernel = boot.read().strip() + (simulated or "")
    cards, namespace = inventory.take(os.environ), os.readlink("/proc/self/ns/pid")
    mask, order = os.environ.get(MASK), os.environ.get(ORDER)
    return NodeFacts(socket.gethostname(), kernel, namespace, cards, simulated is not None, raylet, mask, order)


def _card(gpu: nvml.Gpu) -> CardState:
    try:
        compute, mps_server, _ = nvml.compute_list(gpu)
        graphics = nvml.graphics_processes(gpu)
    except nvml.NvmlError as error:
        return CardState(error=str(error))
    # Some drivers list the thread that started CUDA.
    uses = one_row_each(compute, graphics, lambda listed_id: procfs.process_of_thread(listed_id) or listed_id)
    rows = tuple(SurveyedRow(pid, use.memory, use.graphics) for pid, use in uses.items())
    return CardState(rows, nvml.utilisation(gpu), mps_server)


def _process(pid: int) -> ProcessState | None:
    """What /proc shows of the process, or None if it has no such process."""
    ancestors = tuple(procfs.ancestors(pid))
    command, environment, folder = procfs.command(pid)[0], procfs.initial_environment(pid), procfs.link(pid, "cwd")
    user, group, stdin, log = _user(pid), _group(pid), procfs.link(pid, "fd/0"), _log_written_by(pid)
    title = command.strip() if command.startswith(conventions.TITLE_PREFIX) else procfs.name(pid)
    key = procfs.key(pid)  # last, so that all of the above is of a process that was still there
    if key is None:
        return None
    raylet = environment.get(conventions.RAYLET_PID_VARIABLE, "")
    is_trials = os.path.dirname(folder).endswith(f"/{conventions.TRIAL_FOLDERS}")
    return ProcessState(
        key=key,
        title=title,
        ancestors=ancestors,
        trial_folder=os.path.basename(folder) if is_trials else None,
        experiment=os.path.basename(os.path.dirname(os.path.dirname(folder))) if is_trials else None,
        is_readable=any(environment),
        mask=environment.get(MASK),
        order=environment.get(ORDER),
        no_masks=environment.get(NO_MASKS, "").lower() not in ("", "0", "false"),
        raylet=int(raylet) if raylet.isdigit() else None,
        job=environment.get(conventions.JOB_ID_VARIABLE),
        started=start_of(key),
        user=user,
        terminal=stdin if stdin.startswith(("/dev/pts/", "/dev/tty")) else None,
        group=group,
        log_of=log["worker"] if log else None,
    )


def _log_written_by(pid: int) -> re.Match[str] | None:
    return _WORKER_LOG.match(procfs.link(pid, "fd/1")) or _WORKER_LOG.match(procfs.link(pid, "fd/2"))


def _group(pid: int) -> int | None:
    with contextlib.suppress(OSError):
        return os.getpgid(pid)
    return None


def _user(pid: int) -> int | None:
    with contextlib.suppress(OSError):
        return os.stat(f"/proc/{pid}").st_uid
    return None
