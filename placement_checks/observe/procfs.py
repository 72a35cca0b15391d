"""Reads what /proc says of a process, for the probe, the sampler, the survey and the keeper.

No function raises for a process that is gone or hidden: each gives an empty answer. The probe imports this module into
the user's processes, so it uses only the standard library. `ids.py` describes the key by which a process is named.
"""

import os
from collections.abc import Iterator
from io import FileIO  # not `open`, which a job may mock

from placement_checks.observe.ids import pid_of
from placement_checks.startup.wrapping import pass_on_if_the_jobs


def pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def key(pid: int) -> str | None:
    """`PID/start time`, which names the process even after its PID is reused. None if there is no such process."""
    fields = _stat(pid)
    return f"{pid}/{fields[19]}" if fields else None


def is_alive(process: str) -> bool:
    """Whether the process with this key has any thread left.

    Its first thread shows as a zombie while the others still free its memory, and with that its GPU.
    """
    pid = pid_of(process)
    fields = _stat(pid)
    if not fields or process != f"{pid}/{fields[19]}":
        return False
    state, threads = fields[0], int(fields[17])
    return state not in "ZX" or threads > 1


def parent(pid: int) -> int:
    """The PID of its parent, or 0 if it has none or is gone."""
    fields = _stat(pid)
    return int(fields[1]) if fields else 0


def ancestors(pid: int) -> Iterator[int]:
    """The PIDs of its parent, of that one's parent, and so on."""
    while pid := parent(pid):
        yield pid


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
    return link(pid, "exe")


def link(pid: int, link_name: str) -> str:
    """The target of a link in its folder, such as `cwd` or `fd/0`."""
    try:
        return os.readlink(f"/proc/{pid}/{link_name}")
    except OSError:
        return ""


def command(pid: int) -> list[str]:
    """The words of its command line, of which there is always one. Ray overwrites the first with a worker's title."""
    return _read(pid, "cmdline").split("\0")


def has_mapped(pid: int, *libraries: str) -> bool:
    """Whether it has loaded a library whose file name begins with one of these."""
    maps = _read(pid, "maps")
    return any(f"/{library}" in maps for library in libraries)


def initial_environment(pid: int) -> dict[str, str]:
    """Its environment at its last exec. Later changes do not show."""
    return {name: value for name, _, value in (entry.partition("=") for entry in _read(pid, "environ").split("\0"))}


def _stat(pid: int) -> list[str]:
    """The fields of its `stat` file that follow its name: 0 is its state, 1 its parent, 2 its process group, 17 its
    number of threads, and 19 its start time.
    """
    return _read(pid, "stat").rpartition(")")[2].split()


def _read(pid: int, file_name: str) -> str:
    try:
        with FileIO(f"/proc/{pid}/{file_name}") as file:
            return file.readall().decode(errors="replace")
    except OSError as error:
        pass_on_if_the_jobs(error)  # an alarm's `TimeoutError` is an `OSError` too
        return ""
