"""Makes `Evidence.processes`: those that did work of the run, those that were on a card, and forks that kept a row."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from placement_checks.attribution.tolerances import SIGHT_SKEW
from placement_checks.evidence.model import Assignment, Context, Process, ProcessId, Reading
from placement_checks.observe.assemble.calls import calls_of
from placement_checks.observe.assemble.index import JournalIndex
from placement_checks.observe.assemble.readings import View, views_of
from placement_checks.observe.ids import host_of, pid_of
from placement_checks.observe.journal.events import MpsServer, Sighted, Started


def processes_of(
    journal: JournalIndex, assignments: Sequence[Assignment], contexts: Sequence[Context], exits: Mapping[str, float]
) -> Iterator[Process]:
    """The record of each such process. `exits` says when each worker began to exit."""
    first_events: dict[str, Started | Sighted] = {}
    for event in journal.of(Started) + journal.of(Sighted):  # a process's own word comes before the sampler's
        first_events.setdefault(event.process, event)
    calls = calls_of(journal)
    mps_servers = journal.processes_with(MpsServer)
    at_work = [assignment.process for assignment in assignments]
    # An orphan with a clean environment could be any holder's, unless it is on a card that none of them had.
    reserved = {device for assignment in assignments for device in assignment.assigned}
    accounted_for = {*at_work, *(context.process for context in contexts if context.device not in reserved)}
    kept_by = _forks_that_kept_rows(journal, contexts)
    forks = [fork for its_forks in kept_by.values() for fork in its_forks]
    for process in dict.fromkeys([*at_work, *(context.process for context in contexts), *forks]):
        first = first_events.get(process)
        origin = _origin(first, may_be_a_holders=process not in accounted_for)
        yield Process(
            id=process,
            host=host_of(process),
            pid=pid_of(process),
            name=first.name if first else "",
            origin="run" if process in journal.readings else "mps" if process in mps_servers else origin,
            readings=tuple(map(_reading, views_of(journal, process))),
            exit_began=exits.get(process),
            calls=tuple(calls.get(process, ())),
            gone=journal.found_gone(process) if process in kept_by else None,
            kept_by=kept_by.get(process, ()),
        )


def _forks_that_kept_rows(journal: JournalIndex, contexts: Sequence[Context]) -> dict[ProcessId, tuple[ProcessId, ...]]:
    """For each process that NVML listed after it was gone, the forks that had its device files and lived on."""
    forks: dict[ProcessId, list[Started]] = defaultdict(list)
    last_starts = {event.process: event for event in journal.of(Started)}  # an exec closes the files
    for event in last_starts.values():
        for ancestor in event.forked_from:
            forks[f"{event.host}/{ancestor}"].append(event)
    kept_by: dict[ProcessId, tuple[ProcessId, ...]] = {}
    for context in contexts:
        process, gone = context.process, journal.found_gone(context.process)
        if context.end > gone and process not in kept_by:
            cuda_starts = [reading.at for reading in journal.readings.get(process, ()) if reading.fixed is not None]
            opened = min([context.start, *cuda_starts]) - SIGHT_SKEW
            kept_by[process] = tuple(
                fork.process for fork in forks[process] if fork.at >= opened and journal.last_alive(fork.process) > gone
            )
    return kept_by


def _origin(
    sighting: Started | Sighted | None, *, may_be_a_holders: bool
) -> Literal["run", "before", "other_job", "unknown"]:
    """Whose a process without the probe is, by what the sampler saw of it."""
    if not isinstance(sighting, Sighted):
        return "unknown"
    if sighting.of_other_job:  # also if it was there first: Ray has then given its card away a second time
        return "other_job"
    if sighting.before:
        return "before"
    return "run" if sighting.of_run and not may_be_a_holders else "unknown"


def _reading(view: View) -> Reading:
    return Reading(
        at=view.at,
        mask=view.mask,
        visible=view.visible,
        order=view.order,
        fixed=view.fixed,
        allocator={device: peak for device, peak in view.peak.items() if peak},
    )
