"""Stands in for torch's CUDA streams and events.

All work is done by the time a call returns, so there is never anything to wait for. What is kept is which calls open a
context, and on which device.
"""

import itertools
import threading
import time
from typing import Any

import torch

from placement_checks.simulator.torch_cuda.patching import wrap_constructor
from placement_checks.simulator.torch_cuda.runtime import runtime

_CUDA_DEVICE_TYPE = 1
"""The value of `DeviceType::CUDA` in torch's native code."""
_stream_ids = itertools.count(1)


class _Selected(threading.local):
    """The current stream of each device, by ordinal, as each thread has chosen it."""

    def __init__(self) -> None:
        self.stream_ids: dict[int, int] = {}


_selected = _Selected()


class Stream:
    """Stands in for `torch.cuda.Stream`. With a `stream_id` it is a handle to an existing stream, and opens nothing."""

    device_type = _CUDA_DEVICE_TYPE

    def __init__(
        self, device: Any = None, priority: int = 0, *, stream_id: int | None = None, device_index: int = 0, **_: Any
    ) -> None:
        if stream_id is None:
            stream_id, device_index = next(_stream_ids), torch.cuda._get_device_index(device, optional=True)
            runtime.work_on(device_index)
        self.stream_id = self.cuda_stream = stream_id
        self.device_index = device_index
        self.device = torch.device("cuda", device_index)
        self.priority = priority

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and (self.device, self.stream_id) == (other.device, other.stream_id)

    def __hash__(self) -> int:
        return hash((self.device, self.stream_id))

    def __enter__(self) -> "Stream":
        self._selection = torch.cuda.stream(self)
        self._selection.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self._selection.__exit__(*exception)

    def query(self) -> bool:
        runtime.context(self.device_index)
        return True

    def is_capturing(self) -> bool:
        """Opens a context. From torch 2.13 most optimisers ask this at every step, even for parameters on the CPU."""
        runtime.context(self.device_index)
        return False

    def synchronize(self) -> None:
        runtime.context(self.device_index)

    def record_event(self, event: "Event | None" = None) -> "Event":
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event: "Event") -> None:
        event.wait(self)

    def wait_stream(self, stream: "Stream") -> None:
        self.wait_event(stream.record_event())


class Event:
    """Stands in for `torch.cuda.Event`. It happens at the moment when it is recorded."""

    def __init__(self, enable_timing: bool = False, *flags: bool, **named_flags: bool) -> None:
        self.device: Any = None
        self._recorded_at: float | None = None

    def record(self, stream: Stream | None = None) -> None:
        self.device = (stream or torch.cuda.current_stream()).device
        runtime.context(self.device.index)
        self._recorded_at = time.perf_counter()

    def query(self) -> bool:
        return True

    def wait(self, stream: Stream | None = None) -> None:
        """The event has always happened already."""

    def synchronize(self) -> None:
        """The event has always happened already."""

    def elapsed_time(self, end_event: "Event") -> float:
        if self._recorded_at is None or end_event._recorded_at is None:
            raise ValueError("Both events must be recorded before calculating elapsed time.")
        return (end_event._recorded_at - self._recorded_at) * 1000


def install() -> None:
    torch.cuda.Stream = torch.cuda.streams.Stream = Stream
    torch.cuda.Event = torch.cuda.streams.Event = Event
    torch._C._cuda_getCurrentStream = lambda ordinal: _describe(ordinal, _selected.stream_ids.get(ordinal, 0))
    torch._C._cuda_getDefaultStream = lambda ordinal: _describe(ordinal, 0)
    torch._C._cuda_setStream = _select
    torch._C._accelerator_getStream = torch.cuda.current_stream
    torch._C._accelerator_setStream = torch.cuda.set_stream
    wrap_constructor(torch, "Stream", _any_stream)
    wrap_constructor(torch, "Event", _any_event)


def _describe(ordinal: int, stream_id: int) -> tuple[int, int, int]:
    """Returns a stream as torch's native functions do: its id, its device's ordinal and the type of device."""
    runtime.device(ordinal)
    runtime.start_streams()
    return stream_id, ordinal, _CUDA_DEVICE_TYPE


def _select(stream_id: int, device_index: int, device_type: int) -> None:
    runtime.exchange_device(device_index)
    _selected.stream_ids[device_index] = stream_id


def _means_cuda(device: Any) -> bool:
    return device is None or torch.device(device).type == "cuda"


def _any_stream(original: Any, device: Any = None, **options: Any) -> Any:
    return (Stream if _means_cuda(device) else original)(device, **options)


def _any_event(original: Any, device: Any = None, **options: Any) -> Any:
    return Event(**options) if _means_cuda(device) else original(device, **options)
