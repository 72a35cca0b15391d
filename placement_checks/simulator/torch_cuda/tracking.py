"""Keeps track of a tensor's device where torch makes the tensor without consulting `__torch_function__`.

Such a tensor would pass for one on the CPU, and valid code would be refused. Where its device cannot be known, it gets
a `Guess`, which is never refused.
"""

import functools
import inspect
import sys
import weakref
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch

from placement_checks.simulator.torch_cuda import autocast
from placement_checks.simulator.torch_cuda.patching import wrap
from placement_checks.simulator.torch_cuda.runtime import Guess, device_of, runtime
from placement_checks.simulator.torch_cuda.tensors import (
    Placed,
    Tensor,
    allocation_of,
    as_cpu_tensors,
    follow,
    label,
    likeliest_ordinal,
    ordinal_of,
    plain_class,
    storage_of,
    tensors_in,
)
from placement_checks.startup.import_hooks import when_imported

Original = Callable[..., Any]

_TRANSFORMS = (
    *("_add_batch_dim", "_remove_batch_dim", "_wrap_for_grad", "_unwrap_for_grad"),
    *("_wrap_functional_tensor", "_unwrap_functional_tensor", "unwrap_if_dead"),
)
_exported: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
"""The allocations that DLPack capsules point into, by address."""


def install() -> None:
    _install_aliases()
    _install_autograd()
    wrap(torch.overrides, "_get_overloaded_args", _placed_first)
    wrap(torch._C.ScriptFunction, "__call__", _run_script)
    wrap(torch._C.ScriptMethod, "__call__", _run_script)
    wrap(torch._C, "_group_tensors_by_device_and_dtype", _group_by_device)
    for name in _TRANSFORMS:
        _wrap_everywhere(torch._C._functorch, name, _alias)
    for name in ("_to_dlpack", "_to_dlpack_versioned"):
        _wrap_everywhere(torch._C, name, _export)
    _wrap_everywhere(torch._C, "_from_dlpack", lambda original, capsule: _locate_import(original(capsule)))


def _install_aliases() -> None:
    wrap(torch.Tensor, "as_subclass", _as_subclass)
    wrap(torch.Tensor, "set_", _set_storage)
    for owner, name in (
        (torch.Tensor, "_make_subclass"),
        (torch.Tensor, "__new__"),
        (torch.autograd.Variable, "__new__"),
    ):
        wrap(owner, name, _instantiate)
        setattr(owner, name, staticmethod(getattr(owner, name)))


def _install_autograd() -> None:
    function = torch.autograd.Function
    apply = inspect.getattr_static(function, "apply")
    function.apply = classmethod(lambda cls, /, *args, **kwargs: _apply(apply.__get__(None, cls), *args, **kwargs))
    node = torch.autograd.function.BackwardCFunction
    wrap(node, "apply", _apply_backward)
    wrap(node, "apply_boxed", _apply_backward)
    saved = torch._C._FunctionBase.saved_tensors
    node.saved_tensors = property(lambda context: _beside_forward(context, saved.__get__(context)))
    wrap(torch.Tensor, "register_hook", _register_tensor_hook)
    register = function._register_hook  # every node of the graph registers its hooks through this
    function._register_hook = staticmethod(lambda hooks, hook: register(hooks, _guessing(hook)))
    wrap(torch.autograd, "_engine_run_backward", _run_backward)
    when_imported("torch.utils.checkpoint", _ignore_devices)
    if torch.distributed.is_available():
        for name in ("buffer", "gradients"):
            wrap(torch.distributed.GradBucket, name, _read_bucket)


def _wrap_everywhere(owner: Any, name: str, replacement: Original) -> None:
    """As `wrap`, and also in the modules of torch that have already imported the function."""
    if (original := getattr(owner, name, None)) is None:
        return
    wrap(owner, name, replacement)
    for module_name, module in list(sys.modules.items()):
        if module_name == "torch" or module_name.startswith(("torch._functorch.", "torch.utils.dlpack")):
            vars(module).update({key: getattr(owner, name) for key, it in vars(module).items() if it is original})


def _placed_first(original: Original, arguments: Any, *args: Any, **kwargs: Any) -> Any:
    """Torch consults only the first argument of each class, and a placed class equals the plain one."""
    return original(sorted(arguments, key=lambda argument: not isinstance(argument, Placed)), *args, **kwargs)


