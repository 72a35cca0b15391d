"""Says who is on each card at one moment, and how much of it Ray could give out, as `inspect` shows it.

`inspection` calls `uses` on the attribution of its evidence, and the command prints that with `lines`, or as JSON.
In an attribution, a piece is a stretch of one process's context on one device, and work is an actor's life, a task, a
subprocess or the driver.
"""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from placement_checks.accounting import owner_of
from placement_checks.accounting.model import Hold, Times
from placement_checks.attribution import Attribution
from placement_checks.attribution.model import WHOLE, Piece, Relation, Work
from placement_checks.books.room import Place, Room
from placement_checks.checks import lending
from placement_checks.checks.explain.claimants import Claimants
from placement_checks.checks.facts import is_misplaced
from placement_checks.checks.result import UNKNOWN_MASK
from placement_checks.evidence.books import Books, RayJob
from placement_checks.evidence.model import Device, DeviceId, Evidence
from placement_checks.report.account import times_as_json
from placement_checks.report.table import Table, fitted
from placement_checks.report.text import plain, shorten, wrap
from placement_checks.units import format_duration, format_size

_HEADINGS = ("who", "role", "job", "PID", "reserved", "assigned", "used", "memory", "state")
_HEADINGS_OF_TIMES = ("busy", "idle", "unknown", "idle for")
_ELASTIC = ("who", "role", "assigned", "used")
_DISPENSABLE = (("assigned", "used"), ("job", "PID"), ("memory",))
"""The columns that give way to those of the times, step by step, where the table would not fit otherwise."""
_STATES = {
    Relation.ASSIGNED: "in use",
    Relation.STRAY: "not assigned here",
    Relation.UNRESERVED: "no reservation",
    Relation.IDLE: "left by finished work",
    Relation.LINGERING: "left by finished work",
    Relation.TENANT: "another tenant",
    Relation.UNATTRIBUTED: "unknown",
    Relation.DOUBTFUL: "unknown",
}


Tenancy = tuple[str, DeviceId | None]
"""The id of a holder with one of its cards, or that of a placement group with None for what is empty of it."""


def tenancy_of(hold: Hold) -> Tenancy:
    return (hold.group.id, None) if hold.group and not hold.work else (owner_of(hold), hold.device)


class Spent(NamedTuple):
    """What has come so far of a tenancy that goes on."""

    hold: Hold
    """One of its present holds."""
    share: float
    times: Times
    idle_for: float | None
    """For how many seconds it has now not been busy. None if it is not known whether it is."""


class Occupant(NamedTuple):
    """A process that has a card by assignment or by a context. Devices are named by their labels."""

    holder: str | None
    role: str
    job: str | None
    pid: int | None
    reserved: float
    assigned: tuple[str, ...]
    used: tuple[str, ...]
    memory: int | None
    """What it holds on this card now."""
    state: str
    times: Times | None = None
    """Its holder's reserved time on this card, as far as the looks go back."""
    idle_for: float | None = None


class Reservation(NamedTuple):
    """The part of a card that a placement group keeps, whether or not it has a worker there."""

    name: str
    kind: str
    job: str
    reserved: float
    is_empty: bool
    """Whether the group has no worker on this card."""
    times: Times | None = None
    """The time for which its GPUs had no worker, if one has none now."""
    idle_for: float | None = None


class Booking(NamedTuple):
    """What Ray's books say of a card."""

    free: float | None = None
    """The share of it that Ray could give out. None if the books do not cover the card."""
    groups: tuple[Reservation, ...] = ()
    is_certain: bool = True
    """Ray does not say which card an empty bundle has. If others could be meant, this is only Ray's usual choice."""


class CardUse(NamedTuple):
    """A card and those who are on it."""

    label: str
    device: Device
    occupants: tuple[Occupant, ...]
    booking: Booking = Booking()
    is_simulated: bool = False

    def as_json(self) -> dict[str, Any]:
        facts = {
            name: getattr(self.device, name) for name in ("host", "index", "uuid", "name", "memory", "utilisation")
        }
        # No mask can be read from outside its process.
        occupants = [
            {name: value for name, value in occupant._asdict().items() if name != "times"}
            | {"mask": UNKNOWN_MASK, **_times_as_json(occupant.times, occupant.idle_for)}
            for occupant in self.occupants
        ]
        groups = [
            {
                "name": name,
                "kind": kind,
                "job": job,
                "reserved": reserved,
                "empty": is_empty,
                **_times_as_json(times, idle_for),
            }
            for name, kind, job, reserved, is_empty, times, idle_for in self.booking.groups
        ]
        books = {"free": self.booking.free, "groups": groups, "certain": self.booking.is_certain}
        return {"device": self.label, **facts, "simulated": self.is_simulated, "occupants": occupants, **books}


def _times_as_json(times: Times | None, idle_for: float | None) -> dict[str, Any]:
    return {"gpu_time": times and times_as_json(times), "idle_for": idle_for and round(idle_for, 1)}


