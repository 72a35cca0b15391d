"""A pass needs positive evidence: of a process's end, of Ray's, of each node's sampler and of every line."""

import os
import threading
import types

import pytest

from placement_checks.checks.judge import judge
from placement_checks.evidence.model import Outcome
from placement_checks.observe.assemble import rules
from placement_checks.observe.assemble.serials import Serials
from placement_checks.observe.journal import events
from placement_checks.observe.journal.events import JournalEvent, RayStarted, RecordingFailure, Signalled, Stop
from placement_checks.observe.journal.journal import Journal
from placement_checks.observe.journal.run_events import (
    DaemonDismissed,
    DaemonStarted,
    NodeCounted,
    NodeDied,
    NodeFound,
    NodeMissed,
    WentIdle,
)
from placement_checks.observe.journal.work_events import (
    Exiting,
    GroupRemoved,
    Joining,
    Killed,
    Leaving,
    NodeStarted,
    Raised,
)
from placement_checks.run.cluster import relay
from placement_checks.run.live import pruning, window
from tests.unit.observe.journals import A, B, actor, claim, evidence, gone, row, started

JOINING = Joining(at=1, process="1/1", cluster="c", worker_id=None, by="driver")
LEAVING = Leaving(at=40, process="1/1", job="c:1", since=39)
RAYLET = DaemonStarted(at=0.9, daemon="3/1", name="raylet", starter="1/1")


def model(row_ends=10):
    """An actor that uses its card, and is killed at 10 s."""
    use = [*claim(6, "10/1", A), *row(6, row_ends, "10/1", A, of_run=True)]
    return [*actor(5, "10/1"), *use, Killed(at=9.9, work="10/1"), *gone(10, "10/1")]


def fork(at, process, *ancestors):
    return [event.replace(forked_from=ancestors) for event in started(at, process, worker="10/1#1")]


def verdict(*parts, **options):
    return judge(evidence(*parts, **options)).verdict


def test_a_dead_workers_row_lingers_and_only_its_living_forks_keep_it():
    forks = [*fork(7, "11/1", "10/1"), *gone(7.5, "11/1"), *fork(7.2, "12/1", "11/1", "10/1")]
    before_cuda, after_exec = fork(1, "13/1", "10/1"), [*fork(7, "14/1", "10/1"), *fork(7.1, "14/1")]
    found = evidence(model(row_ends=40), forks, before_cuda, after_exec)
    worker = next(process for process in found.processes if process.pid == 10)
    assert (worker.gone, worker.kept_by) == (10.2, ("h/12/1",))
    assert found.holders[0].attempts[0].end == 10.2
    assert [check.name for check in judge(found).failed] == ["released"]


@pytest.mark.parametrize("row_ends", [10, 10.3, 14])
def test_a_dead_workers_row_that_soon_drops_raises_no_alarm_though_the_card_has_its_next_holder(row_ends):
    successor = [*actor(10.1, "20/1"), *claim(10.25, "20/1", A), *row(10.25, 20, "20/1", A), *gone(20, "20/1")]
    assert verdict(model(row_ends), successor, Killed(at=19.9, work="20/1")) == "pass"


def test_a_row_that_names_no_process_hides_no_fault_on_another_card():
    stray = [*actor(5, "20/1", slot=1), *claim(6, "20/1", A), *row(6, 9, "20/1", A)]
    assert verdict(model(), row(6, 9, "99/0", B)) == "inconclusive"
    assert verdict(model(), row(6, 9, "99/0", B), stray) == "fail"


@pytest.mark.parametrize(
    ("more", "wanted"),
    [
        (gone(30, "3/1"), "error"),
        ([Signalled(at=39.99, process="3/1"), *gone(40, "3/1")], "error"),
        ([DaemonDismissed(at=41, daemon="3/1"), *gone(30, "3/1")], "error"),
        ([DaemonDismissed(at=29, daemon="3/1"), *gone(30, "3/1")], "pass"),
        ([Signalled(at=20, process="3/1"), *gone(41, "3/1")], "pass"),
        (gone(41, "3/1"), "pass"),
    ],
    ids=["killed", "killed at the last moment", "dismissed when dead", "removed", "outlived a signal", "shut down"],
)
def test_a_scripts_raylet_must_last_until_its_driver_leaves(more, wanted):
    assert verdict(JOINING, RAYLET, model(), LEAVING, more) == wanted


