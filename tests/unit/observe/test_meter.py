"""What the meter makes of NVML's figures, on a scripted card and a simulated clock."""

import random
import types

import pynvml
import pytest

from placement_checks.evidence.usage import Trace
from placement_checks.gpu import nvml
from placement_checks.observe import meter, procfs
from placement_checks.observe.traces import Traces

ONE, TWO, NAMELESS = "101/7", "102/7", "5000101/0"


class Card:
    """`play` takes a reading for each item: the card's figure, and the rows by id or NVML's code for an error."""

    def __init__(self, monkeypatch):
        monkeypatch.setattr(pynvml, "nvmlDeviceGetUtilizationRates", lambda _: self._rates())
        monkeypatch.setattr(pynvml, "nvmlDeviceGetProcessUtilization", lambda *_: self._samples())
        monkeypatch.setattr(procfs, "name", lambda pid: self.names.get(pid, "python"))
        self.now, self.traces, self.changes, self.names, self.is_stale = 0.0, Traces(), 0, {}, False
        self.meter = meter.Meter(nvml.Gpu("GPU-a", "card", None, 0, None), self.now)

    def play(self, *readings, listed=(ONE,), step=0.5, **options):
        ids = listed if isinstance(listed, dict) else {int(key.partition("/")[0]): key for key in listed}
        for self.percent, self.rows in readings:
            self.now += step
            for at, process, level in self.meter.read(ids, self.now, **options):
                self.traces.change(process, at, level)
                self.changes += 1
        return self

    def levels(self, process=ONE):
        return "".join(it.levels for key, it in self.traces.so_far(lambda _: self.now) if key == process)

    def runs(self, process=ONE):
        traces = (it for key, it in self.traces.so_far(lambda _: self.now) if key == process)
        return [run for it in traces for run in Trace(device="", start=it.start, levels=it.levels).runs()]

    def _rates(self):
        if self.percent is None:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        return types.SimpleNamespace(gpu=self.percent)

    def _samples(self):
        if isinstance(self.rows, int) or not self.rows:
            raise pynvml.NVMLError(self.rows or pynvml.NVML_ERROR_NOT_FOUND)
        stamp = 1 if self.is_stale else int(self.now * 1e6)
        others = {"timeStamp": stamp, "memUtil": 0, "encUtil": 0, "decUtil": 0}
        return [types.SimpleNamespace(pid=pid, smUtil=percent, **others) for pid, percent in self.rows.items()]


@pytest.fixture
def card(monkeypatch):
    return Card(monkeypatch)


BUSY, IDLE = (100, {101: 100}), (0, {})


def test_a_spell_of_work_is_dated_to_the_middles_of_its_first_and_last_readings(card):
    card.play(*[IDLE] * 4, (100, {101: 50}), *[BUSY] * 5, (0, {101: 50}), *[IDLE] * 5)
    assert card.levels() == "_5t6_5"
    assert card.levels(None) == "?16"


def test_one_idle_reading_is_a_pause_only_if_the_card_agrees(card):
    assert card.play(*[BUSY] * 4, (None, {}), *[BUSY] * 4).levels() == "t9"
    card.play(IDLE, *[BUSY] * 4)
    assert [end - start for start, end, level in card.runs() if level == 0] == [1]


def test_a_card_that_reads_zero_needs_no_proof(card):
    assert card.play(*[IDLE] * 4, listed=(ONE, TWO)).levels() == "_4"


@pytest.mark.parametrize("rows", [{}, pynvml.NVML_ERROR_NOT_SUPPORTED, {5_000_101: 80}, {101: 2**32 - 1}])
def test_a_busy_card_without_a_believable_row_leaves_the_process_unknown(card, rows):
    card.play(*[(80, rows)] * 6)
    assert (card.levels(), card.levels(None)) == ("?6", "p6")


def test_a_missing_row_is_not_idle_under_mig(card):
    assert card.play(*[(None, {})] * 6).levels() == card.levels(None) == "?6"


def test_a_missing_row_is_idle_once_another_process_has_had_one(card):
    card.play(*[BUSY] * 4, *[(None, {})] * 4, listed=(ONE, TWO))
    assert card.levels(TWO) == "_8"


def test_work_that_the_rows_miss_is_the_only_processs_or_else_unknown(card):
    assert card.play(BUSY, *[(100, {})] * 7).levels() == "t8"
    assert card.play(*[(100, {})] * 4, listed=(ONE, TWO)).levels() == "t8?4"


def test_the_work_of_a_process_that_is_not_listed_is_not_the_only_listed_ones(card):
    assert card.play(BUSY, *[(100, {999: 100})] * 7).levels() == "t_7"


