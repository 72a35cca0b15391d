"""The lines of source that a finding blames."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from math import inf

from placement_checks.attribution import Attribution
from placement_checks.attribution.model import Piece, Relation, Work
from placement_checks.checks import wording
from placement_checks.checks.result import Line
from placement_checks.evidence.model import Assignment, Call, DeviceId, ProcessId, Site

_MOST_LINES, _MOST_WORK = 8, 64
_OF_AN_EARLY_START = {"cuda_started_early", "reused_worker"}
_OF_A_HIDDEN_GPU = {"mask_overwritten", "no_visible_gpu"}
_ACTS_IN_ORDER = ("out_of_memory", "crash", "mask", "child_mask", "launch", "order", "start", "context")
_UPLOADED = re.compile(r".*/(?:working_dir|py_modules)_files/_ray_pkg_\w+/")
"""Where a worker has the files of a `runtime_env`."""


def lines(
    attribution: Attribution, causes: Collection[str], some_work: Iterable[Work], pieces: Iterable[Piece]
) -> tuple[Line, ...]:
    """The user's own come first, and among them what led to the fault comes before what followed from it."""
    calls = [call for work in islice(some_work, _MOST_WORK) for call in _of_work(attribution, work, causes)]
    for piece in islice(pieces, _MOST_WORK):
        if piece.work is None and piece.relation is Relation.UNRESERVED:
            calls += _opening(attribution, piece)
    found = dict.fromkeys(line for call in calls if (line := line_of(attribution, call)))
    return tuple(sorted(found, key=lambda it: (it.in_library, _ACTS_IN_ORDER.index(it.act)))[:_MOST_LINES])


def line_of(attribution: Attribution, call: Call) -> Line | None:
    if (site := call.site) is None:
        return None
    place = _short(attribution, f"{site.path}:{site.line}")
    through = f", through `{site.call}`" if site.call and call.act != "crash" else ""
    code = f": `{site.code}`." if site.code else "."
    if call.exact and call.act != "launch":
        message = f"{place} {_deed(attribution, call)}{through}{code}"
    elif call.act == "launch":
        message = f"{place} is the nearest known call to where a subprocess got another mask{code}"
    else:
        message = f"{place} is the nearest known call to where native code {_deed(attribution, call)}{through}{code}"
    return Line(
        message=message + _whence(attribution, site),
        act=call.act,
        path=site.path,
        line=site.line,
        code=site.code,
        call=site.call,
        exact=call.exact and call.act != "launch",
        in_library=site.in_library,
    )


def pointer(attribution: Attribution, line: Line) -> str:
    """For the end of a finding's message, which is all that an alarm or a summary shows."""
    place = _short(attribution, f"{line.path}:{line.line}")
    return f" See {place}." if line.exact else f" The nearest known line is {place}."


def calls_of(attribution: Attribution, process: ProcessId, *acts: str) -> list[Call]:
    known = attribution.processes.get(process)
    return [call for call in known.calls if call.act in acts] if known else []


def _of_work(attribution: Attribution, work: Work, causes: Collection[str]) -> Iterator[Call]:
    assignment = work.assignment
    yield from _errors(attribution, work)
    wrong = [
        it for it in work.pieces if it.relation in (Relation.STRAY, Relation.UNRESERVED) and not it.context.graphics
    ]
    devices = {piece.context.device for piece in wrong}
    if assignment.reserved:
        devices.update(device for device, _ in attribution.masked_elsewhere(work))
    start = next(iter(calls_of(attribution, assignment.process, "start")), None)
    may_be_hidden = not _OF_A_HIDDEN_GPU.isdisjoint(causes)
    if assignment.kind != "driver" and (devices or may_be_hidden):
        yield from _mask_write(attribution, work, start, devices)
    if "device_order" in causes and devices:
        yield from calls_of(attribution, assignment.process, "order")[-1:]
    if start and assignment.kind in ("actor", "task"):
        is_stale = start.at <= assignment.start and start.devices != assignment.assigned
        if not _OF_AN_EARLY_START.isdisjoint(causes) or (is_stale and (devices or may_be_hidden)):
            yield start
    empty = [piece for piece in work.pieces if piece.contents == "nothing" and "never_used" in causes]
    for piece in wrong + empty:
        yield from _opening(attribution, piece)


