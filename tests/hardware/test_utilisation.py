"""How the driver reports utilisation. All answers are recorded, and those that the account relies on are tested."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from placement_checks.gpu import inventory
from placement_checks.gpu.masks import MASK, ORDER

pytestmark = [pytest.mark.hardware, pytest.mark.torch]

QUESTIONS = Path(__file__).with_name("utilisation_questions.py")


@pytest.fixture(scope="module")
def answers():
    machine = inventory.take(os.environ)
    uuid = machine.within(os.environ.get(MASK), os.environ.get(ORDER))[0]
    return json.loads(subprocess.check_output([sys.executable, QUESTIONS], env=os.environ | {MASK: uuid}, timeout=200))


@pytest.fixture
def by_process(answers):
    if refusal := answers["refusals"].get("processes"):
        pytest.skip(f"the driver gives no utilisation by process: {refusal}")
    return answers


def test_the_cards_figure_follows_its_work(answers, record_property):
    for question, answer in answers.items():
        record_property(question, answer)
    if refusal := answers["refusals"].get("card"):
        pytest.skip(f"the driver gives no utilisation of the card: {refusal}")
    assert 50 < answers["card's percent"] <= 100
    assert answers["seconds of lag"]["card"] < 2


def test_a_busy_process_has_one_row_under_its_own_pid(by_process):
    [row] = by_process["rows over several seconds"]
    assert row["is this process"]
    assert 50 < row["%"] <= 100


def test_timestamps_are_microseconds_of_the_wall_clock(by_process):
    assert -1 < by_process["seconds that a timestamp is behind the wall clock"]["over the whole buffer"] < 60


def test_each_half_second_of_steady_work_shows(by_process):
    assert all(by_process["process's percents, each half second"])


def test_a_process_is_idle_soon_after_its_work_stops(by_process):
    assert by_process["seconds of lag"]["processes"] < 1
    assert not any(by_process["percents of an idle context"])


def test_a_burst_of_a_tenth_of_a_second_shows(by_process):
    assert all(burst["process"] for burst in by_process["bursts"]["100 ms"])
