"""What the books add to verdicts, to the JSON and to `inspect`'s cards."""

from dataclasses import replace

import pytest

from placement_checks.attribution import Attribution
from placement_checks.checks.explain.waiting import Teller
from placement_checks.checks.judge import judge
from placement_checks.evidence import files
from placement_checks.evidence.anonymise import Anonymiser
from placement_checks.evidence.books import RayJob
from placement_checks.evidence.redaction import Redactor
from placement_checks.report import cards, json_report, terminal
from tests.unit.books.literal import OTHER_JOB, Cluster, box
from tests.unit.records import Run, gpus

GPU = {"GPU": 1}


def behind_an_actor(**expect):
    run = Run(1, **expect)
    run.actor("Model-0", [0], holder={"status": "running"}, end=30)
    run.holder("Model-1", kind="actor", group="Model", status="pending")
    return Cluster(box(1)).holds("a", GPU, pid=100).waits("Model", GPU, holder="Model-1"), run


def scheduled(result):
    return next(check for check in result.checks if check.name == "scheduled")


def test_work_that_never_started_gets_the_reason_as_its_cause_and_the_timeout_follows_from_it():
    cluster, run = behind_an_actor()
    [fault] = judge(cluster.evidence(run)).faults
    assert (fault.root.cause, [sign.finding.cause for sign in fault.consequences]) == ("held_by_actor", ["timed_out"])
    assert "It fits once the actor a gives way." in fault.root.remedy
    assert "timeout" not in fault.root.remedy


def test_a_holder_is_named_as_in_the_rest_of_the_report():
    cluster, run = behind_an_actor()
    run.assignments[0] = replace(run.assignments[0], node="node0")
    assert cluster.wait("Model-1", run).held_by == ("Model-0",)


def test_work_behind_a_stuck_caller_follows_from_that_callers_wait():
    run = Run(1)
    for name in ("child", "other"):
        run.holder(name, kind="actor", group=name, status="pending")
    cluster = Cluster(box(1)).holds("c", GPU, is_idle=True).waits("child", GPU, asked_by="c").waits("other", GPU)
    [fault] = judge(cluster.evidence(run)).faults
    assert [(sign.finding.cause, sign.finding.holders) for sign in fault.signs + fault.consequences] == [
        ("held_by_caller", ("child",)),
        ("held_by_waiting_work", ("other",)),
    ]


def test_a_turn_that_did_not_come_keeps_the_plain_cause():
    _, run = behind_an_actor()
    cluster = Cluster(box(1)).holds("t", GPU, kind="task").waits("Model", GPU)
    assert [found.cause for found in scheduled(judge(cluster.evidence(run))).findings] == ["never_placed"]


def test_a_reason_from_long_before_the_end_is_not_given_as_the_cause():
    cluster, run = behind_an_actor()
    earlier, last = cluster.books(at=10, until=12, is_last=False), Cluster(box(1)).books()
    result = judge(replace(cluster.evidence(run), books=(earlier, last)))
    assert [found.cause for found in scheduled(result).findings] == ["never_placed"]
    assert [(wait.reason, wait.waited, wait.is_at_end) for wait in result.waiting] == [("held_by_actor", 22, False)]


def test_a_long_wait_that_ended_fails_nothing():
    run = Run(1)
    run.actor("Model-0", [0])
    cluster = Cluster(box(1)).group("g", GPU).waits("Model", GPU)
    result = judge(cluster.evidence(run, "finished", is_last=False))
    assert (result.verdict, [wait.reason for wait in result.waiting]) == ("pass", ["held_by_empty_group"])


def test_every_trial_that_can_never_start_gets_the_planners_words():
    run = Run(1)
    for name in ("t0", "t1", "t2"):
        run.holder(name, status="pending", reserved=2)
    cluster = Cluster(box(1)).waits("group", {"CPU": 1, "GPU": 2}, kind="trial")
    [found] = scheduled(judge(cluster.evidence(run))).findings
    assert (found.cause, found.holders) == ("too_many_gpus", ("t0", "t1", "t2"))
    assert "needs 2 GPUs, but the cluster has 1" in found.message


def test_a_trials_stuck_child_is_the_root_of_the_timeout():
    run = Run(1)
    run.trial("t", [0], holder={"status": "running"}, end=30)
    cluster = Cluster(box(1)).trial("g", GPU).waits("child", GPU, asked_by="g*")
    assert [fault.root.cause for fault in judge(cluster.evidence(run)).faults] == ["held_by_caller"]


@pytest.mark.parametrize(("outcome", "causes"), [("timeout", ["missing_resource"]), ("finished", ["no_subject"])])
def test_stuck_work_without_a_gpu_explains_a_timeout_and_makes_no_failure(outcome, causes):
    cluster = Cluster(box(1, 2)).waits("g", {"CPU": 4}, kind="group")
    check = scheduled(judge(cluster.evidence(outcome=outcome)))
    assert (check.verdict, [found.cause for found in check.findings]) == ("inconclusive", causes)


def test_a_waiver_covers_the_waiter():
    cluster, run = behind_an_actor(scheduled={"except": ["Model"]})
    assert scheduled(judge(cluster.evidence(run))).verdict != "fail"


def test_the_json_has_the_fixed_keys():
    cluster, run = behind_an_actor()
    [wait] = json_report.as_json(judge(cluster.evidence(run)), None)["waiting"]
    fixed = {"name": "Model-1", "job": "01", "asks": GPU, "waited": 20, "reason": "held_by_actor", "held_by": ["a"]}
    assert fixed.items() <= wait.items()


