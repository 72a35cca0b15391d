"""`max_idle` and `min_busy`. A trace's numbers are half seconds."""

from dataclasses import replace

import pytest

from placement_checks.checks.judge import judge
from placement_checks.errors import UsageError
from placement_checks.evidence.model import Gap
from placement_checks.scenario.loading import expect_from_options, read_expect
from tests.unit.records import Run


def add(run, levels, name="a", card=0, start=0, end=20, opened=1, make=Run.trial, **fields):
    work = make(run, name, [card], uses=[], start=start, end=end, **fields)
    run.use(work, card, start + opened, end)
    run.trace(work, card, start + opened, levels)
    return work


def one_trial(levels, **expect):
    run = Run(**expect)
    add(run, levels)
    return run


def outcome(run, evidence=None):
    (check,) = (check for check in judge(evidence or run.evidence()).checks if check.name in run.expect)
    return check.verdict, *sorted({finding.cause for finding in check.findings})


def from_outside(run, *, goes_on=False):
    """As looks from 0 s to 30 s would have it."""
    rest = [Gap(device=None, start=30, end=30, reason="more is to come", kind="to_come")] * goes_on
    evidence = run.evidence("ongoing")
    running = tuple(replace(holder, status="running") for holder in evidence.holders)
    return replace(evidence, view="outside", shows=(), gaps=tuple(rest), holders=running)


@pytest.mark.parametrize(
    ("levels", "wanted"),
    [
        ("t38", ("pass",)),
        ("t4_10t4_10t10", ("pass",)),
        ("t4_11t23", ("fail", "idle_on_gpu")),
        ("t27_11", ("fail", "idle_on_gpu")),
        ("_9t29", ("fail", "idle_on_gpu")),
        ("t4?11t23", ("inconclusive", "utilisation_unknown")),
        ("t4_6?1_6t21", ("inconclusive", "utilisation_unknown")),
        ("t4?4t30", ("pass",)),
        ("t4?4_11t19", ("fail", "idle_on_gpu")),
    ],
)
def test_max_idle_goes_by_the_longest_span_without_work(levels, wanted):
    assert outcome(one_trial(levels, max_idle=5)) == wanted


@pytest.mark.parametrize("expect", [{"max_idle": 3600}, {"min_busy": 0.01}])
def test_unknown_time_passes_neither_however_lax(expect):
    assert outcome(one_trial("?38", **expect)) == ("inconclusive", "utilisation_unknown")


@pytest.mark.parametrize("expect", [{"max_idle": 5}, {"min_busy": 0.5}])
def test_neither_passes_without_a_reservation_or_over_a_gap(expect):
    assert outcome(Run(**expect)) == ("inconclusive", "no_subject")
    run = one_trial("t38", **expect)
    run.gap(3, 4)
    assert outcome(run) == ("inconclusive", "observation_gap")


def test_a_limit_finer_than_the_readings_can_only_fail():
    run = Run(max_idle=1)
    add(run, "t40", opened=0)
    assert outcome(run) == ("inconclusive", "cannot_be_shown")
    assert outcome(one_trial("t4_8t26", max_idle=1))[0] == "fail"


@pytest.mark.parametrize(("share", "verdict"), [(1, "pass"), (0.5, "inconclusive")])
def test_on_a_shared_card_the_readings_are_coarser(share, verdict):
    run = Run(max_idle=2)
    add(run, "t40", opened=0, reserved=share)
    assert outcome(run)[0] == verdict


def test_a_failure_says_who_had_which_card_for_how_long():
    (finding,) = one_trial("t4_24t10", max_idle=5).check("max_idle").findings
    assert finding.message == "a had GPU 0 for 12 s without keeping it busy (100% idle); the limit is 5.0 s."
    assert [tuple(place[:3]) for place in finding.places] == [("0", 3, 15)]


def test_start_up_runs_on_from_the_empty_group():
    run = Run(max_idle=5)
    add(run, "t40", start=3, opened=3.5, group="g")
    run.place("g", 1, 0, 20, is_tunes=True)
    assert outcome(run) == ("fail", "slow_to_start")
    assert len(run.check("max_idle").findings) == 1


def test_a_busy_card_does_not_excuse_a_holders_other_one():
    run = Run(max_idle=5)
    work = run.trial("a", [0, 1])
    run.trace(work, 0, 2, "t12")
    run.trace(work, 1, 2, "_12")
    assert [finding.places[0].device for finding in run.check("max_idle").findings] == ["1"]


