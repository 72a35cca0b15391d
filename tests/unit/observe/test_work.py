"""From literal journals to holders, attempts, endings and placement groups."""

import tracemalloc

import pytest

from placement_checks.checks.judge import judge
from placement_checks.evidence.model import Evidence, Outcome, Subject
from placement_checks.gpu.host import Host
from placement_checks.gpu.inventory import InstalledCard, Inventory
from placement_checks.observe.assemble import assemble
from placement_checks.observe.journal.events import (
    BecameDriver,
    Gone,
    HostAdded,
    RowGone,
    RowListed,
    SamplerStopped,
    Sighted,
    Started,
)
from placement_checks.observe.journal.work_events import (
    ActorDied,
    ActorPlaced,
    Assigned,
    Cancelled,
    Constructed,
    Dropped,
    Exiting,
    GroupAsked,
    GroupGivenBack,
    GroupPlaced,
    GroupRemoved,
    HolderActor,
    HolderAdded,
    HolderError,
    HolderRestarted,
    HolderStatus,
    Joining,
    Killed,
    Leaving,
    Raised,
    Repeated,
    Submitted,
    TaskEnded,
    WorkerDied,
    WorkerListed,
)

CARD, JOB, SCRIPT_END, END = "GPU-aaaa", "ray:1", 40, 50
HOST = Host("h", Inventory("1", (InstalledCard(CARD, "card", 100, 0),), (CARD,), (CARD,)), (CARD,))
OPENING = [
    HostAdded(at=0, described=HOST.as_json(), tags=[None], simulated=False),
    BecameDriver(at=0, process="1/1"),
    Joining(at=0, process="1/1", cluster="ray", worker_id=None, by="driver"),
]
LEAVING = Leaving(at=SCRIPT_END, process="1/1", job=JOB, since=SCRIPT_END - 0.5)


def asked(at, work, kind="actor", gpus=0.25, by="driver", **more):
    resources = {"GPU": gpus} if gpus else None
    return Submitted(at=at, work=work, kind=kind, by=by, resources=resources, **{"function": f"mine.{work}", **more})


def began(at, work, pid, kind="actor", gpus=0.25, **more):
    """The assignment is `PID/1#1`, and Ray's id for the worker is its PID."""
    facts = {"function": f"mine.{work}", "node": "n", "group": None, "job": JOB, "no_masks": "", "order": None} | more
    facts |= {"slots": [(0, gpus)] * bool(gpus), "ray_ids": ["0"] * bool(gpus), "runtime_env_mask": None, "mask": "0"}
    return [
        Joining(at=at - 0.05, process=f"{pid}/1", cluster="ray", worker_id=str(pid), by="driver"),
        Assigned(at=at, process=f"{pid}/1", id=f"{pid}/1#1", work=work, kind=kind, **facts),
        *[Constructed(at=at + 0.01, process=f"{pid}/1", id=f"{pid}/1#1")] * (kind == "actor"),
    ]


def ran(at, work, pid, kind="actor", gpus=0.25, by="driver", group=None, **more):
    return [asked(at - 0.1, work, kind, gpus, by, group=group, **more), *began(at, work, pid, kind, gpus, group=group)]


def returned(at, pid):
    return TaskEnded(at=at, process=f"{pid}/1", id=f"{pid}/1#1")


def raised(at, pid, error="ValueError: no"):
    return Raised(at=at, process=f"{pid}/1", id=f"{pid}/1#1", error=error)


def died(at, pid, **more):
    """The process goes three seconds after Ray takes it for dead."""
    return [WorkerDied(at=at, worker_id=str(pid), **more), Gone(at=at + 3.2, process=f"{pid}/1", last_seen=at + 3)]


def used(at, pid):
    return [
        Sighted(at=at, process=f"{pid}/1", name="", is_local=True, before=False, of_run=True, worker="driver"),
        RowListed(at=at, process=f"{pid}/1", device=CARD, memory=50),
    ]


def heading(outcome="finished", script=True):
    subject = Subject(name="s", path="s", document={"script": "s.py"} if script else {})
    return Evidence(scenario=subject, gpus="real", outcome=Outcome(kind=outcome))


def evidence(*parts, outcome="finished", script=True):
    events = [*OPENING, SamplerStopped(at=END), *[LEAVING] * (script and outcome == "finished")]
    events += [event for part in parts for event in (part if isinstance(part, list) else [part])]
    return assemble(heading(outcome, script), sorted(events, key=lambda event: event.at), began=0, ended=END)


