"""The functions that `doctor` runs in throwaway processes, through `gpu.throwaway.ask`.

They start CUDA, which cannot be undone, call a driver that may hang, or import Ray. Each answer travels as JSON.
"""

import contextlib
import ctypes
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from placement_checks import ray_internals
from placement_checks.errors import HarnessError
from placement_checks.gpu import libcuda, nvml
from placement_checks.observe import procfs

Answer = dict[str, Any]


def does_the_probe_fit() -> Answer:
    """Raises `HarnessError` unless the probe started with this process, and Ray has all that the probe relies on."""
    from placement_checks.observe.probe import probe

    if probe.current is None:
        raise HarnessError("the start-up code did not run: this Python ignores sitecustomize on PYTHONPATH")
    ray_internals.self_test(tune=True)
    return {}


def who_is_on_the_cards() -> Answer:
    """The processes that NVML lists on each card, and for each card whose list cannot be read, the reason."""
    nvml.start()
    tenants, unreadable = [], {}
    for gpu in nvml.gpus()[0]:
        rows: dict[int, tuple[str, int | None]] = {}
        with contextlib.suppress(nvml.NvmlError):  # no verdict rests on this list
            rows |= {pid: ("graphics", memory) for pid, memory in nvml.graphics_processes(gpu).items()}
        try:
            rows |= {pid: ("compute", memory) for pid, memory in nvml.compute_processes(gpu).items()}
        except nvml.NvmlError as error:
            unreadable[gpu.uuid] = str(error)
        tenants += [
            {"gpu": gpu.index, "uuid": gpu.uuid, "pid": pid, "name": procfs.name(pid), "kind": kind, "memory": memory}
            for pid, (kind, memory) in rows.items()
        ]
    return {"tenants": tenants, "unreadable": unreadable}


def how_is_a_context_listed() -> Answer:
    """Opens a context on the card whose UUID is in `CUDA_VISIBLE_DEVICES`, and tells how NVML lists it.

    `new` has the PID and memory of each entry that appeared, or is None if the list cannot be read. `pid` and `thread`
    are the ids under which this process might appear. `libcuda` is whether it can read its own context from there.
    """
    nvml.start()
    gpu = next(gpu for gpu in nvml.gpus()[0] if gpu.uuid == os.environ["CUDA_VISIBLE_DEVICES"])
    before = _listed(gpu)
    # On a side thread that stays alive, as a trainable's does: some drivers list its id in place of the PID.
    with ThreadPoolExecutor(1) as side:
        thread = side.submit(_open_context).result()
        after = _listed(gpu)
        reading = libcuda.read_passively()
    new = None if before is None or after is None else [row for row in after.items() if row[0] not in before]
    return {"pid": os.getpid(), "thread": thread, "new": new, "libcuda": bool(reading and reading[1])}


def _listed(gpu: nvml.Gpu) -> dict[int, int | None] | None:
    try:
        return nvml.compute_processes(gpu)
    except nvml.NvmlError:
        return None


def _open_context() -> int:
    """Opens a context on the first visible card, and returns the id of the thread that did."""
    libcuda.start_and_list()
    library, device = ctypes.CDLL(libcuda.NAME), ctypes.c_int()
    status = library.cuDeviceGet(ctypes.byref(device), 0)
    if not status:
        status = library.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), device.value)
    if status:
        raise OSError(f"a context cannot be opened: CUDA error {status}")
    return threading.get_native_id()
