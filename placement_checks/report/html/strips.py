"""Draws each card's utilisation and memory over time, as two strips under its bars.

A strip stacks the figures of all processes on the card, each in its holder's colour. Where a process has no level of
its own, the card's figure stands behind the others. Where that is lacking too, the time is marked as unknown.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from placement_checks.accounting.activity import Activity
from placement_checks.attribution import Attribution, memory
from placement_checks.attribution.model import Piece
from placement_checks.attribution.spans import Span, merged, peak, without
from placement_checks.checks import wording
from placement_checks.checks.account import accounts_of
from placement_checks.checks.facts import by_device, collect, size_of
from placement_checks.evidence.model import DeviceId, ProcessId
from placement_checks.report.html.axis import Axis
from placement_checks.report.html.columns import FINEST, TOP, Columns, Step, stacked

_MOST_CELLS = 50_000
"""How many columns a page has for either figure, counted over all cards and over the layers that lie on each other."""
_FEWEST_COLUMNS = 16
_INSTANT = 0.001
"""The seconds for which a figure is drawn that was seen only as its context ended."""


class Layer(NamedTuple):
    """The part of a strip that has one colour. `who` appears on hovering."""

    colour: str
    who: str
    path: str


class Strip(NamedTuple):
    """One figure of one card over time. Each of its paths may be empty."""

    layers: list[Layer]
    unknown: str
    """The share of each column for which a figure is lacking."""
    whole_card: str = ""
    """The card's own figure."""
    full: float = TOP
    """The figure at its top."""


class CardStrips(NamedTuple):
    """A card's two strips. Either is None if the evidence has no such figure for any card."""

    utilisation: Strip | None
    memory: Strip | None
    is_by_holder: bool
    """False if the card had more holders than there are columns, so that all share one colour."""


@dataclass
class Strips:
    """The strips of the cards that have anything to show, and the columns that they share."""

    columns: Columns
    of_card: dict[DeviceId, CardStrips]

    @property
    def all(self) -> list[Strip]:
        return [strip for card in self.of_card.values() for strip in (card.utilisation, card.memory) if strip]


