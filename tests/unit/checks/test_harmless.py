"""Scouts and the driver's use after the work are notes, and nothing that only resembles them is."""

from dataclasses import replace

import pytest

from placement_checks.checks.judge import judge
from tests.unit.records import Run


def scouted(*, scout=None, engine=None, bundles=(1,)):
    run = Run()
    run.group("engines", *bundles)
    inside = {"group": "engines", "bundle": 0}
    run.actor("scout", [0], **{"uses": [], "reserved": 0.001, "start": 1, "end": 2, **inside} | (scout or {}))
    run.actor("engine", **{"on": [0], "start": 3, "end": 9, **inside} | (engine or {}))
    return run


@pytest.mark.parametrize("scout", [{}, {"bundle": None}])
def test_a_scout_is_a_note(scout):
    result = scouted(scout=scout).judged()
    assert result.verdict == "pass"
    assert any("scout opened no context" in note for note in result.notes)


@pytest.mark.parametrize(
    "run",
    [
        scouted(engine={"uses": []}),
        scouted(scout={"start": 10, "end": 11}),
        scouted(scout={"end": 9, "reserved": 0.5}, engine={"reserved": 0.5}),
        scouted(scout={"group": None, "bundle": None}),
        scouted(engine={"on": [1], "bundle": 1}, bundles=(1, 1)),
        scouted(engine={"bundle": 1, "reserved": 0.5}, bundles=(0.5, 0.5)),
    ],
    ids=["nothing uses it", "it came after", "it stayed", "outside the group", "another card", "another bundle"],
)
def test_idle_work_that_is_no_scout_fails(run):
    assert ("scout",) in [found.holders for found in run.check("reserved_gpus_used").findings]
    assert run.verdict("reserved_gpus_used") == "fail"


def test_a_scout_raises_no_alarm_while_the_work_that_follows_may_yet_come():
    run = Run()
    run.group("engines", 1)
    run.actor("scout", [0], uses=[], reserved=0.001, end=2, group="engines", bundle=0)
    assert not run.judged("ongoing").failed
    assert run.causes() == {"never_used"}


def test_earlier_formats_keep_their_verdict_on_a_scout():
    assert judge(replace(scouted().evidence(), first_format=2)).verdict == "fail"


def evaluated(*, at=12, card=0, is_private=True, has_work=True, since=0, run=None):
    run = run or Run()
    if has_work:
        run.trial("a", [0])
    run.use(run.driver(), card, start=at, end=29)
    return judge(replace(run.evidence(), private_ray=is_private, since=since))


@pytest.mark.parametrize("card", [0, 1])
def test_the_drivers_use_after_the_work_is_a_note(card):
    result = evaluated(card=card)
    assert result.verdict == "pass"
    assert any(f"The driver used GPU {card} after" in note for note in result.notes)


@pytest.mark.parametrize(
    "changes",
    [{"at": 0.5}, {"at": 5}, {"at": 5, "card": 1}, {"is_private": False}, {"has_work": False}],
    ids=["before", "during", "during, on another card", "on a cluster", "without any work"],
)
def test_any_other_use_by_the_driver_fails(changes):
    assert [fault.root.cause for fault in evaluated(**changes).faults] == ["driver_uses_gpu"]


def test_naming_the_check_fails_the_use_after_the_work_too():
    assert evaluated(run=Run(no_unreserved_use=True)).verdict == "fail"


def test_a_placement_group_keeps_its_card_after_its_workers_have_ended():
    run = Run()
    run.group("kept", 1)
    run.actor("a", [0], group="kept", bundle=0)
    assert evaluated(run=run, has_work=False).verdict == "fail"


def test_a_window_that_has_dropped_the_work_does_not_blame_the_driver():
    assert not evaluated(has_work=False, since=10).failed
