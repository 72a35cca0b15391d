"""A scenario ends all its processes, and yet loses neither what its trials saved nor the logs of a failure."""

from pathlib import Path

import pytest

from placement_checks.evidence import files

pytestmark = pytest.mark.ray

SCENARIO = "gpus: 1\ntune: {run: 'user_code.py:train', resources_per_trial: {gpu: 1}}"
OPENING = """
    import ctypes, os, tempfile
    from ray import tune

    def train(config):
        cuda = ctypes.CDLL("libcuda.so.1")
        cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0)
"""
SAVING = """
        open("model.pt", "w").write("weights")
        with tempfile.TemporaryDirectory() as folder:
            open(f"{folder}/state.pt", "w").write("state")
            tune.report({"loss": 1}, checkpoint=tune.Checkpoint.from_directory(folder))
"""


@pytest.mark.ray_from("2.44")
def test_a_pass_keeps_what_the_trials_saved_and_says_where(run_yaml):
    judged = run_yaml(SCENARIO, OPENING + SAVING)
    kept = Path(files.load(judged.evidence).outcome.saved_in)
    assert judged.result.verdict == "pass"
    assert {path.name for path in kept.rglob("*.pt")} == {"model.pt", "state.pt"}
    assert any(str(kept) in note for note in judged.result.notes)
    assert not (judged.evidence.parent / "ray-logs").exists()


@pytest.mark.compat
def test_a_failure_keeps_rays_logs(run_yaml):
    judged = run_yaml(SCENARIO, OPENING + "        os.abort()")
    logs = {path.name: path.read_text() for path in judged.evidence.parent.glob("ray-logs/*/*")}
    assert "raylet.out" in logs
    assert any("SIGABRT" in text for name, text in logs.items() if name.startswith("worker-"))
    assert files.load(judged.evidence).outcome.saved_in is None