def test_a_busy_neighbour_in_its_group_does_not_excuse_a_holder():
    run = Run(max_idle=5)
    run.place("g", 1, 0, 20)
    add(run, "t38", "busy-0", reserved=0.5, group="g", make=Run.actor)
    add(run, "t2_36", "idle-0", reserved=0.5, group="g", make=Run.actor)
    assert [finding.holders for finding in run.check("max_idle").findings] == [("idle-0",)]


def test_short_idle_workers_add_up_on_their_groups_card():
    run = Run(max_idle=5)
    run.place("g", 1, 0, 12)
    for start in (0, 4, 8):
        add(run, "_6", f"t-{start}", start=start, end=start + 4, group="g", make=Run.actor)
    assert outcome(run)[0] == "fail"
    run.placed.clear()  # the card is then free between them
    assert outcome(run) == ("pass",)


@pytest.mark.parametrize("expect", [{"max_idle": 5}, {"min_busy": 0.6}])
@pytest.mark.parametrize(("gpus", "end"), [(2, 20), (1, 40)])
def test_a_group_that_is_left_empty_fails(expect, gpus, end):
    run = Run(**expect)
    run.place("pool", gpus, 0, end)
    add(run, "t38", "m-0", group="pool", make=Run.actor)
    assert outcome(run) == ("fail", "group_left_empty")
    assert "the placement group pool" in run.check(*expect).message


def test_a_fraction_that_is_left_over_beside_busy_work_is_no_idle_gpu():
    run = Run(max_idle=5)
    run.place("pool", 1, 0, 20)
    add(run, "t38", "m-0", group="pool", reserved=0.5, make=Run.actor)
    assert outcome(run) == ("pass",)


def test_a_gpu_that_was_never_used_is_one_fault():
    run = Run(max_idle=5, min_busy=0.5)
    run.trial("a", [0], uses=[])
    (fault,) = run.judged().faults
    assert (fault.root.cause, fault.checks) == ("never_used", ("reserved_gpus_used", "max_idle", "min_busy"))


@pytest.mark.parametrize(
    ("levels", "wanted"),
    [
        ("t20_18", ("pass",)),
        ("t19_19", ("fail", "idle_on_gpu")),
        ("t19?1_18", ("inconclusive", "utilisation_unknown")),
        ("t10?9_19", ("fail", "idle_on_gpu")),
        ("t20?18", ("pass",)),
    ],
)
def test_min_busy_counts_unknown_time_for_neither_side(levels, wanted):
    assert outcome(one_trial(levels, min_busy=0.5)) == wanted


def test_min_busy_is_about_each_holder():
    run = one_trial("t38", min_busy=0.4)
    add(run, "t4_34", "b", card=1)
    assert run.check("min_busy").message == (
        "b was busy for 10% of 20 s of reserved GPU time (85% idle, 5% starting); the least is 40%."
    )


@pytest.mark.parametrize("levels", ["t4", "_4"])
def test_min_busy_does_not_judge_work_that_is_shorter_than_two_readings(levels):
    run = Run(min_busy=0.5)
    add(run, levels, end=0.4, opened=0)
    assert outcome(run) == ("inconclusive", "too_short_to_measure")
    assert "(0% idle)" not in run.check("min_busy").message


def scouted(seconds):
    run = Run(min_busy=0.5)
    run.group("pool", 1)
    run.place("pool", 1, 0, 20)
    run.actor("scout-0", [0], uses=[], start=0, end=seconds, group="pool")
    return run


@pytest.mark.parametrize(("seconds", "blamed"), [(0.3, []), (12, ["the placement group pool"])])
def test_a_scouts_time_counts_only_against_its_group(seconds, blamed):
    run = scouted(seconds)
    add(run, "t40", "m-0", start=seconds, group="pool", make=Run.actor)
    assert [finding.message.partition(" was")[0] for finding in run.check("min_busy").findings] == blamed


def test_while_a_run_goes_on_a_scouts_work_may_be_yet_to_come():
    run = scouted(0.3)
    run.placed[0] = replace(run.placed[0], end=30)
    assert outcome(run, run.evidence("ongoing"))[0] == "inconclusive"
    assert outcome(run)[0] == "fail"


@pytest.mark.parametrize(("start", "verdict"), [(28, "inconclusive"), (20, "inconclusive"), (5, "fail")])
def test_a_holder_that_the_timeout_cut_off_fails_only_if_it_had_its_time(start, verdict):
    run = one_trial("t38", min_busy=0.5)
    run.trial("b", [1], uses=[], start=start, end=30, holder={"status": "running"})
    assert run.verdict("min_busy", "timeout") == verdict


