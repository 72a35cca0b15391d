"""From literal journals to evidence."""

import pytest

from placement_checks.checks.judge import judge
from placement_checks.evidence.model import Evidence, Outcome, Subject
from placement_checks.gpu.host import Host
from placement_checks.gpu.inventory import InstalledCard, Inventory
from placement_checks.observe.assemble import assemble
from placement_checks.observe.journal.events import from_json

SLOW, FAST = "GPU-aaaa", "GPU-bbbb"
MIXED = Inventory(
    "1", (InstalledCard(SLOW, "slow", 100, 0), InstalledCard(FAST, "fast", 100, 1)), (FAST, SLOW), (SLOW, FAST)
)


class Story:
    def __init__(self):
        self.events = []
        self.host("h", [None])
        self.add(0, "driver", process="1/1")

    def add(self, at, event, host=None, **fields):
        self.events.append(from_json({"event": event, "at": at, "host": host, **fields}))

    def host(self, name, tags, kernel=None):
        described = Host(name, MIXED, (SLOW, FAST), kernel=kernel).as_json()
        self.add(0, "host", described=described, tags=tags, simulated=True)

    def worker(self, at, process, work, ids=("0",), by="driver", holder=None, share=1, **more):
        self.add(at - 0.1, "submitted", work=work, by=by, holder=holder)
        slots = [[int(each), share] for each in ids]
        facts = {"kind": "actor", "function": "mine.Thing.__init__", "node": "n", "group": None, "no_masks": ""}
        facts |= {"slots": slots, "ray_ids": list(ids), "runtime_env_mask": None, "id": f"{process}#1", "work": work}
        self.add(at, "assigned", process=process, **{**facts, **self.seen(",".join(ids)), **more})

    def trial(self, at, name, process, **more):
        self.add(0, "holder_added", holder=name, name=name, kind="trial", group="trials", bundles=[{"GPU": 1}])
        self.worker(at, process, f"actor of {name}", holder=name, **more)

    def status(self, at, name, status):
        self.add(at, "holder_status", holder=name, status=status, progressed=True)

    def row(self, start, end, process, device, memory=50, **sighting):
        self.add(start, "sighted", process=process, **{"name": "", "is_local": True, "before": False, **sighting})
        self.add(start, "row", process=process, device=device, memory=memory)
        if end is not None:
            self.add(end, "row_gone", process=process, device=device, last_seen=end)

    def claims(self, start, end, process, device):
        bare = [device.removeprefix("GPU-")]
        self.add(start, "reading", process=process, **self.seen("0", fixed=bare, contexts=bare))
        self.add(end, "gone", process=process, last_seen=end)

    def seen(self, mask, **more):
        return {"mask": mask, "order": None, "fixed": None, "contexts": [], "held": [], "peak": [], **more}

    def evidence(self, stopped=(None,)):
        for host in stopped:
            self.add(50, "sampler_stopped", host=host)
        heading = Evidence(scenario=Subject(name="s", path="s"), gpus="real", outcome=Outcome(kind="finished"))
        return assemble(heading, sorted(self.events, key=lambda event: event.at), began=0, ended=50)

    def verdict(self, name):
        return next(check.verdict for check in judge(self.evidence()).checks if check.name == name)

    def work(self, process):
        return next(each for each in self.evidence().assignments if each.process == f"h/{process}")


@pytest.fixture
def story():
    return Story()


@pytest.mark.parametrize(("order", "uuid"), [(None, FAST), ("PCI_BUS_ID", SLOW)])
def test_rays_ids_resolve_through_cudas_order_and_not_nvmls(story, order, uuid):
    story.trial(1, "a", "10/1", order=order)
    assert story.work("10/1").assigned == (f"h/{uuid}",)


def test_a_simulated_host_is_never_called_real(story):
    assert story.evidence().gpus == "simulated"


def test_work_belongs_to_whoever_asked_for_it_however_deep(story):
    story.trial(1, "a", "10/1")
    story.worker(2, "11/1", "controller", ids=(), by="10/1#1")
    story.worker(3, "12/1", "rank", ids=("1",), by="11/1#1", function="ray.train.RayTrainWorker.__init__")
    story.add(4, "process", process="13/1", name="python", worker="12/1#1", mask="1", order=None)
    rank, child = story.work("12/1"), story.work("13/1")
    assert (rank.root, rank.role) == ("h/10/1#1", "train worker")
    assert (child.root, child.worker, child.reserved) == ("h/10/1#1", rank.id, 1)


def test_a_program_without_a_probe_is_attributed_by_its_ancestors(story):
    story.trial(1, "a", "10/1")
    story.row(2, 3, "20/1", FAST, of_run=True, ancestors=["19/1", "10/1", "2/1"])
    assert story.work("20/1").root == "h/10/1#1"


def test_rays_own_daemons_are_left_out_unless_they_use_a_gpu(story):
    for process in ("2/1", "3/1"):
        story.add(1, "process", process=process, name="python", worker="driver", mask=None, order=None)
    story.row(2, 3, "3/1", FAST)
    assert [each.pid for each in story.evidence().processes] == [1, 3]


