"""Lays out the page's timeline, which templates/timeline.html then draws.

Each device has a lane. In a lane, processes that are there at the same time get a track each, and a track is reused
once its process has gone. A long run is cut to a number of bars that a browser can show, by dropping ordinary ones.
"""

import heapq
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from placement_checks.accounting.model import Part
from placement_checks.attribution import Attribution
from placement_checks.checks.account import accounts_of
from placement_checks.checks.facts import collect
from placement_checks.checks.result import Result
from placement_checks.evidence.model import Device, DeviceId, Evidence, Gap
from placement_checks.report.html.axis import Axis
from placement_checks.report.html.bars import MEANINGS, Bar, Kind, bar_without_card, bars_of, mark_pauses
from placement_checks.report.html.blame import Blame, Mark
from placement_checks.report.html.columns import FINEST
from placement_checks.report.html.strips import Strips, strips_of
from placement_checks.report.html.waits import Queue, WaitsAlike, queue_of, waits_of

MOST_BARS = 10_000
"""The most bars that a page draws, so that a browser can still show it. Ordinary ones are dropped first."""
MOST_WAITS = 8
"""The most kinds of wait that get a row above the lanes."""
_MOST_WITHOUT_CARD = 1000
"""The most bars for reserved time that has no card. The longest are drawn."""
_ORDINARY = ("assigned", "used", "borrowed", "outside")
_COLOURS = 10
"""How many colours style.css has for holders."""
_MOST_GAPS = 200
"""The most gaps that a lane draws one by one. A single gap covers all the rest."""
_TALLEST_TRACK, _TALLEST_LANE, _ROOM_FOR_TEXT = 26, 208, 16  # pixels


@dataclass
class Lane:
    """One device over time: its bars, the places where checks failed, and the gaps in which it was not observed."""

    label: str
    id: DeviceId | None
    """None in the lane for reserved time that has no card."""
    device: Device | None
    tracks: list[list[Bar]]
    marks: list[Mark]
    gaps: list[Gap]

    @property
    def collisions(self) -> list[Mark]:
        return [mark for mark in self.marks if mark.place.collision]

    @property
    def other_marks(self) -> list[Mark]:
        return [mark for mark in self.marks if not mark.place.collision]

    @property
    def pitch(self) -> float:
        """The height of each track, in pixels."""
        room = _TALLEST_LANE if self.id else _TALLEST_LANE / 2
        return round(min(_TALLEST_TRACK, room / max(len(self.tracks), 1)), 3)

    @property
    def has_room_for_text(self) -> bool:
        return self.pitch >= _ROOM_FOR_TEXT


@dataclass
class Chart:
    """All devices' lanes on one axis, with what waited and what had no card. `drawn` and `left_out` count bars."""

    lanes: list[Lane]
    without_card: Lane
    waits: list[WaitsAlike]
    queue: Queue | None
    axis: Axis
    strips: Strips
    legend: dict[Kind, str]
    pauses: set[Part]
    """The kinds of pause that are marked."""
    unmarked: float
    """Pauses of up to so many seconds are not."""
    finest: float
    """Reservations without a card are drawn if they last for more seconds than this."""
    drawn: int
    left_out: int

    @property
    def narrowest_mark(self) -> float:
        """Its width, in percent of the axis."""
        return min((self.axis.box(mark.place)[1] for lane in self.lanes for mark in lane.marks), default=100)


