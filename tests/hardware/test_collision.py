"""A true collision on a single card, on the real driver and on the simulator."""

import pytest

from placement_checks.evidence import files

pytestmark = pytest.mark.ray

SCENARIO = """
gpus: 1
ray_gpus: 2
runtime_env:
  env_vars: {CUDA_VISIBLE_DEVICES: "0"}
tune:
  run: hold_gpu
  resources_per_trial: {cpu: 1, gpu: 1}
  num_samples: 2
"""


@pytest.mark.parametrize("gpus", ["simulated", pytest.param("real", marks=pytest.mark.hardware)])
def test_two_trials_on_one_card_fail_distinct_devices_with_both_pids(run_yaml, gpus):
    judged = run_yaml(SCENARIO, gpus=gpus)
    assert judged.result.gpus == gpus
    [check] = (check for check in judged.result.checks if check.name == "distinct_devices")
    assert check.verdict == "fail", judged.result.message
    evidence = files.load(judged.evidence)
    trainables = {work.process for work in evidence.assignments if work.role == "trainable"}
    pids = {process.pid for process in evidence.processes if process.id in trainables}
    [finding] = check.findings
    assert len(pids) == 2
    assert {row.pid for row in finding.rows if row.device is not None} == pids
    assert len({row.uuid for row in finding.rows}) == 1
