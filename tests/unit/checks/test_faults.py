"""How findings are grouped into faults, and what `reproduces` and the reports make of that."""

import random
from dataclasses import replace

import pytest

from placement_checks.checks.faults import signs_of
from placement_checks.checks.judge import judge
from placement_checks.evidence.model import Ask, Outcome
from placement_checks.report import terminal
from placement_checks.report.html.blame import Blame
from placement_checks.report.json_report import as_json
from tests.unit.records import Run, overwritten_mask, reading

STARVED = {"status": "failed", "error": "torch.OutOfMemoryError: CUDA out of memory"}
SCRIPT_FAILED = Outcome(kind="finished", message="The script exited with 1.", script_status=1)


def shapes(result):
    return [(fault.root.cause, [sign.finding.cause for sign in fault.consequences]) for fault in result.faults]


def starved_by_a_stray(victims_card=0):
    run = Run(cards=3)
    run.trial("victim", [victims_card], holder=STARVED)
    run.read(run.trial("stray", [1], uses=[0]), reading(1.5, [0]))
    return run


def test_one_mistake_that_fails_two_checks_is_one_fault():
    [fault] = overwritten_mask().judged().faults
    assert (fault.root.cause, fault.checks) == ("mask_overwritten", ("distinct_devices", "uses_assigned_device"))


def test_what_followed_stands_under_its_root():
    result = starved_by_a_stray().judged(SCRIPT_FAILED)
    assert shapes(result) == [("mask_overwritten", ["out_of_memory", "script_failed"])]
    text = terminal.render(result, width=120)
    assert text.count("Likely cause") == 1
    assert "It led to: out_of_memory (completed)" in text
    assert [cause.is_consequence for cause in Blame(result).causes] == [False, True, True]
    assert [sign["cause"] for sign in as_json(result, None)["faults"][0]["consequences"]] == shapes(result)[0][1]


def test_memory_that_ran_out_on_another_card_is_another_fault():
    assert shapes(starved_by_a_stray(victims_card=2).judged()) == [("mask_overwritten", []), ("out_of_memory", [])]


def test_memory_that_ran_out_long_after_the_stray_had_left_is_another_fault():
    run = Run()
    run.read(run.trial("stray", [1], uses=[0], end=5), reading(1.2, [0]))
    run.trial("later", [0], start=20, end=25, holder=STARVED)
    assert shapes(run.judged()) == [("mask_overwritten", []), ("out_of_memory", [])]


def test_a_script_that_fails_by_itself_is_another_fault():
    assert shapes(overwritten_mask().judged(SCRIPT_FAILED)) == [("mask_overwritten", []), ("script_failed", [])]


def test_use_without_a_reservation_follows_from_a_request_that_was_ignored():
    run = Run()
    run.trial("a", [], uses=[0], holder={"asks": (Ask(key="num_gpus", gpus=1, fate="ignored"),)})
    assert shapes(run.judged()) == [("ignored_key", ["zero_gpu_worker_sees_all"])]


def test_an_empty_bundle_follows_from_a_worker_in_it_that_did_not_ask():
    run = Run()
    run.group("g", 1)
    run.actor("a", [], uses=[0], group="g")
    assert shapes(run.judged()) == [("zero_gpu_worker_sees_all", ["empty_bundle"])]


@pytest.mark.parametrize("listed", ["distinct_devices", "uses_assigned_device", "completed"])
def test_reproduces_covers_the_declared_fault_and_what_follows_from_it(listed):
    result = starved_by_a_stray().judged(SCRIPT_FAILED, reproduces=[listed])
    assert (result.reproduced, result.exit_status) == (True, 0)


def test_reproduces_covers_no_other_fault():
    run = overwritten_mask()
    run.actor("known", [], uses=[1])
    result = run.judged(reproduces=["no_unreserved_use"])
    assert (result.verdict, result.reproduced, result.exit_status) == ("fail", False, 1)
    assert "distinct_devices and uses_assigned_device failed" in result.message
    assert judge(replace(run.evidence(reproduces=["no_unreserved_use"]), first_format=2)).reproduced


def test_a_new_fault_is_not_covered_for_failing_the_listed_check_too():
    run = starved_by_a_stray()
    run.trial("known", [2], holder={"status": "failed", "error": "ValueError: known"})
    assert run.judged(reproduces=["completed"]).reproduced is False


def test_a_new_fault_cannot_hide_among_the_findings_that_are_not_shown():
    run = Run(cards=60)
    for pair in range(25):
        run.trial(f"a{pair}", [2 * pair])
        run.read(run.trial(f"b{pair}", [2 * pair + 1], uses=[2 * pair]), reading(1.5, [2 * pair]))
    assert run.judged(reproduces=["distinct_devices"]).reproduced
    run.trial("new", [58], uses=[59], ray_sets_mask=False, first=reading(1, range(60), mask=None))
    assert run.judged(reproduces=["distinct_devices"]).reproduced is False


@pytest.mark.parametrize("seed", range(40))
def test_every_finding_of_a_failed_check_is_in_just_one_fault(seed):
    chance, run = random.Random(seed), Run(cards=3, memory_within_share=True, concurrent_trials=9)
    for number in range(chance.randint(2, 6)):
        on, uses = (chance.sample(range(3), chance.randint(0, 2)) for _ in range(2))
        run.trial(f"t{number}", on, uses=uses, holder=chance.choice([{}, {}, STARVED, {"status": "running"}]))
    result = run.judged(chance.choice(["finished", "timeout", SCRIPT_FAILED]))
    grouped = [sign for fault in result.faults for sign in fault.signs + fault.consequences]
    assert sorted(id(sign.finding) for sign in grouped) == sorted(id(sign.finding) for sign in signs_of(result.failed))
