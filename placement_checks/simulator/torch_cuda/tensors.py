"""Tensors that say they are on a GPU, and pass that on to the results of operations.

A tensor is *placed* by changing its class, in place, to a subclass that carries the ordinal. Torch consults a subclass
on every thread, and its C++ side goes on seeing a CPU tensor. The memory is booked on the storage, so views share it.
"""

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch

from placement_checks.simulator.torch_cuda.patching import wrap
from placement_checks.simulator.torch_cuda.runtime import Allocation, runtime
from placement_checks.startup.import_hooks import when_imported

Tensor = Any
as_cpu_tensors = torch._C.DisableTorchFunctionSubclass
"""Inside this block, placed tensors act as the CPU tensors that they are."""

_ALLOCATION = "_simulated_allocation"


class Placed:
    __slots__ = ()
    _ordinal: int
    _plain_class: Any

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if (answer := _ANSWERS.get(function)) is not None:
            return answer(*args, **kwargs)
        with as_cpu_tensors():
            if kwargs.get("device") is not None:
                return create_on(kwargs["device"], function, args, kwargs)
            result = function(*args, **kwargs)
            if function is torch.autograd.grad:
                return tuple(map(_beside, result, args[1]))
            follow(result[0] if function in _LENGTHS_STAY_ON_CPU else result, (*args, *kwargs.values()))
            return result


def ordinal_of(value: object) -> int | None:
    return value._ordinal if isinstance(value, Placed) else None


def plain_class(cls: type) -> Any:
    return cls._plain_class if issubclass(cls, Placed) else cls


def label(tensor: Tensor, ordinal: int | None) -> Tensor:
    """Make the tensor say that it is on this device, or on the CPU. It books no memory."""
    plain = plain_class(type(tensor))
    wanted = plain if ordinal is None else _placed_class(plain, ordinal)
    if wanted is not type(tensor):
        tensor.__class__ = wanted
    return tensor


def place(tensor: Tensor, ordinal: int) -> Tensor:
    """Put a tensor on a device, with the whole of its storage."""
    if (storage := _storage(tensor)) is not None:
        book(storage, ordinal)
    elif tensor.numel():
        runtime.context(ordinal)
    return label(tensor, ordinal)


def book(storage: Any, ordinal: int) -> None:
    """Charge a storage to a device, for as long as it lives. An empty one costs nothing, not even a context."""
    size = storage.nbytes()
    allocation = allocation_of(storage)
    if allocation is None or allocation.size != size:
        setattr(storage, _ALLOCATION, runtime.allocate(ordinal, size))


def allocation_of(storage: Any) -> Allocation | None:
    return getattr(storage, _ALLOCATION, None)


def create_on(device: Any, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Call a function that makes a new tensor, with `device` as its destination."""
    ordinal = runtime.ordinal(device)
    if ordinal is None:
        return function(*args, **kwargs)
    with as_cpu_tensors():
        return place(function(*args, **{**kwargs, "device": "cpu"}), ordinal)


def follow(result: Any, arguments: Iterable[Any]) -> None:
    """Put the tensors in `result` on the device of the first placed tensor among `arguments`."""
    outputs = list(_tensors([result]))
    if not outputs:
        return
    inputs = list(_tensors(arguments))
    ordinal = next((tensor._ordinal for tensor in inputs if isinstance(tensor, Placed)), None)
    if ordinal is None:
        return
    on_cpu = [tensor for tensor in inputs if not isinstance(tensor, Placed)]
    for output in outputs:
        storage = _storage(output)
        if isinstance(output, Placed):
            place(output, output._ordinal)  # it may have been resized
        elif allocation := allocation_of(storage):
            label(output, allocation.ordinal)
        elif not any(output is tensor or (storage is not None and storage is _storage(tensor)) for tensor in on_cpu):
            place(output, ordinal)


def install() -> None:
    # These run outside the reach of `__torch_function__`.
    wrap(torch._C.ScriptFunction, "__call__", _following)
    wrap(torch._C.ScriptMethod, "__call__", _following)
    apply = inspect.getattr_static(torch.autograd.Function, "apply")
    torch.autograd.Function.apply = classmethod(
        lambda cls, /, *args, **kwargs: _following(apply.__get__(None, cls), *args, **kwargs)
    )
    wrap(torch.autograd, "_engine_run_backward", _run_backward)
    when_imported("torch.utils.checkpoint", _ignore_devices)


@functools.cache
def _placed_class(plain: Any, ordinal: int) -> Any:
    from placement_checks.simulator.torch_cuda import saving  # it builds on this module

    members = {"__slots__": (), "_ordinal": ordinal, "_plain_class": plain, "__module__": plain.__module__}
    placed = type(plain)(plain.__name__, (Placed, plain), members | saving.METHODS)
    ForkingPickler.register(placed, saving.reduce_for_sharing)
    return placed


def _storage(tensor: Tensor) -> Any:
    """None for sparse tensors and for those inside a `torch.func` transform."""
    with as_cpu_tensors():
        try:
            return tensor.untyped_storage()
        except (RuntimeError, ValueError):
            return None


def _tensors(values: Iterable[Any]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, (list, tuple)):
            yield from _tensors(value)


def _following(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    result = original(*args, **kwargs)
    follow(result, (*args, *kwargs.values()))
    return result


def _beside(gradient: Tensor, source: Tensor) -> Tensor:
    ordinal = ordinal_of(source)
    return None if gradient is None else gradient.to("cpu" if ordinal is None else ordinal)


def _ignore_devices(checkpoint: Any) -> None:
    """A checkpoint notes its tensors' devices in the middle of an operation, where they all look like the CPU."""
    checks = checkpoint._allowed_determinism_checks_to_fns
    describe = checks["default"]
    checks["default"] = lambda tensor: {**describe(tensor), "device": None}


def _run_backward(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Hooks and recomputed checkpoints are the user's code, and must see devices as the forward pass did."""
    with torch._C._EnableTorchFunction():
        return original(*args, **kwargs)


def _refuse_numpy(tensor: Tensor, *args: Any, force: bool = False, **kwargs: Any) -> Any:
    if force:
        return tensor.cpu().numpy(force=True)
    raise TypeError(
        f"can't convert {tensor.device} device type tensor to numpy. "
        "Use Tensor.cpu() to copy the tensor to host memory first."
    )


_LENGTHS_STAY_ON_CPU = {torch._pack_padded_sequence, torch._pad_packed_sequence}

_ANSWERS: dict[Any, Callable[..., Any]] = {
    torch.Tensor.device.__get__: lambda tensor: torch.device("cuda", tensor._ordinal),
    torch.Tensor.is_cuda.__get__: lambda tensor: True,
    torch.Tensor.is_cpu.__get__: lambda tensor: False,
    torch.Tensor.get_device: lambda tensor: tensor._ordinal,
    torch.get_device: lambda tensor: tensor._ordinal,
    torch.Tensor.is_shared: lambda tensor: True,
    torch.Tensor.share_memory_: lambda tensor: tensor,
    torch.Tensor.numpy: _refuse_numpy,
    torch.Tensor.__array__: _refuse_numpy,
}
