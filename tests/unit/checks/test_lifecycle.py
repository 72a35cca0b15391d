import pytest

from placement_checks.evidence.model import Ask, Obstacle, Outcome
from tests.unit.records import Run, attempt, reading, two_trials

BAD_ORDINAL = "Traceback:\n  x()\nRuntimeError: CUDA error: invalid device ordinal\nCompile with TORCH_USE_CUDA_DSA"


def asking(*asks, on=(0,), **holder):
    run = Run()
    run.trial("a", on, holder={"asks": asks, **holder})
    return run


def failing(error):
    return {"status": "failed", "error": error}


@pytest.mark.parametrize(
    "asks",
    [
        [Ask(key="gpu", gpus=1)],
        [Ask(key="num_gpus_per_learner", gpus=0.4), Ask(key="num_gpus_per_env_runner", gpus=0.6)],
        [Ask(key="gpu", gpus=0)],
        [Ask(key="gpu", gpus=1), Ask(key="num_gpus", gpus=0, fate="ignored")],
    ],
)
def test_requests_that_are_honoured(asks):
    assert asking(*asks).verdict("request_honoured") == "pass"


def test_rays_rounding_is_no_mismatch():
    run = Run()
    work = run.work([0], reserved=0.3333)
    run.holder("a", attempt(work), reserved=1 / 3, asks=(Ask(key="gpu", gpus=1 / 3),))
    assert run.verdict("request_honoured") == "pass"


@pytest.mark.parametrize("fate", ["ignored", "renamed", "unknown"])
def test_gpus_asked_for_under_a_key_that_is_not_read(fate):
    run = asking(Ask(key="num_gpus", gpus=1, fate=fate, instead="num_gpus_per_learner"), on=())
    assert run.causes() == {f"{fate}_key"}
    assert "use num_gpus_per_learner" in run.check("request_honoured").message


def test_bundles_that_differ_from_the_request():
    assert asking(Ask(key="gpu", gpus=2)).causes() == {"request_changed"}


def test_a_worker_that_holds_less_than_its_bundle():
    run = Run()
    run.holder("a", attempt(run.work([0], reserved=0.5)), reserved=1)
    assert run.verdict("request_honoured") == "fail"


def test_a_refusal_for_a_renamed_key_fails_even_at_zero():
    refusal = Outcome(kind="refused", asks=(Ask(key="num_gpus_per_worker", gpus=0, fate="renamed"),))
    assert Run().verdict("request_honoured", refusal) == "fail"
    assert Run().causes(refusal) == {"renamed_key"}


@pytest.mark.parametrize(
    "kind",
    ["too_many_gpus", "fractions_do_not_pack", "fraction_above_one", "missing_accelerator_type", "missing_resource"],
)
def test_each_obstacle_is_its_own_cause(kind):
    refusal = Outcome(kind="refused", obstacles=(Obstacle(label="trial", kind=kind, message="It cannot fit."),))
    assert Run().check("scheduled", refusal).message == "It cannot fit."
    assert Run().causes(refusal) == {kind}


def test_an_obstacle_of_a_later_release_still_fails():
    refusal = Outcome(kind="refused", obstacles=(Obstacle(label="trial", kind="new", message="No."),))
    assert Run().causes(refusal) == {"undecided"}


def ended_despite_an_obstacle(label):
    obstacle = Obstacle(label=label, kind="too_many_gpus", message="It cannot fit.")
    return Outcome(kind="finished", script_status=0, obstacles=(obstacle,))


@pytest.mark.parametrize("status", ["pending", "withdrawn", "completed"])
def test_a_trial_that_could_never_be_placed_fails_although_its_script_ends(status):
    run = two_trials()
    run.holder("c", status=status)
    assert run.causes(ended_despite_an_obstacle("c")) == {"too_many_gpus"}


def test_an_obstacle_hides_no_other_trial_that_never_started():
    run = two_trials()
    run.holder("c", status="pending")
    run.holder("d", status="pending")
    blocked, waiting = run.check("scheduled", ended_despite_an_obstacle("c")).findings
    assert (blocked.cause, waiting.cause, waiting.holders) == ("too_many_gpus", "never_placed", ("d",))


def test_an_obstacle_does_not_count_if_the_trial_started_after_all():
    run = two_trials()
    assert run.verdict("scheduled", ended_despite_an_obstacle(run.evidence().holders[0].name)) == "pass"


@pytest.mark.parametrize("status", ["withdrawn", "completed"])
def test_a_holder_that_was_withdrawn_before_its_turn_is_a_note(status):
    run = two_trials(on_device={"trials": {"model": "V100"}})
    run.holder("c", status=status)
    result = run.judged()
    assert (result.verdict, result.notes[0].partition(": ")[2]) == ("pass", "c.")


def test_a_run_in_which_everything_was_withdrawn_proves_nothing():
    run = Run(no_unreserved_use=True)
    run.driver()
    run.holder("c", status="withdrawn")
    assert run.judged().verdict == "inconclusive"