def statuses(*parts, **options):
    return {holder.name: holder.status for holder in evidence(*parts, **options).holders}


def roots(found):
    return {work.role: work.root for work in found.assignments if work.kind != "driver"}


# Holders.


def test_each_worker_that_reserves_a_gpu_is_a_holder_whoever_started_it():
    found = evidence(
        ran(1, "launcher", 10, "task", gpus=0),
        ran(2, "Outer", 11, by="10/1#1"),
        returned(2.5, 10),
        ran(3, "Inner", 12, by="11/1#1"),
        began(4, "OfLostDescent", 13),
    )
    assert [(it.name, it.attempts[0].root) for it in found.holders] == [
        ("Outer[0]", "h/11/1#1"),
        ("Inner[0]", "h/12/1#1"),
        ("OfLostDescent[0]", "h/13/1#1"),
    ]
    assert [work.parent for work in found.assignments[:4]] == ["driver", "h/10/1#1", "h/11/1#1", None]


def test_work_without_a_gpu_is_the_nearest_living_reservers_or_else_stands_alone():
    found = evidence(
        ran(1, "Top", 10),
        ran(2, "middle", 11, "task", by="10/1#1"),
        ran(3, "Early", 12, gpus=0, by="11/1#1"),
        returned(4, 11),
        ran(5, "Late", 13, gpus=0, by="12/1#1"),
        ran(6, "Alone", 14, gpus=0),
        ran(7, "AlsoAlone", 15, gpus=0, by="14/1#1"),
        began(8, "Lost", 16, gpus=0),
    )
    wanted = {"Early": "h/11/1#1", "Late": "h/10/1#1", "Alone": "h/14/1#1", "AlsoAlone": "h/15/1#1", "Lost": None}
    assert roots(found).items() >= wanted.items()


def test_work_that_stands_alone_is_a_holder_only_if_it_used_a_gpu_itself():
    heir = began(5, "heir", 11, "task", gpus=0)[1].replace(id="11/1#2")
    parts = ran(1, "Idle", 10, gpus=0), ran(1, "user", 11, "task", gpus=0), used(2, 11), returned(3, 11)
    assert statuses(*parts, asked(4, "heir", "task", gpus=0), heir) == {"user[0]": "completed"}


def test_what_the_actors_of_a_scenario_start_is_a_holder_but_not_what_a_trial_starts():
    def names(kind, **trial):
        added = HolderAdded(at=0, holder="top", name="top", kind=kind, group="g", bundles=[])
        parts = ran(1, "Top", 10, **trial), HolderActor(at=1, holder="top", work="Top"), ran(2, "A", 11, by="10/1#1")
        ending = HolderStatus(at=5, holder="top", status="completed"), ActorDied(at=6, work="B", cause="orphaned")
        return statuses(added, *parts, asked(3, "B", by="10/1#1"), *ending, script=False)

    assert names("actor") == {"top": "completed", "A[0]": "completed", "B[0]": "pending"}
    assert names("trial", holder="top") == {"top": "completed"}


def test_a_serve_replica_is_named_by_its_deployment():
    function = "ray.serve._private.deployment_info.ServeReplica:app:Model.v2"
    parts = began(1, "up", 10, function=f"{function}.__init__"), asked(2, "waits", function=function)
    assert statuses(*parts) == {"Model.v2[0]": "completed", "Model.v2[1]": "pending"}


# Attempts and ends.


def test_retries_are_attempts_of_one_holder_and_the_last_decides():
    tries = ran(1, "job", 10, "task"), raised(2, 10), returned(2, 10), began(3, "job", 11, "task"), died(4, 11)
    [holder] = evidence(*tries, began(5, "job", 12, "task"), returned(6, 12)).holders
    assert [(it.ending, it.progressed) for it in holder.attempts] == [("failed", False)] * 2 + [("completed", True)]
    assert (holder.status, statuses(*tries)) == ("completed", {"job[0]": "failed"})


def test_a_kill_that_allows_a_restart_excuses_only_the_process_that_it_ended():
    restart = Killed(at=2, work="A", may_restart=True), died(2.1, 10), began(6, "A", 11)
    [holder] = evidence(ran(1, "A", 10), *restart, died(9, 11, error="boom")).holders
    assert [(it.ending, it.error) for it in holder.attempts] == [
        ("completed", None),
        ("failed", "its process died: boom"),
    ]


