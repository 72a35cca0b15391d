"""Jobs that leave `RAY_AUTH_MODE` unset.

Ray 2.59 and 2.60 then ask for a token, but send one only to a cluster that they have found by themselves, and not to an
address that they were given. Run these on such a release, with `tox -e ray260`.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from placement_checks.run.cluster import local_ray

pytestmark = [pytest.mark.ray, pytest.mark.slow, pytest.mark.compat]

HEAD = """
import os, sys
from ray.scripts.scripts import start
from placement_checks import ray_internals
from placement_checks.run.keeper import sweep
sweep.adopt_orphans()
ray_internals.skip_api_server()
try:
    start(["--head", "--port=0", "--num-cpus=2", "--num-gpus=1"], standalone_mode=False)
    print("is up", flush=True)
    sys.stdin.read()
finally:
    sweep.end_descendants()
    os._exit(0)
"""
JOB = """
import ray, light_work
ray.init(runtime_env={"working_dir": "job"})
ray.get(ray.remote(num_gpus=1)(light_work.open_context).remote())
"""


@pytest.fixture(scope="module")
def beside_head():
    """The environment of a user who has a token, and has run `ray start --head`."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        environment = local_ray.environment(os.environ, Path(folder))
        environment.pop("RAY_AUTH_MODE", None)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([sys.executable, "-c", HEAD], env=environment, **pipes) as head:
            assert "is up\n" in head.stdout
            yield environment


@pytest.fixture
def command(tmp_path):
    """Runs a command of ours where `job/job.py` is."""
    (tmp_path / "job").mkdir()
    shutil.copy(Path(__file__).with_name("light_work.py"), tmp_path / "job")
    (tmp_path / "job/job.py").write_text(JOB)

    def run(*arguments, environment):
        words = [sys.executable, "-m", "placement_checks", *arguments]
        return subprocess.run(words, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300)

    return run


@pytest.mark.parametrize("options", [[], ["--address", "auto"]], ids=["followed", "auto"])
def test_a_script_is_watched_on_the_cluster_that_ray_finds(beside_head, command, options):
    done = command("watch", *options, "--", sys.executable, "job/job.py", environment=beside_head)
    assert (done.returncode, "PASS" in done.stdout + done.stderr) == (0, True), done.stdout + done.stderr


def test_the_cluster_that_ray_finds_is_inspected(beside_head, command):
    done = command("inspect", "--json", environment=beside_head)
    assert done.stdout, done.stderr
    [result] = json.loads(done.stdout)["results"]
    assert result["verdict"] == "inconclusive", result["message"]  # nothing runs there


def test_a_scenarios_script_joins_its_own_head_by_address(run_yaml):
    code = """
        import os, subprocess, sys, ray, light_work
        program = os.path.join(os.path.dirname(sys.executable), "ray")
        subprocess.run([program, "start", "--head", "--port=0", "--num-cpus=1"], check=True)
        with open(os.path.join(os.environ["RAY_TMPDIR"], "ray/ray_current_cluster")) as file:
            ray.init(file.read())
        ray.get(ray.remote(num_gpus=1)(light_work.open_context).remote())
    """
    result = run_yaml("gpus: 1\nscript: user_code.py", code).result
    assert result.verdict == "pass", result.message
