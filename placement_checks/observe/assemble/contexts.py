"""Where each process had a context: NVML's rows, and libcuda's word where the rows do not show it."""

import bisect
import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from placement_checks.attribution.tolerances import SIGHT_SKEW
from placement_checks.evidence.model import Context, DeviceId, ProcessId
from placement_checks.observe.assemble.log import Log, host_of, pid_of
from placement_checks.observe.assemble.readings import allocations_of, view_of, views_of
from placement_checks.observe.journal.events import (
    Called,
    MpsServer,
    Readable,
    RowGone,
    RowListed,
    Settled,
    Sighted,
    Unreadable,
)

_MPS_NAME = "nvidia-cuda-mps"

_Place = tuple[ProcessId, DeviceId]


@dataclass(frozen=True)
class MatchedContexts:
    """The contexts of a run, and how far NVML's rows could be tied to processes."""

    contexts: list[Context]
    stand_ins: list[Context]
    """Rows that are not under the PID of the process that they stand for, and so may stand for several."""
    unmatched_hosts: set[str]
    """Where NVML did not list a process under its own PID: in a container, under MPS or under WSL."""


def use_of(log: Log, *, is_ongoing: bool = False) -> MatchedContexts:
    claimed = list(_claimed(log))
    claimed_places = set(map(_place, claimed))
    settled: dict[_Place, list[tuple[float, int | None]]] = defaultdict(list)
    for event in log.of(Settled):
        view = view_of(log, event)
        for device in {*view.contexts, *view.held}:
            settled[event.process, device].append((event.at, view.held.get(device)))
    rows = list(_checked_by_libcuda(log, claimed_places))
    listed_places = set(map(_place, rows))
    unlisted = [context for context in claimed if _place(context) not in listed_places]
    # A brief context may only have fallen between two samples.
    unmatched = {host_of(it.process) for it in unlisted if _place(it) in settled or it.end - it.start > SIGHT_SKEW}
    servers = _mps_servers(log)
    rows = list(_without_false_names(log, rows, claimed_places, unmatched, servers))
    rows, stand_ins = _paired(log, rows, unlisted)
    stand_ins += [row for row in rows if row.process in servers - {event.process for event in log.of(MpsServer)}]
    measured = (_with_overhead(log, it, settled[_place(it)], is_ongoing) for it in rows + unlisted)
    contexts = sorted(_from_first_notice(log, measured), key=lambda it: it.start)
    return MatchedContexts(
        _with_allocations(log, contexts), stand_ins, unmatched | {host_of(row.process) for row in stand_ins}
    )


def _place(context: Context) -> _Place:
    return context.process, context.device


def _rows(log: Log) -> Iterator[Context]:
    open_rows: dict[_Place, list[RowListed]] = {}

    def close(place: _Place, last_seen: float, *, still_open: bool) -> Context:
        changes = open_rows.pop(place)
        return Context(
            process=place[0],
            device=place[1],
            start=changes[0].at,
            end=max(last_seen, changes[-1].at),
            memory=tuple((row.at, row.memory) for row in changes if row.memory is not None),
            still_open=still_open,
            graphics=any(row.graphics for row in changes) and all(row.graphics or row.memory == 0 for row in changes),
        )

    for event in log.of(RowListed, RowGone):
        place = event.process, event.device
        if isinstance(event, RowListed):
            open_rows.setdefault(place, []).append(event)
        elif place in open_rows:
            yield close(place, event.last_seen, still_open=False)
    unreadable = {event.device: isinstance(event, Unreadable) for event in log.of(Unreadable, Readable)}
    for place in list(open_rows):
        was_watched = host_of(place[0]) in log.watched_to_the_end and not unreadable.get(place[1])
        yield close(place, log.end if was_watched else 0, still_open=was_watched)