def asks(at):
    return {
        "kill": ("actor", Killed(at=at, work="it")),
        "out of scope": ("actor", ActorDied(at=at, work="it", cause="orphaned")),
        "exit_actor": ("actor", Exiting(at=at, process="11/1", on_purpose=True)),
        "forced cancel": ("task", Cancelled(at=at, work="it", force=True)),
        "forced cancel of its parent": ("task", Cancelled(at=at, work="owner", force=True)),
        "its owner's end": ("task", died(at, 10)),
        "its group's removal": ("task", GroupRemoved(at=at, group="g")),
        "ray.shutdown": ("actor", Leaving(at=at, process="1/1", job=JOB, since=at)),
    }


def ended(ask, at):
    """A worker that is asked to end at that time, and that Ray takes for dead at 5 s."""
    kind, event = asks(at)[ask]
    parts = ran(1, "owner", 10, "task", gpus=0), ran(2, "it", 11, kind, by="10/1#1", group="g"), event, died(5, 11)
    found = evidence(*parts, outcome="timeout")
    [holder] = found.holders
    return holder.status, holder.attempts[0].end, next(it.exit_began for it in found.processes if it.pid == 11)


@pytest.mark.parametrize("ask", asks(0))
def test_a_death_is_a_bad_end_unless_it_was_asked_for_beforehand(ask):
    assert ended(ask, at=4) == ("completed", 8, 4)
    assert ended(ask, at=5.01) == ("failed", 8, 5)


@pytest.mark.parametrize(
    ("kind", "events", "status"),
    [
        pytest.param("actor", [raised(2, 10), *died(2.1, 10)], "failed", id="constructor raised"),
        pytest.param("actor", [Gone(at=3, process="10/1", last_seen=2.8)], "failed", id="seen by the sampler alone"),
        pytest.param("actor", [ActorDied(at=3, work="it", cause="failed")], "failed", id="its node died"),
        pytest.param("actor", [Exiting(at=2, process="10/1", on_purpose=False), *died(3, 10)], "failed", id="SIGTERM"),
        pytest.param("actor", died(3, 10, by_ray=True), "completed", id="ended by Ray"),
        pytest.param("actor", died(SCRIPT_END + 1, 10), "completed", id="ended with the script"),
        pytest.param("task", [], "completed", id="cut off by the script's end"),
        pytest.param("task", [returned(2, 10), *died(3, 10)], "completed", id="died after it returned"),
        pytest.param("task", [raised(2, 10, None), returned(2, 10)], "completed", id="cancelled"),
        pytest.param("task", [raised(2, 10), returned(2, 10), Cancelled(at=3, work="it")], "failed", id="late cancel"),
    ],
)
def test_how_it_ended(kind, events, status):
    assert statuses(ran(1, "it", 10, kind), events) == {"it[0]": status}


def test_a_detached_actor_outlives_its_driver_so_its_later_death_is_its_own():
    first_driver = [
        Joining(at=0.5, process="2/1", cluster="ray", worker_id=None, by="driver"),
        Leaving(at=5, process="2/1", job="ray:2", since=5),
    ]
    parts = [asked(1, "Detached", detached=True), asked(1, "Attached")]
    parts += began(2, "Detached", 10, job="ray:2") + began(2, "Attached", 11, job="ray:2")
    assert statuses(first_driver, parts, died(9, 10), died(6, 11)) == {
        "Detached[0]": "failed",
        "Attached[0]": "completed",
    }


def test_no_exit_begins_for_a_worker_whose_task_was_over_or_only_interrupted():
    over = ran(1, "over", 10, "task", group="g"), returned(2, 10), GroupRemoved(at=3, group="g")
    at_limit = ran(1, "last", 12, "task"), returned(2, 12), Exiting(at=2.1, process="12/1", on_purpose=False)
    parts = *over, Cancelled(at=3, work="over", force=True), ran(1, "busy", 11, "task"), Cancelled(at=3, work="busy")
    found = evidence(*parts, *at_limit, outcome="timeout")
    assert {it.pid: it.exit_began for it in found.processes} == {1: None, 10: None, 11: None, 12: 2.1}
    assert [holder.status for holder in found.holders] == ["completed", "running", "completed"]


# Work that never got its turn.


def dropped(at):
    return [Dropped(at=at, work="it"), ActorDied(at=at + 0.02, work="it", cause="orphaned")]


