"""A planted fault never comes out as a pass, whatever one process, hook or node failed to get into the journal."""

from random import Random

import pytest

from placement_checks.observe.journal import events as ev
from placement_checks.observe.journal import work_events as work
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
        (faults.lingering_row, "actor", (ev.RowListed,)),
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


@pytest.mark.parametrize("kind", ["actor", "task"])
@pytest.mark.parametrize("last_word", [None, ev.Started, work.Joining])
def test_a_silent_workers_use_after_the_work_is_not_taken_for_the_drivers(kind, last_word):
    run = next(run for run in search.passing_saved() if not run.is_script)
    card = run.of(ev.RowListed)[0].device
    life = runs.Life(None, "70000/1", kind, None, run.ended + 2, run.ended + 3)
    events = life.beginning() + life.use(0, card=card) + life.ending(run.ended + 9)
    spoken = {None: (), ev.Started: (ev.Started,), work.Joining: (ev.Started, work.Joining)}[last_word]
    heard = [each for each in events if damages.writer_of(each, "driver") != life.process or isinstance(each, spoken)]
    assert run.changed([*run.events, *heard], later=9).verdict() != "pass"


def test_a_driver_that_falls_silent_before_it_joins_ray_hides_no_empty_group():
    run = next(run for run in map(runs.generated, map(Random, range(99))) if run.is_script and "actor" in run.name)
    faulty = faults.empty_reservation(run, Random(0))
    of_driver = [each for each in faulty.events if damages.writer_of(each, runs.DRIVER_PROCESS) == runs.DRIVER_PROCESS]
    silent = faulty.changed(each for each in faulty.events if each not in of_driver[2:])
    assert any("no driver of the script" in gap.reason for gap in silent.evidence().gaps)


def test_a_task_whose_start_was_not_written_is_not_taken_for_the_drivers_child():
    run = next(run for run in search.passing_saved() if not run.is_script)
    life = runs.Life(None, "70000/1", "task", None, run.ended + 2, run.ended + 3)
    events = life.beginning() + life.use(0, card=run.of(ev.RowListed)[0].device) + life.ending(run.ended + 9)
    heard = [event for event in events if not isinstance(event, work.Assigned)]
    assert run.changed([*run.events, *heard], later=9).verdict() == "inconclusive"
