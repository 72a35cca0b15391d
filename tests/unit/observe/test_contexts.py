"""Contexts and gaps, from literal journals."""

import pytest

from placement_checks.checks.judge import judge
from placement_checks.observe.journal.events import (
    Allocated,
    Changed,
    CudaLoaded,
    LastReading,
    MpsServer,
    RecordingFailure,
    RowListed,
    Signalled,
    Unprobed,
)
from placement_checks.observe.journal.work_events import Exiting, HolderActor, Joining, Killed, Leaving, WorkerDied
from tests.unit.observe.journals import END, A, B, actor, claim, evidence, figures, gone, row, started


def places(found):
    return {(it.process.removeprefix("h/"), it.device.removeprefix("h/"), it.source) for it in found.contexts}


def gaps(found):
    return [(gap.kind, gap.device and gap.device.removeprefix("h/"), gap.start, gap.end) for gap in found.gaps]


def at_work(listed_as="10/1"):
    """An actor that uses its card from 2 s until it is killed at 9 s."""
    ending = [Killed(at=9, work="10/1"), *gone(9, "10/1")]
    return actor(1, "10/1") + claim(2, "10/1", A) + row(2, 9, listed_as, A) + ending


@pytest.mark.parametrize(
    ("more", "is_graphics"),
    [
        ([], True),
        ([RowListed(at=3, process="10/1", device=B, memory=0)], True),
        ([RowListed(at=3, process="10/1", device=B, memory=70)], False),
        (claim(3, "10/1", B), False),
    ],
    ids=["alone", "with an empty compute row", "in both lists", "with libcuda's word"],
)
def test_a_context_is_graphics_only_if_nothing_shows_cuda_there(more, is_graphics):
    [context] = evidence(actor(1, "10/1"), row(2, 9, "10/1", B, graphics=True), more).contexts
    assert (context.graphics, context.doubtful) == (is_graphics, False)


def test_libcuda_cannot_deny_a_renderer_on_another_card():
    found = evidence(at_work(), row(3, 9, "10/1", B, graphics=True))
    assert places(found) == {("10/1", A, "nvml"), ("10/1", B, "nvml")}
    assert judge(found).verdict == "fail"


def test_a_nameless_renderer_is_not_taken_for_a_cuda_context():
    found = evidence(actor(1, "10/1"), claim(2, "10/1", A), gone(9, "10/1"), row(2, 9, "900/0", A, graphics=True))
    assert ("900/0", A, "nvml") in places(found)


def allocated(at, since, ordinal=0):
    return Allocated(at=at, since=since, process="10/1", ordinals=[ordinal], **figures([B, A], [B, A]))


def test_allocations_go_to_the_context_of_their_device_and_time():
    rows = row(2, 4, "10/1", A) + row(6, 9, "10/1", A) + row(7, 9, "10/1", B)
    found = evidence(actor(1, "10/1"), rows, allocated(1.9, 1, 1), allocated(3, 2.5, 1), allocated(8, 7, 1))
    assert [context.allocations for context in found.contexts] == [(1.9, 3), (8,), ()]


@pytest.mark.parametrize(("since", "kept"), [(1, ()), (5.001, (5.002,))], ids=["the old trial's", "the new trial's"])
def test_an_allocation_that_is_noticed_late_is_not_the_next_trials(since, kept):
    handovers = [HolderActor(at=at, holder="next", work="10/1") for at in (5, 5.0015)]
    found = evidence(actor(1, "10/1", holder="first"), row(2, 9, "10/1", B), handovers, allocated(5.002, since))
    assert [context.allocations for context in found.contexts] == [kept]


@pytest.mark.parametrize(
    "namesake",
    [actor(1, "11/1", slot=1) + claim(2, "11/1", B) + row(2, 9, "901/0", B) + gone(9, "11/1"), started(1, "11/1"), []],
    ids=["another worker", "an idle worker", "a stranger"],
)
def test_a_hosts_pid_that_equals_a_local_one_is_not_blamed_on_that_process(namesake):
    found = evidence(at_work(listed_as="11/1"), namesake)
    assert {place for place in places(found) if place[1] == A} == {("10/1", A, "libcuda")}
    assert not found.gaps


def test_a_tenants_pid_that_equals_a_local_one_is_a_doubt():
    cannot_see_it = Changed(at=2, process="11/1", **figures([B]))
    found = evidence(actor(1, "11/1", slot=1), cannot_see_it, row(3, 9, "11/1", A))
    assert places(found) == {("11/0", A, "nvml")}
    assert judge(found).verdict != "pass"


def test_where_pids_match_a_row_stands_though_libcuda_does_not_confirm_it():
    assert ("10/1", B, "nvml") in places(evidence(at_work(), row(3, 9, "10/1", B)))


CHILD = [Unprobed(at=4.5, since=4, process="20/1", name="python"), *gone(6, "20/1")]


def test_nvml_speaks_for_an_unprobed_child_where_pids_match():
    assert not evidence(at_work(), CHILD).gaps


