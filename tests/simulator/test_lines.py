"""The lines that the probe records, in real processes that have no Ray."""

import os
import subprocess
import sys
import threading
from unittest.mock import ANY

import pytest

from placement_checks import startup
from placement_checks.observe.journal.events import Called, RecordingFailure
from placement_checks.observe.journal.journal import Journal
from placement_checks.observe.probe.stepping import Stepper
from placement_checks.simulator.machine import Card, Machine

CARD = Card("Tesla V100-SXM2-16GB", 2**34, 2**28)
LIBRARY = """
import dataclasses, os

os.environ["CUDA_VISIBLE_DEVICES"] = "7"

@dataclasses.dataclass
class Arguments:
    ordinal: int

    def __post_init__(self):
        import torch

        torch.cuda.set_device(self.ordinal)
"""
WRITES = """
import ctypes, os, subprocess, sys, threading
from placement_checks.observe.probe import probe
os.environ["CUDA_VISIBLE_DEVICES"] = "0"  # item
os.environ.update(CUDA_VISIBLE_DEVICES="1")  # update
os.environ.pop("CUDA_VISIBLE_DEVICES")  # pop
os.environ.setdefault("CUDA_VISIBLE_DEVICES", "2")  # setdefault
del os.environ["CUDA_VISIBLE_DEVICES"]  # del
os.putenv("CUDA_VISIBLE_DEVICES", "3")  # putenv
os.environb[b"CUDA_VISIBLE_DEVICES"] = b"4"  # bytes
os.environ["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # order
import installed  # import
def choose():
    for _ in range(1000):
        os.environ["CUDA_VISIBLE_DEVICES"] = "5"  # thread
thread = threading.Thread(target=choose)
thread.start()
thread.join()
subprocess.run(["true"], env=os.environ | {"CUDA_VISIBLE_DEVICES": "1"})  # env
os.system("CUDA_VISIBLE_DEVICES=0,1 true")  # shell
subprocess.run(["true"])  # launch
ctypes.CDLL(None).setenv(b"CUDA_VISIBLE_DEVICES", b"6", 1)
import msgspec  # extension
ctypes.CDLL(None).setenv(b"CUDA_VISIBLE_DEVICES", b"0,1", 1)
probe.current.look()  # native
cuda = ctypes.CDLL("libcuda.so.1")
cuda.cuInit(0)  # cuInit
cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 1)  # retain
len("")
raise KeyError("the end")  # raise
"""
TORCH = """
import os, sys, threading, time, weakref
import torch
from installed import Arguments
from placement_checks.observe.probe import probe
del os.environ["CUDA_VISIBLE_DEVICES"]  # del
def rest():
    for _ in range(10_000):
        len("")
    assert sys.getprofile() is None and threading.getprofile() is None
torch.cuda.device_count()
torch.cuda.is_available()  # start
rest()
torch.cuda.get_device_name(0)
x = torch.zeros(8, device="cuda")  # first
y = x.to("cuda:1")  # second
def forget():
    tensor = torch.zeros(8)
    alive = weakref.ref(tensor)
    del tensor
    assert alive() is None
forget()
def in_thread():
    torch.ones(8, device="cuda:2")  # thread
thread = threading.Thread(target=in_thread)
thread.start()
thread.join()
rest()
torch.nn.Linear(2, 2).to("cuda:3")  # module
rest()
Arguments(4)  # library
rest()
time.sleep(0.5)
x.to("cuda:5"); probe.current.look()  # late
torch.empty(2**35, dtype=torch.uint8, device="cuda:1")  # memory
"""