def test_an_actor_that_tune_gave_no_trial_is_not_held_to_min_busy():
    run = one_trial("t38", min_busy=0.5)
    run.place("g", 1, 10, 14, is_tunes=True)
    run.actor("trainable-0", [1], uses=[], start=12, end=14, group="g")
    assert outcome(run) == ("pass",)


def test_a_running_holder_that_has_no_gpu_just_now_may_get_another():
    run = Run(min_busy=0.5)
    add(run, "_8", end=5, holder={"status": "running"})
    assert outcome(run, run.evidence("ongoing"))[0] == "inconclusive"


def test_an_unused_bundle_that_cannot_share_a_card_has_one_of_its_own():
    run = Run(3, max_idle=5)
    run.place("pool", 1.8, 0, 20, smallest=0.6)
    for card in (0, 1):
        add(run, "t38", f"m-{card}", card, group="pool", reserved=0.6, make=Run.actor)
    assert outcome(run) == ("fail", "group_left_empty")
    add(run, "t38", "m-2", 2, group="pool", reserved=0.6, make=Run.actor)
    assert outcome(run) == ("pass",)


def test_a_narrow_failure_does_not_read_as_the_limit_itself():
    assert "for over 10 s without" in one_trial("t4_21t13", max_idle=10).check("max_idle").message
    assert "busy for 47% of" in one_trial("t19_19", min_busy=0.48).check("min_busy").message


def test_while_a_run_goes_on_a_holder_may_yet_catch_up():
    run = Run(min_busy=0.5)
    add(run, "_58", end=30, holder={"status": "running"})
    assert outcome(run, run.evidence("ongoing"))[0] == "inconclusive"
    ended = one_trial("_38", min_busy=0.5)
    assert outcome(ended, ended.evidence("ongoing"))[0] == "fail"


@pytest.mark.parametrize(("limit", "verdict"), [(7, "fail"), (8, "inconclusive")])
def test_while_a_run_goes_on_the_last_moments_of_a_lull_are_not_certain(limit, verdict):
    run = Run(max_idle=limit)
    add(run, "t38_20", end=30, holder={"status": "running"})
    assert outcome(run, run.evidence("ongoing"))[0] == verdict


def test_from_outside_a_holder_that_was_never_seen_busy_may_have_been_idle_for_long():
    run = Run(max_idle=600)
    add(run, "_60", end=30, opened=0)
    assert outcome(run, from_outside(run)) == ("inconclusive", "seen_in_part")
    run.traces[0] = replace(run.traces[0], levels="_10t50")
    assert outcome(run, from_outside(run)) == ("pass",)


@pytest.mark.parametrize(
    ("start", "end", "goes_on", "verdict"),
    [
        (0, 30, False, "fail"),
        (0, 30, True, "inconclusive"),
        (10, 14, True, "fail"),
        (22, 30, False, "inconclusive"),
        (0, 8, False, "inconclusive"),
        (28, 30, False, "pass"),
    ],
)
def test_from_outside_min_busy_needs_to_have_seen_enough_of_a_holder(start, end, goes_on, verdict):
    run = Run(min_busy=0.5)
    add(run, "t60", "busy", card=1, end=30, opened=0)
    add(run, "_60", start=start, end=end, opened=0)
    assert outcome(run, from_outside(run, goes_on=goes_on))[0] == verdict


@pytest.mark.parametrize(("text", "share"), [("50%", 0.5), (" 12.5 % ", 0.125), ("0.5", 0.5), ("1/4", 0.25), (1, 1)])
def test_a_share_is_read_as_people_write_it(text, share):
    assert read_expect({"min_busy": text, "max_idle": "1m30s"}) == {"min_busy": share, "max_idle": 90}


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("min_busy=50", "write 50%"),
        ("min_busy=150%", "at most 100%"),
        ("min_busy=0%", "above 0%"),
        ("min_busy=half", "is not a share"),
        ("min_busy=50,5%", "comma"),
        ("min_busy", "write one such as 50%"),
        ("max_idle=0", "longer than zero"),
        ("max_idle=10%", "is not a duration"),
    ],
)
def test_a_bad_argument_is_named(option, words):
    with pytest.raises(UsageError, match=words):
        read_expect(expect_from_options([option]))
