"""What the sampler makes of a graphics list that fails, or is slow to read."""

import types

import pynvml
import pytest

from placement_checks.gpu import nvml
from placement_checks.observe.journal.events import Readable, RowGone, RowListed, Unreadable, Utilised
from placement_checks.observe.journal.journal import Journal
from placement_checks.observe.sampler import sampler

DISPLAY, TRAINER = 5_000_001, 5_000_002


@pytest.fixture
def card(tmp_path, monkeypatch):
    """Its lists hold PIDs, or NVML's code for an error. Reading the graphics list takes 10 ms."""
    card = types.SimpleNamespace(Compute=[], MPSCompute=[], Graphics=[DISPLAY], clock=1.0, reads=0)

    def query(kind):
        def listed(_handle):
            if kind == "Graphics":
                card.clock, card.reads = card.clock + 0.01, card.reads + 1
            if isinstance(rows := getattr(card, kind), int):
                raise pynvml.NVMLError(rows)
            return [types.SimpleNamespace(pid=pid, usedGpuMemory=1) for pid in rows]

        return listed

    for kind in ("Compute", "MPSCompute", "Graphics"):
        monkeypatch.setattr(pynvml, f"nvmlDeviceGet{kind}RunningProcesses_v3", query(kind))
    monkeypatch.setattr(sampler, "now", lambda: card.clock)
    journal = Journal(tmp_path)
    journal.create()
    running = sampler.Sampler(str(tmp_path), [nvml.Gpu("GPU-a", "card", None, 0, None)])

    def sample(**options):
        card.clock += sampler.INTERVAL
        running.sample(**options)
        return [type(event) for event in journal.stream() if hasattr(event, "device") and type(event) is not Utilised]

    card.sample = sample
    return card


def test_a_failed_graphics_query_is_not_an_idle_card(card):
    assert card.sample() == [RowListed]
    card.Graphics, card.Compute = pynvml.NVML_ERROR_UNKNOWN, [TRAINER]
    assert card.sample(is_asked_for=True) == [RowListed, Unreadable]
    card.Graphics = []
    assert card.sample() == [RowGone, Readable]


def test_a_driver_without_a_graphics_list_leaves_no_gap(card):
    card.Graphics, card.Compute = pynvml.NVML_ERROR_NOT_SUPPORTED, [TRAINER]
    assert card.sample() == [RowListed]


def test_a_slow_graphics_list_is_read_less_often_but_always_on_request(card):
    for _ in range(8):
        card.sample()
    assert card.reads == 4
    for _ in range(8):
        card.sample(is_asked_for=True)
    assert card.reads == 12


def test_a_process_in_both_lists_has_one_row_and_leaves_both_at_once(card):
    card.Graphics = card.Compute = [TRAINER]
    assert card.sample() == [RowListed]
    card.Graphics = card.Compute = []
    assert card.sample() == [RowGone]