def _without_echoes(log: Log, rows: list[Context], claimed_places: set[_Place]) -> list[Context]:
    """The samplers of two pods on one machine both list a card's processes. The one that knows most speaks for each."""
    if len({host.kernel or host.name for host in log.hosts.values()}) == len(log.hosts):
        return rows
    of_run = log.readings.keys() | {event.process for event in log.of(Sighted) if event.of_run}
    of_other_jobs = {event.process for event in log.of(Sighted) if event.of_other_job}
    sightings: dict[ProcessId, list[Sighted]] = defaultdict(list)
    for event in log.of(Sighted):
        sightings[event.process].append(event)
    alike: dict[tuple[DeviceId, int], list[Context]] = defaultdict(list)  # by the id that NVML lists
    for row in rows:
        thread = next((it.thread for it in reversed(sightings[row.process]) if it.at <= row.start), None)
        alike[row.device, thread or pid_of(row.process)].append(row)

    def knowledge(row: Context) -> tuple[object, ...]:
        """A nameless row may yet be paired with a worker of its pod, which to any other pod is a stranger."""
        it = row.process
        return _place(row) in claimed_places, it in of_run, it in of_other_jobs, _is_nameless(it), -row.start, it

    def is_echo(row: Context, other: Context) -> bool:
        is_within = other.start - SIGHT_SKEW <= row.start and row.end <= other.end + SIGHT_SKEW
        return is_within and host_of(row.process) != host_of(other.process) and knowledge(other) > knowledge(row)

    return [
        row
        for listed in alike.values()
        for row in listed
        if _place(row) in claimed_places or not any(is_echo(row, other) for other in listed)
    ]


def _claimed(log: Log) -> Iterator[Context]:
    """The contexts that processes found in their own libcuda."""
    for process, readings in log.readings.items():
        if not any(reading.contexts for reading in readings):
            continue
        since: dict[DeviceId, float] = {}
        seen_at = 0.0
        for view in views_of(log, process):
            for device in since.keys() - set(view.contexts):
                yield Context(process=process, device=device, start=since.pop(device), end=seen_at, source="libcuda")
            seen_at = view.at
            since = {device: since.get(device, seen_at) for device in view.contexts}
        still_open = host_of(process) in log.watched_to_the_end and not log.is_gone(process)
        end = log.last_alive(process) if still_open or log.is_gone(process) else seen_at
        for device, start in since.items():
            yield Context(process=process, device=device, start=start, end=end, source="libcuda", still_open=still_open)


def _is_empty(row: Context) -> bool:
    return bool(row.memory) and not any(size for _, size in row.memory)


def _checked_by_libcuda(log: Log, claimed_places: set[_Place]) -> Iterator[Context]:
    """Some drivers list 0 MiB on cards that a process does not use. Its libcuda, if it could be read, decides."""
    for row in _without_echoes(log, list(_rows(log)), claimed_places):
        if _place(row) in claimed_places:
            yield dataclasses.replace(row, graphics=False) if row.graphics else row
        elif not _is_empty(row):
            yield row
        elif row.graphics or all(reading.fixed is None for reading in log.readings.get(row.process, ())):
            yield dataclasses.replace(row, doubtful=True)


def _mps_servers(log: Log) -> set[ProcessId]:
    named = {event.process for event in log.of(Sighted) if event.name.startswith(_MPS_NAME)}
    return named | {event.process for event in log.of(MpsServer)}


def _without_false_names(
    log: Log, rows: list[Context], claimed_places: set[_Place], unmatched: set[str], servers: set[ProcessId]
) -> Iterator[Context]:
    """In a container, a host's PID can equal the id of an unrelated process or thread here. Such a row is nameless.

    That is so for a row which its process does not confirm, if the host's PIDs are known not to match, or if they are
    not known to match and the process's libcuda does not have the device at all.
    """
    exempt = servers | {event.process for event in log.of(Sighted) if event.before}
    matched = {host_of(row.process) for row in rows if _place(row) in claimed_places}
    unmatched = unmatched - {host_of(server) for server in servers if not _is_nameless(server)}  # MPS explains it

    def is_denied(row: Context) -> bool:
        fixed = [view.fixed for view in views_of(log, row.process) if view.fixed is not None]
        return bool(fixed) and not row.graphics and not any(row.device in devices for devices in fixed)

    for row in rows:
        host = host_of(row.process)
        is_suspect = row.process not in exempt and _place(row) not in claimed_places
        if is_suspect and (host in unmatched or (host not in matched and is_denied(row))):
            row = dataclasses.replace(row, process=f"{row.process.rpartition('/')[0]}/0")
        yield row


