"""What is told while a job runs, and what is held back. A finding that the final verdict lacks is a false alarm."""

import functools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from placement_checks.checks.judge import judge
from placement_checks.observe.journal.events import RowListed, SamplerStarted, SamplerStopped, Stop, Utilised, from_json
from placement_checks.observe.journal.work_events import (
    GroupAsked,
    GroupPlaced,
    HolderActor,
    HolderError,
    HolderKept,
    Raised,
    WorkerDied,
)
from placement_checks.run.keeper.run_state import RunState
from placement_checks.run.live import window
from tests.unit.live.rehearsal import (
    OPENING,
    Rehearsal,
    added,
    attempt,
    collision,
    empty_tasks,
    in_order,
    status,
    sweep,
    task,
    trial,
    use,
    worker,
)
from tests.unit.observe.journals import A, B, gone, row, started
from tests.unit.saved import SAVED

COLLISION = [("distinct_devices", "t900000", "t900001"), ("uses_assigned_device", "t900001")]


@pytest.fixture
def play(tmp_path):
    return lambda *parts, rest=30, **keys: Rehearsal(tmp_path, **keys).play(in_order(OPENING, *parts), rest)


def final_failures(rehearsal):
    failed = judge(rehearsal.final_evidence()).failed
    return {(check.name, holder) for check in failed for it in check.findings for holder in (None, *it.holders)}


def assert_no_false_alarm(rehearsal):
    told = {(check, holder) for check, *holders in rehearsal.told() for holder in (None, *holders)}
    assert told <= final_failures(rehearsal)


def test_a_collision_is_told_once_and_within_five_seconds(play):
    rehearsal = play(collision(10), rest=100)
    assert rehearsal.told() == COLLISION
    assert all(10 < at <= 15 for at, _ in rehearsal.alarms)


def test_a_trial_that_ended_without_using_its_gpu_is_told_and_a_running_one_is_not(play):
    rehearsal = play(trial(1, 100, 0, 0, None), trial(1, None, 1, 1, None))
    assert rehearsal.told() == [("reserved_gpus_used", "t0")]


def test_a_trial_is_not_taken_for_ended_as_tune_pauses_it(tmp_path):
    first = attempt(1, 5, "t", "10/1", 0, None)
    events = in_order(OPENING, added(0.5, "t"), first, status(6.9, "t", "paused"))
    assert not Rehearsal(tmp_path).play(events, 60).told()


@pytest.mark.parametrize(
    ("kind", "is_retried", "told"), [("tune", False, [("completed", "t")]), ("tune", True, []), ("script", False, [])]
)
def test_a_failed_trial_is_told_only_if_nothing_can_take_it_up_again(play, kind, is_retried, told):
    failure = [HolderError(at=4.9, holder="t", error="boom"), *attempt(1, 5, "t", "10/1", 0, A, "failed")]
    assert play(added(0.5, "t"), failure, [status(6.5, "t", "pending")] * is_retried, kind=kind).told() == told


def test_a_task_that_raised_may_be_retried_however_long_that_takes(play):
    failure = task(2, 3, "10/1", 1, slots=[(0, 1)]), Raised(at=3, process="10/1", id="10/1#1", error="boom")
    assert not play(started(1, "10/1"), *failure, rest=200).told()


@pytest.mark.parametrize("is_exiting", [True, False])
def test_a_slot_that_is_handed_on_waits_for_the_word_of_rays_tables(play, is_exiting):
    late_word = (20, WorkerDied(at=9.9, worker_id="10/1", by_ray=True))
    first = *worker(1, "10/1", 0), *use(2, 14 if is_exiting else None, "10/1", A)
    rehearsal = play(list(first), worker(10, "11/1", 0), [late_word, *gone(14, "10/1")] * is_exiting)
    assert [check for check, *_ in rehearsal.told()] == ["distinct_devices", "within_capacity"] * (not is_exiting)


def test_a_leftover_context_is_told_when_its_grace_is_over_though_nothing_happens(play):
    rehearsal = play(started(1, "10/1"), task(2, 50, "10/1", 1, slots=[(0, 1)]), use(3, None, "10/1", A))
    assert rehearsal.told() == [("released", "f[0]")]
    assert 60 < rehearsal.alarms[0][0] <= 65


def test_nothing_lingers_on_the_word_of_a_sampler_that_died(tmp_path):
    opening = [it.replace(relayed=False, process="0/0") if isinstance(it, SamplerStarted) else it for it in OPENING]
    events = in_order(opening, started(1, "10/1"), task(2, 5, "10/1", 1, slots=[(0, 1)]), row(3, None, "10/1", A))
    assert not Rehearsal(tmp_path).play(events, 60).told()


def test_a_window_that_a_script_opens_before_it_starts_ray_is_no_finding(tmp_path):
    opening = [it.replace(at=40) if it.tag == "driver" else it for it in OPENING]
    rehearsal = Rehearsal(tmp_path).play(in_order(opening, row(1, None, "1/1", A, graphics=True)), 10)
    assert not rehearsal.told()
    assert not final_failures(rehearsal)


