"""A journal's events, indexed, with times counted from the start of the run."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from placement_checks.evidence.model import DeviceId
from placement_checks.observe.inventory import Inventory, bare_uuid
from placement_checks.observe.journal import Event

_TIME_FIELDS = ("at", "last_seen", "since")
READING_EVENTS = ("process", "assigned", "reading")


@dataclass(frozen=True)
class Host:
    name: str
    inventory: Inventory
    offered: tuple[str, ...]
    """The UUIDs of the cards that the scenario was given."""
    order: str | None = None
    """The `CUDA_DEVICE_ORDER` that Ray starts under."""

    def name_of(self, local_name: str) -> str:
        """The id of a device from its UUID, or of a process from its key."""
        return f"{self.name}/{local_name}"

    def visible(self, mask: str | None, order: str | None) -> tuple[DeviceId, ...]:
        return tuple(map(self.name_of, self.inventory.visible(mask, order)))


class Log:
    def __init__(self, events: Iterable[Event], host: Host, began: float, ended: float) -> None:
        self.host = host
        self.end = round(ended - began, 6)
        self._device_of_bare_uuid = {bare_uuid(card.uuid): host.name_of(card.uuid) for card in host.inventory.cards}
        self._by_kind: dict[str, list[tuple[int, Event]]] = defaultdict(list)
        self.readings: dict[str, list[Event]] = defaultdict(list)
        """By process, in order."""
        for position, written in enumerate(events):
            if written["at"] > ended:
                continue  # the teardown is not part of the run
            event = {**written, **{name: round(written[name] - began, 6) for name in _TIME_FIELDS if name in written}}
            if "process" in event:
                event["process"] = host.name_of(event["process"])
            self._by_kind[event["event"]].append((position, event))
            if event["event"] in READING_EVENTS:
                self.readings[event["process"]].append(event)
        self._gone = {event["process"]: event["last_seen"] for event in self.of("gone")}

    def of(self, *kinds: str) -> list[Event]:
        """The events of these kinds, in the order in which they were written."""
        return [event for _, event in sorted(entry for kind in kinds for entry in self._by_kind[kind])]

    def is_gone(self, process: str) -> bool:
        return process in self._gone

    def last_alive(self, process: str) -> float:
        """The last moment at which the process is known to have lived."""
        if process not in self._gone:
            return self.end
        return float(max([self._gone[process], *(event["at"] for event in self.readings.get(process, [])[-1:])]))

    def from_cuda(self, bare_uuids: Sequence[str]) -> tuple[DeviceId, ...]:
        return tuple(self._device_of_bare_uuid.get(uuid) or self.host.name_of(f"GPU-{uuid}") for uuid in bare_uuids)

    def by_device(self, reading: Event, figures: str) -> dict[DeviceId, int]:
        """The allocator's `held` or `peak`, which torch gives by ordinal."""
        if reading.get("fixed") is None:
            devices = self.host.visible(reading["mask"], reading["order"])
        else:
            devices = self.from_cuda(reading["fixed"])
        return dict(zip(devices, reading.get(figures, ()), strict=False))
