"""A job that spends a reserved GPU in each way, and notes by its own clock how long each part took.

Usage: python timeline_job.py FILE SECONDS. A placement group is empty for half of SECONDS. An actor in it then starts,
is busy for SECONDS, and is idle for as long. FILE gets the seconds of each part, as JSON.
"""

import json
import sys
import time
from pathlib import Path

import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

FILE, SECONDS = Path(sys.argv[1]), float(sys.argv[2])


@ray.remote(num_gpus=1, num_cpus=0)
class Timeline:
    def __init__(self):
        self.arrived = time.time()

    def spend(self):
        import torch

        matrix = torch.empty(2048, 2048, device="cuda")
        opened = time.time()
        matrix @ matrix  # the first product spends most of its time in loading cuBLAS
        torch.cuda.synchronize()
        began = time.time()
        while time.time() < began + SECONDS:
            matrix @ matrix
            torch.cuda.synchronize()
        busy = time.time() - began
        time.sleep(SECONDS)
        return self.arrived, opened, busy


group = ray.util.placement_group([{"GPU": 1}])
group.wait(60)
reserved = time.time()
time.sleep(SECONDS / 2)
actor = Timeline.options(scheduling_strategy=PlacementGroupSchedulingStrategy(group)).remote()
arrived, opened, busy = ray.get(actor.spend.remote())
ended = time.time()
ray.kill(actor)
ray.util.remove_placement_group(group)
parts = {"empty": arrived - reserved, "starting": opened - arrived, "busy": busy, "idle": ended - opened - busy}
FILE.write_text(json.dumps(parts | {"unknown": 0}))
