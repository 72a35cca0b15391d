"""Moves tensors, parameters and modules between the host and the simulated devices, and pins host memory.

It wraps `Tensor.to` and its relatives. A function here whose first parameter is `original` stands in for one of
torch's; see `patching.wrap`. A move between devices is a copy on the CPU, which is then placed on its destination. A
placed tensor is a CPU tensor that claims to be on a GPU.
"""

import functools
from typing import Any

import torch

from placement_checks.simulator.torch_cuda.patching import Original, wrap
from placement_checks.simulator.torch_cuda.runtime import Guess, device_of, runtime
from placement_checks.simulator.torch_cuda.tensors import (
    Tensor,
    as_cpu_tensors,
    has_handler,
    label,
    ordinal_of,
    place,
    place_result,
    plain_class,
)

# A torch function mode, such as the default device's, would send the call back through the wrapper that made it.
_without_overrides = torch._C.DisableTorchFunction


def install() -> None:
    methods: dict[str, Original]
    methods = {"to": _to, "cuda": _cuda, "cpu": _cpu, "type": _type, "type_as": _type_as, "pin_memory": _pin_memory}
    for name, method in methods.items():
        wrap(torch.Tensor, name, functools.partial(_through_subclass, name, method))
    wrap(torch.Tensor, "is_pinned", lambda original, tensor, device=None: _is_pinned(tensor))
    wrap(torch.Tensor, "record_stream", lambda original, tensor, stream: None)
    wrap(torch._C._nn, "_parse_to", _parse_to)
    wrap(torch.nn.Parameter, "__new__", _new_parameter)
    wrap(torch.nn.parameter.UninitializedTensorMixin, "materialize", _materialise)

    data = torch.Tensor.data

    def set_data(tensor: Tensor, value: Tensor) -> None:
        """Does `tensor.data = value`, by which a module moves its parameters."""
        with as_cpu_tensors():
            data.__set__(tensor, value)
        label(tensor, ordinal_of(value))

    torch.Tensor.data = property(data.__get__, set_data)


def _through_subclass(
    name: str, method: Original, original: Original, tensor: Tensor, *args: Any, **kwargs: Any
) -> Any:
    """Calls `method`, or the tensor's own `__torch_function__` if its class has one.

    A subclass decides the result's class. Its handler calls the method again, with handlers turned off.
    """
    plain = plain_class(type(tensor))
    if has_handler(plain) and torch._C._is_torch_function_enabled():
        return plain.__torch_function__(getattr(torch.Tensor, name), (plain,), (tensor, *args), kwargs)
    return method(original, tensor, *args, **kwargs)


def _pin_memory(original: Original, tensor: Tensor, device: Any = None) -> Tensor:
    return pin(tensor)


def pin(tensor: Tensor) -> Tensor:
    """Returns the tensor if it is marked as pinned, or else a copy that is. Pinning starts CUDA and needs a context."""
    if ordinal_of(tensor) is not None:
        raise RuntimeError(f"cannot pin '{tensor.type()}' only dense CPU tensors can be pinned")
    if _is_pinned(tensor):
        return tensor
    torch.cuda.init()
    if tensor.numel():
        runtime.need_any_context()
    pinned = tensor.clone()
    pinned.untyped_storage()._simulated_pinned = True
    return pinned


def _is_pinned(tensor: Tensor) -> bool:
    return tensor.layout is torch.strided and hasattr(tensor.untyped_storage(), "_simulated_pinned")


def _to(original: Original, tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Stands in for `Tensor.to`. Torch converts the tensor on the CPU, and a change of device makes a copy."""
    if args and isinstance(args[0], torch.Tensor):
        if ordinal_of(tensor) is None and ordinal_of(args[0]) is None:
            return original(tensor, *args, **kwargs)
        args = (_device(args[0]), args[0].dtype, *args[1:])
    positional = bool(args) and not isinstance(args[0], torch.dtype)
    device = args[0] if positional else kwargs.get("device")
    source, destination = ordinal_of(tensor), runtime.ordinal(device)
    if device is None or (source is None and destination is None):
        return original(tensor, *args, **kwargs)

    if destination is not None and positional:
        args = ("cpu", *args[1:])
    elif destination is not None:
        kwargs["device"] = "cpu"
    copier = None if source == destination else source if destination is None else destination
    with _without_overrides(), runtime.busy(copier):
        moved = original(tensor, *args, **kwargs)
        if moved is tensor and source != destination:
            moved = tensor.clone()
    if moved is tensor and isinstance(destination, Guess):
        return tensor
    if destination is None:
        return moved
    return place(moved, destination) if moved is tensor else place_result(moved, destination)


def _device(tensor: Tensor) -> Any:
    """Returns a tensor's device, even where handlers are turned off and `tensor.device` would name the CPU."""
    ordinal = ordinal_of(tensor)
    return tensor.device if ordinal is None else device_of(ordinal)


def _cuda(original: Original, tensor: Tensor, device: Any = None, non_blocking: bool = False, **options: Any) -> Tensor:
    if device is not None and torch.device(device).type != "cuda":
        raise RuntimeError("Invalid device, must be cuda device")
    return tensor.to("cuda" if device is None else device, **options)


def _cpu(original: Original, tensor: Tensor, **options: Any) -> Tensor:
    return original(tensor, **options) if ordinal_of(tensor) is None else tensor.to("cpu", **options)


def _type(original: Original, tensor: Tensor, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
    """Stands in for `Tensor.type`, whose names of types say the kind of device, as in `torch.cuda.FloatTensor`."""
    placed = ordinal_of(tensor) is not None
    if dtype is None:
        with _without_overrides():
            return original(tensor).replace("torch.", "torch.cuda.") if placed else original(tensor)
    if isinstance(dtype, torch.dtype):
        return original(tensor, dtype, *args, **kwargs)
    name = dtype if isinstance(dtype, str) else f"{dtype.__module__}.{dtype.__name__}"
    if not name.startswith("torch.cuda."):
        return original(tensor.cpu() if placed else tensor, dtype, *args, **kwargs)
    return tensor.to(_device(tensor) if placed else "cuda", getattr(torch, name.removeprefix("torch.cuda.")).dtype)


def _type_as(original: Original, tensor: Tensor, other: Tensor) -> Tensor:
    return original(tensor, other) if ordinal_of(tensor) == ordinal_of(other) else tensor.to(other)


def _parse_to(original: Original, *args: Any, **kwargs: Any) -> Any:
    """Reads the arguments of `Module.to`."""
    if args and ordinal_of(args[0]) is not None:
        args = (args[0].device, args[0].dtype, *args[1:])
    elif args and isinstance(args[0], int):
        args = (torch.device(args[0]), *args[1:])
    elif isinstance(kwargs.get("device"), int):
        kwargs["device"] = torch.device(kwargs["device"])
    return original(*args, **kwargs)


def _new_parameter(original: Original, cls: type, data: Tensor = None, requires_grad: bool = True) -> Tensor:
    ordinal = ordinal_of(data)
    if ordinal is None:
        return original(plain_class(cls), data, requires_grad)
    with as_cpu_tensors():
        return label(original(plain_class(cls), data.detach(), requires_grad), ordinal)


def _materialise(original: Original, tensor: Tensor, shape: Any, device: Any = None, dtype: Any = None) -> None:
    """Labels a lazy module's parameter again, since torch replaces its class as it gives it a shape."""
    device = tensor.device if device is None else device
    original(tensor, shape, device, dtype)
    label(tensor, runtime.ordinal(device))
