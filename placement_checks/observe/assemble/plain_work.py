"""The holders of a script beyond its trials: each actor or task that it asks for, with all that descends from it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal

from placement_checks.evidence.model import Assignment, Attempt, Context, Holder, Outcome
from placement_checks.observe.assemble.log import Log
from placement_checks.observe.journal import DRIVER
from placement_checks.observe.work_events import Assigned, Submitted, TaskEnded


def plain_holders(
    log: Log, assignments: Sequence[Assignment], contexts: Sequence[Context], outcome: Outcome
) -> Iterator[Holder]:
    """Only those that reserved or used a GPU: a script may run thousands of others."""
    users = {context.process for context in contexts}
    with_gpus = {work.root for work in assignments if work.counted and (work.reserved or work.process in users)}
    returned = {event.id for event in log.of(TaskEnded)}
    numbers: Counter[str] = Counter()
    for work in assignments:
        if work.id in with_gpus and work.role != "trainable":
            # An actor has no end of its own; it has ended well if the script has.
            is_done = work.id in returned or outcome.script_status == 0
            ending: Literal["completed", "unfinished"] = "completed" if is_done else "unfinished"
            progressed = work.kind != "task" or work.id in returned  # a task may have crashed, or been cut off
            numbers[work.role] += 1
            yield Holder(
                id=work.id,
                name=f"{work.role}[{numbers[work.role] - 1}]",
                kind="task" if work.kind == "task" else "actor",
                group=work.role,
                status="completed" if is_done else "running",
                bundles=({"GPU": work.reserved},),
                attempts=(Attempt(root=work.id, start=work.start, end=work.end, ending=ending, progressed=progressed),),
            )
    if outcome.kind == "timeout":
        yield from _never_placed(log)


def _never_placed(log: Log) -> Iterator[Holder]:
    placed = {event.work for event in log.of(Assigned)}
    for event in log.of(Submitted):
        if event.by == DRIVER and not event.holder and event.work not in placed:
            name = f"task or actor {event.work[:8]}"
            yield Holder(id=event.work, name=name, kind="task", group="unplaced", status="pending")
