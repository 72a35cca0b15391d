import ast
import os
import subprocess
import sys

import pytest

from placement_checks.simulator.machine import Card, Machine

MIB = 2**20
SLOW = Card("NVIDIA GeForce GTX 1080 Ti", 11264 * MIB, 100 * MIB)
FAST = Card("NVIDIA GeForce RTX 3090", 24576 * MIB, 256 * MIB, speed=1)

INTERPRETER = """
import ctypes, os, sys, threading, time
from ctypes import byref, c_int, c_uint, c_void_p
import pynvml
from placement_checks.simulator import kernels
from placement_checks.simulator.graphics import GraphicsContext

def cuda(mode=0):
    return ctypes.CDLL("libcuda.so.1", mode=mode)

def retain(ordinal):
    return cuda().cuInit(0) or cuda().cuDevicePrimaryCtxRetain(byref(c_void_p()), ordinal)

def visible():
    count, uuid = c_int(), ctypes.create_string_buffer(16)
    status = cuda().cuInit(0) or cuda().cuDeviceGetCount(byref(count))
    return status or [cuda().cuDeviceGetUuid_v2(uuid, i) or uuid.raw.hex() for i in range(count.value)]

def handle(index):
    pynvml.nvmlInit()
    return pynvml.nvmlDeviceGetHandleByIndex(index)

def rows(device, kind="Compute", version="v3"):
    query = getattr(pynvml, f"nvmlDeviceGet{kind}RunningProcesses_{version}")
    return [(row.pid, row.usedGpuMemory) for row in query(handle(device) if isinstance(device, int) else device)]

def card_percent(index):
    return pynvml.nvmlDeviceGetUtilizationRates(handle(index)).gpu

def percents(index, since=0):
    return {row.pid: row.smUtil for row in pynvml.nvmlDeviceGetProcessUtilization(handle(index), since)}

for line in sys.stdin:
    try:
        answer = eval(line)
    except Exception as error:
        answer = type(error).__name__
    print(repr(answer), flush=True)
"""


class Process:
    """A Python process on a simulated machine. Calling it evaluates an expression there; an error gives its name."""

    def __init__(self, environment):
        self.popen = subprocess.Popen(
            [sys.executable, "-c", INTERPRETER],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.pid = self.popen.pid

    def send(self, expression):
        print(expression, file=self.popen.stdin, flush=True)

    def receive(self):
        return ast.literal_eval(self.popen.stdout.readline())

    def __call__(self, expression):
        self.send(expression)
        return self.receive()

    def kill(self):
        self.popen.kill()
        self.popen.wait()


@pytest.fixture(scope="session")
def unmasked_environment():
    return {name: value for name, value in os.environ.items() if not name.startswith(("CUDA_", "PYTORCH_"))}


@pytest.fixture
def machine(tmp_path):
    """Two cards that CUDA numbers in the opposite order to NVML."""
    return Machine.create(tmp_path / "machine", [SLOW, FAST])


@pytest.fixture
def start(machine, unmasked_environment):
    processes = []

    def start(on=machine, **variables):
        processes.append(Process(on.environment(unmasked_environment | variables)))
        return processes[-1]

    yield start
    for process in processes:
        with process.popen:
            process.kill()
