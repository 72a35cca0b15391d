"""Corrects the assignments of subprocesses that worked for another task than the one that they descend from.

That happens with a pool that a reused worker keeps from task to task, and with the children of a fork server. The probe
writes `Delegated` for each such change, and `assemble` applies them to what `assignments.py` has made. An assignment is
a task, an actor's life, a subprocess or the driver, in one process.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Sequence

from placement_checks.evidence.model import Assignment, Context, ProcessId
from placement_checks.observe.assemble.index import JournalIndex
from placement_checks.observe.builders import subprocess_of
from placement_checks.observe.journal.events import Delegated


def with_delegations(
    journal: JournalIndex, assignments: Sequence[Assignment], contexts: Sequence[Context]
) -> Iterator[Assignment]:
    """The assignments, with that of such a subprocess split into one for each task that it served."""
    by_id = {assignment.id: assignment for assignment in assignments}
    on_a_gpu = {context.process for context in contexts}
    handovers: dict[ProcessId, list[Delegated]] = defaultdict(list)
    for event in journal.of(Delegated):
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
