"""Says what came of each moment of a hold, by the contexts on its card and their traces of utilisation.

A process's own trace decides wherever it has a level. Where it has none, as under MPS or in a container, the card's
trace does, but only while nobody else is on the card. All else is unknown. Time in which a worker was not busy is
unknown too while something else on the card may have been its work.
"""

import functools
import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter, itemgetter
from typing import NamedTuple

from placement_checks.accounting.model import Hold, Part, Stretch
from placement_checks.attribution import Attribution
from placement_checks.attribution.model import Piece, Relation, Work
from placement_checks.attribution.spans import Span, Timeline, edges, merged, without
from placement_checks.evidence.model import Context, DeviceId, Gap, ProcessId
from placement_checks.evidence.usage import TICK, UNKNOWN, Trace

Run = tuple[float, float, int]
"""A span with one level, as (start, end, level)."""
_Place = tuple[ProcessId | None, DeviceId]
_START, _END, _TRACE_START = itemgetter(0), itemgetter(1), attrgetter("start")
_MOST_READ = 4096
_BLIND = 1000
"""A level that outranks all others, for a time in which NVML was not read."""


class _Presence(NamedTuple):
    """A span in which a process that works for a hold had a context on its card."""

    start: float
    end: float
    process: ProcessId
    is_listed: bool
    """Whether NVML listed it under its own PID, so that a trace under its name is its own."""


class _Mark(NamedTuple):
    """A span that is busy at some level, or `UNKNOWN`, or `_BLIND`."""

    start: float
    end: float
    level: int