def _alias(original: Original, tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    result = original(tensor, *args, **kwargs)
    return label(result, tensor._ordinal) if isinstance(tensor, Placed) else result


def _as_subclass(original: Original, tensor: Tensor, cls: type) -> Tensor:
    return _alias(original, tensor, plain_class(cls))


def _instantiate(original: Original, cls: type, /, *args: Any, **kwargs: Any) -> Tensor:
    """`Tensor(data)`, a subclass's constructor and `Variable(data)` give another name to their argument."""
    tensor = original(plain_class(cls), *args, **kwargs)
    data = args[0] if args else kwargs.get("data")
    return label(tensor, data._ordinal) if isinstance(data, Placed) else tensor


def _set_storage(original: Original, tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """A storage says that it is on the CPU, so code that rebuilds a tensor around one starts from a CPU tensor."""
    result = original(tensor, *args, **kwargs)
    allocation = None if isinstance(tensor, Placed) else allocation_of(storage_of(tensor))
    return result if allocation is None else label(result, allocation.ordinal)


def _export(original: Original, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
    if allocation := allocation_of(storage_of(tensor)):
        _exported[tensor.data_ptr()] = allocation
    return original(tensor, *args, **kwargs)


def _locate_import(tensor: Tensor) -> Tensor:
    allocation = _exported.get(tensor.data_ptr())
    return tensor if allocation is None else label(tensor, allocation.ordinal)


def _group_by_device(original: Original, lists: list[list[Tensor]], with_indices: bool = False) -> Any:
    """Optimisers sort their tensors with this, and then trust the devices that it names."""
    rows: dict[int | None, list[int]] = defaultdict(list)
    for index, tensor in enumerate(lists[0] if lists else ()):
        rows[ordinal_of(tensor)].append(index)
    if rows.keys() <= {None}:
        return original(lists, with_indices)
    groups = {}
    for ordinal, indices in rows.items():
        chosen = [[tensors[index] for index in indices] if tensors else [] for tensors in lists]
        for (device, dtype), (grouped, inner) in original(chosen, with_indices).items():
            groups[device if ordinal is None else device_of(ordinal), dtype] = grouped, [indices[it] for it in inner]
    return groups


def _guess(ordinal: int | None) -> Guess | None:
    return None if ordinal is None else Guess(ordinal)


def _run_script(original: Original, script: Any, /, *args: Any, **kwargs: Any) -> Any:
    inputs = tensors_in((args, kwargs))
    ordinal = likeliest_ordinal(inputs)
    if ordinal is None and runtime.any_ordinal() is not None and isinstance(script, torch._C.ScriptMethod):
        ordinal = likeliest_ordinal(state_of(script.owner))
    result = (original if ordinal is None else autocast.casting(original))(script, *args, **kwargs)
    follow(result, inputs, _guess(ordinal))
    return result


def state_of(module: Any) -> list[Tensor]:
    """The parameters and buffers of a native TorchScript module."""
    if not isinstance(module, torch._C.ScriptModule):
        return []
    own = tensors_in([torch._C.ParameterDict(module).items(), torch._C.BufferDict(module).items()])
    return own + [tensor for _, child in torch._C.ModuleDict(module).items() for tensor in state_of(child)]


def _apply(original: Original, /, *args: Any, **kwargs: Any) -> Any:
    """What `forward` computes with torch is placed already. The rest may come from native code."""
    result = original(*args, **kwargs)
    inputs = tensors_in((args, kwargs))
    follow(result, inputs, _guess(likeliest_ordinal(inputs)))
    outputs = tensors_in([result])
    if (ordinal := likeliest_ordinal(outputs + inputs)) is not None:
        with as_cpu_tensors():
            for context in (output.grad_fn for output in outputs):
                if isinstance(context, torch.autograd.function.BackwardCFunction):
                    context._simulated_ordinal = Guess(ordinal)
    return result


def _apply_backward(original: Original, context: Any, *gradients: Any) -> Any:
    _label_new(gradients, getattr(context, "_simulated_ordinal", None))
    return original(context, *gradients)


def _beside_forward(context: Any, saved: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    for tensor in tensors_in(saved):
        if not isinstance(tensor, Placed) and (allocation := allocation_of(storage_of(tensor))):
            label(tensor, allocation.ordinal)
    return saved


def _register_tensor_hook(original: Original, tensor: Tensor, hook: Original) -> Any:
    if not isinstance(tensor, Placed):
        return original(tensor, hook)
    reference, ordinal = weakref.ref(tensor), tensor._ordinal

    @functools.wraps(hook)
    def placing(gradient: Tensor) -> Any:
        living = reference()  # a parameter may have moved since
        _label_new([gradient], ordinal if living is None else ordinal_of(living))
        return hook(gradient)

    with as_cpu_tensors():
        return original(tensor, placing)


def _guessing(hook: Original) -> Original:
    def guessing(*gradients: Any) -> Any:
        node = torch._C._current_autograd_node()
        if isinstance(node, torch.autograd.function.BackwardCFunction):  # as for a module's full hooks
            _label_new(gradients, getattr(node, "_simulated_ordinal", None))
        else:
            _label_new(gradients, _guess(runtime.any_ordinal()))
        return hook(*gradients)

    return guessing


def _read_bucket(original: Original, bucket: Any) -> Any:
    result = original(bucket)
    _label_new([result], likeliest_ordinal(bucket.parameters()))
    return result


def _label_new(values: Any, ordinal: int | None) -> None:
    for tensor in tensors_in(values):
        if not isinstance(tensor, Placed):
            label(tensor, ordinal)


def _run_backward(original: Original, *args: Any, **kwargs: Any) -> Any:
    """Hooks and recomputed checkpoints are the user's code, and must see devices as the forward pass did."""
    runtime.start_driver()  # the engine counts the devices, even for a graph that is all on the CPU
    with torch._C._EnableTorchFunction():
        return original(*args, **kwargs)


def _ignore_devices(checkpoint: Any) -> None:
    """A checkpoint notes its tensors' devices in the middle of an operation, where they all look like the CPU."""
    checks = checkpoint._allowed_determinism_checks_to_fns
    describe = checks["default"]
    checks["default"] = lambda tensor: {**describe(tensor), "device": None}