def test_an_actor_is_not_blamed_for_its_assignment_before_it_has_chosen_a_device(play):
    expect = {"on_device": {"Model": {"index": 1}}}
    assert not play(worker(1, "10/1", 0), expect=expect).told()


def test_a_trials_share_is_not_judged_before_all_its_workers_are_there(play):
    two_halves = added(0.5, "t").replace(bundles=[{"GPU": 0.4}, {"GPU": 0.4}])
    first = [it.replace(slots=[(0, 0.4)]) if hasattr(it, "slots") else it for it in attempt(1, None, "t", "10/1", 0, A)]
    second = *started(29, "11/1"), *task(30, None, "11/1", 1, by="10/1#1", slots=[(0, 0.4)])
    growth = RowListed(at=70, process="10/1", device=A, memory=90)
    rehearsal = play(two_halves, first, list(second), growth, expect={"memory_within_share": True})
    assert rehearsal.told() == [("memory_within_share", "t")]
    assert 70 <= rehearsal.alarms[0][0] <= 75


def test_a_trial_is_not_blamed_for_use_that_the_window_has_forgotten(play):
    child = *started(2, "11/1"), *task(3, 4, "11/1", 1, by="10/1#1", slots=[(0, 1)]), *use(3.5, 4, "11/1", A)
    head = [
        it.replace(slots=[], ray_ids=[]) if hasattr(it, "slots") else it for it in attempt(1, 100, "t", "10/1", 0, None)
    ]
    rehearsal = play(added(0.5, "t").replace(bundles=[{}, {"GPU": 1}]), head, list(child), gone(4, "11/1"))
    assert not rehearsal.told()
    assert not final_failures(rehearsal)


def test_tasks_keep_their_numbers_when_earlier_ones_are_forgotten(play):
    def one(number, device):
        at, process = 30 * number + 1, f"{10 + number}/1"
        work = task(at + 1, at + 9, process, 1, slots=[(0, 1)])
        return [*started(at, process), *work, *use(at + 2, at + 9, process, device), *gone(at + 9, process)]

    rehearsal = play(one(0, A), one(1, A), one(2, B))
    assert rehearsal.told() == [("uses_assigned_device", "f[2]")]
    assert_no_false_alarm(rehearsal)


def reused_actor(trials):
    yield from in_order(added(0.5, "t0"), attempt(1, None, "t0", "10/1", 0, A))
    for number in range(1, trials):
        at, last, name = 3 * number, f"t{number - 1}", f"t{number}"
        yield from (status(at, last, "completed"), HolderKept(at=at, holder=last), added(at, name))
        yield from (HolderActor(at=at + 0.1, holder=name, work="10/1"), status(at + 0.1, name, "running"))


def pooled_worker(tasks):
    yield from in_order(started(0.5, "10/1"), task(1, 2.5, "10/1", 0, slots=[(0, 1)]), use(2, None, "10/1", A))
    for number in range(1, tasks):
        yield from task(3 * number, 3 * number + 2, "10/1", number, slots=[(0, 1)])


@pytest.mark.parametrize(
    ("events", "size"),
    [(sweep, 50), (reused_actor, 12), (pooled_worker, 12), (functools.partial(empty_tasks, a_second=50), 400)],
    ids=["sweep", "reused actor", "pooled worker", "empty tasks"],
)
def test_the_window_does_not_grow_with_the_run(tmp_path_factory, events, size):
    def largest_window(size):
        rehearsal, sizes = Rehearsal(tmp_path_factory.mktemp("run"), expect={"concurrent_trials": 2}), []
        rehearsal.steps.append(lambda: sizes.append(len(rehearsal.follower.window)))
        rehearsal.play(OPENING).play(events(size))
        assert not rehearsal.told()
        return max(sizes)

    assert largest_window(3 * size) <= 1.2 * largest_window(size)


def test_use_by_one_of_many_empty_tasks_is_told(play):
    rehearsal = play(list(empty_tasks(400, a_second=50)), use(7.001, None, "4/1", A))
    assert [check for check, *_ in rehearsal.told()][:1] == ["no_unreserved_use"]
    assert rehearsal.alarms[0][0] <= 12


def test_a_collision_after_a_long_sweep_is_told_as_soon(tmp_path):
    rehearsal = Rehearsal(tmp_path).play(OPENING).play(sweep(60)).play(collision(65), rest=5)
    assert rehearsal.told() == COLLISION


def test_the_keeper_forgets_processes_that_have_gone(tmp_path):
    Rehearsal(tmp_path).play(OPENING).play(sweep(60))
    state = RunState(tmp_path)
    state.update()
    assert max(map(len, vars(state.lingering).values())) == 1  # the driver, and the tenant


def test_nothing_is_judged_while_nothing_changes(play, monkeypatch):
    rehearsal = play(trial(1, None, 0, 0, A), rest=70)
    monkeypatch.setattr("placement_checks.run.live.follower.assemble", pytest.fail)
    monkeypatch.setattr(window, "EventIndex", pytest.fail)
    assert not rehearsal.play([], rest=600).told()