def uses(attribution: Attribution, since: float, spent: Mapping[Tenancy, Spent] | None = None) -> tuple[CardUse, ...]:
    """Every card with its occupants, as they stood in the look at the cluster that began at `since`."""

    def timed(occupant: Occupant, work: Work | None, device: DeviceId) -> Occupant:
        if not (spent and work and work.reserves and occupant.reserved):
            return occupant
        own = spent.get((work.holder.id if work.holder else work.assignment.id, device))
        return occupant._replace(times=own.times, idle_for=own.idle_for) if own else occupant

    # Going backwards leaves, for each context, its earliest piece that reaches into the look.
    earliest = {id(piece.context): piece for piece in reversed(attribution.pieces) if piece.end >= since}
    pieces_of: dict[Work | None, list[Piece]] = defaultdict(list)
    used_by_worker: dict[str, set[DeviceId]] = defaultdict(set)  # with what its subprocesses use
    for piece in reversed(earliest.values()):
        pieces_of[piece.work].append(piece)
        if piece.work:
            used_by_worker[piece.work.assignment.worker].add(piece.context.device)

    occupants: dict[DeviceId, list[Occupant]] = defaultdict(list)
    # First come the workers that were assigned a card and are not on it, and then those who are on it.
    for worker in attribution.workers:
        used = used_by_worker[worker.assignment.id]
        for device in worker.assignment.assigned:
            if worker.end >= since and device not in used:
                state = "using another card" if used else "idle"
                occupant = _occupant(attribution, worker, pieces_of.get(worker, []), None, state)
                occupants[device].append(timed(occupant, worker, device))
    loans = lending.loans(attribution)
    lent = {piece for loan in loans.allowed for piece in loan.stay.pieces}
    for work, pieces in pieces_of.items():
        for piece in pieces:
            state = _STATES[piece.relation]
            if piece in loans.excused and is_misplaced(piece):
                state = "borrowed" if piece in lent else "perhaps borrowed"
            occupant = _occupant(attribution, work, pieces if work else [piece], piece, state)
            occupants[piece.context.device].append(timed(occupant, work, piece.context.device))
    devices = sorted(attribution.devices.values(), key=lambda device: (device.host, device.index))
    bookings = dict(_bookings(attribution, since, spent or {}))
    return tuple(
        CardUse(
            label=attribution.label(device.id),
            device=device,
            occupants=tuple(occupants[device.id]),
            booking=bookings.get(device.id, Booking()),
            is_simulated=attribution.evidence.gpus == "simulated",
        )
        for device in devices
    )


def jobs_among(evidence: Evidence, cards: Sequence[CardUse]) -> tuple[RayJob, ...]:
    """The jobs that are on these cards, or that hold or wait for anything in the latest books."""
    on_cards = {occupant.job for card in cards for occupant in card.occupants}
    books = evidence.books[-1] if evidence.books else Books()
    named = on_cards | {claim.job for claim in books.claims if any(claim.bundles)}
    return tuple(sorted((job for job in books.jobs if job.id in named), key=lambda job: job.id))


def _bookings(
    attribution: Attribution, since: float, spent: Mapping[Tenancy, Spent]
) -> Iterator[tuple[DeviceId | None, Booking]]:
    if not attribution.evidence.books or attribution.evidence.books[-1].at < since:  # a card may have changed hands
        return
    claimants = Claimants(attribution, attribution.evidence.books[-1])
    groups = {claim.id: claim for claim in claimants.books.claims if claim.is_group}
    worked_in = {(claim.group, claim.node, slot) for claim in claimants.books.claims for slot in claim.slots}
    for place in Room(claimants.books).cluster.places:
        in_groups: dict[int, Counter[str]] = defaultdict(Counter)
        for share in place.shares:
            for slot, units in share.cards if share.claim in groups else ():
                in_groups[slot][share.claim] += units
        uncertain = _uncertain_slots(place)
        for slot, (device, free) in enumerate(zip(place.node.devices, place.now.cards, strict=False)):
            reservations = tuple(
                Reservation(
                    name=claimants.name(groups[group]),
                    kind=groups[group].kind,
                    job=groups[group].job,
                    reserved=units / WHOLE,
                    is_empty=(group, place.node.node, slot) not in worked_in,
                    times=spent[group, None].times if (group, None) in spent else None,
                    idle_for=spent[group, None].idle_for if (group, None) in spent else None,
                )
                for group, units in in_groups[slot].items()
            )
            yield device, Booking(0 if place.node.is_draining else free / WHOLE, reservations, slot not in uncertain)


def _uncertain_slots(place: Place) -> set[int]:
    """The cards among which the shares could be swapped that Ray has not tied to a card."""
    guessed = [share for share in place.shares if share.is_guessed]
    free = {slot for slot, units in enumerate(place.now.cards) if units}
    slots = free | {slot for share in guessed for slot, _ in share.cards}
    has_choice = len({share.claim for share in guessed}) > 1 or bool(guessed and free)
    return slots if has_choice and len(slots) > 1 else set()


