"""The built-in workload `hold_gpu`, which opens a context on each of a worker's GPUs as ordinary training code would.

`workloads` runs `hold_gpu` as a Tune trainable, and `open_contexts` in an `Actor`.
"""

import time
from collections.abc import Callable
from typing import Any

import ray

from placement_checks import ray_internals
from placement_checks.observe.probe import probe
from placement_checks.startup import heavy_imports

_POLL_SECONDS = 0.05
"""The pause between two checks of whether the other trials have been seen."""


class Actor:
    """The actor in which a function under `actors:` is called."""

    def run(self, function: Callable[..., Any], *arguments: Any) -> None:
        # Kept, so that tensors which it returns stay on their device while the actor is up.
        self.result = function(*arguments)


def open_contexts() -> list[Any]:
    """Returns a small tensor on each of as many devices as Ray gave this worker."""
    import torch

    wanted = len(ray.get_gpu_ids())
    # If none is visible, torch gets to say why.
    count = min(wanted, max(1, torch.cuda.device_count()))
    return [torch.zeros(1024, device=f"cuda:{ordinal}") for ordinal in range(count)]


def hold_gpu(config: dict[str, Any]) -> dict[str, int]:
    """Holds a trial's GPUs until each trial that is placed by then has been seen on its own, or has gone.

    So trials that can overlap do, however quick they are. Each posts its placement group on the `board` once the probe
    has looked at it.
    """
    heavy_imports.load("torch")
    tensors = open_contexts()
    if probe.current:
        probe.current.look()
    ray_internals.post_notice(board(), ray.get_runtime_context().get_placement_group_id() or "")
    awaited = _placed_groups()
    while True:
        awaited = (awaited & _placed_groups()) - ray_internals.notices(board())
        if not awaited:
            return {"devices": len(tensors)}
        time.sleep(_POLL_SECONDS)


def board() -> str:
    """Returns the name of the place, in Ray's key-value store, where this job's trials say that they have been seen."""
    return f"placement_checks_{ray.get_runtime_context().get_job_id()}"


def _placed_groups() -> set[str]:
    job = ray.get_runtime_context().get_job_id()  # a group's id ends in its job's
    table = ray.util.placement_group_table()
    return {group for group, entry in table.items() if entry["state"] == "CREATED" and group.endswith(job)}
