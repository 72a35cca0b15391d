"""Handles each call of torch that has a placed tensor among its arguments.

Torch passes such a call to `_handle`, the `__torch_function__` of every placed class. That has the operands' devices
checked, computes on the CPU, and places the results.

The tables at the end must hold torch's functions as they were before any was wrapped, so this module is imported before
any `install` runs. A placed tensor is a CPU tensor that claims to be on a GPU.
"""

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch

from placement_checks.simulator.torch_cuda import autocast, gradients, operands
from placement_checks.simulator.torch_cuda.runtime import Guess, as_guess, device_of, runtime
from placement_checks.simulator.torch_cuda.tensors import (
    Placed,
    Tensor,
    as_cpu_tensors,
    class_equippers,
    create_on,
    follow,
    has_handler,
    launches_kernel,
    likeliest_ordinal,
    ordinal_of,
    plain_class,
    tensors_in,
)

Function = Callable[..., Any]


def install() -> None:
    class_equippers.append(_equip)


def _equip(placed: Any) -> None:
    """Gives a new placed class its handler."""
    placed.__torch_function__ = classmethod(_handle)
    if has_handler(placed._plain_class):  # a subclass may ask for these with handlers turned off, as torchvision's do
        placed.device = property(lambda tensor: device_of(tensor._ordinal))
        placed.is_cuda, placed.is_cpu = True, False


def _handle(cls: Any, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    """Runs one call of torch, during which the device of the class that torch has consulted is busy."""
    kwargs = kwargs or {}
    if function in _ANSWERS:
        return _ANSWERS[function](*args, **kwargs)
    with runtime.busy(cls._ordinal if launches_kernel(function) else None):
        return _run(function, types, args, kwargs)


def _run(function: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Runs a call in the way that its function needs. Most go on to `_compute`."""
    if not all(issubclass(kind, torch.Tensor) for kind in types):
        return NotImplemented  # a container, such as a TensorDict, calls torch again with its tensors
    subclasses = [plain for plain in map(plain_class, types) if has_handler(plain)]
    call = functools.partial(_call_subclasses, subclasses, function) if subclasses else _on_cpu(function)
    if kwargs.get("device") is not None:
        return create_on(kwargs["device"], call, args, kwargs)
    if function is torch.autograd.grad:
        gradients.check_roots(args[0], kwargs.get("grad_outputs"))
        return tuple(map(_moved_beside, call(*args, **kwargs), args[1]))
    if function is torch.Tensor.backward:
        gradients.check_roots(args[0], kwargs.get("gradient"))
    if function in _BACKWARD or (function in _HOST_FACTORIES and kwargs.get("out") is None):
        return call(*args, **kwargs)
    if torch._C._is_any_autocast_enabled():
        call = autocast.casting(call)
    return _compute(function, call, args, kwargs)


def _compute(function: Any, call: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    """Checks the operands' devices, runs `call`, which stands for `function`, and places the results."""
    inputs = tensors_in((*args, *kwargs.values()))
    ordinal = likeliest_ordinal(inputs)
    name = getattr(function, "__name__", "")
    if isinstance(function, FunctionType) and not (function.__module__ or "").startswith(_KNOWN_PACKAGES):
        # Another library's function runs unseen, and may move its operands as it likes.
        result, ordinal = call(*args, **kwargs), as_guess(ordinal)
    elif name.startswith(("_foreach_", "_fused_")) and args and isinstance(args[0], (list, tuple)):
        return _compute_each(name, call, args, kwargs)
    elif operands.need_checking(name, args, inputs):
        return operands.call_checked(name, call, args, kwargs, inputs)
    else:
        result = call(*args, **kwargs)
    follow(result[0] if name in _LENGTHS_STAY_ON_CPU else result, inputs, ordinal)
    return result


def _compute_each(name: str, call: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    """Computes one of the optimisers' kernels that take lists. The entries of one index form a row, on one device."""
    lists = [value for value in args if isinstance(value, (list, tuple)) and len(value) == len(args[0])]
    rows = [tensors_in(row) for row in zip(*lists, strict=True)]
    if not name.startswith("_foreach_copy"):
        factor = next((value for value in args if isinstance(value, torch.Tensor)), None)
        for row in rows:
            operands.check_elementwise(row)
            if name.startswith(("_foreach_mul", "_foreach_div")) and isinstance(factor, Placed):
                operands.check_factor(row[0], factor)
    result = call(*args, **kwargs)
    for output, row in zip(result or (), rows, strict=False):
        follow(output, row, likeliest_ordinal(row))
    return result


def _on_cpu(function: Function) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        with as_cpu_tensors():
            return function(*args, **kwargs)

    return call


def _call_subclasses(subclasses: list[Any], function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Gives the user's classes the turn that torch would have given them, with the most derived first."""
    types = tuple(sorted(dict.fromkeys(subclasses), key=lambda plain: -len(plain.__mro__)))
    for plain in types:
        result = plain.__torch_function__(function, types, args, kwargs)
        if result is not NotImplemented:
            return result
    return NotImplemented


def _moved_beside(gradient: Tensor, source: Tensor) -> Tensor:
    """Returns a gradient from `torch.autograd.grad` on the device of the input that it was taken for."""
    # A source that is no tensor is an edge of the graph, which does not say where it is.
    ordinal = ordinal_of(source) if isinstance(source, torch.Tensor) else as_guess(runtime.any_ordinal())
    return None if gradient is None else gradient.to("cpu" if ordinal is None else device_of(ordinal))


def _to_numpy(tensor: Tensor, *args: Any, force: bool = False, **kwargs: Any) -> Any:
    """Refuses as torch does, unless the caller forces a copy or the tensor's device is only a guess."""
    if force:
        return tensor.cpu().numpy(force=True)
    if isinstance(tensor._ordinal, Guess):
        return tensor.cpu().__array__(*args, **kwargs)
    raise TypeError(
        f"can't convert {tensor.device} device type tensor to numpy. "
        "Use Tensor.cpu() to copy the tensor to host memory first."
    )


# Python functions of these packages do not move their operands unseen.
_KNOWN_PACKAGES = ("torch.", "placement_checks.")
_BACKWARD = {torch.Tensor.backward, torch.autograd.backward}
_LENGTHS_STAY_ON_CPU = ("_pack_padded_sequence", "_pad_packed_sequence")
# Without `device`, these make a CPU tensor even if a size or a bound is on a GPU.
_HOST_FACTORIES = {
    torch._shape_as_tensor,
    *(getattr(torch, name) for name in ("arange", "empty", "eye", "full", "linspace", "logspace", "ones", "zeros")),
    *(getattr(torch, name) for name in ("rand", "randint", "randn", "randperm", "tril_indices", "triu_indices")),
}

# These calls are answered here, and never reach torch.
_ANSWERS: dict[Any, Function] = {
    torch.Tensor.device.__get__: lambda tensor: device_of(tensor._ordinal),
    torch.Tensor.is_cuda.__get__: lambda tensor: True,
    torch.Tensor.is_cpu.__get__: lambda tensor: False,
    torch.Tensor.grad.__set__: gradients.assign,
    torch.Tensor.get_device: lambda tensor: int(tensor._ordinal),
    torch.get_device: lambda tensor: int(tensor._ordinal),
    torch.Tensor.is_shared: lambda tensor: True,
    torch.Tensor.share_memory_: lambda tensor: tensor,
    torch.Tensor.numpy: _to_numpy,
    torch.Tensor.__array__: _to_numpy,
}
