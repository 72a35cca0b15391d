"""An actor on each of eight cards, which is busy and idle in turns of a few seconds. Runs until it is killed.

The cards are the simulator's, or those of tests/stubs.
"""

import ctypes
import os
import random
import time

import ray


@ray.remote(num_gpus=1, num_cpus=0)
class Flickering:
    def work(self, seconds):
        if "STUB_CARDS" not in os.environ:
            from placement_checks.simulator import kernels

            kernels.run(seconds, 80)
            return
        runtime, until = ctypes.CDLL(None), time.monotonic() + seconds
        assert runtime.cudaFree(None) == 0  # opens the context
        while time.monotonic() < until:
            runtime.stub_launch()
            time.sleep(0.03)

    def flicker(self):
        while True:
            self.work(random.uniform(2, 6))
            time.sleep(random.uniform(2, 6))


ray.init(address=os.environ["RAY_ADDRESS"], log_to_driver=False)
actors = [Flickering.remote() for _ in range(8)]
ray.get([actor.work.remote(0.1) for actor in actors])
print("up", flush=True)
ray.get([actor.flicker.remote() for actor in actors])
