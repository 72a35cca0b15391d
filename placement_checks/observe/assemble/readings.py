"""What processes saw of themselves, with devices in place of masks, UUIDs and ordinals."""

import bisect
from collections import defaultdict
from dataclasses import dataclass

from placement_checks.evidence.model import DeviceId, ProcessId
from placement_checks.observe.assemble.log import Log
from placement_checks.observe.journal.events import Allocated, SelfReading
from placement_checks.observe.journal.work_events import Assigned, HolderActor, Submitted


@dataclass(frozen=True, slots=True)
class View:
    """A `SelfReading` in the evidence's terms."""

    at: float
    mask: str | None
    order: str | None
    visible: tuple[DeviceId, ...]
    fixed: tuple[DeviceId, ...] | None
    contexts: tuple[DeviceId, ...]
    used: tuple[DeviceId, ...]
    held: dict[DeviceId, int]
    peak: dict[DeviceId, int]


def view_of(log: Log, reading: SelfReading) -> View:
    host = log.host(reading)
    visible = log.named_by(host, reading.mask, reading.order)
    fixed = None if reading.fixed is None else tuple(log.device_from_cuda(host, uuid) for uuid in reading.fixed)
    ordinals = visible if fixed is None else fixed
    return View(
        at=reading.at,
        mask=reading.mask,
        order=reading.order,
        visible=visible,
        fixed=fixed,
        contexts=tuple(log.device_from_cuda(host, uuid) for uuid in reading.contexts),
        used=tuple(log.device_from_cuda(host, uuid) for uuid in reading.used or ()),
        held=dict(zip(ordinals, reading.held, strict=False)),
        peak=dict(zip(ordinals, reading.peak, strict=False)),
    )


def views_of(log: Log, process: ProcessId) -> list[View]:
    return [view_of(log, reading) for reading in log.readings.get(process, ())]


def allocations_of(log: Log) -> dict[tuple[ProcessId, DeviceId], list[float]]:
    """By process and device, the moments by which torch's allocator had served new requests, in order."""
    moments: dict[tuple[ProcessId, DeviceId], list[float]] = defaultdict(list)
    events = log.of(Allocated)
    handovers = _handovers(log) if events else {}
    for event in events:
        # One that is only noticed once the next trial has the process would be taken for that trial's.
        times = handovers.get(event.process, [])
        if bisect.bisect_right(times, event.since) == bisect.bisect_right(times, event.at):
            view = view_of(log, event)
            for ordinal, device in enumerate(view.visible if view.fixed is None else view.fixed):
                if ordinal in event.ordinals:
                    moments[event.process, device].append(event.at)
    return moments


def _handovers(log: Log) -> dict[ProcessId, list[float]]:
    """When Tune gave each process to another trial."""
    holders: dict[str, str] = {}
    times: dict[str, list[float]] = defaultdict(list)
    for event in log.of(Submitted, HolderActor):
        if event.holder:
            if holders.get(event.work, event.holder) != event.holder:
                times[event.work].append(event.at)
            holders[event.work] = event.holder
    return {event.process: times[event.work] for event in log.of(Assigned) if event.work in times}