@pytest.mark.parametrize(("status", "causes", "notes"), [("pending", {"never_placed"}, 0), ("withdrawn", set(), 1)])
def test_a_placement_group_that_never_got_room(status, causes, notes):
    run = two_trials()
    run.group("pool", 1, 1, status=status)
    assert (run.causes(), len(run.judged().notes)) == (causes, notes)


def test_a_holder_that_never_started():
    run = two_trials()
    run.holder("c", status="pending")
    assert run.check("scheduled").findings[0].holders == ("c",)
    assert run.causes() == {"never_placed"}


def test_a_run_without_holders_is_not_scheduled_well():
    assert Run().verdict("scheduled") == "inconclusive"


def test_holders_with_one_error_share_a_finding_that_quotes_it():
    run = Run(4)
    for index, name in enumerate("abcd"):
        run.trial(name, [index], holder=failing("Traceback:\n  x()\nValueError: no such env\n"))
    assert run.check("completed").message == "a, b and 2 more failed: ValueError: no such env."
    assert run.causes() == {"workload_error"}
    assert [found.error for found in run.check("completed").findings] == ["ValueError: no such env"]


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        ("torch.OutOfMemoryError: CUDA out of memory.", "out_of_memory"),
        ("RuntimeError: No CUDA GPUs are available", "no_visible_gpu"),
        ("ray.exceptions.OutOfMemoryError: the node ran out of memory", "workload_error"),
        ("RuntimeError: CUDA error: CUDA-capable device(s) is/are busy or unavailable", "exclusive_process_mode"),
        (None, "workload_error"),
    ],
)
def test_errors_are_told_apart(error, cause):
    run = Run()
    run.trial("a", [0], holder=failing(error))
    assert run.causes() == {cause}


@pytest.mark.parametrize(("start", "failed"), [(2, {"completed", "distinct_devices"}), (20, {"completed"})])
def test_a_worker_that_an_older_ray_crashes_for_its_mask_is_blamed_on_the_mask(start, failed):
    run = Run()
    run.trial("a", [0], runtime_env_mask="0")
    without_ids = {"ray_ids": (), "assigned": (), "uses": (), "first": reading(start, [0]), "runtime_env_mask": "0"}
    run.trial("b", [1], holder=failing("IndexError"), start=start, end=start + 0.1, **without_ids)
    causes = {check.name: {it.cause for it in check.findings} for check in run.judged().failed}
    wanted = {"completed": {"mask_too_short"}, "distinct_devices": {"mask_in_runtime_env"}}
    assert causes == {name: wanted[name] for name in failed}


def test_rays_id_as_an_index_fails_only_beyond_the_first_card():
    run = Run()
    run.trial("a", [0])
    run.trial("b", [1], uses=[], holder=failing(BAD_ORDINAL))
    assert run.causes() == {"ray_id_as_index"}
    assert run.check("completed").message.endswith("invalid device ordinal.")


def test_a_hard_coded_index_fails_on_the_first_card_too():
    run = Run()
    run.trial("a", [0], uses=[], holder=failing(BAD_ORDINAL))
    run.trial("b", [1], uses=[], holder=failing(BAD_ORDINAL))
    assert run.causes() == {"hard_coded_index"}


@pytest.mark.parametrize(
    ("status", "outcome", "verdict"),
    [
        ("running", "timeout", "fail"),
        ("paused", "timeout", "fail"),
        ("completed", "timeout", "inconclusive"),
        ("running", "finished", "inconclusive"),
        ("paused", "finished", "pass"),
    ],
)
def test_how_a_holder_stood_at_the_end(status, outcome, verdict):
    run = Run()
    run.trial("a", [0], holder={"status": status})
    assert run.verdict("completed", outcome) == verdict


def test_a_successful_retry_is_a_note():
    run = Run()
    first, second = run.work([0], uses=[]), run.work([0], start=10, end=18)
    run.holder("a", attempt(first, ending="failed", error="OSError: flaky"), attempt(second))
    result = run.judged()
    assert (result.verdict, result.notes) == ("pass", ("a completed on a retry, after: OSError: flaky.",))


@pytest.mark.parametrize(("wanted", "causes"), [(1, {"too_many_at_once"}), (2, set()), (3, {"too_few_at_once"})])
def test_concurrency_is_exact_and_taking_turns_does_not_count(wanted, causes):
    run = two_trials(concurrent_trials=wanted)
    run.trial("c", [0], start=9, end=17)
    assert run.verdict("concurrent_trials") == ("fail" if causes else "pass")
    assert run.causes() == causes


@pytest.mark.parametrize(("wanted", "verdict"), [(1, "fail"), (2, "inconclusive"), (3, "inconclusive")])
def test_after_a_timeout_only_too_many_is_known(wanted, verdict):
    assert two_trials(concurrent_trials=wanted).verdict("concurrent_trials", "timeout") == verdict


@pytest.mark.parametrize(("wanted", "verdict"), [(1, "pass"), (2, "fail")])
def test_a_scripts_other_actors_are_not_counted_among_its_trials(wanted, verdict):
    run = Run(concurrent_trials=wanted)
    run.trial("a", [0])
    run.actor("server", [1])
    assert run.verdict("concurrent_trials") == verdict
