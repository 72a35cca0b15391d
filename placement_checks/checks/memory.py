"""Checks on how much of a card was taken."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from placement_checks.checks import wording
from placement_checks.checks.doubts import Doubts, unresolved_among
from placement_checks.checks.findings import MOST_ROWS, Findings, Judgement, finding, findings
from placement_checks.checks.intervals import peak, within
from placement_checks.checks.record import WHOLE, Record, Stint, Tenure, reading_time, share
from placement_checks.checks.result import Finding, Row
from placement_checks.checks.rows import bare_row, figures, rows_of
from placement_checks.evidence.model import Context, DeviceId
from placement_checks.units import format_size


class _Usage(NamedTuple):
    tenure: Tenure
    device: DeviceId
    peak: int
    share: float
    card: int


def memory_within_share(record: Record, doubts: Doubts) -> Judgement:
    def describe(usage: _Usage) -> Finding:
        where = wording.devices(record, [usage.device])
        message = (
            f"{usage.tenure.holder.name} peaked at {format_size(usage.peak)} on {where}, but its share of"
            f" {usage.share:.4g} is {format_size(usage.share * usage.card)} of {format_size(usage.card)};"
            f" the honest fraction is {math.ceil(100 * usage.peak / usage.card) / 100:g}."
        )
        return finding(record, message, "share_is_no_limit", _on_gpus(usage.tenure))

    def describe_unsized(device: DeviceId) -> Finding:
        return finding(record, f"The size of {wording.devices(record, [device])} is not known.", "no_memory_figures")

    sizes = {device.id: device.memory for device in record.devices.values() if device.memory}
    usages, unsized = [], set()
    for tenure in record.tenures:
        if any(stint.work.id in record.unresolved for stint in tenure.stints):
            continue
        for device in sorted(tenure.used):
            if device not in sizes:
                unsized.add(device)
                continue
            own = (stint for stint in tenure.workers if device in stint.work.assigned)
            units = peak((*within(stint.start, stint.end, stint), share(stint.work)) for stint in own)
            most = min(peak_memory(record, tenure, [device]), sizes[device])
            usages.append(_Usage(tenure, device, most, units / WHOLE, sizes[device]))
    unknown = findings(sorted(unsized), describe_unsized) + unresolved_among(record, record.workers)
    return Judgement(
        failures=findings([usage for usage in usages if usage.peak > usage.share * usage.card], describe),
        doubts=doubts.during(record.tenures) + _unmeasured(record) + unknown,
        proven=f"The highest peak, {format_size(max(it.peak for it in usages))}, was within its share."
        if usages
        else None,
    )


def max_memory(record: Record, doubts: Doubts, limit: int) -> Judgement:
    def describe(tenure: Tenure) -> Finding:
        message = f"{tenure.holder.name} peaked at {format_size(peaks[tenure])}, above {format_size(limit)}."
        return finding(record, message, "memory_over_limit", _on_gpus(tenure))

    peaks = {tenure: peak_memory(record, tenure, used) for tenure in record.tenures if (used := tenure.used)}
    return Judgement(
        failures=findings([tenure for tenure, most in peaks.items() if most > limit], describe),
        doubts=doubts.during(record.tenures) + _unmeasured(record),
        proven=f"The highest peak was {format_size(max(peaks.values()))}." if peaks else None,
    )


def _on_gpus(tenure: Tenure) -> list[Stint]:
    return [stint for stint in tenure.stints if stint.contexts]


def peak_memory(record: Record, tenure: Tenure, devices: Collection[DeviceId]) -> int:
    uses = [(stint, context) for stint in tenure.stints for context in stint.contexts if context.device in devices]
    sampled = peak(step for stint, context in uses for step in _steps(stint, context))
    highest = (size for stint, context in uses for _, size in figures(context, stint))
    return max([sampled, *highest, *(_spike(record, tenure, stint, context) for stint, context in uses)])


def _steps(stint: Stint, context: Context) -> Iterator[tuple[float, float, int]]:
    """Each figure with the time for which it held."""
    steps = figures(context, stint)
    for position, (at, size) in enumerate(steps, start=1):
        start, end = within(at, steps[position][0] if position < len(steps) else context.end, stint)
        if position < len(steps):
            # A figure at the very end is given a sliver of time, which the one before must not also fill.
            end = min(end, within(steps[position][0], context.end, stint).start)
        if start < end:
            yield start, end, size


def _spike(record: Record, tenure: Tenure, stint: Stint, context: Context) -> int:
    """What the allocator's own peak shows, if it rose in this stint: that catches a spike between two samples."""
    work = stint.work
    readings = record.readings.get(work.process, [])
    # The closing reading may come after Tune has called the trial complete.
    end = work.end if record.tenure_at(work, work.end) is tenure else stint.end
    first, last = (bisect_right(readings, at, key=reading_time) - 1 for at in (stint.start, end))
    inherited = first > 0 or (first == 0 and readings[0].at < stint.start)
    before = readings[first].allocator.get(context.device, 0) if inherited else 0
    after = max((it.allocator.get(context.device, 0) for it in readings[max(first, 0) : last + 1]), default=0)
    return after + (context.overhead or 0) if after > before else 0