@pytest.mark.parametrize(
    ("reproduces", "is_enough"), [((), True), (("distinct_devices",), True), (("distinct_devices", "released"), False)]
)
def test_a_scenario_with_known_faults_runs_until_it_has_shown_them_all(play, reproduces, is_enough):
    assert play(collision(10), reproduces=reproduces).follower.has_seen_enough() == is_enough


@pytest.mark.parametrize("span", [window.WINDOW_SPAN, 4.5])
@pytest.mark.parametrize("path", sorted((SAVED / "journals").glob("*.jsonl")), ids=lambda path: path.stem)
def test_a_real_journal_gives_no_false_alarm(tmp_path, monkeypatch, path, span):
    """Slowed down, so that each state of it is looked at and its start is forgotten."""
    monkeypatch.setattr(window, "WINDOW_SPAN", span)
    events = [from_json(json.loads(line)) for line in path.read_text().splitlines()]
    last = next((position for position, it in enumerate(events) if isinstance(it, Stop | SamplerStopped)), None)
    began, events = events[0].at, [it for it in events[:last] if it.tag != "finished"]
    events = [it.replace(relayed=True) if isinstance(it, SamplerStarted) else it for it in events]
    rehearsal = Rehearsal(tmp_path).play((event.retimed(lambda at: 1.5 * (at - began)) for event in events), rest=5)
    assert_no_false_alarm(rehearsal)
    assert bool(rehearsal.told()) == ("collision" in path.stem)


_LIVES = st.tuples(st.integers(1, 30), st.integers(0, 25), st.sampled_from(["own", "own", "other", "none", "retry"]))


@settings(max_examples=10)
@given(st.lists(_LIVES, max_size=3), st.lists(_LIVES, max_size=3))
def test_every_alarm_is_in_the_final_verdict_and_every_stray_is_told(tmp_path_factory, first, second):
    parts, strays = [OPENING], set()
    for slot, lives in enumerate((first, second)):
        at = 1.0
        for turn, (length, pause, life) in enumerate(lives):
            number = 10 * slot + turn
            name, own = f"t{number}", (A, B)[slot]
            parts.append(added(at - 0.5, name))
            if life == "retry":
                parts += (
                    attempt(at, at + 1, name, f"{100 + number}/1", slot, None, "failed"),
                    status(at + 1, name, "pending"),
                )
                at += 1.5 + pause
            device = {"other": (B, A)[slot], "none": None}.get(life, own)
            parts.append(attempt(at, at + length, name, f"{10 + number}/1", slot, device))
            strays |= {("uses_assigned_device", name)} if life == "other" else set()
            at += length + pause + 0.1
    rehearsal = Rehearsal(tmp_path_factory.mktemp("run"), kind="tune").play(in_order(*parts), rest=5)
    assert_no_false_alarm(rehearsal)
    assert sorted(it for it in rehearsal.told() if it[0] == "uses_assigned_device") == sorted(strays)


def levels(process, device, *changes):
    """Each change is written a second after its date, as the meter does."""
    return [(at + 1, Utilised(at=at, device=device, process=process, level=level)) for at, level in changes]


def test_a_lull_that_is_longer_than_the_window_is_told_once_while_nothing_else_happens(play):
    working = levels("10/1", A, (1.5, 100), (10, 0))
    rehearsal = play(trial(1, None, 0, 0, A), working, rest=120, expect={"max_idle": 60})
    assert rehearsal.told() == [("max_idle", "t0")]
    assert 70 < rehearsal.alarms[0][0] < 80
    assert_no_false_alarm(rehearsal)


def test_a_child_that_the_window_has_forgotten_still_ended_the_lull(play):
    child = [*started(30, "77/1", worker="10/1#1"), *use(30, 35, "77/1", A), *gone(35, "77/1")]
    working = [*levels("10/1", A, (1.5, 0)), *levels("77/1", A, (30, 100), (35, None))]
    assert play(trial(1, None, 0, 0, A), child, working, rest=55, expect={"max_idle": 60}).told() == []


def test_too_little_busy_time_is_told_when_the_trial_has_ended(play):
    lazy, late = levels("10/1", A, (1.5, 100), (5, 0), (40, None)), levels("11/1", B, (1.5, 0), (30, 100), (80, None))
    rehearsal = play(trial(1, 40, 0, 0, A), trial(1, 80, 1, 1, B), lazy, late, expect={"min_busy": 0.5})
    assert rehearsal.told() == [("min_busy", "t0")]
    assert 40 < rehearsal.alarms[0][0] < 50


def test_each_group_that_is_left_empty_is_told(play):
    def placed(name, at):
        return [GroupAsked(at=at, group=name, name=name, bundles=[{"GPU": 1}]), GroupPlaced(at=at, group=name)]

    rehearsal = play(placed("one", 1), placed("two", 20), rest=40, expect={"max_idle": 10})
    assert rehearsal.told() == [("max_idle",), ("max_idle",)]