@pytest.mark.parametrize(
    ("kind", "events", "status"),
    [
        pytest.param("actor", [], "pending", id="still waits"),
        pytest.param("actor", [Killed(at=3, work="it")], "withdrawn", id="killed"),
        pytest.param("task", [Cancelled(at=3, work="it")], "withdrawn", id="cancelled"),
        pytest.param("task", [Cancelled(at=3, work="owner")], "withdrawn", id="its parent cancelled"),
        pytest.param("task", [Cancelled(at=3, work="owner", recursive=False)], "pending", id="only its parent"),
        pytest.param("task", died(3, 10), "withdrawn", id="its owner died"),
        pytest.param("task", died(SCRIPT_END - 0.1, 10), "pending", id="its owner went as the script did"),
        pytest.param("task", [GroupRemoved(at=3, group="g")], "withdrawn", id="its group removed"),
        pytest.param("actor", dropped(3), "withdrawn", id="dropped"),
        pytest.param("actor", dropped(LEAVING.since - 0.001), "withdrawn", id="dropped before a last call"),
        pytest.param("actor", dropped(SCRIPT_END - 0.1), "pending", id="dropped as the script ended"),
        pytest.param("actor", [Dropped(at=3, work="it")], "pending", id="dropped while a call waits"),
        pytest.param("actor", began(SCRIPT_END + 0.3, "it", 11), "pending", id="began as the others were dropped"),
        pytest.param("actor", [ActorDied(at=3, work="it", cause="failed")], "failed", id="could not be set up"),
    ],
)
def test_work_that_never_got_its_turn(kind, events, status):
    parts = ran(1, "owner", 10, "task", gpus=0), asked(2, "it", kind, by="10/1#1", group="g")
    [holder] = evidence(*parts, events).holders
    got = holder.name, holder.kind, holder.status, holder.bundles, holder.attempts
    assert got == ("it[0]", kind, status, ({"GPU": 0.25},), ())


@pytest.mark.parametrize(("outcome", "wanted"), [("timeout", {"job[0]": "pending"}), ("finished", {})])
def test_work_without_a_gpu_that_waits_is_a_holder_only_at_a_timeout(outcome, wanted):
    assert statuses(asked(1, "job", "task", gpus=0), outcome=outcome) == wanted


# Trials.


def added(at, trial, **more):
    return HolderAdded(at=at, holder=trial, name=trial, kind="trial", group="trials", bundles=[{"GPU": 1}], **more)


def tried(at, trial, pid, status):
    error = [HolderError(at=at + 1, holder=trial, error="boom")] * (status == "failed")
    return [*ran(at, f"actor {pid}", pid, holder=trial), *error, HolderStatus(at=at + 1, holder=trial, status=status)]


def test_a_trial_that_is_stopped_before_its_turn_is_withdrawn():
    assert statuses(added(0, "a"), HolderStatus(at=5, holder="a", status="completed")) == {"a": "withdrawn"}


def test_a_trial_that_is_stopped_while_it_waits_for_a_retry_has_failed():
    later = [HolderStatus(at=3, holder="a", status="pending"), HolderStatus(at=5, holder="a", status="completed")]
    assert statuses(added(0, "a"), tried(1, "a", 10, "failed"), later) == {"a": "failed"}


def test_a_restored_experiment_goes_on_with_the_same_holders():
    first = [added(0, name) for name in ("done", "resumed", "afresh")]
    first += tried(1, "done", 10, "completed") + tried(1, "resumed", 11, "failed") + tried(1, "afresh", 12, "failed")
    second = [added(10, "done", is_over=True), added(10, "from an earlier run", is_over=True), added(10, "resumed")]
    second += [HolderRestarted(at=10, holder="new id", was="afresh"), added(10, "new id")]
    second += tried(11, "resumed", 13, "completed") + tried(11, "new id", 14, "completed")
    got = {it.name: (it.status, [attempt.ending for attempt in it.attempts]) for it in evidence(first, second).holders}
    mended = "completed", ["failed", "completed"]
    assert got == {"done": ("completed", ["completed"]), "resumed": mended, "afresh": mended}


# Placement groups.


def group(name, gpus=1, by="driver", at=1):
    return GroupAsked(at=at, group=name, name=name, bundles=[{"GPU": gpus}], by=by)


def test_groups_with_gpus_are_listed_with_what_became_of_them():
    found = evidence(
        [group("used"), *began(2, "A", 10, group="used", bundle=0), GroupRemoved(at=9, group="used")],
        [group("idle"), GroupPlaced(at=2, group="idle"), asked(3, "job", "task", gpus=0, group="idle")],
        [group("removed"), GroupRemoved(at=3, group="removed")],
        [group("late"), GroupPlaced(at=SCRIPT_END + 0.1, group="late")],
        [group("by an unprobed maker", by=None)],
        [group("without GPUs", gpus=0)],
        [group("pin's"), GroupGivenBack(at=2, group="pin's")],
        [group("Tune's", by=None), GroupAsked(at=1.1, group="Tune's", bundles=[], by="driver")],
    )
    assert {it.name: (it.status, it.end, it.maker, it.awaited) for it in found.groups} == {
        "used": ("placed", 9, "driver", False),
        "idle": ("placed", END, "driver", True),
        "removed": ("withdrawn", 3, "driver", False),
        "late": ("pending", END, "driver", False),
        "by an unprobed maker": ("pending", END, None, False),
    }
    assert found.assignments[0].bundle == 0


