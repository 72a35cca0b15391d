"""Makes the gaps, which are the spans of time in which the use of a device was not observed.

One that could hide a fault keeps a run from passing.

These are the gaps that come of the observers: a sampler that failed, stalled or never ran, a probe that could not
write, and a process that neither could observe. `sudden_ends`, `silent_losses`, `ray_end` and `work` make the others.
"""

import bisect
from collections import defaultdict
from collections.abc import Iterator, Sequence

from placement_checks.attribution.spans import Span, merged
from placement_checks.attribution.tolerances import SIGHT_SKEW
from placement_checks.evidence.model import Assignment, DeviceId, Gap, ProcessId
from placement_checks.gpu.host import Host
from placement_checks.observe.assemble.contexts import MatchedContexts
from placement_checks.observe.assemble.index import JournalIndex
from placement_checks.observe.ids import host_of, pid_of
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
from placement_checks.observe.journal.run_events import NEW_SAMPLER_TIMEOUT, NodeFound, NodeMissed

_SAMPLER_EVENTS = (SamplerStarted, RowListed, RowGone, Gone, Readable, Stalled)


def gaps_of(journal: JournalIndex, matched: MatchedContexts, assignments: Sequence[Assignment]) -> Iterator[Gap]:
    yield from _failed_queries(journal)
    yield from _lost_hosts(journal, assignments)
    yield from _nodes_without_a_sampler(journal)
    for host in journal.hosts.values():
        for start, end, reason in _unsampled_spans(journal, host):
            for device in _devices_of(journal, host):
                yield Gap(device=device, start=start, end=end, reason=reason)
    for event in journal.of(SamplerStarted):
        host = journal.host(event)
        for uuid in sorted(set(host.offered) - set(event.devices)):
            yield Gap(
                device=journal.device(host, uuid), start=0, end=journal.end, reason="NVML could not open the device"
            )
    for message, process in {event.message: event.process for event in journal.of(RecordingFailure)}.items():
        yield journal.unrecorded(message, process)
    for query in journal.of(Unmodelled):  # a library asks once, and does without a GPU from then on
        start, end = max(0, query.since), max(query.at, journal.last_alive(query.process))
        for device in _devices_of(journal, journal.host(query)):
            yield Gap(
                device=device, start=start, end=end, reason=query.reason, kind="unmodelled", process=query.process
            )
    yield from _unprobed(journal, matched)
    yield from _unexplained_rows(journal, matched)


def _devices_of(journal: JournalIndex, host: Host) -> list[DeviceId | None]:
    """What a gap over a whole host names: its devices or, if it is the run's only host, None for all."""
    return [None] if len(journal.hosts) == 1 else [journal.device(host, uuid) for uuid in host.offered]


def _failed_queries(journal: JournalIndex) -> Iterator[Gap]:
    unreadable = {}
    for event in journal.of(Unreadable, Readable):
        if isinstance(event, Unreadable):
            unreadable[event.device] = event
        elif event.device in unreadable:
            began = unreadable.pop(event.device)
            yield Gap(device=event.device, start=began.at, end=event.at, reason=began.reason)
    for device, began in unreadable.items():
        yield Gap(device=device, start=began.at, end=journal.end, reason=began.reason)


def _lost_hosts(journal: JournalIndex, assignments: Sequence[Assignment]) -> Iterator[Gap]:
    for event in journal.lost.values():
        host = journal.host(event)
        start, reason = event.since, f"{host.name} was lost, as {event.reason}"
        if not event.has_left:  # any work may have run there since
            yield Gap(device=None, start=start, end=journal.end, reason=reason, kind="unrecorded")
            continue
        was_busy = any(
            work.kind != "driver" and work.end >= start and host_of(work.process) == host.name for work in assignments
        )
        for device in _devices_of(journal, host):
            if was_busy:
                yield Gap(device=device, start=start, end=event.at, reason=f"{reason} with work of the run on it")
            else:
                yield Gap(device=device, start=start, end=journal.end, reason=reason, kind="vacated")


