"""Work that Ray leaves waiting although free GPUs could hold it.

Ray reports only each node's sums. What is free on each card follows from the workers that were seen there, and
whatever else the sums include is taken to lie where it is most in the way.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from math import ceil
from typing import NamedTuple

from placement_checks.attribution import Attribution
from placement_checks.attribution.model import WHOLE, Work
from placement_checks.checks import wording
from placement_checks.checks.explain import causes
from placement_checks.checks.findings import NOTHING, Findings, finding, findings
from placement_checks.checks.result import Finding, Place
from placement_checks.evidence.model import BundleRoom, DeviceId, NodeRoom, Wait

_SPREAD = (
    'Give the actors or tasks scheduling_strategy="SPREAD", which helps while every node has a card with room. Where'
    " that is not enough, give all GPU work one share that fills a card exactly, such as 0.5 or 0.25."
)
_INDICES = (
    "Give each worker of the group the index of a bundle with room for it: placement_group_bundle_index in"
    " PlacementGroupSchedulingStrategy, or `bundle` in a scenario."
)
_OTHER_SHARES = "Give the bundles shares that fill a card exactly, such as 0.5 or 0.25, and list the largest first."
CAUSE = causes.define(
    "fits_but_not_placed",
    "The fault is Ray's, not your code's. Its scheduler picks a node or a bundle without regard to what is free on"
    " each card, and does not look again.",
    'Use scheduling_strategy="SPREAD". Inside a placement group, give each worker the index of its bundle.',
    is_stall=True,
    has_headline=False,
)


class _CertainRoom(NamedTuple):
    """Room that is certain to be on one of these devices."""

    free: int
    devices: tuple[DeviceId | None, ...]


class _Stall(NamedTuple):
    wait: Wait
    room: str
    """The end of a sentence that begins "although"."""
    devices: Sequence[DeviceId | None]
    workers: Sequence[Work] = ()


def stalls(attribution: Attribution) -> Findings:
    def describe(stall: _Stall) -> Finding:
        wait = stall.wait
        message = f"{_subject(attribution, wait)} for {wait.end - wait.start:.0f} s, although {stall.room}."
        places = [Place(attribution.label(it), wait.start, wait.end) for it in dict.fromkeys(stall.devices) if it]
        found = finding(attribution, message, CAUSE, stall.workers, places=places)
        remedy = _OTHER_SHARES if wait.strategy else _INDICES if wait.group else _SPREAD
        names = dict.fromkeys(it.name for it in wait.waiters if it.kind in ("actor", "task"))
        parties = frozenset(frozenset([name]) for name in names_of(wait))  # and not the workers in the table
        return replace(found, remedy=remedy, holders=tuple(names), parties=parties)

    if not attribution.evidence.waits:
        return NOTHING
    workers = _Workers(attribution)
    first: dict[object, _Stall] = {}
    for wait in sorted(attribution.evidence.waits, key=lambda it: it.end):
        request = repr(wait.bundles), wait.group, wait.bundle, wait.strategy
        if request not in first and not wait.is_confined:
            stall = _inside(attribution, wait, workers) if wait.group else _outside(attribution, wait, workers)
            first |= {request: stall} if stall else {}
    return findings(first.values(), describe)


def names_of(wait: Wait) -> set[str]:
    """Those by which `expect` knows its waiters."""
    return {"trials" if it.kind == "trial" else it.name.partition("[")[0] for it in wait.waiters}


class _Workers:
    def __init__(self, attribution: Attribution) -> None:
        self._processes = attribution.processes
        self._to_come = sorted(attribution.workers, key=lambda it: -it.start)
        self._present: list[Work] = []

    def throughout(self, wait: Wait, node: str) -> list[Work]:
        """Those that are certain to have held their GPUs in Ray's sums. Waits must come in order of their ends."""
        while self._to_come and self._to_come[-1].start <= wait.end:
            self._present.append(self._to_come.pop())
        self._present = [it for it in self._present if it.end >= wait.end]
        present = {it.assignment.id: it for it in self._present}
        return [it for it in present.values() if it.assignment.node == node and self._stays(it, wait)]

    def _stays(self, work: Work, wait: Wait) -> bool:
        process = self._processes.get(work.assignment.process)
        is_exiting = process is not None and process.exit_began is not None and process.exit_began <= wait.end
        return not is_exiting and work.assignment.start <= wait.start


def _units(amounts: Mapping[str, float], name: str = "GPU") -> int:
    return round(amounts.get(name, 0) * WHOLE)


def _holds(free: Mapping[str, float], asked: Mapping[str, float]) -> bool:
    return all(_units(free, name) >= _units(asked, name) for name in asked)


