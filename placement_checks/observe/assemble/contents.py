"""Works out whether anything was ever put in each context, which is `Context.contents` and `Context.empty_until`.

torch opens a context for a mere `set_device`, and that is no use of a GPU. There are two sources. The process says in
each reading which devices count as used, and NVML's figure would grow with any allocation that the process died too
soon to record. Either can prove use. It takes both to prove that there was none.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator

from placement_checks.evidence.model import Context, ProcessId
from placement_checks.observe.assemble.index import JournalIndex
from placement_checks.observe.assemble.readings import View, view_of
from placement_checks.observe.journal.events import (
    CONTEXT_CREATION_SECONDS,
    Allocated,
    CudaLoaded,
    LastReading,
    OtherDriverLoaded,
    SelfReading,
    Settled,
)
from placement_checks.observe.journal.work_events import Assigned, TaskEnded


def with_contents(
    journal: JournalIndex, contexts: Iterable[Context], cut_off: Container[ProcessId]
) -> Iterator[Context]:
    """The contexts, with their contents where those can be told. `cut_off` are the processes with a sudden end."""
    readings: dict[ProcessId, list[SelfReading]] = defaultdict(list)
    for reading in journal.of(SelfReading):
        if reading.used is not None:
            readings[reading.process].append(reading)
    other_drivers = journal.processes_with(OtherDriverLoaded)
    last_readings = journal.last_times(TaskEnded, LastReading)
    for context in contexts:
        own = readings.get(context.process, [])
        views = [(reading, view_of(journal, reading)) for reading in own if reading.fixed is not None or reading.peak]
        # torch opens only primary contexts, which a process finds in its libcuda at its next reading.
        would_have_found_it = (
            context.process in other_drivers or last_readings.get(context.process, -1) >= context.start
        )
        is_not_torchs = would_have_found_it and not any(context.device in view.contexts for _, view in views)
        if context.graphics or context.doubtful or is_not_torchs or not _reports_its_contexts(own):
            yield context
        else:
            yield _with_contents(context, views, is_cut_off=context.process in cut_off)


def _reports_its_contexts(readings: list[SelfReading]) -> bool:
    """Whether the process looks at its contexts unprompted, so that its silence about one means something.

    A Ray worker does, and so does a subprocess in which torch has started CUDA. Any other subprocess may well be ended
    before it has written a reading.
    """
    if any(reading.fixed is not None for reading in readings):
        return True
    kinds = set(map(type, readings))
    return Assigned in kinds and CudaLoaded not in kinds


def _with_contents(context: Context, views: list[tuple[SelfReading, View]], *, is_cut_off: bool) -> Context:
    """A context of torch's, with what its process's readings and NVML's figures show of its contents."""
    found_empty: list[float] = []  # the times of readings that showed no use just after NVML was read
    signs_of_use: list[float] = []
    for reading, view in views:
        if context.device in view.used or view.peak.get(context.device):
            signs_of_use.append(reading.at)
            break
        if isinstance(reading, Settled) and context.device in view.contexts:
            found_empty.append(reading.at)
    rises = _rises(context)
    # Until then, a rise may be the driver's building of the context.
    built_by = max(context.start, *found_empty[:1], *rises[:1], 0) + CONTEXT_CREATION_SECONDS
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
    """When each task began in the process, and when each trial of a reused actor did, if it allocated."""
    for reading in readings:
        if isinstance(reading, Assigned):
            yield reading.at
        elif isinstance(reading, Allocated):
            yield reading.since
