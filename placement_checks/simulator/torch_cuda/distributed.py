"""Several devices at once: process groups, with gloo standing in for NCCL, and `DataParallel`."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nn.parallel import _functions

from placement_checks.simulator.torch_cuda.patching import wrap
from placement_checks.simulator.torch_cuda.runtime import runtime
from placement_checks.simulator.torch_cuda.tensors import Tensor


def install() -> None:
    _functions.Scatter.apply = staticmethod(_scatter)
    _functions.Gather.apply = staticmethod(_gather)
    _functions.Broadcast.apply = staticmethod(_broadcast)
    torch._C._broadcast_coalesced = lambda tensors, devices, size: [
        [tensor.to(device) for tensor in tensors] for device in devices
    ]
    if not torch.distributed.is_available():
        return
    torch.distributed.is_nccl_available = lambda: True
    for module in (torch.distributed, torch.distributed.distributed_c10d):
        wrap(module, "init_process_group", _over_gloo)
        wrap(module, "new_group", _over_gloo)
        wrap(module, "barrier", _barrier)


def _over_gloo(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    call = inspect.signature(original).bind(*args, **kwargs)
    backend = call.arguments.get("backend")
    if backend is None or "nccl" in backend.lower():
        call.arguments.update(backend="gloo", pg_options=None)
    if (ordinal := runtime.ordinal(call.arguments.pop("device_id", None))) is not None:
        runtime.context(ordinal)
    return original(*call.args, **call.kwargs)


def _barrier(original: Callable[..., Any], *args: Any, device_ids: Any = None, **kwargs: Any) -> Any:
    return original(*args, **kwargs)


# Plain copies are differentiable, so these three need no backward pass of their own.


def _scatter(devices: Sequence[Any], sizes: Sequence[int] | None, dim: int, tensor: Tensor) -> tuple[Tensor, ...]:
    chunks = tensor.chunk(len(devices), dim) if sizes is None else tensor.split(sizes, dim)
    return tuple(chunk.to(device) for chunk, device in zip(chunks, devices, strict=False))


def _gather(device: Any, dim: int, *tensors: Tensor) -> Tensor:
    return torch.cat([torch.atleast_1d(tensor.to(device)) for tensor in tensors], dim)


def _broadcast(devices: Sequence[Any], *tensors: Tensor) -> tuple[Tensor, ...]:
    return tuple(tensor.to(device).view_as(tensor) for device in devices for tensor in tensors)
