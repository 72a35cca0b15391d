"""The share that holds a role's memory, and what may be wrong with that figure."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from placement_checks.checks.judge import judge
from placement_checks.evidence.model import Call
from placement_checks.units import GIB, MIB
from tests.unit.records import Run, card, reading, two_trials


def advice_of(run, **changes):
    [advice] = judge(replace(run.evidence(), **changes)).advice
    return advice


def sweep(*trials):
    """Each is its peak in MiB, and then its hyperparameters."""
    run = Run(len(trials))
    for number, (mib, *config) in enumerate(trials):
        run.trial(f"t{number}", [number], mib=mib, holder={"config": tuple(config)})
    return run


def test_the_smallest_share_that_packs():
    advice = advice_of(sweep((4000,), (3900,)))
    assert (advice.peak, advice.margin, advice.least_share) == (4000 * MIB, 0.2, 0.3333)
    assert "1/3 GPU would hold its peak of 4000 MiB, context included, plus 20%, on a card of 16" in advice.message


@settings(max_examples=60)
@given(mib=st.integers(1, 13_000))
def test_the_share_holds_the_peak_and_no_smaller_one_that_packs_does(mib):
    share = advice_of(sweep((mib,))).least_share
    on_a_card = 10_000 // round(share * 10_000)
    assert share * 16 * GIB >= 1.2 * mib * MIB > 10_000 // (on_a_card + 1) / 10_000 * 16 * GIB
    run = Run(1, memory_within_share=True)
    for number in range(min(on_a_card, 12)):
        run.trial(f"t{number}", [0], reserved=share, mib=mib)
    assert run.judged().verdict == "pass"


def test_only_simulated_peaks_are_called_too_low():
    assert "too low" in advice_of(two_trials()).caveats[0]
    real = advice_of(two_trials(), gpus="real")
    assert (real.simulated, real.caveats) == (False, ())


def test_the_hyperparameter_that_decides_the_peak_is_named():
    grid = [(batch * 8, f"batch={batch}", f"lr={lr}") for batch in (64, 512) for lr in (0.1, 0.2)]
    advice = advice_of(sweep(*grid))
    assert advice.depends_on == ("batch=512",)
    assert "4096 MiB with batch=512, and as low as 512 MiB" in advice.caveats[0]


def test_sampled_values_are_all_named_since_none_explains_more_than_another():
    assert advice_of(sweep((500, "a=1", "b=3"), (900, "a=2", "b=4"))).depends_on == ("a=2", "b=4")


def test_peaks_that_are_alike_depend_on_nothing():
    assert advice_of(sweep((1000, "lr=1"), (1050, "lr=2"))).depends_on == ()


def test_each_name_gets_its_own_advice_and_a_subprocess_counts_with_its_worker():
    run = Run()
    run.subprocess(run.actor("heavy", [0], mib=3000), uses=[0], mib=3000)
    run.actor("light-0", [1], reserved=0.5, mib=1000)
    run.actor("light-1", [1], reserved=0.5, mib=1200)
    assert [(it.name, it.peak // MIB, it.least_share) for it in run.judged().advice] == [
        ("heavy", 6000, 0.5),
        ("light", 1200, 0.0909),
    ]


def test_a_trial_with_several_workers_gets_a_share_for_each_role():
    run = Run()
    trial = run.trial("a", [0], reserved=0.5, mib=6000)
    for _ in range(2):
        run.child(trial, [0], reserved=0.25, mib=3000)
    advice = [(it.role, it.least_share) for it in run.judged().advice]
    assert advice == [("trainable", 0.5), ("env runner", 0.25)]


def test_a_share_that_is_not_the_trainables_says_whose_it_is():
    run = Run()
    run.child(run.trial("a"), [0], role="learner")
    assert "for each learner in a trial." in advice_of(run).message


def test_a_worker_that_reserved_nothing_is_told_what_would_hold_it():
    run = Run(1)
    run.actor("a", uses=[0], mib=6000)
    assert (advice_of(run).share, advice_of(run).least_share) == (0, 0.5)


def test_a_worker_that_uses_several_cards_keeps_them_whole():
    run = Run(5)
    run.trial("a", [0, 1])
    assert (advice_of(run).share, advice_of(run).least_share) == (2, 2)


def test_a_spike_between_samples_counts():
    run = Run(1)
    run.read(run.trial("a", [0]), reading(5, [0], allocator={card(0).id: 7000 * MIB}))
    assert advice_of(run).least_share == 1


@pytest.mark.parametrize(
    ("mib", "expect", "share"),
    [(1500, {}, 0.5), (1500, {"on_device": {"a": {"index": 0}}}, 0.1111), (6000, {}, 0.5)],
)
def test_on_mixed_cards_the_share_holds_on_the_smallest_that_it_can_get(mib, expect, share):
    run = Run([card(0), card(1, "GTX 1650", memory=4 * GIB)], **expect)
    run.actor("a", [0], mib=mib)
    advice = advice_of(run)
    assert advice.least_share == share
    assert ("It does not fit on GPU 1 at all." in advice.caveats) == (mib > 4096)


def test_cards_that_the_outer_mask_hides_are_not_counted():
    run = Run([card(0), card(1, memory=4 * GIB), card(2, offered=False)])
    run.driver(first=reading(0, [0]))
    run.actor("a", [0], mib=6000)
    assert (advice_of(run).card, len(advice_of(run).caveats)) == (16 * GIB, 1)


def test_no_share_is_advised_for_work_that_ran_out_of_memory():
    run = Run()
    run.trial("a", [0], holder={"status": "failed", "error": "torch.OutOfMemoryError: CUDA out of memory."})
    advice = advice_of(run)
    assert (advice.share, advice.at_once) == (None, None)
    assert "ran out of memory" in advice.message


def test_nor_for_an_actor_whose_method_did():
    run = Run()
    process = run.actor("a", [0]).process
    run.processes[process] = replace(run.processes[process], calls=(Call(at=5, act="out_of_memory", site=None),))
    assert advice_of(run).share is None


def test_no_share_is_advised_without_a_memory_figure():
    run = Run()
    run.use(run.trial("a", [0], uses=[]), 0, memory=())
    assert (advice_of(run).peak, advice_of(run).share) == (None, None)


def test_a_peak_that_may_be_incomplete_is_flagged():
    run = two_trials()
    run.gap(3, 4)
    assert "may be higher" in advice_of(run).caveats[0]
    assert "may be higher" in advice_of(two_trials(), view="outside", shows=()).caveats[0]


def test_work_without_a_gpu_gets_no_advice():
    run = Run()
    run.trial("a")
    assert (run.judged().advice, run.judged().job_advice) == ((), None)
