"""From Ray's report of its queues, through the journal, to the evidence."""

import pytest
from ray.core.generated.gcs_pb2 import ResourceUsageBatchData

from placement_checks.observe.journal.work_events import Cancelled, GroupAsked, NodeStarted, Submitted
from placement_checks.observe.probe.waits import Waits
from placement_checks.ray_internals import queues
from tests.unit.observe import journals

JOB, GROUP = b"\1\0\0\0", "ab" * 18
SHARE = {"GPU": 0.6}


def report(shape=SHARE, free=2, tries=None, job=JOB, is_draining=False, **demand):
    """Two nodes of two GPUs. The first has 0.4 free, and the request in its queue; or a group is pending."""
    usage = ResourceUsageBatchData()
    first = usage.batch.add(node_id=b"\1", resources_total={"GPU": 2}, resources_available={"GPU": 0.4})
    usage.batch.add(
        node_id=b"\2", resources_total={"GPU": 2}, resources_available={"GPU": free}, is_draining=is_draining
    )
    if tries is None:
        first.resource_load_by_shape.resource_demands.add(shape=shape, **{"num_ready_requests_queued": 1} | demand)
    else:
        group = usage.placement_group_load.placement_group_data.add(
            placement_group_id=bytes.fromhex(GROUP), creator_job_id=job, stats={"scheduling_attempt": tries}
        )
        group.bundles.add(unit_resources=shape)
    return queues.parsed(usage.SerializeToString(), JOB)


def told(report_at, times=range(10, 20)):
    waits = Waits()
    return [event for at in times for event in waits.look(report_at(at), at)]


def test_a_wait_is_told_with_the_least_that_was_free():
    [event] = told(lambda at: report(free=1.4 if at == 13 else 2))
    assert (event.since, event.at, event.queued_on, event.count) == (10, 18, "01", 1)
    assert [node["free"] for node in event.nodes] == [{"GPU": 0.4}, {"GPU": 1.4}]


@pytest.mark.parametrize(
    "report_at",
    [
        pytest.param(lambda at: report(free=0 if at == 14 else 2), id="no room for a moment"),
        pytest.param(lambda at: report(num_ready_requests_queued=int(at != 14)), id="placed meanwhile"),
        pytest.param(lambda at: report(num_ready_requests_queued=0, num_infeasible_requests_queued=1), id="infeasible"),
        pytest.param(lambda at: report(SHARE | {"CPU": 1}), id="no CPU"),
        pytest.param(lambda at: report(is_draining=True), id="draining"),
        pytest.param(lambda at: report(tries=3), id="a group that Ray has not tried since"),
        pytest.param(lambda at: report(tries=at, job=b"\2\0\0\0"), id="another job's group"),
    ],
)
def test_what_is_no_wait_beside_room(report_at):
    assert told(report_at) == []


def test_two_looks_far_apart_show_nothing():
    assert told(lambda _: report(), times=[10, 40]) == []


def test_a_wait_that_does_not_change_is_told_ever_more_rarely():
    assert 5 < len(told(lambda _: report(), times=range(3600))) < 12


def test_the_names_of_a_groups_resources():
    shape = {f"{name}_group_{index}{GROUP}": it for name, it in (("GPU", 1), ("bundle", 0.001)) for index in ("", "2_")}
    assert list(report(shape).leases) == [queues.QueuedDemand(((("GPU", 1),),), "01", GROUP, 2)]


def asked(work, at=5, **fields):
    return Submitted(at=at, work=work, by="driver", function=f"code.{work}", **{"resources": SHARE} | fields)


def test_the_evidence_names_who_waited_and_the_cards_of_an_empty_node():
    [wait] = journals.evidence(
        NodeStarted(at=1, node="02", mask="1,0", order=None),
        [asked("stuck"), asked("later", at=12), asked("whole", resources={"GPU": 1}), asked("cancelled")],
        Cancelled(at=11, work="cancelled"),
        told(lambda _: report()),
    ).waits
    assert [it.name for it in wait.waiters] == ["stuck"]
    assert wait.nodes[1].devices == (f"h/{journals.B}", f"h/{journals.A}")


def test_another_jobs_request_is_not_the_runs():
    assert journals.evidence(asked("whole", resources={"GPU": 1}), told(lambda _: report())).waits == ()


def test_a_trial_waits_as_its_group():
    of_tune = GroupAsked(at=5, group=GROUP, bundles=[], by="driver")
    [wait] = journals.evidence(of_tune, told(lambda at: report(tries=at))).waits
    assert (wait.strategy, [it.kind for it in wait.waiters]) == ("PACK", ["trial"])


def test_one_confined_task_behind_a_long_backlog_is_noticed():
    backlog = [asked(f"task{number}") for number in range(100)]
    [wait] = journals.evidence(backlog, asked("kept", at=6, is_confined=True), told(lambda _: report())).waits
    assert (wait.is_confined, len(wait.waiters)) == (True, 64)


@pytest.mark.parametrize(("died", "waiters"), [(True, ["actor"]), (False, [])])
def test_an_actor_that_has_run_waits_only_for_its_restart(died, waiters):
    *_, begun = journals.actor(6, "7/1")
    life = [
        asked("7/1", kind="actor").replace(function="code.actor"),
        begun,
        *(journals.gone(8, "7/1") if died else []),
    ]
    waits = journals.evidence(journals.started(5.5, "7/1"), life, told(lambda _: report())).waits
    assert [it.name for wait in waits for it in wait.waiters] == waiters
