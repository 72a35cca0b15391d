"""Stands in for the native CUDA functions in `torch._C`, with answers from the simulated runtime.

The Python code of `torch.cuda` and `torch.accelerator` runs unchanged on top of them, and so keeps its own logic, such
as when CUDA starts.
"""

import uuid
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch

from placement_checks.simulator.driver import PrimaryContext
from placement_checks.simulator.torch_cuda.patching import unsupported, wrap, wrap_constructor
from placement_checks.simulator.torch_cuda.runtime import runtime
from placement_checks.startup.import_hooks import when_imported

_CYCLES_A_SECOND = 1.5e9
_WITHOUT_EFFECT = (
    "_cuda_emptyCache",
    "_cuda_ipc_collect",
    "_cuda_clearCublasWorkspaces",
    "_accelerator_emptyCache",
    "_accelerator_emptyHostCache",
)
_UNSUPPORTED = {
    "_cuda_cudaCachingAllocator_raw_alloc": "raw device pointers",
    "_cuda_changeCurrentAllocator": "custom allocators",
    "_cuda_getCurrentBlasHandle": "cuBLAS handles",
    "_cuda_getCurrentRawStream": "custom kernels",
    "_cuda_memorySnapshot": "allocator snapshots",
    "_cuda_record_memory_history": "allocator snapshots",
}


def install() -> None:
    for name, function in _native_functions().items():
        setattr(torch._C, name, function)
    # torch.cuda bound these as it was imported.
    torch.cuda._is_in_bad_fork = lambda: runtime.in_bad_fork
    torch.cuda._exchange_device = runtime.exchange_device
    torch.cuda._maybe_exchange_device = runtime.exchange_device_lazily
    torch.cuda._get_device_properties = _properties
    torch.cuda._cudart = _Cudart()
    torch.cuda.graphs._cuda_isCurrentStreamCapturing = _is_capturing
    torch.cuda.CUDAGraph.__new__ = unsupported("CUDA graphs")
    torch.cuda.memory_summary = torch.cuda.memory.memory_summary = _memory_summary
    for name in ("range_push", "range_pop", "range_start", "range_end", "mark"):
        setattr(torch.cuda.nvtx, name, lambda *args: 0)

    wrap_constructor(torch, "device", _device)
    wrap_constructor(torch, "Generator", _generator)
    wrap(torch.backends.cudnn, "is_acceptable", lambda original, tensor: False)
    when_imported("torch._dynamo", _disable_compiler)


