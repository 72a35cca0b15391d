"""What /proc says of a process. A key, `PID/start time`, names one process even after its PID is reused."""

import os
from io import FileIO  # not `open`, which a job may mock

from placement_checks.startup.wrapping import pass_on_if_the_jobs


def pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def key(pid: int) -> str | None:
    """None if there is no such process."""
    fields = _stat(pid)
    return f"{pid}/{fields[19]}" if fields else None


def pid_of(process: str) -> int:
    return int(process.partition("/")[0])


def is_alive(process: str) -> bool:
    """Whether any of its threads is left. The first shows as a zombie while others still free the process's memory."""
    pid = pid_of(process)
    fields = _stat(pid)
    if not fields or process != f"{pid}/{fields[19]}":
        return False
    state, threads = fields[0], int(fields[17])
    return state not in "ZX" or threads > 1


def parent(pid: int) -> int:
    """0 if it has none, or is gone."""
    fields = _stat(pid)
    return int(fields[1]) if fields else 0


def group(leader: int) -> list[int]:
    """The PIDs in a process group."""
    return [pid for pid in pids() if _stat(pid)[2:3] == [str(leader)]]


def process_of_thread(thread_id: int) -> int | None:
    """The PID that a thread id belongs to. A PID gives itself."""
    for line in _read(thread_id, "status").splitlines():
        if line.startswith("Tgid:"):
            return int(line.split()[1])
    return None


def name(pid: int) -> str:
    return _read(pid, "comm").strip()


def program(pid: int) -> str:
    """The path of its executable."""
    try:
        return os.readlink(f"/proc/{pid}/exe")
    except OSError:
        return ""


def command(pid: int) -> list[str]:
    return _read(pid, "cmdline").split("\0")


def has_mapped(pid: int, *libraries: str) -> bool:
    maps = _read(pid, "maps")
    return any(f"/{library}" in maps for library in libraries)


def initial_environment(pid: int) -> dict[str, str]:
    """As at the last exec; later changes do not show."""
    return {name: value for name, _, value in (entry.partition("=") for entry in _read(pid, "environ").split("\0"))}


def _stat(pid: int) -> list[str]:
    return _read(pid, "stat").rpartition(")")[2].split()


def _read(pid: int, file_name: str) -> str:
    try:
        with FileIO(f"/proc/{pid}/{file_name}") as file:
            return file.readall().decode(errors="replace")
    except OSError as error:
        pass_on_if_the_jobs(error)  # an alarm's `TimeoutError` is an `OSError` too
        return ""
