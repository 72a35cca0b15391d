"""Two trials of a minute each. Their steps mostly wait, as for a GPU, and each reports to Tune."""

import tempfile
import time

import ray
from ray import tune

STEPS, SECONDS_A_STEP = 600, 0.1


def train(_):
    import torch

    weights = torch.ones(256, 256, device="cuda")
    for _ in range(STEPS):
        time.sleep(SECONDS_A_STEP)
        tune.report({"loss": (weights * 2).sum().item()})


ray.init(num_cpus=2, include_dashboard=False)
with tempfile.TemporaryDirectory() as results:
    began = time.perf_counter()
    tune.run(train, num_samples=2, resources_per_trial={"gpu": 1}, storage_path=results, verbose=0)
    print(f"seconds of work: {time.perf_counter() - began}")
