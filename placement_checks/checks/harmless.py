"""Recognises two habits of correct jobs that look like faults, and are only notes.

A scout is an actor or task in a placement group that only comes to read its card's id, before other work uses the
bundle. The other habit is the driver's use of a card once the work is done with it, as to evaluate the best checkpoint.

The checks in `built_in/use.py` leave out what is found here, and `notes` mentions it.
"""

from collections import defaultdict
from math import inf

from placement_checks.attribution import Attribution
from placement_checks.attribution.model import HolderAttempt, Piece, Relation, Work
from placement_checks.checks import catalogue
from placement_checks.checks.facts import is_driver_or_its_child, once_per_run
from placement_checks.evidence.model import DeviceId


def may_be_scout(attempt: HolderAttempt) -> bool:
    """Whether the attempt is of an actor or task in a placement group that opened no context."""
    if attempt.holder.kind == "trial" or not all(piece.is_inherited for piece in attempt.pieces):
        return False
    return bool(attempt.workers) and all(work.assignment.group for work in attempt.workers)


@once_per_run
def scouts(attribution: Attribution) -> list[HolderAttempt]:
    """The attempts in a user's placement group that opened no context, and ended before other work used the bundle."""
    evidence = attribution.evidence
    if not evidence.groups or evidence.keeps_older_rules:
        return []
    # When use last began on each device of each group, by bundle. Ray does not always say which bundle it chose.
    last_use: dict[tuple[str | None, DeviceId], dict[int | None, float]] = defaultdict(dict)
    for piece in attribution.related[Relation.ASSIGNED]:
        if piece.work and piece.proves_use:
            user = attribution.worker_of(piece.work.assignment)
            by_bundle = last_use[user.group, piece.context.device]
            by_bundle[user.bundle] = max(piece.start, by_bundle.get(user.bundle, -inf))

    def is_followed_on(work: Work, device: DeviceId) -> bool:
        own, by_bundle = work.assignment.bundle, last_use.get((work.assignment.group, device), {})
        starts = by_bundle.values() if own is None else (by_bundle.get(own, -inf), by_bundle.get(None, -inf))
        return max(starts, default=-inf) >= attribution.let_go(work)

    def is_followed(work: Work) -> bool:
        cards = work.assignment.assigned
        return work.assignment.group in groups and bool(cards) and all(is_followed_on(work, card) for card in cards)

    groups = {group.id for group in evidence.groups}
    candidates = filter(may_be_scout, attribution.attempts)
    return [attempt for attempt in candidates if all(map(is_followed, attempt.workers))]


@once_per_run
def driver_use_after_work(attribution: Attribution) -> list[Piece]:
    """The pieces in which the driver of a private Ray, or its child, began to use a card that the work was done with.

    There are none if the scenario names `no_unreserved_use`, which is how it asks for the strict rule.
    """
    evidence = attribution.evidence
    if not evidence.private_ray or catalogue.is_required("no_unreserved_use", evidence):
        return []
    of_driver = [
        piece
        for piece in attribution.related[Relation.UNRESERVED]
        if is_driver_or_its_child(attribution, piece.work) and not piece.context.graphics
    ]
    ends = _ends_of_reservations(attribution) if of_driver else {}
    # A card that nothing reserved is free once all the work is done. Without any work there is no "after", unless
    # the work ended before this window of a live run began.
    otherwise = -inf if evidence.since else max(ends.values(), default=inf)
    return [piece for piece in of_driver if piece.context.start >= ends.get(piece.context.device, otherwise)]


def _ends_of_reservations(attribution: Attribution) -> dict[DeviceId, float]:
    """For each card, when its last reservation ended. A placement group keeps its cards until it is removed."""
    group_ends = {group.id: group.end for group in attribution.evidence.groups}
    ends: dict[DeviceId, float] = {}
    for work in attribution.workers:
        end = max(attribution.let_go(work), group_ends.get(work.assignment.group or "", -inf))
        for device in work.assignment.assigned:
            ends[device] = max(end, ends.get(device, -inf))
    return ends
