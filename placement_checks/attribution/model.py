"""The records that an `Attribution` is made of, which checks and reports read.

An assignment of the evidence becomes one `Work` for each attempt that it served. A context becomes one `Piece` for each
span in which its owner and its `Relation` to the reservation stay the same. A `HolderAttempt` gathers the work and the
pieces of one attempt. These records compare by identity, so they can be keys of a dict. An assignment is a task, an
actor's life, a subprocess or the driver, in one process.
"""

import enum
from dataclasses import dataclass, field
from typing import Literal

from placement_checks.attribution.tolerances import SIGHT_DELAY
from placement_checks.evidence.model import Assignment, Attempt, Context, DeviceId, Holder

WHOLE = 10_000
"""Ray books a GPU in this many units."""
UNMEASURED = -1
"""A piece's `peak` until `memory.highest` has worked it out."""


class Relation(enum.Enum):
    """How a piece of a context stands to what was reserved.

    Each value is a pair of phrases for the table in docs/checks.md: where such a context is, and what comes of it.
    """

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
    """One try of a trial, an actor or a task, with all the work that was done for it and the contexts that it had."""

    holder: Holder
    attempt: Attempt
    """The evidence's own record of the attempt."""
    start: float
    end: float
    """Its end. That is earlier than `attempt.end` if Ray handed its GPUs on while its process was still exiting."""
    kept_until: float
    """When its processes lose the right to their contexts: at `end`, or later if Tune kept them for reuse."""
    work: list["Work"] = field(default_factory=list)
    pieces: list["Piece"] = field(default_factory=list)
    """The pieces that lie within it, including those of its workers that had finished their work."""

    @property
    def workers(self) -> list["Work"]:
        """The work of Ray workers that reserved GPUs."""
        return [work for work in self.work if work.reserves]

    @property
    def assigned(self) -> set[DeviceId]:
        """The devices that Ray assigned to any of its work."""
        return {device for work in self.work for device in work.assignment.assigned}

    @property
    def held(self) -> set[DeviceId]:
        """The devices on which it had a context that it may have used: even an inherited one, but not an empty one."""
        return {piece.context.device for piece in self.pieces if piece.contents != "nothing"}

    @property
    def used(self) -> set[DeviceId]:
        """The devices that it is proven to have used."""
        return {piece.context.device for piece in self.pieces if piece.proves_use}


@dataclass(slots=True, eq=False)
class Work:
    """An assignment, or the part of it that lies within one attempt of a holder.

    An actor that Tune reuses for three trials is one assignment and three of these.
    """

    assignment: Assignment
    holder: Holder | None
    """The holder that it served. None if it served none, as the driver does."""
    start: float
    end: float
    reserves: bool
    """Whether it holds GPUs in its own right. A subprocess only shares its worker's."""
    pieces: list["Piece"] = field(default_factory=list)
    """The pieces within its span, and those that its process had after it, until the process's next work."""

    @property
    def share(self) -> int:
        """How much it holds of each of its devices, where `WHOLE` is all of one."""
        return round(min(self.assignment.reserved, 1) * WHOLE)


@dataclass(slots=True, eq=False)
class Piece:
    """A span of a context's life, throughout which the context has one holder and one relation."""

    context: Context
    start: float
    end: float
    relation: Relation
    work: Work | None = None
    """The work that its process was doing, or had done last. None if no work bears on the piece."""
    is_at_work: bool = False
    """Whether it lies within that work's span."""
    is_inherited: bool = False
    """Whether the context was there before that work, which gave no sign of using it."""
    holder_ended: float | None = None
    """If the piece lies after its holder's end, whatever its relation: when that end was."""
    peak: int | None = UNMEASURED
    """Its most memory, or None without a figure. This is the cache of `memory.highest`; call that to read it."""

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
        """Whether it shows that its work used the device: its context was not empty, and not merely inherited."""
        if self.contents != "something":
            return False
        # Evidence of format 1 has no signs of use to look for. It keeps its verdict, and gets a note.
        return self.is_at_work and not (self.is_inherited and self.context.allocations is not None)


def was_withdrawn(holder: Holder) -> bool:
    """Whether a holder was taken back before its first attempt. Tune calls such a trial completed."""
    return not holder.attempts and not holder.error and holder.status in ("withdrawn", "completed")
