"""Refuses operands on different devices where torch does, in torch's words. `operations` calls it before computing.

A call that mixes devices is followed down to its kernels, and each kernel is held to the rules in `device_rules`. What
torch only reads as a number, a shape or the source of a copy never reaches a kernel beside the other operands, and so
needs no rule. Devices are named as torch prints them, `cpu` or `cuda:0`. An operand whose device is not certain is
never refused.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from placement_checks.simulator.torch_cuda import device_rules
from placement_checks.simulator.torch_cuda.device_rules import HOST, Stray
from placement_checks.simulator.torch_cuda.runtime import Guess, as_guess
from placement_checks.simulator.torch_cuda.tensors import (
    Placed,
    Tensor,
    allocation_of,
    as_cpu_tensors,
    follow,
    likeliest_ordinal,
    memory_of,
    ordinal_of,
    storage_of,
    tensors_in,
)

_EXPECTED = "Expected all tensors to be on the same device"

# Functions that move their operands themselves, which does nothing here and so cannot be seen, or that compute nothing.
_FREE_FUNCTIONS = {
    *("ctc_loss", "_pad_packed_sequence", "new", "new_tensor", "to", "type_as", "copy_", "__set__"),
    *("_has_compatible_shallow_copy_type", "sparse_coo_tensor", "sparse_compressed_tensor"),
    *(f"sparse_{layout}_tensor" for layout in ("csr", "csc", "bsr", "bsc")),
}
# Kernels that take their other operands from any device, and that the table's samples do not reach in every form. The
# result is where the first operand is.
_FREE_KERNELS = {
    *("copy", "fill", "set", "bernoulli", "randint_like", "is_same_size", "is_set_to", "slice_scatter"),
    *("index_put_impl", "unsafe_index", "unsafe_index_put"),
    *("has_same_storage_numel", "new_zeros_with_same_feature_meta", "make_dual"),
}
# Functions whose second tensor must be on the CPU, with their refusals.
_SECOND_OPERAND_ON_HOST = {
    "_pack_padded_sequence": "'lengths' argument should be a 1D CPU int64 tensor, but got 1D {} Long tensor",
    "tensor_split": "tensor_split expected tensor_indices_or_sections to be on cpu, but it's on {}",
}
_RECURRENT = {"lstm", "gru", "rnn_tanh", "rnn_relu"}
_ARITHMETIC = {"add", "sub", "mul", "div", "__rsub__", "__rdiv__", "pow", "__rpow__"}


class _Operand(NamedTuple):
    """A tensor that was passed to a function or a kernel, with the name of its argument and its device."""

    argument: str
    tensor: Tensor
    device: str


def where_is(tensor: Tensor) -> str | None:
    """Returns the device of a tensor of the user's, or None where the simulator is not sure of it."""
    ordinal = ordinal_of(tensor)
    if ordinal is None:
        allocation = allocation_of(storage_of(tensor))
        ordinal = allocation.ordinal if allocation else None
    if ordinal is not None:
        return None if isinstance(ordinal, Guess) else f"cuda:{ordinal}"
    with as_cpu_tensors():
        wraps_others = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
        return HOST if tensor.is_cpu and not wraps_others and not _is_torch_at_work() else None


def need_checking(name: str, args: Any, inputs: list[Tensor]) -> bool:
    """Whether a call must go through `call_checked`, which is slow.

    The common cases are settled here, so this too can raise torch's error for mixed devices.
    """
    if len(inputs) < 2 or name in _FREE_FUNCTIONS:
        return False
    if name in _SECOND_OPERAND_ON_HOST:
        device = where_is(inputs[1])
        if device and isinstance(inputs[1], Placed):
            raise RuntimeError(_SECOND_OPERAND_ON_HOST[name].format(device))
    if name == "_pack_padded_sequence":
        return False
    first = ordinal_of(inputs[0])
    if all(ordinal_of(tensor) == first for tensor in inputs):
        return False
    if name in _RECURRENT and args:
        _check_recurrent(args)
        return False
    if name == "__getitem__" and first is not None:
        return any(ordinal_of(tensor) not in (None, first) for tensor in inputs)
    if name in _ARITHMETIC and len(inputs) == 2:
        return not any(map(_is_host_scalar, inputs))
    return not _is_torch_at_work()


def check_elementwise(tensors: list[Tensor]) -> None:
    """Refuses the operands of an elementwise operation unless they share a device. A CPU scalar goes with any."""
    if len({ordinal_of(tensor) for tensor in tensors}) > 1:
        devices = _cards_first(where_is(tensor) for tensor in tensors if not _is_host_scalar(tensor))
        if len(devices) > 1:
            raise _two_devices(*devices[:2])


