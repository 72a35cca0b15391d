"""Finds out who held a card at the moment when some process ran out of its memory.

The cause `out_of_memory` fits its remedy and its details to the answer, and `crashes` blames idle workers by it.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from placement_checks.attribution import Attribution, memory
from placement_checks.attribution.model import Piece, Relation, Work
from placement_checks.attribution.spans import Span
from placement_checks.attribution.tolerances import SIGHT_DELAY
from placement_checks.checks import wording
from placement_checks.checks.explain import blame
from placement_checks.checks.facts import cards_of, pieces_on, size_of
from placement_checks.evidence.model import Call, DeviceId, ProcessId
from placement_checks.units import format_size

_MOST_NAMED = 6
"""The most processes that are named as having held a card's memory. The rest are only counted."""
TELLING_SHARE = 0.1
"""Processes that together hold less of a card than this are listed, but not blamed."""


class Shortage(NamedTuple):
    """An out-of-memory error."""

    process: ProcessId
    device: DeviceId
    at: float
    call: Call | None = None
    """None if the process did not record the error. `at` is then the last that was seen of its work."""


class MemoryUser(NamedTuple):
    """A process on a card, and how many bytes it held there if that is known."""

    piece: Piece
    size: int | None

    @property
    def is_idle_worker(self) -> bool:
        """Whether it is a worker that has finished its task, and waits for another."""
        work = self.piece.work
        return work is not None and work.assignment.kind == "task" and not self.piece.is_at_work


def shortages(attribution: Attribution, work: Work) -> list[Shortage]:
    """The last shortage of work whose holder failed for lack of memory, once for each card that it may have been on."""
    process = work.assignment.process
    calls = [call for call in blame.calls_of(attribution, process, "out_of_memory") if call.at >= work.start]
    calls = [call for call in calls if call.at <= work.end] or calls[:1]  # Tune may hear of the error first
    if calls:
        return [Shortage(process, device, calls[-1].at, calls[-1]) for device in calls[-1].devices or cards_of(work)]
    last_seen = max((piece.end for piece in work.pieces), default=work.end)
    return [Shortage(process, device, min(work.end, last_seen)) for device in cards_of(work)]


def of_script(attribution: Attribution) -> tuple[Work, Shortage] | None:
    """The shortage that a script's exception quotes, with the work that met it, in whichever process that was."""
    error = " ".join((attribution.evidence.outcome.error or "").split())
    if "out of memory" not in error.casefold():
        return None
    quoted = [
        (call, process.id)
        for process in attribution.evidence.processes
        for call in process.calls
        if call.act == "out_of_memory" and " ".join((call.error or "").split()).partition(": ")[2][:200] in error
    ]
    for call, process in sorted(quoted, key=lambda pair: -pair[0].at):
        begun = [work for work in attribution.work if work.assignment.process == process and work.start <= call.at]
        if begun:
            latest = max(reversed(begun), key=lambda work: work.start)
            devices = call.devices or cards_of(latest)
            if devices:
                return latest, Shortage(process, devices[0], call.at, call)
    return None


def occupants(attribution: Attribution, shortage: Shortage) -> list[MemoryUser]:
    """The processes that were on the card at that moment, the fullest first."""
    by_process = {}
    for piece in pieces_on(shortage.device, attribution.pieces):
        # NVML is read as the error is raised, so a context that was last seen well before then had gone.
        end = piece.end + (SIGHT_DELAY / 2 if piece.end == piece.context.end else 0)
        if piece.start <= shortage.at <= end:
            by_process[piece.context.process] = piece
    users = []
    for piece in by_process.values():
        figures = memory.figures(piece.context, Span(shortage.at, shortage.at))
        users.append(MemoryUser(piece, figures[-1][1] if figures else None))
    return sorted(users, key=lambda user: -(user.size or 0))


def idle_workers(attribution: Attribution, shortage: Shortage) -> list[MemoryUser]:
    """The workers that finished tasks had left on the card, if together they held enough of it to matter."""
    idle = [user for user in occupants(attribution, shortage) if user.is_idle_worker]
    size = size_of(attribution, shortage.device)
    return idle if size and held_by(idle) >= TELLING_SHARE * size else []


def held_by(users: Iterable[MemoryUser]) -> int:
    return sum(user.size or 0 for user in users)


def who_held_the_card(attribution: Attribution, some_work: Iterable[Work]) -> Iterator[str]:
    """Yields a sentence about one shortage of this work, if anyone was seen on the card then."""
    candidates = [shortage for work in some_work for shortage in shortages(attribution, work)]
    if not candidates:
        return
    shortage = min(candidates, key=lambda shortage: shortage.call is None)  # a recorded error has the exact moment
    size, where = size_of(attribution, shortage.device), wording.device(attribution, shortage.device)
    if size:
        where += f" ({format_size(size)})"
    held = [
        f"{_who(attribution, user)} held {'an unknown amount' if user.size is None else format_size(user.size)}"
        for user in occupants(attribution, shortage)
    ]
    if held:
        yield f"When {where} ran out of memory, {wording.some(held, most=_MOST_NAMED)}."


def _who(attribution: Attribution, user: MemoryUser) -> str:
    piece = user.piece
    if piece.work is None:
        process = wording.process(attribution, piece.context.process)
        return f"another tenant's {process}" if piece.relation is Relation.TENANT else process
    who = wording.who(attribution, piece.work)
    return f"the idle worker of {who}" if user.is_idle_worker else who
