"""Works out how much GPU memory some pieces of contexts, or an attempt of a holder, took at most. Sizes are bytes.

Every peak that a check judges or a report shows comes from here. There are two sources. NVML's figure for a process is
sampled, and so can miss a short spike. Torch's allocator keeps its own peak, which misses nothing but covers only
torch's memory. The higher of the two counts. A holder is a Tune trial, or an actor or task with a GPU.

A piece is a span of one context's life in which its holder stays the same.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from operator import attrgetter, itemgetter
from typing import NamedTuple

from placement_checks.attribution import Attribution
from placement_checks.attribution.model import UNMEASURED, WHOLE, HolderAttempt, Piece
from placement_checks.attribution.spans import Timed, merged, peak, within
from placement_checks.evidence.model import Context, DeviceId

_AT, _TIME = attrgetter("at"), itemgetter(0)


class Usage(NamedTuple):
    """An attempt's peak on one device, beside its share of that device. None stands for a figure that is lacking."""

    attempt: HolderAttempt
    device: DeviceId
    peak: int | None
    share: float | None
    """The largest fraction of the device that its workers had reserved at one time."""
    card: int | None
    """The device's whole memory."""

    @property
    def allowed(self) -> float | None:
        """The attempt's share of the device, in bytes."""
        return self.share * self.card if self.share is not None and self.card else None

    @property
    def is_over(self) -> bool:
        return self.peak is not None and self.allowed is not None and self.peak > self.allowed


def usages(attribution: Attribution) -> Iterator[Usage]:
    """Yields the usage of each attempt on each device where it had a context that it may have used."""
    for attempt in attribution.attempts:
        is_known = not any(work.assignment.id in attribution.unresolved for work in attempt.work)
        for device in sorted(attempt.held):
            workers = (work for work in attempt.workers if device in work.assignment.assigned)
            share = peak((*within(work.start, work.end, work), work.share) for work in workers) / WHOLE
            card = (attribution.devices[device].memory or None) if device in attribution.devices else None
            most = of_attempt(attribution, attempt, device)
            yield Usage(attempt, device, min(most, card or most) or None, share if is_known else None, card)


def of_attempt(attribution: Attribution, attempt: HolderAttempt, device: DeviceId | None = None) -> int:
    """Returns the most that an attempt's processes held together at one moment, on one device or on all."""
    pieces = [piece for piece in attempt.pieces if device in (None, piece.context.device)]
    by_context: dict[int, list[Piece]] = defaultdict(list)
    for piece in pieces:
        by_context[id(piece.context)].append(piece)
    steps = (
        step
        for parts in by_context.values()
        for span in merged(parts)
        for step in _steps(parts[0].context, span, attempt)
    )
    return max(peak(steps), highest(attribution, pieces) or 0)


def highest(attribution: Attribution, pieces: Iterable[Piece]) -> int | None:
    """Returns the most memory in any one of the pieces, or None if none has a figure.

    That is NVML's figure, or more if torch's allocator shows a spike between two samples.
    """
    most = None
    for piece in pieces:
        if piece.peak == UNMEASURED:
            piece.peak = _highest_in(attribution, piece)
        if piece.peak is not None and (most is None or piece.peak > most):
            most = piece.peak
    return most


def _highest_in(attribution: Attribution, piece: Piece) -> int | None:
    most, context = None, piece.context
    is_whole = context.memory and piece.start <= context.memory[0][0] and context.memory[-1][0] <= piece.end
    for _, size in context.memory if is_whole else figures(context, piece):
        if most is None or size > most:
            most = size
    spike = _spike(attribution, piece) if piece.is_at_work else 0
    return spike if spike > (most or 0) else most


def figures(context: Context, during: Timed) -> tuple[tuple[float, int], ...]:
    """Returns NVML's figures for a span of the context as (time, bytes), from the one in force at its start."""
    first = max(bisect_right(context.memory, during.start, key=_TIME) - 1, 0)
    return context.memory[first : bisect_right(context.memory, during.end, key=_TIME)]


def _steps(context: Context, span: Timed, bounds: Timed) -> Iterator[tuple[float, float, int]]:
    """Yields each figure in a span as (start, end, bytes), for the time in which it held, clipped to `bounds`."""
    steps = figures(context, span)
    for position, (at, size) in enumerate(steps, start=1):
        start, end = within(max(at, span.start), steps[position][0] if position < len(steps) else span.end, bounds)
        if position < len(steps):
            # A figure at the very end is given a sliver of time, which the one before must not also fill.
            end = min(end, within(steps[position][0], span.end, bounds).start)
        if start < end:
            yield start, end, size


def _spike(attribution: Attribution, piece: Piece) -> int:
    """Returns the allocator's peak plus the context's overhead, if that peak rose in the piece's work, or else 0."""
    work = piece.work
    if work is None:
        return 0
    assignment, device = work.assignment, piece.context.device
    readings = attribution.readings(assignment.process)
    # The closing reading may come after Tune has called the trial complete.
    last_attempt = attribution.attempt_at(assignment, assignment.end)
    end = assignment.end if last_attempt is None or last_attempt.start <= work.start else work.end
    first, last = bisect_right(readings, work.start, key=_AT) - 1, bisect_right(readings, end, key=_AT)
    is_inherited = first > 0 or (first == 0 and readings[0].at < work.start)
    before = readings[first].allocator.get(device, 0) if is_inherited else 0
    after = 0
    for reading in readings[max(first, 0) : last]:
        if reading.allocator:
            after = max(after, reading.allocator.get(device, 0))
    return after + (piece.context.overhead or 0) if after > before else 0
