"""`--ray`, on real releases. They come through pip's configuration, and stay in the user's cache."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from placement_checks import api, releases, scenario, watching

pytestmark = [pytest.mark.ray, pytest.mark.slow]

OLDEST, BEFORE_WHOLE_BUNDLES = "2.31.0", "2.60.0"
WORKER_REPORTS = """
import ctypes, os, subprocess, sys, ray

def versions():
    cuda = ctypes.CDLL("libcuda.so.1")
    assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0) == 0
    ask = [sys.executable, "-c", "import importlib.metadata as it; print(it.version('ray'), end='')"]
    return ray.__version__, subprocess.check_output(ask, env=os.environ | {"PYTHONPATH": "/other"}, text=True)

ray.init(num_cpus=1, runtime_env={"env_vars": {"PYTHONPATH": "/own"}})
task = ray.remote(versions).options(num_gpus=1)
assert [ray.get(task.remote()) for _ in range(2)] == [(sys.argv[1], sys.argv[1])] * 2
"""


def fetch_releases():
    """Fills the cache, so that these tests can then run without a network. scripts/setup-slow calls it."""
    for release in (OLDEST, BEFORE_WHOLE_BUNDLES):
        releases.install(release)


def test_a_scripts_workers_and_their_children_keep_the_release_under_a_path_of_their_own(tmp_path):
    (script := tmp_path / "versions.py").write_text(WORKER_REPORTS)
    judged = watching.watch([sys.executable, str(script), OLDEST], gpus="simulated", out=tmp_path, ray=OLDEST)
    evidence = api.load_evidence(judged.evidence)
    assert (evidence.outcome.script_status, evidence.versions["ray"], evidence.gaps) == (0, OLDEST, ())
    first, second = (it for it in evidence.assignments if it.kind == "task")
    assert (first.role, second.role, first.process) == ("versions", "versions", second.process)
    assert first.end <= second.start < second.end < evidence.duration


@pytest.mark.parametrize(
    ("library", "code"),
    [
        ("RLlib", "import ray.rllib"),
        ("Ray Train", "from ray.train.data_parallel_trainer import DataParallelTrainer as It; It(lambda: None)"),
    ],
)
def test_a_script_gets_no_verdict_on_an_old_train_or_rllib(tmp_path, library, code):
    result = watching.watch([sys.executable, "-c", code], gpus="simulated", out=tmp_path, ray=OLDEST).result
    assert result.verdict == "error"
    assert f"{library} can be judged only on Ray 2.44.0 or later, and this is Ray {OLDEST}." in result.message


def test_an_old_rllib_is_refused_under_pytest_before_ray_starts(tmp_path, write_scenario):
    scenario = write_scenario("{gpus: 1, tune: {run: PPO, config: {env: CartPole-v1}}}")
    options = ["-n2", "--placement-gpus=simulated", f"--placement-ray={OLDEST}"]
    done = subprocess.run([sys.executable, "-m", "pytest", scenario, *options], cwd=tmp_path, capture_output=True)
    [evidence] = (json.loads(it.read_text()) for it in Path(tmp_path).rglob("evidence.json"))
    assert (done.returncode, evidence["versions"]["ray"], evidence["outcome"]["kind"]) == (1, OLDEST, "broken")
    assert evidence["outcome"]["message"].startswith("RLlib can be judged only on Ray 2.44.0 or later")
    assert f"--placement-ray={OLDEST}".encode() in done.stdout  # in the line that runs it again


def test_a_mask_in_runtime_env_crashes_a_worker_until_it_is_taken_out(tmp_path, write_scenario):
    def result_of(text):
        [loaded] = scenario.load(write_scenario(text))
        return api.run_scenario(loaded, out=tmp_path / "out", gpus="simulated", ray=OLDEST).result

    actors = "gpus: 2\nactors: {a: {run: hold_context, num_gpus: 1, count: 2}}\n"
    faulty = result_of(actors + "runtime_env: {env_vars: {CUDA_VISIBLE_DEVICES: '0'}}")
    [found] = next(check.findings for check in faulty.failed if check.name == "completed")
    assert (found.cause, found.remedy.partition(".")[0]) == ("mask_too_short", "Take the variable out of runtime_env")
    assert result_of(actors).verdict == "pass"


UNEVEN_BUNDLE = """
import ctypes, ray
from ray import tune

@ray.remote(num_cpus=0)
class Holder:
    def hold(self):
        cuda = ctypes.CDLL("libcuda.so.1")
        assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0) == 0

def trial(config):
    holders = [Holder.options(num_gpus=share).remote() for share in (1, 0.5)]
    ray.get([holder.hold.remote() for holder in holders])

tune.run(trial, resources_per_trial=tune.PlacementGroupFactory([{"CPU": 1}, {"GPU": 1.5}]))
"""


# A watched script runs on, so where Ray refuses the bundle, its error also ends the script.
@pytest.mark.parametrize(
    ("release", "causes"), [(BEFORE_WHOLE_BUNDLES, set()), (None, {"fraction_above_one", "script_failed"})]
)
def test_a_scripts_bundle_of_one_and_a_half_gpus_is_refused_only_where_ray_refuses_it(tmp_path, release, causes):
    (script := tmp_path / "uneven.py").write_text(UNEVEN_BUNDLE)
    result = watching.watch([sys.executable, str(script)], gpus="simulated", out=tmp_path, ray=release).result
    assert {found.cause for check in result.failed for found in check.findings} == causes
    assert result.verdict == ("fail" if causes else "pass")
    assert {fault.root.cause for fault in result.faults} == causes - {"script_failed"}


def test_a_function_is_carried_to_another_release(tmp_path):
    def version():
        import ray

        return ray.__version__

    assert watching.observe_function(version, gpus="simulated", out=tmp_path, ray=OLDEST).value == OLDEST
