import re
from pathlib import Path

import pytest
from rich.cells import cell_len

from placement_checks.evidence.model import Outcome
from placement_checks.report.terminal import render
from placement_checks.units import MIB
from tests.unit.records import Run, overwritten_mask, reading, two_trials

COLLISION = """\
FAIL example (simulated GPUs)
  distinct_devices and uses_assigned_device failed.

  Likely cause: The code overwrote the CUDA_VISIBLE_DEVICES that Ray had set.
  distinct_devices: a (trainable, PID 100) and b (trainable, PID 101) had GPU 0 at once: b was
    assigned GPU 1, but it used GPU 0.
  uses_assigned_device: b (trainable, PID 101) was assigned GPU 1, but used GPU 0.
  Ray had assigned GPU 0 to a (trainable, PID 100) at that time.
  Remedy: Leave the variable alone and use "cuda". To choose cards, set CUDA_VISIBLE_DEVICES before
    Ray starts.

  trial  role       PID  reserved  assigned  mask  NVML device  memory
  a      trainable  100  1         0         0     0            500 MiB
  b      trainable  101  1         1         0     0            500 MiB
  GPU time: 16 s reserved (simulated): 56% starting, 38% unknown, 6% idle. Most wasted: 10 s by
    trials.
  Evidence: out/evidence.json"""


@pytest.fixture(scope="module")
def disaster():
    """2,000 trials that fail most checks, for several causes."""
    run = Run(max_memory=MIB, memory_within_share=True, max_context_overhead=MIB, concurrent_trials=3)
    run.driver(uses=[0])
    run.use(run.process("Xorg", origin="before"), 0)
    run.use(run.process("miner", origin="unknown"), 1)
    for number in range(2000):
        start = number // 2 * 10
        holder = {"status": "failed", "error": f"ValueError: {number} " + "long " * 99} if number % 7 == 0 else None
        name = f"PPO_CartPole-v1_9f3c2_{number:05}_lr=0.0001"
        work = run.trial(name, [number % 2], uses=[0], start=start, end=start + 8, holder=holder)
        run.read(work, reading(start + 0.5, [0], mask="GPU-8932f937-d72c-4106-c12f-20bd9faed9f6"))
    return run.judged()


def test_a_failure_has_one_table_and_says_its_cause_once():
    assert render(overwritten_mask().judged(), width=100, evidence_path=Path("out/evidence.json")) == COLLISION


def test_a_pass_is_short_unless_placements_are_wanted():
    result = two_trials().judged()
    head, *rest = render(result, width=100).splitlines()
    assert head == "PASS example (simulated GPUs)"
    assert rest[0].startswith("  9 checks passed: ")
    assert len(rest) <= 4
    assert rest[2].startswith("  GPU time: 16 s reserved")
    assert all(check.name in " ".join(rest) for check in result.checks if check.verdict == "pass")
    assert re.search(r"b +trainable +101 +1 +1 +1 +1 +500 MiB", render(result, width=100, placements=True))


def test_placements_are_capped():
    run = Run(100)
    for index in range(100):
        run.trial(f"t{index}", [index])
    lines = render(run.judged(), width=100, placements=True).splitlines()
    assert len(lines) <= 24
    assert "  and 84 more" in lines


def test_an_inconclusive_run_says_why_once_and_what_to_do():
    run = two_trials()
    run.gap()
    text = render(run.judged(), width=100)
    assert text.startswith("INCONCLUSIVE")
    assert (text.count("NVML failed"), text.count("What to do:")) == (1, 1)


def test_an_error_gives_its_message():
    result = Run().judged(Outcome(kind="broken", message="nvmlInit failed."))
    assert render(result, width=100) == "ERROR example (simulated GPUs)\n  nvmlInit failed."


def test_a_reproduction_is_told_from_a_failure():
    assert render(overwritten_mask().judged(reproduces=["distinct_devices"]), width=100).startswith("REPRODUCED")
    assert "Not reproduced" in render(two_trials().judged(reproduces=["distinct_devices"]), width=100)


@pytest.mark.parametrize("width", [80, 100, 200])
def test_a_disaster_fits_a_screen(disaster, width):
    text = render(disaster, width=width, evidence_path=Path("evidence.json"))
    assert len(text.splitlines()) <= 24
    assert all(part in text for part in ("NVML device", "Likely cause:", "Remedy:", "and at least"))


@pytest.mark.parametrize("width", [30, 45, 60, 80, 100])
def test_no_line_is_wider_than_the_terminal(disaster, width):
    assert max(map(cell_len, render(disaster, width=width).splitlines())) <= width


def test_a_narrow_terminal_keeps_every_fact():
    text = " ".join(render(overwritten_mask().judged(), width=40).split())
    assert "b (trainable): PID 101, reserved 1, assigned 1, mask 0, NVML device 0, memory 500 MiB" in text


def test_users_text_stays_text():
    run = Run()
    nasty = "[bold]x[/]\x1b[2J\x07\r\u202e\ud800"
    run.trial(nasty, [0], role=nasty, first=reading(1, [0], mask=nasty), holder={"status": "failed", "error": nasty})
    text = render(run.judged(), width=200, evidence_path=Path("a\x1b]0;b"))
    assert "[bold]x[/]" in text
    assert text.replace("\n", "").isprintable()


def test_colour_changes_nothing_else():
    coloured = render(overwritten_mask().judged(), width=100, colour=True)
    assert coloured.startswith("\x1b[1;31mFAIL")
    assert re.sub(r"\x1b\[[\d;]*m", "", coloured) == render(overwritten_mask().judged(), width=100)
