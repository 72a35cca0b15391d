"""`pin` and `cap_memory_to_share` do what they promise, as the checks see it."""

import pytest

from placement_checks.units import MIB

pytestmark = pytest.mark.ray


def test_pin_reaches_a_card_by_uuid_model_or_index_and_leaves_rays_books_right(observe):
    # CUDA puts the RTX 3090 first, so Ray's ids are not NVML's indices.
    run = observe("""
        gpus: [GTX 1080 Ti, RTX 3090, GTX 1080 Ti, GTX 1650]
        env: {CUDA_VISIBLE_DEVICES: "0,1,2"}
        tune: {run: workloads/remedies.py:pin_each_way, resources_per_trial: {cpu: 1}}
    """)
    run.assert_passed("within_capacity", "uses_assigned_device", "reserved_gpus_used", "released")
    [trial] = run.holders
    assert run.users(trial) == [("ByIndex", [0]), ("ByModel", [1]), ("ByUuid", [2])]
    assert sorted(work.reserved for work in run.work(trial) if work.reserved) == [0.25, 0.5, 1]
    masked, no_such_card, no_room, no_share = run.notes("refusals")
    assert "No card that Ray was given has model 'GTX 1650'" in masked
    assert "No card has model 'A100'" in no_such_card
    assert "1: NVIDIA GeForce RTX 3090" in no_such_card
    assert "no room" in no_room
    assert "reserved a GPU" in no_share


@pytest.mark.slow
def test_actors_of_every_form_are_pinned_and_a_broken_one_spares_the_rest(observe):
    run = observe("""
        gpus: [V100, V100]
        actors:
          any: {num_gpus: 1, pin: {model: V100}}  # it must leave the first card to the next
          pinned: {num_gpus: 1/4, pin: {index: 0}}
          decorated: {run: workloads/actor_forms.py:Decorated, method: load, config: {size: 3}}
          broken: {run: workloads/actor_forms.py:Broken}
        expect:
          on_device: {pinned: {index: 0}}
    """)
    run.assert_only(completed="workload_error")
    by_model, by_index, decorated, broken = run.holders
    assert (run.devices(by_index), run.devices(by_model)) == ({0}, {1})
    assert [(work.role, work.reserved) for work in run.work(decorated)] == [("Decorated", 0.5)]
    assert run.notes("configs") == [{"size": 3}]
    assert broken.error == "KeyError: 'weights'"


def test_the_cap_allows_a_trial_its_share_and_raises_past_it(observe):
    run = observe("""
        gpus: [{model: GTX 1650, memory: 4GiB, context: 300MiB}]
        tune:
          run: workloads/remedies.py:allocate_under_cap
          resources_per_trial: {cpu: 1, gpu: 1/4}
          config: {excess: {grid_search: [-2, 2]}}
        expect: {memory_within_share: true}
    """)
    run.assert_only(completed="out_of_memory")
    assert [holder.status for holder in run.holders] == ["completed", "failed"]
    assert run.notes("allowed") == [(1024 - 300 - 256) * MIB] * 2
    assert ["leaves nothing" in refusal for refusal in run.notes("refusals")] == [True, True]


def test_gpus_that_a_class_declares_are_planned_before_launch(observe):
    run = observe("""
        gpus: 1
        timeout: 30s
        actors: {decorated: {run: workloads/actor_forms.py:Decorated, count: 3}}
    """)
    assert run.evidence.outcome.kind == "refused"
    run.assert_only(scheduled="too_many_gpus")