def _is_throttled(wait: Wait, nodes_with_room: Collection[str]) -> bool:
    """A raylet with room may hold work back on purpose: to limit workers for each CPU, or the arguments in memory."""
    may_be = any(it.kind == "task" for it in wait.waiters) or ("CPU" in wait.bundles[0] and not wait.group)
    return may_be and wait.queued_on in nodes_with_room


def _outside(attribution: Attribution, wait: Wait, workers: _Workers) -> _Stall | None:
    smallest = min(min(_units(it), WHOLE) for it in wait.bundles if _units(it))
    cards = {room.node: _cards(room, workers.throughout(wait, room.node), smallest) for room in wait.nodes}
    if wait.strategy in (None, "STRICT_PACK"):
        rooms = [room for room in wait.nodes if _can_place(wait, [room], cards)]
    else:
        rooms = list(wait.nodes) if _can_place(wait, wait.nodes, cards) else []
    if not rooms or _is_throttled(wait, [room.node for room in rooms]):
        return None
    free = [card for room in rooms for card in cards[room.node]]
    by_amount: dict[int, list[_CertainRoom]] = defaultdict(list)
    for card in sorted(free, key=lambda it: -it.free):
        by_amount[card.free].append(card)
    room = wording.some((_free(attribution, amount, alike) for amount, alike in by_amount.items()), most=len(free))
    in_the_way = workers.throughout(wait, wait.queued_on or "")
    return _Stall(wait, room, [device for card in free for device in card.devices], in_the_way)


def _cards(room: NodeRoom, workers: Sequence[Work], at_least: int) -> list[_CertainRoom]:
    """Those with that much free."""
    sizes = {(it.group, it.index): min(_units(it.total), WHOLE) for it in room.bundles}
    claims: dict[tuple[object, int], int] = {}
    for work in workers:
        assignment = work.assignment
        bundle = (assignment.group or "", -1 if assignment.bundle is None else assignment.bundle)
        for slot in assignment.slots:
            claims[bundle if bundle in sizes else assignment.id, slot] = sizes.get(bundle, work.share)
    taken: Counter[int] = Counter()
    for (_, slot), units in claims.items():
        taken[slot] += units
    left = [_CertainRoom(max(WHOLE - taken[slot], 0), (device,)) for slot, device in enumerate(room.devices)]
    unexplained = sum(card.free for card in left) - _units(room.free)
    if certain := [card._replace(free=free) for card in left if (free := card.free - abs(unexplained)) >= at_least]:
        return certain
    open_cards = [card for card in left if card.free]
    average = _units(room.free) // len(open_cards) if open_cards and unexplained > 0 else 0
    return [_CertainRoom(average, tuple(card.devices[0] for card in open_cards))] if average >= at_least else []


def _can_place(wait: Wait, rooms: Sequence[NodeRoom], cards: Mapping[str, list[_CertainRoom]]) -> bool:
    """By putting the largest bundle first where it fits. That can miss a way, but finds none that is not there."""
    nodes = [(dict(room.free), sorted(card.free for card in cards[room.node])) for room in rooms]
    for bundle in sorted(wait.bundles, key=_units, reverse=True):
        share, count = min(_units(bundle), WHOLE), ceil(_units(bundle) / WHOLE)
        for position, (free, on_cards) in enumerate(nodes):
            fitting = [slot for slot, units in enumerate(on_cards) if units >= share][:count]
            if _holds(free, bundle) and len(fitting) == count:
                free.update((name, free[name] - amount) for name, amount in bundle.items())
                for slot in fitting:
                    on_cards[slot] -= share
                if wait.strategy == "STRICT_SPREAD":
                    del nodes[position]
                break
        else:
            return False
    return True


def _inside(attribution: Attribution, wait: Wait, workers: _Workers) -> _Stall | None:
    [asked] = wait.bundles
    rooms = [room for room in wait.nodes if _holds(room.free, asked)]
    free = {room.node: bundles for room in rooms if (bundles := _free_bundles(room, wait))}
    if _is_throttled(wait, free):
        return None
    if free:
        indices = sorted(it.index for bundles in free.values() for it in bundles)
        named = wording.some(map(str, indices), most=8)
        nodes = [room for room in rooms if room.node in free]
        devices = [it for room in nodes for it in _devices_of(attribution, wait, room, free[room.node])]
        where = f", on {wording.devices(attribution, devices)}," if devices else ""
        return _Stall(wait, f"bundle{'s' * (len(indices) > 1)} {named}{where} had room for it", devices)
    for room in rooms if wait.bundle is None else ():
        inside = [it for it in workers.throughout(wait, room.node) if it.assignment.group == wait.group]
        if _has_a_bundle_for_each(room, wait, inside):
            small = min(inside, key=lambda it: (it.assignment.id in wait.with_index, it.assignment.reserved))
            reason = (
                f"the group had {wording.gpus(room.free['GPU'])} free and a bundle for each worker: Ray put"
                f" {wording.who(attribution, small)}, with {wording.gpus(small.assignment.reserved)}, into a larger"
                f" bundle than it needs, on {wording.devices(attribution, small.assignment.assigned)}"
            )
            return _Stall(wait, reason, small.assignment.assigned, inside)
    return None


