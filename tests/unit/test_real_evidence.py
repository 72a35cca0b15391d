"""Runs that were recorded on a real H200, judged again. Only the host name, paths and the card's UUID were replaced."""

import inspect

import pytest

import placement_checks as pc
from placement_checks.units import MIB
from tests.unit.saved import SAVED

H200 = SAVED / "h200"
UNRESERVED = {"no_unreserved_use": "zero_gpu_worker_sees_all"}
PASSING = [
    *("data-loader", "impala-gpus-hidden", "pinned", "ppo", "ppo-old-api-stack", "ppo-remote-learner", "retries"),
    *("reused-actors", "trials-in-turn", "watched"),
]
VERDICTS = {
    **{name: ("pass", {}) for name in PASSING},
    "brief-touches": ("fail", UNRESERVED),
    "capped": ("fail", {"completed": "out_of_memory"}),
    "collision": ("fail", {"distinct_devices": "mask_in_runtime_env", "within_capacity": "mask_in_runtime_env"}),
    "daemon-outlives-trial": ("fail", {"released": "detached_child"}),
    "gpu-never-used": ("fail", {"reserved_gpus_used": "never_used"}),
    "impala": ("fail", UNRESERVED),
    "num-gpus-ignored": ("fail", {"request_honoured": "ignored_key"}),
    "one-device-proves-nothing": ("inconclusive", {"distinct_devices": "no_overlap"}),
    "past-the-share": (
        "fail",
        {"memory_within_share": "share_is_no_limit", "max_context_overhead": "context_per_process"},
    ),
    "watched-unreserved": ("fail", UNRESERVED),
}


def load(name):
    return pc.load_evidence(H200 / f"{name}.json")


@pytest.mark.parametrize("name", sorted(file.stem for file in H200.iterdir()))
def test_each_run_keeps_its_verdict_and_cause(name):
    verdict, causes = VERDICTS[name]
    result = pc.judge(load(name))
    complaints = {
        check.name: {finding.cause for finding in check.findings}
        for check in result.checks
        if check.verdict not in ("pass", "not_applicable")
    }
    assert (result.gpus, result.verdict) == ("real", verdict)
    assert complaints == {check: {cause} for check, cause in causes.items()}


def test_the_collision_names_both_processes_with_nvmls_memory():
    [check] = (check for check in pc.judge(load("collision")).checks if check.name == "distinct_devices")
    [finding] = check.findings
    assert [(row.pid, row.memory) for row in finding.rows] == [(1374, 612 * MIB), (1375, 612 * MIB)]


@pytest.mark.parametrize("name", ["ppo", "ppo-old-api-stack", "impala-gpus-hidden"])
def test_the_default_headroom_covers_what_training_adds_to_a_context(name):
    [bare], [trained] = load("watched").contexts, load(name).contexts
    headroom = inspect.signature(pc.cap_memory_to_share).parameters["headroom"].default
    assert 0 < trained.overhead - bare.overhead <= headroom
