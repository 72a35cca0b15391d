"""A Tune job with the callback and no probe, on a private Ray. Its one trial holds a card until it is told to end.

Usage: python tuning_job.py FOLDER GPUS_TO_RESERVE. The trial writes Ray's address to FOLDER/up, and waits for
FOLDER/go. The callback's evidence goes under FOLDER/callback.
"""

import os
import sys
import time
from pathlib import Path

import ray
from ray import tune

import placement_checks
from placement_checks.run.cluster import local_ray
from placement_checks.run.keeper import sweep

FOLDER, GPUS = Path(sys.argv[1]), float(sys.argv[2])


def train(config):
    import torch

    weights = torch.ones(8, device="cuda")
    (FOLDER / "up").write_text(ray.get_runtime_context().gcs_address)
    while not (FOLDER / "go").exists():
        time.sleep(0.1)
    return {"size": len(weights)}


sweep.adopt_orphans()
try:
    local_ray.start(Path(os.environ["RAY_TMPDIR"]), num_cpus=1, num_gpus=1)
    callback = placement_checks.PlacementCallback(out=FOLDER / "callback")
    settings = tune.RunConfig(storage_path=str(FOLDER / "tune"), callbacks=[callback], verbose=0)
    results = tune.Tuner(tune.with_resources(train, {"cpu": 1, "gpu": GPUS}), run_config=settings).fit()
    assert results.num_terminated == 1
    ray.shutdown()
finally:
    sweep.end_descendants()
