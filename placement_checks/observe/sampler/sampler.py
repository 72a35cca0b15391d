"""The sampler's program, which reads NVML's lists of processes, and their utilisation, on one host throughout a run.

The keeper (the process that supervises the run) starts it, or on a cluster's node the run's agent does, with the run's
folder as its argument. It samples four times a second, and at once when a probe asks over its socket. It writes only
changes to the journal, so an unchanging run adds nothing. A row is one process on one device, as NVML lists it.
"""

import contextlib
import os
import select
import socket
import sys
from dataclasses import dataclass, field

from placement_checks.gpu import nvml
from placement_checks.gpu.rows import one_row_each
from placement_checks.observe import procfs
from placement_checks.observe.ids import nameless
from placement_checks.observe.journal.events import (
    MpsServer,
    Readable,
    RowGone,
    RowListed,
    SamplerFailed,
    SamplerStarted,
    SamplerStopped,
    Sighted,
    Stalled,
    Stop,
    Unreadable,
    Utilised,
)
from placement_checks.observe.journal.journal import Journal, now
from placement_checks.observe.journal.sample_requests import SAMPLE_TIMEOUT, socket_path
from placement_checks.observe.meter import Meter
from placement_checks.observe.sampler.descendants import Descendants
from placement_checks.observe.sampler.other_jobs import OtherJobs

INTERVAL = 0.25
"""Seconds. Much faster polling stalls workloads on the driver's lock."""
_GRAPHICS_SHARE = 0.02
_LONGEST_GRAPHICS_INTERVAL = 1.0
"""The graphics list can take milliseconds to read, under that lock. Unless a sample is asked for, the list is only
read as often as fits in this share of the time, and at least at this interval."""


@dataclass
class _KnownRow:
    """A row as the journal has it, with when NVML last listed it."""

    memory: int | None
    graphics: bool
    last_seen: float


@dataclass
class _DeviceState:
    """What was last read of one device."""

    gpu: nvml.Gpu
    meter: Meter
    computing: dict[int, int | None] = field(default_factory=dict)
    """NVML's compute list: the memory of each id. An id is a PID or, with some drivers, a thread's id."""
    drawing: dict[int, int | None] = field(default_factory=dict)
    """NVML's graphics list, in the same form."""
    drawing_read_at: float = 0
    drawing_due_at: float = 0
    processes: dict[int, str] = field(default_factory=dict)
    """The key of the process behind each listed id."""
    rows: dict[str, _KnownRow] = field(default_factory=dict)
    """The rows that NVML lists on the device, by process."""
    is_unreadable: bool = False


