"""The table of reserved, assigned, visible and used."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from operator import itemgetter

from placement_checks.checks.intervals import Timed
from placement_checks.checks.record import Record, Stint
from placement_checks.checks.result import Row
from placement_checks.evidence.model import Context, DeviceId

_NEVER_READ = "?"
_TIME, _SIZE = itemgetter(0), itemgetter(1)


def figures(context: Context, during: Timed) -> tuple[tuple[float, int], ...]:
    """NVML's figures for a stretch of the context, from the one in force at its start."""
    first = max(bisect_right(context.memory, during.start, key=_TIME) - 1, 0)
    return context.memory[first : bisect_right(context.memory, during.end, key=_TIME)]


def rows_of(record: Record, stints: Iterable[Stint]) -> Iterator[Row]:
    """For each stint, a row for every device that it used, or one that says it used none."""
    for stint in stints:
        work = stint.work
        readings = record.readings_during(work, stint.start, stint.end)
        facts = (
            stint.holder.name if stint.holder else None,
            work.role,
            record.pid(work.process),
            work.reserved,
            tuple(map(record.label, work.assigned)),
            readings[-1].mask if readings else _NEVER_READ,
        )
        sizes: dict[DeviceId, list[int]] = {}
        for context in stint.contexts:
            sizes.setdefault(context.device, []).extend(map(_SIZE, figures(context, stint)))
        for device, seen in sizes.items():
            yield Row(*facts, record.label(device), _uuid(record, device), max(seen, default=None))
        if not sizes:
            yield Row(*facts, None)


def bare_row(record: Record, context: Context) -> Row:
    """For a context that no assignment accounts for."""
    process = record.processes.get(context.process)
    readings = record.readings.get(context.process)
    return Row(
        holder=None,
        role=process.name if process else "unknown",
        pid=record.pid(context.process),
        reserved=0,
        assigned=(),
        mask=readings[-1].mask if readings else _NEVER_READ,
        device=record.label(context.device),
        uuid=_uuid(record, context.device),
        memory=max((size for _, size in context.memory), default=None),
    )


def placements(record: Record) -> tuple[Row, ...]:
    """Every trainable and actor, and all other work that reserved or used a GPU."""
    held = (stint for tenure in record.tenures for stint in tenure.stints if _matters(stint, tenure.attempt.root))
    loose = (stint for stint in record.stints if stint.holder is None and _matters(stint, None))
    bare = (bare_row(record, context) for context in record.own_contexts if context.process not in record.work_of)
    return (*rows_of(record, held), *rows_of(record, loose), *bare)


def _matters(stint: Stint, root: str | None) -> bool:
    work = stint.work
    return bool(stint.contexts) or work.id == root or (work.reserved > 0 and work.kind != "subprocess")


def _uuid(record: Record, device: DeviceId) -> str | None:
    return record.devices[device].uuid if device in record.devices else None
