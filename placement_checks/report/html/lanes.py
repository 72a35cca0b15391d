"""Lays out the page's timeline, which templates/timeline.html then draws.

Each device has a lane. In a lane, processes that are there at the same time get a track each, and a track is reused
once its process has gone. A long run is cut to a number of bars that a browser can show, by dropping ordinary ones.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from placement_checks.attribution import Attribution
from placement_checks.attribution.spans import Timed
from placement_checks.evidence.model import Device, DeviceId, Gap, ProcessId
from placement_checks.report.html.bars import MEANINGS, Bar, Kind, bars_of
from placement_checks.report.html.blame import Blame, Mark

MOST_BARS = 10_000
"""The most bars that a page draws, so that a browser can still show it. Ordinary ones are dropped first."""
_MOST_GAPS = 200
"""The most gaps that a lane draws one by one. A single gap covers all the rest."""
_TALLEST_TRACK, _TALLEST_LANE, _ROOM_FOR_TEXT = 26, 208, 16  # pixels
_TICKS = 7
"""The most intervals between ticks along the time axis, before it is magnified."""
# The seconds that may lie between two ticks. Beyond these come whole days.
_STEPS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200)
_DAY = 86400
"""The seconds in a day."""
_LATEST = 1e9
"""Times beyond this are left off the axis. Evidence that was built in code may hold any float."""


class Axis:
    """The time axis. It gives a time as a percentage of a lane's width, so that a drawing fits any window."""

    def __init__(self, shown: Iterable[Timed]) -> None:
        times = [time for span in shown for time in (span.start, span.end) if abs(time) < _LATEST]
        first, last = min(times, default=0), max(times, default=1)
        margin = max(last - first, 1) / 50
        self._start, self._length = first - margin, last - first + 2 * margin

    def at(self, time: float) -> float:
        return round(max(0, min(100, 100 * (time - self._start) / self._length)), 3)

    def box(self, span: Timed) -> tuple[float, float]:
        """The span's left edge and width. An instant gets some width, or its outline would not be drawn."""
        left = self.at(span.start)
        return left, round(max(self.at(span.end) - left, 0.001), 3)

    def ticks(self, zoom: int) -> Iterator[tuple[float, str]]:
        """The place and the label of each tick, at this magnification."""
        least = self._length / (_TICKS * zoom)
        step = next((step for step in _STEPS if step >= least), math.ceil(least / _DAY) * _DAY)
        for number in range(max(0, math.ceil(self._start / step)), math.ceil((self._start + self._length) / step)):
            place = self.at(number * step)
            if (100 - place) * zoom > 5:  # or its label would be cut off
                yield place, f"{round(number * step, 2):,.10g} s"


@dataclass
class Lane:
    """One device over time: its bars, the places where checks failed, and the gaps in which it was not observed."""

    label: str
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
        return round(min(_TALLEST_TRACK, _TALLEST_LANE / max(len(self.tracks), 1)), 3)

    @property
    def has_room_for_text(self) -> bool:
        return self.pitch >= _ROOM_FOR_TEXT


@dataclass
class Chart:
    """The lanes of all devices, on one axis. `drawn` and `left_out` count bars."""

    lanes: list[Lane]
    axis: Axis
    legend: dict[Kind, str]
    drawn: int
    left_out: int


def chart(attribution: Attribution, blame: Blame) -> Chart:
    everything = bars_of(attribution)
    bars = sorted(everything, key=lambda bar: _is_ordinary(bar, blame))[:MOST_BARS]
    bars_on: dict[DeviceId, list[Bar]] = defaultdict(list)
    for bar in bars:
        bars_on[bar.device].append(bar)
    marks = defaultdict(list)
    for mark in blame.marks:
        marks[mark.place.device].append(mark)
    known = sorted(attribution.devices.values(), key=lambda device: (device.host, device.index))
    ids = [device.id for device in known if device.offered or device.id in bars_on]
    ids += sorted(bars_on.keys() - attribution.devices)
    lanes = []
    for device_id in ids:
        label, tracks = attribution.label(device_id), _tracks(bars_on[device_id])
        lanes.append(
            Lane(label, attribution.devices.get(device_id), tracks, marks[label], _gaps(attribution, device_id))
        )
    kinds = {shape.kind for bar in bars for shape in bar.shapes}
    return Chart(
        lanes=lanes,
        axis=Axis([*bars, *(gap for lane in lanes for gap in lane.gaps)]),
        legend={kind: meaning for kind, meaning in MEANINGS.items() if kind in kinds},
        drawn=len(bars),
        left_out=len(everything) - len(bars),
    )


def _is_ordinary(bar: Bar, blame: Blame) -> bool:
    return bar.worker not in blame.named and all(shape.kind in ("assigned", "used") for shape in bar.shapes)


def _tracks(bars: Sequence[Bar]) -> list[list[Bar]]:
    """Puts all bars of a process on one track: the uppermost that is free when the process first appears."""
    by_process: dict[ProcessId, list[Bar]] = defaultdict(list)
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
