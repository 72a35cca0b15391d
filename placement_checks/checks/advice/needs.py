"""Works out which shares each role could safely ask for, by its memory, its load, and whom it would meet on a card.

Ray puts a share on any card that has room, so a share is safe only if it is on all of them. Each must cover its
worker's part of the card's memory and of its time. Then any mix of such shares fits on a card too.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from placement_checks.attribution import Attribution, memory
from placement_checks.attribution.model import Piece, Relation
from placement_checks.attribution.spans import Span, overlap, peak
from placement_checks.checks import lending
from placement_checks.checks.advice import loads, peaks
from placement_checks.checks.advice.kinds import Kind, Role, sample, units_of
from placement_checks.checks.advice.room import Room
from placement_checks.checks.explain.setting import TRAIN_WORKER, Circumstances
from placement_checks.checks.facts import gpus_in, once_per_run
from placement_checks.evidence.model import Device, DeviceId
from placement_checks.fitting.packing import WHOLE

LADDER = (WHOLE, 7500, 6666, *(WHOLE // count for count in (2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 20, 25, 32)))
"""The shares that are tried, in Ray's units. Those above a half are of use only beside another role's smaller ones."""
_ROUNDING = 1.001
"""Three loads of a third fit on a card, although Ray's third is a little less."""

Obstacle = Literal[
    "out_of_memory",
    "no_figure",
    "unreserved",
    "misplaced",
    "lends",
    "in_group",
    "pinned",
    "unproven",
    "ranks",
    "exclusive",
    "small_cards",
    "unknown_load",
    "memory",
    "busy",
    "neighbours",
]
"""Why a role cannot ask for less. `words` has a sentence for each."""
_STRANGERS = (Relation.TENANT, Relation.UNATTRIBUTED, Relation.UNRESERVED, Relation.STRAY)


@dataclass
class Need:
    """What one role needs. Shares are in Ray's units, and sizes in bytes."""

    peak: int = 0
    depends_on: tuple[str, ...] = ()
    """The hyperparameters that gave the peak, if it depends on them."""
    cards: list[Device] = field(default_factory=list)
    """Those that Ray could give it and that can hold it, the smallest first."""
    too_small: list[Device] = field(default_factory=list)
    least: int | None = None
    """The smallest share that holds its memory; None if that is not known."""
    load: float | None = None
    due: int = 0
    """What it should ask for even if no time is gained: more if it outgrew its share, less if it left cards alone."""
    smaller: list[int] = field(default_factory=list)
    """The safe shares below that, the largest first."""
    obstacle: Obstacle | None = None
    """Why there are none."""
    crowded: list[DeviceId] = field(default_factory=list)
    """The cards on which others' memory or load rules out some share."""


class _Leftover(NamedTuple):
    """What others, whose shares do not cover them, leave of a card: of Ray's units, of its bytes, and of its time."""

    card: DeviceId | None
    units: int
    memory: float
    time: float


