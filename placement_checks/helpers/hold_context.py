"""The built-in `hold_context`: it uses a worker's GPUs through libcuda, and so spares it the import of torch."""

import ctypes
import os
import time

import ray

from placement_checks.gpu import libcuda
from placement_checks.observe.probe import probe

_TASK_SECONDS = 0.05


def open_contexts() -> None:
    """A primary context on as many devices as Ray gave this worker."""
    _retain(len(ray.get_gpu_ids()))


def hold_context() -> None:
    """For a task. CUDA fixes a process's devices for good, so a child opens it and the worker can be reused."""
    if not (wanted := len(ray.get_gpu_ids())):
        return
    if (child := os.fork()) == 0:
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
    for ordinal in range(min(wanted, len(libcuda.start_and_list())) if wanted else 0):
        if status := ctypes.CDLL(libcuda.NAME).cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), ordinal):
            raise OSError(f"cuDevicePrimaryCtxRetain failed with CUDA error {status}")
