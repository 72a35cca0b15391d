"""The probe beside code that torch's allocator calls back. A deadlock shows as a timeout."""

import os
import subprocess
import sys

import pytest

from placement_checks import startup
from placement_checks.observe.journal.events import Changed, RecordingFailure
from placement_checks.observe.journal.journal import Journal

START = """
import os, sys, threading, torch
from placement_checks.observe.probe import probe

def look_without_rest():
    while not done.is_set():
        probe.current.look()

def churn():
    for _ in range(300):
        block = torch.empty(12 << 20, dtype=torch.uint8, device="cuda")
        block.record_stream(stream)
        del block
        torch.cuda.empty_cache()

sys.setswitchinterval(1e-5)
kept, stream, done = torch.empty(4, device="cuda"), torch.cuda.Stream(), threading.Event()
threading.Thread(target=look_without_rest).start()
"""
PLUGGABLE = """
allocator = torch.cuda.memory.CUDAPluggableAllocator(os.environ["STUB_ALLOCATOR"], "allocate", "release")
pool = torch.cuda.MemPool(allocator.allocator())
with torch.cuda.use_mem_pool(pool):
    blocks = [torch.empty(12 << 20, dtype=torch.uint8, device="cuda") for _ in range(100)]
"""
GPU_TRACE = """
import time, torch.cuda._gpu_trace
torch.cuda._gpu_trace.register_callback_for_event_record(lambda *_: time.sleep(0.001))
torch._C._activate_gpu_trace()
churn()
"""
HISTORY_AND_OBSERVER = """
def observer(*_):
    reader = threading.Thread(target=probe.current.look)
    reader.start()
    reader.join()
    observed.append(True)

observed = []
torch.cuda.memory._record_memory_history(max_entries=10, stacks="python")
torch._C._cuda_attach_out_of_memory_observer(observer)
churn()
torch.cuda.memory._snapshot()
try:
    torch.empty(1 << 40, dtype=torch.uint8, device="cuda")
except torch.OutOfMemoryError:
    assert observed
"""


@pytest.mark.parametrize(
    ("job", "keeps_figures"),
    [(PLUGGABLE, False), (GPU_TRACE, False), (HISTORY_AND_OBSERVER, True)],
    ids=["pluggable allocator", "GPU trace", "memory history and observer"],
)
def test_the_allocator_is_read_only_while_its_mutex_cannot_wait_for_the_gil(tmp_path, job, keeps_figures):
    journal = Journal(tmp_path)
    journal.create()
    variables = os.environ | {startup.PROBE_VARIABLE: str(tmp_path), "PYTHONPATH": startup.python_path(os.environ)}
    script = f"{START}try:\n    exec({job!r})\nfinally:\n    done.set()"
    subprocess.run([sys.executable, "-c", script], env=variables, check=True, timeout=120)
    events = journal.read_new()
    readings = [event for event in events if isinstance(event, Changed)]
    assert not [event for event in events if isinstance(event, RecordingFailure)]
    assert any(reading.peak and reading.peak[0] for reading in readings)
    assert bool(readings[-1].peak) == keeps_figures
    assert readings[-1].contexts[0] in readings[-1].used
