"""Makes `Evidence.contexts`: on which devices each process had a context, and when.

There are two sources. NVML lists a row for each process on a device, with its memory. A process with the probe also
reads its own contexts from libcuda, which is called claiming them here. Mostly the two agree, and the row is kept, as
it has the better times. The rest of this module is for where they do not:

- In a container, under MPS or under WSL, NVML lists a process under another PID, or not at all. The claim then takes
  the row's place. A row whose PID names no process here is called nameless.
- Some drivers list 0 MiB on cards that a process never used.
- Two containers on one machine each have a sampler, and both list the same row.
"""

import bisect
import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from operator import attrgetter

from placement_checks.attribution.tolerances import SIGHT_SKEW
from placement_checks.evidence.model import Context, DeviceId, ProcessId
from placement_checks.observe.assemble.index import JournalIndex
from placement_checks.observe.assemble.readings import allocations_of, view_of, views_of
from placement_checks.observe.builders import is_always_zero
from placement_checks.observe.ids import host_of, is_nameless, nameless, pid_of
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
from placement_checks.observe.meter import MPS_NAME

_START = attrgetter("start")

_Place = tuple[ProcessId, DeviceId]


@dataclass(frozen=True)
class MatchedContexts:
    """The contexts of a run, and how far NVML's rows could be tied to processes."""

    contexts: list[Context]
    stand_ins: list[Context]
    """Rows that are not under the PID of the process that they stand for, and so may stand for several."""
    unmatched_hosts: set[str]
    """The hosts where NVML did not list a process under its own PID: in a container, under MPS or under WSL."""


def match_contexts(journal: JournalIndex, *, is_ongoing: bool) -> MatchedContexts:
    """Matches NVML's rows with the processes' claims, and gives the contexts that result, in order of start."""
    claimed = list(_claimed(journal))
    claimed_places = set(map(_place, claimed))
    settled = _settled_readings(journal)
    rows = list(_checked_by_libcuda(journal, claimed_places))
    listed_places = set(map(_place, rows))
    unlisted = [claim for claim in claimed if _place(claim) not in listed_places]
    # A brief context may only have fallen between two samples.
    unmatched_hosts = {
        host_of(claim.process) for claim in unlisted if _place(claim) in settled or claim.end - claim.start > SIGHT_SKEW
    }
    # Where NVML does not list an MPS server's clients apart, the server's row stands for all of them.
    with_listed_clients = journal.processes_with(MpsServer)
    servers = with_listed_clients | {event.process for event in journal.of(Sighted) if event.name.startswith(MPS_NAME)}
    rows = list(_without_false_names(journal, rows, claimed_places, unmatched_hosts, servers))
    rows, stand_ins = _paired(journal, rows, unlisted)
    stand_ins += [row for row in rows if row.process in servers and row.process not in with_listed_clients]
    unmatched_hosts |= {host_of(row.process) for row in stand_ins}
    measured = (_with_overhead(journal, context, settled[_place(context)], is_ongoing) for context in rows + unlisted)
    contexts = sorted(_from_first_notice(journal, measured), key=_START)
    return MatchedContexts(_with_allocations(journal, contexts), stand_ins, unmatched_hosts)


def _place(context: Context) -> _Place:
    return context.process, context.device


def _settled_readings(journal: JournalIndex) -> dict[_Place, list[tuple[float, int | None]]]:
    """When a reading held while NVML was read, each time with what torch's allocator then had on the device."""
    settled = defaultdict(list)
    for event in journal.of(Settled):
        view = view_of(journal, event)
        for device in {*view.contexts, *view.held}:
            settled[event.process, device].append((event.at, view.held.get(device)))
    return settled


def _rows(journal: JournalIndex) -> Iterator[Context]:
    """NVML's rows, each as one context from its first sighting to its last."""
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

    for event in journal.of(RowListed, RowGone):
        place = event.process, event.device
        if isinstance(event, RowListed):
            open_rows.setdefault(place, []).append(event)
        elif place in open_rows:
            yield close(place, event.last_seen, still_open=False)
    unreadable = {event.device: isinstance(event, Unreadable) for event in journal.of(Unreadable, Readable)}
    for place in list(open_rows):
        was_watched = host_of(place[0]) in journal.watched_to_the_end and not unreadable.get(place[1])
        yield close(place, journal.end if was_watched else 0, still_open=was_watched)


