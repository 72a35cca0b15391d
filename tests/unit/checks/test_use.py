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
    ("shares", "verdict"), [([0.5, 0.5], "pass"), ([0.1] * 10, "pass"), ([0.5, 1], "fail"), ([0.4] * 3, "fail")]
)
def test_how_many_devices_bundles_need(shares, verdict):
    run = Run()
    trial = run.trial("a", [0], reserved=shares[0], holder={"bundles": tuple({"GPU": share} for share in shares)})
    for share in shares[1:]:
        run.child(trial, [0], reserved=share)
    assert run.verdict("reserved_gpus_used") == verdict


@pytest.mark.parametrize("shares", [[0.5, 0.5], [0.1] * 10, [0.5, 1], [0.4] * 3], ids=str)
def test_a_trials_bundle_without_a_worker_fails_even_on_a_card_that_it_uses(shares):
    run = Run()
    run.trial("a", [0], reserved=shares[0], holder={"bundles": tuple({"GPU": share} for share in shares)})
    assert run.causes() == {"empty_bundle"}


def test_a_worker_outside_the_trials_group_does_not_fill_its_bundle():
    run = Run()
    trial = run.trial("a", group="own", holder={"bundles": ({"CPU": 1}, {"GPU": 1})})
    run.child(trial, [1], group="another")
    assert run.check("reserved_gpus_used").message == "a left the bundle with a GPU without a worker."


@pytest.mark.parametrize(
    ("shares", "workers", "verdict"),
    [
        ((1, 1), [(0, 0), (1, 1)], "pass"),
        ((1, 1), [(0, None), (1, None)], "pass"),
        ((1, 1), [(0, 0)], "fail"),
        ((1, 1), [], "fail"),
        ((1, 1), [(0, None), (0, None)], "fail"),
        ((0.5, 0.5), [(0, 0), (0, 0)], "fail"),
        ((2,), [(0, 0)], "fail"),
    ],
    ids=str,
)
def test_every_bundle_of_a_placement_group_needs_a_worker(shares, workers, verdict):
    run = Run(3)
    run.actor("other", [2])
    run.group("pool", *shares)
    for number, (index, bundle) in enumerate(workers):
        run.actor(f"rank-{number}", [index], reserved=0.25, group="pool", bundle=bundle)
    assert (run.judged().verdict, run.causes()) == (verdict, {"empty_bundle"} if verdict == "fail" else set())


def test_a_group_whose_work_was_withdrawn_is_neither_blamed_nor_cleared():
    run = two_trials()
    run.group("pool", 1, awaited=True)
    assert run.judged().verdict == "inconclusive"


def test_a_group_whose_maker_was_cut_off_is_neither_blamed_nor_cleared():
    run = Run()
    run.holder("a", attempt(trainable := run.work([0]), progressed=False))
    run.group("pool", 1, maker=trainable.id, start=2)
    assert run.verdict("reserved_gpus_used") == "inconclusive"


@pytest.mark.parametrize(
    ("signs", "verdict"),
    [
        ({"allocations": (2,)}, "inconclusive"),
        ({"allocations": (2, 9)}, "inconclusive"),
        ({"allocations": (2, 12)}, "pass"),
        ({"allocations": (), "memory": ((2, 500), (12, 600))}, "pass"),
        ({"allocations": (), "memory": ((2, 500), (9.2, 600))}, "inconclusive"),
        ({"allocations": (), "memory": ((2, 500), (12, 400))}, "inconclusive"),
    ],
    ids=str,
)
def test_an_inherited_context_is_no_proof_of_use(signs, verdict):
    run = Run(on_device={"trials": {"index": 0}})
    work = run.work([0], uses=[], end=17)
    run.holder("a", attempt(work, 1, 9))
    run.holder("b", attempt(work, 9, 17))
    run.use(work, 0, 2, 17, **signs)
    check = run.check("reserved_gpus_used")
    assert (check.verdict, run.verdict("on_device")) == (verdict, verdict)
    assert [(it.cause, it.holders) for it in check.findings] == [("inherited_context", ("b",))] * (verdict != "pass")


def test_a_task_that_inherits_a_context_is_held_to_the_same():
    run = Run()
    first = run.actor("first", [0], kind="task", uses=[], end=4)
    run.actor("second", [0], kind="task", uses=[], process=first.process, start=5)
    run.use(first, 0, 2, 9, allocations=(2,))
    assert run.check("reserved_gpus_used").findings[0].holders == ("second",)


@pytest.mark.parametrize(("on", "check"), [([1], "uses_assigned_device"), ([], "no_unreserved_use")])
def test_a_workers_graphics_context_is_use_and_is_labelled(on, check):
    run = Run()
    run.use(run.trial("a", on), 0, graphics=True)
    (finding,) = run.check(check).findings
    assert (finding.cause, finding.message.endswith("GPU 0 for graphics.")) == ("graphics_ignores_mask", True)
    assert [row.graphics for row in finding.rows if row.device == "0"] == [True]


def test_the_drivers_graphics_context_is_a_note():
    run = two_trials()
    run.use(run.driver(), 0, 0, 30, graphics=True, still_open=True)
    result = run.judged()
    assert (result.verdict, result.notes[0].partition(": ")[2]) == ("pass", "PID 102 (python) on GPU 0.")


@pytest.mark.parametrize(("on", "index"), [([], 0), ([1], 0), ([1], 1)], ids=["no GPU", "another card", "its own card"])
def test_a_context_opened_after_its_task_has_no_reservation(on, index):
    run = Run()
    run.use(run.child(run.trial("a", [0]), on, kind="task", uses=[], end=3), index, 5, 8)
    (finding,) = run.check("no_unreserved_use").findings
    assert (finding.cause, finding.places) == ("use_outside_work", ((str(index), 5, 8, False),))


def test_a_context_from_before_the_first_work_has_no_reservation():
    run = Run()
    run.use(run.trial("a", [0], uses=[]), 0, 0.5, 8)
    assert run.causes() == {"use_outside_work"}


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
