import pytest

from placement_checks import statuses
from placement_checks.checks.findings import MOST_FINDINGS
from placement_checks.evidence.model import Outcome
from placement_checks.scenario.sections.expectations import DEFAULT_CHECKS
from tests.unit.records import Run, attempt, overwritten_mask, two_trials


def summary(result):
    return result.verdict, result.exit_status, result.reproduced


def test_a_healthy_run_passes_every_default_check():
    run = two_trials()
    run.group("pool", 1)
    run.actor("member", [0], group="pool", bundle=0, start=11, end=19)
    result = run.judged()
    assert summary(result) == ("pass", 0, None)
    assert [(check.name, check.verdict) for check in result.checks] == [(name, "pass") for name in DEFAULT_CHECKS]


def test_a_failure_outranks_a_doubt():
    run = overwritten_mask()
    run.gap()
    assert summary(run.judged()) == ("fail", 1, None)


@pytest.mark.parametrize("name", DEFAULT_CHECKS)
def test_a_default_check_without_a_subject_is_inconclusive_when_named(name):
    assert Run().verdict(name, "refused") == "not_applicable"
    assert Run(**{name: True}).verdict(name, "refused") == "inconclusive"


def test_a_check_that_is_off_is_listed_and_not_run():
    run = overwritten_mask(distinct_devices=False, uses_assigned_device=False, max_memory=False)
    assert (run.verdict("distinct_devices"), run.verdict("max_memory")) == ("not_applicable", "not_applicable")
    assert run.judged().verdict == "pass"


@pytest.mark.parametrize(
    "expect", [{"distinct_device": True}, {"max_memory": "1GiB"}, {"together": True}, {"on_device": {"a": 1}}], ids=str
)
def test_an_expectation_that_is_not_understood_never_passes(expect):
    assert summary(two_trials(**expect).judged()) == ("inconclusive", 3, None)


@pytest.mark.parametrize(
    ("expect", "verdict"),
    [({}, "inconclusive"), ({"concurrent_trials": 1}, "inconclusive"), ({"no_unreserved_use": True}, "pass")],
)
def test_a_run_without_gpus_passes_only_if_that_was_the_claim(expect, verdict):
    run = Run(**expect)
    run.trial("a")
    assert run.judged().verdict == verdict


def test_a_timeout_never_passes_whatever_is_turned_off():
    assert two_trials(completed=False, released=False).judged("timeout").verdict == "inconclusive"


def test_no_holder_never_passes_whatever_is_turned_off():
    run = Run(scheduled=False)
    run.work([0])
    assert run.judged().verdict == "inconclusive"


@pytest.mark.parametrize(("kind", "status"), [("bad_scenario", 2), ("interrupted", 4), ("broken", 4)])
def test_after_an_error_nothing_passes_and_nothing_is_reproduced(kind, status):
    run = overwritten_mask()
    run.holder("waiting", status="pending")
    result = run.judged(Outcome(kind=kind, message="It broke."), reproduces=["distinct_devices"])
    assert (*summary(result), result.message) == ("error", status, False, "It broke.")
    others = {check.name: check.verdict for check in result.checks if check.verdict != "error"}
    assert others == {"distinct_devices": "fail", "uses_assigned_device": "fail"}


def test_reproduced():
    assert summary(overwritten_mask().judged(reproduces=["distinct_devices"])) == ("fail", 0, True)


@pytest.mark.parametrize("run", [two_trials(), overwritten_mask(), Run()], ids=["pass", "fail", "inconclusive"])
def test_not_reproduced(run):
    result = run.judged(reproduces=["distinct_devices", "released"])
    assert summary(result) == ("fail", 1, False)
    assert "released (" in result.message


@pytest.mark.parametrize(
    ("given", "worst"), [([0, 0], 0), ([0, 3], 3), ([3, 1], 1), ([1, 2], 2), ([4, 2, 1], 4), ([], 3)]
)
def test_the_worst_exit_status(given, worst):
    assert statuses.worst(given) == worst


def test_findings_are_capped_and_counted():
    run = Run(50)
    for index in range(50):
        run.trial(f"t{index}", [index], uses=[])
    check = run.check("reserved_gpus_used")
    assert (len(check.findings), check.omitted) == (MOST_FINDINGS, 50 - MOST_FINDINGS)
    assert check.message.endswith("(and 49 more)")


def still_running(run):
    run.holder("waiting", status="pending")
    run.holder("busy", attempt(work := run.work([2], uses=[], start=10, end=30), ending="unfinished"), status="running")
    run.use(work, 2, 11, 30, still_open=True)
    return run.judged("ongoing")


def test_the_evidence_so_far_never_passes_and_blames_nothing_that_may_yet_happen():
    result = still_running(two_trials(cards=3, completed=False, scheduled=False, released=False))
    assert (*summary(result), "still running" in result.message) == ("inconclusive", 3, None, True)
    assert still_running(two_trials(cards=3, concurrent_trials=5)).failed == []


def test_the_evidence_so_far_fails_for_what_is_certain():
    run = overwritten_mask(cards=3)
    run.trial("idle", [2], uses=[])
    failed = [check.name for check in still_running(run).failed]
    assert failed == ["distinct_devices", "uses_assigned_device", "reserved_gpus_used"]


def test_a_fault_in_the_advice_leaves_the_verdict(monkeypatch):
    monkeypatch.setattr("placement_checks.checks.judge.advise", lambda _: [][0])
    result = overwritten_mask().judged()
    assert (result.verdict, result.advice) == ("fail", ())
    assert "no advice, after a" in result.notes[0]