def check_factor(tensor: Tensor, factor: Tensor) -> None:
    """Refuses a scalar on a card that scales a tensor on another device, as can happen in clipping gradients."""
    wanted, found = where_is(tensor), where_is(factor)
    if wanted and found and wanted != found:
        if wanted == HOST:
            raise _two_devices(found, wanted)
        raise RuntimeError(f"scalar tensor is expected to be on {wanted} but is on {found}")


def call_checked(name: str, call: Callable[..., Any], args: Any, kwargs: dict[str, Any], inputs: list[Tensor]) -> Any:
    """Calls torch with operands that are not all on one device, and places the results."""
    _check_function(name, args, kwargs)
    with _KernelChecker(inputs) as kernels:
        result = call(*args, **kwargs)
    likeliest = likeliest_ordinal(inputs)
    for output in tensors_in([result]):
        device = kernels.device_of(output)
        if device is None:
            follow(output, inputs, as_guess(likeliest))
        elif device != HOST:
            follow(output, inputs, torch.device(device).index)
    return result


def _check_function(name: str, args: Any, kwargs: dict[str, Any]) -> None:
    """Refuses an operand that is alone on its device, where the function itself does so."""
    operands = _located(_named_tensors(dict(enumerate(args)) | kwargs), where_is)
    counts = Counter(operand.device for operand in operands)
    if len(counts) != 2:
        return
    with as_cpu_tensors():
        strays = [
            Stray(argument, device, home, tensor.dim() == 0)
            for argument, tensor, device in operands
            for home in counts
            if home != device and counts[device] == 1
        ]
    rules = [device_rules.refusal_by(name, stray, has_out=kwargs.get("out") is not None) for stray in strays]
    # Of two operands each is a stray to the other, and one may be a scalar that the function takes.
    if rules and all(rules):
        raise _refusal(name, str(rules[0]), strays[0], operands)


