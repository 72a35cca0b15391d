"""`inspect --for` and `--follow` over minutes of literal looks: the alarms, the table, and what is forgotten."""

import json
import math
import random
from dataclasses import replace

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from placement_checks import inspection
from placement_checks.accounting.model import total
from placement_checks.checks.judge import judge
from placement_checks.cli import main
from placement_checks.evidence import files
from placement_checks.evidence.usage import TICK, UNKNOWN, Trace, spelt
from placement_checks.inspection import archive, monitor, pace
from placement_checks.inspection.recorder import LookRecorder
from placement_checks.observe.traces import Folded
from placement_checks.report import cards
from tests.unit.inspection.busy_cluster import BusyCluster, Sweep, followed_for
from tests.unit.inspection.looks import HEADING, Looks, Raylet


@pytest.fixture(autouse=True)
def _with_a_status_at_every_other_look(monkeypatch):
    monkeypatch.setattr(pace, "leisurely", lambda _: 7)
    monkeypatch.setattr(pace, "brisk", lambda _: 0)


def timeline(**steps):
    """A script that takes each step once, at so many seconds as its key ends with."""
    due = {float(key.removeprefix("at_")): step for key, step in steps.items()}

    def script(cluster):
        for at in [at for at in due if at <= cluster.now]:
            due.pop(at)(cluster)

    return script


def works(pid, slot, level=80, **fields):
    return lambda cluster: (cluster.node.actor(pid, slot, **fields), cluster.levels.update({pid: level}))


def turns(pid, level):
    return lambda cluster: cluster.levels.update({pid: level})


def ends(pid):
    return lambda cluster: cluster.end(pid)


def follow(folder, seconds, script, gpus=2, duration=math.inf, **expect):
    statuses = []
    with followed_for(seconds, BusyCluster(script, gpus)):
        inspected = inspection.inspect(duration=duration, out=folder, on_look=statuses.append, expect=expect)
    return inspected, statuses


def told(statuses):
    return [(alarm.check, *alarm.finding.holders) for status in statuses for alarm in status.alarms]


def command(folder, seconds, script, *options):
    with followed_for(seconds, BusyCluster(script, gpus=2)):
        return CliRunner().invoke(main, ["inspect", f"--out={folder}", *options], catch_exceptions=False)


@pytest.mark.parametrize("looks", ["--follow", "--for=100s"])
def test_each_failure_is_said_once_on_standard_error(tmp_path, looks):
    def opens(cluster):
        cluster.node.rows[101] = [1]

    script = timeline(at_0=works(100, 0), at_5=works(101, 1, 0, uses=[]), at_30=opens, at_80=ends(101))
    ran = command(tmp_path, 120, script, looks, "--expect=max_idle=15s", "--expect=min_busy=50%")
    assert [line.split()[1:4] for line in ran.stderr.splitlines()] == [
        ["FAIL", "max_idle:", "Model[1]"],
        ["FAIL", "min_busy:", "Model[1]"],
    ]
    assert ran.exit_code == 1


def test_each_empty_group_has_its_own_alarm(tmp_path):
    script = timeline(at_5=lambda it: it.placed.update(aaaa=1), at_30=lambda it: it.placed.update(bbbb=1))
    _, statuses = follow(tmp_path, 200, script, max_idle="10s")
    assert told(statuses) == [("max_idle",)] * 2
    assert [round(lull.seconds, -1) for lull in statuses[-1].lulls] == pytest.approx([190, 170], abs=10)


def test_a_trial_that_is_only_starting_raises_no_alarm(tmp_path):
    def opens(cluster):
        cluster.node.rows[100], cluster.levels[100] = [0], 90

    script = timeline(
        at_4=lambda it: it.placed.update(group=1),
        at_10=lambda it: it.node.trial(0, 100, 0, uses=[], group="group"),
        at_25=opens,
        at_200=ends(100),
    )
    inspected, statuses = follow(tmp_path, 300, script, max_idle="30s", min_busy="80%")
    assert (told(statuses), inspected.result.verdict) == ([], "pass")


