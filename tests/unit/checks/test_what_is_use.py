"""Empty contexts, cards that are not Ray's, rows that outlive their process, and other jobs' workers."""

from dataclasses import replace

import pytest

from placement_checks.checks.judge import judge
from placement_checks.evidence.model import Call, Site
from tests.unit.records import Run, attempt, gpu, gpus, reading, two_trials


def check_of(evidence, name):
    return next(check for check in judge(evidence).checks if check.name == name)


def with_a_context(contents, reserved=(0,)):
    run = Run()
    work = run.actor("rank", reserved, uses=[])
    run.use(work, 0, contents=contents)
    opening = Call(at=2, act="context", site=Site(path="train.py", line=7), devices=gpus([0]))
    run.processes[work.process] = replace(run.processes[work.process], calls=(opening,))
    return run


@pytest.mark.parametrize(
    ("contents", "verdict"), [("something", "pass"), ("nothing", "fail"), ("unknown", "inconclusive")]
)
def test_a_context_is_use_only_with_something_in_it(contents, verdict):
    run = with_a_context(contents)
    assert run.verdict("reserved_gpus_used") == run.judged().verdict == verdict


def test_an_empty_context_is_explained_with_the_line_that_opened_it():
    [found] = with_a_context("nothing").check("reserved_gpus_used").findings
    assert found.cause == "never_used"
    assert "Its context on GPU 0 stayed empty" in found.message
    assert [(line.line, line.act) for line in found.lines] == [(7, "context")]
    assert found.places


def test_an_empty_context_without_a_reservation_still_takes_memory_and_says_why():
    [found] = with_a_context("nothing", reserved=()).check("no_unreserved_use").findings
    assert any("optimiser's step" in detail for detail in found.details)


def test_empty_contexts_do_not_prove_that_trials_were_apart():
    run = two_trials()
    run.contexts = [replace(context, contents="nothing") for context in run.contexts]
    assert run.verdict("distinct_devices") == "inconclusive"


def test_a_context_that_a_later_trial_fills_does_not_speak_for_the_first():
    run = Run()
    work = run.work([0], uses=[])
    run.holder("idle", attempt(work, 1, 5))
    run.holder("busy", attempt(work, 5, 9))
    run.use(work, 0, allocations=(6,), empty_until=5.01)
    assert [found.holders for found in run.check("reserved_gpus_used").findings] == [("idle",)]


def on_the_third_card(**fields):
    run = Run(cards=3)
    run.actor("good", [0])
    run.actor("stray", [2], slots=(1,), runtime_env_mask="2", first=reading(1, [2]), **fields)
    return run.evidence()


@pytest.mark.parametrize("shows", [("masks", "whole_run", "endings"), ()])
def test_a_card_that_ray_does_not_have_cannot_be_assigned(shows):
    evidence = replace(on_the_third_card(), nodes={"node": gpus([0, 1])}, shows=shows)
    [found] = check_of(evidence, "uses_assigned_device").findings
    assert found.cause == "mask_in_runtime_env"
    assert "was assigned GPU 1, but used GPU 2" in found.message


def test_the_same_card_is_fine_where_ray_has_it():
    assert judge(replace(on_the_third_card(), nodes={"node": gpus([0, 2])})).verdict == "pass"


def dead_but_listed(until, has_fork=True):
    run = Run()
    work = run.actor("trainer", [0], uses=[])
    run.use(work, 0, end=until)
    forks = (run.process("loader"),) if has_fork else ()
    run.processes[work.process] = replace(run.processes[work.process], exit_began=8.9, gone=9, kept_by=forks)
    return run


def test_a_row_that_outlives_its_process_names_the_fork_that_keeps_it():
    [found] = dead_but_listed(until=25).check("released").findings
    assert found.cause == "fork_keeps_card"
    assert "PID 101 (loader)" in found.message


def test_such_a_row_fails_even_if_no_fork_is_known():
    assert dead_but_listed(until=25, has_fork=False).causes() == {"fork_keeps_card"}


def test_a_row_that_goes_soon_after_its_process_is_no_fault():
    assert dead_but_listed(until=11).judged().verdict == "pass"


@pytest.mark.parametrize(
    ("card", "share", "span", "verdict"),
    [
        (0, 1, (6, 7), "fail"),
        (0, 1, (0, 30), "fail"),
        (0, 1, (0, 20), "fail"),
        (0, 1, (0, 6), "pass"),
        (0, 1, (26, 30), "pass"),
        (0, 0.5, (0, 30), "pass"),
        (1, 1, (0, 30), "pass"),
    ],
    ids=["comes and goes", "throughout", "stays", "was leaving", "comes next", "a fraction", "another card"],
)
def test_another_jobs_worker_on_a_card_that_is_reserved_whole(card, share, span, verdict):
    run = Run()
    run.actor("ours", [0], start=5, end=25, reserved=share)
    run.use(run.process("ray::Theirs", origin="other_job"), card, *span)
    assert run.judged().verdict == verdict
    assert run.causes() == ({"other_job_on_card"} if verdict == "fail" else set())
    assert judge(replace(run.evidence(), first_format=2)).verdict == "pass"


def test_a_row_that_names_no_process_is_a_doubt_and_hides_no_collision():
    run = two_trials()
    run.gap(index=1, kind="unnamed_row")
    assert run.judged().verdict == "inconclusive"
    run.contexts[1] = replace(run.contexts[1], device=gpu(0))
    assert run.verdict("distinct_devices") == "fail"


@pytest.mark.parametrize("name", ["completed", "request_honoured", "scheduled", "reserved_gpus_used"])
def test_a_check_does_not_pass_on_evidence_that_cannot_show_what_it_needs(name):
    named = two_trials(**{name: True}).evidence()
    assert check_of(named, name).verdict == "pass"
    assert check_of(replace(two_trials().evidence(), shows=()), name).verdict == "not_applicable"
    check = check_of(replace(named, shows=()), name)
    assert (check.verdict, [found.cause for found in check.findings]) == ("inconclusive", ["cannot_be_shown"])


def test_a_failure_that_was_seen_stands_whatever_else_the_evidence_lacks():
    run = Run(completed=True)
    run.trial("a", [0], holder={"status": "failed", "error": "ValueError: no"})
    assert check_of(replace(run.evidence(), shows=()), "completed").verdict == "fail"
