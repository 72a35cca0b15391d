import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from placement_checks import api, scenario
from placement_checks.evidence import files
from placement_checks.run.cluster import local_ray
from tests.waiting import wait_for

pytestmark = pytest.mark.ray

TWO_TRIALS = """
tune:
  run: hold_gpu
  resources_per_trial: {cpu: 1, gpu: 1}
  num_samples: 2
expect: {distinct_devices: true}
"""
TWO_ACTORS = """
actors:
  worker: {num_gpus: 1, count: 2, run: light_work.py:open_context}
expect: {distinct_devices: true}
"""


def causes(result, name):
    [check] = (check for check in result.checks if check.name == name)
    return check.verdict, {finding.cause for finding in check.findings}


def test_two_nodes_that_each_use_their_own_gpu_0_pass(run_yaml):
    result = run_yaml("nodes: [{gpus: 1}, {gpus: 1}]" + TWO_TRIALS).result
    assert result.verdict == "pass", result.message
    assert [row.mask for row in result.placements] == ["0", "0"]
    assert len({row.uuid for row in result.placements}) == 2


def test_two_raylets_that_hand_out_one_card_fail(run_yaml):
    result = run_yaml("nodes: [{gpus: 1, host: a}, {gpus: 1, host: a}]" + TWO_ACTORS).result
    assert causes(result, "distinct_devices") == ("fail", {"nodes_share_card"})


class Cluster:
    """Two nodes on loopback with one logical GPU each, which know nothing of the harness."""

    def __init__(self, process, folder, environment):
        self._process = process
        self.folder = folder
        self.environment = environment
        self.address = self.state()["address"]

    def state(self):
        self._process.stdin.write("\n")
        self._process.stdin.flush()
        return json.loads(next(line for line in self._process.stdout if line.startswith('{"address"')))


@pytest.fixture(scope="module")
def cluster():
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        environment = local_ray.environment(os.environ, Path(name))
        command = [sys.executable, Path(__file__).with_name("other_cluster.py"), name]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, env=environment, **pipes) as process:
            yield Cluster(process, Path(name), environment)


@pytest.fixture
def run_there(cluster, write_scenario, tmp_path, monkeypatch):
    for name, value in cluster.environment.items():
        monkeypatch.setenv(name, value)
    before = cluster.state()

    def run(yaml, gpus="simulated", address=None):
        [loaded] = scenario.load(write_scenario(yaml))
        return api.run_scenario(loaded, out=tmp_path / "out", gpus=gpus, address=address or cluster.address)

    yield run
    wait_for(lambda: cluster.state() == before, 30)


@pytest.mark.compat
def test_a_cluster_started_by_others_is_observed_and_left_as_found(run_there):
    judged = run_there("gpus: 2" + TWO_TRIALS)
    assert (judged.result.verdict, judged.result.gpus) == ("pass", "simulated"), judged.result.message
    evidence = files.load(judged.evidence)
    assert len({context.device.partition("/")[0] for context in evidence.contexts if context.source == "nvml"}) == 2


def test_the_users_files_travel_and_a_collision_on_another_node_is_seen(run_there):
    result = run_there("""
        gpus: 2
        actors:
          owner: {num_gpus: 1, resources: {far: 1}, run: light_work.py:open_context}
          guest: {resources: {far: 1}, run: light_work.py:open_context}
        runtime_env: {env_vars: {RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO: "0"}}
    """).result
    assert causes(result, "no_unreserved_use")[0] == "fail"
    assert causes(result, "uses_assigned_device")[0] == "pass"


def test_real_gpus_are_not_claimed_of_a_cluster_without_a_driver(run_there):
    if Path("/proc/driver/nvidia").exists():
        pytest.skip("this machine has a driver")
    result = run_there("gpus: 2" + TWO_ACTORS, gpus="real").result
    assert result.verdict == "error"
    assert "no NVIDIA driver" in result.message


def test_a_private_run_leaves_another_ray_alone(cluster, run_yaml, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", cluster.address)
    before = cluster.state()
    assert run_yaml("gpus: 2" + TWO_ACTORS).result.verdict == "pass"
    assert cluster.state() == before


@pytest.mark.parametrize(
    ("yaml", "address", "status", "words"),
    [
        ("gpus: 2", "ray://127.0.0.1:10001", 2, "HOST:PORT"),
        ("gpus: 2\nenv: {A: b}", None, 2, "use `runtime_env`"),
        ("gpus: 3", None, 4, "the cluster has 2"),
    ],
)
def test_what_cannot_run_there_gets_a_clear_error(run_there, yaml, address, status, words):
    result = run_there(yaml + TWO_ACTORS, address=address).result
    assert (result.verdict, result.exit_status) == ("error", status)
    assert words in result.message
