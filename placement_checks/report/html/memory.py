"""Each holder's peak on each device, against its share of the card."""

import math
from typing import NamedTuple

from placement_checks.checks.intervals import peak, within
from placement_checks.checks.memory import peak_memory  # the very figure that the checks judge
from placement_checks.checks.record import WHOLE, Record, Tenure, share
from placement_checks.evidence.model import DeviceId


class Gauge(NamedTuple):
    """None stands for a figure that the record lacks."""

    holder: str
    device: str
    peak: int | None
    share: float | None
    card: int | None

    @property
    def allowed(self) -> float | None:
        return self.share * self.card if self.share is not None and self.card else None

    @property
    def is_over(self) -> bool:
        return self.peak is not None and self.allowed is not None and self.peak > self.allowed

    @property
    def fullness(self) -> float:
        return self.peak / self.allowed if self.peak and self.allowed else math.inf


def gauges(record: Record) -> list[Gauge]:
    """The fullest first. Those that cannot be measured come before all that are within their share."""
    found = (_gauge(record, tenure, device) for tenure in record.tenures for device in sorted(tenure.used))
    return sorted(found, key=lambda gauge: (not gauge.is_over, -gauge.fullness))


def _gauge(record: Record, tenure: Tenure, device: DeviceId) -> Gauge:
    own = (stint for stint in tenure.workers if device in stint.work.assigned)
    units = peak((*within(stint.start, stint.end, stint), share(stint.work)) for stint in own)
    is_known = not any(stint.work.id in record.unresolved for stint in tenure.stints)
    card = (record.devices[device].memory or None) if device in record.devices else None
    most = peak_memory(record, tenure, [device])
    most = min(most, card or most)
    return Gauge(tenure.holder.name, record.label(device), most or None, units / WHOLE if is_known else None, card)
