"""Tensors that say they are on a GPU.

A tensor is *placed* by changing its class, in place, to a subclass that carries the ordinal. Torch consults a subclass
on every thread, and its C++ side goes on seeing a CPU tensor. The memory is booked on the storage, so views share it.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import torch

from placement_checks.simulator.torch_cuda.runtime import Allocation, Guess, runtime

Tensor = Any
as_cpu_tensors = torch._C.DisableTorchFunctionSubclass
"""Inside this block, placed tensors act as the CPU tensors that they are."""

class_equippers: list[Callable[[Any], None]] = []
"""Each is called with every new placed class, to give it methods. `operations` and `saving` add theirs at `install`."""

_ALLOCATION = "_simulated_allocation"


class Placed:
    __slots__ = ()
    _ordinal: int
    _plain_class: Any


def ordinal_of(value: object) -> int | None:
    return value._ordinal if isinstance(value, Placed) else None


def plain_class(cls: type) -> Any:
    return cls._plain_class if issubclass(cls, Placed) else cls


def has_handler(plain: Any) -> bool:
    """Whether a class takes part in its own operations, as subclasses of `Tensor` do and `Parameter` does not."""
    if plain is torch.Tensor or issubclass(plain, torch.nn.parameter.UninitializedTensorMixin):
        return False  # a lazy parameter's handler knows torch's methods only as they were before they were wrapped
    return plain.__torch_function__ is not torch._C._disabled_torch_function_impl


def label(tensor: Tensor, ordinal: int | None) -> Tensor:
    """Make the tensor say that it is on this device, or on the CPU. It books no memory."""
    plain = plain_class(type(tensor))
    wanted = plain if ordinal is None else _placed_class(plain, ordinal)
    if wanted is not type(tensor):
        tensor.__class__ = wanted
    return tensor


def place(tensor: Tensor, ordinal: int) -> Tensor:
    """Put a tensor on a device, with the whole of its storage."""
    if (storage := storage_of(tensor)) is not None:
        book(storage, ordinal)
    else:
        runtime.work_on(ordinal)
    return label(tensor, ordinal)


def book(storage: Any, ordinal: int) -> None:
    """Charge a storage to a device, for as long as it lives. An empty one costs only the context."""
    size = storage.nbytes()
    allocation = allocation_of(storage)
    if allocation is None or allocation.size != size:
        setattr(storage, _ALLOCATION, runtime.allocate(ordinal, size))


def allocation_of(storage: Any) -> Allocation | None:
    return getattr(storage, _ALLOCATION, None)


def storage_of(tensor: Tensor) -> Any:
    """None for sparse tensors and for those inside a `torch.func` transform."""
    with as_cpu_tensors():
        try:
            return tensor.untyped_storage()
        except (RuntimeError, ValueError):
            return None


def tensors_in(values: Iterable[Any]) -> list[Tensor]:
    found = []
    for value in values:
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif isinstance(value, (list, tuple)):
            found += tensors_in(value)
        elif isinstance(value, dict):
            found += tensors_in(value.values())
    return found


def likeliest_ordinal(tensors: Iterable[Tensor]) -> int | None:
    """The device of the first tensor that is surely on one, or else a guess."""
    guess = None
    for tensor in tensors:
        if isinstance(tensor, Placed):
            if not isinstance(tensor._ordinal, Guess):
                return tensor._ordinal
            guess = tensor._ordinal
    return guess


def create_on(device: Any, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Call a function that makes a new tensor, with `device` as its destination."""
    ordinal = runtime.ordinal(device)
    if ordinal is None or torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE):  # it takes no device
        return function(*args, **kwargs)
    return place(function(*args, **{**kwargs, "device": "cpu"}), ordinal)


def follow(result: Any, inputs: list[Tensor], ordinal: int | None) -> None:
    """Put the new tensors in `result` on a device. Those that view an input stay where it is."""
    if ordinal is None:
        return
    for output in tensors_in([result]):
        if isinstance(output, Placed):
            place(output, output._ordinal)  # it may have been resized
        elif allocation := allocation_of(storage_of(output)):
            label(output, allocation.ordinal)
        elif not any(_shares_memory(output, tensor) for tensor in inputs if not isinstance(tensor, Placed)):
            place(output, ordinal)


def _shares_memory(one: Tensor, other: Tensor) -> bool:
    return one is other or ((storage := storage_of(one)) is not None and storage is storage_of(other))


@functools.lru_cache(maxsize=None, typed=True)  # typed, since a guess equals the ordinal that it guesses
def _placed_class(plain: Any, ordinal: int) -> Any:
    members = {"__slots__": (), "_ordinal": ordinal, "_plain_class": plain, "__module__": plain.__module__}
    base: Any = type(plain)
    placed = _metaclass(base)(plain.__name__, (Placed, plain), members)
    for equip in class_equippers:
        equip(placed)
    return placed


@functools.cache
def _metaclass(base: type) -> type:
    """Makes a placed class pass for the plain one, in `isinstance(one, type(other))` and as a dictionary's key.

    Pickle and Ray look a serializer up by `type(tensor)`, and torchvision does so with the user's dictionaries.
    """
    members = {
        "__instancecheck__": lambda cls, instance: isinstance(instance, plain_class(cls)),
        "__eq__": lambda cls, other: isinstance(other, type) and plain_class(cls) is plain_class(other),
        "__hash__": lambda cls: hash(plain_class(cls)),
    }
    return type(base.__name__, (base,), members)
