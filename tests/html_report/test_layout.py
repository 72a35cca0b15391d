"""What a page marks and where, before any HTML."""

import re
from dataclasses import replace

import pytest

from placement_checks.attribution import Attribution
from placement_checks.checks.judge import judge
from placement_checks.report.html import lanes, page
from placement_checks.report.html.blame import Blame
from placement_checks.units import GIB, MIB
from tests.html_report import runs
from tests.unit.checks.test_properties import SEEDS, random_run
from tests.unit.records import Run, attempt, overwritten_mask, reading, two_trials


def chart(evidence):
    result = judge(evidence)
    return lanes.chart(Attribution(evidence), result, Blame(result))


def clashes(run):
    drawn = chart(run.evidence()).lanes
    return [(lane.label, it.check, it.place.start, it.place.end) for lane in drawn for it in lane.collisions]


def pieces(lane):
    return {(bar.label or bar.who, *piece) for track in lane.tracks for bar in track for piece in bar.shapes}


def test_a_collision_lies_on_the_shared_device_while_both_are_there():
    assert clashes(overwritten_mask()) == [("0", "distinct_devices", 1.5, 9)]


def test_a_collision_by_mask_alone():
    run = Run()
    run.trial("a", [0], uses=[])
    run.read(run.trial("b", [1], uses=[]), reading(4, [0]))
    assert clashes(run) == [("0", "distinct_devices", 4, 9)]
    assert ("b", 4, 9, "masked") in pieces(chart(run.evidence()).lanes[0])


def test_only_what_the_judge_found_is_a_collision():
    halves = Run()
    halves.trial("a", [0], reserved=0.5), halves.trial("b", [0], reserved=0.5)
    assert clashes(halves) == clashes(overwritten_mask(distinct_devices=False)) == []


def test_shares_collide_only_while_they_exceed_the_device():
    run = Run()
    for name, start, end in ("a", 1, 9), ("b", 2, 9), ("c", 5, 6):
        run.trial(name, [0], reserved=0.5, start=start, end=end)
    assert clashes(run) == [("0", "within_capacity", 5, 6)]


def test_a_crowd_larger_than_its_finding_is_still_marked():
    run = Run()
    for number in range(110):
        run.trial(f"t{number}", [0], reserved=0.01)
    assert clashes(run) == [("0", "within_capacity", 1, 9)]
    assert Blame(run.judged()).is_partial


def test_a_worker_does_not_collide_with_its_own_subprocess():
    run = Run()
    run.subprocess(run.trial("a", [0]), uses=[0])
    run.use(run.trial("b", [1], uses=[]), 0, 4, 5)
    assert clashes(run) == [("0", "distinct_devices", 4, 5)]


def test_every_collision_of_random_records_is_marked_on_the_device_that_it_names():
    total = 0
    for evidence in (random_run(seed).evidence() for seed in SEEDS):
        sharing = (it for it in judge(evidence).failed if it.name in ("distinct_devices", "within_capacity", "apart"))
        messages = [finding.message for check in sharing for finding in check.findings]
        marks = {(lane.label, it.message) for lane in chart(evidence).lanes for it in lane.collisions}
        named = {(re.search(r"(?:had|of|shared) GPU (\d)", it)[1], it) for it in messages}
        assert marks == named
        total += len(named)
    assert total > 50


def test_a_reused_process_keeps_its_track_and_changes_its_trial():
    run = Run()
    work = run.work([0], uses=[])
    run.use(work, 0, 2, 25)
    run.holder("a", attempt(work, 1, 4)), run.holder("b", attempt(work, 5, 9))
    lane = chart(run.evidence()).lanes[0]
    assert len(lane.tracks) == 1
    assert {piece[1:] for piece in pieces(lane) if piece[3] == "outside"} == {(4, 5, "outside"), (9, 25, "outside")}
    assert pieces(lane) >= {("a", 2, 4, "used"), ("b", 5, 9, "used")}


def test_other_processes_and_gaps_are_in_their_lanes():
    run = two_trials()
    run.use(run.process("miner", origin="unknown"), 0, 3, 3)
    run.use(run.process("Xorg", origin="before"), 0, 0, 30)
    run.use(run.process("idle"), 1, doubtful=True)
    run.gap(1, 2), run.gap(5, 6, index=1)
    first, second = chart(run.evidence()).lanes
    assert pieces(first) >= {("PID 102 (miner)", 3, 3, "stranger"), ("PID 103 (Xorg)", 0, 30, "tenant")}
    assert ("PID 104 (idle)", 2, 8, "doubtful") in pieces(second)
    assert [[gap.start for gap in lane.gaps] for lane in (first, second)] == [[1], [1, 5]]


def test_gaps_beyond_counting_are_joined_not_dropped():
    run = two_trials()
    for second in range(500):
        run.gap(second, second + 0.5)
    gaps = chart(run.evidence()).lanes[0].gaps
    assert (len(gaps), gaps[-1].end) == (201, 499.5)


def test_when_bars_must_go_the_blamed_ones_stay(monkeypatch):
    monkeypatch.setattr(lanes, "MOST_BARS", 5)
    evidence = runs.sweep(40, strays_every=40)
    assert [lane.label for lane in chart(evidence).lanes if lane.collisions] == ["0"]
    assert "36 bars are not drawn" in page.render(evidence, judge(evidence))


def test_memory_is_the_figure_that_the_check_judges():
    run = Run(memory_within_share=True)
    run.trial("modest", [0], reserved=0.25)
    spiky = run.trial("spiky", [0], reserved=0.25)
    run.read(spiky, reading(8, [0], allocator={spiky.assigned[0]: 5 * GIB}))
    run.use(run.trial("unmeasured", [1], uses=[]), 1, memory=())
    assert run.check("memory_within_share").findings[0].holders == ("spiky",)
    assert [
        (it.attempt.holder.name, it.peak, it.is_over) for it in page.fullest_first(Attribution(run.evidence()))
    ] == [
        ("spiky", 5 * GIB + 300 * MIB, True),
        ("unmeasured", None, False),
        ("modest", 500 * MIB, False),
    ]


def test_one_process_has_one_peak_on_the_page():
    run = Run()
    work = run.trial("a", [0], mib=480)
    run.read(work, reading(8, [0], allocator={work.assigned[0]: 189 * MIB}))
    evidence = run.evidence()
    result = judge(evidence)
    text = page.render(evidence, result) + result.advice[0].message  # the page is silent where nothing would be gained
    assert re.findall(r"4\d\d MiB", text) == ["489 MiB"] * 3  # table, card, advice


def test_a_failure_that_is_no_collision_is_marked_where_its_finding_says():
    run = Run()
    run.trial("a", [0], uses=[0, 1])
    marks = [(lane.label, it.check, *it.place[1:3]) for lane in chart(run.evidence()).lanes for it in lane.other_marks]
    assert marks == [("1", "uses_assigned_device", 2, 8)]


@pytest.mark.parametrize("time", [float("nan"), float("inf"), -1e300, 0])
def test_senseless_times_still_give_the_verdict(time):
    run = overwritten_mask()
    run.gap(time, time)
    run.use(run.process(origin="unknown"), 7, time, time)
    evidence = replace(run.evidence(), duration=time)
    assert "<title>FAIL example" in page.render(evidence, judge(evidence))