def calls_of(script, folder):
    """By the comment on the line that was blamed."""
    (library := folder / "site-packages").mkdir()
    (library / "installed.py").write_text(LIBRARY)
    (folder / "script.py").write_text(script)
    (folder / "machine").mkdir()
    Journal(folder).create()
    shell = {name: value for name, value in os.environ.items() if not name.startswith("CUDA_")}
    environment = Machine.create(folder / "machine", [CARD] * 7).own_environment(shell | {"PYTHONPATH": str(library)})
    environment[startup.PROBE_VARIABLE] = str(folder)
    run = subprocess.run([sys.executable, folder / "script.py"], env=environment, capture_output=True, text=True)
    events = list(Journal(folder))
    assert "Exception ignored" not in run.stderr
    assert not [event for event in events if isinstance(event, RecordingFailure)]
    calls = [event for event in events if isinstance(event, Called)]
    assert {call.site["path"] for call in calls} == {str(folder / "script.py")}, run.stderr
    assert all(script.splitlines()[call.site["line"] - 1].strip() == call.site["code"] for call in calls)
    return [(call.site["code"].partition("  # ")[2], call) for call in calls]


def test_every_way_to_write_the_mask_is_put_down_to_its_line(tmp_path):
    calls = calls_of(WRITES, tmp_path)
    wanted = [
        ("item", "mask", "0", True),
        ("update", "mask", "1", True),
        ("pop", "mask", None, True),
        ("setdefault", "mask", "2", True),
        ("del", "mask", None, True),
        ("putenv", "mask", "3", True),
        ("bytes", "mask", "4", True),
        ("order", "order", "PCI_BUS_ID", True),
        ("import", "mask", "7", True),
        ("thread", "mask", "5", True),
        ("env", "child_mask", "1", True),
        ("shell", "child_mask", "0,1", True),
        ("launch", "launch", "5", True),
        ("extension", "mask", "6", False),
        ("native", "mask", "0,1", False),
        ("cuInit", "start", "0,1", False),
        ("retain", "context", None, ANY),
        ("raise", "crash", None, True),
    ]
    unfollowed = ("start", "context") if sys.version_info < (3, 11) else ()  # left to the probe's slower thread
    found = [(name, call.act, call.value, call.exact) for name, call in calls if call.act not in unfollowed]
    assert found == [row for row in wanted if row[1] not in unfollowed]
    assert dict(calls)["import"].site["call"] == "import installed"
    assert dict(calls)["raise"].error == "KeyError: 'the end'"


@pytest.mark.torch
@pytest.mark.skipif(sys.version_info < (3, 11), reason="calls are not followed on Python 3.10")
def test_the_start_of_cuda_and_each_context_are_put_down_to_their_lines(tmp_path):
    # On some Pythons, importing torch launches a program.
    calls = [(name, call) for name, call in calls_of(TORCH, tmp_path) if call.act != "launch"][2:]
    assert [(name, call.act, call.exact) for name, call in calls] == [
        ("start", "start", True),
        *((name, "context", True) for name in ("first", "second", "thread", "module", "library")),
        ("late", "context", False),
        ("memory", "out_of_memory", True),
    ]
    by_name = dict(calls)
    assert by_name["start"].site["call"] == "torch.cuda.is_available"
    assert by_name["library"].site["call"] == "installed.Arguments"
    assert by_name["memory"].uuid == by_name["second"].uuid != by_name["first"].uuid


@pytest.mark.skipif(sys.version_info < (3, 11), reason="calls are not followed on Python 3.10")
def test_following_ends_at_torch_compile_and_leaves_a_profiler_alone():
    stepper, compiled = Stepper(lambda *_: True), {}
    exec(compile("def run(function): return function()", "/torch/_dynamo/eval_frame.py", "exec"), compiled)
    try:
        stepper.start(10_000)
        assert (stepper.is_on, compiled["run"](sys.getprofile)) == (True, None)
        compiled["run"](lambda: stepper.start(10_000))
        assert (sys.getprofile(), threading.getprofile()) == (None, None)
        sys.setprofile(own := lambda *_: None)
        stepper.start(10_000)
        assert sys.getprofile() is own
    finally:
        sys.setprofile(None)
