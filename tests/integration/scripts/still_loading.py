"""Actors that Ray ends while their constructors still load, each in another way, and one that was done loading."""

import sys
import time
from pathlib import Path

import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

BOARD = Path(sys.argv[1])


class Base:
    def __init__(self, keeps_loading):
        (BOARD / type(self).__name__).touch()
        while keeps_loading:
            time.sleep(0.01)


def actor(name, keeps_loading=True, **options):
    handle = ray.remote(type(name, (Base,), {})).options(num_gpus=0.1, num_cpus=0, **options).remote(keeps_loading)
    while not (BOARD / name).exists():
        time.sleep(0.05)
    return handle


ray.init(num_cpus=1)
group = ray.util.placement_group([{"GPU": 0.1}])
in_group = actor("InGroup", scheduling_strategy=PlacementGroupSchedulingStrategy(group))
killed, dropped, left = actor("Killed"), actor("Dropped"), actor("Left")
ray.util.remove_placement_group(group)
ray.kill(killed)
del dropped
loaded = actor("Loaded", keeps_loading=False)
ray.get(loaded.__ray_ready__.remote())
ray.shutdown()
