import pytest

from placement_checks.attribution import Attribution
from tests.unit.records import Run, attempt, overwritten_mask, reading, two_trials


def test_a_collision_names_both_processes_and_blames_the_displaced_one():
    (finding,) = overwritten_mask().check("distinct_devices").findings
    assert [(row.holder, row.pid, row.assigned, row.device) for row in finding.rows] == [
        ("a", 100, ("0",), "0"),
        ("b", 101, ("1",), "0"),
    ]
    assert "b was assigned GPU 1, but it used GPU 0" in finding.message


def test_taking_turns_is_no_collision_and_no_proof():
    run = Run(distinct_devices=True)
    run.trial("a", [0])
    run.trial("b", [0], start=9, end=17)
    assert (run.verdict("distinct_devices"), run.verdict("within_capacity")) == ("inconclusive", "pass")
    assert run.check("distinct_devices").findings[0].cause == "no_overlap"


def test_masks_alone_never_pass():
    run = Run()
    run.trial("a", [0])
    run.trial("b", [1], uses=[])
    assert run.verdict("distinct_devices") == "inconclusive"


def test_the_two_that_were_seen_must_be_the_two_that_overlapped():
    run = Run()
    run.trial("a", [0])
    run.trial("b", [1], uses=[], end=17)
    run.trial("c", [0], start=9, end=17)
    assert run.verdict("distinct_devices") == "inconclusive"


@pytest.mark.parametrize(("visible", "verdict"), [([0], "fail"), ([0, 1], "pass"), ([], "pass")])
def test_only_a_narrowed_mask_is_evidence(visible, verdict):
    run = Run()
    run.trial("a", [0])
    run.read(run.trial("b", [1]), reading(5, visible))
    assert run.verdict("distinct_devices") == verdict


def test_two_that_stray_to_a_card_of_neither_collide():
    run = Run(3)
    run.trial("a", [1], uses=[0])
    run.trial("b", [2], uses=[0])
    assert run.verdict("distinct_devices") == "fail"


@pytest.mark.parametrize("at", [1, 5, 9])
def test_a_context_of_one_instant_collides(at):
    run = Run()
    run.trial("a", [0])
    run.use(run.trial("b", [1]), 0, at, at)
    assert run.verdict("distinct_devices") == "fail"


def test_a_closing_reading_does_not_collide_with_the_successor():
    run = Run()
    run.use(run.trial("a", [1]), 0, 9, 9)
    run.trial("b", [0], start=9, end=17)
    assert run.verdict("distinct_devices") == "not_applicable"


def test_a_lingering_context_is_no_collision():
    run = two_trials()
    run.use(run.assignments[0], 0, 8.5, 14)
    run.trial("c", [0], start=10, end=18)
    assert run.judged().verdict == "pass"


def test_reused_actors_are_attributed_by_interval():
    run = Run(distinct_devices=True)
    for index in (0, 1):
        work = run.work([index], end=17)
        run.holder(f"first-{index}", attempt(work, 1, 9, kept_until=9))
        run.holder(f"second-{index}", attempt(work, 9, 17))
    result = run.judged()
    assert result.verdict == "pass"
    assert [(row.holder, row.pid) for row in result.placements[:2]] == [("first-0", 100), ("second-0", 100)]


def test_two_ranks_of_one_trial_on_one_card():
    run = Run()
    trial = run.trial("a")
    for index in (0, 1):
        run.read(run.child(trial, [index], uses=[0], role="train worker"), reading(1.5, [0, 1]))
    assert run.verdict("distinct_devices") == "fail"
    assert run.causes() == {"widened_mask"}


def test_a_subprocess_shares_its_workers_card_and_adds_no_share():
    run = Run()
    run.subprocess(run.trial("a", [0], uses=[]), uses=[0])
    run.trial("b", [1])
    assert (run.verdict("distinct_devices"), run.judged().verdict) == ("pass", "pass")


def test_a_subprocess_collides_for_its_worker():
    run = two_trials()
    run.subprocess(run.assignments[1], uses=[0], first=reading(1, [0]))
    assert run.verdict("distinct_devices") == "fail"
    assert run.causes() == {"mask_overwritten"}


@pytest.mark.parametrize(("uses", "causes"), [([], set()), ([0], {"detached_child"})])
def test_a_child_that_outlives_its_task_collides_only_by_use(uses, causes):
    run = Run()
    trial = run.trial("a")
    run.subprocess(run.child(trial, [0], kind="task", end=4), uses=uses)
    run.child(trial, [0], kind="task", start=5)
    assert run.causes() == causes


def test_a_tasks_mask_ends_with_the_task():
    run = Run()
    trial = run.trial("a")
    first = run.child(trial, [0], kind="task", uses=[], end=4)
    run.child(trial, [1], kind="task", process=first.process, start=4)
    run.trial("b", [0], start=4)
    run.trial("c", [1], end=4)
    assert run.verdict("distinct_devices") == "pass"


def test_work_without_a_holder_collides():
    run = two_trials()
    run.work([0], root=None)
    assert (run.verdict("distinct_devices"), run.verdict("within_capacity")) == ("fail", "fail")


def test_the_probe_of_pin_is_not_counted():
    run = two_trials()
    run.work([0], uses=[], kind="task", counted=False)
    assert run.judged().verdict == "pass"