def _without_duplicate_rows(journal: JournalIndex, rows: list[Context], claimed_places: set[_Place]) -> list[Context]:
    """Keeps one of each row that the samplers of two containers on one machine both listed: the best known one."""
    if len({host.kernel or host.name for host in journal.hosts.values()}) == len(journal.hosts):
        return rows
    sightings: dict[ProcessId, list[Sighted]] = defaultdict(list)
    for event in journal.of(Sighted):
        sightings[event.process].append(event)
    alike: dict[tuple[DeviceId, int], list[Context]] = defaultdict(list)  # by the id that NVML lists
    for row in rows:
        thread = next((event.thread for event in reversed(sightings[row.process]) if event.at <= row.start), None)
        alike[row.device, thread or pid_of(row.process)].append(row)

    def knowledge(row: Context) -> tuple[object, ...]:
        """Returns a key that sorts a row higher the more is known of its process."""
        process = row.process
        return (
            _place(row) in claimed_places,
            process in journal.readings or any(event.of_run for event in sightings[process]),
            any(event.of_other_job for event in sightings[process]),
            is_nameless(process),  # it may yet be paired with a worker in its container, unlike a named stranger
            -row.start,
            process,
        )

    def is_echo(row: Context, other: Context) -> bool:
        is_within = other.start - SIGHT_SKEW <= row.start and row.end <= other.end + SIGHT_SKEW
        return is_within and host_of(row.process) != host_of(other.process) and knowledge(other) > knowledge(row)

    return [
        row
        for listed in alike.values()
        for row in listed
        if _place(row) in claimed_places or not any(is_echo(row, other) for other in listed)
    ]


def _claimed(journal: JournalIndex) -> Iterator[Context]:
    """The contexts that processes found in their own libcuda."""
    for process, readings in journal.readings.items():
        if not any(reading.contexts for reading in readings):
            continue
        since: dict[DeviceId, float] = {}
        seen_at = 0.0
        for view in views_of(journal, process):
            for device in since.keys() - set(view.contexts):
                yield Context(process=process, device=device, start=since.pop(device), end=seen_at, source="libcuda")
            seen_at = view.at
            since = {device: since.get(device, seen_at) for device in view.contexts}
        still_open = host_of(process) in journal.watched_to_the_end and not journal.is_gone(process)
        end = journal.last_alive(process) if still_open or journal.is_gone(process) else seen_at
        for device, start in since.items():
            yield Context(process=process, device=device, start=start, end=end, source="libcuda", still_open=still_open)


def _checked_by_libcuda(journal: JournalIndex, claimed_places: set[_Place]) -> Iterator[Context]:
    """NVML's rows, less those of 0 MiB that the process's libcuda denies. Where that cannot say, they are doubtful."""
    for row in _without_duplicate_rows(journal, list(_rows(journal)), claimed_places):
        if _place(row) in claimed_places:
            yield dataclasses.replace(row, graphics=False) if row.graphics else row
        elif not is_always_zero(row.memory):
            yield row
        elif row.graphics or all(reading.fixed is None for reading in journal.readings.get(row.process, ())):
            yield dataclasses.replace(row, doubtful=True)


def _without_false_names(
    journal: JournalIndex,
    rows: list[Context],
    claimed_places: set[_Place],
    unmatched: set[str],
    servers: set[ProcessId],
) -> Iterator[Context]:
    """The rows, with each made nameless whose PID may match a process here only by chance.

    In a container, a host's PID can equal the id of an unrelated process or thread. That is assumed of a row which its
    process does not claim, in two cases: if the host's PIDs are known not to match, and if they are not known to match
    and the process's libcuda does not have the device at all.
    """
    exempt = servers | {event.process for event in journal.of(Sighted) if event.before}
    matched = {host_of(row.process) for row in rows if _place(row) in claimed_places}
    # An MPS server explains unlisted claims without a mismatch of PIDs.
    unmatched = unmatched - {host_of(server) for server in servers if not is_nameless(server)}

    def is_denied(row: Context) -> bool:
        fixed = [view.fixed for view in views_of(journal, row.process) if view.fixed is not None]
        return bool(fixed) and not row.graphics and not any(row.device in devices for devices in fixed)

    for row in rows:
        host = host_of(row.process)
        is_suspect = row.process not in exempt and _place(row) not in claimed_places
        if is_suspect and (host in unmatched or (host not in matched and is_denied(row))):
            row = dataclasses.replace(row, process=f"{host}/{nameless(pid_of(row.process))}")
        yield row