class Sampler:
    """Takes samples, and writes to the journal how each differs from the last.

    `main` calls `sample` over and over, until `is_told_to_stop`. `run_name` is given on an existing cluster, where
    other jobs have workers too.
    """

    def __init__(self, run_folder: str, gpus: list[nvml.Gpu], run_name: str | None = None) -> None:
        self._journal = Journal(run_folder)
        self._descendants = Descendants(run_folder, self._journal)
        self._other_jobs = OtherJobs(run_name, self._journal) if run_name else None
        self._cards = [_DeviceState(gpu, Meter(gpu, now())) for gpu in gpus]
        self._mps_servers: set[str] = set()
        self._sampled_at: float | None = None
        self._searched_at = now()
        self.is_told_to_stop = False

    def sample(self, *, is_asked_for: bool = False) -> None:
        """Reads every device, and then what is new in the journal and in /proc."""
        for card in self._cards:
            self._read(card, is_asked_for)
        if self._sampled_at is not None and now() - self._sampled_at > SAMPLE_TIMEOUT:
            self._journal.write(Stalled(since=self._sampled_at))
        self._sampled_at = now()
        for event in self._journal.stream(routine=False):
            self.is_told_to_stop |= isinstance(event, Stop)
            self._descendants.follow(event)
        self._descendants.note_ends()
        if now() - self._searched_at >= INTERVAL:
            since, self._searched_at = self._searched_at, now()
            self._descendants.search(since)
            if self._other_jobs:
                self._other_jobs.search()

    def _read(self, card: _DeviceState, is_asked_for: bool) -> None:
        """Reads one device's lists. A failure is written once as it begins, and once more as it ends."""
        asked_at, device = now(), card.gpu.uuid
        try:
            earlier = card.computing
            card.computing, mps_server, has_mps_clients = nvml.compute_list(card.gpu)
            try:
                # A process that leaves one list has mostly left the other too.
                if (
                    is_asked_for
                    or card.is_unreadable
                    or asked_at >= card.drawing_due_at
                    or earlier.keys() - card.computing
                ):
                    _read_graphics(card)
            finally:
                self._update_rows(card, asked_at)
        except nvml.NvmlError as error:
            if not card.is_unreadable:
                card.is_unreadable = True
                self._journal.write(Unreadable(at=self._sampled_at or asked_at, device=device, reason=str(error)))
            return
        if card.is_unreadable:
            card.is_unreadable = False
            self._journal.write(Readable(device=device))
        server = None if mps_server is None else card.processes[mps_server]
        if server and server not in self._mps_servers:
            self._mps_servers.add(server)
            self._journal.write(MpsServer(process=server))
        if asked_at >= card.meter.due_at:
            for at, process, level in card.meter.read(card.processes, asked_at, has_mps_clients=has_mps_clients):
                self._journal.write(Utilised(at=at, device=device, process=process, level=level))

    def _update_rows(self, card: _DeviceState, asked_at: float) -> None:
        """Writes `RowGone` for each row that has left the lists, and `RowListed` for each new or changed one."""
        listed = card.computing | card.drawing
        card.processes = {listed_id: card.processes.get(listed_id) or self._identify(listed_id) for listed_id in listed}
        rows = {
            process: _KnownRow(use.memory, use.graphics, card.drawing_read_at if use.graphics else asked_at)
            for process, use in one_row_each(card.computing, card.drawing, card.processes.__getitem__).items()
        }
        for process in card.rows.keys() - rows.keys():
            self._journal.write(RowGone(device=card.gpu.uuid, process=process, last_seen=card.rows[process].last_seen))
        for process, row in rows.items():
            old = card.rows.get(process)
            if old is None or (old.memory, old.graphics) != (row.memory, row.graphics):
                self._journal.write(
                    RowListed(device=card.gpu.uuid, process=process, memory=row.memory, graphics=row.graphics)
                )
        card.rows = rows

    def _identify(self, listed_id: int) -> str:
        """Writes a `Sighted` for the process behind an id that NVML has begun to list, and gives its key.

        Some drivers list the thread that started CUDA. In a container the id may name nothing here.
        """
        pid, is_first_sample = procfs.process_of_thread(listed_id), self._sampled_at is None
        process = pid and procfs.key(pid)
        if pid and process:
            sighting = Sighted(process=process, name=procfs.name(pid), is_local=True, before=is_first_sample)
            if pid != listed_id:
                sighting.thread = listed_id
            lineage = None if is_first_sample else self._descendants.lineage(pid)
            if lineage:
                sighting.of_run = True
                sighting.worker, sighting.ancestors = lineage
            elif self._other_jobs:
                sighting.of_other_job = self._other_jobs.own(pid)
        else:
            sighting = Sighted(process=nameless(listed_id), name="", is_local=False, before=is_first_sample)
        self._journal.write(sighting)
        return sighting.process


def _read_graphics(card: _DeviceState) -> None:
    asked_at = now()
    card.drawing, card.drawing_read_at = nvml.graphics_processes(card.gpu), asked_at
    card.drawing_due_at = asked_at + min((now() - asked_at) / _GRAPHICS_SHARE, _LONGEST_GRAPHICS_INTERVAL)


def main() -> None:
    """Samples at every interval and on request, until the journal says stop."""
    run_folder = sys.argv[1]
    journal = Journal(run_folder)
    try:
        nvml.start()
        gpus, _ = nvml.gpus()
    except nvml.NvmlError as error:
        if not error.means_no_driver:
            journal.write(SamplerFailed(message=str(error)))
            return
        gpus = []  # a cluster's node without cards still has processes to follow; a card that it lacks is a gap
    sampler = Sampler(run_folder, gpus, *sys.argv[2:3])
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(socket_path(run_folder))
        listener.listen(socket.SOMAXCONN)
        listener.setblocking(False)
        sampler.sample()
        journal.write(SamplerStarted(process=procfs.key(os.getpid()) or "", devices=[gpu.uuid for gpu in gpus]))
        while not sampler.is_told_to_stop:
            select.select([listener], [], [], INTERVAL)
            waiting = _accept_all(listener)  # first, so that each gets a sample that began after it asked
            sampler.sample(is_asked_for=bool(waiting))
            for connection in waiting:
                with connection, contextlib.suppress(OSError):
                    connection.sendall(b".")
    journal.write(SamplerStopped())


def _accept_all(listener: socket.socket) -> list[socket.socket]:
    connections = []
    with contextlib.suppress(BlockingIOError):
        while True:
            connections.append(listener.accept()[0])
    return connections
