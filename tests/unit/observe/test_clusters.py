"""Journals of an existing cluster: pods that see the same cards, other jobs, and nodes that are lost."""

import pytest

from placement_checks.checks.judge import judge
from placement_checks.evidence.model import Evidence, Outcome, Subject
from placement_checks.gpu.host import Host
from placement_checks.gpu.inventory import InstalledCard, Inventory
from placement_checks.observe.assemble import assemble
from placement_checks.observe.journal.events import (
    BecameDriver,
    HostAdded,
    HostLost,
    RayStarted,
    RayWorker,
    SamplerStopped,
)
from placement_checks.observe.journal.run_events import NodeDied, NodeFound
from placement_checks.observe.journal.work_events import Joining, Killed, WorkerDied, WorkerListed
from tests.unit.observe.journals import END, A, B, actor, claim, gone, row, started

CARDS = Inventory("1", (InstalledCard(A, "card", 100, 0), InstalledCard(B, "card", 100, 1)), (A, B), (A, B))


def on(host, *parts):
    return [event.replace(host=host) for part in parts for event in part]


def work(host, pid, slot, listed=None, end=20):
    """An actor that uses its card until it is killed. NVML lists it under its own PID, or as `listed`."""
    process, card = f"{pid}/1", (A, B)[slot]
    asked_for = [it.replace(node=host) if hasattr(it, "node") else it for it in actor(5, process, slot)]
    ending = [Killed(at=end, work=process), *gone(end, process)]
    return on(host, asked_for, claim(6, process, card), row(6, end, listed or process, card), ending)


def cluster(*parts, kernel="same"):
    """The hosts `a`, with the driver, and `b`."""
    events = [*started(0, "1/1"), BecameDriver(at=0, process="1/1"), *(event for part in parts for event in part)]
    lost = {event.host for event in events if isinstance(event, HostLost)}
    for name, its_kernel, tags in (("a", "same", ["a", None]), ("b", kernel, ["b"])):
        described = Host(name, CARDS, (A, B), kernel=its_kernel).as_json()
        events.insert(0, HostAdded(at=0, described=described, tags=tags, simulated=False, node=name))
        events += [SamplerStopped(at=END, host=name)] * (name not in lost)
    subject = Subject(name="s", path="s", document={"script": "s.py"})
    heading = Evidence(scenario=subject, gpus="real", outcome=Outcome(kind="finished", script_status=0))
    return assemble(heading, sorted(events, key=lambda event: event.at), began=0, ended=END)


def verdict(evidence):
    result = judge(evidence)
    return result.verdict, {finding.cause for check in result.checks for finding in check.findings}


@pytest.mark.parametrize(
    ("in_a", "in_b", "b_in_a", "a_in_b"),
    [("10/1", "20/1", "20/1", "10/1"), ("910/0", "920/0", "920/0", "910/0"), ("10/1", "920/0", "920/7", "10/0")],
    ids=["hostPID", "no hostPID", "one of each"],
)
@pytest.mark.parametrize("slot", [0, 1])
def test_each_process_counts_once_where_two_pods_list_it(in_a, in_b, b_in_a, a_in_b, slot):
    echoes = on("a", row(6.1, 20, b_in_a, (A, B)[slot])) + on("b", row(5.9, 20.1, a_in_b, A))
    evidence = cluster(work("a", 10, 0, in_a), work("b", 20, slot, in_b), echoes)
    assert len(evidence.devices) == 2
    assert sorted(it.process for it in evidence.contexts) == ["a/10/1", "b/20/1"]
    assert verdict(evidence) == (("pass", set()) if slot else ("fail", {"nodes_share_card"}))


def test_a_pods_worker_counts_once_where_its_id_is_a_threads_in_another_pod():
    evidence = cluster(work("b", 20, 1), on("a", row(6.1, 20, "7/1", B, thread=20)))
    assert [it.process for it in evidence.contexts] == ["b/20/1"]
    assert verdict(evidence) == ("pass", set())


def test_a_stranger_that_two_pods_list_is_one_doubt():
    evidence = cluster(work("a", 10, 0), on("a", row(8, 12, "99/0", B)), on("b", row(8.1, 12, "99/0", B)))
    assert len(evidence.contexts) == 2
    assert verdict(evidence) == ("inconclusive", {"unattributed_process"})


