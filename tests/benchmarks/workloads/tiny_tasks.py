"""Ten thousand tasks that do nothing, so that all their cost is Ray's and the probe's."""

import time

import ray


@ray.remote
def successor(number):
    return number + 1


ray.init(num_cpus=2, include_dashboard=False)
began = time.perf_counter()
assert sum(ray.get([successor.remote(number) for number in range(10_000)])) == 50_005_000
print(f"seconds of work: {time.perf_counter() - began}")
