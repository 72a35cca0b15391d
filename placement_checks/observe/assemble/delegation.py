"""Subprocesses that worked for several tasks of a reused worker, or for another than the one they descend from."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Sequence

from placement_checks.evidence.model import Assignment, Context, ProcessId
from placement_checks.observe.assemble.log import Log
from placement_checks.observe.builders import subprocess_of
from placement_checks.observe.journal.events import Delegated


def with_delegations(log: Log, assignments: Sequence[Assignment], contexts: Sequence[Context]) -> Iterator[Assignment]:
    """Gives such a subprocess one assignment for each task that it served, as its worker has."""
    by_id = {assignment.id: assignment for assignment in assignments}
    on_a_gpu = {context.process for context in contexts}
    handovers: dict[ProcessId, list[Delegated]] = defaultdict(list)
    for event in log.of(Delegated):
        # A pool that stays on the CPU would add an assignment to every task, and nothing to any verdict.
        if event.worker in by_id and (event.is_new or event.process in on_a_gpu):
            handovers[event.process].append(event)
    for assignment in assignments:
        current = assignment
        events = handovers.get(assignment.process, []) if assignment.kind == "subprocess" else []
        for number, event in enumerate(events, start=2):
            name, start = current.id, current.start
            if not event.is_new:
                name, start = f"{assignment.id}#{number}", min(max(event.at, current.start), current.end)
                yield dataclasses.replace(current, end=start)
            current = subprocess_of(by_id[event.worker], name=name, process=event.process, start=start, end=current.end)
        yield current
