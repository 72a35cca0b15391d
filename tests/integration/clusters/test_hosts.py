"""A cluster of several hosts and pods, which share neither /tmp nor, mostly, PIDs and a network."""

import json
import sys

import pytest

from placement_checks.evidence import files
from tests.integration.clusters.hosts import ADDRESS, FAR, HEAD, Host, site_in
from tests.integration.clusters.watched import assert_sweep_judged, causes, started
from tests.integration.inspection.cluster import COMMAND

pytestmark = pytest.mark.ray


def joining(address, **resources):
    return f"--address={ADDRESS}", f"--node-ip-address={address}", f"--resources={json.dumps(resources)}"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The head hands out card 0 of its machine. The far host has two GPUs in Ray's books, and no driver."""
    with site_in(tmp_path_factory.mktemp("site")) as site:
        options = "--head", f"--node-ip-address={HEAD}", "--include-dashboard=false", '--resources={"head": 2}'
        site.head.start_ray(*options, environment=site.on_card("0"))()
        site.far.start_ray(*joining(FAR, far=2), "--num-gpus=2")()
        yield site


def watch(site, *job):
    return started(site.shared, site.environment, *job, watch=["--address", ADDRESS], prefix=site.head.prefix)


def test_a_collision_is_seen_on_a_host_that_lacks_this_package(site):
    assert "No module named" in site.far.run(sys.executable, "-c", "import placement_checks.api", check=False).stderr
    with watch(site, "sweep", "colliding", "far") as job:
        assert_sweep_judged(job, "colliding")
        assert {it.process.partition("/")[0] for it in job.evidence().contexts if it.source == "nvml"} == {"far"}


def test_inspect_sees_a_worker_on_that_host(site):
    with started(
        site.shared, site.environment | {"RAY_ADDRESS": ADDRESS}, "reserve", "far", prefix=site.head.prefix
    ) as job:
        job.reach("holding")
        done = site.head.run(
            *COMMAND, "inspect", "--json", "--address", ADDRESS, "--out", job.board / "out", check=False
        )
        assert done.stdout, done.stderr
        evidence = files.load(next(job.board.glob("out/*/evidence.json")))
        pids = {it.id: (it.host, it.pid) for it in evidence.processes}
        reserving = [pids[it.process] for it in evidence.assignments if it.reserved]
        assert reserving == [("far", int((job.board / "pid").read_text()))], done.stdout
        assert job.end() == 0


def test_pods_each_get_a_sampler_and_a_card_that_two_hand_out_is_one_card(site):
    """Both pods hand out the head's card 1. One has the head's PIDs, as under `hostPID`."""
    pods = {
        "open": Host(site, "open", beside=site.head, host_pid=True),
        "closed": Host(site, "closed", beside=site.head),
    }
    starts = [pod.start_ray(*joining(HEAD, **{name: 1}), environment=site.on_card("1")) for name, pod in pods.items()]
    for await_start in starts:
        await_start()
    with watch(site, "pair", "head", "open", "closed") as job:
        assert causes(job.result("fail")) == {"nodes_share_card"}
        evidence = job.evidence()
    assert len(evidence.devices) == 4
    index = {device.id: device.index for device in evidence.devices}
    seen = sorted((it.process.partition("/")[0], index[it.device], it.source) for it in evidence.contexts)
    assert seen == [("closed", 1, "nvml"), ("head", 0, "nvml"), ("open", 1, "nvml")]
    assert len({it.device for it in evidence.contexts}) == 2