def test_a_pause_a_retry_and_a_resume_are_attempts_of_their_own(story):
    story.trial(1, "a", "10/1")
    story.status(2, "a", "completed")
    story.status(2.01, "a", "paused")
    story.worker(3, "11/1", "second", holder="a")
    story.add(4, "holder_error", holder="a", error="boom")
    story.status(4, "a", "failed")
    story.worker(5, "12/1", "third", holder="a")
    [holder] = story.evidence().holders
    got = [(each.start, each.end, each.ending, each.error) for each in holder.attempts]
    assert got == [(1, 2, "paused", None), (3, 4, "failed", "boom"), (5, 50, "unfinished", None)]
    assert holder.status == "running"


def test_a_kept_actor_is_its_trials_until_the_next_takes_it(story):
    story.trial(1, "a", "10/1")
    story.add(0, "holder_added", holder="b", name="b", kind="trial", group="trials", bundles=[])
    story.status(2, "a", "completed")
    story.add(2, "holder_kept", holder="a")
    story.add(7, "holder_actor", holder="b", work="actor of a")
    story.status(8, "b", "completed")
    story.add(8, "holder_kept", holder="b")
    story.add(9, "holder_dropped", holder="b")
    got = [(each.root, each.start, each.kept_until) for holder in story.evidence().holders for each in holder.attempts]
    assert got == [("h/10/1#1", 1, 7), ("h/10/1#1", 7, 9)]


@pytest.mark.parametrize(("was_told", "verdict"), [(True, "pass"), (False, "fail")], ids=["dying", "double-booked"])
def test_an_actor_gives_up_its_slot_to_the_next_only_if_it_was_told_to_end(story, was_told, verdict):
    story.worker(2, "11/1", "first")
    story.worker(5, "12/1", "second")
    if was_told:
        story.add(4, "killed", work="first")
    story.add(6, "gone", process="11/1", last_seen=6)
    assert (story.work("11/1").end, story.verdict("within_capacity")) == (6, verdict)


def test_each_unlisted_context_accounts_for_one_nameless_row_and_no_more(story):
    story.trial(1, "a", "10/1")
    story.claims(2, 6, "10/1", FAST)
    story.row(2, 6, "900/0", FAST, is_local=False)
    story.row(3, 6, "901/0", FAST, is_local=False)
    story.status(5, "a", "completed")
    evidence = story.evidence()
    assert [(each.process, each.source) for each in evidence.contexts] == [("h/10/1", "libcuda"), ("h/901/0", "nvml")]
    assert judge(evidence).verdict == "inconclusive"


def test_overhead_is_what_nvml_shows_beyond_the_allocator(story):
    story.trial(1, "a", "10/1")
    story.row(2, 6, "10/1", FAST, memory=70)
    reading = story.seen("0", fixed=["bbbb"], contexts=["bbbb"], held=[30], peak=[30])
    story.add(2, "reading", process="10/1", **reading)
    story.add(2.1, "settled", process="10/1", **reading)
    assert [each.overhead for each in story.evidence().contexts] == [40]


def test_failed_queries_stalls_and_a_dead_sampler_are_gaps(story):
    story.add(1, "sampler_started", process="5/1", devices=[SLOW])
    story.add(2, "unreadable", device=SLOW, reason="no")
    story.add(3, "readable", device=SLOW)
    story.add(20, "stalled", since=10)
    gaps = {(gap.device, gap.start, gap.end) for gap in story.evidence(stopped=()).gaps}
    assert gaps == {(f"h/{SLOW}", 2, 3), (None, 10, 20), (None, 20, 50), (f"h/{FAST}", 0, 50)}


def test_a_row_is_not_stretched_over_a_time_in_which_nobody_looked(story):
    story.trial(1, "a", "10/1")
    story.row(2, None, "10/1", FAST)
    assert [(each.end, each.still_open) for each in story.evidence(stopped=()).contexts] == [(2, False)]


@pytest.mark.parametrize(("kernel", "verdict"), [("same", "fail"), ("other", "not fail")])
def test_containers_on_one_kernel_share_its_cards_whatever_their_names(story, kernel, verdict):
    story.host("pod1", ["pod1"], kernel="same")
    story.host("pod2", ["pod2"], kernel=kernel)
    story.trial(1, "a", "10/1", host="pod1")
    story.trial(1, "b", "10/1", host="pod2", node="m")
    checks = {check.name: check.verdict for check in judge(story.evidence((None, "pod1", "pod2"))).checks}
    assert (checks["distinct_devices"] == "fail") == (verdict == "fail")


def test_an_actor_that_tune_gave_up_as_it_started_does_not_collide_with_its_successor(story):
    story.trial(1, "a", "10/1")
    story.trial(5, "b", "11/1", ids=("1",), group="of b")
    story.add(5.5, "group_removed", group="of b")
    story.status(4.92, "a", "completed")
    story.add(4.95, "holder_actor", holder="b", work="actor of a")
    story.trial(6, "c", "12/1", ids=("1",))
    story.add(7, "gone", process="11/1", last_seen=7)
    assert story.work("11/1").end == 7
    assert story.verdict("distinct_devices") != "fail"