@pytest.mark.parametrize("is_named", [True, False])
def test_under_mps_no_client_has_a_level_of_its_own(card, is_named):
    card.names = {101: "nvidia-cuda-mps-server"} if is_named else {}
    card.play(*[BUSY] * 4, listed=(ONE, TWO), has_mps_clients=not is_named)
    assert (card.levels(TWO), card.levels(None)) == ("?4", "t4")


@pytest.mark.parametrize("listed", [(NAMELESS,), ()])
def test_with_foreign_pids_or_none_the_card_has_the_figure(card, listed):
    card.play(*[(60, {5_000_101: 60})] * 4, listed=listed)
    assert (card.levels(NAMELESS), card.levels(None)) == ("", "l4")


@pytest.mark.parametrize("row", [101, 555])
def test_a_process_that_is_listed_by_a_thread_is_found_under_either_id(card, row):
    assert card.play(*[(100, {row: 100})] * 4, listed={555: ONE}).levels() == "t4"


def test_a_sample_that_is_given_again_is_no_new_work(card):
    card.is_stale = True
    assert card.play(BUSY, *[(0, {101: 100})] * 7).levels() == "t_7"


def test_a_driver_that_samples_once_a_second_shows_steady_work(card):
    card.play(*[(None, {101: 100}), (None, {})] * 10)
    assert [level > 0 for _, _, level in card.runs()] == [True]


def test_a_process_that_loses_a_few_samples_to_its_neighbours_is_still_busy(card):
    turn = [(100, {101: 100}), *[(100, {102: 50, 103: 50})] * 3]
    assert all(level > 0 for _, _, level in card.play(*turn * 5, listed=(ONE, TWO, "103/7")).runs())


def test_two_processes_keep_their_levels_on_a_driver_that_samples_once_a_second(card):
    card.play(*[BUSY, (100, {})] * 10, listed=(ONE, TWO))
    assert ([level > 0 for _, _, level in card.runs()], card.levels(TWO)) == ([True], "_20")


@pytest.mark.parametrize("seed", range(5))
def test_light_sharers_are_seldom_called_idle_where_each_sample_names_one_process(card, seed):
    dice, pids = random.Random(seed), [101, 102, 103, 104]
    for _ in range(600):
        samples = [dice.choice([*pids, None]) for _ in range(3)]
        card.play((80, {pid: 33 * samples.count(pid) for pid in samples if pid}), listed=[f"{pid}/7" for pid in pids])
    runs = [run for pid in pids for run in card.runs(f"{pid}/7")]
    assert sum(end - start for start, end, level in runs if level == 0) < 0.08 * len(pids) * card.now


def test_a_pause_beside_a_busy_neighbour_is_idle_from_its_start_once_it_is_too_long_for_chance(card):
    both, other = (100, {101: 20, 102: 80}), (80, {102: 80})
    assert card.play(*[both] * 11, *[other] * 4, listed=(ONE, TWO)).levels() == "d11?4"
    assert card.play(*[other] * 4, listed=(ONE, TWO)).levels() == "d11_8"


def test_a_reading_after_a_stall_says_nothing_of_it(card):
    assert card.play(BUSY, BUSY).play(BUSY, step=10).play(BUSY, BUSY).levels() == "T?20T"


def test_a_trace_ends_when_its_process_leaves(card):
    assert card.play(*[BUSY] * 4).play(*[IDLE] * 9, listed=()).levels() == "t5"


def test_jitter_is_no_change_and_a_new_level_is(card):
    dice = random.Random(1)
    for low, high in ((80, 100), (20, 40)):
        card.play(*((percent := dice.randint(low, high), {101: percent}) for _ in range(2000)))
    assert card.changes < 8
    assert [level for start, end, level in card.runs() if end - start > 100] == pytest.approx([90, 30], abs=10)


def test_a_small_lasting_difference_corrects_the_level(card):
    card.play(*[(40, {101: 40})] * 11, *[(50, {101: 50})] * 200)
    assert card.levels() == "j211"


@pytest.mark.parametrize("seed", range(5))
def test_busy_time_and_its_level_are_right_over_many_short_spells(card, seed):
    dice, spells, at = random.Random(seed), [], 0.0
    for _ in range(400):
        at += dice.uniform(1.2, 5)
        spells.append((at, at := at + dice.uniform(1, 5)))
    while card.now < at + 3:
        step = dice.uniform(0.5, 0.6)
        share = sum(max(min(end, card.now + step) - max(start, card.now), 0) for start, end in spells) / step
        card.play((0, {101: max(round(60 * share), 1)} if share else {}), step=step)
    busy = [(end - start, level) for start, end, level in card.runs() if level > 0]
    truth = sum(end - start for start, end in spells)
    assert sum(seconds for seconds, _ in busy) == pytest.approx(truth, rel=0.03)
    assert sum(seconds * level for seconds, level in busy) == pytest.approx(60 * truth, rel=0.05)
    assert len(card.levels()) < 8 * len(spells)
