"""Findings and evidence while a job is still running, on real Ray."""

import json
import subprocess
import sys

import pytest

from placement_checks import api
from placement_checks.evidence import files
from tests.waiting import wait_for

pytestmark = pytest.mark.ray

COMMAND = [sys.executable, "-c", "from placement_checks.cli import main; main()"]
SCRIPT = """
import os, pathlib, time
import ray
import light_work

def wait_for(name):
    while not os.path.exists(name):
        time.sleep(0.05)

@ray.remote(num_gpus=1, max_calls=1, retry_exceptions=True)
def flaky():
    light_work.open_context()
    if not os.path.exists("raised"):
        pathlib.Path("raised").touch()
        raise RuntimeError("once")

@ray.remote(num_gpus=1)
class Model:
    def use(self):
        os.environ["CUDA_VISIBLE_DEVICES"] = "0"
        light_work.open_context()

ray.init(num_cpus=2)
try:
    ray.get(flaky.remote())
    models = [Model.remote() for _ in range(2)]
    ray.get([model.__ray_ready__.remote() for model in models])
    pathlib.Path("retried").touch()
    wait_for("collide")
    ray.get([model.use.remote() for model in models])
    wait_for("go")
except KeyboardInterrupt:
    pathlib.Path("saved").touch()
"""
SWEEP = """
gpus: 2
tune:
  run: pinned.py:train
  resources_per_trial: {cpu: 1, gpu: 1}
  num_samples: 2
"""
PINNED = """
import os, threading, light_work

def train(config):
    os.environ["CUDA_VISIBLE_DEVICES"] = "0"
    light_work.open_context()
    threading.Event().wait()
"""


@pytest.fixture
def start(tmp_path):
    jobs = []

    def start(command, *arguments):
        with (tmp_path / "errors").open("w") as errors:
            words = [*COMMAND, command, "--gpus", "simulated", "--json", "--out", "out", *arguments]
            jobs.append(subprocess.Popen(words, cwd=tmp_path, stdout=subprocess.PIPE, stderr=errors))
        return jobs[-1]

    yield start
    for job in jobs:
        job.terminate()
        job.wait(120)
        job.stdout.close()


def alarms(tmp_path):
    lines = (tmp_path / "errors").read_text().splitlines()
    return [line.split()[2].rstrip(":") for line in lines if line.startswith("placement-checks: FAIL")]


def failures(job):
    [result] = json.loads(job.communicate(timeout=120)[0])["results"]
    assert (result["verdict"], job.returncode) == ("fail", 1)
    return [check["name"] for check in result["checks"] if check["verdict"] == "fail"]


def test_a_collision_is_printed_while_the_script_runs_on_and_a_retry_is_not(start, tmp_path):
    (tmp_path / "job.py").write_text(SCRIPT)
    job, folder = start("watch", sys.executable, "job.py"), tmp_path / "out/job"
    wait_for((tmp_path / "retried").exists)
    assert api.check_evidence(folder).result.verdict == "inconclusive"
    assert [it.ending for it in files.load(folder).holders[0].attempts] == ["failed", "completed"]

    (tmp_path / "collide").touch()
    wait_for(lambda: len(alarms(tmp_path)) >= 2)
    so_far = api.check_evidence(folder).result
    assert job.poll() is None
    (tmp_path / "go").touch()
    final = failures(job)
    assert alarms(tmp_path) == [check.name for check in so_far.failed] == ["distinct_devices", "uses_assigned_device"]
    assert final[:2] == alarms(tmp_path)
    assert files.load(folder).outcome.kind == "finished"


@pytest.mark.slow
def test_fail_fast_lets_a_script_save_its_work(start, tmp_path):
    (tmp_path / "job.py").write_text(SCRIPT)
    (tmp_path / "collide").touch()
    assert "distinct_devices" in failures(start("watch", "--fail-fast", sys.executable, "job.py"))
    assert "completed" not in alarms(tmp_path)
    assert (tmp_path / "saved").exists()
    assert api.check_evidence(tmp_path / "out/job").result.exit_status == 1


def test_fail_fast_ends_an_endless_sweep_and_runs_no_more(start, tmp_path):
    (tmp_path / "pinned.py").write_text(PINNED)
    for name in "ab":
        (tmp_path / f"{name}.yaml").write_text(SWEEP)
    assert "uses_assigned_device" in failures(start("run", "--fail-fast", "--repeat", "2", "a.yaml", "b.yaml"))
    assert [folder.name for folder in (tmp_path / "out").iterdir()] == ["a"]
