"""The processes that matter to placement: those that did work of the run, and any that was on a card."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from placement_checks.attribution.tolerances import SIGHT_SKEW
from placement_checks.evidence.model import Assignment, Context, Process, ProcessId, Reading
from placement_checks.observe.assemble.calls import calls_of
from placement_checks.observe.assemble.log import Log, host_of, pid_of
from placement_checks.observe.assemble.readings import View, views_of
from placement_checks.observe.journal.events import MpsServer, Sighted, Started


def processes_of(
    log: Log, assignments: Sequence[Assignment], contexts: Sequence[Context], exits: Mapping[str, float]
) -> Iterator[Process]:
    first_word: dict[str, Started | Sighted] = {}
    for event in log.of(Started) + log.of(Sighted):
        first_word.setdefault(event.process, event)
    calls = calls_of(log)
    mps_servers = {event.process for event in log.of(MpsServer)}
    # An orphan with a clean environment could be any holder's, unless it is on a card that none of them had.
    reserved = {device for work in assignments for device in work.assigned}
    certain = {work.process for work in assignments} | {it.process for it in contexts if it.device not in reserved}
    keepers = _keepers_of_rows(log, contexts)
    forks = [fork for kept_by in keepers.values() for fork in kept_by]
    for process in dict.fromkeys([*(work.process for work in assignments), *(use.process for use in contexts), *forks]):
        word = first_word.get(process)
        origin = _origin(word, may_be_a_holders=process not in certain)
        yield Process(
            id=process,
            host=host_of(process),
            pid=pid_of(process),
            name=word.name if word else "",
            origin="run" if process in log.readings else "mps" if process in mps_servers else origin,
            readings=tuple(map(_reading, views_of(log, process))),
            exit_began=exits.get(process),
            calls=tuple(calls.get(process, ())),
            gone=log.found_gone(process) if process in keepers else None,
            kept_by=keepers.get(process, ()),
        )


def _keepers_of_rows(log: Log, contexts: Sequence[Context]) -> dict[ProcessId, tuple[ProcessId, ...]]:
    """For each process that NVML listed after it was gone, the forks that had its device files and lived on."""
    forks: dict[ProcessId, list[Started]] = defaultdict(list)
    for event in {event.process: event for event in log.of(Started)}.values():  # the last, as an exec closes the files
        for ancestor in event.forked_from:
            forks[f"{event.host}/{ancestor}"].append(event)
    keepers: dict[ProcessId, tuple[ProcessId, ...]] = {}
    for context in contexts:
        process, gone = context.process, log.found_gone(context.process)
        if gone is not None and context.end > gone and process not in keepers:
            cuda_starts = [reading.at for reading in log.readings.get(process, ()) if reading.fixed is not None]
            opened = min([context.start, *cuda_starts]) - SIGHT_SKEW
            keepers[process] = tuple(
                fork.process for fork in forks[process] if fork.at >= opened and log.last_alive(fork.process) > gone
            )
    return keepers


def _origin(
    sighting: Started | Sighted | None, *, may_be_a_holders: bool
) -> Literal["run", "before", "other_job", "unknown"]:
    if not isinstance(sighting, Sighted):
        return "unknown"
    if sighting.of_other_job:  # also if it was there first: Ray has then given its card away a second time
        return "other_job"
    if sighting.before:
        return "before"
    return "run" if sighting.of_run and not may_be_a_holders else "unknown"


def _reading(event: View) -> Reading:
    return Reading(
        at=event.at,
        mask=event.mask,
        visible=event.visible,
        order=event.order,
        fixed=event.fixed,
        allocator={device: peak for device, peak in event.peak.items() if peak},
    )
