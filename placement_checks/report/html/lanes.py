"""Lays the bars out: a lane for each device, and in it a track for each process that is there at the same time."""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from placement_checks.checks.record import Record
from placement_checks.evidence.model import Device, DeviceId, Gap, ProcessId
from placement_checks.report.html.axis import Axis
from placement_checks.report.html.bars import MEANINGS, Bar, Kind, bars_of
from placement_checks.report.html.blame import Blame, Worker
from placement_checks.report.html.clashes import Clash, locate

MOST_BARS = 10_000
_MOST_GAPS = 200
_TALLEST_TRACK, _TALLEST_LANE, _ROOM_FOR_TEXT = 26, 208, 16  # pixels


@dataclass
class Lane:
    label: str
    device: Device | None
    tracks: list[list[Bar]]
    clashes: list[Clash]
    gaps: list[Gap]

    @property
    def pitch(self) -> float:
        return round(min(_TALLEST_TRACK, _TALLEST_LANE / max(len(self.tracks), 1)), 3)

    @property
    def has_room_for_text(self) -> bool:
        return self.pitch >= _ROOM_FOR_TEXT


@dataclass
class Chart:
    lanes: list[Lane]
    axis: Axis
    legend: dict[Kind, str]
    drawn: int
    left_out: int


def chart(record: Record, blame: Blame) -> Chart:
    everything = bars_of(record)
    bars = sorted(everything, key=lambda bar: _is_ordinary(bar, blame))[:MOST_BARS]
    on: dict[DeviceId, list[Bar]] = defaultdict(list)
    of: dict[Worker | None, list[Bar]] = defaultdict(list)
    for bar in bars:
        on[bar.device].append(bar)
        of[bar.worker].append(bar)
    clashes = defaultdict(list)
    for collision in blame.collisions:
        for device, clash in locate(collision, [bar for worker in collision.workers for bar in of[worker]]):
            clashes[device].append(clash)
    known = sorted(record.devices.values(), key=lambda device: (device.host, device.index))
    ids = [device.id for device in known if device.offered or device.id in on] + sorted(on.keys() - record.devices)
    lanes = [
        Lane(record.label(it), record.devices.get(it), _tracks(on[it]), clashes[it], _gaps(record, it)) for it in ids
    ]
    kinds = {piece.kind for bar in bars for piece in bar.pieces}
    return Chart(
        lanes=lanes,
        axis=Axis([*bars, *(gap for lane in lanes for gap in lane.gaps)]),
        legend={kind: meaning for kind, meaning in MEANINGS.items() if kind in kinds},
        drawn=len(bars),
        left_out=len(everything) - len(bars),
    )


def _is_ordinary(bar: Bar, blame: Blame) -> bool:
    return bar.worker not in blame.named and all(piece.kind in ("assigned", "used") for piece in bar.pieces)


def _tracks(bars: Sequence[Bar]) -> list[list[Bar]]:
    by_process: dict[ProcessId, list[Bar]] = defaultdict(list)
    for bar in sorted(bars, key=lambda bar: bar.start):
        by_process[bar.process].append(bar)
    tracks: list[list[Bar]] = []
    busy: list[tuple[float, int]] = []
    free: list[int] = []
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


def _gaps(record: Record, device: DeviceId) -> list[Gap]:
    gaps = sorted((gap for gap in record.evidence.gaps if gap.device in (None, device)), key=lambda gap: gap.start)
    if len(rest := gaps[_MOST_GAPS:]) < 2:
        return gaps
    reason = f"{len(rest):,} more gaps lie in this stretch"
    return [*gaps[:_MOST_GAPS], Gap(device=device, start=rest[0].start, end=max(it.end for it in rest), reason=reason)]
