"""When use was not observed, and why."""

import bisect
from collections import defaultdict
from collections.abc import Iterator, Sequence

from placement_checks.attribution.tolerances import SIGHT_SKEW
from placement_checks.evidence.model import Assignment, DeviceId, Gap, ProcessId
from placement_checks.gpu.host import Host
from placement_checks.observe.assemble.contexts import MatchedContexts
from placement_checks.observe.assemble.log import Log, host_of, pid_of
from placement_checks.observe.journal.events import (
    Gone,
    HostAdded,
    RayStarted,
    Readable,
    RecordingFailure,
    RowGone,
    RowListed,
    SamplerStarted,
    Stalled,
    Started,
    Stop,
    Unmodelled,
    Unprobed,
    Unreadable,
)
from placement_checks.observe.journal.run_events import SAMPLER_PATIENCE, NodeFound, NodeMissed

_SAMPLER_EVENTS = (SamplerStarted, RowListed, RowGone, Gone, Readable, Stalled)


def gaps_of(log: Log, use: MatchedContexts, assignments: Sequence[Assignment]) -> Iterator[Gap]:
    yield from _failed_queries(log)
    yield from _lost_hosts(log, assignments)
    yield from _nodes_without_a_sampler(log)
    for host in log.hosts.values():
        for start, end, reason in _silences(log, host):
            yield from (Gap(device=device, start=start, end=end, reason=reason) for device in _all_of(log, host))
    for event in log.of(SamplerStarted):
        host = log.host(event)
        for uuid in sorted(set(host.offered) - set(event.devices)):
            yield Gap(device=log.device(host, uuid), start=0, end=log.end, reason="NVML could not open the device")
    for message, process in {event.message: event.process for event in log.of(RecordingFailure)}.items():
        # What is missing may be about any time.
        yield Gap(device=None, start=0, end=log.end, reason=message, kind="unrecorded", process=process)
    for look in log.of(Unmodelled):  # a library asks once, and does without a GPU from then on
        start, end = max(0, look.since), max(look.at, log.last_alive(look.process))
        for device in _all_of(log, log.host(look)):
            yield Gap(device=device, start=start, end=end, reason=look.reason, kind="unmodelled", process=look.process)
    yield from _unprobed(log, use)
    yield from _unexplained_rows(log, use)


def _all_of(log: Log, host: Host) -> list[DeviceId | None]:
    return [None] if len(log.hosts) == 1 else [log.device(host, uuid) for uuid in host.offered]


def _failed_queries(log: Log) -> Iterator[Gap]:
    unreadable = {}
    for event in log.of(Unreadable, Readable):
        if isinstance(event, Unreadable):
            unreadable[event.device] = event
        elif began := unreadable.pop(event.device, None):
            yield Gap(device=event.device, start=began.at, end=event.at, reason=began.reason)
    for device, began in unreadable.items():
        yield Gap(device=device, start=began.at, end=log.end, reason=began.reason)


def _lost_hosts(log: Log, assignments: Sequence[Assignment]) -> Iterator[Gap]:
    for event in log.lost.values():
        host = log.host(event)
        start, reason = event.since, f"{host.name} was lost, as {event.reason}"
        if not event.has_left:  # any work may have run there since
            yield Gap(device=None, start=start, end=log.end, reason=reason, kind="unrecorded")
            continue
        was_busy = any(
            it.kind != "driver" and it.end >= start and host_of(it.process) == host.name for it in assignments
        )
        for device in _all_of(log, host):
            if was_busy:
                yield Gap(device=device, start=start, end=event.at, reason=f"{reason} with work of the run on it")
            else:
                yield Gap(device=device, start=start, end=log.end, reason=reason, kind="vacated")


