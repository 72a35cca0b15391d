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


def test_a_row_is_on_the_card_that_the_mask_names_and_follows_torchs_memory(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-2222")
    seen = json.loads(subprocess.check_output([sys.executable, "-c", ROWS]))
    assert seen == [[[], []], [[], [600 * MIB]], [[], [664 * MIB]], [[], [600 * MIB]]]


def test_the_command_gets_its_cards_and_its_status_is_passed_on():
    count = "import pynvml; pynvml.nvmlInit(); raise SystemExit(pynvml.nvmlDeviceGetCount())"
    assert subprocess.run([sys.executable, "-m", "tests.stubs", "5", "python", "-c", count], cwd=ROOT).returncode == 5
