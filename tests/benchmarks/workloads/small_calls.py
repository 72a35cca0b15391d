"""Eight thousand calls of an actor with a GPU, one after the other. Each makes one small tensor.

The actor keeps all the node's cards in sight, as a rank of a distributed job does, so the probe must ask about each.
"""

import time

import ray


@ray.remote(num_gpus=1, runtime_env={"env_vars": {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}})
class Model:
    def __init__(self):
        import torch

        self.weights = torch.ones(16, device=f"cuda:{ray.get_gpu_ids()[0]}")

    def step(self, number):
        self.weights = self.weights + 1
        return number + 1


ray.init(num_cpus=2, include_dashboard=False)
model = Model.remote()
ray.get(model.step.remote(0))
began = time.perf_counter()
assert sum(ray.get(model.step.remote(number)) for number in range(8_000)) == 32_004_000
print(f"seconds of work: {time.perf_counter() - began}")