def _errors(attribution: Attribution, work: Work) -> list[Call]:
    """The error that its holder failed with. An actor survives those of its methods."""
    error = " ".join((work.holder.error or "").split()) if work.holder and work.holder.status == "failed" else ""
    raised = calls_of(attribution, work.assignment.process, "crash", "out_of_memory") if error else []
    return [it for it in raised if it.at >= work.start and (it.error or "").partition(": ")[2][:60] in error][-1:]


def _opening(attribution: Attribution, piece: Piece) -> list[Call]:
    """For a context that libcuda does not list, the start of CUDA is the nearest that is known."""
    context = piece.context
    if context.graphics:
        return []
    openings = [it for it in calls_of(attribution, context.process, "context") if context.device in it.devices]
    return (
        [it for it in openings if it.exact][:1] or openings[:1] or calls_of(attribution, context.process, "start")[:1]
    )


def _mask_write(attribution: Attribution, work: Work, start: Call | None, devices: set[DeviceId]) -> list[Call]:
    """The write that named the wrong `devices` or, without any, the one that hid the right ones."""
    assignment = work.assignment
    readings = attribution.readings_during(assignment, assignment.start, work.end)
    given = readings[0].mask if readings else None
    later = {reading.mask for reading in readings} - {given}

    def is_at_fault(call: Call) -> bool:
        if devices:
            return not devices.isdisjoint(call.devices)
        return not set(assignment.assigned) <= set(call.devices)

    def has_borne_on_it(call: Call) -> bool:
        """A line that wrote the same for earlier work is not recorded again."""
        was_read = start is not None and call.at <= start.at and call.value == start.value
        is_inherited = call.value is not None and call.value == given
        return call.at >= assignment.start or call.value in later or was_read or is_inherited

    own = calls_of(attribution, assignment.process, "mask")
    writes = [it for it in own if it.at <= work.end and is_at_fault(it) and has_borne_on_it(it)]
    read_by_cuda = [it for it in writes if start and it.at <= start.at and it.value == start.value]
    if not writes and assignment.kind == "subprocess" and readings:
        return [it for it in _inheritance(attribution, assignment, given) if it.act == "launch" or is_at_fault(it)]
    return (read_by_cuda or writes)[-1:]


def _inheritance(attribution: Attribution, child: Assignment, mask: str | None) -> list[Call]:
    """How a subprocess came to begin with this mask."""
    worker = attribution.worker_of(child)
    if worker.kind == "driver" or any(
        it.mask == mask for it in attribution.readings_during(worker, *[worker.start] * 2)
    ):
        return []

    def latest(processes: Iterable[ProcessId], acts: Sequence[str]) -> list[Call]:
        calls = (call for it in processes for call in calls_of(attribution, it, *acts) if call.at <= child.start)
        fitting = (call for call in calls if call.value == mask or call.act == "launch")
        return sorted(fitting, key=lambda call: call.at if call.site else -inf)[-1:]

    acts = ("mask", "child_mask")
    family = (it.process for it in attribution.evidence.assignments if it.worker == worker.id)
    return latest([worker.process], acts) or latest(family, acts) or latest([worker.process], ["launch"])


def _deed(attribution: Attribution, call: Call) -> str:
    variable = "CUDA_DEVICE_ORDER" if call.act == "order" else "CUDA_VISIBLE_DEVICES"
    value = "unset" if call.value is None else f'"{call.value}"'
    match call.act:
        case "mask" | "order":
            return f"deleted {variable}" if call.value is None else f"set {variable} to {value}"
        case "child_mask":
            return f"started a subprocess in which {variable} was {value}"
        case "start":
            return f"started CUDA while {variable} was {value}"
        case "context":
            return f"opened a context on {wording.devices(attribution, call.devices)}"
        case "out_of_memory":
            return "ran out of memory"
    return "raised the error"


def _whence(attribution: Attribution, site: Site) -> str:
    if site.in_library:
        return " That is a library's line, as none of your code was on the stack."
    return f" It was reached from {_short(attribution, site.caller)}." if site.caller else ""


def _short(attribution: Attribution, path: str) -> str:
    """From the scenario's folder, or from where a library is installed."""
    folder = os.path.dirname(attribution.evidence.scenario.path)
    path = _UPLOADED.sub("", os.path.normpath(path)).rpartition("-packages/")[2]
    return path.removeprefix(folder + os.sep) if folder else path