def test_two_trials_that_ray_gives_one_slot_collide_however_soon_the_first_ends(story):
    story.trial(1, "a", "10/1")
    story.trial(5, "b", "11/1")
    story.status(6, "a", "completed")
    story.add(7, "gone", process="10/1", last_seen=7)
    assert story.verdict("distinct_devices") == "fail"


@pytest.mark.parametrize(("device", "verdict"), [(FAST, "inconclusive"), (SLOW, "fail")], ids=["reserved", "free"])
def test_an_orphan_with_a_clean_environment_may_be_a_trials_if_a_trial_had_its_card(story, device, verdict):
    story.trial(1, "a", "10/1")
    story.row(2, 3, "20/1", device, of_run=True, ancestors=[])
    assert story.verdict("no_unreserved_use") == verdict


@pytest.fixture
def tiny_tasks(story):
    """Five tasks without a GPU in one worker, of which the probe wrote the first in full."""
    story.worker(1, "2/2", "task 1", ids=(), kind="task", function="mine.tiny")
    for number in range(1, 6):
        if number > 1:
            story.add(number - 0.1, "submitted", work=f"task {number}", by="driver", holder=None)
            story.add(
                number, "repeated", process="2/2", id=f"2/2#{number}", work=f"task {number}", function="mine.tiny"
            )
        story.add(number + 0.5, "task_ended", process="2/2", id=f"2/2#{number}")
    return story


def recorded_tasks(story):
    return {work.id.rpartition("#")[2]: work for work in story.evidence().assignments if work.kind == "task"}


def test_repeated_tasks_that_add_nothing_are_left_out(tiny_tasks):
    assert [(work.start, work.end) for work in recorded_tasks(tiny_tasks).values()] == [(1, 1.5), (2, 2.5)]
    assert tiny_tasks.verdict("no_unreserved_use") == "pass"


@pytest.mark.parametrize("seen_by", ["row", "claims"])
def test_a_repeated_task_that_uses_a_gpu_is_kept_and_blamed(tiny_tasks, seen_by):
    getattr(tiny_tasks, seen_by)(4.1, 4.2, "2/2", FAST)
    assert list(recorded_tasks(tiny_tasks)) == ["1", "2", "3", "4", "5"]
    assert tiny_tasks.verdict("no_unreserved_use") == "fail"


@pytest.mark.parametrize("child", ["task", "python", "named program", "nameless program"])
def test_what_a_repeated_task_starts_descends_from_it(tiny_tasks, child):
    if child == "task":
        tiny_tasks.worker(4.2, "3/3", "inner", by="2/2#4")
    elif child == "python":
        tiny_tasks.add(4.2, "process", process="3/3", name="python", worker="2/2#4", mask=None, order=None)
    else:
        named = {"worker": "2/2#4", "ancestors": []} if child == "named program" else {"ancestors": ["2/2"]}
        tiny_tasks.row(4.2, 4.3, "3/3", FAST, of_run=True, **named)
    work = tiny_tasks.work("3/3")
    assert (work.parent if child == "task" else work.root) == "h/2/2#4"


def test_a_repeated_task_of_another_function_or_caller_is_kept(tiny_tasks):
    tiny_tasks.worker(0.5, "3/3", "caller")
    tiny_tasks.add(6, "submitted", work="task 6", by="3/3#1", holder=None)
    tiny_tasks.add(6, "repeated", process="2/2", id="2/2#6", work="task 6", function="mine.tiny")
    tiny_tasks.add(7, "repeated", process="2/2", id="2/2#7", work="task 7", function="mine.other")
    tasks = recorded_tasks(tiny_tasks)
    assert (tasks["6"].root, tasks["7"].role) == ("h/3/3#1", "other")


def test_a_retry_keeps_its_descent_when_the_first_try_added_nothing(tiny_tasks):
    tiny_tasks.worker(9, "3/3", "task 4", ids=(), kind="task", function="mine.tiny")
    tiny_tasks.events = [it for it in tiny_tasks.events if not (it.tag == "submitted" and it.at > 8)]
    assert tiny_tasks.work("3/3").root == "h/3/3#1"


@pytest.mark.parametrize(("has_returned", "verdict"), [(True, "fail"), (False, "not_applicable")])
def test_a_scripts_task_is_blamed_for_an_idle_gpu_only_if_it_ran_to_its_end(story, has_returned, verdict):
    story.worker(1, "2/2", "task", kind="task")
    if has_returned:
        story.add(2, "task_ended", process="2/2", id="2/2#1")
    story.add(3, "gone", process="2/2", last_seen=3)
    story.add(50, "sampler_stopped")
    script = Subject(name="s", path="s", document={"script": "s.py"})
    heading = Evidence(scenario=script, gpus="real", outcome=Outcome(kind="finished", script_status=0))
    result = judge(assemble(heading, story.events, began=0, ended=50))
    assert [check.verdict for check in result.checks if check.name == "reserved_gpus_used"] == [verdict]
