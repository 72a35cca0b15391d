"""The node's one NVML sampler, a process of its own. It journals changes, not samples."""

import contextlib
import json
import os
import select
import signal
import socket
import sys
from dataclasses import dataclass
from typing import Any

from placement_checks import startup
from placement_checks.observe import nvml, procfs
from placement_checks.observe.journal import WORKER_VARIABLE, Journal, now
from placement_checks.observe.sample_requests import PATIENCE, SOCKET_NAME

INTERVAL = 0.25
"""Seconds. Much faster polling stalls workloads on the driver's lock."""


@dataclass
class _Row:
    process: str
    memory: int | None
    last_seen: float
    was_there_before: bool


class Sampler:
    def __init__(self, run_folder: str, gpus: list[nvml.Gpu]) -> None:
        self._run_folder = run_folder
        self._journal = Journal(run_folder)
        self._gpus = gpus
        self._rows: dict[str, dict[int, _Row]] = {gpu.uuid: {} for gpu in gpus}
        self._unreadable: set[str] = set()
        self._alive: dict[str, float] = {}
        self._sampled_at: float | None = None

    def sample(self) -> None:
        for gpu in self._gpus:
            self._read(gpu)
        if self._sampled_at is not None and now() - self._sampled_at > PATIENCE:
            self._journal.write("stalled", since=self._sampled_at)
        self._sampled_at = now()
        self._follow_processes()

    def newcomers(self) -> list[str]:
        return [row.process for rows in self._rows.values() for row in rows.values() if not row.was_there_before]

    def note_graphics(self) -> None:
        """Displays are no subject of any check, but their memory is part of what the user sees in nvidia-smi."""
        for gpu in self._gpus:
            with contextlib.suppress(nvml.NvmlError):
                for pid, memory in nvml.graphics_processes(gpu).items():
                    if pid not in self._rows[gpu.uuid]:
                        process = self._identify(pid, was_there_before=True)
                        self._journal.write("row", device=gpu.uuid, process=process, memory=memory)

    def _read(self, gpu: nvml.Gpu) -> None:
        asked_at = now()
        try:
            listed = nvml.compute_processes(gpu)
        except nvml.NvmlError as error:
            if gpu.uuid not in self._unreadable:
                self._unreadable.add(gpu.uuid)
                self._journal.write("unreadable", at=self._sampled_at or asked_at, device=gpu.uuid, reason=str(error))
            return
        if gpu.uuid in self._unreadable:
            self._unreadable.remove(gpu.uuid)
            self._journal.write("readable", device=gpu.uuid)
        rows = self._rows[gpu.uuid]
        for pid in rows.keys() - listed.keys():
            gone = rows.pop(pid)
            if all(row.process != gone.process for row in rows.values()):  # two thread ids can name one process
                self._journal.write("row_gone", device=gpu.uuid, process=gone.process, last_seen=gone.last_seen)
        for pid, memory in listed.items():
            if (row := rows.get(pid)) is None:
                is_first_sample = self._sampled_at is None
                row = rows[pid] = _Row(self._identify(pid, is_first_sample), -1, asked_at, is_first_sample)
            row.last_seen = asked_at
            if row.memory != memory:
                row.memory = memory
                self._journal.write("row", device=gpu.uuid, process=row.process, memory=memory)

    def _identify(self, listed_id: int, was_there_before: bool) -> str:
        """Some drivers list the thread that started CUDA; in a container the id may name nothing here."""
        pid = procfs.process_of_thread(listed_id)
        process = pid and procfs.key(pid)
        if not pid or not process:
            process = f"{listed_id}/0"
            self._journal.write("sighted", process=process, name="", is_local=False, before=was_there_before)
            return process
        lineage = {} if was_there_before else self._lineage(pid)
        name = procfs.name(pid)
        self._journal.write("sighted", process=process, name=name, is_local=True, before=was_there_before, **lineage)
        return process

    def _lineage(self, pid: int) -> dict[str, Any]:
        """For a process without a probe: a program that is not Python, or one started with a clean environment."""
        environment = procfs.initial_environment(pid)
        ancestors = []
        while (pid := procfs.parent(pid)) and pid != os.getppid():
            ancestors.append(procfs.key(pid))
        if environment.get(startup.PROBE_VARIABLE) == self._run_folder:
            return {"of_run": True, "worker": environment.get(WORKER_VARIABLE), "ancestors": ancestors}
        return {"of_run": True, "ancestors": ancestors} if pid else {}

    def _follow_processes(self) -> None:
        for event in self._journal.read_new():
            if event["event"] == "process" or (event["event"] == "sighted" and event.get("of_run")):
                self._alive.setdefault(event["process"], event["at"])
        checked_at = now()
        for process, last_seen in list(self._alive.items()):
            if procfs.is_alive(process):
                self._alive[process] = checked_at
            else:
                del self._alive[process]
                self._journal.write("gone", process=process, last_seen=last_seen)


def main() -> None:
    """Sample at every interval and on request, until SIGTERM."""
    run_folder = sys.argv[1]
    journal = Journal(run_folder)
    stop_requests: list[int] = []
    wake_reader, wake_writer = socket.socketpair()
    wake_writer.setblocking(False)
    signal.set_wakeup_fd(wake_writer.fileno())
    signal.signal(signal.SIGTERM, lambda number, _: stop_requests.append(number))
    try:
        nvml.start()
        gpus, _ = nvml.gpus()
    except nvml.NvmlError as error:
        journal.write("sampler_failed", message=str(error))
        return
    sampler = Sampler(run_folder, gpus)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(os.path.join(run_folder, SOCKET_NAME))
        listener.listen(socket.SOMAXCONN)
        listener.setblocking(False)
        sampler.sample()
        sampler.note_graphics()
        journal.write("sampler_started", process=procfs.key(os.getpid()), devices=[gpu.uuid for gpu in gpus])
        is_last = False
        while not is_last:
            select.select([listener, wake_reader], [], [], INTERVAL)
            is_last = bool(stop_requests)
            waiting = _accept_all(listener)  # first, so that each gets a sample that began after it asked
            sampler.sample()
            for connection in waiting:
                with connection, contextlib.suppress(OSError):
                    connection.sendall(json.dumps(sampler.newcomers()).encode())
    journal.write("sampler_stopped")


def _accept_all(listener: socket.socket) -> list[socket.socket]:
    connections = []
    with contextlib.suppress(BlockingIOError):
        while True:
            connections.append(listener.accept()[0])
    return connections