class _KernelChecker(TorchDispatchMode):  # type: ignore[misc]
    """A dispatch mode that knows the device of each tensor within one call, and checks each kernel's operands.

    `call_checked` makes one for a call and enters it. Torch then passes each kernel to `__torch_dispatch__`. Afterwards
    `device_of` says where the call's results are.
    """

    def __init__(self, inputs: list[Tensor]) -> None:
        super().__init__()
        # The memory is held, so that its id is not given to another.
        self._devices: dict[int, tuple[Any, str | None]] = {}
        for tensor in inputs:
            self._note(tensor, where_is(tensor))

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch would import its compiler, which takes seconds

    def device_of(self, tensor: Tensor) -> str | None:
        return self._devices.get(id(memory_of(tensor)), (None, None))[1]

    def __torch_dispatch__(self, kernel: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        with as_cpu_tensors():
            if torch._C._dispatch_has_kernel_for_dispatch_key(kernel.name(), "CompositeImplicitAutograd"):
                with self:  # under inference_mode, torch has not yet taken it apart
                    return kernel._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
            names = (argument.name for argument in kernel._schema.arguments)
            device = self._check(kernel, dict(zip(names, args, strict=False)) | kwargs)
            result = kernel(*args, **kwargs)
        # Inside a call, `device=other.device` names the CPU whatever it means.
        for output in tensors_in([result]):
            self._note(output, device if kwargs.get("device") is None else None)
        return result

    def _note(self, tensor: Tensor, device: str | None) -> None:
        memory = memory_of(tensor)
        self._devices.setdefault(id(memory), (memory, device))

    def _check(self, kernel: Any, arguments: dict[str, Any]) -> str | None:
        """Raises if the kernel refuses its operands. Returns the device of its results, or None if that is not sure."""
        name = kernel.overloadpacket.__name__.strip("_")
        operands = _named_tensors(arguments)
        if kernel.namespace != "aten" or not operands or name in ("linspace", "logspace"):
            return None
        if name in _FREE_KERNELS or name.startswith("nested_"):  # their sizes stay on the CPU
            return self.device_of(operands[0][1])
        known = _located(operands, self.device_of)
        if not known:
            return None
        home = _home_of(kernel, name, known)
        if home != HOST or len(known) == len(operands):
            return home
        # An operand of unknown device may be on a card and take the result there, unless it is a mere scalar.
        unknown = [tensor for _, tensor in operands if not self.device_of(tensor)]
        is_surely_host = any(operand.tensor.dim() for operand in known) and not any(tensor.dim() for tensor in unknown)
        return HOST if is_surely_host else None


def _named_tensors(arguments: dict[Any, Any]) -> list[tuple[str, Tensor]]:
    """Lists each tensor among a call's arguments, with the name or the position of its argument."""
    return [(str(argument), tensor) for argument, value in arguments.items() for tensor in tensors_in([value])]


def _located(tensors: list[tuple[str, Tensor]], locate: Callable[[Tensor], str | None]) -> list[_Operand]:
    """Returns as operands those of the named tensors whose device `locate` knows."""
    operands = []
    for argument, tensor in tensors:
        device = locate(tensor)
        if device:
            operands.append(_Operand(argument, tensor, device))
    return operands


def _home_of(kernel: Any, name: str, operands: list[_Operand]) -> str:
    """Returns the device on which a kernel runs: the first from which it takes all its operands. Raises if none."""
    refusals = []
    for home in _cards_first(operand.device for operand in operands):
        strays = [
            Stray(argument, device, home, tensor.dim() == 0) for argument, tensor, device in operands if device != home
        ]
        refused = [stray for stray in strays if device_rules.rule_for(kernel, stray) != device_rules.ALLOWED]
        if not refused:
            _check_scalar_count(name, strays, operands)
            return home
        refusals.append(refused)
    # The rules were derived with one stray at a time, so the fewer there are, the better their words fit.
    stray = min(refusals, key=len)[0]
    raise _refusal(name, device_rules.rule_for(kernel, stray), stray, operands)


def _check_scalar_count(name: str, strays: list[Stray], operands: list[_Operand]) -> None:
    """Refuses a binary kernel whose inputs are both CPU scalars while `out` is on a card.

    A kernel on a card reads one scalar from the host at most.
    """
    is_binary = name != "where" and [operand.argument for operand in operands[2:]] == ["out"]
    if is_binary and [stray.kind for stray in strays] == ["host scalar", "host scalar"]:
        raise RuntimeError("Trying to pass too many CPU scalars to non-CPU kernel!")


def _refusal(name: str, rule: str, stray: Stray, operands: list[_Operand]) -> RuntimeError:
    """Returns the error that torch raises under a rule of `device_rules`."""
    if name == "convolution":
        return _convolution_refusal(operands)
    if rule == device_rules.REFUSED_BY_NAME:
        return _named_refusal(name, operands)
    if rule == device_rules.REFUSED_ELEMENTWISE:
        return _two_devices(*_cards_first(operand.device for operand in operands)[:2])
    return RuntimeError(rule.format(stray=stray.device, home=stray.home))


def _named_refusal(name: str, operands: list[_Operand]) -> RuntimeError:
    common = operands[0].device
    argument, _, device = next(operand for operand in operands if operand.device != common)
    return RuntimeError(
        f"{_EXPECTED}, but got {argument} is on {device}, different from other tensors on {common} "
        f"(when checking argument in method wrapper_CUDA_{name})"
    )


def _convolution_refusal(operands: list[_Operand]) -> RuntimeError:
    """Returns the error of a convolution. Its words name the operands' types, which the table of rules cannot."""
    given = operands[0]
    other = next((operand for operand in operands if (operand.device == HOST) != (given.device == HOST)), None)
    if other is None or given.argument != "input":
        return _named_refusal("convolution", operands)
    dense = f" or input should be a MKLDNN tensor and {other.argument} is a dense tensor"
    return RuntimeError(
        f"Input type ({_type_name(given)}) and {other.argument} type ({_type_name(other)}) should be the same"
        + (dense if given.device == HOST else "")
    )


def _cards_first(devices: Iterable[str | None]) -> list[str]:
    """Lists each known device once, with the CPU last."""
    return sorted(dict.fromkeys(filter(None, devices)), key=lambda device: device == HOST)


def _two_devices(first: str, second: str) -> RuntimeError:
    return RuntimeError(f"{_EXPECTED}, but found at least two devices, {first} and {second}!")


def _check_recurrent(args: Any) -> None:
    """Refuses a recurrent layer whose hidden state or weights are not on its input's device.

    A packed sequence's batch sizes, which come second among the arguments, belong on the CPU and are passed over.
    """
    is_packed = not isinstance(args[3], bool)
    device = where_is(args[0])
    for kind, tensors in zip(("hidden", "parameter"), args[2:4] if is_packed else args[1:3], strict=True):
        for other in map(where_is, tensors_in([tensors])):
            if device and other and other != device:
                raise RuntimeError(
                    f"Input and {kind} tensors are not at the same device, "
                    f"found input tensor at {device} and {kind} tensor at {other}"
                )


def _is_torch_at_work() -> bool:
    """Whether a backward pass or a transform is running, in which torch makes tensors that nothing has placed."""
    return bool(torch._C._current_graph_task_id() != -1 or torch._C._are_functorch_transforms_active())


def _is_host_scalar(tensor: Tensor) -> bool:
    with as_cpu_tensors():
        return not isinstance(tensor, Placed) and tensor.dim() == 0


def _type_name(operand: _Operand) -> str:
    name: str = torch.empty(0, dtype=operand.tensor.dtype, device=HOST).type()
    return name if operand.device == HOST else name.replace("torch.", "torch.cuda.")