def needs_of(attribution: Attribution, kinds: Sequence[Kind], room: Room) -> dict[Role, Need]:
    load_of = loads.of_roles(attribution, (role for kind in kinds for role in kind.roles))
    needs = {role: _need(attribution, kind, role, load_of[role], room) for kind in kinds for role in kind.roles}
    for kind in kinds:
        # Such ranks were kept apart only by what else was on their cards.
        if any(needs[role].obstacle == "ranks" and role.units <= WHOLE // 2 for role in kind.roles):
            for role in kind.roles:
                needs[role].obstacle = needs[role].obstacle or "ranks"
    open_to_change = [(kind, role) for kind in kinds for role in kind.roles if needs[role].obstacle is None]
    strangers = _left_by_strangers(attribution, kinds, room) if open_to_change else {}
    uncovered = [(kind, role) for kind in kinds for role in kind.roles if _is_uncovered(needs[role])]
    for kind, role in open_to_change:
        need = needs[role]
        leftovers = [strangers[card.id] for card in need.cards if card.id in strangers]
        neighbours = [
            (needs[other], its_kind.at_once * other.together)
            for its_kind, other in uncovered
            if other is not role and overlap(its_kind, kind)
        ]
        leftovers += set(_left_by_neighbours(neighbours, need.cards[0].memory or 0))
        _find_smaller(need, leftovers)
    return needs


def _need(attribution: Attribution, kind: Kind, role: Role, load: float | None, room: Room) -> Need:
    need, fullest = Need(due=role.units), role.fullest
    gpus = max((workers.gpus for workers in role.measured), default=0)
    setting = Circumstances(attribution, [fullest.work] if fullest else [])
    if fullest and gpus:
        need.peak, need.load, need.depends_on = fullest.peak, load, peaks.deciding_config(role.measured)
        for card in room.cards_for(kind, setting):
            (need.cards if (card.memory or 0) >= need.peak else need.too_small).append(card)
    if peaks.ran_out_of_memory(attribution, role):
        need.obstacle = "out_of_memory"
    elif gpus and not (need.peak and need.cards):
        need.obstacle = "no_figure"
    else:
        need.least = WHOLE * gpus if gpus != 1 else peaks.least_share(need.peak, need.cards[0].memory or 1)
        need.obstacle = _keeps_its_request(attribution, kind, role, setting)
    if need.obstacle or need.least is None:
        return need
    if gpus < math.ceil(role.units / WHOLE):
        if _is_all_use_seen(attribution, kind):
            need.due = WHOLE * gpus
        else:
            need.obstacle = "unproven"
    elif role.units < WHOLE and need.peak > role.units / WHOLE * (need.cards[0].memory or 0):
        need.due = need.least
    need.obstacle = need.obstacle or _cannot_share(kind, role, need)
    return need


def _keeps_its_request(attribution: Attribution, kind: Kind, role: Role, setting: Circumstances) -> Obstacle | None:
    """Why the role's request is left as it is, whatever it was seen to need."""
    if not role.units:
        return "unreserved"
    lenders = _lenders(attribution)
    if lenders and any(attempt.holder.id in lenders for attempt in kind.attempts):
        return "lends"
    astray = _astray(attribution)
    if astray and any(attempt.holder.id in astray for attempt in kind.attempts):
        return "misplaced"
    if not role.bundles:
        return "in_group"
    return "pinned" if setting.wanted_cards and kind.started > 1 else None


def _cannot_share(kind: Kind, role: Role, need: Need) -> Obstacle | None:
    """Why the role's workers cannot be given less than they are due."""
    if _may_be_ranks(kind, role, need.load):
        return "ranks"
    if not need.least or need.least >= need.due or need.least > WHOLE:
        return "memory"
    if any(card.exclusive_process for card in need.cards):
        return "exclusive"
    if any(card.memory for card in need.too_small):
        return "small_cards"
    # Work that has neither ended nor been busy may still be loading its data.
    is_yet_to_work = kind.takes_turns and all(attempt.attempt.ending == "unfinished" for attempt in kind.attempts)
    return "unknown_load" if need.load is None or (is_yet_to_work and not need.load) else None


def _may_be_ranks(kind: Kind, role: Role, load: float | None) -> bool:
    """Nothing shows who uses NCCL. Any workers of one name may that ran together, each on a card of its own."""
    if role.name in (TRAIN_WORKER, "env runner") or not role.fullest:
        return role.name == TRAIN_WORKER
    if role.together > 1:
        workers = [work for work in role.fullest.attempt.workers if work.assignment.role == role.name]
        return len({work.assignment.assigned for work in workers}) > 1
    # Ranks cannot work while one of them waits for its turn.
    if kind.noun == "actor" and not kind.takes_turns and not (kind.unstarted and load):
        return len({measured.work.assignment.assigned for measured in role.measured}) == kind.at_once > 1
    return False


def _is_all_use_seen(attribution: Attribution, kind: Kind) -> bool:
    """Whether a card on which the kind had no context is known not to be needed."""
    if not attribution.shows("whole_run") or not peaks.was_seen_to_its_end(attribution):
        return False
    if any(attempt.attempt.ending == "failed" or not attempt.attempt.progressed for attempt in kind.attempts):
        return False
    if attribution.evidence.scenario.expect.get("reserved_gpus_used") not in (None, True):  # it is known, and meant
        return False
    # It may hold the card for another process, declared or not.
    assigned = {device for attempt in kind.attempts for device in attempt.assigned}
    users = (piece for relation in _STRANGERS[1:] for piece in attribution.related[relation])
    if any(not assigned or piece.context.device in assigned for piece in users):
        return False
    # That may be a server outside Ray.
    tenants = attribution.related[Relation.TENANT]
    there = [piece for piece in tenants if piece.context.device in assigned and overlap(piece, kind)]
    return not any(percent for _, _, percent in _percents(attribution, there))


@once_per_run
def _lenders(attribution: Attribution) -> set[str]:
    """The ids of the holders that lend a card, or borrow one."""
    loans = lending.loans(attribution)
    parties = (
        work
        for loan in loans.allowed + loans.undecided
        for work in (loan.stay.work, *(tenure.work for tenure in loan.tenures))
    )
    return {work.holder.id for work in parties if work.holder}


@once_per_run
def _astray(attribution: Attribution) -> set[str]:
    """The ids of the holders that used a card which they had not been given. More of them at once would do so too."""
    pieces = attribution.related[Relation.STRAY] + attribution.related[Relation.UNRESERVED]
    return {piece.holder.id for piece in pieces if piece.holder}


def _is_uncovered(need: Need) -> bool:
    """Whether a role keeps a part of a card that may be less than it takes of the card's memory or time."""
    if not 0 < need.due < WHOLE or need.least == 0:
        return False
    if need.obstacle == "lends" or need.least is None or need.load is None:
        return True
    return need.load * WHOLE > need.due * _ROUNDING or need.least > need.due


def _left_by_neighbours(neighbours: Sequence[tuple[Need, int]], size: int) -> Iterator[_Leftover]:
    """Yields what workers of other roles would leave of a card. Each role is given with its number of workers.

    Several may meet on one card. So each role's are tried, and then those that most exceed their shares together.
    """
    by_time = sorted(neighbours, key=lambda pair: -_time_of(pair[0]) / pair[0].due)
    by_memory = sorted(neighbours, key=lambda pair: -pair[0].peak / pair[0].due)
    for together in (*([pair] for pair in neighbours), by_time, by_memory):
        left = _Leftover(None, WHOLE, size, 1)
        for other, count in together:
            for _ in range(min(count, left.units // other.due)):
                left = _Leftover(None, left.units - other.due, left.memory - other.peak, left.time - _time_of(other))
                yield left


def _time_of(need: Need) -> float:
    """The part of a card's time that a worker takes. If that is not known, it leaves no room even for an idle one."""
    return math.inf if need.obstacle == "lends" or need.least is None or need.load is None else need.load


def _left_by_strangers(attribution: Attribution, kinds: Sequence[Kind], room: Room) -> Mapping[DeviceId, _Leftover]:
    """What is left of each card on which there were processes that no share of the job covers."""
    whole = Span(min(kind.start for kind in kinds), max(kind.end for kind in kinds))
    excused = lending.loans(attribution).excused
    on_card: dict[DeviceId, list[Piece]] = defaultdict(list)
    for relation in _STRANGERS:
        for piece in sample(attribution.related[relation]):
            if overlap(piece, whole) and piece not in excused:
                on_card[piece.context.device].append(piece)
    claims = [claim for books in attribution.evidence.books for claim in books.claims if claim.pid]
    reserved = {(claim.node, claim.pid): min(units_of(gpus_in(claim.bundles)), WHOLE) for claim in claims}
    node_of = {device: node for node, devices in attribution.evidence.nodes.items() for device in devices}
    leftovers = {}
    for device, pieces in on_card.items():
        card = attribution.devices.get(device)
        pids = {attribution.pid(piece.context.process) for piece in pieces if piece.relation is Relation.TENANT}
        units = sum(held for (node, pid), held in reserved.items() if pid in pids and node_of.get(device, node) == node)
        held = peak((piece.start, piece.end, memory.highest(attribution, [piece]) or 0) for piece in pieces)
        percent = peak(_percents(attribution, pieces))
        leftovers[device] = _Leftover(device, WHOLE - units, ((card and card.memory) or 0) - held, 1 - percent / 100)
    return leftovers


def _percents(attribution: Attribution, pieces: Sequence[Piece]) -> Iterator[tuple[float, float, int]]:
    """Yields the load of each piece in percent. One that is not known may be all, unless it is a display's."""
    for piece in pieces:
        load, process = loads.of_stranger(attribution, piece), attribution.processes.get(piece.context.process)
        if load is None:
            load = 0 if piece.context.graphics or (process and process.origin == "mps") else 1
        yield piece.start, piece.end, round(load * 100)


def _find_smaller(need: Need, leftovers: Sequence[_Leftover]) -> None:
    """Fills in the safe shares of a role that may share a card, or why it has none."""
    load, size = need.load or 0, need.peak * (1 + peaks.MARGIN)

    def is_safe(share: int, left: _Leftover) -> bool:
        if share > left.units:  # Ray would not put it there
            return True
        part = share / left.units
        return size <= part * left.memory and load <= part * left.time * _ROUNDING

    empty = _Leftover(None, WHOLE, need.cards[0].memory or 0, 1)
    holding = [share for share in LADDER if share < need.due and is_safe(share, empty._replace(time=math.inf))]
    alone = [share for share in holding if is_safe(share, empty)]
    need.smaller = [share for share in alone if all(is_safe(share, left) for left in leftovers)]
    need.crowded = [left.card for left in leftovers if left.card and not all(is_safe(share, left) for share in alone)]
    # A share above a half lets no second worker of the role onto the card.
    sieves: dict[Obstacle, list[int]] = {"memory": holding, "busy": alone, "neighbours": need.smaller}
    need.obstacle = next((why for why, shares in sieves.items() if min(shares, default=WHOLE) > WHOLE // 2), None)
