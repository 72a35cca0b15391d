"""Refuses a generator of random numbers that is for another kind of device than the numbers, as torch does.

A call with no placed tensor never reaches `operations`, so each function that takes a generator is wrapped. A placed
tensor is a CPU tensor that claims to be on a GPU.
"""

from typing import Any

import torch

from placement_checks.simulator.torch_cuda.device_rules import HOST
from placement_checks.simulator.torch_cuda.factories import default_device
from placement_checks.simulator.torch_cuda.operands import where_is
from placement_checks.simulator.torch_cuda.patching import Original, wrap
from placement_checks.simulator.torch_cuda.tensors import Placed, tensors_in

# Reading these from torch's schemas would delay every import of torch, so a test compares the list with them.
TAKE_A_GENERATOR = """
    _fused_dropout _sample_dirichlet _standard_gamma bernoulli bernoulli_ binomial cauchy_ exponential_ geometric_
    log_normal_ multinomial normal normal_ poisson rand rand_like randint randint_like randn randn_like random_ randperm
    rrelu rrelu_ uniform_
"""


def install() -> None:
    for name in TAKE_A_GENERATOR.split():
        wrap(torch, name, _checked)
        wrap(torch.Tensor, name, _checked)


def _checked(original: Original, /, *args: Any, **kwargs: Any) -> Any:
    generator = kwargs.get("generator")
    if isinstance(generator, torch.Generator):
        wanted, found = _kind_of_device(args, kwargs), generator.device.type
        if wanted in (HOST, "cuda") and wanted != found:
            raise RuntimeError(f"Expected a '{wanted}' device type for generator but found '{found}'")
    return original(*args, **kwargs)


def _kind_of_device(args: Any, kwargs: dict[str, Any]) -> str | None:
    """Returns the kind of device on which a call makes its numbers, or None where the simulator is not sure."""
    tensors = tensors_in([kwargs.get("out"), args, kwargs])
    device = kwargs.get("device")
    if tensors and tensors[0].numel() == 0:  # most functions return before they look at the generator
        return None
    if not torch._C._is_torch_function_enabled():  # within an operation, all that torch makes looks to be on the CPU
        device = where_is(tensors[0]) if device is None and tensors and isinstance(tensors[0], Placed) else None
    elif device is None:
        device = where_is(tensors[0]) if tensors else default_device() or HOST
    return None if device is None else str(torch.device(device).type)