@pytest.mark.parametrize(
    ("more", "expected"),
    [([], [("unobserved", None, 4, 6.2)]), (row(5, 6, "20/1", B), []), (started(5, "20/1"), [])],
    ids=["unseen", "listed", "only slow to start"],
)
def test_a_simulated_driver_does_not_speak_for_an_unprobed_child(more, expected):
    assert gaps(evidence(at_work(), CHILD, more, simulated=True)) == expected


def test_a_process_that_had_a_probe_before_an_exec_is_unobserved_after_it():
    assert gaps(evidence(started(3, "20/1"), CHILD, simulated=True)) == [("unobserved", None, 4, 6.2)]


def test_a_nameless_row_may_also_stand_for_an_unprobed_child():
    found = evidence(at_work(listed_as="900/0"), CHILD)
    assert gaps(found) == [("unobserved", None, 4, 6.2), ("shared_row", A, 4, 6.2)]
    assert judge(found).verdict == "inconclusive"


@pytest.mark.parametrize(
    ("more", "kinds"), [([], {"unobserved", "shared_row"}), (MpsServer(at=1, process="5/1"), set())], ids=["", "listed"]
)
def test_an_mps_server_hides_an_unprobed_child_unless_its_clients_are_listed(more, kinds):
    server = row(0, None, "5/1", A, name="nvidia-cuda-mps", before=True)
    assert {gap.kind for gap in evidence(server, CHILD, more).gaps} == kinds


def test_one_row_for_several_probed_processes_is_no_doubt():
    second = actor(5, "11/1") + claim(6, "11/1", A) + gone(20, "11/1")
    found = evidence(actor(1, "10/1"), claim(2, "10/1", A), gone(9, "10/1"), second, row(2, 20, "900/0", A))
    assert places(found) == {("10/1", A, "libcuda"), ("11/1", A, "libcuda")}
    assert not found.gaps


def test_a_row_that_was_there_before_its_process_stands_for_another_too():
    found = evidence(actor(11, "10/1"), claim(12, "10/1", A), gone(20, "10/1"), row(3, 20, "900/0", A))
    assert gaps(found) == [("shared_row", A, 3, 9)]


def test_a_failure_to_record_is_one_doubt_about_the_whole_run():
    assert judge(evidence(at_work())).verdict == "pass"
    found = evidence(
        at_work(), [RecordingFailure(at=30, message="no", process=process) for process in ("10/1", "11/1")]
    )
    assert gaps(found) == [("unrecorded", None, 0, END)]
    assert judge(found).verdict == "inconclusive"


JOINING = Joining(at=0.9, process="10/1", cluster="c", worker_id="w", by="driver")
SUDDEN = [("sudden_end", B, 8.75, 9.2)]


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ([], SUDDEN),
        ([WorkerDied(at=9.1, worker_id="w"), Killed(at=9.15, work="10/1")], SUDDEN),
        (row(3, 9, "10/1", B), []),
        (LastReading(at=8.9, process="10/1"), []),
        (Killed(at=9.1, work="10/1"), []),
        (Signalled(at=9.1, process="10/1"), []),
        (Signalled(at=3, process="10/1"), SUDDEN),
        (Exiting(at=8, process="10/1", on_purpose=False), []),
        (WorkerDied(at=9.1, worker_id="w", by_ray=True), []),
        (Leaving(at=8, process="1/1", job="", since=8), []),
    ],
    ids=[
        "crash",
        "killed when dead",
        "seen on both cards",
        "last reading",
        "ray.kill",
        "os.kill",
        "a signal long before",
        "max_calls",
        "ended by Ray",
        "the script's end",
    ],
)
def test_a_worker_that_dies_unasked_may_have_had_a_context_on_its_other_card(more, expected):
    with_two_cards = actor(1, "10/1") + claim(2, "10/1", A, fixed=[A, B]) + row(2, 9, "10/1", A) + gone(9, "10/1")
    assert gaps(evidence(JOINING, with_two_cards, more)) == expected


LOADED = CudaLoaded(at=3, process="20/1", **figures(mask="1"))


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ([], []),
        ([LOADED], SUDDEN),
        ([LOADED.replace(mask="")], []),
        ([LOADED, Killed(at=8.9, work="10/1"), *gone(9, "10/1")], []),
        ([LOADED, Killed(at=4, work="10/1"), *gone(4, "10/1")], SUDDEN),
        ([LOADED, WorkerDied(at=8.9, worker_id="w"), *gone(8.8, "10/1")], SUDDEN),
    ],
    ids=["no CUDA", "crash", "no card in sight", "with its worker", "long after it", "with a worker that crashed"],
)
def test_a_child_that_dies_unasked_is_a_doubt_once_it_has_loaded_cuda(more, expected):
    child = started(2, "20/1", worker="10/1#1") + gone(9, "20/1")
    assert gaps(evidence(JOINING, actor(1, "10/1"), child, more)) == expected
