"""Whether anything was ever put in a context. torch opens one for a mere `set_device`, and that is no use of a GPU.

Two witnesses are heard. The process says in each reading which devices count as used, and NVML's figure would grow
with any allocation that the process did not live to tell of. Either can prove use. It takes both to prove none.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator

from placement_checks.evidence.model import Context, ProcessId
from placement_checks.observe.assemble.log import Log
from placement_checks.observe.assemble.readings import View, view_of
from placement_checks.observe.journal.events import (
    CREATION_SECONDS,
    Allocated,
    CudaLoaded,
    LastReading,
    OtherDriverLoaded,
    SelfReading,
    Settled,
)
from placement_checks.observe.journal.work_events import Assigned, TaskEnded


def with_contents(log: Log, contexts: Iterable[Context], cut_off: Container[ProcessId]) -> Iterator[Context]:
    """`cut_off` are the processes that died unasked, before their last reading."""
    readings: dict[ProcessId, list[SelfReading]] = defaultdict(list)
    for reading in log.of(SelfReading):
        if reading.used is not None:
            readings[reading.process].append(reading)
    other_drivers = {event.process for event in log.of(OtherDriverLoaded)}
    last_looks = {event.process: event.at for event in log.of(TaskEnded, LastReading)}
    for context in contexts:
        own = readings.get(context.process, [])
        views = [(reading, view_of(log, reading)) for reading in own if reading.fixed is not None or reading.peak]
        # torch opens only primary contexts, which a process that looks will find in its libcuda.
        has_looked = context.process in other_drivers or last_looks.get(context.process, -1) >= context.start
        is_another_kind = has_looked and not any(context.device in view.contexts for _, view in views)
        if context.graphics or context.doubtful or is_another_kind or not _would_tell(own):
            yield context
        else:
            yield _judged(context, views, is_cut_off=context.process in cut_off)


def _would_tell(readings: list[SelfReading]) -> bool:
    """Whether the process looks at its contexts unprompted, so that its silence about one means something.

    A Ray worker does, and so does a subprocess in which torch has started CUDA. Any other subprocess may well be ended
    before it has said a word.
    """
    if any(reading.fixed is not None for reading in readings):
        return True
    kinds = set(map(type, readings))
    return Assigned in kinds and CudaLoaded not in kinds


def _judged(context: Context, views: list[tuple[SelfReading, View]], *, is_cut_off: bool) -> Context:
    found_empty: list[float] = []  # each just after NVML was read
    signs_of_use: list[float] = []
    for reading, view in views:
        if context.device in view.used or view.peak.get(context.device):
            signs_of_use.append(reading.at)
            break
        if isinstance(reading, Settled) and context.device in view.contexts:
            found_empty.append(reading.at)
    rises = _rises(context)
    built_by = max(context.start, *found_empty[:1], *rises[:1], 0) + CREATION_SECONDS
    signs_of_use += [at for at in rises if at > built_by]
    if signs_of_use and found_empty and rises:
        starts = _starts_of_work(reading for reading, _ in views)
        later_work = [at for at in starts if found_empty[0] <= at < min(signs_of_use)]
        return dataclasses.replace(context, empty_until=max(later_work, default=None))
    if signs_of_use:
        return context
    # A rise after the process's last word may be the driver's building of the context, or a first tensor.
    is_proven = bool(found_empty and rises) and rises[-1] <= found_empty[-1] and not is_cut_off
    return dataclasses.replace(context, contents="nothing" if is_proven else "unknown")


def _rises(context: Context) -> list[float]:
    """When NVML gave its first figure for the context, and each time that it gave a higher one than ever."""
    times, highest = [], 0
    for at, size in context.memory:
        if size > highest:
            times.append(at)
            highest = size
    return times


def _starts_of_work(readings: Iterable[SelfReading]) -> Iterator[float]:
    """When tasks began in the process, and the trials of a reused actor that allocated."""
    for reading in readings:
        if isinstance(reading, Assigned):
            yield reading.at
        elif isinstance(reading, Allocated):
            yield reading.since
