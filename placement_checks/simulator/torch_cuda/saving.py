"""Saves, pickles, copies and prints placed tensors, which are CPU tensors that claim to be on a GPU.

A file is written as real torch would write it, so loading one opens a context on the device that it names. What
`torch.multiprocessing` sends names `_receive`, so that function must stay importable from here.
"""

import copy
import pickle
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch

from placement_checks.simulator.torch_cuda.patching import Original, wrap
from placement_checks.simulator.torch_cuda.runtime import runtime
from placement_checks.simulator.torch_cuda.tensors import (
    Placed,
    Tensor,
    allocation_of,
    as_cpu_tensors,
    book,
    class_equippers,
    label,
    ordinal_of,
    place,
)
from placement_checks.simulator.torch_cuda.tracking import state_of

_DEVICE_FILE = "simulated-device"
_BEFORE_CPU = 5  # torch asks its own handler for CPU storages at priority 10


def install() -> None:
    class_equippers.append(_equip)
    torch.serialization.register_package(_BEFORE_CPU, _location, lambda storage, location: None)
    wrap(torch.storage, "_to", _move_storage)
    wrap(torch._utils, "_rebuild_tensor", _rebuild)
    wrap(torch._utils, "_rebuild_tensor_v3", _rebuild)
    wrap(torch._C.ScriptModule, "save", _save_script)
    wrap(torch._C.ScriptModule, "save_to_buffer", _save_script)
    wrap(torch.jit, "load", _load_script)


def _equip(placed: Any) -> None:
    """Gives a new placed class its methods for pickling, copying and printing."""
    placed.__reduce_ex__ = _reduce
    placed.__deepcopy__ = _deepcopy
    placed.__repr__ = _repr
    placed.__format__ = _format
    ForkingPickler.register(placed, _reduce_for_sharing)


def _reduce_for_sharing(tensor: Tensor) -> Any:
    """Pickles a tensor for `torch.multiprocessing`. The receiver shares the values, and opens its own context."""
    if not isinstance(tensor, Placed):  # a class equals its placed classes, and so shares their entry
        if type(tensor) in (torch.Tensor, torch.nn.Parameter):
            return torch.multiprocessing.reductions.reduce_tensor(tensor)
        return tensor.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
    return _receive, (_unplaced(tensor), tensor._ordinal)


def _receive(tensor: Tensor, ordinal: int) -> Tensor:
    runtime.context(ordinal)
    return label(tensor, ordinal)


def _location(storage: Any) -> str | None:
    """Returns the device that `torch.save` records for a storage, or None to leave that to torch."""
    allocation = allocation_of(storage)
    return None if allocation is None else f"cuda:{allocation.ordinal}"


def _move_storage(original: Original, storage: Any, device: Any, non_blocking: bool = False) -> Any:
    ordinal = runtime.ordinal(device)
    if ordinal is None:
        return original(storage, device, non_blocking)
    moved = storage.clone()
    book(moved, ordinal)
    return moved


def _rebuild(original: Original, storage: Any, *args: Any, **kwargs: Any) -> Tensor:
    tensor = original(storage, *args, **kwargs)
    allocation = allocation_of(storage._untyped_storage)
    return tensor if allocation is None else label(tensor, allocation.ordinal)


def _save_script(original: Original, module: Any, *args: Any, _extra_files: Any = None, **kwargs: Any) -> Any:
    """Saves a TorchScript module, with its device in an extra file beside the tensors.

    TorchScript writes its files natively, and so as for the CPU.
    """
    devices = {ordinal_of(tensor) for tensor in state_of(module)}
    files = dict(_extra_files or {})
    if len(devices) == 1 and None not in devices:
        files[_DEVICE_FILE] = f"cuda:{devices.pop()}"
    return original(module, *args, _extra_files=files, **kwargs)


def _load_script(
    original: Original, f: Any, map_location: Any = None, _extra_files: Any = None, *args: Any, **kwargs: Any
) -> Any:
    """Loads a TorchScript module, and moves it to `map_location` or to the device that `_save_script` recorded."""
    ordinal = runtime.ordinal(map_location)
    files = {**(_extra_files or {}), _DEVICE_FILE: b""}
    module = original(f, map_location if ordinal is None else "cpu", files, *args, **kwargs)
    saved_on = files.pop(_DEVICE_FILE).decode()
    if _extra_files:
        _extra_files.update(files)
    if map_location is None and saved_on:
        return module.to(saved_on)
    return module if ordinal is None else module.to(ordinal)


def _unplaced(tensor: Tensor) -> Tensor:
    """Returns a tensor of the plain class that has the same memory and attributes."""
    with as_cpu_tensors():
        twin = label(torch.Tensor._make_subclass(tensor._plain_class, tensor, tensor.requires_grad), None)
    twin.__dict__.update(tensor.__dict__)
    return twin


def _reduce(tensor: Tensor, protocol: int) -> Any:
    return _unplaced(tensor).__reduce_ex__(protocol)


def _deepcopy(tensor: Tensor, memo: dict[Any, Any]) -> Tensor:
    if not tensor.is_leaf:
        raise RuntimeError("Only Tensors created explicitly by the user (graph leaves) support the deepcopy protocol")
    duplicate = place(copy.deepcopy(_unplaced(tensor), memo), tensor._ordinal)
    if tensor.grad is not None and not isinstance(tensor, torch.nn.Parameter):
        duplicate.grad = copy.deepcopy(tensor.grad, memo)
    return duplicate


def _repr(tensor: Tensor, **options: Any) -> str:
    text = _unplaced(tensor).__repr__(**options)
    return f"{text[:-1].rstrip(', ')}, device='cuda:{tensor._ordinal}')" if text.endswith(")") else text


def _format(tensor: Tensor, specification: str) -> str:
    return format(tensor.item() if tensor.dim() == 0 else repr(tensor), specification)
