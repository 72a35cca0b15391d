"""What people write without this tool: two trials on logical GPUs, and a look at their masks."""

import os
import tempfile

import ray
from ray import tune


def report_mask(_):
    import torch

    return {"elements": torch.zeros(1024).numel(), "mask": os.getenv("CUDA_VISIBLE_DEVICES")}


ray.init(num_cpus=2, num_gpus=2, include_dashboard=False)
with tempfile.TemporaryDirectory() as results:
    grid = {"lr": tune.grid_search([1e-4, 1e-3])}
    done = tune.run(report_mask, config=grid, resources_per_trial={"gpu": 1, "cpu": 1}, storage_path=results, verbose=0)
assert {trial.last_result["mask"] for trial in done.trials} == {"0", "1"}