@pytest.mark.parametrize(("seconds", "level"), [(0, 80), (200, UNKNOWN)], ids=["one look", "unknown time"])
def test_what_was_not_seen_never_passes_and_raises_no_alarm(tmp_path, seconds, level):
    script = timeline(at_0=works(100, 0, level))
    inspected, statuses = follow(tmp_path, seconds, script, duration=seconds and math.inf, max_idle=30, min_busy="50%")
    verdicts = {check.name: check.verdict for check in inspected.result.checks}
    assert (verdicts["max_idle"], verdicts["min_busy"], told(statuses)) == ("inconclusive", "inconclusive", [])
    assert not any(status.lulls for status in statuses)


def test_a_holder_has_not_ended_just_because_its_node_does_not_answer(tmp_path):
    script = timeline(
        at_5=works(100, 0, 0),
        at_15=lambda it: it.node.changes.update(error="Its raylet did not answer", survey=None),
        at_40=lambda it: (it.node.changes.clear(), it.levels.update({100: 80})),
    )
    assert told(follow(tmp_path, 100, script, min_busy="50%")[1]) == []


def test_work_does_not_turn_idle_while_the_last_looks_wait_for_a_leftover():
    node = Raylet()
    node.actor(100, 0)
    node.task(101, 1)
    looks = Looks(node).take(2)
    node.rest(101)
    looks.take().take(8, only=looks.recorder.unsettled)
    [times] = (entry.times for entry in looks.result.gpu_time if entry.kind == "actor")
    assert (times.unknown, times.idle) == pytest.approx((10, 0), abs=0.2)


def test_limits_and_lives_that_are_longer_than_the_window(tmp_path):
    script = timeline(
        at_5=lambda it: (it.node.actor(100, 0), it.flickering.add(100)),
        at_6=works(101, 1),
        at_100=turns(101, 0),
        at_400=ends(100),
    )
    _, statuses = follow(tmp_path, 500, script, max_idle="3m", min_busy="70%")
    assert told(statuses) == [("max_idle", "Model[1]"), ("min_busy", "Model[0]")]
    [lull] = statuses[-1].lulls
    assert (lull.holder, lull.seconds) == ("Model[1]", pytest.approx(395, abs=10))


