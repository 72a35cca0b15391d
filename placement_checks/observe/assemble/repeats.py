"""Tasks without a GPU, of which a script may run millions. The probe journals only the first of a kind in full."""

from collections.abc import Iterator, Sequence

from placement_checks.observe.events import Changed, Event, SelfReading, Sighted, Started
from placement_checks.observe.work_events import Assigned, Repeated, Submitted, TaskEnded

_Named = tuple[str | None, str | None]
"""A process or an assignment, with its host."""


def with_repeats_resolved(events: Sequence[Event]) -> Iterator[Event]:
    """Each `repeated` task as an `assigned` one, or not at all if it adds nothing to the record."""
    needless = _needless(events)
    needless_work = set(needless.values())
    last_assigned: dict[_Named, Assigned] = {}
    for event in events:
        match event:
            case Assigned():
                last_assigned[event.host, event.process] = event
            case Repeated() | TaskEnded() if (event.host, event.id) in needless:
                continue
            case Submitted() if event.work in needless_work:
                continue
            case Repeated():
                if (first := last_assigned.get((event.host, event.process))) is None:
                    continue  # the journal lost a line, and is marked for it
                event = first.replace(**vars(event))
        yield event


def _needless(events: Sequence[Event]) -> dict[_Named, str]:
    """Ray's id of each task that started nothing, in a process that never touched a GPU, and is like one before it."""
    telling: set[_Named] = set()
    in_full: set[str] = set()
    asked_by: dict[str, str | None] = {}
    repeats = []
    for event in events:
        match event:
            case Repeated():
                repeats.append(event)
            case Submitted():
                asked_by[event.work] = event.by
                telling.add((event.host, event.by))
            case Started() | Sighted() | Changed() | Assigned():
                telling.update((event.host, name) for name in _told_of(event))
                if isinstance(event, Assigned):
                    in_full.add(event.work)
    needless, kinds = {}, set()
    for task in repeats:
        process, name = (task.host, task.process), (task.host, task.id)
        kind = (process, task.function, asked_by.get(task.work))
        if kind in kinds and process not in telling and name not in telling:
            needless[name] = task.work
        else:
            kinds.add(kind)
            in_full.add(task.work)
    # Ray retries a task under the same id, and all of its tries need to know who asked for it.
    return {name: work for name, work in needless.items() if work not in in_full}


def _told_of(event: SelfReading | Sighted) -> Iterator[str]:
    """The processes that it shows on a GPU, and the processes and assignments that it names as a parent."""
    if isinstance(event, Sighted) or event.contexts or event.peak:
        yield event.process
    if isinstance(event, Started | Sighted) and event.worker:
        yield event.worker
    elif isinstance(event, Sighted):
        yield from event.ancestors