@pytest.mark.parametrize(("dismissed_at", "wanted"), [(41, "error"), (39, "pass")])
def test_a_node_that_ray_marks_as_dead_breaks_the_run_though_its_raylet_outlives_the_driver(dismissed_at, wanted):
    words = [NodeDied(at=40.01, node="n", since=39), DaemonDismissed(at=dismissed_at, daemon="3/1"), *gone(42, "3/1")]
    assert verdict(JOINING, RAYLET.replace(node="n"), model(), LEAVING, words) == wanted


def test_a_scenarios_raylet_must_last_while_contexts_are_watched():
    found = evidence(
        RayStarted(at=1, daemons={"3/1": "raylet"}), model(), gone(49, "3/1"), outcome=Outcome(kind="finished")
    )
    assert (found.outcome.kind, found.outcome.message) == ("broken", "Ray's raylet died 49.2 s into the run.")


@pytest.mark.parametrize(
    ("more", "wanted"),
    [
        ([], "inconclusive"),
        (gone(30, "1/1"), "inconclusive"),
        ([Signalled(at=30, process="1/1"), *gone(30, "1/1")], "pass"),
        ([*gone(30, "1/1"), JOINING.replace(at=35, process="2/1"), LEAVING.replace(process="2/1")], "pass"),
    ],
    ids=["still running", "vanished", "ended by the script", "started again"],
)
def test_a_scripts_driver_must_be_seen_to_leave(more, wanted):
    assert verdict(JOINING, model(), more) == wanted


@pytest.mark.parametrize(("idle_at", "status"), [(39.9, "running"), (40.6, "completed")])
def test_an_error_after_the_scripts_end_is_excused_only_if_the_task_ran_until_then(idle_at, status):
    task = [event.replace(kind="task", job="c:1") if hasattr(event, "kind") else event for event in actor(5, "10/1")]
    own = {"process": "10/1", "id": "10/1#1"}
    ends = [Raised(at=40.5, error="ValueError", **own), WentIdle(at=idle_at, **own)]
    assert [holder.status for holder in evidence(JOINING, task, LEAVING, ends).holders] == [status]


@pytest.mark.parametrize("teller", [LEAVING, GroupRemoved(group="g")], ids=["script ends", "group is removed"])
@pytest.mark.parametrize(
    ("told_at", "exit_at", "idle_at", "is_a_gap"),
    [
        pytest.param(40, 40.01, 40.02, False, id="cut short"),
        pytest.param(40, None, 40.02, True, id="the probe is silent"),
        pytest.param(40, 40.02, 40.01, True, id="over before its worker's exit"),
        pytest.param(40.01, 40, 40.02, True, id="its worker exited unasked, as for max_calls"),
        pytest.param(40.02, 40, 40.01, True, id="over before it was told"),
    ],
)
def test_a_task_needs_no_end_of_its_own_only_if_ray_cut_it_short(teller, told_at, exit_at, idle_at, is_a_gap):
    *start, assigned = actor(5, "10/1")
    task = [*start, assigned.replace(kind="task", job="c:1", group="g")]
    exiting = [Exiting(at=exit_at, process="10/1", on_purpose=False)] if exit_at else []
    idle = WentIdle(at=idle_at, process="10/1", id="10/1#1")
    found = evidence(JOINING, task, teller.replace(at=told_at), exiting, idle, gone(41, "10/1"))
    assert any("did not say how" in gap.reason for gap in found.gaps) == is_a_gap
    assert is_a_gap or [holder.status for holder in found.holders] == ["completed"]


