"""Says who is on each card at one moment, as `inspect` shows it.

`inspection` calls `uses` on the attribution of its evidence, and the command prints that with `lines`, or as JSON.
In an attribution, a piece is a stretch of one process's context on one device, and work is an actor's life, a task, a
subprocess or the driver.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from placement_checks.attribution import Attribution
from placement_checks.attribution.model import Piece, Relation, Work
from placement_checks.checks.result import UNKNOWN_MASK
from placement_checks.evidence.model import Device, DeviceId
from placement_checks.report.table import fitted
from placement_checks.report.text import plain, shorten
from placement_checks.units import format_size

_HEADINGS = ("who", "role", "job", "PID", "reserved", "assigned", "mask", "used", "memory", "state")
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


class CardUse(NamedTuple):
    """A card and those who are on it."""

    label: str
    device: Device
    occupants: tuple[Occupant, ...]

    def as_json(self) -> dict[str, Any]:
        facts = {
            name: getattr(self.device, name) for name in ("host", "index", "uuid", "name", "memory", "utilisation")
        }
        # No mask can be read from outside its process.
        occupants = [{**occupant._asdict(), "mask": UNKNOWN_MASK} for occupant in self.occupants]
        return {"device": self.label, **facts, "occupants": occupants}


def uses(attribution: Attribution, since: float) -> tuple[CardUse, ...]:
    """Every card with its occupants, as they stood in the look at the cluster that began at `since`."""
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
                occupants[device].append(_occupant(attribution, worker, pieces_of.get(worker, []), None, state))
    for work, pieces in pieces_of.items():
        for piece in pieces:
            occupant = _occupant(attribution, work, pieces if work else [piece], piece, _STATES[piece.relation])
            occupants[piece.context.device].append(occupant)
    devices = sorted(attribution.devices.values(), key=lambda device: (device.host, device.index))
    return tuple(CardUse(attribution.label(device.id), device, tuple(occupants[device.id])) for device in devices)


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
    rows = [_cells(occupant) for card in cards for occupant in card.occupants]
    table = fitted(_HEADINGS, rows, width, elastic=(0, 1, 5, 7))
    if table.heading:
        yield table.heading
    body = iter(table.rows)
    for card in cards:
        yield shorten(plain(_heading(card)), width)
        for _ in card.occupants:
            yield from next(body)


def _heading(card: CardUse) -> str:
    device = card.device
    facts = [
        None if card.occupants else "free",
        None if device.offered else "not Ray's",
        None if device.utilisation is None else f"{device.utilisation}% busy",
        device.name,
        format_size(device.memory) if device.memory else None,
    ]
    return f"GPU {card.label}: {', '.join(fact for fact in facts if fact is not None)}"


def _cells(occupant: Occupant) -> list[str]:
    holder, role, job, pid, reserved, assigned, used, memory, state = occupant
    size = None if memory is None else format_size(memory)
    cells = holder, role, job, pid, f"{reserved:.4g}", ",".join(assigned), "unknown", ",".join(used), size, state
    return [plain(str(cell or "-")) for cell in cells]
