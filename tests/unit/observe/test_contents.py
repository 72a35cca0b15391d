"""Whether anything was put in a context, from literal journals."""

import pytest

from placement_checks.observe.journal.events import (
    Allocated,
    Changed,
    CudaLoaded,
    LastReading,
    OtherDriverLoaded,
    RowListed,
    Settled,
)
from placement_checks.observe.journal.work_events import Assigned, Joining, Submitted, TaskEnded, WorkerDied
from tests.unit.observe.journals import A, actor, claim, evidence, figures, gone, row, started

WORKER, CHILD = "2/2", "3/3"


def worker():
    return [event.replace(used=[]) if isinstance(event, Assigned) else event for event in actor(1, WORKER)]


def says(at, *, is_used=False, peak=(0,), process=WORKER):
    """The process finds its context, and has NVML read."""
    seen = figures([A], [A]) | {"used": ["aaaa"] if is_used else [], "held": peak, "peak": peak}
    return [Changed(at=at, process=process, **seen), Settled(at=at + 0.01, process=process, **seen)]


def grows(at, memory):
    return RowListed(at=at, process=WORKER, device=A, memory=memory)


def context_of(*parts):
    [context] = evidence(worker(), *parts).contexts
    return context


LISTED = row(5, 20, WORKER, A, memory=50)
CRASH = [
    Joining(at=0.9, process=WORKER, cluster="c", worker_id="w", by="driver"),
    WorkerDied(at=20.1, worker_id="w", error="killed"),
    *gone(20, WORKER),
]
CASES = {
    "said to be empty": ("nothing", [LISTED, says(5)]),
    "its figure rose as it was built": ("nothing", [LISTED, says(5), grows(5.3, 60), says(5.5)]),
    "its figure fell and came back": ("nothing", [LISTED, says(5), grows(8, 40), grows(9, 50)]),
    "said to be used": ("something", [LISTED, says(5), says(7, is_used=True)]),
    "its figure grew later": ("something", [LISTED, says(5), grows(8, 60), says(9)]),
    "a rise after the last word": ("unknown", [LISTED, says(5), grows(5.3, 60)]),
    "not a word": ("unknown", [LISTED]),
    "not a word, but it grew": ("something", [LISTED, grows(8, 60)]),
    "not a word since ctypes loaded libcuda": (
        "something",
        [LISTED, CudaLoaded(at=4, process=WORKER, used=[], **figures())],
    ),
    "no figure of NVML's": ("unknown", [says(5)]),
    "no figure of NVML's, and said to be used": ("something", [says(5, is_used=True)]),
    "crashed since": ("unknown", [LISTED, says(5), CRASH]),
    "crashed after use": ("something", [LISTED, says(5, is_used=True), CRASH]),
    "a Vulkan renderer's": ("something", [LISTED, OtherDriverLoaded(at=4, process=WORKER)]),
    "looked for and not found": ("something", [LISTED, LastReading(at=19, process=WORKER)]),
    "not a word since an earlier task": ("unknown", [LISTED, TaskEnded(at=4, process=WORKER, id=f"{WORKER}#0")]),
    "an EGL renderer's": ("something", [row(5, 20, WORKER, A, graphics=True)]),
}


@pytest.mark.parametrize(("wanted", "parts"), CASES.values(), ids=CASES)
def test_it_takes_the_process_and_nvml_to_prove_a_context_empty(wanted, parts):
    assert context_of(*parts).contents == wanted


def test_a_journal_from_before_the_probe_told_of_use_counts_every_context():
    [context] = evidence(actor(1, WORKER), LISTED, claim(5, WORKER, A)).contexts
    assert context.contents == "something"


def test_a_subprocess_that_never_had_torch_start_need_not_speak():
    assert context_of(started(4, CHILD, f"{WORKER}#1"), row(5, 6, CHILD, A), gone(6, CHILD)).contents == "something"


def test_a_later_task_of_the_worker_does_not_fill_the_context_for_an_earlier_one():
    first = worker()[-1].replace(kind="task")
    second = first.replace(at=10, id=f"{WORKER}#2", work="second", **figures([A], [A], mask="0"))
    tasks = [first, TaskEnded(at=9, process=WORKER, id=first.id), Submitted(at=9.5, work="second", by="driver"), second]
    [context] = evidence(worker()[:-1], tasks, LISTED, says(5), says(12, is_used=True)).contexts
    assert (context.contents, context.empty_until) == ("something", 10)


@pytest.mark.parametrize(("trial_began", "empty_until"), [(10, 10), (1, None)])
def test_nor_does_a_later_trial_of_a_reused_actor(trial_began, empty_until):
    allocated = Allocated(at=12.1, process=WORKER, ordinals=[0], since=trial_began, used=["aaaa"], **figures([A], [A]))
    assert context_of(LISTED, says(5), says(12, is_used=True), allocated).empty_until == empty_until


def test_what_is_taken_once_the_allocator_cannot_be_read_is_no_overhead():
    before = [LISTED, says(5, is_used=True, peak=[10])]
    assert context_of(*before).overhead == 40
    assert context_of(*before, says(7, is_used=True, peak=[]), grows(8, 90)).overhead is None
