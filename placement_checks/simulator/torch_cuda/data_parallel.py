"""Stands in for the native copies between devices that `DataParallel` makes, with plain calls of `Tensor.to`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.nn.parallel import _functions

from placement_checks.simulator.torch_cuda.tensors import Tensor


def install() -> None:
    _functions.Scatter.apply = staticmethod(_scatter)
    _functions.Gather.apply = staticmethod(_gather)
    _functions.Broadcast.apply = staticmethod(_broadcast)
    torch._C._broadcast_coalesced = lambda tensors, devices, size: [
        [tensor.to(device) for tensor in tensors] for device in devices
    ]


# Plain copies are differentiable, so these three need no backward pass of their own.


def _scatter(devices: Sequence[Any], sizes: Sequence[int] | None, dim: int, tensor: Tensor) -> tuple[Tensor, ...]:
    chunks = tensor.chunk(len(devices), dim) if sizes is None else tensor.split(sizes, dim)
    return tuple(chunk.to(device) for chunk, device in zip(chunks, devices, strict=False))


def _gather(device: Any, dim: int, *tensors: Tensor) -> Tensor:
    return torch.cat([torch.atleast_1d(tensor.to(device)) for tensor in tensors], dim)


def _broadcast(devices: Sequence[Any], *tensors: Tensor) -> tuple[Tensor, ...]:
    return tuple(tensor.to(device).view_as(tensor) for device in devices for tensor in tensors)
