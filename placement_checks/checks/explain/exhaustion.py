"""Who held a card at the moment when some process ran out of its memory."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from placement_checks.attribution import Attribution, memory
from placement_checks.attribution.model import Piece, Relation, Work
from placement_checks.attribution.spans import Span
from placement_checks.attribution.tolerances import SIGHT_DELAY
from placement_checks.checks import wording
from placement_checks.checks.explain import blame
from placement_checks.evidence.model import Call, DeviceId, ProcessId
from placement_checks.units import format_size

_MOST_NAMED = 6
TELLING_SHARE = 0.1
"""Finished tasks that hold less of a card than this are listed, and not blamed."""


class Shortage(NamedTuple):
    """An out-of-memory error."""

    process: ProcessId
    device: DeviceId
    at: float
    call: Call | None = None
    """None if the process left no word of it, so that the moment is the end of its work."""


class MemoryUser(NamedTuple):
    piece: Piece
    size: int | None

    @property
    def is_idle_worker(self) -> bool:
        work = self.piece.work
        return work is not None and work.assignment.kind == "task" and not self.piece.is_at_work


def shortages(attribution: Attribution, work: Work) -> list[Shortage]:
    """The last of some work whose holder failed for lack of memory."""
    process, own = work.assignment.process, _devices(work)
    calls = [it for it in blame.calls_of(attribution, process, "out_of_memory") if it.at >= work.start]
    calls = [it for it in calls if it.at <= work.end] or calls[:1]  # Tune may hear of the error first
    if calls:
        return [Shortage(process, device, calls[-1].at, calls[-1]) for device in calls[-1].devices or own]
    return [Shortage(process, device, min(work.end, _last_seen(work))) for device in own]


def of_script(attribution: Attribution) -> tuple[Work, Shortage] | None:
    """The shortage that a script's exception tells of, in whichever process that was."""
    error = " ".join((attribution.evidence.outcome.error or "").split())
    if "out of memory" not in error.casefold():
        return None
    told_of = [
        (call, process.id)
        for process in attribution.evidence.processes
        for call in process.calls
        if call.act == "out_of_memory" and " ".join((call.error or "").split()).partition(": ")[2][:200] in error
    ]
    for call, process in sorted(told_of, key=lambda it: -it[0].at):
        begun = [work for work in attribution.work if work.assignment.process == process and work.start <= call.at]
        for work in sorted(begun, key=lambda work: work.start)[-1:]:
            for device in call.devices or _devices(work):
                return work, Shortage(process, device, call.at, call)
    return None


def occupants(attribution: Attribution, device: DeviceId, at: float) -> list[MemoryUser]:
    """One for each process that was on the device then, the fullest first."""
    by_process: dict[ProcessId, Piece] = {}
    for piece in attribution.pieces:
        context = piece.context
        # NVML is read as the error is raised, so a context that was last seen well before then had gone.
        end = piece.end + (SIGHT_DELAY / 2 if piece.end == context.end else 0)
        if context.device == device and piece.start <= at <= end:
            by_process[context.process] = piece
    found = []
    for piece in by_process.values():
        figures = memory.figures(piece.context, Span(at, at))
        found.append(MemoryUser(piece, figures[-1][1] if figures else None))
    return sorted(found, key=lambda it: -(it.size or 0))


def idle_workers(attribution: Attribution, shortage: Shortage) -> list[MemoryUser]:
    """Those that finished tasks left on the card, if together they hold enough of it to matter."""
    idle = [it for it in occupants(attribution, shortage.device, shortage.at) if it.is_idle_worker]
    card = attribution.devices.get(shortage.device)
    return idle if card and card.memory and sum(it.size or 0 for it in idle) >= TELLING_SHARE * card.memory else []


def details(attribution: Attribution, some: Iterable[Shortage]) -> Iterator[str]:
    for shortage in some:
        present = occupants(attribution, shortage.device, shortage.at)
        card, where = attribution.devices.get(shortage.device), wording.devices(attribution, [shortage.device])
        where += f" ({format_size(card.memory)})" if card and card.memory else ""
        held = [
            f"{_who(attribution, it)} held {'an unknown amount' if it.size is None else format_size(it.size)}"
            for it in present
        ]
        if held:
            yield f"When {where} ran out of memory, {wording.some(held, most=_MOST_NAMED)}."


def _who(attribution: Attribution, occupant: MemoryUser) -> str:
    piece = occupant.piece
    if piece.work is None:
        process = wording.process(attribution, piece.context.process)
        return f"another tenant's {process}" if piece.relation is Relation.TENANT else process
    who = wording.who(attribution, piece.work)
    return f"the idle worker of {who}" if occupant.is_idle_worker else who


def _devices(work: Work) -> list[DeviceId]:
    """Memory can run out before there is a context."""
    return list(dict.fromkeys(piece.context.device for piece in work.pieces)) or list(work.assignment.assigned)


def _last_seen(work: Work) -> float:
    return max((piece.end for piece in work.pieces), default=work.end)