def _disable_compiler(dynamo: Any) -> None:
    """Makes `torch.compile` run its function uncompiled, since it would generate kernels for a GPU that is not there.

    What the compiler does to CUDA as it starts is kept.
    """
    dynamo.config.disable = True
    tracks_streams = hasattr(dynamo.symbolic_convert, "SymbolicStreamState")

    def compile_frame(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if torch.cuda.is_available() and not runtime.in_bad_fork:
            torch.cuda.init()
            if tracks_streams:
                runtime.start_streams()
        return original(*args, **kwargs)

    wrap(dynamo.convert_frame.CatchErrorsWrapper, "__call__", compile_frame)


def _native_functions() -> dict[str, Callable[..., Any]]:
    """Returns the stand-ins, by their names in `torch._C`."""
    return {
        "_cuda_init": _initialise,
        "_cuda_getDeviceCount": runtime.device_count,
        "_cuda_getArchFlags": lambda: None,
        "_cuda_getDevice": runtime.current,
        "_cuda_setDevice": runtime.set_device,
        "_cuda_exchangeDevice": runtime.exchange_device,
        "_cuda_maybeExchangeDevice": runtime.exchange_device_lazily,
        "_cuda_hasPrimaryContext": lambda ordinal: torch.cuda.is_initialized() and _has_context(ordinal),
        "_cuda_canDeviceAccessPeer": lambda device, peer: False,
        "_cuda_synchronize": lambda: _synchronise(runtime.current()),
        "_cuda_sleep": lambda cycles: runtime.work_on(runtime.current()).activity.run(cycles / _CYCLES_A_SECOND),
        "_cuda_memoryStats": _memory_statistics,
        "_cuda_resetPeakMemoryStats": _reset_peak,
        "_cuda_resetAccumulatedMemoryStats": _reset_totals,
        "_cuda_setMemoryFraction": _set_fraction,
        "_cuda_getMemoryFraction": lambda ordinal: runtime.fractions.get(ordinal, 1.0),
        "_cuda_getAllocatorBackend": lambda: "native",
        "_get_accelerator": lambda check=False: torch.device("cuda"),
        "_accelerator_getAccelerator": lambda: torch.device("cuda"),
        "_accelerator_deviceCount": runtime.device_count,
        "_accelerator_getDeviceIndex": runtime.current,
        "_accelerator_setDeviceIndex": runtime.exchange_device,
        "_accelerator_exchangeDevice": runtime.exchange_device,
        "_accelerator_maybeExchangeDevice": runtime.exchange_device_lazily,
        "_accelerator_synchronizeDevice": _synchronise,
        "_accelerator_isAllocatorInitialized": torch.cuda.is_initialized,
        "_accelerator_getDeviceStats": _memory_statistics,
        "_accelerator_resetPeakStats": _reset_peak,
        "_accelerator_resetAccumulatedStats": _reset_totals,
        "_accelerator_getMemoryInfo": _Cudart.cudaMemGetInfo,
        **dict.fromkeys(_WITHOUT_EFFECT, lambda *args: None),
        **{name: unsupported(feature) for name, feature in _UNSUPPORTED.items()},
    }


class _Cudart:
    """What `torch.cuda.cudart()` returns. Of the CUDA runtime's functions it has only `cudaMemGetInfo`."""

    @staticmethod
    def cudaMemGetInfo(ordinal: int) -> tuple[int, int]:
        context = runtime.context(ordinal)
        return context.free_memory(), context.device.memory

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return unsupported(f"the CUDA runtime's {name}")


class _CudaGenerator(torch.Generator):  # type: ignore[misc]
    """A CPU generator that claims to be on a GPU. Code asks a generator for its device, to make the numbers there."""

    def __new__(cls, device: Any) -> Any:
        runtime.device_count()
        generator = super().__new__(cls, "cpu")
        generator._device = torch.device(device)
        return generator

    @property
    def device(self) -> Any:
        return self._device

    def __reduce__(self) -> Any:
        return type(self), (self._device,), super().__reduce__()[2]


def _initialise() -> None:
    runtime.initialise()
    torch.cuda.default_generators = tuple(map(_CudaGenerator, range(runtime.device_count())))


def _device(original: Any, *args: Any, **kwargs: Any) -> Any:
    """Stands in for `torch.device`. A bare index means the accelerator, which the CPU build of torch does not have."""
    if len(args) == 1 and not kwargs and hasattr(args[0], "__index__"):
        return original("cuda", args[0])
    return original(*args, **kwargs)


def _generator(original: Any, device: Any = "cpu") -> Any:
    return _CudaGenerator(device) if torch.device(device).type == "cuda" else original(device)


def _properties(ordinal: int) -> SimpleNamespace:
    device = runtime.driver.device(ordinal)
    return SimpleNamespace(
        name=device.name,
        total_memory=device.memory,
        uuid=uuid.UUID(device.uuid.partition("-")[2]),
        major=device.card.capability[0],
        minor=device.card.capability[1],
        multi_processor_count=80,
        max_threads_per_multi_processor=2048,
        warp_size=32,
        is_integrated=0,
        is_multi_gpu_board=0,
        pci_domain_id=0,
        pci_bus_id=device.card_index + 1,
        pci_device_id=0,
    )


def _is_capturing() -> bool:
    """Says that no CUDA graph is being captured. Unlike a stream's own method, this opens no context."""
    runtime.start_driver()
    return False


def _has_context(ordinal: int) -> bool:
    return runtime.driver.context(ordinal) is not None


def _synchronise(ordinal: int) -> None:
    if torch.cuda.is_initialized():
        runtime.context(ordinal)


def _existing_context(ordinal: int) -> PrimaryContext | None:
    """Returns the device's context if it is open already. Raises torch's error for an invalid ordinal."""
    runtime.device(ordinal)
    return runtime.driver.context(ordinal)


def _memory_statistics(ordinal: int) -> dict[str, Any]:
    context = _existing_context(ordinal)
    amounts = (context.reserved, context.peak, context.freed) if context else (0, 0, 0)
    figures = dict(zip(("current", "peak", "freed"), amounts, strict=True))
    return {
        "allocation": {"all": {"allocated": context.allocations if context else 0}},
        **{f"{kind}_bytes": {"all": figures} for kind in ("allocated", "reserved", "active", "requested")},
    }


def _memory_summary(device: Any = None, abbreviated: bool = False) -> str:
    return "\n".join(f"{name}: {value}" for name, value in torch.cuda.memory_stats(device).items())


def _reset_peak(ordinal: int) -> None:
    context = _existing_context(ordinal)
    if context:
        context.peak = context.allocated


def _reset_totals(ordinal: int) -> None:
    context = _existing_context(ordinal)
    if context:
        context.allocations = context.freed = 0


def _set_fraction(fraction: float, ordinal: int) -> None:
    runtime.device(ordinal)
    runtime.fractions[ordinal] = fraction