def test_a_groups_forgotten_workers_do_not_make_it_look_empty(tmp_path):
    def script(cluster):
        cluster.placed["group"], pid = 1, 100 + int(cluster.now // 20)
        if pid not in cluster.levels:
            for earlier in list(cluster.levels):
                cluster.end(earlier)
            cluster.placed["group"] = 1
            works(pid, 0, group="group")(cluster)

    inspected, statuses = follow(tmp_path, 400, script, max_idle="20s", min_busy="50%")
    assert (told(statuses), inspected.result.verdict) == ([], "pass")


def test_a_fault_that_has_left_the_window_is_in_the_verdict_and_in_what_a_kill_would_leave(tmp_path):
    script = timeline(at_0=works(100, 0), at_10=works(101, 1, uses=[0]), at_30=ends(101), at_390=lambda _: save())
    left = []

    def save():
        left.append(judge(files.load(tmp_path / "inspect")))

    inspected, statuses = follow(tmp_path, 400, script)
    assert sorted(check for check, *_ in told(statuses)) == ["distinct_devices", "uses_assigned_device"]
    assert not statuses[-1].failing
    for result in (inspected.result, *left):
        assert [check.name for check in result.failed] == ["distinct_devices", "uses_assigned_device"]


def test_a_leak_keeps_failing_after_its_work_has_left_the_window(tmp_path):
    script = timeline(at_0=lambda it: it.node.task(100, 0), at_10=lambda it: it.node.rest(100))
    _, statuses = follow(tmp_path, 300, script)
    assert ([check for check, *_ in told(statuses)], [it.check for it in statuses[-1].failing]) == (["released"],) * 2


@pytest.fixture
def twin(monkeypatch):
    """Once there has been a look: the recorder of `inspect`, and one that gets the same looks and forgets nothing."""
    twin, add = [], LookRecorder.add

    def add_to_both(recorder, look, only=None):
        twin[:] = twin or [recorder, LookRecorder(recorder._began)]
        for each in twin:
            add(each, look, only)

    monkeypatch.setattr(LookRecorder, "add", add_to_both)
    return twin


@pytest.mark.parametrize("disk", ["with room", "full"])
def test_forgetting_changes_nothing_in_the_evidence_and_the_counters_agree_with_it(tmp_path, monkeypatch, twin, disk):
    if disk == "full":
        monkeypatch.setattr(archive.os, "pwrite", lambda _, line, __: len(line) // 2)
    inspected, statuses = follow(tmp_path, 600, Sweep(), gpus=4)
    saved, (kept, whole) = files.load(inspected.evidence), (recorder.evidence(HEADING) for recorder in twin)
    assert len(kept.holders) < len(whole.holders) / 2
    for name in ("holders", "processes", "assignments", "contexts", "gaps", "utilisation", "placed_groups", "queued"):
        assert len(getattr(saved, name)) == len(getattr(whole, name)), name
        assert all(record in getattr(saved, name) for record in getattr(whole, name)), name
    counted = total(entry.times for status in statuses for entry in status.counted)
    assert counted[:5] == pytest.approx(inspected.result.account.times[:5], abs=4 * 12)
    assert min(part for status in statuses for entry in status.counted for part in entry.times) >= 0


def at_random(seed):
    """A script in which tasks, actors, trials and their children come and go. A few of them are at fault."""
    dice, pids = random.Random(seed), iter(range(100, 10_000))

    def script(cluster):
        node, slot = cluster.node, dice.randrange(3)
        node.changes = {"error": "Its raylet did not answer", "survey": None} if dice.random() < 0.01 else {}
        there = next((pid for pid, it in node.workers.items() if it.slots and it.slots[0][0] == slot), None)
        resting = [pid for pid, it in node.workers.items() if not it.work]
        act, uses = dice.random(), [(slot + 1) % 3] if dice.random() < 0.02 else None
        if there is None:
            pid, group = next(pids), f"group{slot}" if dice.random() < 0.3 else None
            if act < 0.3:
                node.trial(pid, pid, slot, uses=uses, group=group)
            elif act < 0.6:
                node.actor(pid, slot, uses=uses, group=group)
            else:
                node.task(pid := resting[0] if resting else pid, slot, uses=uses, work=f"task {cluster.now}")
            cluster.placed |= {group: 1} if group and act < 0.6 else {}
            cluster.levels[pid] = dice.choice([80] * 15 + [0, UNKNOWN])
        elif act < 0.1:
            node.process(child := next(pids), parents=(there, 10, 1), uses=[slot])
            cluster.flickering.add(child)
        elif act < 0.13 and not node.workers[there].actor:
            node.rest(there)
        elif act < 0.4:
            for child in [pid for pid, it in node.processes.items() if there in it.ancestors and dice.random() < 0.9]:
                node.exit(child)
            cluster.end(there)

    return script


@pytest.mark.parametrize("seed", range(4))
def test_the_window_tells_the_faults_of_the_whole_evidence_and_no_others(tmp_path, monkeypatch, twin, seed):
    monkeypatch.setattr(monitor, "WINDOW", 20)
    inspected, statuses = follow(tmp_path, 300, at_random(seed), gpus=3, max_idle="30s", min_busy="20%")
    whole = judge(twin[1].evidence(replace(HEADING, scenario=inspected.result.scenario)))

    def outcome(result):
        return [(check.name, check.verdict, len(check.findings) + check.omitted) for check in result.checks]

    assert outcome(inspected.result) == outcome(whole)
    failures = {(check.name, name) for check in whole.failed for it in check.findings for name in it.holders or [None]}
    alarms = {(check, name) for check, *names in told(statuses) for name in names or [None]}
    assert alarms <= failures
    early = (check for check in whole.failed for it in check.findings if it.places and it.places[-1].end < 270)
    assert {check.name for check in early} <= {check for check, _ in alarms}


def test_a_context_whose_memory_keeps_changing_is_put_away_in_parts(tmp_path, monkeypatch):
    monkeypatch.setattr("placement_checks.inspection.recorder._MOST_MEMORY_CHANGES", 30)
    script = timeline(at_0=lambda it: (it.node.actor(100, 0), it.flickering.add(100)))
    inspected, statuses = follow(tmp_path, 400, script)
    contexts = files.load(inspected.evidence).contexts
    assert (len(contexts), sum(len(context.memory) for context in contexts)) == (4, pytest.approx(100, abs=3))
    assert (inspected.result.verdict, told(statuses)) == ("pass", [])
    assert max(row.memory for row in inspected.result.placements) < 900 * 2**20


def test_the_window_does_not_grow(tmp_path, monkeypatch):
    sizes, status = [], monitor.Monitor._status

    def measured(self, evidence):
        sizes.append(len(evidence.assignments) + sum(len(trace.runs()) for trace in evidence.utilisation))
        return status(self, evidence)

    monkeypatch.setattr(monitor.Monitor, "_status", measured)
    follow(tmp_path, 900, Sweep(), gpus=2)
    assert max(sizes[len(sizes) // 2 :]) < 1.5 * max(sizes[: len(sizes) // 4])


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.sampled_from([UNKNOWN, 0, 5, 100]), st.integers(1, 120)), min_size=1), st.floats(0, 200))
def test_the_rest_of_a_trace_has_the_same_runs(runs, at):
    whole = Folded(3, 3 + TICK * sum(ticks for _, ticks in runs), "".join(spelt(*run) for run in runs))
    rest, every = (Trace(device="", start=it.start, levels=it.levels).runs() for it in (whole.since(at), whole))
    assert rest == [run for run in every if run[1] > at]


def test_the_table_and_its_json_have_busy_and_idle_time(tmp_path):
    def script():
        return timeline(at_0=works(100, 0), at_1=works(101, 1, UNKNOWN), at_29=turns(100, 0))

    [first], [second] = (
        card["occupants"] for card in json.loads(command(tmp_path, 47, script(), "--follow", "--json").stdout)["cards"]
    )
    times = first["gpu_time"]["busy"], first["gpu_time"]["idle"], first["idle_for"]
    assert times == pytest.approx((28, 20, 20), abs=2)
    assert (second["gpu_time"]["unknown"], second["idle_for"]) == (pytest.approx(44, abs=3), None)
    inspected, _ = follow(tmp_path, 47, script())
    for width in (200, 80):
        heading, _, row, *_ = cards.lines(inspected.cards, width)
        assert heading.split()[-5:] == ["busy", "idle", "unknown", "idle", "for"]
        assert [int(float(word)) for word in row.split()[-8::2]] == pytest.approx([28, 20, 0, 20], abs=2)


def test_growing_times_do_not_print_the_table_again(tmp_path):
    script = timeline(at_0=lambda it: (it.node.actor(100, 0), it.flickering.add(100)), at_150=works(101, 1))
    assert command(tmp_path, 300, script, "--follow", "--json").stderr.count("GPU 0:") == 2


def test_a_borrower_and_simulated_figures_are_labelled(tmp_path):
    def script(cluster):
        cluster.node.machine = replace(cluster.node.machine, is_simulated=True)
        cluster.node.actor(100, 0)
        cluster.node.actor(101, uses=[0])
        cluster.node.describe_actor(101, class_name="Rollout")

    inspected, _ = follow(tmp_path, 10, script, borrows={"Rollout": "Model"})
    assert [occupant.state for occupant in inspected.cards[0].occupants] == ["in use", "borrowed"]
    assert "simulated" in list(cards.lines(inspected.cards, 120))[-1]
