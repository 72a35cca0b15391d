"""Questions that only a throwaway process may ask: they start CUDA or import Ray, and may never be answered."""

import contextlib
import ctypes
import json
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from placement_checks import ray_internals
from placement_checks.errors import HarnessError
from placement_checks.observe import libcuda, nvml, procfs

Answer = dict[str, Any]


def ask(question: Callable[[], Answer], environment: Mapping[str, str], patience: float) -> Answer:
    """Raises `HarnessError` unless it is answered in time."""
    code = f"import {__name__} as questions; questions.answer(questions.{question.__name__})"
    child = subprocess.Popen(
        [sys.executable, "-c", code],
        env=environment,
        cwd="/",
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        errors="replace",
    )
    try:
        said, complaint = child.communicate(timeout=patience)
    except subprocess.TimeoutExpired:
        raise HarnessError(f"no answer within {patience:.0f} s") from None
    finally:
        child.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):  # a process that is stuck in the driver does not die
            child.communicate(timeout=1)
    try:
        reply: Answer = json.loads(said.splitlines()[-1])
    except (ValueError, IndexError):
        last_words = complaint.strip().rpartition("\n")[2]
        raise HarnessError(f"the process ended with status {child.returncode}: {last_words}") from None
    if "error" in reply:
        raise HarnessError(reply["error"])
    return reply


def answer(question: Callable[[], Answer]) -> None:
    try:
        print(json.dumps(question()))
    except (HarnessError, OSError) as error:
        print(json.dumps({"error": str(error)}))


def does_the_probe_fit() -> Answer:
    from placement_checks.observe import probe

    if probe.current is None:
        raise HarnessError("the start-up code did not run: this Python ignores sitecustomize on PYTHONPATH")
    ray_internals.self_test(tune=True)
    return {}


def who_is_on_the_cards() -> Answer:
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
    """Opens one on the card that the mask names by UUID."""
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
    libcuda.start_and_list()
    library, device = ctypes.CDLL(libcuda.NAME), ctypes.c_int()
    status = library.cuDeviceGet(ctypes.byref(device), 0)
    if status := status or library.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), device.value):
        raise OSError(f"a context cannot be opened: CUDA error {status}")
    return threading.get_native_id()