class Activity:
    """How busy the cards of one run were. `borrowed` gives the pieces of others that count as a worker's own use."""

    def __init__(self, attribution: Attribution, holds: Sequence[Hold], borrowed: Iterable[tuple[Work, Piece]]) -> None:
        self._attribution, self._holds = attribution, holds
        evidence = attribution.evidence
        self._sees_all = attribution.shows("whole_run")
        self._traces: dict[_Place, list[Trace]] = defaultdict(list)
        for trace in evidence.utilisation:
            self._traces[trace.process, trace.device].append(trace)
        self._contexts: dict[_Place, list[Context]] = defaultdict(list)
        for context in evidence.contexts:
            if not context.doubtful:
                self._contexts[context.process, context.device].append(context)
        self._helping: dict[tuple[str, DeviceId], list[Piece]] = defaultdict(list)
        """The pieces that count for other work than their own, by the id of its assignment or holder, and the card."""
        self._add_helpers(borrowed)
        self._gaps: dict[DeviceId | None, list[Gap]] = defaultdict(list)
        for gap in attribution.gaps:
            self._gaps[gap.device].append(gap)
        self._read: dict[_Place, list[Run]] = {}
        """The traces that were lately read. A worker may have thousands of holds, each of which needs its trace."""
        self._traced: dict[_Place, list[Span]] = {}
        """Seen from outside, the spans in which each process's level is known."""
        self._occupants: dict[DeviceId, Timeline[_Occupant]] = {}
        self._strangers = self._strangers_by_card()
        self._is_plain = self._sees_all and not self._gaps and not self._strangers

    def stretches(self, hold: Hold) -> list[Stretch]:
        """Returns the hold's stretches, in order. They cover it exactly."""
        if hold.beside:
            return self._like_those_beside(hold)
        if hold.work is None:
            hiding = (gap for gap in self._gaps_on(None) if gap.kind in ("unrecorded", "unobserved"))
            return _painted(hold, [_Mark(gap.start, gap.end, UNKNOWN) for gap in hiding], math.inf, "empty")
        if hold.device is None:
            return [(hold.start, hold.end, "unknown", 0)]
        if self._is_plain and not (self._helping and self._has_helpers(hold, hold.work)):
            plain = self._plain_stretches(hold, (hold.work.assignment.process, hold.device))
            if plain:
                return plain
        presences = self._presences(hold, hold.work, hold.device)
        marks = self._doubts(hold, hold.device, presences) if self._gaps or self._strangers else []
        opened = hold.end
        for presence in presences:
            opened = min(opened, presence.start)
            marks += self._marks(hold, hold.device, presence, presences)
        return _painted(hold, marks, opened, "starting")

    def is_all_empty(self, hold: Hold) -> bool:
        """Whether the hold is known to be one empty stretch, without working out its stretches."""
        return hold.work is None and not hold.beside and not self._gaps

    def runs(self, process: ProcessId | None, device: DeviceId, start: float, end: float) -> list[Run]:
        """Returns the known levels of a process, or with None of the whole card, within a span and in order."""
        runs = self._runs(process, device)
        first, last = bisect_right(runs, start, key=_END), bisect_left(runs, end, key=_START)
        return [(max(since, start), min(until, end), level) for since, until, level in runs[first:last]]

    def maybe_busy(self, device: DeviceId, during: list[Span]) -> list[Span]:
        """Returns the spans in which a card was busy, for whomever, or in which that is not known.

        They are right within the spans `during`, which are in order and without overlap.
        """
        spans = [Span(gap.start, gap.end) for gap in self._gaps_on(device) if gap.kind == "nvml"]
        ends = [span.end for span in during]
        for context in self._contexts_by_card[device]:
            position = bisect_right(ends, context.start)
            if position < len(ends) and during[position].start < context.end:
                own = self.runs(context.process, device, context.start, context.end) if context.source == "nvml" else []
                spans += without([Span(context.start, context.end)], _idle(own))
        whole = [run for span in during for run in self.runs(None, device, *span)]
        return merged([*without(merged(spans), _idle(whole)), *(Span(run[0], run[1]) for run in whole if run[2])])

    def metered(self, device: DeviceId) -> Span | None:
        """Returns the span from the first reading of a card's utilisation to the last. Older evidence has none."""
        traces = self._traces.get((None, device))
        if not traces:
            return None
        return Span(min(trace.start for trace in traces), max(traces, key=_TRACE_START).end)

    def _like_those_beside(self, hold: Hold) -> list[Stretch]:
        theirs = [stretch for worker in hold.beside for stretch in self.stretches(worker)]
        marks = [
            _Mark(start, end, level or UNKNOWN) for start, end, part, level in theirs if level or part == "unknown"
        ]
        opened = min((start for start, _, part, _ in theirs if part in ("busy", "idle")), default=math.inf)
        return _painted(hold, marks, opened, "starting")

    def _gaps_on(self, device: DeviceId | None) -> list[Gap]:
        """The gaps of one card, with those of all."""
        return self._gaps.get(None, []) + (self._gaps.get(device, []) if device else [])

    def _plain_stretches(self, hold: Hold, place: _Place) -> list[Stretch] | None:
        """Returns the stretches of a hold whose one context has one trace, or None if there is more to it.

        This is a short cut for nearly every trial of a large sweep.
        """
        contexts, traces = self._contexts.get(place, ()), self._traces.get(place, ())
        if not contexts:
            return [(hold.start, hold.end, "starting", 0)]
        if len(contexts) != 1 or len(traces) != 1:
            return None
        context, trace, reached, end = contexts[0], traces[0], hold.start, hold.end
        opened, closed = context.start, context.end if context.end < end else end
        is_within = reached <= opened < closed and trace.start <= opened
        if not is_within or context.source != "nvml":
            return None
        stretches: list[Stretch] = [(reached, opened, "starting", 0)] if reached < opened else []
        reached = opened
        for _, until, level in trace.runs():
            until = until if until < closed else closed
            if until > reached:
                if level == UNKNOWN:
                    return None
                stretches.append((reached, until, "busy" if level else "idle", level))
                reached = until
        if reached < closed:
            return None
        if closed < end:
            stretches.append((closed, end, "idle", 0))
        return stretches

    def _add_helpers(self, borrowed: Iterable[tuple[Work, Piece]]) -> None:
        """Notes the pieces of subprocesses, of a holder's work on cards that it did not reserve, and of borrowers."""
        for work in self._attribution.work:
            if work.assignment.kind == "subprocess":
                for piece in work.pieces:
                    self._helping[work.assignment.worker, piece.context.device].append(piece)
        related, attempts_of = self._attribution.related, self._attribution.attempts_of
        for piece in related[Relation.UNRESERVED] + related[Relation.STRAY]:
            holder = piece.holder
            attempts = attempts_of[holder.id] if holder else ()
            # A holder's only worker has no other whose card it could be on.
            if holder and (len(attempts) != 1 or len(attempts[0].work) != 1 or attempts[0].work[0] is not piece.work):
                self._helping[holder.id, piece.context.device].append(piece)
        for lender, piece in borrowed:
            self._helping[lender.assignment.id, piece.context.device].append(piece)

    def _strangers_by_card(self) -> dict[DeviceId, Timeline[_Presence]]:
        """The processes on each card that nothing ties to a holder, or rules out as one's."""
        strangers = defaultdict(list)
        for relation in (Relation.UNATTRIBUTED, Relation.DOUBTFUL):
            for piece in self._attribution.related[relation]:
                strangers[piece.context.device].append(self._presence(piece.context, piece))
        for process, device in () if self._sees_all else self._traces.keys() - self._contexts.keys():
            for trace in self._traces[process, device] if process else ():  # it came and went between two looks
                strangers[device] += (_Presence(run[0], run[1], process or "", True) for run in trace.runs())
        return {device: Timeline(presences) for device, presences in strangers.items()}

    def _runs(self, process: ProcessId | None, device: DeviceId) -> list[Run]:
        """All the known levels of a process, or with None of the whole card."""
        if (process, device) in self._read:
            return self._read[process, device]
        if len(self._read) >= _MOST_READ:
            self._read.clear()
        runs = self._read[process, device] = []
        for trace in sorted(self._traces.get((process, device), ()), key=_TRACE_START):
            reached = runs[-1][1] if runs else -math.inf  # two samplers on one machine both trace each card
            runs += [
                (start if start > reached else reached, end, level)
                for start, end, level in trace.runs()
                if level != UNKNOWN and end > reached
            ]
        return runs

    def _has_helpers(self, hold: Hold, work: Work) -> bool:
        holder = hold.holder.id if hold.holder else ""
        return (work.assignment.id, hold.device) in self._helping or (holder, hold.device) in self._helping

    def _presences(self, hold: Hold, work: Work, device: DeviceId) -> list[_Presence]:
        """All that works for the hold on its card. What had left before the hold began does not count."""
        assignment = work.assignment
        presences = [self._presence(context) for context in self._contexts.get((assignment.process, device), ())]
        if not self._sees_all and len(presences) > 1:  # the parts of a long context all reach as far as its trace
            presences = [_Presence(*span, assignment.process, is_listed=True) for span in merged(presences)]
        if self._helping:
            for owner in {assignment.id, hold.holder.id if hold.holder else ""}:
                presences += (self._presence(piece.context, piece) for piece in self._helping.get((owner, device), ()))
        if not self._sees_all and self._strangers:
            presences += self._nameless(hold, device)
        return [presence for presence in presences if presence.start < hold.end and presence.end >= hold.start]

    def _presence(self, context: Context, piece: Piece | None = None) -> _Presence:
        """The span of a context, or of a piece of it. Looks see only its middle, and its trace shows the rest."""
        start, end = (piece.start, piece.end) if piece else (context.start, context.end)
        if not self._sees_all:
            where = context.process, context.device
            if where not in self._traced:
                self._traced[where] = merged(Span(run[0], run[1]) for run in self._runs(*where))
            for span in self._traced[where]:
                if start == context.start and span.start < start <= span.end:
                    start = min(start, span.start + TICK / 2)
                if end == context.end and span.start <= end < span.end:
                    end = span.end
        return _Presence(start, end, context.process, context.source == "nvml")

    def _nameless(self, hold: Hold, device: DeviceId) -> Iterator[_Presence]:
        """The rows whose PIDs name no process, as in a container. From outside they are taken for the holder's."""
        strangers = self._strangers.get(device)
        before, after = hold.work.assignment.margins if hold.work else (0, 0)
        for stranger in strangers.touching(hold.start, hold.end) if strangers else ():
            process = self._attribution.processes.get(stranger.process)
            if process and not process.name:
                yield _Presence(stranger.start - before, stranger.end + after, stranger.process, is_listed=False)

    def _marks(self, hold: Hold, device: DeviceId, presence: _Presence, own: list[_Presence]) -> list[_Mark]:
        """The busy and the unknown spans of one presence within a hold."""
        reached, end = max(presence.start, hold.start), min(presence.end, hold.end)
        marks = []
        for since, until, level in self.runs(presence.process, device, reached, end) if presence.is_listed else ():
            if reached < since:
                marks += self._marks_by_card(hold, device, Span(reached, since), own)
            if level:
                marks.append(_Mark(since, until, level))
            reached = until
        if reached < end:
            marks += self._marks_by_card(hold, device, Span(reached, end), own)
        return marks

    def _marks_by_card(self, hold: Hold, device: DeviceId, span: Span, own: list[_Presence]) -> list[_Mark]:
        """The marks for a span without a level of the process's own: the card's where the holder was alone on it."""
        runs = self.runs(None, device, *span)
        if not runs:
            return [_Mark(*span, UNKNOWN)]
        processes = {presence.process for presence in own}
        shared = merged(
            other
            for other in self._on_card(device).touching(*span)
            if not (other.holder is hold.holder is not None or other.process in processes or other.hold is hold)
        )
        alone = [(part, run) for part in without([span], shared) for run in self.runs(None, device, *part)]
        unknown = without([span], [Span(run[0], run[1]) for _, run in alone])
        return [*(_Mark(*run) for _, run in alone if run[2]), *(_Mark(*part, UNKNOWN) for part in unknown)]

    def _on_card(self, device: DeviceId) -> Timeline["_Occupant"]:
        """Everyone who may have had a part in the card's own figure."""
        if device in self._occupants:
            return self._occupants[device]
        processes = self._attribution.processes
        occupants = [
            _Occupant(piece.start, piece.end, piece.holder, piece.context.process)
            for piece in self._pieces_by_card[device]
            if piece.context.process not in processes or processes[piece.context.process].origin != "mps"
        ]
        occupants += (_Occupant(gap.start, gap.end) for gap in self._gaps_on(device) if gap.kind == "shared_row")
        if not self._sees_all:  # nothing tells whose a nameless row is, if several have reserved the card
            on_card = (hold for hold in self._holds if hold.work and hold.device == device)
            occupants += (_Occupant(hold.start, hold.end, hold.holder, hold=hold) for hold in on_card)
        return self._occupants.setdefault(device, Timeline(occupants))

    def _doubts(self, hold: Hold, device: DeviceId, own: list[_Presence]) -> list[_Mark]:
        """The spans in which the card was not read, or something there may have been the hold's work, unseen."""
        processes = {presence.process for presence in own} | {hold.work.assignment.process if hold.work else ""}
        marks = []
        for gap in self._gaps_on(device):
            if gap.kind == "nvml":
                marks.append(_Mark(gap.start, gap.end, _BLIND))
            elif gap.kind == "shared_row" or (gap.process and self._may_work_for(gap.process, hold)):
                marks.append(_Mark(gap.start, gap.end, UNKNOWN))
        strangers = self._strangers.get(device)
        for stranger in strangers.touching(hold.start, hold.end) if strangers else ():
            if stranger.process not in processes:
                span = Span(max(stranger.start, hold.start), min(stranger.end, hold.end))
                idle = _idle(self.runs(stranger.process, device, *span))
                marks += (_Mark(*part, UNKNOWN) for part in without([span], idle))
        return marks

    def _may_work_for(self, process: ProcessId, hold: Hold) -> bool:
        assignments = self._attribution.assignments_of.get(process)
        return not assignments or any(hold.work and hold.work.assignment.root == own.root for own in assignments)

    @functools.cached_property
    def _pieces_by_card(self) -> dict[DeviceId, list[Piece]]:
        pieces = defaultdict(list)
        for piece in self._attribution.pieces:
            pieces[piece.context.device].append(piece)
        return pieces

    @functools.cached_property
    def _contexts_by_card(self) -> dict[DeviceId, list[Context]]:
        contexts = defaultdict(list)
        for context in self._attribution.evidence.contexts:
            contexts[context.device].append(context)
        return contexts


