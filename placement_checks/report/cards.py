"""Who is on each card, as `inspect` shows it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from placement_checks.attribution import Attribution
from placement_checks.attribution.model import Piece, Relation, Work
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
    """A process that has a card by assignment or by a context. Devices are named as in a `Row`."""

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
    label: str
    device: Device
    occupants: tuple[Occupant, ...]

    def as_json(self) -> dict[str, Any]:
        facts = {
            name: getattr(self.device, name) for name in ("host", "index", "uuid", "name", "memory", "utilisation")
        }
        return {"device": self.label, **facts, "occupants": [{**it._asdict(), "mask": "?"} for it in self.occupants]}


def uses(attribution: Attribution, since: float) -> tuple[CardUse, ...]:
    """As things stood in the look that began at `since`."""
    found: dict[DeviceId, list[Occupant]] = defaultdict(list)
    pieces = {id(it.context): it for it in reversed(attribution.pieces) if it.end >= since}  # each one's earliest
    present: dict[Work | None, list[Piece]] = defaultdict(list)
    for piece in reversed(pieces.values()):
        present[piece.work].append(piece)
    used_by: dict[str, set[DeviceId]] = defaultdict(set)
    for work, own in present.items():
        used_by[work.assignment.worker if work else ""] |= {piece.context.device for piece in own}
    for work in attribution.workers:
        for device in work.assignment.assigned if work.end >= since else ():
            if device not in used_by[work.assignment.id]:
                state = "using another card" if used_by[work.assignment.id] else "idle"
                found[device].append(_occupant(attribution, work, present.get(work, []), None, state))
    for work, own in present.items():
        for piece in own:
            occupant = _occupant(attribution, work, own if work else [piece], piece, _STATES[piece.relation])
            found[piece.context.device].append(occupant)
    devices = sorted(attribution.devices.values(), key=lambda it: (it.host, it.index))
    return tuple(CardUse(attribution.label(it.id), it, tuple(found[it.id])) for it in devices)


def _occupant(
    attribution: Attribution, work: Work | None, own: list[Piece], here: Piece | None, state: str
) -> Occupant:
    used = tuple(attribution.label(piece.context.device) for piece in own)
    memory = here.context.memory[-1][1] if here and here.context.memory else None
    state += " (graphics)" * bool(here and here.context.graphics)
    if work is None:
        process = attribution.processes[own[0].context.process]
        return Occupant(None, process.name or "unknown", None, process.pid, 0, (), used, memory, state)
    it, holder = work.assignment, work.holder.name if work.holder else None
    # Work that has finished holds nothing any more.
    reserved, assigned = (it.reserved, it.assigned) if here is None or here.is_at_work else (0, ())
    labels = tuple(map(attribution.label, assigned))
    return Occupant(holder, it.role, it.job, attribution.pid(it.process), reserved, labels, used, memory, state)


def lines(cards: Sequence[CardUse], width: int) -> Iterator[str]:
    """A heading for each card, over its part of one table."""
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
    facts = [] if card.occupants else ["free"]
    facts += [] if device.offered else ["not Ray's"]
    facts += [] if device.utilisation is None else [f"{device.utilisation}% busy"]
    facts += [device.name, *([format_size(device.memory)] if device.memory else [])]
    return f"GPU {card.label}: {', '.join(facts)}"


def _cells(it: Occupant) -> tuple[str, ...]:
    facts = (it.holder, it.role, it.job, it.pid, f"{it.reserved:.4g}", ",".join(it.assigned), "unknown")
    memory = None if it.memory is None else format_size(it.memory)
    return tuple(plain(str(cell or "-")) for cell in (*facts, ",".join(it.used), memory, it.state))
