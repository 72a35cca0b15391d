import pytest

from tests.unit.records import Run, attempt, reading, two_trials


def test_code_that_picks_its_own_card_under_a_wide_mask_passes():
    run = Run()
    for index, name in enumerate("ab"):
        run.trial(name, [index], first=reading(1, [0, 1], mask=None), ray_sets_mask=False)
    assert run.judged().verdict == "pass"


def test_a_second_context_on_a_free_card_fails():
    run = Run()
    run.trial("a", [0], uses=[0, 1])
    assert run.check("uses_assigned_device").message == "a (trainable, PID 100) was assigned GPU 0, but used GPU 1."


def test_use_after_the_attempt_is_still_held_to_the_assignment():
    run = Run()
    work = run.work([0], end=12)
    run.holder("a", attempt(work, end=9))
    run.use(work, 1, 10, 11)
    assert run.verdict("uses_assigned_device") == "fail"


def test_a_context_first_seen_by_the_closing_reading_is_use():
    run = Run()
    run.use(run.trial("a", [0], uses=[]), 0, 9, 10)
    assert run.judged().verdict == "pass"


@pytest.mark.parametrize(("uses", "cause"), [([], "never_used"), ([0], "partly_used")])
def test_reserved_gpus_left_idle(uses, cause):
    run = Run()
    run.trial("a", [0, 1], uses=uses)
    assert run.causes() == {cause}


def test_two_reserved_and_one_assigned():
    run = Run()
    run.trial("a", [0], reserved=2, slots=(0, 1), runtime_env_mask="0")
    assert run.verdict("reserved_gpus_used") == "fail"
    assert run.causes() == {"mask_in_runtime_env"}


def test_gpus_hidden_by_the_code():
    run = Run()
    run.read(run.trial("a", [0], uses=[]), reading(2, []))
    assert run.causes() == {"mask_overwritten"}


@pytest.mark.parametrize(
    ("shares", "causes"),
    [([0.5, 0.5], set()), ([0.1] * 10, set()), ([0.5, 1], {"empty_bundle"}), ([0.4] * 3, {"empty_bundle"})],
)
def test_how_many_devices_bundles_need(shares, causes):
    run = Run()
    run.trial("a", [0], reserved=shares[0], holder={"bundles": tuple({"GPU": share} for share in shares)})
    assert run.causes() == causes


def test_fractions_above_a_half_need_a_card_each():
    run = Run(3)
    trial = run.trial("a", [0], reserved=0.6, holder={"bundles": ({"GPU": 0.6},) * 3})
    run.child(trial, [1], reserved=0.6)
    assert run.causes() == {"empty_bundle"}


@pytest.mark.parametrize(("progressed", "verdict"), [(False, "pass"), (True, "fail")])
def test_a_resume_without_progress_need_not_use_its_gpu(progressed, verdict):
    run = Run()
    first, second = run.work([0]), run.work([1], uses=[], start=10, end=11)
    run.holder("a", attempt(first, ending="paused"), attempt(second, progressed=progressed))
    assert run.verdict("reserved_gpus_used") == verdict


@pytest.mark.parametrize(("uses", "verdict"), [([], "inconclusive"), ([0], "pass")])
def test_a_trial_cut_off_in_its_first_step_is_neither_blamed_nor_cleared_for_an_idle_gpu(uses, verdict):
    run = Run()
    run.holder("a", attempt(run.work([0], uses=uses), progressed=False))
    assert run.verdict("reserved_gpus_used") == verdict


def test_a_failed_holder_is_not_blamed_for_an_idle_gpu():
    run = Run()
    run.trial("a", [0], uses=[], holder={"status": "failed"})
    assert run.verdict("reserved_gpus_used") == "not_applicable"


@pytest.mark.parametrize(
    ("ray", "advice"), [("2.61.0", "only if"), ("2.56.0rc1", "only if"), ("2.55.1", "by default"), ("", "Since Ray")]
)
def test_a_worker_without_a_reservation_gets_the_remedy_for_its_ray(ray, advice):
    run = Run()
    run.child(run.trial("a", [0]), uses=[0])
    (finding,) = run.check("no_unreserved_use", ray=ray).findings
    assert "env runner" in finding.message
    assert advice in finding.remedy
    assert "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO=1" in finding.remedy
    assert run.causes() == {"zero_gpu_worker_sees_all"}


def test_the_driver_and_its_children_reserve_nothing():
    run = two_trials()
    run.subprocess(run.driver(uses=[0]), uses=[1])
    assert len(run.check("no_unreserved_use").findings) == 2
    assert run.causes() == {"driver_uses_gpu"}


def test_a_process_of_the_run_that_ran_nothing():
    run = two_trials()
    run.use(run.process("ray::IDLE"), 0)
    assert run.causes() == {"use_outside_work"}


def test_an_idle_worker_is_not_unreserved_use():
    run = Run()
    run.use(run.child(run.trial("a"), [0], kind="task", uses=[], end=3), 0, 2, 12)
    assert run.judged().verdict == "pass"
