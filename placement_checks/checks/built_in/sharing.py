"""The checks on who had a device at the same time.

Both turn what each worker had of a device into weighted claims, and look for crowds: spans in which the claims on one
device weigh more than it can bear. `distinct_devices` counts every sign that a worker was there, whereas
`within_capacity` counts only the shares that Ray assigned.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from placement_checks.attribution import Attribution
from placement_checks.attribution.model import WHOLE, Piece, Relation, Work
from placement_checks.attribution.spans import Span, Timeline, crowds, edges, overlap, peak, within
from placement_checks.attribution.tolerances import RELEASE_GRACE
from placement_checks.checks import doubts, harmless, lending, ongoing, wording
from placement_checks.checks.catalogue import declare
from placement_checks.checks.explain import displacement
from placement_checks.checks.explain.causes import define, of_family
from placement_checks.checks.facts import collect, pieces_on
from placement_checks.checks.findings import (
    MOST_ROWS,
    NOTHING,
    Findings,
    Judgement,
    finding,
    findings,
    names_of,
    one,
    place,
)
from placement_checks.checks.result import UNDECIDED, Finding
from placement_checks.evidence.model import DeviceId

_EXCLUSIVE = 2**40
"""The weight of a whole-GPU worker against 1 for any other: it leaves no room, and no number of others fills it."""
_FIRST_FEW = 1000
"""A large sweep nearly always has two holders side by side among so many, which spares sorting them all."""
_OTHER_JOB = define(
    "other_job_on_card",
    "A worker of another job on the cluster was on a card that Ray had reserved whole for this one.",
    "Run `placement-checks inspect` to see whose it is. That job must reserve what it uses, and let its workers exit.",
)


class _DeviceClaim(NamedTuple):
    """A sign that a device was a worker's."""

    start: float
    end: float
    owner: Hashable
    """Claims of one owner count once, however they overlap."""
    weight: int
    device: DeviceId
    work: Work


class _Crowd(NamedTuple):
    """The claims on one device while they add up to too much."""

    device: DeviceId
    span: Span
    claims: list[_DeviceClaim]


@declare(
    by_default=True,
    sketch="shared_card",
    title="Two workers end up on a GPU that one of them reserved whole",
    promise="A device reserved whole is no other GPU worker's at the same time.",
    fails="a whole-GPU worker has a device at the same time as another worker that reserved a GPU",
    detail="A device is a worker's by assignment, by a narrowed mask or by a context, its subprocesses' included. The"
    " two workers may belong to one holder. It passes only if two holders overlapped, at least one with a whole GPU,"
    " and each was seen using a device: masks alone can fail it, never pass it. Another job's worker on a card"
    " that is reserved whole fails it too, unless that worker was only leaving. A borrower on its lender's card does"
    " not, and a scout needs no context.",
    no_subject="No holder of a whole GPU overlapped another that reserved a GPU.",
    causes=(*of_family("overbooking"), *of_family("displacement"), _OTHER_JOB),
    harm="crowded_card",
)
def distinct_devices(attribution: Attribution) -> Judgement:
    reserving = [work for work in attribution.work if work.assignment.reserved > 0]
    claims = [claim for work in reserving for claim in _claims(attribution, work)]
    if lending.declared(attribution):
        claims = [claim for claim in claims if not _is_borrowed(attribution, claim)]
    collisions = _crowds(claims, _EXCLUSIVE)
    failures = findings(collisions, lambda crowd: _collision(attribution, crowd)) + _other_jobs(attribution)
    return Judgement(failures=failures) if failures else _proof_of_distinct_devices(attribution, reserving)


def _of_holders_but_scouts(attribution: Attribution) -> list[Work]:
    scouts = {work for attempt in harmless.scouts(attribution) for work in attempt.workers}
    return [work for work in attribution.workers if work.holder and work not in scouts]


