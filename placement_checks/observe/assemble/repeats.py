"""Tasks without a GPU, of which a script may run millions. The probe journals only the first of a kind in full."""

from collections.abc import Iterator, Sequence

from placement_checks.observe.journal import Event

_Named = tuple[str | None, str]
"""A process or an assignment, with its host."""


def with_repeats_resolved(events: Sequence[Event]) -> Iterator[Event]:
    """Each `repeated` task as an `assigned` one, or not at all if it adds nothing to the record."""
    needless = _needless(events)
    needless_work = set(needless.values())
    last_assigned: dict[_Named, Event] = {}
    for event in events:
        match event["event"]:
            case "assigned":
                last_assigned[event["host"], event["process"]] = event
            case "repeated" | "task_ended" if (event["host"], event["id"]) in needless:
                continue
            case "submitted" if event["work"] in needless_work:
                continue
            case "repeated":
                if (first := last_assigned.get((event["host"], event["process"]))) is None:
                    continue  # the journal lost a line, and is marked for it
                event = {**first, **event, "event": "assigned"}
        yield event


def _needless(events: Sequence[Event]) -> dict[_Named, str]:
    """Ray's id of each task that started nothing, in a process that never touched a GPU, and is like one before it."""
    telling: set[_Named] = set()
    in_full: set[str] = set()
    asked_by: dict[str, str] = {}
    repeats = []
    for event in events:
        match event["event"]:
            case "repeated":
                repeats.append(event)
            case "submitted":
                asked_by[event["work"]] = event["by"]
                telling.add((event["host"], event["by"]))
            case "process" | "sighted" | "reading" | "assigned":
                telling.update((event["host"], name) for name in _told_of(event))
                in_full.add(event.get("work", ""))
    needless, kinds = {}, set()
    for task in repeats:
        process, name = (task["host"], task["process"]), (task["host"], task["id"])
        kind = (process, task["function"], asked_by.get(task["work"]))
        if kind in kinds and process not in telling and name not in telling:
            needless[name] = task["work"]
        else:
            kinds.add(kind)
            in_full.add(task["work"])
    # Ray retries a task under the same id, and all of its tries need to know who asked for it.
    return {name: work for name, work in needless.items() if work not in in_full}


def _told_of(event: Event) -> Iterator[str]:
    """The processes that it shows on a GPU, and the processes and assignments that it names as a parent."""
    if event["event"] == "sighted" or event.get("contexts") or event.get("peak"):
        yield event["process"]
    yield from [event["worker"]] if event.get("worker") else event.get("ancestors", ())
