"""The holders that no driver announces: each actor or task outside Tune that reserved a GPU, or used one alone."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from placement_checks.evidence.model import Assignment, Context, Holder
from placement_checks.observe.assemble.endings import Endings
from placement_checks.observe.assemble.log import Log
from placement_checks.observe.assemble.work import WorkIndex
from placement_checks.observe.builders import HolderNames, is_counted, role_of
from placement_checks.observe.journal.journal import DRIVER


def plain_holders(
    log: Log,
    work: WorkIndex,
    endings: Endings,
    assignments: Sequence[Assignment],
    contexts: Sequence[Context],
    *,
    with_cpu_waiting: bool,
) -> Iterator[Holder]:
    """In the order in which they began, and then those that did not."""
    by_id = {assignment.id: assignment for assignment in assignments}
    users = _roots_that_used_a_gpu(assignments, contexts)
    names = HolderNames()

    def holder(role: str, **fields: Any) -> Holder:
        return Holder(name=names.next(role), group=role, **fields)

    for ray_id, runs in work.runs.items():
        own = [it for it in (by_id[run.id] for run in runs) if it.root == it.id and it.counted]
        if (
            ray_id not in work.announced
            and any(it.reserved or it.id in users for it in own)
            and endings.got_its_turn(ray_id)
        ):
            attempts = tuple(map(endings.attempt, own))
            resources = getattr(work.submissions.get(ray_id), "resources", None)
            yield holder(
                own[0].role,
                id=own[0].id,
                kind=own[0].kind,
                status="running" if attempts[-1].ending == "unfinished" else attempts[-1].ending,
                error=next((attempt.error for attempt in reversed(attempts) if attempt.error), None),
                bundles=(resources or {"GPU": own[0].reserved},),
                attempts=attempts,
            )

    trials = {run.id for it in work.submissions.values() if it.holder for run in work.runs.get(it.work, ())}
    for ray_id, asked in work.submissions.items():
        if ray_id in work.announced or endings.got_its_turn(ray_id) or work.unprobed.may_have_run(asked):
            continue
        if is_counted(asked.function) and getattr(by_id.get(asked.by or ""), "root", None) not in trials:
            status, error = endings.without_turn(asked)
            if asked.resources or (with_cpu_waiting and asked.by == DRIVER and status == "pending"):
                bundles = (asked.resources,) if asked.resources else ()
                yield holder(
                    role_of(asked.function), id=ray_id, kind=asked.kind, status=status, error=error, bundles=bundles
                )


def _roots_that_used_a_gpu(assignments: Sequence[Assignment], contexts: Sequence[Context]) -> set[str | None]:
    """A context that a task only inherits from the one before is not its use."""
    moments: dict[str, list[float]] = defaultdict(list)
    for context in contexts:
        moments[context.process] += context.start, *(context.allocations or ())
    return {
        it.root
        for it in assignments
        if it.process in moments and (it.kind != "task" or any(it.start <= at <= it.end for at in moments[it.process]))
    }
