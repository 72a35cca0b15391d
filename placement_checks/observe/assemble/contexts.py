"""Where each process had a context: NVML's rows, and libcuda's word where the rows do not show it."""

import bisect
import dataclasses
from collections import defaultdict
from collections.abc import Iterator

from placement_checks.evidence.model import Context, DeviceId, ProcessId
from placement_checks.observe.assemble.log import Log, host_of
from placement_checks.observe.assemble.readings import view_of, views_of
from placement_checks.observe.events import Readable, Row, RowGone, Settled, Sighted, Unreadable

_SKEW = 2.0
"""Seconds by which the sampler's sight of a context and its process's own may differ."""

_Place = tuple[ProcessId, DeviceId]


def contexts_of(log: Log) -> list[Context]:
    claimed = list(_claimed(log))
    claimed_places = {(context.process, context.device) for context in claimed}
    rows = [row for row in _rows(log) if not _is_phantom(log, row, claimed_places)]
    listed_places = {(row.process, row.device) for row in rows}
    unlisted = [context for context in claimed if (context.process, context.device) not in listed_places]
    rows = [
        dataclasses.replace(row, doubtful=True) if _is_empty(row) and _place(row) not in claimed_places else row
        for row in rows
    ]
    settled: dict[_Place, list[tuple[float, int]]] = defaultdict(list)
    for event in log.of(Settled):
        for device, held in view_of(log, event).held.items():
            settled[event.process, device].append((event.at, held))
    contexts = [_with_overhead(log, context, settled[_place(context)]) for context in _paired(log, rows, unlisted)]
    return sorted(contexts, key=lambda context: context.start)


def _place(context: Context) -> _Place:
    return context.process, context.device


def _rows(log: Log) -> Iterator[Context]:
    open_rows: dict[_Place, list[tuple[float, int | None]]] = {}

    def close(place: _Place, last_seen: float, *, still_open: bool) -> Context:
        changes = open_rows.pop(place)
        return Context(
            process=place[0],
            device=place[1],
            start=changes[0][0],
            end=max(last_seen, changes[-1][0]),
            memory=tuple((at, size) for at, size in changes if size is not None),
            still_open=still_open,
        )

    for event in log.of(Row, RowGone):
        place = event.process, event.device
        if isinstance(event, Row):
            open_rows.setdefault(place, []).append((event.at, event.memory))
        elif place in open_rows:
            yield close(place, event.last_seen, still_open=False)
    unreadable = {event.device: isinstance(event, Unreadable) for event in log.of(Unreadable, Readable)}
    for place in list(open_rows):
        was_watched = host_of(place[0]) in log.watched_to_the_end and not unreadable.get(place[1])
        yield close(place, log.end if was_watched else 0, still_open=was_watched)


def _claimed(log: Log) -> Iterator[Context]:
    """The contexts that processes found in their own libcuda."""
    for process in log.readings:
        since: dict[DeviceId, float] = {}
        seen_at = 0.0
        for reading in views_of(log, process):
            active = reading.contexts
            for device in since.keys() - set(active):
                yield Context(process=process, device=device, start=since.pop(device), end=seen_at, source="libcuda")
            seen_at = reading.at
            since = {device: since.get(device, seen_at) for device in active}
        still_open = host_of(process) in log.watched_to_the_end and not log.is_gone(process)
        end = log.last_alive(process) if still_open or log.is_gone(process) else seen_at
        for device, start in since.items():
            yield Context(process=process, device=device, start=start, end=end, source="libcuda", still_open=still_open)


def _is_empty(row: Context) -> bool:
    return bool(row.memory) and not any(size for _, size in row.memory)


def _is_phantom(log: Log, row: Context, claimed_places: set[_Place]) -> bool:
    """A row of 0 MiB on a card where the process's own libcuda, which could be read, has no context."""
    was_readable = any(reading.fixed is not None for reading in log.readings.get(row.process, ()))
    return _is_empty(row) and was_readable and _place(row) not in claimed_places


def _paired(log: Log, rows: list[Context], unlisted: list[Context]) -> Iterator[Context]:
    """Lets each context that NVML did not show account for one row whose PID names no process here.

    Any row beyond those stays, as a stranger's.
    """
    foreign = {event.process for event in log.of(Sighted) if not event.is_local and not event.before}
    nameless: dict[DeviceId, list[Context]] = defaultdict(list)
    for row in rows:
        if row.process in foreign and not row.doubtful:
            nameless[row.device].append(row)
        else:
            yield row
    for context in sorted(unlisted, key=lambda context: context.start):
        fitting = [row for row in nameless[context.device] if _coincide(row, context)]
        if fitting:
            nameless[context.device].remove(min(fitting, key=lambda row: abs(row.start - context.start)))
        yield context
    for unclaimed in nameless.values():
        yield from unclaimed


def _coincide(row: Context, context: Context) -> bool:
    """A process looks at itself seldom, but then has NVML read at once; and its row goes when it does."""
    return row.start <= context.start + _SKEW and abs(row.end - context.end) <= _SKEW


def _with_overhead(log: Log, context: Context, settled: list[tuple[float, int]]) -> Context:
    if not context.memory or _is_empty(context):
        return context
    times = [at for at, _ in context.memory]
    excesses = [
        context.memory[position - 1][1] - held
        for at, held in settled
        if (position := bisect.bisect_right(times, at)) and at <= context.end + _SKEW
    ]
    if not excesses:
        return context
    # Kernels load lazily, so the context may have grown since: the highest figure is at least this far above any peak.
    peak = max(reading.peak.get(context.device, 0) for reading in views_of(log, context.process))
    return dataclasses.replace(context, overhead=max(0, *excesses, max(size for _, size in context.memory) - peak))
