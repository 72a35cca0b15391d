"""Whose a row of NVML's is, when its process has lost its parent, has died, or cannot be found."""

from dataclasses import replace

import pytest

from tests.unit.inspection.looks import Looks, Raylet

DAEMON = {"raylet": 10, "job": "ffffffff", "started": 50}
"""What the child of a prestarted worker shows."""
NOBODY = 5_000_000


@pytest.fixture
def node():
    """Two actors on a card each, and a third card."""
    raylet = Raylet(gpus=3)
    raylet.actor(100, 0, started=20, raylet=10)
    raylet.actor(101, 1, started=20, raylet=10)
    return raylet


def failed(looks):
    return [check.name for check in looks.result.failed]


@pytest.mark.parametrize("sign", [{"group": 100}, {"log_of": "head10-100"}], ids=str)
@pytest.mark.parametrize(("card", "failures"), [(0, []), (1, ["distinct_devices", "uses_assigned_device"])])
def test_a_living_actors_daemon_is_held_to_that_actors_card(node, sign, card, failures):
    node.process(200, uses=[card], **DAEMON, **sign)
    looks = Looks(node).take(12)
    assert (sorted(failed(looks)), looks.result.verdict) == (failures, "fail" if failures else "pass")


def test_a_daemon_without_a_sign_of_its_worker_is_a_doubt(node):
    node.process(200, uses=[0], **DAEMON)
    assert Looks(node).take(12).outcome == ("inconclusive", "unattributed_process")


@pytest.mark.parametrize("sign", [{"log_of": "a worker that has gone"}, {"started": 15}], ids=str)
def test_a_daemon_that_no_living_worker_can_have_started_is_a_leftover(node, sign):
    node.process(200, uses=[0], **DAEMON | sign)
    assert failed(Looks(node).take(12)) == ["released"]


def test_a_child_that_loses_its_parent_between_two_looks_stays_its_workers(node):
    node.process(200, parents=(199, 100, 10, 1), uses=[0], **DAEMON)
    looks = Looks(node).take()
    node.change_process(200, ancestors=(1,))
    assert (looks.take(12).outcome, looks.states[0]) == (("pass",), [(100, "in use"), (200, "in use")])


def test_a_workers_daemon_is_not_the_child_of_the_driver_that_adopted_it(node):
    node.driver(50, started=5)
    node.process(200, parents=(50, 5, 1), uses=[0], group=50, **DAEMON)
    assert Looks(node).take(2).outcome == ("inconclusive", "unattributed_process")


@pytest.mark.parametrize("sign", [{"parents": (50, 5, 1)}, {"group": 50}], ids=["child", "nohup"])
def test_a_drivers_child_has_no_reservation(node, sign):
    node.driver(50, started=5)
    node.process(200, uses=[0], started=50, **sign)
    assert Looks(node).take().outcome == ("fail", "driver_uses_gpu")


@pytest.mark.parametrize(
    ("facts", "verdict"),
    [
        ({}, "inconclusive"),
        ({"parents": (5, 1), "group": 50}, "inconclusive"),  # the driver's orphan, or the rest of its pipeline
        ({"parents": (199, 1)}, "inconclusive"),
        ({"started": 2}, "pass"),
        ({"user": 1001}, "pass"),
        ({"terminal": "/dev/pts/7"}, "pass"),
        ({"parents": (7, 1)}, "pass"),
    ],
    ids=str,
)
def test_a_process_that_may_be_a_drivers_orphan_is_a_doubt_and_any_other_a_tenant(node, facts, verdict):
    node.driver(50, started=5)
    node.process(7, "sshd", started=1)
    node.process(199, "sh", started=49)
    node.process(200, uses=[0], **{"started": 50} | facts)
    assert Looks(node).take().result.verdict == verdict


def test_a_row_that_names_no_process_is_a_doubt_about_that_row_alone(node):
    node.rows[NOBODY] = [2]
    looks = Looks(node).take(3)
    assert looks.result.verdict == "inconclusive"
    assert [(gap.kind, gap.device) for gap in looks.evidence.gaps] == [("unnamed_row", "head/GPU-head-2")]
    node.rows[101] = [0]
    assert "distinct_devices" in failed(Looks(node).take())


def test_one_stray_worker_beside_such_a_row_is_trusted_only_in_the_hosts_own_namespace(node):
    node.rows = {101: [0], NOBODY: [2]}
    assert Looks(node).take().result.verdict == "inconclusive"
    node.machine = replace(node.machine, pid_namespace="pid:[4026531836]")
    assert "uses_assigned_device" in failed(Looks(node).take())


@pytest.mark.parametrize("was_seen_alive", [True, False])
def test_a_dead_workers_row_is_a_leftover_of_the_fork_that_keeps_it(node, was_seen_alive):
    looks = Looks(node).take(was_seen_alive)
    node.leave(101)
    del node.processes[101]
    node.process(200, "ray::Model.fork", log_of="head10-101", **DAEMON)
    node.forks = {101: [200]}
    assert failed(looks.take(13)) == ["released"]
    [dead] = [process for process in looks.evidence.processes if process.pid == 101]
    assert (dead.gone, dead.kept_by) == (int(was_seen_alive), ("head/200/1",))


def test_a_row_that_outlasts_its_process_for_a_moment_is_neither_a_doubt_nor_a_leak(node):
    looks = Looks(node).take()
    node.leave(101)
    del node.processes[101]
    looks.take()
    node.exit(101)
    assert looks.take().outcome == ("pass",)
