"""Makes `torch.autocast("cuda")` cast placed tensors by torch's lists of operations for CUDA. Those for the CPU differ.

`operations` and `tracking` pass a call through `casting`. The casts are kernels under the autocast key of another kind
of device, which is switched on for that call. So they reach the operations inside a function such as
`multi_head_attention_forward`, as on a GPU. A placed tensor is a CPU tensor that claims to be on a GPU.
"""

import functools
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from placement_checks.simulator.torch_cuda.tensors import Tensor, as_cpu_tensors, tensors_in

Function = Callable[..., Any]

_KEY = torch._C.DispatchKey.AutocastIPU

_LOW_PRECISION = """
    _convolution conv1d conv2d conv3d conv_tbc conv_transpose1d conv_transpose2d conv_transpose3d convolution prelu
    addmm addmv addr matmul einsum mm mv linalg_vecdot linear addbmm baddbmm bmm chain_matmul linalg_multi_dot
    lstm gru rnn_tanh rnn_relu lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell scaled_dot_product_attention
"""
_FULL_PRECISION = """
    acos asin cosh erfinv exp expm1 log log10 log2 log1p reciprocal rsqrt sinh tan pow softplus layer_norm
    native_layer_norm rms_norm group_norm frobenius_norm nuclear_norm cosine_similarity poisson_nll_loss
    cosine_embedding_loss nll_loss nll_loss2d hinge_embedding_loss kl_div l1_loss smooth_l1_loss huber_loss mse_loss
    margin_ranking_loss multilabel_margin_loss soft_margin_loss triplet_margin_loss multi_margin_loss
    binary_cross_entropy_with_logits dist pdist cdist renorm logsumexp upsample_nearest1d _upsample_nearest_exact1d
    upsample_nearest2d _upsample_nearest_exact2d upsample_nearest3d _upsample_nearest_exact3d upsample_linear1d
    upsample_bilinear2d _upsample_bilinear2d_aa upsample_trilinear3d upsample_bicubic2d _upsample_bicubic2d_aa
"""
_FULL_UNLESS_TOLD = "prod softmax log_softmax cumprod cumsum linalg_vector_norm linalg_matrix_norm sum norm"
_WIDEST = "addcdiv addcmul atan2 bilinear cross dot vdot grid_sampler index_put tensordot scatter_add"

_libraries: list[Any] = []  # torch removes a library's kernels when it is collected
_registering = threading.Lock()


def casting(function: Function) -> Function:
    """Wraps a function to run as under autocast on CUDA tensors, which the CPU's autocast leaves alone."""

    def call(*args: Any, **kwargs: Any) -> Any:
        included = torch._C._dispatch_tls_local_include_set()
        excluded = torch._C._dispatch_tls_local_exclude_set().add(torch._C.DispatchKey.AutocastCPU)
        if torch.is_autocast_enabled("cuda"):
            _register()
            included, excluded = included.add(_KEY), excluded.remove(_KEY)
        with torch._C._ForceDispatchKeyGuard(included, excluded):
            return function(*args, **kwargs)

    return call


def _register() -> None:
    """Registers the casting kernels with torch, the first time that it is called."""
    with _registering:
        if _libraries:
            return
        others, aten = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
        others.fallback(torch.library.fallthrough_kernel, _KEY.name)
        policies = {
            _LOW_PRECISION: _in_low_precision,
            _FULL_PRECISION: _in_full_precision,
            _FULL_UNLESS_TOLD: _in_full_precision_unless_told,
            _WIDEST: _in_widest,
            "binary_cross_entropy": _refuse,
        }
        for names, policy in policies.items():
            for packet in (getattr(torch.ops.aten, name) for name in names.split() if hasattr(torch.ops.aten, name)):
                for operation in (getattr(packet, overload) for overload in packet.overloads()):
                    if torch._C._dispatch_has_kernel(operation.name()) and not operation._schema.is_mutable:
                        aten.impl(operation, functools.partial(_run, policy, operation), _KEY.name)
        _libraries.extend((others, aten))


def _run(policy: Function, operation: Any, /, *args: Any, **kwargs: Any) -> Any:
    with as_cpu_tensors(), torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(_KEY)):
        return policy(operation, args, kwargs)


def _in_low_precision(operation: Function, args: Any, kwargs: Any) -> Any:
    """Rounds the operands and the result, and sums in full precision as a GPU does. A CPU is slow at halves."""
    low = torch.get_autocast_dtype("cuda")
    return _cast(_in_full_precision(operation, *_cast((args, kwargs), low)), low)


def _in_full_precision(operation: Function, args: Any, kwargs: Any) -> Any:
    args, kwargs = _cast((args, kwargs), torch.float32)
    return operation(*args, **kwargs)


def _in_full_precision_unless_told(operation: Function, args: Any, kwargs: Any) -> Any:
    """Runs the operation in full precision, unless the caller has named a dtype."""
    if any(isinstance(value, torch.dtype) for value in (*args, *kwargs.values())):
        return operation(*args, **kwargs)
    return _in_full_precision(operation, args, kwargs)


def _in_widest(operation: Function, args: Any, kwargs: Any) -> Any:
    """Runs the operation in full precision if any operand is in full precision."""
    if any(tensor.dtype is torch.float32 for tensor in tensors_in((args, kwargs))):
        return _in_full_precision(operation, args, kwargs)
    return operation(*args, **kwargs)


def _refuse(operation: Function, args: Any, kwargs: Any) -> Any:
    raise RuntimeError(
        "torch.nn.functional.binary_cross_entropy and torch.nn.BCELoss are unsafe to autocast. "
        "Use binary_cross_entropy_with_logits or BCEWithLogitsLoss."
    )


def _cast(values: Any, dtype: Any) -> Any:
    def cast(tensor: Tensor) -> Tensor:
        return tensor.to(dtype) if tensor.is_floating_point() and tensor.dtype is not torch.float64 else tensor

    return tree_map_only(torch.Tensor, cast, values)
