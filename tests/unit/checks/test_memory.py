import pytest

from placement_checks.units import GIB, MIB
from tests.unit.records import Run, attempt, card, gpu, reading


def small_card(**expect):
    return Run([card(0, "GTX 1650", memory=4 * GIB)], **expect)


def test_a_peak_over_the_share_gives_the_honest_fraction_and_the_cap():
    run = small_card(memory_within_share=True)
    run.trial("a", [0], reserved=0.3, mib=3097)
    (finding,) = run.check("memory_within_share").findings
    assert finding.message == (
        "a peaked at 3097 MiB on GPU 0, but its share of 0.3 is 1229 MiB of 4096 MiB; the honest fraction is 0.76."
    )
    assert "placement_checks.cap_memory_to_share()" in finding.remedy
    assert run.causes() == {"share_is_no_limit"}


@pytest.mark.parametrize(("mib", "verdict"), [(1024, "pass"), (1025, "fail")])
def test_the_share_is_the_sum_of_the_holders_workers(mib, verdict):
    run = small_card(memory_within_share=True)
    run.child(run.trial("a", [0], reserved=0.25, mib=1024), [0], reserved=0.25, mib=mib)
    assert run.verdict("memory_within_share") == verdict


def test_tasks_in_turn_do_not_add_up_their_shares():
    run = small_card(memory_within_share=True)
    trial = run.trial("a")
    run.child(trial, [0], reserved=0.25, kind="task", end=5)
    run.child(trial, [0], reserved=0.25, kind="task", start=5, mib=1500)
    assert run.verdict("memory_within_share") == "fail"


@pytest.mark.parametrize(("rises_at", "verdict"), [(5, "pass"), (4, "fail")])
def test_processes_are_summed_at_one_moment(rises_at, verdict):
    run = small_card(max_memory=1500 * MIB)
    trial = run.trial("a", [0], uses=[])
    run.use(trial, 0, memory=((2, 1000 * MIB), (5, 400 * MIB)))
    run.use(run.subprocess(trial), 0, memory=((2, 400 * MIB), (rises_at, 1000 * MIB)))
    assert run.verdict("max_memory") == verdict


@pytest.mark.parametrize("end", [8, 9])
def test_a_figure_at_the_last_instant_counts_once(end):
    for limit, verdict in ((1200, "pass"), (1199, "fail")):
        run = small_card(max_memory=limit * MIB)
        run.use(run.trial("a", [0], uses=[]), 0, end=end, memory=((2, 1000 * MIB), (end, 1200 * MIB)))
        assert run.verdict("max_memory") == verdict


def test_max_memory_is_over_all_devices():
    run = Run(max_memory=900 * MIB)
    run.trial("a", [0, 1])
    assert run.causes() == {"memory_over_limit"}


@pytest.mark.parametrize("read_at", [8, 10])
def test_a_spike_between_samples_counts(read_at):
    run = small_card(max_memory=2000 * MIB)
    work = run.work([0], end=10)
    run.holder("a", attempt(work, end=9))
    run.read(work, reading(read_at, [0], allocator={gpu(0): 1800 * MIB}))
    assert run.check("max_memory").message == "a peaked at 2100 MiB, above 2000 MiB."


def test_a_reused_process_does_not_pass_its_spike_on():
    run = small_card(max_memory=2000 * MIB)
    work = run.work([0], end=17)
    run.read(work, *(reading(at, [0], allocator={gpu(0): 1800 * MIB}) for at in (8, 16)))
    run.holder("a", attempt(work, 1, 9))
    run.holder("b", attempt(work, 9, 17))
    assert [finding.holders for finding in run.check("max_memory").findings] == [("a",)]


@pytest.mark.parametrize(
    "expect", [{"memory_within_share": True}, {"max_memory": GIB}, {"max_context_overhead": GIB}], ids=str
)
def test_missing_figures_never_pass(expect):
    (name,) = expect
    run = small_card(**expect)
    run.trial("a", [0], reserved=0.5)
    assert run.verdict(name) == "pass"
    run.use(run.trial("b", [0], reserved=0.5, uses=[]), 0, memory=(), overhead=None)
    assert (run.verdict(name), run.check(name).findings[0].cause) == ("inconclusive", "no_memory_figures")


def test_a_context_that_libcuda_saw_before_nvml_is_measured():
    run = small_card(max_memory=GIB, max_context_overhead=GIB)
    run.use(run.trial("a", [0]), 0, 1.5, 1.5, source="libcuda", memory=(), overhead=None)
    assert run.judged().verdict == "pass"


def test_a_card_of_unknown_size_has_no_share():
    run = Run([card(0, memory=None)], memory_within_share=True)
    run.trial("a", [0])
    assert run.verdict("memory_within_share") == "inconclusive"


def test_overhead_is_shown_apart_with_what_fits_and_what_one_actor_saves():
    run = Run(1, max_context_overhead=700 * MIB)
    for number in range(8):
        run.use(run.actor(f"agent-{number}", [0], reserved=0.125, uses=[]), 0, mib=1087, overhead=1085 * MIB)
    (finding,) = run.check("max_context_overhead").findings
    assert finding.message == (
        "8 processes on GPU 0 cost up to 1085 MiB each beyond 2 MiB of tensors, above 700 MiB."
        " 15 such fit on its 16.0 GiB. One actor for them all would save 7595 MiB."
    )
    assert [(row.memory, row.overhead) for row in finding.rows] == [(1087 * MIB, 1085 * MIB)] * 8
    assert run.causes() == {"context_per_process"}


@pytest.mark.parametrize("expect", [{"memory_within_share": True}, {"max_memory": 1500 * MIB}], ids=str)
def test_what_idle_workers_keep_counts_towards_their_holder(expect):
    run = small_card(**expect)
    trial = run.trial("a")
    for start in (1, 3, 5):
        task = run.child(trial, [0], reserved=0.25, kind="task", uses=[], start=start, end=start + 1)
        run.use(task, 0, start + 0.5, 9, mib=600)
    assert run.check(*expect).message.startswith("a peaked at 1800 MiB")