@pytest.mark.parametrize(
    ("cluster", "detached", "end"), [("ray", False, 10), ("ray", True, SCRIPT_END), ("earlier", True, 10)]
)
def test_a_group_has_its_room_only_until_its_own_job_ends(cluster, detached, end):
    found = evidence(
        [Joining(at=0.5, process="2/1", cluster=cluster, worker_id=None, by="driver")],
        [group("g"), group("g", by=None).replace(job=f"{cluster}:2", detached=detached), GroupPlaced(at=2, group="g")],
        [Leaving(at=10, process="2/1", job=f"{cluster}:2", since=9)],
    )
    assert [(it.start, it.end) for it in found.placed_groups] == [(2, end)]


# Workers without the probe.


def unprobed_worker(start, end, pid):
    """The probe is in Ray's launcher, which then becomes the other Python."""
    return [
        Started(at=start - 0.5, process=f"{pid}/1", name="python", worker="driver", mask=None, order=None),
        WorkerListed(at=start, worker_id=str(pid), pid=pid, node="n"),
        *died(end, pid, by_ray=True),
        *used(start + 1, pid),
    ]


def placed(work, pid):
    return ActorPlaced(at=4, work=work, function=work, worker_id=str(pid), pid=pid, node="n", slots=[(0, 0.25)])


@pytest.mark.parametrize(
    ("parts", "script", "wanted"),
    [
        pytest.param([asked(2, "A"), placed("A", 11)], True, {"A[0]": "completed"}, id="actor"),
        pytest.param([placed("A", 11)], False, {"A[0]": "completed"}, id="an unprobed worker's actor"),
        pytest.param([asked(2, "job", "task")], False, {}, id="task"),
        pytest.param([], True, {}, id="an unprobed worker's task"),
        pytest.param(
            [
                added(0, "a"),
                asked(2, "A", holder="a"),
                placed("A", 11),
                HolderStatus(at=6, holder="a", status="completed"),
            ],
            False,
            {"a": "completed"},
            id="trial",
        ),
    ],
)
def test_gpu_work_without_the_probe_is_a_gap_and_not_work_that_never_started(parts, script, wanted):
    found = evidence(parts, unprobed_worker(3, 7, 11), script=script)
    assert [(it.kind, it.start, it.end, it.process) for it in found.gaps] == [("unobserved", 3, 7, "h/11/1")]
    assert {holder.name: holder.status for holder in found.holders if holder.attempts} == wanted
    assert len(found.holders) == len(wanted)
    assert "subprocess" not in {work.kind for work in found.assignments}


def test_an_unprobed_actor_on_a_card_is_neither_a_pass_nor_a_fault():
    row_gone = RowGone(at=7, process="11/1", device=CARD, last_seen=6.8)
    assert (
        judge(evidence(asked(2, "A"), placed("A", 11), unprobed_worker(3, 7, 11), row_gone)).verdict == "inconclusive"
    )


def test_other_workers_of_a_shared_cluster_are_no_gap():
    assert evidence(WorkerListed(at=1, worker_id="theirs", pid=99, node="n"), script=False).gaps == ()


# Size.


class EmptyTasks:
    """A journal of tasks that are asked for a few at a time."""

    def __init__(self, count):
        self._count = count

    def __iter__(self):
        yield from [*OPENING, *ran(1, "first", 10, "task", gpus=0), returned(1, 10)]
        for number in range(2, self._count):
            task = {"at": 2, "process": "10/1", "id": f"10/1#{number}"}
            pair = [asked(2, f"task {number}", "task", gpus=0), Repeated(**task, work=f"task {number}", function="f")]
            yield from pair[:: -1 if number % 2 else 1]
            yield from [Raised(**task, error="no"), TaskEnded(**task)]


def test_memory_does_not_grow_with_tasks_that_add_nothing():
    def peak(count):
        tracemalloc.start()
        try:
            assert len(assemble(heading(), EmptyTasks(count), began=0, ended=END).assignments) == 3
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(3000) < 2 * peak(30)