def _proof_of_distinct_devices(attribution: Attribution, reserving: list[Work]) -> Judgement:
    """Judges a run without collisions, which passes only if two holders were seen using GPUs at the same time."""
    held = _of_holders_but_scouts(attribution)
    pair = _side_by_side(held[:_FIRST_FEW]) or _side_by_side(held)
    if pair is None:
        lacking = "no_overlap" if attribution.workers else "no_subject"
        return Judgement(doubts=doubts.of_missing_work(attribution), lacking=lacking)
    in_use = {
        (work.assignment.worker, work.holder.id)
        for work in reserving
        for piece in work.pieces
        if work.holder and piece.proves_use
    }
    seen = [work for work in held if work.holder and (work.assignment.id, work.holder.id) in in_use]
    unseen = NOTHING
    if len(seen) < len(held) and _side_by_side(seen) is None:
        if not attribution.shows("whole_run"):  # they are idle for now, which is neither a fault nor a proof
            return Judgement(doubts=doubts.during(attribution, reserving))
        names = wording.holders(work.holder for work in pair if work.holder)
        message = f"{names} overlapped, but no two holders that did were both seen using a GPU."
        unseen = one(finding(attribution, message, "use_not_seen", pair))
    holders = len({holder for _, holder in in_use})
    return Judgement(
        doubts=doubts.during(attribution, reserving) + doubts.unresolved_among(attribution, held) + unseen,
        proven=f"{holders:,} holders were seen on their GPUs, and none that was reserved whole was shared.",
    )


def _other_jobs(attribution: Attribution) -> Findings:
    """Finds the workers of other jobs that were on a card while this job had it whole."""

    def is_of_other_job(piece: Piece) -> bool:
        process = attribution.processes.get(piece.context.process)
        return process is not None and process.origin == "other_job"

    def intrudes(piece: Piece, work: Work) -> bool:
        # Ray hands a card on as soon as its worker begins to exit, so at either end two may meet there rightly.
        has_left = piece.end < work.end or ongoing.is_ongoing(attribution)
        was_leaving = piece.start <= work.start and has_left and piece.end <= work.start + RELEASE_GRACE
        is_next = piece.start >= attribution.let_go(work)
        return (
            piece.context.device in work.assignment.assigned and overlap(piece, work) and not (was_leaving or is_next)
        )

    def describe(intrusion: tuple[Piece, Work]) -> Finding:
        piece, work = intrusion
        intruder, where = wording.process(attribution, piece.context.process), wording.used(attribution, [piece])
        message = f"{intruder}, of another job, used {where} while {wording.who(attribution, work)} had it whole."
        meeting = place(attribution, piece.context.device, within(piece.start, piece.end, work), collision=True)
        found = finding(attribution, message, _OTHER_JOB, [work], pieces=[piece], places=[meeting])
        return replace(found, parties=frozenset([names_of(attribution, work)]))

    pieces = list(filter(is_of_other_job, attribution.related[Relation.TENANT]))
    if not pieces or attribution.evidence.keeps_older_rules:
        return NOTHING
    whole = Timeline(work for work in attribution.workers if work.assignment.reserved >= 1)
    meetings = ((piece, work) for piece in pieces for work in whole.touching(piece.start, piece.end))
    return findings([meeting for meeting in meetings if intrudes(*meeting)], describe)


def _claims(attribution: Attribution, work: Work) -> Iterator[_DeviceClaim]:
    """Every sign that a device was this work's: its assignment, a mask that names few cards, or a context."""
    assignment = work.assignment
    weight = _EXCLUSIVE if assignment.reserved >= 1 else 1
    # A task does not collide with what an earlier task of its process left running.
    owner = (attribution.worker_of(assignment).process, weight)
    # An assignment covers the whole of the work, so the other signs add something only on other devices.
    covered = assignment.assigned if work.reserves else ()
    for device in covered:
        yield _DeviceClaim(work.start, work.end, owner, weight, device, work)
    for device, span in attribution.masked_elsewhere(work):
        yield _DeviceClaim(*span, owner, weight, device, work)
    for piece in work.pieces:
        if piece.is_at_work and piece.context.device not in covered:
            yield _DeviceClaim(*within(piece.start, piece.end, work), owner, weight, piece.context.device, work)
        elif piece.is_opened_late and assignment.kind == "subprocess":
            yield _DeviceClaim(*within(piece.start, piece.end, piece), owner, weight, piece.context.device, work)


def _is_borrowed(attribution: Attribution, claim: _DeviceClaim) -> bool:
    """Whether a declared borrower went to its lender's card. Ray's own assignment is never excused by that."""
    if claim.device in claim.work.assignment.assigned:
        return False
    return lending.is_lent(attribution, claim.work, claim.device, Span(claim.start, claim.end))


def _crowds(claims: Iterable[_DeviceClaim], limit: int) -> list[_Crowd]:
    by_device = collect((claim.device, claim) for claim in claims)
    return [_Crowd(device, *crowd) for device, there in by_device.items() for crowd in crowds(there, limit)]


