"""When use was not observed."""

from collections.abc import Iterator

from placement_checks.evidence.model import Gap
from placement_checks.observe.assemble.log import Log
from placement_checks.observe.events import Fault, Gone, Readable, Row, RowGone, SamplerStarted, Stalled, Unreadable
from placement_checks.observe.host import Host

_SAMPLER_EVENTS = (SamplerStarted, Row, RowGone, Gone, Readable, Stalled)


def gaps_of(log: Log) -> Iterator[Gap]:
    yield from _failed_queries(log)
    for fault in log.of(Fault):  # what is missing may be about any time
        yield Gap(device=None, start=0, end=log.end, reason=fault.message, kind="unrecorded", process=fault.process)
    for host in log.hosts.values():
        everything = [None] if len(log.hosts) == 1 else [log.device(host, uuid) for uuid in host.offered]
        for start, end, reason in _silences(log, host):
            yield from (Gap(device=device, start=start, end=end, reason=reason) for device in everything)
    for event in log.of(SamplerStarted):
        host = log.host(event)
        for uuid in sorted(set(host.offered) - set(event.devices)):
            yield Gap(device=log.device(host, uuid), start=0, end=log.end, reason="NVML could not open the device")


def _failed_queries(log: Log) -> Iterator[Gap]:
    unreadable = {}
    for event in log.of(Unreadable, Readable):
        if isinstance(event, Unreadable):
            unreadable[event.device] = event
        elif began := unreadable.pop(event.device, None):
            yield Gap(device=event.device, start=began.at, end=event.at, reason=began.reason)
    for device, began in unreadable.items():
        yield Gap(device=device, start=began.at, end=log.end, reason=began.reason)


def _silences(log: Log, host: Host) -> Iterator[tuple[float, float, str]]:
    for event in log.of(Stalled):
        if event.host == host.name:
            yield event.since, event.at, f"NVML was not read for {event.at - event.since:.0f} s"
    if host.name not in log.watched_to_the_end:
        last_word = max((event.at for event in log.of(*_SAMPLER_EVENTS) if event.host == host.name), default=0)
        yield last_word, log.end, "the NVML sampler died or hung"
