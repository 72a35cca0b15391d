"""A journal's events, indexed, and in the evidence's terms: times since the start, and ids that name their host."""

from collections import defaultdict
from collections.abc import Iterable

from placement_checks.evidence.model import Device, DeviceId
from placement_checks.observe.assemble.repeats import with_repeats_resolved
from placement_checks.observe.host import Host
from placement_checks.observe.inventory import Inventory, bare_uuid
from placement_checks.observe.journal import DRIVER, Event

_READINGS = ("process", "assigned", "reading")
_NOWHERE = Host("driver", Inventory("", (), (), ()), ())
"""For a run that ended before it had any host."""


class Log:
    def __init__(self, events: Iterable[Event], began: float, ended: float) -> None:
        events = [event for event in events if event["at"] <= ended]  # the teardown is not part of the run
        self.end = round(ended - began, 6)
        self._began = began
        self.hosts: dict[str, Host] = {}
        self._host_by_tag: dict[str | None, Host] = {}
        self.devices: dict[DeviceId, Device] = {}
        self._ids: dict[tuple[str, str], DeviceId] = {}
        for event in events:
            if event["event"] == "host":
                self._add(Host.from_json(event["described"]), event["tags"])
        self._by_kind: dict[str, list[tuple[int, Event]]] = defaultdict(list)
        self.readings: dict[str, list[Event]] = defaultdict(list)
        """By process, in order."""
        for position, event in enumerate(map(self._translated, with_repeats_resolved(events))):
            self._by_kind[event["event"]].append((position, event))
            if event["event"] in _READINGS:
                self.readings[event["process"]].append(event)
        self._gone = {event["process"]: event["last_seen"] for event in self.of("gone")}
        self.watched_to_the_end = {event["host"] for event in self.of("sampler_stopped")}
        """The hosts whose sampler lasted."""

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

    def device(self, host: Host, uuid: str) -> DeviceId:
        return self._device_from_cuda(host, bare_uuid(uuid))

    def _device_from_cuda(self, host: Host, uuid: str) -> DeviceId:
        return self._ids.get((host.kernel or host.name, uuid)) or f"{host.name}/GPU-{uuid}"

    def _add(self, host: Host, tags: Iterable[str | None]) -> None:
        self.hosts[host.name] = host
        self._host_by_tag |= dict.fromkeys(tags, host)
        order = host.inventory.cuda_order(host.order)
        for card in host.inventory.cards:
            device = self._ids.setdefault((host.kernel or host.name, bare_uuid(card.uuid)), f"{host.name}/{card.uuid}")
            if device not in self.devices or (card.uuid in host.offered and not self.devices[device].offered):
                self.devices[device] = Device(
                    id=device,
                    host=host_of(device),
                    uuid=card.uuid,
                    name=card.name,
                    memory=card.memory,
                    index=card.index,
                    cuda_index=order.index(card.uuid) if card.uuid in order else None,
                    offered=card.uuid in host.offered,
                )

    def _translated(self, written: Event) -> Event:
        host = self._host_by_tag.get(written["host"], _NOWHERE)
        event = {**written, "host": host.name}
        for name in ("at", "last_seen", "since"):
            if name in event:
                event[name] = round(event[name] - self._began, 6)
        for name in ("process", "id", "by", "worker"):
            if event.get(name) not in (None, DRIVER):
                event[name] = f"{host.name}/{event[name]}"
        if "ancestors" in event:
            event["ancestors"] = [f"{host.name}/{ancestor}" for ancestor in event["ancestors"]]
        if "device" in event:
            event["device"] = self.device(host, event["device"])
        return event | self._devices_in_reading(host, event) if "mask" in event else event

    def _devices_in_reading(self, host: Host, reading: Event) -> Event:
        def named_by(mask: str | None) -> tuple[DeviceId, ...]:
            return tuple(self.device(host, uuid) for uuid in host.inventory.visible(mask, reading["order"]))

        visible = named_by(reading["mask"])
        fixed = reading.get("fixed") and tuple(self._device_from_cuda(host, uuid) for uuid in reading["fixed"])
        ordinals = visible if fixed is None else fixed
        return {
            "visible": visible,
            "fixed": None if fixed is None else tuple(fixed),
            "contexts": tuple(self._device_from_cuda(host, uuid) for uuid in reading.get("contexts", ())),
            "held": dict(zip(ordinals, reading.get("held", ()), strict=False)),
            "peak": dict(zip(ordinals, reading.get("peak", ()), strict=False)),
            "assigned": tuple(dict.fromkeys(d for ray_id in reading.get("ray_ids", ()) for d in named_by(ray_id))),
        }


def host_of(device_or_process: str) -> str:
    return device_or_process.partition("/")[0]
