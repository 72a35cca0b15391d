import pytest

from tests.unit.records import Run, attempt


@pytest.mark.parametrize(
    ("until", "still_open", "verdict"),
    [(19, False, "pass"), (19.1, False, "fail"), (19.1, True, "fail"), (15, True, "inconclusive")],
)
def test_the_grace(until, still_open, verdict):
    run = Run()
    run.use(run.trial("a", [0], uses=[]), 0, 2, until, still_open=still_open)
    assert run.verdict("released") == verdict


@pytest.mark.parametrize(("kind", "cause"), [("task", "idle_worker"), ("actor", "lingering_actor")])
def test_workers_that_linger(kind, cause):
    run = Run()
    run.use(run.child(run.trial("a"), [0], uses=[], kind=kind), 0, 2, 25)
    assert run.causes() == {cause}


@pytest.mark.parametrize("start", [3, 12])
def test_a_daemon_whenever_it_was_first_seen(start):
    run = Run()
    run.subprocess(run.trial("a", [0]), uses=[0], start=start, end=30)
    assert run.causes() == {"detached_child"}
    assert run.check("released").findings[0].holders == ("a",)


@pytest.mark.parametrize(("kept_until", "verdict"), [(20, "pass"), (12, "fail")])
def test_a_process_kept_for_reuse_is_exempt_until_it_is_dropped(kept_until, verdict):
    run = Run()
    work = run.work([0], end=29)
    run.use(work, 0, 2, 4)
    run.holder("a", attempt(work, end=9, kept_until=kept_until))
    assert run.verdict("released") == verdict


@pytest.mark.parametrize(("next_start", "verdict"), [(15, "pass"), (21, "fail")])
def test_other_work_within_the_grace_excuses_a_context(next_start, verdict):
    run = Run()
    task = run.child(run.trial("a"), [0], kind="task", uses=[])
    later = run.trial("b", start=next_start, end=28)
    run.child(later, [0], kind="task", uses=[], process=task.process, start=next_start, end=28)
    run.use(task, 0, 2, 29)
    assert run.verdict("released") == verdict


def test_an_idle_worker_may_keep_its_context_while_its_trial_runs():
    run = Run()
    run.use(run.child(run.trial("a", end=28), [0], kind="task", uses=[], end=3), 0, 2, 29)
    assert run.verdict("released") == "pass"


def test_a_gap_in_the_grace_could_hide_a_leftover():
    run = Run()
    run.trial("a", [0])
    run.gap(10, 25)
    assert (run.verdict("released"), run.verdict("uses_assigned_device")) == ("inconclusive", "pass")


def test_a_timeout_leaves_it_open():
    run = Run()
    run.trial("a", [0])
    assert run.verdict("released", "timeout") == "inconclusive"


@pytest.mark.parametrize(
    ("exit_began", "until", "still_open", "causes"),
    [
        (9, 29, False, set()),
        (9, 29, True, {"ended_too_soon"}),
        (9, 70, True, {"stuck_exit"}),
        (25, 29, False, {"idle_worker"}),
    ],
)
def test_a_slow_exit_is_not_a_leak(exit_began, until, still_open, causes):
    run = Run()
    task = run.actor("task", [0], kind="task", uses=[])
    run.exits(task, exit_began)
    run.use(task, 0, 2, until, still_open=still_open)
    assert {finding.cause for finding in run.check("released").findings} == causes


def test_a_daemon_on_the_wrong_card_is_a_leak_too():
    run = Run(uses_assigned_device=False)
    run.subprocess(run.trial("a", [0]), uses=[1], end=30)
    assert run.causes() == {"detached_child"}
