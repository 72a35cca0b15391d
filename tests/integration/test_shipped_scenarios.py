"""Every file under scenarios/ ends as it declares, for the right cause and with no other complaint."""

from pathlib import Path

import pytest
from packaging.version import Version

from placement_checks import api, scenario
from placement_checks.checks import manual
from tests.integration.observed import Observed

SCENARIOS = Path(__file__).parents[2] / "scenarios"
NAMES = sorted(str(path.relative_to(SCENARIOS).with_suffix("")) for path in SCENARIOS.rglob("*.yaml"))

CAUSES = {
    "basics/daemon-outlives-trial": "detached_child",
    "basics/fractions-do-not-pack": "fractions_do_not_pack",
    "basics/gpu-never-used": "never_used",
    "basics/slow-to-start": "slow_to_start",
    "context-overhead/actor-per-agent": "context_per_process",
    "memory-share/ppo": "share_is_no_limit",
    "mixed-cards/accelerator-type": "accelerator_type_picks_node",
    "mixed-cards/second-gpu": "hard_coded_index",
    "ray-faults/fractions-beside-a-free-bundle": "fits_but_not_placed",
    "ray-faults/fractions-despite-spread": "fits_but_not_placed",
    "ray-faults/fractions-over-two-nodes": "fits_but_not_placed",
    "ray-faults/halves-by-bundle": "bundle_ignored",
    "shared-device/cuda-before-mask": "cuda_started_early",
    "shared-device/mask-in-runtime-env": "mask_in_runtime_env",
    "shared-device/masks-not-set": "masks_not_set",
    "shared-device/num-gpus-ignored": "ignored_key",
    "stacks/openrlhf-one-bundle": "borrowers_share_lender",
    "stacks/skyrl-all-cards": "borrowers_share_lender",
    "stacks/slime-one-base": "borrowers_share_lender",
    "stacks/verl-one-card": "borrowers_share_lender",
    "stacks/vllm-one-rank": "widened_mask",
    "unreserved-workers/impala": "zero_gpu_worker_sees_all",
}
BLAMED_ROLES = {"basics/daemon-outlives-trial": "child of trainable", "unreserved-workers/impala": "env runner"}
ENV_RUNNERS = {
    "shared-device/ppo-grid": 2,
    "shared-device/ppo-grid-old-api-stack": 2,
    "unreserved-workers/impala-gpus-hidden": 1,
}
SLOW = {
    "basics/slow-to-start",
    "context-overhead/actor-per-agent",
    "memory-share/ppo-capped",
    "mixed-cards/accelerator-type",
    "mixed-cards/pinned",
    "ray-faults/fractions-beside-a-free-bundle",
    "ray-faults/fractions-despite-spread",
    "ray-faults/fractions-over-two-nodes",
    "ray-faults/fractions-spread",
    "ray-faults/halves-by-bundle",
    "shared-device/mask-in-runtime-env",
    "shared-device/masks-not-set",
    "shared-device/ppo-grid-old-api-stack",
    *(name for name in NAMES if name.startswith("stacks/") and name != "stacks/verl"),
    "unreserved-workers/impala-gpus-hidden",
}


def load(name):
    [loaded] = scenario.load(SCENARIOS / f"{name}.yaml")
    return loaded


def consequences_of(name, run):
    """From torch 2.13, Adam opens a context even on the CPU, so a trial whose request was ignored takes a card."""
    if name == "shared-device/num-gpus-ignored" and Version(run.evidence.versions["torch"]).release >= (2, 13):
        return {"no_unreserved_use": "zero_gpu_worker_sees_all"}
    return {}


@pytest.mark.ray
@pytest.mark.parametrize("name", [pytest.param(it, marks=[pytest.mark.slow] * (it in SLOW)) for it in NAMES])
def test_it_ends_as_declared(name, tmp_path):
    run = Observed(api.run_scenario(load(name), out=tmp_path, gpus="simulated"))
    failing = run.evidence.scenario.reproduces
    if run.evidence.outcome.kind == "ongoing":  # Ray left it stuck, so that the other checks cannot decide
        causes = {check.name: {finding.cause for finding in check.findings} for check in run.result.failed}
        assert causes == {"scheduled": {CAUSES[name]}}
    elif failing:
        run.assert_only(**dict.fromkeys(failing, CAUSES[name]), **consequences_of(name, run))
        if name in BLAMED_ROLES:
            assert [row.role for finding in run.findings(failing[0]) for row in finding.rows] == [BLAMED_ROLES[name]]
    else:
        run.assert_passed("uses_assigned_device", "reserved_gpus_used")
    assert run.result.exit_status == 0
    for holder in run.holders if name in ENV_RUNNERS else ():
        assert [work.role for work in run.work(holder)].count("env runner") == ENV_RUNNERS[name]
        assert run.user_roles(holder) == ["trainable"]


def test_every_reproduction_has_its_cause_listed():
    assert {name for name in NAMES if load(name).reproduces} == set(CAUSES)


def test_every_check_is_required_or_reproduced_somewhere():
    named = {check for each in map(load, NAMES) for check in (*each.reproduces, *each.expect.as_dict())}
    assert named == set(manual.names())