def _unmeasured(record: Record) -> Findings:
    def describe(stint: Stint) -> Finding:
        return finding(record, f"No memory figure for {wording.who(record, stint)}.", "no_memory_figures", [stint])

    def lacks_figures(stint: Stint) -> bool:
        measured = {context.device for context in stint.contexts if figures(context, stint)}
        return any(
            not figures(context, stint) and not (context.source == "libcuda" and context.device in measured)
            for context in stint.contexts
        )

    return findings([stint for tenure in record.tenures for stint in tenure.stints if lacks_figures(stint)], describe)


def max_context_overhead(record: Record, doubts: Doubts, limit: int) -> Judgement:
    def describe_unknown(context: Context) -> Finding:
        message = f"No overhead figure for {wording.process(record, context.process)}."
        return finding(record, message, "no_memory_figures", rows=_overhead_rows(record, [context]))

    costly = defaultdict(list)
    for context in record.own_contexts:
        if (context.overhead or 0) > limit:
            costly[context.device].append(context)
    measured = {(context.process, context.device) for context in record.own_contexts if context.overhead is not None}
    unknown = [context for context in record.own_contexts if (context.process, context.device) not in measured]
    highest = max((context.overhead or 0 for context in record.own_contexts), default=None)
    return Judgement(
        failures=findings(costly.values(), lambda contexts: _overhead(record, contexts, limit)),
        doubts=doubts.during(record.assignments.values()) + findings(unknown, describe_unknown),
        proven=None if highest is None else f"The highest overhead was {format_size(highest)}.",
    )


def _overhead(record: Record, contexts: list[Context], limit: int) -> Finding:
    worst = max(contexts, key=lambda context: context.overhead or 0)
    overhead = worst.overhead or 0
    size = max([overhead, *(size for _, size in worst.memory)])
    count = wording.counted(len({context.process for context in contexts}), "process", "processes")
    message = (
        f"{count} on {wording.devices(record, [worst.device])} cost up to {format_size(overhead)} each beyond"
        f" {format_size(size - overhead)} of tensors, above {format_size(limit)}."
    )
    if (card := record.devices.get(worst.device)) and card.memory:
        message += f" {card.memory // size:,} such fit on its {format_size(card.memory)}."
    together = peak((*within(it.start, it.end, it), it.overhead or 0) for it in contexts)
    if together > overhead:
        message += f" One actor for them all would save {format_size(together - overhead)}."
    stints = [stint for context in contexts[:MOST_ROWS] if (stint := _stint_of(record, context))]
    return finding(record, message, "context_per_process", stints, rows=_overhead_rows(record, contexts))


def _stint_of(record: Record, context: Context) -> Stint | None:
    work = next((work for work in record.work_of.get(context.process, ()) if work.end >= context.start), None)
    if work is None:
        return None
    return Stint(work, record.whole(work, context.start).holder, work.start, max(work.end, context.end), [context])


def _overhead_rows(record: Record, contexts: Iterable[Context]) -> Iterator[Row]:
    for context in contexts:
        stint = _stint_of(record, context)
        row = next(rows_of(record, [stint])) if stint else bare_row(record, context)
        yield row._replace(overhead=context.overhead)