def test_an_interrupted_run_still_says_what_it_was_waiting_for():
    cluster, run = behind_an_actor()
    text = " ".join(terminal.render(judge(cluster.evidence(run, "interrupted")), width=120).split())
    assert "Waiting: The actor Model-1 waited 20 s for 1 GPU." in text


def test_a_failure_is_not_told_again_as_a_wait():
    cluster, run = behind_an_actor()
    assert "Waiting:" not in terminal.render(judge(cluster.evidence(run)), width=120)


def test_each_wait_is_told_once_and_again_for_a_new_reason():
    teller, behind = Teller(), Cluster(box(1)).holds("a", GPU).waits("w[0]", GPU).waits("w[1]", GPU)
    [message] = teller.untold(behind.waiting().values())
    assert message.startswith("2 actors (w[0] and w[1]) waited 20 s for 1 GPU each.")
    assert teller.untold(behind.waits("w[2]", GPU).waiting().values()) == []
    assert len(teller.untold(Cluster(box(1)).group("g", GPU).waits("w[2]", GPU).waiting().values())) == 1


def test_what_is_not_told():
    young = Cluster(box(1)).holds("a", GPU).waits("w", GPU, age=3)
    starting_trial = Cluster(box(1)).group("t", GPU, kind="trial").holds("w", GPU, group="t", state="constructing")
    rays_helper = Cluster(box(1)).holds("w", {}, state="constructing", is_rays_own=True)
    group_just_placed = Cluster(box(1)).group("g", GPU, age=1).waits("w", GPU)
    for cluster in (young, starting_trial, rays_helper, group_just_placed):
        waits = cluster.waiting().values()
        assert (len(waits), Teller().untold(waits)) == (1, [])


def test_a_request_that_was_young_at_a_reading_is_not_taken_to_have_waited_on():
    cluster = Cluster(box(1)).holds("w", GPU, state="constructing", age=2)
    assert cluster.waiting(at=5, until=30) == {}


def test_another_jobs_secret_is_masked_before_its_command_is_cut_short():
    job = RayJob(id=OTHER_JOB, entrypoint="python serve.py --db postgres://service:Zq81xKp0Lm44TTa9Qw7Rt5Yu3@db/x")
    [message] = Teller().untold(
        Cluster(box(1)).holds("a", GPU, job=OTHER_JOB).waits("w", GPU).waiting(jobs=(job,)).values()
    )
    assert ("python serve.py" in message, "Zq81" in message) == (True, False)


def test_claims_without_bundles_in_a_damaged_file_raise_nothing():
    books = Cluster(box(1)).group("g", GPU).holds("a", GPU, group="g", bundle=0).waits("w", GPU, group="g").books()
    bare = replace(books, claims=tuple(replace(claim, bundles=()) for claim in books.claims))
    assert judge(replace(Run(1).evidence("timeout"), books=(bare,))).verdict == "inconclusive"


def test_the_books_survive_saving_without_secrets_or_addresses(tmp_path):
    cluster = Cluster(box(1, **{"node:10.1.2.3": 1})).group("g", {"GPU": 1, "node:10.1.2.3": 0.1}).waits("w", GPU)
    evidence = cluster.evidence()
    files.save(evidence, tmp_path / "evidence.json")
    assert files.load(tmp_path).books == evidence.books
    jobs = (RayJob(id="01", entrypoint="python /home/alice/a.py --api-token hunter2hunter2"),)
    files.save(cluster.evidence(jobs=jobs), tmp_path / "evidence.json")
    assert "hunter2" not in (tmp_path / "evidence.json").read_text()
    published = repr(Anonymiser(evidence, Redactor()).evidence(files.load(tmp_path)))
    assert ("10.1.2.3" in published, "alice" in published) == (False, False)


def shown(cluster, run=None):
    evidence = cluster.evidence(run, "ongoing", job=None)
    [books] = evidence.books
    nodes = (replace(books.nodes[0], devices=gpus(range(int(books.nodes[0].total["GPU"])))),)
    uses = cards.uses(Attribution(replace(evidence, books=(replace(books, nodes=nodes),))), since=30)
    lines = list(cards.lines(uses, 120))
    return uses, [line.partition(": ")[2].partition(",")[0] for line in lines if line.startswith("GPU")], lines


def test_a_card_that_an_empty_group_holds_is_not_free():
    uses, headings, lines = shown(Cluster(box(2)).group("pool", GPU, GPU, job=OTHER_JOB))
    assert headings == ["reserved", "reserved"]
    assert next(line.split() for line in lines if "pool" in line)[:4] == ["pool", "placement", "group", "02"]
    group = {
        "name": "pool",
        "kind": "group",
        "job": "02",
        "reserved": 1,
        "empty": True,
        "gpu_time": None,
        "idle_for": None,
    }
    assert [(card["free"], card["groups"], card["certain"]) for card in map(cards.CardUse.as_json, uses)] == [
        (0, [group], True)
    ] * 2


def test_a_group_is_on_the_card_of_its_worker():
    cluster = Cluster(box(2)).group("pool", GPU).holds("r", {"GPU": 0.5}, group="pool", bundle=0, slots=(1,))
    assert shown(cluster)[1] == ["free", "reserved"]


def test_where_ray_does_not_say_which_card_that_is_marked():
    assert shown(Cluster(box(3)).group("pool", GPU).holds("a", GPU, slots=(0,)))[1] == [
        "reserved",
        "reserved (?)",
        "free (?)",
    ]


def test_a_card_that_is_not_rays_is_not_free():
    assert shown(Cluster(box(1)).holds("a", {"GPU": 0.25}, slots=(0,)), Run(2))[1] == ["0.75 unreserved", "unused"]