def _occupant(
    attribution: Attribution, work: Work | None, pieces: list[Piece], here: Piece | None, state: str
) -> Occupant:
    """`pieces` are the occupant's on all cards, and `here` is the one on this card, if it has a context there."""
    used = tuple(attribution.label(piece.context.device) for piece in pieces)
    memory = here.context.memory[-1][1] if here and here.context.memory else None
    if here and here.context.graphics:
        state += " (graphics)"
    if work is None:
        process = attribution.processes[pieces[0].context.process]
        return Occupant(None, process.name or "unknown", None, process.pid, 0, (), used, memory, state)
    assignment, holder = work.assignment, work.holder.name if work.holder else None
    # Work that has finished holds nothing any more.
    reserved, assigned = (assignment.reserved, assignment.assigned) if here is None or here.is_at_work else (0, ())
    labels, pid = tuple(map(attribution.label, assigned)), attribution.pid(assignment.process)
    return Occupant(holder, assignment.role, assignment.job, pid, reserved, labels, used, memory, state)


def lines(cards: Sequence[CardUse], width: int) -> Iterator[str]:
    """One table of all occupants, in which each card has a heading over its own rows."""
    listed = [[*_of_groups(card), *card.occupants] for card in cards]
    everyone = [occupant for occupants in listed for occupant in occupants]
    table = _table(everyone, width)
    if table.heading:
        yield table.heading
    body = iter(table.rows)
    for card, occupants in zip(cards, listed, strict=True):
        yield shorten(plain(_heading(card)), width)
        for _ in occupants:
            yield from next(body)
    if not all(card.booking.is_certain for card in cards):
        yield from wrap(
            "(?) Ray says how many of these cards are reserved, but not which, until work runs there.", width
        )
    if any(card.is_simulated for card in cards):
        yield from wrap("The GPUs are simulated, and so are these figures.", width)


def without_figures(card: CardUse) -> CardUse:
    """The card less all that changes while the same work goes on: times, utilisation and memory."""
    occupants = tuple(occupant._replace(memory=None, times=None, idle_for=None) for occupant in card.occupants)
    groups = tuple(group._replace(times=None, idle_for=None) for group in card.booking.groups)
    device = dataclasses.replace(card.device, utilisation=None)
    return card._replace(device=device, occupants=occupants, booking=card.booking._replace(groups=groups))


def _table(occupants: Sequence[Occupant], width: int) -> Table:
    rows = [_cells(occupant) for occupant in occupants]

    def without(left_out: set[str]) -> Table:
        headings = [heading for heading in (*_HEADINGS, *_HEADINGS_OF_TIMES) if heading not in left_out]
        elastic = [position for position, heading in enumerate(headings) if heading in _ELASTIC]
        return fitted(headings, [[row[heading] for heading in headings] for row in rows], width, elastic)

    times = [occupant.times for occupant in occupants if occupant.times]
    if not times:
        return without(set(_HEADINGS_OF_TIMES))
    left_out = set() if any(own.unknown >= 1 for own in times) else {"unknown"}
    whole = without(left_out)
    for columns in () if whole.heading else _DISPENSABLE:
        left_out.update(columns)
        if (narrower := without(left_out)).heading:
            return narrower
    return whole


def _of_groups(card: CardUse) -> Iterator[Occupant]:
    """A row for each placement group on the card. A trial's own row stands for its group."""
    for name, kind, job, reserved, is_empty, times, idle_for in card.booking.groups:
        if kind == "group" or is_empty:
            role = "placement group" if kind == "group" else "trial's bundle"
            row = Occupant(name, role, job, None, reserved, (card.label,), (), None, "reserved")
            yield row._replace(state="empty", times=times, idle_for=idle_for) if is_empty else row


def _availability(card: CardUse) -> str | None:
    """Says how much of the card Ray could give out. It is called free only if nobody is on it either."""
    free = card.booking.free
    if free is None:
        return None if card.occupants else "unused"
    if free == 1:
        words = "unreserved" if card.occupants else "free"
    else:
        words = f"{free:.4g} unreserved" if free else "reserved"
    return words if card.booking.is_certain else f"{words} (?)"


def _heading(card: CardUse) -> str:
    device = card.device
    facts = [
        _availability(card),
        None if device.offered else "not Ray's",
        None if device.utilisation is None else f"{device.utilisation}% busy",
        device.name,
        format_size(device.memory) if device.memory else None,
    ]
    return f"GPU {card.label}: {', '.join(fact for fact in facts if fact is not None)}"


def _cells(occupant: Occupant) -> dict[str, str]:
    holder, role, job, pid, reserved, assigned, used, memory, state, times, idle_for = occupant
    size = None if memory is None else format_size(memory)
    cells = holder, role, job, pid, f"{reserved:.4g}", ",".join(assigned), ",".join(used), size, state
    seconds = (times.busy, times.wasted, times.unknown, idle_for) if times else (None,) * len(_HEADINGS_OF_TIMES)
    durations = (None if own is None else format_duration(own) if own else "0 s" for own in seconds)
    headed = zip((*_HEADINGS, *_HEADINGS_OF_TIMES), (*cells, *durations), strict=True)
    return {heading: plain(str(cell or "-")) for heading, cell in headed}
