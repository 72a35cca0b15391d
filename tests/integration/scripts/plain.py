"""Two actors or two tasks with a GPU each, and no `ray.init`. With `fault`, each takes the first card."""

import os
import sys
import time
from pathlib import Path

import ray
from light_work import open_context

kind, mode = sys.argv[1:]


def work(folder):
    if mode == "fault":
        os.environ["CUDA_VISIBLE_DEVICES"] = "0"
    open_context()
    Path(folder, f"{os.getpid()}.ready").touch()
    while len(list(Path(folder).glob("*.ready"))) < 2:
        time.sleep(0.05)


@ray.remote(num_gpus=1, num_cpus=0)
class Worker:
    def work(self, folder):
        work(folder)


if kind == "actors":
    workers = [Worker.remote() for _ in range(2)]
    ray.get([worker.work.remote(os.getcwd()) for worker in workers])
else:
    ray.get([ray.remote(num_gpus=1, num_cpus=0)(work).remote(os.getcwd()) for _ in range(2)])
assert ray.get([ray.remote(lambda n: n).remote(n) for n in range(20)]) == list(range(20))
print("done with", kind)
