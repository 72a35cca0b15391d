"""Turns the attribution of a run into the bars of the page's timeline, which `lanes` then lays out.

A bar is one actor, task or other work on one device, or a process that no work accounts for. Its shapes show when the
device was assigned to it, when its mask named the device without that, and when it had a context there.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from placement_checks.attribution import Attribution
from placement_checks.attribution.model import Relation, Work
from placement_checks.attribution.spans import merged
from placement_checks.checks import wording
from placement_checks.evidence.model import DeviceId, Holder, ProcessId
from placement_checks.report.html.blame import WorkerIdentity

Kind = Literal["assigned", "masked", "used", "stray", "outside", "doubtful", "stranger", "tenant"]

MEANINGS: dict[Kind, str] = {
    "assigned": "assigned",
    "used": "used",
    "stray": "used, but not assigned",
    "masked": "in its mask, but not assigned",
    "outside": "held outside its work",
    "doubtful": "perhaps used",
    "stranger": "used by an unknown process",
    "tenant": "used by another tenant",
}
"""The legend. A kind is also the name of a class in style.css."""
_KINDS: dict[Relation, Kind] = {
    Relation.ASSIGNED: "used",
    Relation.STRAY: "stray",
    Relation.UNRESERVED: "stray",
    Relation.IDLE: "outside",
    Relation.LINGERING: "outside",
    Relation.TENANT: "tenant",
    Relation.UNATTRIBUTED: "stranger",
    Relation.DOUBTFUL: "doubtful",
}


class Shape(NamedTuple):
    """One rectangle of a bar, with its times in seconds into the run."""

    start: float
    end: float
    kind: Kind


@dataclass(eq=False)
class Bar:
    """All that is drawn for one owner on one device. `label` is written on it, and `who` appears on hovering."""

    device: DeviceId
    process: ProcessId
    who: str
    label: str
    holder: Holder | None = None
    worker: WorkerIdentity | None = None
    shapes: list[Shape] = field(default_factory=list)

    @property
    def start(self) -> float:
        return min(shape.start for shape in self.shapes)

    @property
    def end(self) -> float:
        return max(shape.end for shape in self.shapes)


def bars_of(attribution: Attribution) -> list[Bar]:
    bars: dict[tuple[Work | ProcessId, DeviceId], Bar] = {}

    def add(owner: Work | ProcessId, device: DeviceId, shape: Shape) -> None:
        if (owner, device) not in bars:
            bars[owner, device] = _empty_bar(attribution, owner, device)
        bars[owner, device].shapes.append(shape)

    for work in attribution.work:
        for device, shape in _assigned_and_masked(attribution, work):
            add(work, device, shape)
    for piece in attribution.pieces:
        shape = Shape(piece.start, piece.end, _KINDS[piece.relation])
        add(piece.work or piece.context.process, piece.context.device, shape)
    return list(bars.values())


def _assigned_and_masked(attribution: Attribution, work: Work) -> Iterator[tuple[DeviceId, Shape]]:
    """The shapes for the devices that the work was assigned, and for the others that its mask named.

    A mask that names another's device can fail a check by itself, so a collision may have nothing else to show.
    """
    for device in work.assignment.assigned if work.reserves else ():
        yield device, Shape(work.start, work.end, "assigned")
    masked = defaultdict(list)
    for device, span in attribution.masked_elsewhere(work):
        masked[device].append(span)
    for device, spans in masked.items():
        for span in merged(spans):
            yield device, Shape(*span, "masked")


def _empty_bar(attribution: Attribution, owner: Work | ProcessId, device: DeviceId) -> Bar:
    if isinstance(owner, str):
        who = wording.process(attribution, owner)
        return Bar(device, owner, who, who)
    process, role = owner.assignment.process, owner.assignment.role
    name = owner.holder.name if owner.holder else f"PID {attribution.pid(process)}"
    label = name if role in ("trainable", "actor") else f"{name} ({role})"
    return Bar(
        device,
        process,
        wording.who(attribution, owner),
        label,
        owner.holder,
        WorkerIdentity.of_work(attribution, owner),
    )
