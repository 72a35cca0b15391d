"""Translates what processes saw of themselves into the evidence's terms, for the modules on contexts and processes.

A reading names GPUs in three ways: by a mask, by libcuda's UUIDs, and by torch's ordinals. A `View` has devices for all
of them.
"""

import bisect
from collections import defaultdict
from dataclasses import dataclass

from placement_checks.evidence.model import DeviceId, ProcessId
from placement_checks.observe.assemble.index import JournalIndex
from placement_checks.observe.journal.events import Allocated, SelfReading
from placement_checks.observe.journal.work_events import Assigned, HolderActor, Submitted


@dataclass(frozen=True, slots=True)
class View:
    """A `SelfReading` in the evidence's terms."""

    at: float
    mask: str | None
    order: str | None
    visible: tuple[DeviceId, ...]
    """What the mask names."""
    fixed: tuple[DeviceId, ...] | None
    """The devices that libcuda fixed as it started. None if it has not started, or cannot be read."""
    reachable: tuple[DeviceId, ...]
    """The device behind each ordinal: `fixed` where that is known, and else `visible`."""
    contexts: tuple[DeviceId, ...]
    used: tuple[DeviceId, ...]
    """The devices on which the process counts its context as used, and not as merely opened."""
    held: dict[DeviceId, int]
    """The bytes that torch's allocator holds on each device."""
    peak: dict[DeviceId, int]
    """The most that it has held."""


def view_of(journal: JournalIndex, reading: SelfReading) -> View:
    host = journal.host(reading)
    visible = journal.named_by(host, reading.mask, reading.order)
    fixed = None if reading.fixed is None else tuple(journal.device_from_cuda(host, uuid) for uuid in reading.fixed)
    reachable = visible if fixed is None else fixed
    return View(
        at=reading.at,
        mask=reading.mask,
        order=reading.order,
        visible=visible,
        fixed=fixed,
        reachable=reachable,
        contexts=tuple(journal.device_from_cuda(host, uuid) for uuid in reading.contexts),
        used=tuple(journal.device_from_cuda(host, uuid) for uuid in reading.used or ()),
        held=dict(zip(reachable, reading.held, strict=False)),
        peak=dict(zip(reachable, reading.peak, strict=False)),
    )


def views_of(journal: JournalIndex, process: ProcessId) -> list[View]:
    return [view_of(journal, reading) for reading in journal.readings.get(process, ())]


def allocations_of(journal: JournalIndex) -> dict[tuple[ProcessId, DeviceId], list[float]]:
    """By process and device, the moments by which torch's allocator had served new requests, in order."""
    moments: dict[tuple[ProcessId, DeviceId], list[float]] = defaultdict(list)
    events = journal.of(Allocated)
    handovers = _handovers(journal) if events else {}
    for event in events:
        # An allocation that was noticed only after the next trial got the process would be taken for that trial's.
        times = handovers.get(event.process, [])
        if bisect.bisect_right(times, event.since) == bisect.bisect_right(times, event.at):
            for ordinal, device in enumerate(view_of(journal, event).reachable):
                if ordinal in event.ordinals:
                    moments[event.process, device].append(event.at)
    return moments


def _handovers(journal: JournalIndex) -> dict[ProcessId, list[float]]:
    """When Tune gave each process to another trial."""
    holders: dict[str, str] = {}
    times: dict[str, list[float]] = defaultdict(list)
    for event in journal.of(Submitted, HolderActor):
        if event.holder:
            if holders.get(event.work, event.holder) != event.holder:
                times[event.work].append(event.at)
            holders[event.work] = event.holder
    return {event.process: times[event.work] for event in journal.of(Assigned) if event.work in times}
