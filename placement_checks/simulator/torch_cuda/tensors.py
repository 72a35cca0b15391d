"""Makes a CPU tensor claim that it is on a GPU, and books its memory there. Most of `torch_cuda` builds on this.

A tensor is *placed* by changing its class, in place, to a subclass that carries the device's ordinal. Its own class is
then called the *plain* one. Torch consults a subclass on every thread, and its C++ side goes on seeing a CPU tensor.
The memory is booked on the storage, so views share it.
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
_WITHOUT_KERNEL = {
    *("__get__", "__set__", "__len__", "size", "dim", "numel", "nelement", "stride", "element_size", "data_ptr"),
    *("untyped_storage", "storage", "storage_offset", "is_contiguous", "is_floating_point", "is_complex"),
    *("detach", "view", "requires_grad_", "empty", "empty_like", "empty_strided", "new_empty"),
}


class Placed:
    """The first base of every placed class. There is one such class for each pair of plain class and ordinal."""

    __slots__ = ()
    _ordinal: int
    _plain_class: Any


def ordinal_of(value: object) -> int | None:
    """Returns the ordinal of a placed tensor's device, and None for any other value."""
    return value._ordinal if isinstance(value, Placed) else None


def plain_class(cls: type) -> Any:
    return cls._plain_class if issubclass(cls, Placed) else cls


def has_handler(plain: Any) -> bool:
    """Whether a class has a `__torch_function__` to call, as subclasses of `Tensor` do and `Parameter` does not."""
    if plain is torch.Tensor or issubclass(plain, torch.nn.parameter.UninitializedTensorMixin):
        return False  # a lazy parameter's handler knows torch's methods only as they were before they were wrapped
    return plain.__torch_function__ is not torch._C._disabled_torch_function_impl


def label(tensor: Tensor, ordinal: int | None) -> Tensor:
    """Makes the tensor claim to be on this device, or with None on the CPU, and returns it. It books no memory."""
    plain = plain_class(type(tensor))
    wanted = plain if ordinal is None else _placed_class(plain, ordinal)
    if wanted is not type(tensor):
        tensor.__class__ = wanted
    return tensor


def place(tensor: Tensor, ordinal: int) -> Tensor:
    """Puts a tensor on a device, books the whole of its storage there, and returns the tensor."""
    storage = storage_of(tensor)
    if storage is not None:
        book(storage, ordinal)
    else:
        runtime.work_on(ordinal)
    return label(tensor, ordinal)


def place_result(tensor: Tensor, ordinal: int) -> Tensor:
    """Places a tensor that took work on the device. That counts even if it is what opens the context."""
    runtime.work_on(ordinal)
    with runtime.busy(ordinal):
        return place(tensor, ordinal)


def book(storage: Any, ordinal: int) -> None:
    """Charges a storage to a device, for as long as the storage lives. An empty one costs only the context."""
    size = storage.nbytes()
    allocation = allocation_of(storage)
    if allocation is None or allocation.size != size:
        setattr(storage, _ALLOCATION, runtime.allocate(ordinal, size))


def allocation_of(storage: Any) -> Allocation | None:
    return getattr(storage, _ALLOCATION, None)


def storage_of(tensor: Tensor) -> Any:
    """Returns a tensor's storage. Sparse tensors, and those inside a `torch.func` transform, have none."""
    with as_cpu_tensors():
        try:
            return tensor.untyped_storage()
        except (RuntimeError, ValueError):
            return None


def memory_of(tensor: Tensor) -> Any:
    """Returns an object that a tensor has in common with its views: its storage or, lacking one, the tensor itself."""
    storage = storage_of(tensor)
    return tensor if storage is None else storage


def tensors_in(values: Iterable[Any]) -> list[Tensor]:
    """Lists the tensors among the values, at any depth of lists, tuples and dicts."""
    tensors = []
    for value in values:
        if isinstance(value, torch.Tensor):
            tensors.append(value)
        elif isinstance(value, (list, tuple)):
            tensors += tensors_in(value)
        elif isinstance(value, dict):
            tensors += tensors_in(value.values())
    return tensors


def likeliest_ordinal(tensors: Iterable[Tensor]) -> int | None:
    """Returns the device of the first tensor that is surely on one, or else a `Guess`, or None if none is placed."""
    guess = None
    for tensor in tensors:
        if isinstance(tensor, Placed):
            if not isinstance(tensor._ordinal, Guess):
                return tensor._ordinal
            guess = tensor._ordinal
    return guess


def create_on(device: Any, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Calls a function that makes a new tensor, and places the result if `device` names a CUDA device."""
    ordinal = runtime.ordinal(device)
    if ordinal is None or torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE):  # fakes use no device
        return function(*args, **kwargs)
    has_kernel = launches_kernel(function)
    with runtime.busy(ordinal if has_kernel else None):
        tensor = function(*args, **{**kwargs, "device": "cpu"})
    return place_result(tensor, ordinal) if has_kernel else place(tensor, ordinal)


def launches_kernel(function: Any) -> bool:
    """Whether a function of torch gives a device work, as all do but those that only describe, view or allocate."""
    return getattr(function, "__name__", "") not in _WITHOUT_KERNEL


def follow(result: Any, inputs: list[Tensor], ordinal: int | None) -> None:
    """Puts the new tensors in an operation's `result` on a device. A view of an input stays where that input is."""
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
    return memory_of(one) is memory_of(other)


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
    """Returns a metaclass under which a placed class passes for the plain one, in `isinstance` and as a dict's key.

    Pickle and Ray look a serializer up by `type(tensor)`, and torchvision does so with the user's dictionaries.
    """
    members = {
        "__instancecheck__": lambda cls, instance: isinstance(instance, plain_class(cls)),
        "__eq__": lambda cls, other: isinstance(other, type) and plain_class(cls) is plain_class(other),
        "__hash__": lambda cls: hash(plain_class(cls)),
    }
    return type(base.__name__, (base,), members)
