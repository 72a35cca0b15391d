"""Keeps what the CUDA runtime and torch's allocator keep for a process: current device, contexts and memory limits.

The other modules of `torch_cuda` reach the simulated driver through the one `runtime` at the end of this file. It
decides which of torch's calls start the driver or open a context, and words the errors as torch does.
"""

import contextlib
import functools
import os
import threading
from typing import Any

import torch

from placement_checks.simulator.driver import CudaStatus, DriverError, PrimaryContext, SimulatedDriver
from placement_checks.simulator.machine import SimulatedDevice

_CudaError: type[Exception] = getattr(torch, "AcceleratorError", RuntimeError)
_NO_WORK = contextlib.nullcontext()


class _CurrentDevice(threading.local):
    """The ordinal of the device that each thread has made current."""

    ordinal = 0


class Guess(int):
    """The likeliest ordinal of a tensor whose device is not known. It passes on to what is made from that tensor."""


def as_guess(ordinal: int | None) -> Guess | None:
    return None if ordinal is None else Guess(ordinal)


def device_of(ordinal: int) -> Any:
    """Returns the `torch.device` of an ordinal. `Runtime.ordinal` turns that of a `Guess` back into a `Guess`."""
    return _guessed_device(int(ordinal)) if isinstance(ordinal, Guess) else torch.device("cuda", ordinal)


@functools.cache
def _guessed_device(ordinal: int) -> Any:
    """Returns an object that is known by its identity, so that `device=tensor.device` is no surer than `tensor`."""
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
    """The CUDA runtime of this process.

    `torch_cuda.install` calls `attach` once. From then on the stand-ins for torch's functions call the other methods,
    on any thread. A context, once opened, lasts as long as the process. A forked child loses the contexts, and is
    `in_bad_fork` if its parent had counted the devices. `fractions` holds what `set_per_process_memory_fraction` has
    set, by ordinal.
    """

    driver: SimulatedDriver

    def __init__(self) -> None:
        self.in_bad_fork = False
        self.fractions: dict[int, float] = {}
        self._count: int | None = None
        self._spoils_forks = False
        self._has_streams = False
        self._failure: CudaStatus | None = None
        self._thread = _CurrentDevice()
        self._retained: dict[int, PrimaryContext] = {}

    def attach(self, driver: SimulatedDriver) -> None:
        self.driver = driver
        os.register_at_fork(after_in_child=self._enter_child)

    def device_count(self) -> int:
        """Counts the devices as `torch.cuda` does, after which torch knows that a fork cannot use CUDA."""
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
        """Starts CUDA, or raises torch's error. Unlike the driver, the runtime keeps its first failure."""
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
        """Starts CUDA and returns the device, or raises torch's error for an invalid ordinal. It opens no context."""
        torch.cuda._lazy_init()
        if not 0 <= ordinal < self.device_count():
            raise _CudaError("CUDA error: invalid device ordinal")
        return self.driver.device(ordinal)

    def current(self) -> int:
        """Starts CUDA, and returns the ordinal of this thread's current device."""
        torch.cuda._lazy_init()
        return self._thread.ordinal

    def ordinal(self, device: Any) -> int | None:
        """Returns the CUDA ordinal that a `device=` argument names, or None where it names something else."""
        if device is None:
            return None
        parsed = torch.device(device)
        if parsed.type != "cuda":
            return None
        ordinal: int = self.current() if parsed.index is None else parsed.index
        self.device(ordinal)
        return Guess(ordinal) if device is _guessed_device(ordinal) else ordinal

    def any_ordinal(self) -> int | None:
        """Returns a device on which the process has a context, the current one if it can. It starts nothing."""
        return self._thread.ordinal if self._thread.ordinal in self._retained else next(iter(self._retained), None)

    def context(self, ordinal: int) -> PrimaryContext:
        """Returns the device's context, and opens it if need be."""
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
        """Opens a context on the current device if the process has none. Pinned host memory needs one, anywhere."""
        if not self._retained:
            self.context(self.current())

    def start_streams(self) -> None:
        """Opens a context on the current device if no stream was used yet, as torch does in setting its streams up."""
        if not self._has_streams:
            self.work_on(self.current())

    def work_on(self, ordinal: int) -> PrimaryContext:
        """Returns the context for work on a stream of this device. That sets the streams up, with no other context."""
        context = self.context(ordinal)
        self._has_streams = True
        return context

    def busy(self, ordinal: int | None) -> contextlib.AbstractContextManager[None]:
        """Returns a block in which the device counts as busy, if the process has a context there. It opens none."""
        context = None if ordinal is None else self._retained.get(ordinal)
        return _NO_WORK if context is None else context.activity

    def set_device(self, ordinal: int) -> None:
        self.context(ordinal)
        self._thread.ordinal = ordinal

    def exchange_device(self, ordinal: int) -> int:
        """Makes a device current and returns the one before, as on entering `torch.cuda.device`.

        Only a real switch reaches `cudaSetDevice`, which opens a context. A negative ordinal changes nothing.
        """
        if ordinal < 0:
            return -1
        previous = self.current()
        if ordinal != previous:
            self.set_device(ordinal)
        return previous

    def exchange_device_lazily(self, ordinal: int) -> int:
        """Switches as `exchange_device` does but opens no context, as on leaving `torch.cuda.device`."""
        if ordinal < 0:
            return -1
        previous, self._thread.ordinal = self.current(), ordinal
        return previous

    def allocate(self, ordinal: int, size: int) -> Allocation:
        """Takes memory on a device. Raises `OutOfMemoryError` past the device's size or the process's fraction."""
        context = self.work_on(ordinal)
        if size == 0:
            return Allocation(ordinal)
        if ordinal not in self.fractions or context.allocated + size <= self._allowed(ordinal):
            with contextlib.suppress(DriverError):
                context.allocate(size)
                return Allocation(ordinal, size, context)
        allowed = f"{_size_text(self._allowed(ordinal))} allowed; " if ordinal in self.fractions else ""
        raise torch.OutOfMemoryError(
            f"CUDA out of memory. Tried to allocate {_size_text(size)}. GPU {ordinal} has a total capacity of "
            f"{_size_text(context.device.memory)} of which {_size_text(context.free_memory())} is free. "
            f"{allowed}Of the allocated memory {_size_text(context.allocated)} is allocated by PyTorch."
        )

    def _allowed(self, ordinal: int) -> int:
        return int(self.fractions[ordinal] * self.driver.device(ordinal).memory)

    def _enter_child(self) -> None:
        self.in_bad_fork = self._spoils_forks
        self._retained.clear()


def _size_text(size: int) -> str:
    return f"{size / 2**30:.2f} GiB" if size >= 2**30 else f"{size / 2**20:.2f} MiB"


runtime = Runtime()
