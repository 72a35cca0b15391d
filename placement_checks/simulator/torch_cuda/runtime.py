"""What the CUDA runtime and torch's allocator keep for a process: current device, contexts, memory limits."""

import contextlib
import functools
import os
import threading
from typing import Any

import torch

from placement_checks.simulator.driver import CudaStatus, DriverError, PrimaryContext, SimulatedDriver
from placement_checks.simulator.machine import SimulatedDevice

_CudaError: type[Exception] = getattr(torch, "AcceleratorError", RuntimeError)


class _Thread(threading.local):
    ordinal = 0


class Guess(int):
    """The likeliest ordinal of a tensor whose device is not known. It passes on to what is made from that tensor."""


def device_of(ordinal: int) -> Any:
    return _guessed_device(int(ordinal)) if isinstance(ordinal, Guess) else torch.device("cuda", ordinal)


@functools.cache
def _guessed_device(ordinal: int) -> Any:
    """It is known by its identity, so that `device=tensor.device` is no surer than the tensor."""
    return torch.device("cuda", ordinal)


class Allocation:
    """Device memory that is given back when this object, which its storage holds, is collected."""

    def __init__(self, ordinal: int, size: int = 0, context: PrimaryContext | None = None) -> None:
        self.ordinal = ordinal
        self.size = size
        self._context = context

    def __del__(self) -> None:
        if self._context is not None:
            self._context.free(self.size)


class Runtime:
    driver: SimulatedDriver

    def __init__(self) -> None:
        self.in_bad_fork = False
        self.fractions: dict[int, float] = {}
        self._count: int | None = None
        self._spoils_forks = False
        self._has_streams = False
        self._failure: CudaStatus | None = None
        self._thread = _Thread()
        self._retained: dict[int, PrimaryContext] = {}

    def attach(self, driver: SimulatedDriver) -> None:
        self.driver = driver
        os.register_at_fork(after_in_child=self._enter_child)

    def device_count(self) -> int:
        """Python's question, after which torch knows that a fork cannot use CUDA."""
        self._spoils_forks = True
        return self.start_driver()

    def start_driver(self) -> int:
        """Initialises the driver and counts its devices. Like torch, it asks only once."""
        if self._count is None:
            try:
                self.driver.initialise()
                self._count = len(self.driver.devices())
            except DriverError as error:
                self._count, self._failure = 0, error.status
        return self._count

    def initialise(self) -> None:
        """Unlike the driver, the runtime keeps its first failure."""
        self.device_count()
        try:
            if self._failure is not None:
                raise DriverError(self._failure)
            self.driver.initialise()
        except DriverError as error:
            if error.status is CudaStatus.NO_DEVICE:
                raise RuntimeError("No CUDA GPUs are available") from None
            if error.status is CudaStatus.NOT_INITIALIZED:
                raise RuntimeError("CUDA driver initialization failed, you might not have a CUDA gpu.") from None
            raise RuntimeError(f"Unexpected error from cudaGetDeviceCount(): {error.status.name}") from None

    def device(self, ordinal: int) -> SimulatedDevice:
        torch.cuda._lazy_init()
        if not 0 <= ordinal < self.device_count():
            raise _CudaError("CUDA error: invalid device ordinal")
        return self.driver.device(ordinal)

    def current(self) -> int:
        torch.cuda._lazy_init()
        return self._thread.ordinal

    def ordinal(self, device: Any) -> int | None:
        """The CUDA ordinal that a `device=` argument names, or None where it names something else."""
        if device is None:
            return None
        parsed = torch.device(device)
        if parsed.type != "cuda":
            return None
        ordinal: int = self.current() if parsed.index is None else parsed.index
        self.device(ordinal)
        return Guess(ordinal) if device is _guessed_device(ordinal) else ordinal

    def any_ordinal(self) -> int | None:
        """A device on which the process has a context, the current one if it can be. It starts nothing."""
        return self._thread.ordinal if self._thread.ordinal in self._retained else next(iter(self._retained), None)

    def context(self, ordinal: int) -> PrimaryContext:
        """The device's context, which this creates if need be."""
        if ordinal not in self._retained:
            self.device(ordinal)
            try:
                self._retained[ordinal] = self.driver.retain(ordinal)
            except DriverError as error:
                if error.status is CudaStatus.DEVICE_UNAVAILABLE:
                    raise _CudaError("CUDA error: CUDA-capable device(s) is/are busy or unavailable") from None
                raise _CudaError("CUDA error: out of memory") from None
        return self._retained[ordinal]

    def need_any_context(self) -> None:
        """Pinned host memory belongs to whichever context exists."""
        if not self._retained:
            self.context(self.current())

    def start_streams(self) -> None:
        """Torch sets its streams up when the first is asked for, and that opens a context on the current device."""
        if not self._has_streams:
            self.work_on(self.current())

    def work_on(self, ordinal: int) -> PrimaryContext:
        """The context for work on a stream of this device. Torch makes the device current for that long."""
        context = self.context(ordinal)
        self._has_streams = True
        return context

    def set_device(self, ordinal: int) -> None:
        self.context(ordinal)
        self._thread.ordinal = ordinal

    def exchange_device(self, ordinal: int) -> int:
        """Entering `torch.cuda.device`: only a real switch reaches `cudaSetDevice`, which makes a context."""
        if ordinal < 0:
            return -1
        previous = self.current()
        if ordinal != previous:
            self.set_device(ordinal)
        return previous

    def exchange_device_lazily(self, ordinal: int) -> int:
        """Leaving `torch.cuda.device`: switches without making a context."""
        if ordinal < 0:
            return -1
        previous, self._thread.ordinal = self.current(), ordinal
        return previous

    def allocate(self, ordinal: int, size: int) -> Allocation:
        context = self.work_on(ordinal)
        if size == 0:
            return Allocation(ordinal)
        if ordinal not in self.fractions or context.allocated + size <= self._allowed(ordinal):
            with contextlib.suppress(DriverError):
                context.allocate(size)
                return Allocation(ordinal, size, context)
        allowed = f"{_size(self._allowed(ordinal))} allowed; " if ordinal in self.fractions else ""
        raise torch.OutOfMemoryError(
            f"CUDA out of memory. Tried to allocate {_size(size)}. GPU {ordinal} has a total capacity of "
            f"{_size(context.device.memory)} of which {_size(context.free_memory())} is free. {allowed}"
            f"Of the allocated memory {_size(context.allocated)} is allocated by PyTorch."
        )

    def _allowed(self, ordinal: int) -> int:
        return int(self.fractions[ordinal] * self.driver.device(ordinal).memory)

    def _enter_child(self) -> None:
        self.in_bad_fork = self._spoils_forks
        self._retained.clear()


def _size(size: int) -> str:
    return f"{size / 2**30:.2f} GiB" if size >= 2**30 else f"{size / 2**20:.2f} MiB"


runtime = Runtime()