def test_a_fraction_on_a_whole_card_collides():
    run = Run()
    run.trial("a", [0])
    run.trial("b", [1], reserved=0.01, uses=[0])
    assert run.verdict("distinct_devices") == "fail"


@pytest.mark.parametrize(
    ("shares", "verdict"),
    [([0.5, 0.5], "pass"), ([0.1] * 10, "pass"), ([0.1667] * 6, "pass"), ([0.5, 0.501], "fail"), ([0.3] * 4, "fail")],
)
def test_shares_of_one_card(shares, verdict):
    run = Run()
    for number, share in enumerate(shares):
        run.trial(f"t{number}", [0], reserved=share)
    assert (run.verdict("within_capacity"), run.verdict("distinct_devices")) == (verdict, "not_applicable")


def test_two_gpus_are_one_share_on_each():
    run = Run()
    run.trial("a", [0, 1])
    assert run.judged().verdict == "pass"


@pytest.mark.parametrize("name", ["distinct_devices", "within_capacity", "uses_assigned_device", "reserved_gpus_used"])
@pytest.mark.parametrize("ray_ids", [(), ("7",)])
def test_an_assignment_that_names_no_device_decides_nothing(name, ray_ids):
    run = Run()
    run.trial("a", [0])
    run.trial("b", [1], assigned=(), ray_ids=ray_ids)
    check = run.check(name)
    assert (check.verdict, check.findings[0].cause) == ("inconclusive", "unresolved_assignment")


@pytest.mark.parametrize(("exit_began", "verdict"), [(None, "fail"), (4.9, "pass"), (5.2, "pass"), (7, "fail")])
def test_a_slot_is_handed_on_only_if_its_worker_had_been_told_to_end(exit_began, verdict):
    run = Run(concurrent_trials=1)
    run.exits(run.actor("first", [0]), exit_began)
    run.actor("second", [0], start=5, end=12)
    assert (run.judged().verdict, run.verdict("within_capacity")) == (verdict, verdict)


def test_a_co_tenant_that_arrives_just_before_a_worker_exits_is_not_its_successor():
    run = Run(apart=["a", "b"])
    run.exits(run.actor("a", [0], reserved=0.5, start=1, end=1.4), 1.39)
    run.actor("b", [0], reserved=0.5, start=1.01, end=1.4)
    assert [check.name for check in run.judged().failed] == ["apart"]


def test_an_arrival_on_a_full_card_succeeds_only_the_worker_that_exits_first():
    run = Run()
    run.exits(run.actor("first", [0], reserved=0.5, end=6), 5.1)
    run.exits(brief := run.actor("brief", [0], reserved=0.5, uses=[], start=4.9, end=6), 5.4)
    run.use(brief, 0, 5.1, 5.4)
    run.actor("next", [0], reserved=0.5, start=5, end=12)
    assert run.judged().verdict == "pass"


@pytest.mark.parametrize(("bundle_gpus", "end"), [(0.5, 5), (1, 9)])
def test_an_arrival_in_a_full_bundle_is_a_successor_though_the_card_has_room(bundle_gpus, end):
    run, placed = Run(), {"reserved": 0.5, "group": "pool", "bundle": 0, "bundle_gpus": bundle_gpus}
    run.exits(run.actor("first", [0], **placed), 5.2)
    run.actor("second", [0], start=5, end=12, **placed)
    assert Attribution(run.evidence()).attempts_of["first"][0].end == end


def test_an_exiting_worker_still_collides_with_one_in_another_slot():
    run = Run()
    run.exits(run.actor("first", [0]), 4)
    run.actor("second", [0], slots=(1,), runtime_env_mask="0", start=5, end=12)
    assert run.causes() == {"mask_in_runtime_env"}


def test_an_actor_that_outlives_its_trial_keeps_its_reservation():
    run = Run(released=False)
    run.child(run.trial("a"), [0], end=30)
    run.trial("b", [0], start=15, end=20)
    assert run.causes() == {"double_booked"}


def test_workers_that_format_1_counted_to_their_launcher_are_holders_of_their_own():
    run = Run()
    launcher = run.actor("build", kind="task", end=2)
    for slot in (0, 1):
        run.child(launcher, [1], slots=(slot,), runtime_env_mask="1", role="Model", start=3, end=25)
    (finding,) = run.check("distinct_devices").findings
    assert (finding.holders, finding.places) == (("Model[0]", "Model[1]"), (("1", 3, 25, True),))
    assert run.causes() == {"mask_in_runtime_env"}


@pytest.mark.parametrize(("opened", "causes"), [(3, set()), (6, {"detached_child"})])
def test_a_finished_tasks_child_collides_if_it_opens_its_context_afterwards(opened, causes):
    run = Run()
    run.use(run.subprocess(run.actor("first", [0], kind="task", end=4), start=2, end=12), 0, opened, 12)
    run.actor("second", [0], kind="task", start=5, end=14)
    assert run.causes() == causes


@pytest.mark.parametrize(("exit_began", "causes"), [(None, {"double_booked"}), (9.5, set())])
def test_a_trials_actor_that_is_not_told_to_end_collides_even_within_the_grace(exit_began, causes):
    run = Run()
    run.exits(run.child(run.trial("a"), [0], end=18), exit_began)
    run.trial("b", [0], start=10, end=20)
    assert run.causes() == causes
