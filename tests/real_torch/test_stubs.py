"""The stubs themselves: what the other tests of this folder take for granted."""

import json
import subprocess
import sys
from pathlib import Path

from placement_checks.units import MIB

ROOT = Path(__file__).parents[2]
ROWS = """
import json, pynvml, torch

def rows():
    cards = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
    return [[row.usedGpuMemory for row in pynvml.nvmlDeviceGetComputeRunningProcesses(card)] for card in cards]

pynvml.nvmlInit()
torch.cuda.init()
seen = [rows()]
torch.cuda.set_device(0)
seen.append(rows())
block = torch.empty(64 * 2**20, dtype=torch.uint8, device="cuda")
seen.append(rows())
del block
torch.cuda.empty_cache()
print(json.dumps([*seen, rows()]))
"""
UTILISATION = """
import json, os, time, pynvml, torch

def percents(card, since):
    try:
        rows = pynvml.nvmlDeviceGetProcessUtilization(pynvml.nvmlDeviceGetHandleByIndex(card), int(since * 1e6))
    except pynvml.NVMLError_NotFound:
        return []
    assert all(row.pid == os.getpid() and since < row.timeStamp / 1e6 <= time.time() for row in rows)
    return [row.smUtil for row in rows]

def during(work):
    work()
    time.sleep(0.02)
    since, of_card = time.time(), 0
    while time.time() < since + 0.5:
        work()
        of_card = max(of_card, torch.cuda.utilization(1) * (time.time() > since + 0.3))
    return {"first": percents(0, since), "second": percents(1, since), "card": of_card}

pynvml.nvmlInit()
x = torch.ones(2, 2, device="cuda:1")
works = {"product": lambda: x @ x, "sum": lambda: x + x, "copy": x.cpu, "sleep": lambda: time.sleep(0.01)}
print(json.dumps({name: during(work) for name, work in works.items()}))
"""


def test_launches_make_their_process_and_their_card_busy():
    seen = json.loads(subprocess.check_output([sys.executable, "-c", UTILISATION]))
    assert seen.pop("copy") == seen.pop("sleep") == {"first": [], "second": [], "card": 0}
    for busy in seen.values():
        [percent] = busy["second"]
        assert (busy["first"], 25 < percent <= 100, 25 < busy["card"] <= 100) == ([], True, True), seen


def test_a_row_is_on_the_card_that_the_mask_names_and_follows_torchs_memory(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-2222")
    seen = json.loads(subprocess.check_output([sys.executable, "-c", ROWS]))
    assert seen == [[[], []], [[], [600 * MIB]], [[], [664 * MIB]], [[], [600 * MIB]]]


def test_the_command_gets_its_cards_and_its_status_is_passed_on():
    count = "import pynvml; pynvml.nvmlInit(); raise SystemExit(pynvml.nvmlDeviceGetCount())"
    assert subprocess.run([sys.executable, "-m", "tests.stubs", "5", "python", "-c", count], cwd=ROOT).returncode == 5
