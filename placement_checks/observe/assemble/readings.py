"""What processes saw of themselves, with devices in place of masks, UUIDs and ordinals."""

from dataclasses import dataclass

from placement_checks.evidence.model import DeviceId, ProcessId
from placement_checks.observe.assemble.log import Log
from placement_checks.observe.events import SelfReading


@dataclass(frozen=True, slots=True)
class View:
    """A `SelfReading` in the evidence's terms."""

    at: float
    mask: str | None
    order: str | None
    visible: tuple[DeviceId, ...]
    fixed: tuple[DeviceId, ...] | None
    contexts: tuple[DeviceId, ...]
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
        held=dict(zip(ordinals, reading.held, strict=False)),
        peak=dict(zip(ordinals, reading.peak, strict=False)),
    )


def views_of(log: Log, process: ProcessId) -> list[View]:
    return [view_of(log, reading) for reading in log.readings.get(process, ())]
