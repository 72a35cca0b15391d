"""Keeps track of a tensor's device where torch makes the tensor without consulting `__torch_function__`.

That happens in aliases, DLPack, `torch.func`, TorchScript and autograd. Such a tensor would pass for one on the CPU,
and valid code would be refused. Where its device cannot be known, it gets a `Guess`, which is never refused.

A function here whose first parameter is `original` stands in for one of torch's; see `patching.wrap`.
"""

import functools
import inspect
import sys
import weakref
from collections import defaultdict
from typing import Any

import torch

from placement_checks.simulator.torch_cuda import autocast
from placement_checks.simulator.torch_cuda.patching import Original, wrap
from placement_checks.simulator.torch_cuda.runtime import Guess, as_guess, device_of, runtime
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
    """Wraps the calls that make a new tensor object around existing memory."""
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
    """Wraps the places where autograd hands its own tensors to the user's code: custom functions and hooks."""
    function = torch.autograd.Function
    apply = inspect.getattr_static(function, "apply")
    function.apply = classmethod(lambda cls, /, *args, **kwargs: _apply(apply.__get__(None, cls), *args, **kwargs))
    node = torch.autograd.function.BackwardCFunction
    wrap(node, "apply", _apply_backward)
    wrap(node, "apply_boxed", _apply_backward)
    saved = torch._C._FunctionBase.saved_tensors
    node.saved_tensors = property(lambda context: _label_saved(saved.__get__(context)))
    wrap(torch.Tensor, "register_hook", _register_tensor_hook)
    register = function._register_hook  # every node of the graph registers its hooks through this
    function._register_hook = staticmethod(lambda hooks, hook: register(hooks, _guessing(hook)))
    wrap(torch.autograd, "_engine_run_backward", _run_backward)
    when_imported("torch.utils.checkpoint", _ignore_devices)
    if torch.distributed.is_available():
        for name in ("buffer", "gradients"):
            wrap(torch.distributed.GradBucket, name, _read_bucket)


def _wrap_everywhere(owner: Any, name: str, replacement: Original) -> None:
    """Wraps a function as `wrap` does, and also in the modules of torch that have already imported it by name."""
    original = getattr(owner, name, None)
    if original is None:
        return
    wrap(owner, name, replacement)
    for module_name, module in list(sys.modules.items()):
        if module_name == "torch" or module_name.startswith(("torch._functorch.", "torch.utils.dlpack")):
            aliases = [alias for alias, member in vars(module).items() if member is original]
            vars(module).update(dict.fromkeys(aliases, getattr(owner, name)))


def _placed_first(original: Original, arguments: Any, *args: Any, **kwargs: Any) -> Any:
    """Puts the placed arguments first as torch looks for handlers.

    Torch consults only the first argument of each class, and a placed class equals the plain one.
    """
    return original(sorted(arguments, key=lambda argument: not isinstance(argument, Placed)), *args, **kwargs)


