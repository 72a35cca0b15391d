"""The node's one NVML sampler, a process of its own. It journals changes, not samples."""

import contextlib
import os
import select
import socket
import sys
from dataclasses import dataclass

from placement_checks import startup
from placement_checks.observe import nvml, procfs
from placement_checks.observe.events import (
    Gone,
    MpsServer,
    Readable,
    Row,
    RowGone,
    SamplerFailed,
    SamplerStarted,
    SamplerStopped,
    Sighted,
    Stalled,
    Started,
    Stop,
    Unreadable,
)
from placement_checks.observe.journal import WORKER_VARIABLE, Journal, now
from placement_checks.observe.sample_requests import PATIENCE, socket_path

INTERVAL = 0.25
"""Seconds. Much faster polling stalls workloads on the driver's lock."""


@dataclass
class _Row:
    process: str
    memory: int | None
    last_seen: float


class Sampler:
    def __init__(self, run_folder: str, gpus: list[nvml.Gpu]) -> None:
        self._run_folder = run_folder
        self._journal = Journal(run_folder)
        self._gpus = gpus
        self._rows: dict[str, dict[int, _Row]] = {gpu.uuid: {} for gpu in gpus}
        self._unreadable: set[str] = set()
        self._mps_servers: set[str] = set()
        self._alive: dict[str, float] = {}
        self._sampled_at: float | None = None
        self.is_told_to_stop = False

    def sample(self) -> None:
        for gpu in self._gpus:
            self._read(gpu)
        if self._sampled_at is not None and now() - self._sampled_at > PATIENCE:
            self._journal.write(Stalled(since=self._sampled_at))
        self._sampled_at = now()
        self._follow_processes()

    def note_graphics(self) -> None:
        """Displays are no subject of any check, but their memory is part of what the user sees in nvidia-smi."""
        for gpu in self._gpus:
            with contextlib.suppress(nvml.NvmlError):
                for pid, memory in nvml.graphics_processes(gpu).items():
                    if pid not in self._rows[gpu.uuid]:
                        process = self._identify(pid, was_there_before=True)
                        self._journal.write(Row(device=gpu.uuid, process=process, memory=memory))

    def _read(self, gpu: nvml.Gpu) -> None:
        asked_at = now()
        try:
            listed, mps_server = nvml.compute_processes_and_mps_server(gpu)
        except nvml.NvmlError as error:
            if gpu.uuid not in self._unreadable:
                self._unreadable.add(gpu.uuid)
                self._journal.write(Unreadable(at=self._sampled_at or asked_at, device=gpu.uuid, reason=str(error)))
            return
        if gpu.uuid in self._unreadable:
            self._unreadable.remove(gpu.uuid)
            self._journal.write(Readable(device=gpu.uuid))
        self._update_rows(gpu, listed, asked_at)
        if mps_server is not None and (server := self._rows[gpu.uuid][mps_server].process) not in self._mps_servers:
            self._mps_servers.add(server)
            self._journal.write(MpsServer(process=server))

    def _update_rows(self, gpu: nvml.Gpu, listed: dict[int, int | None], asked_at: float) -> None:
        rows = self._rows[gpu.uuid]
        for pid in rows.keys() - listed.keys():
            gone = rows.pop(pid)
            if all(row.process != gone.process for row in rows.values()):  # two thread ids can name one process
                self._journal.write(RowGone(device=gpu.uuid, process=gone.process, last_seen=gone.last_seen))
        for pid, memory in listed.items():
            if (row := rows.get(pid)) is None:
                row = rows[pid] = _Row(self._identify(pid, was_there_before=self._sampled_at is None), -1, asked_at)
            row.last_seen = asked_at
            if row.memory != memory:
                row.memory = memory
                self._journal.write(Row(device=gpu.uuid, process=row.process, memory=memory))

    def _identify(self, listed_id: int, was_there_before: bool) -> str:
        """Some drivers list the thread that started CUDA; in a container the id may name nothing here."""
        pid = procfs.process_of_thread(listed_id)
        process = pid and procfs.key(pid)
        if not pid or not process:
            process = f"{listed_id}/0"
            self._journal.write(Sighted(process=process, name="", is_local=False, before=was_there_before))
            return process
        sighting = Sighted(process=process, name=procfs.name(pid), is_local=True, before=was_there_before)
        if not was_there_before:
            self._trace(sighting, pid)
        self._journal.write(sighting)
        return process

    def _trace(self, sighting: Sighted, pid: int) -> None:
        """For a process without a probe: a program that is not Python, or one started with a clean environment."""
        environment = procfs.initial_environment(pid)
        ancestors = []
        while (pid := procfs.parent(pid)) and pid != os.getppid():
            ancestors.append(procfs.key(pid) or "")
        if environment.get(startup.PROBE_VARIABLE) == self._run_folder:
            sighting.of_run, sighting.worker, sighting.ancestors = True, environment.get(WORKER_VARIABLE), ancestors
        elif pid or any(ancestor in self._alive for ancestor in ancestors):
            sighting.of_run, sighting.ancestors = True, ancestors

    def _follow_processes(self) -> None:
        for event in self._journal.read_new(routine=False):
            match event:
                case Stop():
                    self.is_told_to_stop = True
                case Started() | Sighted(of_run=True) if event.host == self._journal.host:
                    self._alive.setdefault(event.process, event.at)
        checked_at = now()
        for process, last_seen in list(self._alive.items()):
            if procfs.is_alive(process):
                self._alive[process] = checked_at
            else:
                del self._alive[process]
                self._journal.write(Gone(process=process, last_seen=last_seen))


def main() -> None:
    """Sample at every interval and on request, until the journal says stop."""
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
    sampler = Sampler(run_folder, gpus)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(socket_path(run_folder))
        listener.listen(socket.SOMAXCONN)
        listener.setblocking(False)
        sampler.sample()
        sampler.note_graphics()
        journal.write(SamplerStarted(process=procfs.key(os.getpid()) or "", devices=[gpu.uuid for gpu in gpus]))
        while not sampler.is_told_to_stop:
            select.select([listener], [], [], INTERVAL)
            waiting = _accept_all(listener)  # first, so that each gets a sample that began after it asked
            sampler.sample()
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
