"""Runs a two-node cluster until its input closes, and prints the cluster's state for each line of input."""

import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import ray
from ray.experimental import internal_kv

from placement_checks.run.cluster import local_ray
from placement_checks.run.keeper import sweep

# Where it is allowed, the second node's monotonic clock is a day ahead.
SKEWED = ["unshare", "--time", "--fork", "--monotonic", "86400"]


def add_far_node():
    can_skew = subprocess.run([*SKEWED, "true"], capture_output=True).returncode == 0
    far = local_ray.add_node(os.environ, launcher=SKEWED * can_skew, num_cpus=3, num_gpus=1, resources={"far": 2})
    local_ray.await_nodes([far])


def state():
    everything = psutil.Process().children(recursive=True)
    raylets = [each.pid for each in everything if each.name() == "raylet"]
    jobs = [job["JobID"] for job in ray._private.state.jobs()]
    return {
        "address": ADDRESS,
        "nodes": sum(node["Alive"] for node in ray.nodes()),
        "free": {name: ray.available_resources().get(name) for name in ("CPU", "GPU", "far")},
        "actors": [actor for actor in ray._private.state.actors().values() if actor["State"] != "DEAD"],
        "groups": [name for name, group in ray.util.placement_group_table().items() if group["state"] != "REMOVED"],
        "notices": sum(len(internal_kv._internal_kv_list(b"", namespace=f"placement_checks_{job}")) for job in jobs),
        "folders": [str(folder) for pid in raylets for folder in Path("/tmp").glob(f"pc-*-{pid}")],
        "processes": [each.pid for each in everything if "placement_checks." in " ".join(command_of(each))],
    }


def command_of(process):
    try:
        return process.cmdline()
    except psutil.Error:
        return []


sweep.adopt_orphans()
try:
    os.environ.update(RAY_enable_worker_prestart="0", RAY_prestart_worker_first_driver="0")
    local_ray.start(Path(sys.argv[1]), num_cpus=3, num_gpus=1, log_to_driver=False)
    ADDRESS = ray.get_runtime_context().gcs_address
    add_far_node()
    for _ in sys.stdin:
        try:
            print(json.dumps(state(), default=str), flush=True)
        except psutil.NoSuchProcess:
            print(json.dumps({"address": ADDRESS, "changing": True}), flush=True)
finally:
    sweep.end_descendants()
    os._exit(0)