def _side_by_side(workers: Sequence[Work]) -> tuple[Work, Work] | None:
    """Two workers of different holders that overlap, of which at least one reserved whole GPUs."""
    # The workers that are running at this point of the sweep, by holder and position.
    everyone: dict[str, dict[int, Work]] = {}
    whole: dict[str, dict[int, Work]] = {}
    for begins, position in edges(workers):
        work = workers[position]
        holder = work.holder.id if work.holder else ""
        is_whole = work.assignment.reserved >= 1
        if begins:
            for other, present in (everyone if is_whole else whole).items():
                if other != holder:
                    return next(iter(present.values())), work
        for group in (everyone, whole) if is_whole else (everyone,):
            if begins:
                group.setdefault(holder, {})[position] = work
            elif len(group[holder]) > 1:
                del group[holder][position]
            else:
                del group[holder]
    return None


def _collision(attribution: Attribution, crowd: _Crowd) -> Finding:
    device, places = crowd.device, [place(attribution, crowd.device, crowd.span, collision=True)]
    sharers = list(dict.fromkeys(claim.work for claim in crowd.claims))
    strays = [work for work in sharers if device not in work.assignment.assigned]
    names = wording.workers(attribution, sharers)
    where = wording.device(attribution, device)
    if not strays:
        message = f"{names} had {where} at once, and Ray assigned it to each."
        return finding(attribution, message, _overbooking(attribution, crowd), sharers, places=places)
    fitting = {
        cause for work in strays[:MOST_ROWS] for cause in displacement.of_work(attribution, work, device) or [UNDECIDED]
    }
    stray, assignment = strays[0], strays[0].assignment
    pieces = [piece for piece in pieces_on(device, stray.pieces) if piece.is_at_work]
    sign = f"it used {wording.used(attribution, pieces)}" if pieces else f"its mask named {where}"
    is_known = assignment.id not in attribution.unresolved
    given = wording.devices(attribution, assignment.assigned) if is_known else "unknown GPUs"
    culprit = stray.holder.name if stray.holder else assignment.role
    message = f"{names} had {where} at once: {culprit} was assigned {given}, but {sign}."
    return finding(attribution, message, fitting, sharers, places=places)


def _overbooking(attribution: Attribution, crowd: _Crowd) -> set[str]:
    """Why Ray assigned the device to all of a crowd.

    It is judged at the crowd's first moment, since workers that follow each other share a slot rightly.
    """
    first = {claim.owner: claim.work for claim in crowd.claims if claim.start <= crowd.span.start}.values()
    if min(min(work.end, attribution.worker_of(work.assignment).end) for work in first) <= crowd.span.start:
        return {"detached_child"}  # only a subprocess can hold a device for a worker that has ended
    return displacement.of_overbooking(first)


@declare(
    by_default=True,
    sketch="shared_card",
    title="The fractions that are assigned to one GPU add up to more than 1",
    promise="The shares of a device add up to at most 1.",
    fails="the shares of one device add up to more than 1",
    detail="It judges Ray's assignments alone, and allows for Ray rounding each share to 1/10,000.",
    no_subject="No worker was assigned a GPU.",
    causes=of_family("overbooking"),
    harm="crowded_card",
)
def within_capacity(attribution: Attribution) -> Judgement:
    def describe(crowd: _Crowd) -> Finding:
        sharers = [claim.work for claim in crowd.claims]
        total = peak((work.start, work.end, work.share) for work in sharers) / WHOLE
        names = wording.workers(attribution, sharers)
        message = f"The shares of {wording.device(attribution, crowd.device)} add up to {total:.5g}: {names}."
        places = [place(attribution, crowd.device, crowd.span, collision=True)]
        return finding(attribution, message, _overbooking(attribution, crowd), sharers, places=places)

    on_device = collect((device, work) for work in attribution.workers for device in work.assignment.assigned)
    # Ray rounds every share to its unit, so each worker is allowed one.
    claims = [
        _DeviceClaim(work.start, work.end, work.assignment.id, max(work.share - 1, 0), device, work)
        for device, there in on_device.items()
        if any(work.end > following.start or work.start > work.end for work, following in pairwise(there))
        for work in there
    ]
    devices = wording.counted(len(on_device), "GPU")
    return Judgement(
        failures=findings(_crowds(claims, WHOLE), describe),
        doubts=doubts.unresolved_among(attribution, attribution.workers) + doubts.of_missing_work(attribution),
        proven=f"Shares never added up to more than 1, on {devices}." if on_device else None,
    )