@pytest.mark.parametrize(("gone_at", "wanted"), [(10, "inconclusive"), (42, "pass")])
def test_an_actor_dated_after_the_scripts_end_is_withdrawn_only_if_its_process_lived_until_then(gone_at, wanted):
    *start, assigned = actor(5, "11/1", slot=1)
    late = [*start, Killed(at=9.9, work="11/1"), assigned.replace(at=41), *gone(gone_at, "11/1")]
    assert verdict(JOINING, model(), late, LEAVING) == wanted


def test_a_holder_that_nobody_saw_end_or_live_has_not_completed():
    found = evidence([event.replace(host="elsewhere") for event in actor(5, "10/1")])
    assert [holder.status for holder in found.holders] == ["running"]
    assert any("a host that had no sampler" in gap.reason for gap in found.gaps)


@pytest.mark.parametrize(
    ("error", "wanted"), [(RuntimeError("no NVML"), "inconclusive"), (relay._NodeLeftError(), "pass")]
)
def test_a_node_whose_agent_fails_is_a_gap_but_not_one_that_leaves_at_once(tmp_path, monkeypatch, error, wanted):
    def fail(_relay):
        raise error

    monkeypatch.setattr(relay.Relay, "_new_agent", fail)
    journal = Journal(tmp_path)
    journal.create()
    terms = types.SimpleNamespace(journal=journal, drivers_node="head")
    assert relay.Relay({"NodeID": "late", "Resources": {}}, "late", terms).is_settled.wait(60)
    written = [event.replace(at=20) for event in journal]
    assert [type(event) for event in written] == [NodeFound, NodeCounted, NodeMissed]
    assert verdict(model(), written) == wanted


def test_a_node_whose_sampler_has_yet_to_start_is_a_gap_unless_it_came_after_the_end():
    assert verdict(model(), NodeFound(at=20, node="n", name="late")) == "inconclusive"
    assert verdict(model(), Stop(at=49), NodeFound(at=49.5, node="n", name="late")) == "pass"


@pytest.mark.parametrize(
    ("mask", "gpus", "cards"),
    [(None, 2, [A, B]), (None, 1, [A]), ("1,0", 2, [B, A]), (B, 1, [B]), (None, 3, None), ("0,9,1", 3, None)],
)
def test_a_nodes_cards_are_listed_only_if_each_of_its_slots_has_one(mask, gpus, cards):
    found = evidence(NodeStarted(at=1, node="n", mask=mask, order=None), NodeCounted(at=2, node="n", gpus=gpus))
    assert found.nodes == ({"n": tuple(f"h/{card}" for card in cards)} if cards else {})


def test_every_kind_of_event_has_a_rule_in_the_assembly_and_in_the_live_window():
    kinds = set(events._CLASSES.values())
    assert kinds == rules.KNOWN
    assert [kind for kind in kinds if not pruning.has_rule(kind(**dict.fromkeys(kind._required)))] == []


def test_an_event_without_a_rule_is_a_gap():
    novel = type("Novel", (JournalEvent,), {})(at=3)
    assert verdict(model(), novel) == "inconclusive"
    recent = window.Window()
    recent.add(novel)
    assert [type(event) for event in recent.events()] == [RecordingFailure]


def missing(lines, end=float("inf")):
    serials = Serials()
    assert list(serials.following(lines)) == list(lines)
    return serials.missing_before(end)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_threads_and_forks_leave_no_hole_in_the_numbers_and_a_lost_line_does(tmp_path):
    def write_some():
        for _ in range(200):
            journal.write(Stop())

    journal = Journal(tmp_path)
    journal.create()
    write_some()
    if not (child := os.fork()):
        write_some()
        os._exit(0)
    threads = [threading.Thread(target=write_some) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    os.waitpid(child, 0)
    lines = list(journal)
    assert (len(lines), len({line.serial[0] for line in lines}), missing(lines)) == (1200, 2, 0)
    assert missing(lines[:100] + lines[103:]) == 3


def test_a_line_that_is_lost_in_the_teardown_is_no_gap():
    lines = [Stop(at=1, serial=["w", 0]), Stop(at=60, serial=["w", 2])]
    assert (missing(lines, end=50), missing(lines, end=70)) == (0, 1)