def strips_of(attribution: Attribution, axis: Axis, colours: Mapping[str, str]) -> Strips:
    evidence, pieces = attribution.evidence, by_device(attribution.pieces)
    traced = collect((trace.device, trace.process) for trace in evidence.utilisation)
    has_levels, has_sizes = bool(traced), any(context.memory for context in evidence.contexts)
    most_layers = len(set(colours.values())) + 1
    depth = sum(min(peak((piece.start, piece.end, 1) for piece in own), most_layers) for own in pieces.values())
    columns = Columns(axis, max(_FEWEST_COLUMNS, min(FINEST, _MOST_CELLS // max(depth, len(traced), 1))))
    unread = collect((gap.device, gap) for gap in evidence.gaps if gap.kind == "nvml")
    activity, of_card = accounts_of(attribution).activity, {}
    for device in dict.fromkeys([*pieces, *traced]):
        there = pieces.get(device, [])
        is_by_holder = len({piece.holder.id for piece in there if piece.holder}) <= columns.count
        blind = merged(unread[None] + unread[device])
        card = _Card(attribution, device, there, colours if is_by_holder else {}, columns, blind)
        utilisation = card.utilisation(activity, filter(None, traced[device])) if has_levels else None
        if there or (utilisation and (utilisation.layers or utilisation.whole_card)):
            of_card[device] = CardStrips(utilisation, card.memory() if has_sizes else None, is_by_holder)
    return Strips(columns, of_card)


@dataclass
class _Card:
    """Makes the strips of one card. `blind` are the spans in which NVML was not read, whatever a figure may say."""

    attribution: Attribution
    device: DeviceId
    pieces: list[Piece]
    colours: Mapping[str, str]
    columns: Columns
    blind: list[Span]

    def utilisation(self, activity: Activity, traced: Iterable[ProcessId]) -> Strip:
        steps: dict[str, list[Step]] = defaultdict(list)
        lacking: list[Span] = []
        by_process = collect((piece.context.process, piece) for piece in self.pieces)
        for process, pieces in by_process.items():
            for piece, span in self._traced_spans(pieces):
                # Only what NVML lists under a process's own PID is known to be that process's.
                runs = activity.runs(process, self.device, *span) if piece.context.source == "nvml" else []
                steps[self._colour(piece)] += runs
                lacking += _uncovered(piece, runs)
        for process in dict.fromkeys(traced):
            if process not in by_process:  # it came and went between two looks
                steps[""] += activity.runs(process, self.device, -math.inf, math.inf)
        whole = activity.runs(None, self.device, -math.inf, math.inf)
        paths = stacked(self.columns.means(self._seen(own)) for own in steps.values())
        return Strip(
            layers=self._layers(steps, paths),
            unknown=self._unknown(without(merged(lacking), [Span(start, end) for start, end, _ in whole])),
            whole_card=next(stacked([self.columns.means(self._seen(whole))])) if whole else "",
        )

    def memory(self) -> Strip:
        steps: dict[str, list[Step]] = defaultdict(list)
        last_pieces = {}
        for piece in self.pieces:
            steps[self._colour(piece)] += _sizes(piece)
            last_pieces[id(piece.context)] = piece
        for piece in last_pieces.values():
            for at, size in piece.context.memory[-1:]:
                if at >= piece.end:
                    steps[self._colour(piece)].append((at, at + _INSTANT, size))
        peaks = self.columns.peaks([self._seen(own) for own in steps.values()])
        highest = max(map(sum, zip(*peaks, strict=True)), default=0)
        full: float = size_of(self.attribution, self.device) or highest or 1
        while 0 < highest <= full / 4:  # or the holders' layers would be too thin to see
            full /= 4
        unknown = self._unknown(merged(piece for piece in self.pieces if not piece.context.memory))
        return Strip(self._layers(steps, stacked(peaks, full)), unknown, full=full)

    def _traced_spans(self, pieces: list[Piece]) -> Iterator[tuple[Piece, Span]]:
        """Each piece of one process, with the span of its trace. Looks see only the middle of what a trace shows."""
        if self.attribution.shows("whole_run"):
            return ((piece, Span(piece.start, piece.end)) for piece in pieces)
        pieces = sorted(pieces, key=lambda piece: piece.start)
        edges = [-math.inf, *(piece.start for piece in pieces[1:]), math.inf]
        return zip(pieces, map(Span, edges, edges[1:]), strict=True)

    def _colour(self, piece: Piece) -> str:
        return self.colours.get(piece.holder.name, "") if piece.holder else ""

    def _layers(self, colours: Iterable[str], paths: Iterable[str]) -> list[Layer]:
        by_colour = collect((self._colour(piece), piece) for piece in self.pieces)
        return [
            Layer(colour, wording.some(map(self._name, by_colour[colour])) or "other processes", path)
            for colour, path in zip(colours, paths, strict=True)
            if path
        ]

    def _name(self, piece: Piece) -> str:
        return piece.holder.name if piece.holder else wording.process(self.attribution, piece.context.process)

    def _seen(self, steps: Sequence[Step]) -> Sequence[Step]:
        if not self.blind:
            return steps
        return [(*part, figure) for start, end, figure in steps for part in without([Span(start, end)], self.blind)]

    def _unknown(self, spans: list[Span]) -> str:
        spans = merged(spans + self.blind)
        return next(stacked([self.columns.means((*span, TOP) for span in spans)])) if spans else ""


def _uncovered(piece: Piece, steps: Iterable[Step]) -> Iterator[Span]:
    """What some steps, which are in order, leave of a piece."""
    reached = piece.start
    for start, end, _ in (*steps, (piece.end, piece.end, 0)):
        if reached < min(start, piece.end):
            yield Span(reached, min(start, piece.end))
        reached = max(reached, end)


def _sizes(piece: Piece) -> Iterator[Step]:
    figures = memory.figures(piece.context, piece)
    for position, (at, size) in enumerate(figures, start=1):
        start, end = max(at, piece.start), figures[position][0] if position < len(figures) else piece.end
        if start < end:
            yield start, end, size
