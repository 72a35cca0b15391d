"""Refuses a gradient of the user's that is not on its tensor's device. `operations` calls it.

In torch, autograd makes this check and no kernel does, so the rules in `operands` do not cover it.
"""

from typing import Any

import torch

from placement_checks.simulator.torch_cuda.operands import where_is
from placement_checks.simulator.torch_cuda.tensors import Tensor, as_cpu_tensors


def assign(tensor: Tensor, gradient: Any) -> None:
    """Does `tensor.grad = gradient`, or raises torch's error if the two are on different devices."""
    devices = _differing(tensor, gradient)
    if devices:
        wanted, found = map(torch.device, devices)
        if wanted.type != found.type:
            raise RuntimeError(
                f"attempting to assign a gradient with device type '{found.type}' to a tensor with device type "
                f"'{wanted.type}'. Please ensure that the gradient and the tensor are on the same device"
            )
        raise RuntimeError(
            f"attempting to assign a gradient located on device with index '{found.index}' to a tensor located on "
            f"device with index '{wanted.index}'. Please ensure that the gradient and the tensor are on the same device"
        )
    with as_cpu_tensors():
        tensor.grad = gradient


def check_roots(outputs: Any, gradients: Any) -> None:
    """Refuses a gradient that starts a backward pass on another device than its output.

    One without dimensions is allowed, since autograd moves it.
    """
    outputs, gradients = (value if isinstance(value, (list, tuple)) else [value] for value in (outputs, gradients))
    for index, (output, gradient) in enumerate(zip(outputs, gradients, strict=False)):
        devices = _differing(output, gradient)
        if devices and gradient.dim() > 0:
            raise RuntimeError(f"invalid gradient at index {index} - expected device {devices[0]} but got {devices[1]}")


def _differing(tensor: Any, gradient: Any) -> tuple[str, str] | None:
    """Returns the devices of a tensor and its gradient, if both are known and they differ."""
    if not isinstance(tensor, torch.Tensor) or not isinstance(gradient, torch.Tensor):
        return None
    wanted, found = where_is(tensor), where_is(gradient)
    return (wanted, found) if wanted and found and wanted != found else None
