"""Makes tensors on a simulated device, for `torch.zeros` and the other functions that take a `device`.

Such a call need have no placed tensor among its arguments, and then `operations` never sees it. So each function is
wrapped: it makes the tensor on the CPU, and places it. A function here that takes `original` stands in for one of
torch's; see `patching.wrap`. A placed tensor is a CPU tensor that claims to be on a GPU.
"""

import functools
import math
import mmap
from types import SimpleNamespace
from typing import Any

import torch
import torch.utils._device

from placement_checks.simulator.torch_cuda.operands import where_is
from placement_checks.simulator.torch_cuda.patching import Original, wrap, wrap_constructor
from placement_checks.simulator.torch_cuda.runtime import runtime
from placement_checks.simulator.torch_cuda.tensors import Tensor, create_on, ordinal_of, place, place_result, tensors_in
from placement_checks.simulator.torch_cuda.transfers import pin

_CONVERTERS = ("tensor", "as_tensor", "asarray")
_SHAPED = ("empty", "zeros", "ones", "rand", "randn")
_DERIVED = ("normal", *(f"{kind}_like" for kind in (*_SHAPED, "full", "randint")))
_METHODS = tuple(f"new_{kind}" for kind in ("empty", "empty_strided", "zeros", "ones", "full", "tensor"))
_LEGACY_TYPES = ("Float", "Double", "Half", "BFloat16", "Long", "Int", "Short", "Char", "Byte", "Bool")

_LARGE = 64 * 2**20  # bytes
_MAP_NORESERVE = 0x4000  # Linux's value; the mmap module names it only from Python 3.13


_default_type = SimpleNamespace(is_cuda=False)
"""What `torch.set_default_tensor_type` has chosen."""


def install() -> None:
    # Torch caches this set, and must do so now, while it still holds the functions that its C++ side reports.
    constructors = torch.utils._device._device_constructors()
    for module in (torch, torch.fft, torch.nested):
        for name, value in list(vars(module).items()):
            if any(value is constructor for constructor in constructors):
                wrap(module, name, functools.partial(_construct, name))
    for name in _DERIVED:
        wrap(torch, name, _create)
    wrap(torch, "normal", _of_default_type)
    wrap(torch.Tensor, "__new__", _of_default_type)
    for name in _METHODS:
        wrap(torch.Tensor, name, _create)
    wrap(torch, "set_default_tensor_type", _set_default_type)
    for name in _LEGACY_TYPES:
        wrap_constructor(torch.cuda, f"{name}Tensor", functools.partial(_legacy, getattr(torch, f"{name}Tensor")))


def _construct(name: str, original: Original, /, *args: Any, **kwargs: Any) -> Tensor:
    """Stands in for the constructors that follow torch's default device, such as `torch.zeros` and `torch.tensor`."""
    default = default_device() if kwargs.get("device") is None else None
    if default is not None:
        kwargs["device"] = default
    if kwargs.get("device") is not None and isinstance(kwargs.get("out"), torch.Tensor):
        kwargs["device"] = _device_of_out(kwargs["out"], kwargs["device"])
    if name in _CONVERTERS and args:
        return _convert(original, *args, **kwargs)
    ordinal = runtime.ordinal(kwargs.get("device")) if name in _SHAPED else None
    if ordinal is not None:
        shape = kwargs.get("size", args[0] if args and isinstance(args[0], (list, tuple)) else args)
        dtype = kwargs.get("dtype") or torch.get_default_dtype()
        size = math.prod(map(int, shape)) * (dtype.itemsize if isinstance(dtype, torch.dtype) else 0)
        if size >= _LARGE:
            runtime.allocate(ordinal, size)  # given back at once: run out of device memory before spending the host's
            if name in ("empty", "zeros") and kwargs.keys() <= {"size", "dtype", "device", "requires_grad"}:
                tensor = (place if name == "empty" else place_result)(_untouched_zeros(shape, dtype, size), ordinal)
                return tensor.requires_grad_(kwargs.get("requires_grad", False))
    return _create(original, *args, **kwargs)


def _device_of_out(out: Tensor, named: Any) -> Any:
    """Returns the device for a result that goes to `out`. Raises if `out` is not on the `named` kind of device."""
    device = where_is(out) if torch._C._is_torch_function_enabled() else None
    if device is None:
        return named
    wanted, found = torch.device(named).type, torch.device(device).type
    if wanted != found:
        raise RuntimeError(f"device type {wanted} does not match device type of out parameter ({found})")
    return device


def _create(original: Original, /, *args: Any, **kwargs: Any) -> Tensor:
    """Calls a function that makes a tensor, and honours its `device` and `pin_memory`."""
    if kwargs.get("pin_memory"):
        if runtime.ordinal(kwargs.get("device")) is not None:
            raise RuntimeError("Only dense CPU tensors can be pinned")
        return pin(_create(original, *args, **{**kwargs, "pin_memory": False}))
    return create_on(kwargs.get("device"), original, args, kwargs)


def _convert(original: Original, data: Any, /, *args: Any, **kwargs: Any) -> Tensor:
    """Stands in for `torch.tensor`, `as_tensor` and `asarray`.

    They may hand back their argument's memory, and they leave a tensor where it is unless told otherwise.
    """
    device = kwargs.get("device")
    if device is None and ordinal_of(data) is not None:
        device = data.device
    if ordinal_of(data) is None and runtime.ordinal(device) is None:
        return _create(original, data, *args, **kwargs)
    requires_grad = kwargs.pop("requires_grad", False)
    converted = original(data, *args, **{**kwargs, "device": "cpu"}).to(device)
    return converted.requires_grad_() if requires_grad else converted


def default_device() -> Any:
    """Returns the CUDA device that new tensors go to on this thread when none is named, or None for the CPU."""
    if torch._C._len_torch_function_stack():
        for mode in torch.overrides._get_current_function_mode_stack():
            if isinstance(mode, torch.utils._device.DeviceContext) and mode.device.type == "cuda":
                return mode.device
    return "cuda" if _default_type.is_cuda else None


def _untouched_zeros(shape: Any, dtype: Any, size: int) -> Tensor:
    """Returns zeros that take the host's memory only once written to, so a small machine can fill a large card."""
    pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE)
    return torch.frombuffer(pages, dtype=dtype).view(*shape).detach()


def _set_default_type(original: Original, t: Any) -> None:
    name = t if isinstance(t, str) else f"{t.__module__}.{t.__name__}"
    original(name.replace("torch.cuda.", "torch."))
    _default_type.is_cuda = name.startswith("torch.cuda.")
    if _default_type.is_cuda:
        torch.set_default_device("cuda")
    elif default_device() is not None:
        torch.set_default_device(None)


def _of_default_type(original: Original, /, *args: Any, **kwargs: Any) -> Tensor:
    """Stands in for `Tensor(...)` and `normal`, which follow `set_default_tensor_type` but not the default device."""
    tensor = original(*args, **kwargs)
    if _default_type.is_cuda and kwargs.get("device") is None and not tensors_in((args, kwargs)):
        return place(tensor, runtime.current())
    return tensor


def _legacy(cpu_type: Any, original: Any, *args: Any, device: Any = None) -> Tensor:
    """Stands in for `torch.cuda.FloatTensor(...)` and the like."""
    return cpu_type(*args).cuda(device)
