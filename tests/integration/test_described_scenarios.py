"""Waivers, `apart`, searches and described machines, on real Ray."""

import pytest

pytestmark = [pytest.mark.ray, pytest.mark.torch, pytest.mark.slow]

SEARCH = """
import time, torch

def train(config):
    assert config["twice"] == 2 * config["width"] and config["width"] % 8 == 0
    held = torch.zeros(8, device="cuda" if config["gpu"] else "cpu")
    time.sleep(2)
    return {"loss": 0}

def resources(config):
    return {"cpu": 1, "gpu": config["gpu"]}

def twice(config):
    return 2 * config["width"]
"""


def test_resources_and_samples_as_functions_of_the_config(observe, tmp_path):
    (tmp_path / "search.py").write_text(SEARCH)
    run = observe("""
        gpus: 1
        tune:
          run: search.py:train
          resources_per_trial: search.py:resources
          search_alg: {name: random, random_state: 1}
          max_concurrent_trials: 2
          config: {gpu: {grid_search: [0.5, 0]}, width: {qrandint: [8, 64, 8]}, twice: {sample_from: "search.py:twice"}}
    """)
    run.assert_passed("request_honoured", "reserved_gpus_used", "no_unreserved_use")
    assert [holder.asks[0].gpus for holder in run.holders] == [0.5, 0]
    assert [holder.max_concurrent for holder in run.holders] == [2, 2]


def test_trials_on_mig_instances_beside_a_tenant_are_apart(observe):
    run = observe("""
        gpus: [{model: A100, mig: [10GiB, 10GiB], tenant: 2GiB}]
        quirks: [duplicate_rows]
        tune: {run: hold_gpu, num_samples: 2, resources_per_trial: {gpu: 0.6}}
        expect: {apart: [trials]}
    """)
    run.assert_passed("apart", "uses_assigned_device")
    assert len({row.uuid for row in run.result.placements if row.uuid.startswith("MIG-")}) == 2
    assert any("other-tenant" in note for note in run.result.notes)


def test_a_waiver_leaves_the_other_faults(observe, tmp_path):
    (tmp_path / "roles.py").write_text("def idle(): ...")
    run = observe("""
        gpus: 2
        actors:
          rank: {num_gpus: 0.4, count: 2}
          spare: {num_gpus: 0.7, run: "roles.py:idle"}
        expect: {apart: [rank], reserved_gpus_used: {except: [spare]}}
    """)
    run.assert_only(apart="not_pinned")
    assert run.result.notes[0].startswith("reserved_gpus_used is waived for spare: ")