def chart(attribution: Attribution, result: Result, blame: Blame) -> Chart:
    evidence, holds = attribution.evidence, accounts_of(attribution).holds
    everything = bars_of(attribution)
    by_waste = {entry.holder: rank for rank, entry in enumerate(result.gpu_time)}
    bars = sorted(everything, key=lambda bar: _claim_to_room(bar, blame, by_waste))[:MOST_BARS]
    lanes = _lanes(attribution, blame, bars, {bar.device for bar in everything if bar.device})
    waits = waits_of(evidence, result)
    waited = (span for alike in waits[:MOST_WAITS] for span in alike.spans)
    axis = Axis(chain(everything, holds, evidence.queued, waited, *(lane.gaps for lane in lanes)))
    finest = axis.length / FINEST

    cardless = [hold for hold in holds if hold.device is None and hold.end - hold.start > finest]
    cardless.sort(key=lambda hold: (not blame.failures_of_empty(hold), hold.start - hold.end))
    without_card = [bar_without_card(attribution, hold) for hold in cardless[:_MOST_WITHOUT_CARD]]
    bars += without_card
    # Without any figure of utilisation, all use would be one unknown pause, and hide the bars.
    unmarked = mark_pauses(attribution, bars, finest) if evidence.utilisation else 0
    kinds = {shape.kind for bar in bars for shape in bar.shapes}
    return Chart(
        lanes=lanes,
        without_card=Lane("", None, None, _tracks(without_card), [], []),
        waits=waits,
        queue=queue_of(evidence, axis),
        axis=axis,
        strips=strips_of(attribution, axis, colours_of(evidence)),
        legend={kind: meaning for kind, meaning in MEANINGS.items() if kind in kinds},
        pauses={pause.part for bar in bars for pause in bar.pauses},
        unmarked=unmarked,
        finest=finest,
        drawn=len(bars),
        left_out=len(everything) + len(cardless) - len(bars),
    )


def colours_of(evidence: Evidence) -> dict[str, str]:
    """The class in style.css that colours each holder, by its name."""
    return {holder.name: f"c{number % _COLOURS}" for number, holder in enumerate(evidence.holders)}


def _lanes(attribution: Attribution, blame: Blame, bars: Sequence[Bar], in_use: set[DeviceId]) -> list[Lane]:
    bars_on = collect((bar.device, bar) for bar in bars)
    marks = collect((mark.place.device, mark) for mark in blame.marks)
    known = sorted(attribution.devices.values(), key=lambda device: (device.host, device.index))
    ids = [device.id for device in known if device.offered or device.id in in_use]
    ids += sorted(in_use - attribution.devices.keys())
    lanes = []
    for device_id in ids:
        label, device = attribution.label(device_id), attribution.devices.get(device_id)
        tracks, gaps = _tracks(bars_on[device_id]), _gaps(attribution, device_id)
        lanes.append(Lane(label, device_id, device, tracks, marks[label], gaps))
    return lanes


def _claim_to_room(bar: Bar, blame: Blame, by_waste: Mapping[str, int]) -> tuple[bool, int]:
    """Sorts first the bars that findings name and the unusual ones, and then those whose holders wasted the most."""
    is_ordinary = bar.worker not in blame.named and all(shape.kind in _ORDINARY for shape in bar.shapes)
    return is_ordinary, by_waste.get(bar.holder.name if bar.holder else "", len(by_waste))


def _tracks(bars: Sequence[Bar]) -> list[list[Bar]]:
    """Puts all bars of a process on one track: the uppermost that is free when the process first appears."""
    by_process: dict[object, list[Bar]] = defaultdict(list)
    for bar in sorted(bars, key=lambda bar: bar.start):
        by_process[bar.process].append(bar)
    tracks: list[list[Bar]] = []
    busy: list[tuple[float, int]] = []  # a heap of the time at which a track comes free, and its number
    free: list[int] = []  # a heap of tracks' numbers
    for own in by_process.values():
        while busy and busy[0][0] <= own[0].start:
            heapq.heappush(free, heapq.heappop(busy)[1])
        if not free:
            free.append(len(tracks))
            tracks.append([])
        number = heapq.heappop(free)
        tracks[number] += own
        heapq.heappush(busy, (max(bar.end for bar in own), number))
    return tracks


def _gaps(attribution: Attribution, device: DeviceId) -> list[Gap]:
    """The times at which the device was not observed. Beyond the most that are drawn, one gap covers all the rest."""
    gaps = sorted((gap for gap in attribution.evidence.gaps if gap.device in (None, device)), key=lambda gap: gap.start)
    rest = gaps[_MOST_GAPS:]
    if len(rest) < 2:
        return gaps
    reason = f"{len(rest):,} more gaps lie in this span"
    return [
        *gaps[:_MOST_GAPS],
        Gap(device=device, start=rest[0].start, end=max(gap.end for gap in rest), reason=reason),
    ]