def _is_nameless(process: ProcessId) -> bool:
    return process.endswith("/0")


def _paired(log: Log, rows: list[Context], unlisted: list[Context]) -> tuple[list[Context], list[Context]]:
    """Lets each context that NVML did not show account for one nameless row. Gives the other rows, then those.

    A nameless row beyond them stays, as a stranger's.
    """
    earlier = {event.process for event in log.of(Sighted) if event.before}
    others, stand_ins = [], []
    nameless: dict[DeviceId, list[Context]] = defaultdict(list)
    for row in rows:
        if _is_nameless(row.process) and not (row.process in earlier or row.doubtful or row.graphics):
            nameless[row.device].append(row)
        else:
            others.append(row)
    for context in sorted(unlisted, key=lambda context: context.start):
        if fitting := [row for row in nameless[context.device] if _coincide(row, context)]:
            stand_ins.append(min(fitting, key=lambda row: abs(row.start - context.start)))
            nameless[context.device].remove(stand_ins[-1])
    return others + [row for unclaimed in nameless.values() for row in unclaimed], stand_ins


def _coincide(row: Context, context: Context) -> bool:
    """A process looks at itself seldom, but then has NVML read at once; and its row goes when it does."""
    return row.start <= context.start + SIGHT_SKEW and abs(row.end - context.end) <= SIGHT_SKEW


def _with_overhead(log: Log, context: Context, settled: list[tuple[float, int | None]], is_ongoing: bool) -> Context:
    if not context.memory or _is_empty(context):
        return context
    times = [at for at, _ in context.memory]
    excesses = [
        context.memory[position - 1][1] - held
        for at, held in settled
        if held is not None and (position := bisect.bisect_right(times, at)) and at <= context.end + SIGHT_SKEW
    ]
    if not excesses:
        return context
    views = [view for view in views_of(log, context.process) if context.device in view.contexts or view.peak]
    if views and not views[-1].peak:  # the allocator could no longer be read, so its tensors would pass for overhead
        return context
    if is_ongoing and not log.is_gone(context.process):  # the allocator's last peak may not have been read yet
        return dataclasses.replace(context, overhead=max(0, *excesses))
    # Kernels load lazily, so the context may have grown since: the highest figure is at least this far above any peak.
    peak = max((view.peak.get(context.device, 0) for view in views), default=0)
    return dataclasses.replace(context, overhead=max(0, *excesses, max(size for _, size in context.memory) - peak))


def _from_first_notice(log: Log, contexts: Iterable[Context]) -> Iterator[Context]:
    """A setup hook's context is often noticed by its process before the first task, and sampled only after."""
    noticed = {
        (event.process, log.device_from_cuda(log.host(event), event.uuid)): event.at
        for event in reversed([*log.of(Called)])
        if event.act == "context" and event.uuid
    }
    for context in sorted(contexts, key=lambda it: it.start):
        at = noticed.pop(_place(context), context.start)
        if context.start - SIGHT_SKEW <= at < context.start:
            memory = (*((at, size) for _, size in context.memory[:1]), *context.memory[1:])
            context = dataclasses.replace(context, start=at, memory=memory)
        yield context


def _with_allocations(log: Log, contexts: list[Context]) -> list[Context]:
    """Each moment goes to the last context in its place that had begun by then, or else to the first."""
    moments = allocations_of(log)
    first = {_place(context): context for context in reversed(contexts)}
    filled = []
    for context in reversed(contexts):
        left = moments.get(_place(context), [])
        cut = 0 if first[_place(context)] is context else bisect.bisect_left(left, context.start)
        filled.append(dataclasses.replace(context, allocations=tuple(left[cut:])))
        del left[cut:]
    return filled[::-1]
