"""The code of ours that workers run. `hold_gpu` opens a context on each GPU, as ordinary training code would."""

import time
from collections.abc import Callable
from typing import Any

import ray

from placement_checks import ray_internals
from placement_checks.observe.probe import probe

_POLL_SECONDS = 0.05


class Actor:
    """The actor in which a function under `actors:` is called."""

    def run(self, function: Callable[..., Any], *arguments: Any) -> None:
        # Kept, so that tensors which it returns stay on their device while the actor is up.
        self.result = function(*arguments)


def open_contexts() -> list[Any]:
    """A small tensor on as many devices as Ray gave this worker."""
    import torch

    wanted = len(ray.get_gpu_ids())
    # If none is visible, torch gets to say why.
    return [torch.zeros(1024, device=f"cuda:{i}") for i in range(min(wanted, max(1, torch.cuda.device_count())))]


def hold_gpu(config: dict[str, Any]) -> dict[str, int]:
    """Hold until every trial that has its resources now has been seen, so that trials which can overlap do."""
    tensors = open_contexts()
    if probe.current:
        probe.current.look()
    ray_internals.post_notice(board(), ray.get_runtime_context().get_placement_group_id() or "")
    awaited = _placed_groups()
    while awaited := (awaited & _placed_groups()) - ray_internals.notices(board()):
        time.sleep(_POLL_SECONDS)
    return {"devices": len(tensors)}


def board() -> str:
    """Where this job's trials say that they have been seen."""
    return f"placement_checks_{ray.get_runtime_context().get_job_id()}"


def _placed_groups() -> set[str]:
    job = ray.get_runtime_context().get_job_id()  # a group's id ends in its job's
    table = ray.util.placement_group_table()
    return {group for group, entry in table.items() if entry["state"] == "CREATED" and group.endswith(job)}