class _Occupant(NamedTuple):
    """Someone who is on a card, or may be, for a span."""

    start: float
    end: float
    holder: object = None
    process: ProcessId | None = None
    hold: Hold | None = None


def _idle(runs: Iterable[Run]) -> list[Span]:
    return [Span(start, end) for start, end, level in runs if level == 0]


def _painted(hold: Hold, marks: list[_Mark], opened: float, at_first: Part) -> list[Stretch]:
    """Returns the stretches of a hold. What no mark covers is `at_first` until a context is `opened`, and then idle."""
    stretches: list[Stretch] = []
    reached = hold.start
    for start, end, level in (*_flattened(marks, hold), (hold.end, hold.end, UNKNOWN)):
        if reached < min(opened, start):
            stretches.append((reached, min(opened, start), at_first, 0))
        if max(reached, opened) < start:
            stretches.append((max(reached, opened), start, "idle", 0))
        if start < end:
            stretches.append((start, end, "unknown", 0) if level in (UNKNOWN, _BLIND) else (start, end, "busy", level))
        reached = end
    return stretches


def _flattened(marks: list[_Mark], hold: Hold) -> list[_Mark]:
    """Returns the marks within the hold, in order and without overlap. The levels of several processes add up."""
    reached = hold.start
    for mark in marks:
        if not reached <= mark.start <= mark.end <= hold.end:
            break
        reached = mark.end
    else:
        return marks
    marks = [_Mark(max(start, hold.start), min(end, hold.end), level) for start, end, level in marks]
    flat, reached = [], hold.start
    present: dict[int, tuple[int, float]] = {}
    for begins, position in edges(marks):
        at = marks[position].start if begins else marks[position].end
        if present and reached < at:
            levels = set(present.values())
            busy = min(sum(level for level, _ in levels if level > 0), 100)
            flat.append(
                _Mark(reached, at, UNKNOWN if not busy or any(level == _BLIND for level, _ in levels) else busy)
            )
        reached = at
        if begins:
            # Two processes that go by the card's figure have the same marks, which count once.
            present[position] = marks[position].level, marks[position].end
        else:
            del present[position]
    return flat
