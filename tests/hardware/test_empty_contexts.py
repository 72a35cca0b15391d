"""A context is not use. Telling the two apart rests on NVML's figure standing still while a context is empty."""

import pytest

pytestmark = [pytest.mark.ray, pytest.mark.hardware]

SCRIPT = "{gpus: 1, timeout: 3m, script: user_code.py}"
ADAM_ON_THE_CPU = """
import time

import ray

def train():
    import torch

    model = torch.nn.Linear(4, 1)
    optimiser = torch.optim.Adam(model.parameters())
    for _ in range(20):
        model(torch.ones(2, 4)).sum().backward()
        optimiser.step()
        time.sleep(0.05)
"""
TRAIN = """
import tempfile

import ray.train.torch

with tempfile.TemporaryDirectory() as results:
    ray.train.torch.TorchTrainer(
        train,
        scaling_config=ray.train.ScalingConfig(num_workers=1, use_gpu=True),
        run_config=ray.train.RunConfig(storage_path=results),
    ).fit()
"""
AFTER_SET_DEVICE = """
import ctypes, time

import ray

@ray.remote(num_gpus=1)
def work():
    import torch

    torch.cuda.set_device(0)
    time.sleep(2)
    {then}
    time.sleep(2)

ray.get(work.remote())
"""


def failed(run):
    return [check.name for check in run.result.failed]


def contents(run):
    return [context.contents for context in run.evidence.contexts]


def test_a_context_that_stays_empty_is_no_use(on_card, record_property):
    run = on_card(SCRIPT, AFTER_SET_DEVICE.format(then="torch.cuda.synchronize()"))
    record_property("memory", [context.memory for context in run.evidence.contexts])
    assert (contents(run), failed(run)) == (["nothing"], ["reserved_gpus_used"])


def test_adam_on_the_cpu_is_no_use(on_card, record_property):
    run = on_card(SCRIPT, ADAM_ON_THE_CPU + "ray.get(ray.remote(num_gpus=1)(train).remote())")
    record_property("contexts", contents(run))  # whether it opens one depends on the release of torch
    assert failed(run) == ["reserved_gpus_used"]


def test_ray_train_on_the_cpu_is_no_use(on_card):
    run = on_card(SCRIPT, ADAM_ON_THE_CPU + TRAIN)
    assert (contents(run), failed(run)) == (["nothing"], ["reserved_gpus_used"])


def test_another_library_may_use_a_context_that_torch_opened(on_card):
    allocate = 'ctypes.CDLL("libcuda.so.1").cuMemAlloc_v2(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(2**26))'
    run = on_card(SCRIPT, AFTER_SET_DEVICE.format(then=f"assert {allocate} == 0"))
    run.assert_passed("reserved_gpus_used")
