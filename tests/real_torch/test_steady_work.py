"""After many calls or tasks in which nothing changed, the probe still sees the one in which something does."""

import os
import signal
import subprocess
import sys

import pytest

from placement_checks import startup
from placement_checks.observe.journal.events import Changed, RecordingFailure
from placement_checks.observe.journal.journal import Journal
from placement_checks.units import MIB

# The hooks are called as Ray calls them. Without the polling thread, only they can have seen anything.
WORKER = """
import _ctypes, ctypes, os, posix, signal
from placement_checks.observe.probe import probe, work_probe

probe.Probe._keep_looking = lambda _: None
hooks = work_probe.current
FACTS = {"node": "n", "group": None, "slots": [], "ray_ids": [], "runtime_env_mask": None}

def be_killed():
    posix.kill(os.getpid(), signal.SIGKILL)
"""
ACTOR = """
import torch

hooks.assigned("work", "Actor", FACTS | {"kind": "actor"})
weights = torch.ones(4, device="cuda:2")
for _ in range(1000):
    weights = weights + 1
    hooks.call_ended()
    hooks.pickled()
"""


@pytest.fixture
def last_reading(tmp_path, stub_cards):
    stub_cards(8)

    def after(code):
        journal = Journal(tmp_path)
        journal.create()
        variables = {startup.PROBE_VARIABLE: str(tmp_path), "PYTHONPATH": startup.python_path(os.environ)}
        command = [sys.executable, "-c", f"{WORKER}{code}\nbe_killed()"]
        assert subprocess.run(command, env=os.environ | variables, timeout=120).returncode == -signal.SIGKILL
        assert not [event for event in journal if isinstance(event, RecordingFailure)]
        return [event for event in journal if isinstance(event, Changed)][-1]

    return after


def cards(uuids):
    """Every digit of a stub's UUID is its index plus one."""
    return [int(uuid[0]) - 1 for uuid in uuids]


def test_a_spike_in_an_actors_last_call_is_seen(last_reading):
    spike = "torch.empty(64 << 20, dtype=torch.uint8, device='cuda:2'); torch.cuda.empty_cache()"
    reading = last_reading(f"{ACTOR}{spike}; hooks.call_ended()")
    assert reading.held[2] < 64 * MIB <= reading.peak[2]


@pytest.mark.parametrize("moment", ["call_ended", "pickled"])
def test_a_context_on_another_card_is_seen_before_the_caller_has_its_result(last_reading, moment):
    reading = last_reading(f"{ACTOR}torch.ones(1, device='cuda:7'); hooks.{moment}()")
    assert cards(reading.contexts) == cards(reading.used) == [2, 7]


def test_a_context_is_seen_in_the_task_whose_native_code_loads_the_driver(last_reading, monkeypatch):
    monkeypatch.delenv("LD_PRELOAD")
    reading = last_reading("""
dlopen = ctypes.CDLL(None).dlopen  # of which no hook hears
dlopen.restype = ctypes.c_void_p
for number in range(1000):
    hooks.assigned("work", "function", FACTS | {"kind": "task"})
    if number == 999:
        handle = dlopen(b"libcuda.so.1", os.RTLD_NOW)
        _ctypes.call_function(_ctypes.dlsym(handle, "cuInit"), (0,))
        _ctypes.call_function(_ctypes.dlsym(handle, "cuDevicePrimaryCtxRetain"), (ctypes.byref(ctypes.c_void_p()), 5))
    hooks.task_ended(None)
""")
    assert cards(reading.contexts) == [5]


SCRIPT = """
import os, posix, signal, ray

@ray.remote(num_gpus=1)
class Model:
    def step(self, size):
        import torch
        torch.empty(size, dtype=torch.uint8, device="cuda")
        torch.cuda.empty_cache()
        return os.getpid()

ray.init(num_cpus=1)
for size, kill in ((64 << 20, lambda: ray.kill(model)), (128 << 20, lambda: posix.kill(pid, signal.SIGKILL))):
    model = Model.remote()
    ray.get([model.step.remote(4) for _ in range(500)])
    pid = ray.get(model.step.remote(size))
    kill()
"""


@pytest.mark.ray
def test_the_peak_of_an_actor_that_is_killed_right_after_its_call_is_in_the_evidence(observe, tmp_path):
    (tmp_path / "job.py").write_text(SCRIPT)
    evidence = observe(f"{{gpus: 1, timeout: 5m, script: {tmp_path / 'job.py'}}}", gpus="real").evidence
    readings = [reading for process in evidence.processes for reading in process.readings]
    assert {64 * MIB, 128 * MIB} <= {peak for reading in readings for peak in reading.allocator.values()}
