"""Checks on who had a device at the same time."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from placement_checks.checks import diagnosis, wording
from placement_checks.checks.doubts import Doubts, unresolved_among
from placement_checks.checks.findings import MOST_ROWS, NOTHING, Judgement, finding, findings, one
from placement_checks.checks.intervals import Span, crowds, edges, peak, within
from placement_checks.checks.record import WHOLE, Record, Stint, narrowed, share
from placement_checks.checks.result import Finding
from placement_checks.evidence.model import DeviceId

_EXCLUSIVE = 2**40
"""The weight of a whole-GPU worker against 1 for any other: it leaves no room, and no number of others fills it."""


class _Claim(NamedTuple):
    """A sign that a device was a worker's."""

    start: float
    end: float
    owner: Hashable
    weight: int
    device: DeviceId
    stint: Stint


def distinct_devices(record: Record, doubts: Doubts) -> Judgement:
    reserving = [stint for stint in record.stints if stint.work.reserved > 0]
    collisions = _crowds([claim for stint in reserving for claim in _claims(record, stint)], _EXCLUSIVE)
    if collisions:
        return Judgement(failures=findings(collisions, lambda crowd: _collision(record, crowd)))
    held = [stint for stint in record.workers if stint.holder]
    if (pair := _side_by_side(held)) is None:
        return Judgement()
    in_use = {(stint.work.worker, stint.holder.id) for stint in reserving if stint.holder and stint.contexts}
    seen = [stint for stint in held if stint.holder and (stint.work.id, stint.holder.id) in in_use]
    unseen = NOTHING
    if _side_by_side(seen) is None:
        names = wording.holders(stint.holder for stint in pair if stint.holder)
        message = f"{names} overlapped, but no two holders that did were both seen using a GPU."
        unseen = one(finding(record, message, "use_not_seen", pair))
    holders = len({holder for _, holder in in_use})
    return Judgement(
        doubts=doubts.during(reserving) + unresolved_among(record, record.workers) + unseen,
        proven=f"{holders:,} holders were seen on their GPUs, and none that was reserved whole was shared.",
    )


def _claims(record: Record, stint: Stint) -> Iterator[_Claim]:
    work, worker = stint.work, record.worker_of(stint.work)
    weight = _EXCLUSIVE if work.reserved >= 1 else 1
    owner = (worker.process, weight)  # a task does not collide with what an earlier task of its process left running
    # An assignment covers the whole stint, so the other signs add something only on other devices.
    covered = work.assigned if work.kind != "subprocess" else ()
    for device in covered:
        yield _Claim(stint.start, stint.end, owner, weight, device, stint)
    # Helper processes outlive tasks harmlessly, so an inherited mask says nothing once the worker has ended.
    masked = Span(stint.start, min(stint.end, worker.end))
    readings = record.readings_during(work, *masked) if masked.start < masked.end else []
    for position, reading in enumerate(readings, start=1):
        for device in reading.visible:
            if device not in covered and narrowed(reading, work):
                until = readings[position].at if position < len(readings) else masked.end
                yield _Claim(*within(reading.at, until, masked), owner, weight, device, stint)
    for context in stint.contexts:
        if context.device not in covered:
            yield _Claim(*within(context.start, context.end, stint), owner, weight, context.device, stint)


def _crowds(claims: Sequence[_Claim], limit: int) -> list[list[_Claim]]:
    by_device = defaultdict(list)
    for claim in claims:
        by_device[claim.device].append(claim)
    return [crowd for on_device in by_device.values() for crowd in crowds(on_device, limit)]


def _side_by_side(stints: Sequence[Stint]) -> tuple[Stint, Stint] | None:
    """Two workers of different holders that overlap, of which at least one reserved whole GPUs."""
    everyone: dict[str, dict[int, Stint]] = {}
    whole: dict[str, dict[int, Stint]] = {}
    for begins, position in edges(stints):
        stint = stints[position]
        holder = stint.holder.id if stint.holder else ""
        is_whole = stint.work.reserved >= 1
        if begins:
            for other, present in (everyone if is_whole else whole).items():
                if other != holder:
                    return next(iter(present.values())), stint
        for group in (everyone, whole) if is_whole else (everyone,):
            if begins:
                group.setdefault(holder, {})[position] = stint
            elif group[holder].pop(position) and not group[holder]:
                del group[holder]
    return None


def _collision(record: Record, crowd: list[_Claim]) -> Finding:
    device = crowd[0].device
    # A subprocess that only inherited its worker's mask would be noise in the table.
    telling = (it.stint for it in crowd if it.stint.work.kind != "subprocess" or it.stint.contexts or _strays(it))
    stints = list(dict.fromkeys(telling))
    strays = list(dict.fromkeys(claim.stint for claim in crowd if _strays(claim)))
    names = wording.some((wording.who(record, stint) for stint in stints), most=2)
    where = wording.devices(record, [device])
    if not strays:
        message = f"{names} had {where} at once, and Ray assigned it to each."
        return finding(record, message, _overbooking(record, crowd), stints)
    causes = {
        cause
        for stint in strays[:MOST_ROWS]
        for cause in diagnosis.of_displacement(record, stint.work, device) or ["undecided"]
    }
    stray = strays[0]
    sign = "it used" if any(context.device == device for context in stray.contexts) else "its mask named"
    given = "unknown GPUs" if stray.work.id in record.unresolved else wording.devices(record, stray.work.assigned)
    culprit = stray.holder.name if stray.holder else stray.work.role
    message = f"{names} had {where} at once: {culprit} was assigned {given}, but {sign} {where}."
    return finding(record, message, causes, stints)


def _strays(claim: _Claim) -> bool:
    return claim.device not in claim.stint.work.assigned


def _overbooking(record: Record, crowd: list[_Claim]) -> set[str]:
    """Judged at the crowd's first moment, since workers that follow each other share a slot rightly."""
    first_end = min(claim.end for claim in crowd)
    first = [claim for claim in crowd if claim.start < first_end]
    workers = {claim.owner: record.worker_of(claim.stint.work) for claim in first}.values()
    if min(work.end for work in workers) <= max(claim.start for claim in first):
        return {"detached_child"}  # only a subprocess can hold a device for a worker that has ended
    return diagnosis.of_overbooking(workers)


def within_capacity(record: Record) -> Judgement:
    def describe(crowd: list[_Claim]) -> Finding:
        stints = [claim.stint for claim in crowd]
        total = peak((stint.start, stint.end, share(stint.work)) for stint in stints) / WHOLE
        names = wording.some((wording.who(record, stint) for stint in stints), most=2)
        message = f"The shares of {wording.devices(record, [crowd[0].device])} add up to {total:.5g}: {names}."
        return finding(record, message, _overbooking(record, crowd), stints)

    # Ray rounds every share to its unit, so each worker is allowed one.
    claims = [
        _Claim(stint.start, stint.end, stint.work.id, max(share(stint.work) - 1, 0), device, stint)
        for stint in record.workers
        for device in stint.work.assigned
    ]
    devices = wording.counted(len({claim.device for claim in claims}), "GPU")
    return Judgement(
        failures=findings(_crowds(claims, WHOLE), describe),
        doubts=unresolved_among(record, record.workers),
        proven=f"Shares never added up to more than 1, on {devices}." if claims else None,
    )
