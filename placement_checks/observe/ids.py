"""Takes apart the ids of processes, assignments and devices, for all code that records or assembles evidence.

| Id | Form | Where |
| --- | --- | --- |
| a process's key | `PID/start time` | in the journal and in surveys, which are about one host |
| a process's id | `host/PID/start time` | in the evidence |
| the id of a task's or an actor's assignment | its process's key or id, and then `#number` | in both |
| a device's id | `host/UUID` | in the evidence |

The start time tells a process from a later one with the same PID. It is 0 where /proc has no such process, as for a
host's PID that NVML lists inside a container. We call such a process nameless. An assignment is a task, an actor's
life, a subprocess or the driver, in one process.
"""


def pid_of(process: str) -> int:
    """The PID in a process's key or id."""
    return int(process.rsplit("/", 2)[-2])


def start_of(process: str) -> int:
    """The start time in a process's key or id, in clock ticks since the machine booted."""
    return int(process.rpartition("/")[2])


def host_of(device_or_process: str) -> str:
    """The host in the id of a device or a process."""
    return device_or_process.partition("/")[0]


def key_of(process: str) -> str:
    """A process's id without its host."""
    return process.partition("/")[2]


def process_of(assignment: str) -> str:
    """The key or id of the process in the id of a task's or an actor's assignment. For any other name it is empty."""
    return assignment.rpartition("#")[0]


def nameless(pid: int) -> str:
    """The key for a PID that /proc does not show."""
    return f"{pid}/0"


def is_nameless(process: str) -> bool:
    return process.endswith("/0")