def _paired(journal: JournalIndex, rows: list[Context], unlisted: list[Context]) -> tuple[list[Context], list[Context]]:
    """Pairs each claim that NVML did not list with one nameless row. Gives the rows that are left, and the paired ones.

    A nameless row that no claim accounts for is among those that are left, as a stranger's.
    """
    earlier = {event.process for event in journal.of(Sighted) if event.before}
    others, stand_ins = [], []
    unpaired: dict[DeviceId, list[Context]] = defaultdict(list)
    for row in rows:
        if is_nameless(row.process) and not (row.process in earlier or row.doubtful or row.graphics):
            unpaired[row.device].append(row)
        else:
            others.append(row)
    for claim in sorted(unlisted, key=_START):
        fitting = [row for row in unpaired[claim.device] if _coincide(row, claim)]
        if fitting:
            nearest = min(fitting, key=lambda row: abs(row.start - claim.start))
            stand_ins.append(nearest)
            unpaired[claim.device].remove(nearest)
    return others + [row for on_device in unpaired.values() for row in on_device], stand_ins


def _coincide(row: Context, claim: Context) -> bool:
    """Whether the row can be that of the claimed context.

    The row may begin much earlier, as a process reads its contexts seldom. It cannot begin much later, as the process
    then has NVML read at once. Both end with the process.
    """
    return row.start <= claim.start + SIGHT_SKEW and abs(row.end - claim.end) <= SIGHT_SKEW


def _with_overhead(
    journal: JournalIndex, context: Context, settled: list[tuple[float, int | None]], is_ongoing: bool
) -> Context:
    """The context with its `overhead`, if NVML's figure and the allocator's are known for the same moment."""
    if not context.memory or is_always_zero(context.memory):
        return context
    times = [at for at, _ in context.memory]
    excesses = [
        context.memory[bisect.bisect_right(times, at) - 1][1] - held
        for at, held in settled
        if held is not None and times[0] <= at <= context.end + SIGHT_SKEW
    ]
    if not excesses:
        return context
    views = [view for view in views_of(journal, context.process) if context.device in view.contexts or view.peak]
    if views and not views[-1].peak:  # the allocator could no longer be read, so its tensors would pass for overhead
        return context
    if is_ongoing and not journal.is_gone(context.process):  # the allocator's last peak may not have been read yet
        return dataclasses.replace(context, overhead=max(0, *excesses))
    # Kernels load lazily, so the context may have grown since: the highest figure is at least this far above any peak.
    peak = max((view.peak.get(context.device, 0) for view in views), default=0)
    return dataclasses.replace(context, overhead=max(0, *excesses, max(size for _, size in context.memory) - peak))


def _from_first_notice(journal: JournalIndex, contexts: Iterable[Context]) -> Iterator[Context]:
    """The contexts, each beginning when its process noticed it, if that was shortly before NVML listed it.

    A context from a setup hook is often noticed before the first task and sampled after, and would pass for that
    task's.
    """
    noticed = {
        (event.process, journal.device_from_cuda(journal.host(event), event.uuid)): event.at
        for event in reversed(journal.of(Called))
        if event.act == "context" and event.uuid
    }
    for context in sorted(contexts, key=_START):
        at = noticed.pop(_place(context), context.start)
        if context.start - SIGHT_SKEW <= at < context.start:
            memory = (*((at, size) for _, size in context.memory[:1]), *context.memory[1:])
            context = dataclasses.replace(context, start=at, memory=memory)
        yield context


def _with_allocations(journal: JournalIndex, contexts: list[Context]) -> list[Context]:
    """The contexts, which are in order of start, with their `allocations`.

    Each moment goes to the last context of its process and device that had begun by then, or else to the first.
    """
    moments = allocations_of(journal)
    first = {_place(context): context for context in reversed(contexts)}
    filled = []
    for context in reversed(contexts):
        left = moments.get(_place(context), [])
        cut = 0 if first[_place(context)] is context else bisect.bisect_left(left, context.start)
        filled.append(dataclasses.replace(context, allocations=tuple(left[cut:])))
        del left[cut:]
    return filled[::-1]