def _nodes_without_a_sampler(log: Log) -> Iterator[Gap]:
    """Any work of the run may have been there, on any card."""
    observed = {event.node: event.at for event in log.of(HostAdded)}
    missed = {event.node: event for event in log.of(NodeMissed)}
    stopped = min((event.at for event in log.of(Stop)), default=log.end)
    launched = min((event.at for event in log.of(RayStarted)), default=0)
    for found in log.of(NodeFound):
        word = missed.get(found.node)
        if found.node in observed:
            if observed[found.node] > max(found.at, launched) + SAMPLER_PATIENCE:
                reason = f"the node {found.name} had no sampler for longer than its workers wait for one"
                yield Gap(device=None, start=found.at, end=observed[found.node], reason=reason, kind="unrecorded")
        elif found.at < stopped and not (word and word.is_harmless):
            reason = f"the node {found.name} had no sampler, as {word.reason if word else 'none had started there yet'}"
            yield Gap(device=None, start=found.at, end=log.end, reason=reason, kind="unrecorded")
    if log.has_unknown_host:
        reason = "a process of the run was on a host that had no sampler"
        yield Gap(device=None, start=0, end=log.end, reason=reason, kind="unrecorded")


def _silences(log: Log, host: Host) -> Iterator[tuple[float, float, str]]:
    for event in log.of(Stalled):
        if event.host == host.name:
            yield event.since, event.at, f"NVML was not read for {event.at - event.since:.0f} s"
    if host.name not in log.watched_to_the_end and host.name not in log.lost:
        last_word = max((event.at for event in log.of(*_SAMPLER_EVENTS) if event.host == host.name), default=0)
        yield last_word, log.end, "the NVML sampler died or hung"


def _unprobed(log: Log, use: MatchedContexts) -> Iterator[Gap]:
    """Descendants without a probe, where NVML could not speak for them."""
    # A simulated driver comes into a process together with the probe.
    blind = use.unmatched_hosts | {event.described["name"] for event in log.of(HostAdded) if event.simulated}
    listed = {context.process for context in use.contexts}
    started = {event.process: event.at for event in log.of(Started)}
    ended = {event.process: event.at for event in log.of(Gone)}
    told: set[ProcessId] = set()
    for event in log.of(Unprobed):
        process, host = event.process, log.host(event)
        is_listed = process in listed and process not in started and host.name not in use.unmatched_hosts
        if host.name not in blind or is_listed or process in told or started.get(process or "", 0) > event.at:
            continue
        told.update(filter(None, [process]))
        start, end = event.since, max(event.at, ended.get(process, log.end) if process else 0)
        who = f"{event.name} (PID {pid_of(process)})" if process else event.name
        reason = f"{who} ran without the probe, and NVML could not speak for it"
        for device in _all_of(log, host):
            yield Gap(device=device, start=start, end=end, reason=reason, kind="unobserved", process=process)
        reason = f"a row of NVML's may also stand for {who}, which ran without the probe"
        for row in use.stand_ins:
            if host_of(row.process) == host.name and (first := max(start, row.start)) <= (last := min(end, row.end)):
                yield Gap(device=row.device, start=first, end=last, reason=reason, kind="shared_row", process=process)


def _unexplained_rows(log: Log, use: MatchedContexts) -> Iterator[Gap]:
    """Where a row that was taken for some process's was there while none of them could have had a context."""
    if not use.stand_ins:
        return
    spans: dict[DeviceId, list[tuple[float, float]]] = defaultdict(list)
    for context in use.contexts:
        if context.source == "libcuda":  # it may have been opened at any time since the reading before
            readings = log.readings[context.process]
            before = bisect.bisect_left(readings, context.start, key=lambda reading: reading.at) - 1
            spans[context.device].append((readings[max(before, 0)].at - SIGHT_SKEW, context.end + SIGHT_SKEW))
    covers = {device: _merged(its_spans) for device, its_spans in spans.items()}
    reason = "a row of NVML's was there without the process that it was taken for, and may stand for several"
    named = {context.process for context in use.contexts}
    for row in use.stand_ins:
        cover = covers.get(row.device, [])
        position = bisect.bisect_right(cover, row.start, key=lambda span: span[0])
        start = max(row.start, cover[position - 1][1]) if position else row.start
        if start < row.end and row.process not in named:
            last = bisect.bisect_right(cover, row.end, key=lambda span: span[0]) - 1
            end = cover[last][0] if last >= position and cover[last][1] >= row.end else row.end
            yield Gap(device=row.device, start=start, end=end, reason=reason, kind="shared_row")


def _merged(spans: list[tuple[float, float]]) -> list[tuple[float, float]]:
    merged: list[tuple[float, float]] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged
