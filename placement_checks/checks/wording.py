"""Phrases that findings, notes and reports share, so that all of them name a worker or a GPU in the same way."""

import re
from collections.abc import Collection, Iterable

from placement_checks.attribution import Attribution
from placement_checks.attribution.model import Piece, Work
from placement_checks.checks.facts import by_device
from placement_checks.evidence.model import DeviceId, Holder, PlacementGroup, ProcessId
from placement_checks.evidence.usage import PlacedGroup

_LONGEST_ERROR = 200
"""The most characters of an error's line that a message quotes."""
_EXCEPTION_LINE = re.compile(r"[\w.]*(Error|Exception)\b")


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """Puts a count before a noun, as in `1 check` or `1,200 checks`."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def gpus(amount: float) -> str:
    return f"{amount:.4g} GPU{'' if amount == 1 else 's'}"


def some(names: Iterable[str], most: int | None = 3) -> str:
    """Lists items without repeats, as in `a, b, c and 5 more`. With None for `most`, it lists them all."""
    unique = list(dict.fromkeys(names))
    if most is not None and len(unique) > most:
        return f"{', '.join(unique[:most])} and {len(unique) - most:,} more"
    return " and ".join(filter(None, [", ".join(unique[:-1]), *unique[-1:]]))


def holders(named: Iterable[Holder]) -> str:
    return some((holder.name for holder in named), most=2)


def group(named: PlacementGroup | PlacedGroup) -> str:
    return f"the placement group {named.name or named.id[:8]}"


def devices(attribution: Attribution, ids: Iterable[DeviceId]) -> str:
    """Names devices, as in `GPU 0`, `GPUs 0 and 1` or `no GPU`, by the numbers that nvidia-smi shows."""
    labels = sorted(set(map(attribution.label, ids)), key=lambda label: (len(label), label))
    return f"GPU{'s' if len(labels) > 1 else ''} {some(labels, most=4)}" if labels else "no GPU"


def device(attribution: Attribution, device_id: DeviceId) -> str:
    return f"GPU {attribution.label(device_id)}"


def used(attribution: Attribution, pieces: Collection[Piece]) -> str:
    """The devices that the pieces are on, as the object of "used"."""
    where = devices(attribution, by_device(pieces))
    return f"{where} for graphics" if pieces and all(piece.context.graphics for piece in pieces) else where


def process(attribution: Attribution, process_id: ProcessId) -> str:
    known = attribution.processes.get(process_id)
    if known is None:
        return f"process {process_id}"
    return f"PID {known.pid} ({known.name})" if known.name else f"PID {known.pid}"


def who(attribution: Attribution, work: Work) -> str:
    """Names a worker, as in `train_00001 (learner, PID 42)`."""
    assignment = work.assignment
    role, pid = assignment.title or assignment.role, f"PID {attribution.pid(assignment.process) or 'unknown'}"
    if assignment.job and attribution.has_several_jobs:
        pid += f", job {assignment.job}"
    return f"{work.holder.name} ({role}, {pid})" if work.holder else f"{role} ({pid})"


def workers(attribution: Attribution, some_work: Iterable[Work]) -> str:
    """Names the first two workers, and counts the rest."""
    return some((who(attribution, work) for work in some_work), most=2)


def gist(error: str | None) -> str:
    """The line of a traceback that says what went wrong."""
    lines = [line.strip() for line in (error or "").splitlines() if line.strip()] or ["no error was recorded"]
    line = next((line for line in reversed(lines) if _EXCEPTION_LINE.match(line)), lines[-1])
    return line.rstrip(".") if len(line) <= _LONGEST_ERROR else line[:_LONGEST_ERROR] + "..."
