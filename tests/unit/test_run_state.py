"""What the keeper waits for once the workload has ended."""

import pytest

from placement_checks.observe.journal.events import BecameDriver, Gone, RowListed, Sighted, Started
from placement_checks.observe.journal.work_events import ActorDied, Exiting, Joining, Killed, WorkerDied
from placement_checks.run.keeper.run_state import Lingering, RunState
from tests.unit.observe.journals import A, actor, row, started


@pytest.mark.parametrize(
    ("sighting", "has_probe", "lingers"),
    [
        ({"of_run": True}, False, True),
        ({}, True, True),
        ({"is_local": False}, False, True),
        ({"before": True}, False, False),
        ({}, False, False),
    ],
    ids=["descendant", "probed", "host pid", "earlier tenant", "a run on other cards"],
)
def test_only_a_context_that_may_be_the_runs_is_waited_for(tmp_path, sighting, has_probe, lingers):
    state = RunState(tmp_path)
    state.journal.create()
    if has_probe:
        state.journal.write(Started(process="7/1", name="", worker=None, mask=None, order=None))
    state.journal.write(Sighted(process="7/1", name="", **{"is_local": True, "before": False, **sighting}))
    state.journal.write(RowListed(process="7/1", device="GPU-a", memory=1))
    state.update()
    assert bool(state.lingering.processes()) == lingers


def after(*events):
    lingering = Lingering()
    for event in (BecameDriver(process="1/1"), *events):
        lingering.follow(event)
    return lingering


@pytest.mark.parametrize(
    ("origin", "process", "lingers"),
    [
        (actor(1, "7/1"), "7/1", True),
        (started(1, "7/1", worker="6/1#1"), "7/1", True),
        (started(1, "7/1"), "7/1", False),
        (started(1, "1/1"), "1/1", False),
        ([], "900/0", False),
    ],
    ids=["a worker", "a worker's child", "the driver's child", "the driver", "host pid"],
)
def test_only_a_workers_graphics_row_is_waited_for(origin, process, lingers):
    assert bool(after(*origin, *row(2, None, process, A, graphics=True, of_run=True)).processes()) == lingers


@pytest.mark.parametrize(
    ("word", "is_exiting"),
    [
        (Exiting(process="7/1", on_purpose=False), True),
        (WorkerDied(worker_id="w"), True),
        (Killed(work="7/1"), True),
        (ActorDied(work="7/1", cause="orphaned"), True),
        (Gone(process="1/1", last_seen=3), True),
        (Exiting(process="8/1", on_purpose=False), False),
        (Killed(work="another"), False),
    ],
)
def test_a_lingering_worker_whose_exit_has_begun_is_waited_for_longer(word, is_exiting):
    joining = Joining(process="7/1", cluster="c", worker_id="w", by=None)
    assert after(joining, *actor(1, "7/1"), *row(2, None, "7/1", A), word).has_one_exiting() == is_exiting


def test_a_row_that_outlasts_its_process_is_waited_for_from_that_death_and_not_as_a_slow_exit():
    exit_and_death = [Exiting(process="7/1", on_purpose=False), Gone(at=30, process="7/1", last_seen=29.8)]
    lingering = after(*actor(1, "7/1"), *row(2, None, "7/1", A), *exit_and_death)
    assert lingering.processes()
    assert (lingering.has_one_exiting(), lingering.last_death()) == (False, 30)
