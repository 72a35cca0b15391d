"""What an attribution is made of."""

import enum
from dataclasses import dataclass, field
from typing import Literal

from placement_checks.attribution.tolerances import SIGHT_DELAY
from placement_checks.evidence.model import Assignment, Attempt, Context, DeviceId, Holder

WHOLE = 10_000
"""Ray books a GPU in this many units."""


class Relation(enum.Enum):
    """How a piece of a context stands to what was reserved. Each value says what that is, and what comes of it."""

    ASSIGNED = "on a device that Ray assigned to the work", "allowed"
    STRAY = "on another device, in work that reserved GPUs", "fails `uses_assigned_device`"
    UNRESERVED = (
        "in work that reserved no GPU, or opened outside any task or actor",
        "fails `no_unreserved_use`; the driver's graphics context is a note, as is its use after the work",
    )
    IDLE = (
        "left by finished work while its holder still runs, or is kept for reuse",
        "allowed; it counts towards the holder's memory",
    )
    LINGERING = "left after its holder has ended", "allowed for a grace, and then fails `released`"
    TENANT = (
        "another tenant's: there before the run, the MPS server, another job's, or on a card not given",
        "a note; another job's worker on a card that is reserved whole fails `distinct_devices`",
    )
    UNATTRIBUTED = "on a card of the run, in a process that nothing ties to a holder", "a doubt"
    DOUBTFUL = "a row of 0 MiB, or use by a worker whose own devices at that time are not known", "a doubt"

    __hash__ = object.__hash__  # an Enum's own is slow


@dataclass(slots=True, eq=False)
class HolderAttempt:
    """One attempt of a holder, with all the work done for it."""

    holder: Holder
    attempt: Attempt
    start: float
    end: float
    """Earlier than the evidence's own if Ray handed its GPUs on while its process was still exiting."""
    kept_until: float
    """When its processes lose the right to their contexts."""
    work: list["Work"] = field(default_factory=list)
    pieces: list["Piece"] = field(default_factory=list)
    """Those that lie within it, its idle workers' included."""

    @property
    def workers(self) -> list["Work"]:
        """The work of Ray workers that reserved GPUs."""
        return [work for work in self.work if work.reserves]

    @property
    def assigned(self) -> set[DeviceId]:
        return {device for work in self.work for device in work.assignment.assigned}

    @property
    def held(self) -> set[DeviceId]:
        """Where it had a context that it may have used: even one that it only inherited, but not an empty one."""
        return {piece.context.device for piece in self.pieces if piece.contents != "nothing"}

    @property
    def used(self) -> set[DeviceId]:
        return {piece.context.device for piece in self.pieces if piece.proves_use}


@dataclass(slots=True, eq=False)
class Work:
    """An assignment, or the part of it that lies within one attempt of a holder."""

    assignment: Assignment
    holder: Holder | None
    start: float
    end: float
    reserves: bool
    """Whether it holds GPUs in its own right. A subprocess only shares its worker's."""
    pieces: list["Piece"] = field(default_factory=list)
    """Those in its span, and those that its process had after it, until the next work."""

    @property
    def share(self) -> int:
        """What it holds of each of its devices, in Ray's units."""
        return round(min(self.assignment.reserved, 1) * WHOLE)


@dataclass(slots=True, eq=False)
class Piece:
    """A part of a context throughout which it has one holder and one relation."""

    context: Context
    start: float
    end: float
    relation: Relation
    work: Work | None = None
    """The work that its process was doing, or had done last."""
    is_at_work: bool = False
    """Whether it lies within that work's span."""
    is_inherited: bool = False
    """Whether the context was there before that work, which gave no sign of using it."""
    holder_ended: float | None = None
    """When its holder ended, if the piece lies after that, whatever its relation."""
    peak: int | None = -1
    """Kept by `memory.highest`, which the table and the advice both ask of every piece; -1 until then."""

    @property
    def holder(self) -> Holder | None:
        return self.work.holder if self.work else None

    @property
    def is_opened_late(self) -> bool:
        """Whether its context was opened only after its holder had ended, which no slow exit explains."""
        return self.holder_ended is not None and self.context.start > self.holder_ended + SIGHT_DELAY

    @property
    def contents(self) -> Literal["something", "nothing", "unknown"]:
        """What its context held in this part of its life."""
        empty_until = self.context.empty_until
        return "nothing" if empty_until is not None and self.end <= empty_until else self.context.contents

    @property
    def proves_use(self) -> bool:
        if self.contents != "something":
            return False
        # Evidence of format 1 has no signs of use to look for. It keeps its verdict, and gets a note.
        return self.is_at_work and not (self.is_inherited and self.context.allocations is not None)


def was_withdrawn(holder: Holder) -> bool:
    """Tune calls a trial that it stopped before its turn completed."""
    return not holder.attempts and not holder.error and holder.status in ("withdrawn", "completed")
