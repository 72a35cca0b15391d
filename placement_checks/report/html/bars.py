"""What each process had to do with each device, and when."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from placement_checks.checks import wording
from placement_checks.checks.intervals import Span, Timeline, merged, within
from placement_checks.checks.record import Record, Stint, narrowed
from placement_checks.evidence.model import Assignment, Context, DeviceId, Holder, ProcessId
from placement_checks.report.html.blame import Worker

Kind = Literal["assigned", "masked", "used", "stray", "outside", "doubtful", "stranger", "tenant"]

MEANINGS: dict[Kind, str] = {
    "assigned": "assigned",
    "used": "used",
    "stray": "used, but not assigned",
    "masked": "in its mask, but not assigned",
    "outside": "held outside its work",
    "doubtful": "perhaps used",
    "stranger": "used by an unknown process",
    "tenant": "used since before the run",
}


class Piece(NamedTuple):
    start: float
    end: float
    kind: Kind


@dataclass(eq=False)
class Bar:
    device: DeviceId
    process: ProcessId
    who: str
    label: str = ""
    holder: Holder | None = None
    worker: Worker | None = None
    work: Assignment | None = None
    pieces: list[Piece] = field(default_factory=list)

    @property
    def start(self) -> float:
        return min(piece.start for piece in self.pieces)

    @property
    def end(self) -> float:
        return max(piece.end for piece in self.pieces)


def bars_of(record: Record) -> list[Bar]:
    stints = defaultdict(list)
    for stint in record.stints:
        stints[stint.work.process].append(stint)
    at_work = {process: Timeline(merged(own)) for process, own in stints.items()}
    bars = [bar for stint in record.stints for bar in _at_work(record, stint)]
    for context in record.evidence.contexts:
        bars += _apart_from_work(record, context, at_work.get(context.process, Timeline(())), stints[context.process])
    return bars


def _at_work(record: Record, stint: Stint) -> Iterator[Bar]:
    work = stint.work
    pieces: dict[DeviceId, list[Piece]] = defaultdict(list)
    for device in work.assigned if work.kind != "subprocess" else ():
        pieces[device].append(Piece(stint.start, stint.end, "assigned"))
    for device, spans in _masked_elsewhere(record, stint).items():
        pieces[device] += [Piece(*span, "masked") for span in merged(spans)]
    for context in stint.contexts:
        # Where Ray's ids could not be resolved, this says too much rather than too little.
        kind: Kind = "used" if context.device in work.assigned else "stray"
        pieces[context.device].append(Piece(*within(context.start, context.end, stint), kind))
    name = stint.holder.name if stint.holder else f"PID {record.pid(work.process)}"
    label = name if work.role in ("trainable", "actor") else f"{name} ({work.role})"
    who, worker = wording.who(record, stint), Worker.of_stint(record, stint)
    for device, own in pieces.items():
        yield Bar(device, work.process, who, label, stint.holder, worker, work, own)


def _masked_elsewhere(record: Record, stint: Stint) -> dict[DeviceId, list[Span]]:
    """A narrowed mask can fail a check by itself, so a collision may have nothing else to show."""
    work = stint.work
    end = min(stint.end, record.worker_of(work).end)
    readings = record.readings_during(work, stint.start, end) if stint.start < end else []
    spans = defaultdict(list)
    for position, reading in enumerate(readings, start=1):
        until = readings[position].at if position < len(readings) else end
        for device in reading.visible if narrowed(reading, work) else ():
            if device not in work.assigned:
                spans[device].append(within(reading.at, until, Span(stint.start, end)))
    return spans


def _apart_from_work(record: Record, context: Context, at_work: Timeline[Span], stints: Sequence[Stint]) -> list[Bar]:
    """So that every context in the record is drawn, whoever had it."""
    origin = record.origin(context.process)
    who = wording.process(record, context.process)
    if origin != "run" or context.doubtful:
        kind: Kind = "doubtful" if context.doubtful else "tenant" if origin == "before" else "stranger"
        return [Bar(context.device, context.process, who, who, pieces=[Piece(context.start, context.end, kind)])]
    bars = []
    for span in _uncovered(context, at_work):
        last = min(stints, key=lambda stint: abs(stint.end - span.start), default=None)
        bar = Bar(context.device, context.process, who, "" if last else who, pieces=[Piece(*span, "outside")])
        if last:
            bar.who, bar.holder, bar.worker = wording.who(record, last), last.holder, Worker.of_stint(record, last)
        bars.append(bar)
    return bars


def _uncovered(context: Context, at_work: Timeline[Span]) -> Iterator[Span]:
    reached = -math.inf
    for span in at_work.touching(context.start, context.end):
        if span.start > (start := max(reached, context.start)):
            yield Span(start, span.start)
        reached = span.end
    if reached < context.end:
        yield Span(max(reached, context.start), context.end)
