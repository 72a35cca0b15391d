"""A planted fault never comes out as a pass, whatever one process, hook or node failed to get into the journal."""

from random import Random

import pytest

from placement_checks.observe import events as ev
from placement_checks.observe import work_events as work
from tests.unit.observe.false_passes import damages, faults, runs, search

SEEDS_PER_FAULT = 8


@pytest.mark.parametrize("number", range(len(faults.FAULTS)), ids=[fault.__name__ for fault in faults.FAULTS])
def test_no_damage_hides_a_fault(number):
    seeds = range(number, SEEDS_PER_FAULT * len(faults.FAULTS), len(faults.FAULTS))
    outcomes = [(seed, *trial) for seed in seeds for trial in search.trials(seed)]
    assert [outcome for outcome in outcomes if outcome[-1] == "pass"] == []
    assert any(damage is None and verdict == "fail" for _, _, damage, verdict in outcomes)


@pytest.mark.parametrize("seed", range(20))
def test_a_correct_run_passes_also_if_its_lines_arrive_a_little_late(seed):
    run = runs.generated(Random(seed))
    late_worker = damages.Damage("process", "10/1", "deliver late", position=0, seconds=0.3, is_numbered=True)
    variants = [run, runs.behind_host_pids(run), late_worker.done_to(run)]
    assert [variant.verdict() for variant in variants] == ["pass"] * 3


def test_there_are_passing_journals_of_real_ray_to_plant_faults_in():
    assert {run.is_script for run in search.passing_saved()} == {True, False}


def first_with(fault, kind):
    """The first generated run with work of this kind in which the fault can be planted."""
    for seed in range(1000):
        run = runs.generated(random := Random(seed))
        if kind in run.name and (faulty := faults.planted(run, fault, random)):
            return faulty
    raise AssertionError("there is none")


@pytest.mark.parametrize(
    ("fault", "kind", "silenced"),
    [
        (faults.unused_reservation, "actor", (work.Assigned, work.Constructed)),
        (faults.unused_reservation, "trial", (work.HolderAdded,)),
        (faults.empty_reservation, "trial", (work.GroupAsked,)),
        (faults.lingering_row, "actor", (ev.Row,)),
    ],
    ids=["an actor's start", "a trial", "a placement group", "a row"],
)
def test_what_one_writer_leaves_out_is_missed_on_the_word_of_another(fault, kind, silenced):
    """These have no numbers, so the lines were never written."""
    run = first_with(fault, kind)
    silent = run.changed(event for event in run.events if not isinstance(event, silenced))
    assert any(gap.kind == "unrecorded" for gap in silent.evidence().gaps)


def test_a_trial_whose_worker_has_a_late_clock_is_not_taken_for_withdrawn():
    run = first_with(faults.unused_reservation, "trial")
    late = run.changed(
        event.replace(at=event.at + 1) if isinstance(event, work.Assigned) else event for event in run.events
    )
    assert any("was running before its worker" in gap.reason for gap in late.evidence().gaps)
