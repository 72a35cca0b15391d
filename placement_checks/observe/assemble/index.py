"""A journal's events, indexed, and in the evidence's terms: times since the start, and ids that name their host."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar, overload

from placement_checks.evidence.model import Device, DeviceId
from placement_checks.gpu.host import Host
from placement_checks.gpu.inventory import Inventory, bare_uuid
from placement_checks.observe import builders
from placement_checks.observe.assemble import rules
from placement_checks.observe.assemble.repeats import with_repeats_resolved
from placement_checks.observe.assemble.serials import Serials
from placement_checks.observe.journal.events import (
    Changed,
    Gone,
    HostAdded,
    HostLost,
    JournalEvent,
    RowListed,
    SamplerStopped,
    SelfReading,
    Sighted,
    Started,
)
from placement_checks.observe.journal.journal import DRIVER
from placement_checks.observe.journal.work_events import Assigned, GroupAsked

A = TypeVar("A", bound=JournalEvent)
B = TypeVar("B", bound=JournalEvent)

_NOWHERE = Host("driver", Inventory("", (), (), ()), ())
"""For a run that ended before it had any host."""


class Log:
    def __init__(
        self, events: Iterable[JournalEvent], began: float, ended: float, *, keep_waiting: bool = False
    ) -> None:
        """`events` is read several times."""
        source = list(events) if isinstance(events, Iterator) else events
        serials = Serials()
        readings = itertools.chain([serials.following(source)], itertools.repeat(source))

        def read() -> Iterator[JournalEvent]:
            return (event for event in next(readings) if event.at <= ended)  # the teardown is not part of the run

        events = list(with_repeats_resolved(read, keep_waiting=keep_waiting))
        self.missing_lines = serials.missing_before(ended)
        self.end = round(ended - began, 6)
        self._began = began
        self.hosts: dict[str, Host] = {}
        self._host_by_tag: dict[str | None, Host] = {}
        self.devices: dict[DeviceId, Device] = {}
        self._ids: dict[tuple[str, str], DeviceId] = {}
        for event in events:
            if isinstance(event, HostAdded):
                self._add(Host.from_json(event.described), event.tags)
        self.has_unknown_host = False
        """A process or a row is on a host that the journal does not describe."""
        self._by_kind: dict[type[JournalEvent], list[tuple[int, JournalEvent]]] = defaultdict(list)
        self.readings: dict[str, list[SelfReading]] = defaultdict(list)
        """By process, in order."""
        for position, event in enumerate(map(self._translated, events)):
            self._by_kind[type(event)].append((position, event))
            if isinstance(event, Started | Assigned | Changed):
                self.readings[event.process].append(event)
        self._gone = {event.process: event for event in self.of(Gone)}
        self.bundle_gpus: dict[tuple[str | None, int], float | None] = {
            (event.group, index): bundle.get("GPU")
            for event in self.of(GroupAsked)
            for index, bundle in enumerate(event.bundles)
        }
        """By placement group and index."""
        self.lost = {event.host: event for event in self.of(HostLost)}
        """By host."""
        self.watched_to_the_end = {event.host for event in self.of(SamplerStopped)} - self.lost.keys()
        """The hosts whose sampler lasted."""

    @overload
    def of(self, kind: type[A], /) -> list[A]: ...
    @overload
    def of(self, kind: type[A], other: type[B], /) -> list[A | B]: ...
    @overload
    def of(self, *kinds: type[JournalEvent]) -> list[JournalEvent]: ...
    def of(self, *kinds: type[JournalEvent]) -> list[Any]:
        """The events of these classes and their subclasses, in the order in which they were written."""
        found = (entry for kind, entries in self._by_kind.items() if issubclass(kind, kinds) for entry in entries)
        return [event for _, event in sorted(found)]

    def host(self, event: JournalEvent) -> Host:
        return self.hosts.get(event.host or "", _NOWHERE)

    def is_gone(self, process: str) -> bool:
        return process in self._gone

    def found_gone(self, process: str) -> float | None:
        """When the sampler first missed the process. It ended between `last_alive` and then."""
        return self._gone[process].at if process in self._gone else None

    def last_alive(self, process: str) -> float:
        """The last moment at which the process is known to have lived."""
        if process not in self._gone:
            return self.end
        return max([self._gone[process].last_seen, *(event.at for event in self.readings.get(process, [])[-1:])])

    def device(self, host: Host, uuid: str) -> DeviceId:
        return self.device_from_cuda(host, bare_uuid(uuid))

    def device_from_cuda(self, host: Host, uuid: str) -> DeviceId:
        return self._ids.get((host.kernel or host.name, uuid)) or f"{host.name}/GPU-{uuid}"

    def named_by(self, host: Host, mask: str | None, order: str | None) -> tuple[DeviceId, ...]:
        return tuple(self.device(host, uuid) for uuid in host.inventory.visible(mask, order))

    def _add(self, host: Host, tags: Iterable[str | None]) -> None:
        self.hosts[host.name] = host
        self._host_by_tag |= dict.fromkeys(tags, host)
        for card in host.inventory.cards:
            device = self._ids.setdefault((host.kernel or host.name, bare_uuid(card.uuid)), f"{host.name}/{card.uuid}")
            if device not in self.devices or (card.uuid in host.offered and not self.devices[device].offered):
                self.devices[device] = builders.device(
                    host_of(device), card, host.inventory, host.order, offered=card.uuid in host.offered
                )

    def _translated(self, written: JournalEvent) -> JournalEvent:
        if type(written) not in rules.KNOWN:
            written = rules.refusal(written)
        host = self._host_by_tag.get(written.host, _NOWHERE)
        if host is _NOWHERE and isinstance(written, Started | Assigned | RowListed):
            self.has_unknown_host = True
        event = written.retimed(lambda at: round(at - self._began, 6))
        event.host, fields = host.name, vars(event)
        for name in ("process", "id", "by", "worker"):
            if fields.get(name) not in (None, DRIVER):
                fields[name] = f"{host.name}/{fields[name]}"
        if isinstance(event, Sighted):
            event.ancestors = [f"{host.name}/{ancestor}" for ancestor in event.ancestors]
        if "device" in fields:
            fields["device"] = self.device(host, fields["device"])
        return event


def pid_of(process: str) -> int:
    """From a process's id in the evidence, `host/PID/start time`."""
    return int(process.rsplit("/", 2)[1])


def host_of(device_or_process: str) -> str:
    return device_or_process.partition("/")[0]
