"""Indexes a journal's events by kind, for all the other modules of the assembly.

It also puts the events into the evidence's terms. Times become seconds since the run began, and processes, assignments
and devices get the ids that name their host (see `observe/ids.py`).
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar, overload

from placement_checks.evidence.model import Device, DeviceId, Gap
from placement_checks.gpu.host import Host
from placement_checks.gpu.inventory import Inventory, bare_uuid
from placement_checks.observe import builders
from placement_checks.observe.assemble import rules
from placement_checks.observe.assemble.repeats import with_repeats_resolved
from placement_checks.observe.assemble.serials import Serials
from placement_checks.observe.ids import host_of
from placement_checks.observe.journal.events import (
    Changed,
    Gone,
    HostAdded,
    HostLost,
    JournalEvent,
    ProcessEvent,
    RowListed,
    SamplerStopped,
    SelfReading,
    Sighted,
    Started,
    Utilised,
)
from placement_checks.observe.journal.journal import DRIVER
from placement_checks.observe.journal.work_events import Assigned, GroupAsked
from placement_checks.observe.traces import Traces

A = TypeVar("A", bound=JournalEvent)
B = TypeVar("B", bound=JournalEvent)

_NOWHERE = Host("driver", Inventory("", (), (), ()), ())
"""Stands for any host that the journal does not describe, as in a run that ended before it had one."""


class JournalIndex:
    """The events of one run up to the time `ended`, and the few facts about them that most of the assembly needs.

    It is complete once it is made. `events` is read several times, and is first made a list if it is an iterator.
    `keep_waiting` is as for `with_repeats_resolved`.
    """

    def __init__(
        self, events: Iterable[JournalEvent], began: float, ended: float, *, keep_waiting: bool = False
    ) -> None:
        source = list(events) if isinstance(events, Iterator) else events
        serials = Serials()
        passes = itertools.chain([serials.following(source)], itertools.repeat(source))  # only the first counts lines

        def read() -> Iterator[JournalEvent]:
            return (event for event in next(passes) if event.at <= ended)  # the teardown is not part of the run

        self.traces: Traces[tuple[str | None, str, str | None]] = Traces()
        """The `Utilised` events, in the journal's own terms. A day can have very many, so they are folded at once."""
        events = []
        for event in with_repeats_resolved(read, keep_waiting=keep_waiting):
            if isinstance(event, Utilised):
                self.traces.change((event.host, event.device, event.process), event.at, event.level)
            else:
                events.append(event)
        self.missing_lines = serials.missing_before(ended)
        self.end = round(ended - began, 6)
        """When observation ended."""
        self._began = began
        self.hosts: dict[str, Host] = {}
        """The run's hosts, by name."""
        self._host_by_tag: dict[str | None, Host] = {}
        self.devices: dict[DeviceId, Device] = {}
        self._device_ids: dict[tuple[str, str], DeviceId] = {}
        """By kernel and bare UUID, so that a card which two containers share is one device."""
        for event in events:
            if isinstance(event, HostAdded):
                self._add_host(Host.from_json(event.described), event.tags)
        self.has_unknown_host = False
        """Whether a process, or a row of NVML's, is on a host that the journal does not describe."""
        self._by_kind: dict[type[JournalEvent], list[tuple[int, JournalEvent]]] = defaultdict(list)
        self.readings: dict[str, list[SelfReading]] = defaultdict(list)
        """What each process with the probe saw of itself as it started, began work or changed, in order."""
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
        """The GPUs in each bundle, by placement group and index."""
        self.lost = {event.host: event for event in self.of(HostLost)}
        """The hosts of a cluster from which nothing more came, by name."""
        self.watched_to_the_end = {event.host for event in self.of(SamplerStopped)} - self.lost.keys()
        """The names of the hosts whose sampler lasted until it was told to stop."""

    @overload
    def of(self, kind: type[A], other: type[B], /) -> list[A | B]: ...
    @overload
    def of(self, *kinds: type[A]) -> list[A]: ...
    def of(self, *kinds: type[JournalEvent]) -> list[Any]:
        """The events of these classes and their subclasses, in the order in which they were written."""
        matching = (entry for kind, entries in self._by_kind.items() if issubclass(kind, kinds) for entry in entries)
        return [event for _, event in sorted(matching)]

    def processes_with(self, *kinds: type[ProcessEvent]) -> set[str]:
        """The processes that have an event of one of these classes."""
        return set(self.last_times(*kinds))

    def last_times(self, *kinds: type[ProcessEvent]) -> dict[str, float]:
        """By process, the time of its last event of these classes."""
        return {event.process: event.at for event in self.of(*kinds)}

    def unrecorded(self, reason: str, process: str | None = None) -> Gap:
        """The gap for something that is missing from the journal, which may be about any time and any device."""
        return Gap(device=None, start=0, end=self.end, reason=reason, kind="unrecorded", process=process)

    def host(self, event: JournalEvent) -> Host:
        return self.hosts.get(event.host or "", _NOWHERE)

    def host_with_tag(self, tag: str | None) -> Host:
        """The host that a line of the journal means by its `host`."""
        return self._host_by_tag.get(tag, _NOWHERE)

    def is_gone(self, process: str) -> bool:
        return process in self._gone

    def found_gone(self, process: str) -> float:
        """When the sampler first missed the process, or infinity. It ended between `last_alive` and then."""
        return self._gone[process].at if process in self._gone else math.inf

    def last_alive(self, process: str) -> float:
        """The last moment at which the process is known to have lived."""
        if process not in self._gone:
            return self.end
        return max([self._gone[process].last_seen, *(event.at for event in self.readings.get(process, [])[-1:])])

    def device(self, host: Host, uuid: str) -> DeviceId:
        """The device with this UUID, as NVML spells it."""
        return self.device_from_cuda(host, bare_uuid(uuid))

    def device_from_cuda(self, host: Host, uuid: str) -> DeviceId:
        """The device with this UUID, as libcuda spells it: without `GPU-` or `MIG-`."""
        return self._device_ids.get((host.kernel or host.name, uuid)) or f"{host.name}/GPU-{uuid}"

    def named_by(self, host: Host, mask: str | None, order: str | None) -> tuple[DeviceId, ...]:
        """The devices that a process sees under this `CUDA_VISIBLE_DEVICES` and `CUDA_DEVICE_ORDER`."""
        return tuple(self.device(host, uuid) for uuid in host.inventory.visible(mask, order))

    def _add_host(self, host: Host, tags: Iterable[str | None]) -> None:
        self.hosts[host.name] = host
        self._host_by_tag |= dict.fromkeys(tags, host)
        for card in host.inventory.cards:
            device = self._device_ids.setdefault(
                (host.kernel or host.name, bare_uuid(card.uuid)), f"{host.name}/{card.uuid}"
            )
            if device not in self.devices or (card.uuid in host.offered and not self.devices[device].offered):
                self.devices[device] = builders.device(
                    host_of(device), card, host.inventory, host.order, offered=card.uuid in host.offered
                )

    def _translated(self, written: JournalEvent) -> JournalEvent:
        """A copy of the event in the evidence's terms."""
        if type(written) not in rules.KNOWN:
            written = rules.failure_for_unknown(written)
        host = self.host_with_tag(written.host)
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