@pytest.mark.parametrize("since", [0.1, 8], ids=["there first", "later"])
def test_another_jobs_worker_on_a_whole_card_of_this_job_is_a_collision(since):
    other = row(since, 18, "99/1", A, of_other_job=True, before=since < 1)
    assert verdict(cluster(work("a", 10, 0), on("a", other))) == ("fail", {"other_job_on_card"})


def test_another_jobs_worker_on_another_card_is_a_note():
    result = judge(cluster(work("a", 10, 0), on("a", row(8, 12, "99/1", B, of_other_job=True))))
    assert result.verdict == "pass"
    assert any(note.startswith("Other jobs on the cluster: PID 99") for note in result.notes)


@pytest.mark.parametrize(("is_own", "expected"), [(True, "inconclusive"), (False, "pass")])
def test_only_the_jobs_own_worker_without_a_probe_is_a_doubt(is_own, expected):
    listed = WorkerListed(at=3, worker_id="w", pid=77, node="b")
    assert (
        verdict(cluster(work("a", 10, 0), [listed], on("b", [RayWorker(at=3, process="77/1", of_run=is_own)])))[0]
        == expected
    )


def lost(at, has_left=True):
    return on("b", [HostLost(at=at + 1, since=at, reason="it left the cluster", has_left=has_left)])


def test_a_node_that_leaves_after_its_work_spoils_no_pass():
    evidence = cluster(work("a", 10, 0), work("b", 20, 0, end=10), lost(15), kernel="other")
    assert {(gap.kind, gap.device[0], gap.start) for gap in evidence.gaps} == {("vacated", "b", 15)}
    assert verdict(evidence) == ("pass", set())


def test_a_node_that_leaves_with_work_on_it_is_a_doubt():
    busy = work("b", 20, 0, end=15)
    assert verdict(cluster(work("a", 10, 0), busy, lost(15), kernel="other")) == ("inconclusive", {"observation_gap"})


def test_a_node_that_stays_without_its_agent_is_a_doubt():
    evidence = cluster(work("a", 10, 0), lost(30, has_left=False), kernel="other")
    assert verdict(evidence) == ("inconclusive", {"observations_lost"})


@pytest.mark.parametrize(
    ("is_masked_by_ray", "mask", "verdict", "cause"),
    [
        (True, "1", "inconclusive", "entrypoint_gpu"),
        (False, "1", "fail", "driver_uses_gpu"),
        (True, "0", "fail", "driver_uses_gpu"),
        (True, None, "fail", "driver_uses_gpu"),
    ],
)
def test_an_entrypoint_may_have_a_gpu_of_its_own(is_masked_by_ray, mask, verdict, cause):
    script = [*started(1, "2/1", mask=mask), BecameDriver(at=1, process="2/1", is_masked_by_ray=is_masked_by_ray)]
    result = judge(cluster(work("a", 7, 0), on("a", script, claim(2, "2/1", B), row(2, 25, "2/1", B))))
    found = {finding.cause for check in result.checks for finding in check.findings}
    assert (result.verdict, found) == (verdict, {cause})


@pytest.mark.parametrize(("found", "launched", "has_gap"), [(-70, -80, True), (-50, -80, False), (-70, 0, False)])
def test_a_sampler_that_comes_later_than_workers_wait_for_it_leaves_a_gap(found, launched, has_gap):
    before = [NodeFound(at=found, node="b", name="b"), RayStarted(at=launched, daemons={})]
    assert bool(cluster(work("a", 10, 0), before).gaps) == has_gap


@pytest.mark.parametrize(("node_dies_at", "status"), [(20.5, "failed"), (40, "completed")])
def test_a_worker_that_a_raylet_ends_as_it_shuts_down_has_not_completed(node_dies_at, status):
    unasked = [event for event in work("b", 20, 0) if not isinstance(event, Killed)]
    joining = on("b", [Joining(at=4.9, process="20/1", cluster="c", worker_id="w", by="driver")])
    tables = [
        WorkerDied(at=20, worker_id="w", by_ray=True),
        NodeDied(at=node_dies_at, node="b", since=node_dies_at - 1),
    ]
    evidence = cluster(unasked, joining, tables, kernel="other")
    assert (evidence.outcome.kind, [holder.status for holder in evidence.holders]) == ("finished", [status])
