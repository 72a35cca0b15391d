"""Which calls of CUDA's runtime open a context. A failure means that tests/stubs/runtime.c has inferred it wrongly."""

import os

import pytest

from tests.hardware.test_driver_agreement import Driver

pytestmark = [pytest.mark.hardware, pytest.mark.torch]

OPEN_ONE = [
    "cudaStreamIsCapturing",  # Adam's step asks this from torch 2.13, even for parameters on the CPU
    *("cudaStreamQuery", "cudaStreamSynchronize", "cudaDeviceGetStreamPriorityRange", "cudaEventCreateWithFlags"),
    *("cudaSetDevice", "cudaMalloc", "cudaFree", "cudaHostAlloc", "cudaMemGetInfo", "cudaDeviceSynchronize"),
]
OPEN_NONE = [
    *("cudaGetDeviceCount", "cudaGetDevice", "cudaDeviceGetAttribute", "cudaDeviceGetDefaultMemPool"),
    "cudaPointerGetAttributes",
]


@pytest.fixture(scope="module")
def answers():
    driver = Driver(dict(os.environ))
    return driver.ask("runtime_calls", driver.card)


@pytest.mark.parametrize("call", OPEN_ONE + OPEN_NONE)
def test_a_first_call_opens_a_context_or_not(answers, call):
    status, has_context = answers[call]
    assert (status, has_context) == (0, call in OPEN_ONE)
