"""The main job on real torch: the shipped scenarios that need no kernel's result get their verdicts."""

import pytest

from tests.hardware.shipped import BEYOND_STUBS, run_as_declared
from tests.integration.test_shipped_scenarios import NAMES

PLAIN = ["Stub card"] * 2
V100 = ["Tesla V100-SXM2-16GB"] * 2
MIXED = ["NVIDIA GeForce RTX 3090", "NVIDIA GeForce GTX 1080 Ti"]
CARDS = {
    "basics/daemon-outlives-trial": PLAIN,
    "basics/fractions-do-not-pack": PLAIN,
    "basics/gpu-never-used": PLAIN,
    "basics/slow-to-start": PLAIN,
    "basics/two-trials": PLAIN,
    "context-overhead/actor-per-agent": V100,
    "context-overhead/agents-in-one-actor": V100,
    "mixed-cards/accelerator-type": MIXED,
    "mixed-cards/pinned": MIXED,
    "mixed-cards/second-gpu": MIXED,
    "ray-faults/halves-by-bundle": PLAIN * 2,
    "shared-device/cuda-before-mask": PLAIN,
    "shared-device/mask-in-runtime-env": PLAIN,
    "shared-device/masks-not-set": PLAIN,
    "shared-device/num-gpus-ignored": PLAIN,
    "stacks/verl": PLAIN,
    "stacks/verl-one-card": PLAIN,
}
BLAMED = {
    "mixed-cards/second-gpu": 'return torch.nn.Linear(8, 8).to("cuda:1")',
    "shared-device/cuda-before-mask": 'print("This worker has CUDA:", torch.cuda.is_available())',
}


@pytest.mark.ray
@pytest.mark.parametrize("name", CARDS)
def test_it_ends_as_declared(name, stub_cards, monkeypatch, tmp_path):
    stub_cards(len(CARDS[name]))
    monkeypatch.setenv("STUB_MODELS", ",".join(CARDS[name]))
    run = run_as_declared(name, tmp_path)
    if name in BLAMED:
        lines = [finding.lines[0] for check in run.result.failed for finding in check.findings]
        assert {(line.code, line.exact) for line in lines} == {(BLAMED[name], True)}


def test_each_shipped_scenario_runs_here_or_has_a_reason_not_to():
    # These never import torch, and open their contexts just as the imitation of verl does.
    like_verl = [name for name in NAMES if name.startswith("stacks/") and name not in CARDS]
    assert sorted([*CARDS, *BEYOND_STUBS, *like_verl]) == NAMES
