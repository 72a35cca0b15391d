"""The ways in which real drivers depart from the ideal one.

A simulated machine can be given any of them, to show how the observers and the checks fare on such a driver.
"""

from dataclasses import dataclass
from typing import Literal

# Above Linux's largest PID, so that a shifted PID never names a local process.
HOST_PID_OFFSET = 5_000_000
MPS_SERVER_PID = 4_999_999
ABSURD_PERCENT = 2**32 - 1


@dataclass(frozen=True)
class Quirks:
    """The departures of one simulated machine. All are off by default. Cards are named by their NVML index."""

    host_pids: bool = False
    """Rows carry PIDs of another namespace (`host_pid_offset` higher), as in a container."""
    thread_ids: bool = False
    """Rows carry the id of the thread that initialised CUDA."""
    no_memory_figure: bool = False
    """Rows say that the process's memory is not available."""
    zero_rows: bool = False
    """A process with a context is also listed, with 0 bytes, on every device that it does not use."""
    duplicate_rows: bool = False
    """Every row appears twice."""
    graphics_pids: tuple[int, ...] = ()
    """These PIDs are in every card's graphics list, as Xorg is."""
    compute_also_graphics: bool = False
    """Every compute process is in the graphics list too."""
    mps: Literal["clients", "server"] | None = None
    """The compute list holds only `MPS_SERVER_PID`. Clients are in the MPS list, or are credited to the server."""
    growing_list: int = 0
    """A process list outgrows the caller's buffer this many times before each successful read."""
    no_v3_queries: bool = False
    """NVML lacks the `_v3` process queries, as before driver 510. pynvml remembers a symbol once it has found it."""
    process_query_unsupported: bool = False
    """Process queries give NOT_SUPPORTED."""
    no_permission: tuple[int, ...] = ()
    """As under a cgroup, NVML counts these cards but gives NO_PERMISSION for them, and CUDA leaves them out."""
    lost: tuple[int, ...] = ()
    """These cards give GPU_IS_LOST, and so does any look-up by UUID."""
    driver_mismatch: bool = False
    """`nvmlInit` gives LIB_RM_VERSION_MISMATCH, and `cuInit` SYSTEM_DRIVER_MISMATCH."""
    hang: Literal["init", "process_query"] | None = None
    """This NVML call blocks until the quirk is lifted."""
    opaque_libcuda: bool = False
    """Opening libcuda with `RTLD_NOLOAD` always fails, so it cannot be read passively."""
    host_pid_offset: int = HOST_PID_OFFSET
    """What `host_pids` adds. A small or negative one can make a row name another local process or thread."""
    exclusive_process: tuple[int, ...] = ()
    """These cards are in exclusive-process compute mode: without MPS, a second process gets no context."""
    prohibited: tuple[int, ...] = ()
    """These cards are in prohibited compute mode: no process gets a context."""
    one_mig_instance: bool = False
    """As before driver 570, CUDA shows a process one MIG instance and nothing else. Integers number whole cards."""
    bare_uuids: bool = False
    """NVML gives a card's UUID without `GPU-`, as on a Jetson."""
    process_utilisation_unsupported: bool = False
    """The query of utilisation by process gives NOT_SUPPORTED."""
    no_process_samples: bool = False
    """The query of utilisation by process always gives NOT_FOUND, as if the card were idle."""
    host_pid_samples: bool = False
    """Only the rows of utilisation carry PIDs of another namespace, as reported of driver 560 in a container."""
    one_process_a_sample: bool = False
    """Each 1/6 s of a card's work goes to the one process that was running at its end, or to none.

    NVIDIA's open kernel module describes its samples so, in `ctrl2080perf.h`.
    """
    absurd_utilisation: bool = False
    """A busy process's utilisation is `ABSURD_PERCENT`."""
    slow_utilisation: bool = False
    """The driver samples utilisation only at each whole second, so a query in between finds nothing new."""
    card_utilisation_unsupported: bool = False
    """The query of a card's utilisation gives NOT_SUPPORTED."""

    def shown_pid(self, pid: int, thread: int) -> int:
        """Returns the number by which NVML's rows name a process. `thread` is the one that started CUDA."""
        return (thread if self.thread_ids else pid) + (self.host_pid_offset if self.host_pids else 0)
