"""A packed file inspects a real cluster, from a Python that has only Ray."""

import json
import os
import subprocess

import pytest

from tests.integration.inspection import cluster as clusters
from tests.pod.pods import Pod
from tests.unit.metrics.test_metrics import free_port, parsed
from tests.waiting import wait_for

pytestmark = [pytest.mark.ray, pytest.mark.slow]

# The simulator brings this package into each Python of its node. On this node the survey must come from the file.
ADD_PLAIN_NODE = (
    "local_ray.await_nodes([local_ray.add_node({name: value for name, value in os.environ.items()"
    " if not name.startswith(('PYTHONPATH', 'LD_LIBRARY_PATH', 'PLACEMENT_'))}, num_cpus=0, num_gpus=0)])"
)


@pytest.fixture(scope="module")
def cluster():
    with clusters.running() as running:
        running.evaluate(ADD_PLAIN_NODE)
        yield running


@pytest.fixture(scope="module")
def pod(tmp_path_factory):
    pod = Pod(tmp_path_factory.mktemp("pod"))
    pod.install("ray")
    names = ["ray", "placement_checks", "torch", "pytest", "grpc", "pydantic", "pynvml"]
    found = pod.run("-B", "-c", f"from importlib.util import find_spec; print(*filter(find_spec, {names}))")
    assert found.stdout.split() == ["ray"]
    return pod


def inspect(pod, packed, cluster, *arguments, **options):
    """The exit status, the result, and the states on each card. The pod must be as it was."""
    before = pod.files()
    done = pod.run(packed, "inspect", "--json", *arguments, variables=cluster.environment, **options)
    assert done.stdout, done.stderr
    assert (pod.files(), os.listdir(pod.work)) == (before, ["placement-results"])
    answer = json.loads(done.stdout)
    states = [sorted(occupant["state"] for occupant in card["occupants"]) for card in answer["cards"]]
    return done.returncode, answer["results"][0], states


def test_a_collision_is_found(pod, packed, cluster, tmp_path):
    with cluster.job("colliding", tmp_path, workers=2):
        status, result, states = inspect(pod, packed, cluster)
    assert (status, states) == (1, [["in use", "not assigned here"], ["using another card"]])
    failed = [check["name"] for check in result["checks"] if check["verdict"] == "fail"]
    assert failed == ["distinct_devices", "uses_assigned_device"]
    assert (
        json.loads(pod.run(packed, "check", result["evidence"], "--json").stdout)["results"][0]["checks"]
        == result["checks"]
    )


@pytest.mark.parametrize("prefix", [(), ("unshare", "--mount")], ids=["in_its_container", "through_actors"])
def test_a_sound_sweep_passes(pod, packed, cluster, tmp_path, prefix):
    if prefix and subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip("needs the right to make namespaces")
    with cluster.job("mended", tmp_path, workers=2):
        status, result, states = inspect(pod, packed, cluster, "--expect", "distinct_devices", prefix=prefix)
    assert (status, states) == (0, [["in use"], ["in use"]]), result


def test_following_gives_metrics(pod, packed, cluster, tmp_path):
    file, options = tmp_path / "gpus.prom", ["--follow", f"--metrics-port={free_port()}"]
    with (
        cluster.job("on_the_first_card", tmp_path),
        pod.start(packed, "inspect", *options, f"--metrics-file={file}", variables=cluster.environment) as following,
    ):
        try:
            wait_for(lambda: file.exists() and "kind_gpu_seconds_total" in parsed(file.read_text()))
            assert list(parsed(file.read_text())["gpu_reserved_ratio"].values()) == [1, 0]
        finally:
            following.terminate()
        _, complaint = following.communicate(timeout=60)
    assert (following.returncode, parsed(file.read_text())["following"]) == (0, {(): 0}), complaint