def _free_bundles(room: NodeRoom, wait: Wait) -> list[BundleRoom]:
    """Up to Ray 2.39, work that names no index is missing from its bundle's figure, and may be in any."""
    [asked] = wait.bundles
    unbooked = {name: max(sum(it.free.get(name, 0) for it in room.bundles) - room.free[name], 0) for name in asked}
    return [
        it
        for it in room.bundles
        if wait.bundle in (None, it.index)
        and _holds({name: amount - unbooked[name] for name, amount in it.free.items()}, asked)
        and _fits_on_a_card(it, _units(asked), _units(unbooked))
    ]


def _fits_on_a_card(bundle: BundleRoom, asked: int, unbooked: int) -> bool:
    """What is taken of a bundle of several GPUs may be spread over them all."""
    cards, free = ceil(_units(bundle.total) / WHOLE), _units(bundle.free) - unbooked
    return free // cards >= min(asked, WHOLE) or free == _units(bundle.total)


def _devices_of(attribution: Attribution, wait: Wait, room: NodeRoom, bundles: list[BundleRoom]) -> list[DeviceId]:
    """Ray says which cards a bundle has only to its workers."""
    indices = {it.index for it in bundles}
    seen = [
        it.assignment
        for it in attribution.workers
        if (it.assignment.node, it.assignment.group) == (room.node, wait.group) and it.assignment.bundle in indices
    ]
    return [device for it in seen for device in it.assigned] if {it.bundle for it in seen} == indices else []


def _has_a_bundle_for_each(room: NodeRoom, wait: Wait, inside: Sequence[Work]) -> bool:
    """Whether the request, and each worker whose bundle Ray chose, could have had a bundle to itself."""
    [asked] = wait.bundles
    held = sum(round(it.assignment.reserved * WHOLE) for it in inside)
    if sum(_units(it.total) for it in room.bundles) - _units(room.free) != held:
        return False
    named = {it.assignment.bundle for it in inside if it.assignment.id in wait.with_index}
    sizes = sorted(round(it.assignment.reserved * WHOLE) for it in inside if it.assignment.id not in wait.with_index)
    bundles = sorted((it for it in room.bundles if it.index not in named), key=lambda it: _units(it.total))
    own = next((it for it in bundles if _holds(it.total, asked)), None)
    others = [_units(it.total) for it in bundles if it is not own]
    if own is None or not 0 < len(sizes) <= len(others):
        return False
    return all(size <= total for size, total in zip(sizes, others[-len(sizes) :], strict=True))


def _subject(attribution: Attribution, wait: Wait) -> str:
    asked = wording.gpus(sum(bundle.get("GPU", 0) for bundle in wait.bundles))
    kinds = {it.kind for it in wait.waiters}
    kind = kinds.pop() if len(kinds) == 1 else "request"
    number = wording.counted(wait.count, "placement group" if kind == "group" else kind)
    names = list(dict.fromkeys(it.name for it in wait.waiters if it.name))
    among = "among " if len(names) > wait.count else ""
    who = f"{number} ({among}{wording.some(names)})" if names else number
    group = next(
        (wording.group(it) for it in attribution.evidence.groups if it.id == wait.group), "its placement group"
    )
    place = "" if not wait.group else f" in {group}" if wait.bundle is None else f" in bundle {wait.bundle} of {group}"
    return f"Ray left {who} of {asked}{' each' * (wait.count > 1)} waiting{place}"


def _free(attribution: Attribution, units: int, cards: Sequence[_CertainRoom]) -> str:
    devices = [device for card in cards for device in card.devices]
    known = [device for device in devices if device]
    if len(known) < len(devices):
        which = wording.counted(len(cards), "GPU")
    else:
        which = ("" if len(devices) == len(cards) else f"{len(cards)} of ") + wording.devices(attribution, known)
    if units == WHOLE:
        return f"{which} {'were' if len(cards) > 1 else 'was'} free"
    return f"{which} had {units / WHOLE:.4g} free{' each' * (len(cards) > 1)}"
