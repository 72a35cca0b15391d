"""Code of this package's that runs as part of a Ray job: remedies that users call, and workloads that scenarios name.

- `pinning`: `pin`, which puts an actor on a chosen card.
- `memory_cap`: `cap_memory_to_share`, which holds a worker to the memory of its share.
- `hold_gpu`: the built-in workload that uses its GPUs through torch.
- `hold_context`: the built-in workload that uses them through libcuda alone.
"""
