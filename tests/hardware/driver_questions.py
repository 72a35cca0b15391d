"""Puts one question to whichever driver this process finds, and prints the answer as JSON.

Usage: python driver_questions.py QUESTION. It knows nothing of the simulator.
"""

import ctypes
import json
import os
import sys
import threading
import time
import uuid
from ctypes import byref, c_int, c_uint, c_void_p

import pynvml

NOT_LOADED = "not loaded"


def _cuda(mode=0):
    return ctypes.CDLL("libcuda.so.1", mode=mode)


def _devices(cuda):
    """(bare UUID, whether its primary context is active) for each ordinal, or the error code."""
    count, device, active = c_int(), c_int(), c_int()
    if status := cuda.cuDeviceGetCount(byref(count)):
        return status
    devices = []
    for ordinal in range(count.value):
        raw = ctypes.create_string_buffer(16)
        status = (
            cuda.cuDeviceGet(byref(device), ordinal)
            or cuda.cuDeviceGetUuid_v2(raw, device)
            or cuda.cuDevicePrimaryCtxGetState(device, byref(c_uint()), byref(active))
        )
        if status:
            return status
        devices.append((str(uuid.UUID(bytes=raw.raw)), bool(active.value)))
    return devices


def _passive():
    try:
        devices = _devices(_cuda(os.RTLD_NOLOAD))
    except OSError:
        return NOT_LOADED
    return devices if isinstance(devices, int) else [active for _, active in devices]


def _in_fork(question):
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        try:
            os.write(writing, json.dumps(question()).encode())
        finally:
            os._exit(0)
    os.close(writing)
    os.waitpid(child, 0)
    return json.loads(os.read(reading, 2**16))


def _retain():
    cuda = _cuda()
    assert (cuda.cuInit(0) or cuda.cuDevicePrimaryCtxRetain(byref(c_void_p()), 0)) == 0


def _rows():
    pynvml.nvmlInit()
    handle = pynvml.nvmlDeviceGetHandleByUUID(os.environ["CUDA_VISIBLE_DEVICES"])
    return {row.pid: row.usedGpuMemory for row in pynvml.nvmlDeviceGetComputeRunningProcesses(handle)}


def visible():
    status = _cuda().cuInit(0)
    return {"status": status, "uuids": [] if status else [bare for bare, _ in _devices(_cuda())]}


def nvml_uuids():
    pynvml.nvmlInit()
    return [pynvml.nvmlDeviceGetUUID(pynvml.nvmlDeviceGetHandleByIndex(i)) for i in range(pynvml.nvmlDeviceGetCount())]


def mask_edited_after_init():
    _cuda().cuInit(0)
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    return len(visible()["uuids"])


def failed_init_retried():
    mask, os.environ["CUDA_VISIBLE_DEVICES"] = os.environ["CUDA_VISIBLE_DEVICES"], ""
    first = _cuda().cuInit(0)
    os.environ["CUDA_VISIBLE_DEVICES"] = mask
    return [first, _cuda().cuInit(0)]


def torch_after_an_empty_mask():
    import torch

    mask, os.environ["CUDA_VISIBLE_DEVICES"] = os.environ["CUDA_VISIBLE_DEVICES"], ""
    first = torch.cuda.is_available()
    os.environ["CUDA_VISIBLE_DEVICES"] = mask
    return [first, torch.cuda.is_available()]


def passive_readings():
    readings = {"at start": _passive()}
    cuda = _cuda()
    readings["loaded"] = _passive()
    cuda.cuInit(0)
    readings["initialised"] = _passive()
    _retain()
    readings["retained"] = _passive()
    readings["forked"] = _in_fork(_passive)
    readings["cuInit in the fork"] = _in_fork(lambda: cuda.cuInit(0))
    cuda.cuDevicePrimaryCtxRelease_v2(0)
    return readings | {"released": _passive()}


def torch_readings():
    import torch

    def use():
        try:
            torch.zeros(1, device="cuda:1")
        except RuntimeError as error:
            return str(error)

    def reading():
        # Whether importing torch loads libcuda depends on its build, and makes no difference to an observer.
        return [3 if (passive := _passive()) == NOT_LOADED else passive, torch.cuda.is_initialized()]

    readings = {"imported": reading()}
    for call in ("device_count", "is_available", "current_device"):
        getattr(torch.cuda, call)()
        readings[call] = reading()
    torch.cuda.get_device_properties(0)
    torch.cuda.set_per_process_memory_fraction(0.9)
    torch.cuda.memory_reserved(0)
    torch.cuda.max_memory_reserved(0)
    readings["questions"] = reading()
    held = torch.empty(64 * 2**20, dtype=torch.uint8, device="cuda")
    readings["tensor"] = reading()
    return {
        "readings": readings,
        "reserved beyond the tensor": torch.cuda.memory_reserved(0) - held.numel(),
        "in a fork": _in_fork(use),
        "second ordinal": use(),
    }


def runtime_calls():
    """What each call of the runtime does as the first in a process: its status, and whether it opens a context."""
    import torch  # noqa: F401 - it loads its own libcudart, and does not start it

    with open("/proc/self/maps") as maps:
        ctypes.CDLL(next(line.split()[-1] for line in maps if "/libcudart" in line), mode=os.RTLD_GLOBAL)
    runtime = ctypes.CDLL(None)  # a preloaded stand-in comes first, as it does for torch
    answer, other, stream, size = ctypes.create_string_buffer(4096), byref(c_void_p()), None, ctypes.c_size_t(64)
    arguments = {
        "cudaGetDeviceCount": [answer],
        "cudaGetDevice": [answer],
        "cudaDeviceGetAttribute": [answer, 1, 0],
        "cudaDeviceGetDefaultMemPool": [answer, 0],
        "cudaPointerGetAttributes": [answer, other],
        "cudaSetDevice": [0],
        "cudaMalloc": [answer, size],
        "cudaFree": [None],
        "cudaHostAlloc": [answer, size, 0],
        "cudaMemGetInfo": [answer, other],
        "cudaDeviceSynchronize": [],
        "cudaDeviceGetStreamPriorityRange": [answer, other],
        "cudaStreamIsCapturing": [stream, answer],
        "cudaStreamQuery": [stream],
        "cudaStreamSynchronize": [stream],
        "cudaEventCreateWithFlags": [answer, 0],
    }
    return {
        name: _in_fork(lambda name=name: [getattr(runtime, name)(*arguments[name]), _passive() == [True]])
        for name in arguments
    }


def rows():
    _rows()
    started = time.perf_counter()
    return {"pids": list(_rows()), "seconds": time.perf_counter() - started}


def hold_from_side_thread():
    """Answers, then holds its context until its input ends."""
    before, ready = _rows(), threading.Event()

    def hold():
        try:
            _retain()
        finally:
            ready.set()
        sys.stdin.read()

    thread = threading.Thread(target=hold)
    thread.start()
    ready.wait()
    return {"process": os.getpid(), "thread": thread.native_id, "new": [pid for pid in _rows() if pid not in before]}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]]()), flush=True)
