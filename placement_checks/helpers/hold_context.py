"""The built-in workload `hold_context`. It uses a worker's GPUs through libcuda, which spares the import of torch."""

import ctypes
import os
import time

import ray

from placement_checks.gpu import libcuda
from placement_checks.observe.probe import probe

_TASK_SECONDS = 0.05
"""For how long a task holds its contexts."""


def open_contexts() -> None:
    """Opens a primary context on as many devices as Ray gave this worker. An actor runs this."""
    _retain(len(ray.get_gpu_ids()))


def hold_context() -> None:
    """Holds a context on each of its devices for a moment. A task runs this.

    CUDA fixes a process's devices for good. So a fork opens the contexts, and the worker can be reused on other cards.
    """
    wanted = len(ray.get_gpu_ids())
    if not wanted:
        return
    child = os.fork()
    if child == 0:
        status = 1
        try:
            _retain(wanted)
            if probe.current:
                probe.current.look()
            time.sleep(_TASK_SECONDS)
            status = 0
        except OSError as error:
            os.write(2, f"{error}\n".encode())
        finally:
            os._exit(status)
    if os.waitpid(child, 0)[1]:
        raise OSError("The task could not open a CUDA context; see ray.log.")


def _retain(wanted: int) -> None:
    if not wanted:  # a worker without a GPU must not start CUDA
        return
    for ordinal in range(min(wanted, len(libcuda.start_and_list()))):
        status = ctypes.CDLL(libcuda.NAME).cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), ordinal)
        libcuda.check_status("cuDevicePrimaryCtxRetain", status)