def _alias(original: Original, tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Calls a function that returns another view of `tensor`, and labels the result with the same device."""
    result = original(tensor, *args, **kwargs)
    return label(result, tensor._ordinal) if isinstance(tensor, Placed) else result


def _as_subclass(original: Original, tensor: Tensor, cls: type) -> Tensor:
    return _alias(original, tensor, plain_class(cls))


def _instantiate(original: Original, cls: type, /, *args: Any, **kwargs: Any) -> Tensor:
    """Labels what `Tensor(data)`, a subclass's constructor or `Variable(data)` returns with the device of `data`."""
    tensor = original(plain_class(cls), *args, **kwargs)
    data = args[0] if args else kwargs.get("data")
    return label(tensor, data._ordinal) if isinstance(data, Placed) else tensor


def _set_storage(original: Original, tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Labels a tensor with the device of the storage that `set_` gives it.

    A storage claims to be on the CPU, so code that rebuilds a tensor around one starts from a CPU tensor.
    """
    result = original(tensor, *args, **kwargs)
    _label_by_storage(tensor)
    return result


def _export(original: Original, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
    allocation = allocation_of(storage_of(tensor))
    if allocation:
        _exported[tensor.data_ptr()] = allocation
    return original(tensor, *args, **kwargs)


def _locate_import(tensor: Tensor) -> Tensor:
    allocation = _exported.get(tensor.data_ptr())
    return tensor if allocation is None else label(tensor, allocation.ordinal)


def _group_by_device(original: Original, lists: list[list[Tensor]], with_indices: bool = False) -> Any:
    """Groups tensors by their simulated devices. Optimisers call this, and then trust the devices that it names."""
    rows: dict[int | None, list[int]] = defaultdict(list)
    for index, tensor in enumerate(lists[0] if lists else ()):
        rows[ordinal_of(tensor)].append(index)
    if rows.keys() <= {None}:
        return original(lists, with_indices)
    groups = {}
    for ordinal, indices in rows.items():
        chosen = [[tensors[index] for index in indices] if tensors else [] for tensors in lists]
        for (host, dtype), (grouped, positions) in original(chosen, with_indices).items():
            device = host if ordinal is None else device_of(ordinal)
            groups[device, dtype] = grouped, [indices[position] for position in positions]
    return groups


def _run_script(original: Original, script: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Runs TorchScript, whose operations are not seen. The results are guessed to be beside its inputs or weights."""
    inputs = tensors_in((args, kwargs))
    ordinal = likeliest_ordinal(inputs)
    if ordinal is None and runtime.any_ordinal() is not None and isinstance(script, torch._C.ScriptMethod):
        ordinal = likeliest_ordinal(state_of(script.owner))
    with runtime.busy(ordinal):
        result = (original if ordinal is None else autocast.casting(original))(script, *args, **kwargs)
    follow(result, inputs, as_guess(ordinal))
    return result


def state_of(module: Any) -> list[Tensor]:
    """Lists the parameters and buffers of a native TorchScript module, and of the modules in it."""
    if not isinstance(module, torch._C.ScriptModule):
        return []
    own = tensors_in([torch._C.ParameterDict(module).items(), torch._C.BufferDict(module).items()])
    return own + [tensor for _, child in torch._C.ModuleDict(module).items() for tensor in state_of(child)]


def _apply(original: Original, /, *args: Any, **kwargs: Any) -> Any:
    """Runs a custom `autograd.Function`, and notes its likeliest device for the backward pass.

    What `forward` computes with torch is placed already. The rest may come from native code, so its device is guessed.
    """
    result = original(*args, **kwargs)
    inputs = tensors_in((args, kwargs))
    follow(result, inputs, as_guess(likeliest_ordinal(inputs)))
    outputs = tensors_in([result])
    ordinal = likeliest_ordinal(outputs + inputs)
    if ordinal is not None:
        with as_cpu_tensors():
            for context in (output.grad_fn for output in outputs):
                if isinstance(context, torch.autograd.function.BackwardCFunction):
                    context._simulated_ordinal = Guess(ordinal)
    return result


def _apply_backward(original: Original, context: Any, *gradients: Any) -> Any:
    _label_new(gradients, getattr(context, "_simulated_ordinal", None))
    return original(context, *gradients)


def _label_saved(saved: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    for tensor in tensors_in(saved):
        _label_by_storage(tensor)
    return saved


def _label_by_storage(tensor: Tensor) -> None:
    """Labels a tensor that is not placed with the device on which its storage is booked, if there is one."""
    allocation = None if isinstance(tensor, Placed) else allocation_of(storage_of(tensor))
    if allocation:
        label(tensor, allocation.ordinal)


def _register_tensor_hook(original: Original, tensor: Tensor, hook: Original) -> Any:
    """Registers a hook so that it gets the gradient on the tensor's device."""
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
    """Wraps a hook of a graph's node so that it gets its gradients on their likeliest device."""

    def guessing(*gradients: Any) -> Any:
        node = torch._C._current_autograd_node()
        if isinstance(node, torch.autograd.function.BackwardCFunction):  # as for a module's full hooks
            _label_new(gradients, getattr(node, "_simulated_ordinal", None))
        else:
            _label_new(gradients, as_guess(runtime.any_ordinal()))
        return hook(*gradients)

    return guessing


def _read_bucket(original: Original, bucket: Any) -> Any:
    """Labels the gradients in a bucket of `DistributedDataParallel` with the device of its parameters."""
    result = original(bucket)
    _label_new([result], likeliest_ordinal(bucket.parameters()))
    return result


def _label_new(values: Any, ordinal: int | None) -> None:
    """Labels those tensors among the values that are not placed yet."""
    for tensor in tensors_in(values):
        if not isinstance(tensor, Placed):
            label(tensor, ordinal)


def _run_backward(original: Original, *args: Any, **kwargs: Any) -> Any:
    """Runs a backward pass with handlers turned on.

    Hooks and recomputed checkpoints are the user's code, and must see devices as the forward pass did.
    """
    runtime.start_driver()  # the engine counts the devices, even for a graph that is all on the CPU
    with torch._C._EnableTorchFunction():
        return original(*args, **kwargs)


def _ignore_devices(checkpoint: Any) -> None:
    """Keeps `torch.utils.checkpoint` from comparing devices when it recomputes.

    It notes its tensors' devices in the middle of an operation, where they all look like the CPU.
    """
    checks = checkpoint._allowed_determinism_checks_to_fns
    describe = checks["default"]
    checks["default"] = lambda tensor: {**describe(tensor), "device": None}