def _nodes_without_a_sampler(journal: JournalIndex) -> Iterator[Gap]:
    """The gaps for nodes that got no sampler, or got one late. Any work of the run may have been there."""
    observed = {event.node: event.at for event in journal.of(HostAdded)}
    missed = {event.node: event for event in journal.of(NodeMissed)}
    stopped = min((event.at for event in journal.of(Stop)), default=journal.end)
    launched = min((event.at for event in journal.of(RayStarted)), default=0)
    for new in journal.of(NodeFound):
        miss = missed.get(new.node)
        if new.node in observed:
            if observed[new.node] > max(new.at, launched) + NEW_SAMPLER_TIMEOUT:
                reason = f"the node {new.name} had no sampler for longer than its workers wait for one"
                yield Gap(device=None, start=new.at, end=observed[new.node], reason=reason, kind="unrecorded")
        elif new.at < stopped and not (miss and miss.is_harmless):
            reason = f"the node {new.name} had no sampler, as {miss.reason if miss else 'none had started there yet'}"
            yield Gap(device=None, start=new.at, end=journal.end, reason=reason, kind="unrecorded")
    if journal.has_unknown_host:
        yield journal.unrecorded("a process of the run was on a host that had no sampler")


def _unsampled_spans(journal: JournalIndex, host: Host) -> Iterator[tuple[float, float, str]]:
    """The start, the end and the reason of each time in which the host's sampler did not sample."""
    for event in journal.of(Stalled):
        if event.host == host.name:
            yield event.since, event.at, f"NVML was not read for {event.at - event.since:.0f} s"
    if host.name not in journal.watched_to_the_end and host.name not in journal.lost:
        last_event = max((event.at for event in journal.of(*_SAMPLER_EVENTS) if event.host == host.name), default=0)
        yield last_event, journal.end, "the NVML sampler died or hung"


def _unprobed(journal: JournalIndex, matched: MatchedContexts) -> Iterator[Gap]:
    """The gaps for descendants without a probe, on hosts where NVML could not show their use either."""
    # A simulated driver comes into a process together with the probe.
    blind_hosts = matched.unmatched_hosts | {
        event.described["name"] for event in journal.of(HostAdded) if event.simulated
    }
    listed = {context.process for context in matched.contexts}
    started = journal.last_times(Started)
    ended = journal.last_times(Gone)
    reported: set[ProcessId] = set()
    for event in journal.of(Unprobed):
        process, host = event.process, journal.host(event)
        is_listed = process in listed and process not in started and host.name not in matched.unmatched_hosts
        got_probe_later = started.get(process or "", 0) > event.at
        if host.name not in blind_hosts or is_listed or got_probe_later or process in reported:
            continue
        if process:
            reported.add(process)
        start, end = event.since, max(event.at, ended.get(process, journal.end) if process else 0)
        who = f"{event.name} (PID {pid_of(process)})" if process else event.name
        reason = f"{who} ran without the probe, and NVML could not speak for it"
        for device in _devices_of(journal, host):
            yield Gap(device=device, start=start, end=end, reason=reason, kind="unobserved", process=process)
        reason = f"a row of NVML's may also stand for {who}, which ran without the probe"
        for row in matched.stand_ins:
            first, last = max(start, row.start), min(end, row.end)
            if host_of(row.process) == host.name and first <= last:
                yield Gap(device=row.device, start=first, end=last, reason=reason, kind="shared_row", process=process)


def _unexplained_rows(journal: JournalIndex, matched: MatchedContexts) -> Iterator[Gap]:
    """The gaps in which a row that stands for some process was there, and no process of the run claims a context."""
    if not matched.stand_ins:
        return
    claims: dict[DeviceId, list[Span]] = defaultdict(list)
    for context in matched.contexts:
        if context.source == "libcuda":  # it may have been opened at any time since the reading before
            readings = journal.readings[context.process]
            before = bisect.bisect_left(readings, context.start, key=lambda reading: reading.at) - 1
            claims[context.device].append(Span(readings[max(before, 0)].at - SIGHT_SKEW, context.end + SIGHT_SKEW))
    claimed_on = {device: merged(spans) for device, spans in claims.items()}
    reason = "a row of NVML's was there without the process that it was taken for, and may stand for several"
    named = {context.process for context in matched.contexts}
    for row in matched.stand_ins:
        # The gap runs from the row's first moment outside any claim to its last.
        claimed = claimed_on.get(row.device, [])
        position = bisect.bisect_right(claimed, row.start, key=lambda span: span.start)
        start = max(row.start, claimed[position - 1].end) if position else row.start
        if start < row.end and row.process not in named:
            last = bisect.bisect_right(claimed, row.end, key=lambda span: span.start) - 1
            end = claimed[last].start if last >= position and claimed[last].end >= row.end else row.end
            yield Gap(device=row.device, start=start, end=end, reason=reason, kind="shared_row")
