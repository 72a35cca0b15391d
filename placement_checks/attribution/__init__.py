"""Answers the question "whose context is this, and when?" once, for all checks and reports.

Evidence says what Ray gave to each piece of work, and which processes had a context on which device. It does not say
how the two fit together: a process may serve several trials in turn, and keep its context between them. `Attribution`,
in this file, works that out. Nothing else clips a context by a rule of its own.

It starts from three kinds of record in `evidence/model.py`. A *holder* is a trial, or outside Tune an actor or task
with a GPU. An *attempt* is one try of a holder. An *assignment* is an actor's life, a task, a subprocess or the driver,
in one process.

- `model` defines the results: `Work`, `Piece` and its `Relation`, and `HolderAttempt`.
- `work` ties each assignment to the attempts of its holder.
- `pieces` cuts each context along those ties.
- `memory` finds the peaks of pieces and of attempts.
- `spans` searches and sweeps spans of time.
- `tolerances` says how late each observer may be.
- `holder_names` numbers the holders outside Tune.

A run may have 100,000 trials, so nothing here compares all pairs of records, and the commonest cases have short cuts.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from functools import cached_property
from math import ceil
from operator import attrgetter

from placement_checks.attribution.model import HolderAttempt, Piece, Relation, Work
from placement_checks.attribution.pieces import Cutter
from placement_checks.attribution.spans import Span, within
from placement_checks.attribution.work import Ties
from placement_checks.evidence.model import (
    Assignment,
    Device,
    DeviceId,
    Evidence,
    Gap,
    Holder,
    ProcessId,
    Reading,
    Sight,
)

_AT, _START = attrgetter("at"), attrgetter("start")
_NVML_GAPS = ("nvml", "shared_row", "unnamed_row")


class Attribution:
    """Evidence, with every assignment tied to its holder and every context cut into pieces.

    The constructor does that work. Checks and reports then read the attributes and call the methods in any order. They
    share the lists, and must not change them.
    """

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.devices = {device.id: device for device in evidence.devices}
        self.processes = {process.id: process for process in evidence.processes}
        several_hosts = len({device.host for device in evidence.devices}) > 1
        self._labels = {device.id: _label(device, several_hosts) for device in evidence.devices}
        self.cache: dict[object, object] = {}
        """Where those who read it keep what they have worked out, for as long as it lives."""
        self._sorted_readings: dict[ProcessId, list[Reading]] = {}

        ties = Ties(evidence)
        self.assignments = ties.assignments
        """The assignments by id, without the momentary tasks of `pin`."""
        self.assignments_of = ties.assignments_of
        """Each process's assignments, in order of start."""
        self.attempts = ties.attempts
        """The attempts of all holders. Outside Tune, a GPU worker that the evidence lists under none is its own."""
        self.attempts_of = ties.attempts_of
        """Each holder's attempts, by the holder's id."""
        self.work = ties.work
        """The assignments, each split into its parts in different attempts."""
        self.work_of = ties.work_of
        """Each assignment's parts, by its id and in order of time."""
        self._end_of = ties.end_of
        self.unresolved = ties.unresolved
        """The ids of the assignments that reserved GPUs, where the evidence cannot say which devices they all are."""
        self.misdirected = ties.misdirected
        """The ids of the assignments whose GPU ids from Ray named a card that their node does not have."""
        self.worker_of = ties.worker_of
        self.attempt_at = ties.attempt_at
        self._exit_began = ties.exit_began

        assigned = {device for assignment in self.assignments.values() for device in assignment.assigned}
        self._foreign_devices = {device.id for device in evidence.devices if not device.offered} - assigned
        cutter = Cutter(ties, self.processes, self._foreign_devices, sees_all_work=self.shows("whole_run"))
        self.pieces = [piece for context in evidence.contexts for piece in cutter.cut(context)]
        """The pieces of all contexts. They cover each context exactly."""
        self.related: dict[Relation, list[Piece]] = {relation: [] for relation in Relation}
        """The same pieces, by their relation."""
        for piece in self.pieces:
            self.related[piece.relation].append(piece)

    def shows(self, sight: Sight) -> bool:
        """Whether the evidence is able to show this kind of fact."""
        return sight in self.evidence.shows

    @cached_property
    def workers(self) -> list[Work]:
        """The work of Ray workers that reserved GPUs."""
        return [work for work in self.work if work.reserves]

    @cached_property
    def gaps(self) -> list[Gap]:
        """The gaps in observation that could hide something of the run.

        That leaves out those of nodes that left with none of its work, and NVML's gaps on cards that the run was
        neither offered nor assigned.
        """
        gaps = (gap for gap in self.evidence.gaps if gap.kind != "vacated")
        return [gap for gap in gaps if gap.device not in self._foreign_devices or gap.kind not in _NVML_GAPS]

    @cached_property
    def has_several_jobs(self) -> bool:
        return len({assignment.job for assignment in self.assignments.values()} - {None}) > 1

    def ended_well(self, holder: Holder) -> bool:
        """Whether a holder completed, or was paused when the run finished. A scheduler may pause a trial for good."""
        return holder.status == "completed" or (holder.status == "paused" and self.evidence.outcome.kind == "finished")

    def let_go(self, work: Work) -> float:
        """Returns when Ray counted the work's GPUs as free: at its end, or earlier if its process began to exit."""
        return min(work.end, self._exit_began.get(work.assignment.process, work.end))

    def held_until(self, assignment: Assignment) -> float:
        """Returns the same for a whole assignment."""
        end = self._end_of(assignment)
        return min(end, self._exit_began.get(assignment.process, end))

    def is_display(self, piece: Piece) -> bool:
        """Whether a piece is of a graphics context of the driver or of its child, such as a window for plots."""
        work = piece.work
        return piece.context.graphics and work is not None and self.worker_of(work.assignment).kind == "driver"

    def readings(self, process: ProcessId) -> list[Reading]:
        """Returns what a process saw of its own mask and allocator, in order of time."""
        readings = self._sorted_readings.get(process)
        if readings is None:
            known = self.processes.get(process)
            readings = self._sorted_readings[process] = sorted(known.readings, key=_AT) if known else []
        return readings

    def readings_during(self, assignment: Assignment, start: float, end: float) -> list[Reading]:
        """Returns the readings in force in a part of an assignment, without those that another task made."""
        readings = self.readings(assignment.process)
        first = max(bisect_right(readings, start, key=_AT) - 1, 0)
        if readings and readings[first].at < assignment.start and assignment.kind in ("actor", "task"):
            first += 1
        last = bisect_right(readings, end, key=_AT)
        if start < end == assignment.end:
            in_process = self.assignments_of[assignment.process]
            if in_process[bisect_right(in_process, end, key=_START) - 1].start == end:  # the next task's reading
                last = bisect_left(readings, end, key=_AT)
        return readings[first:last]

    def masked_elsewhere(self, work: Work) -> Iterator[tuple[DeviceId, Span]]:
        """Yields each device that the work's narrowed mask named although it was not assigned, and when.

        A mask is narrowed if it names no more devices than the reservation, rounded up.
        """
        assignment = work.assignment
        if len(self.assignments_of[assignment.process]) == 1:  # a short cut: most workers only ever see their own
            process = self.processes.get(assignment.process)
            for reading in process.readings if process else ():
                if reading.mask is not None and reading.visible != assignment.assigned:
                    break
            else:
                return
        # Helper processes outlive tasks harmlessly, so an inherited mask says nothing once the worker has ended.
        bounds = Span(work.start, min(work.end, self.worker_of(assignment).end))
        readings = self.readings_during(assignment, *bounds) if bounds.start < bounds.end else []
        for position, reading in enumerate(readings, start=1):
            if reading.mask is not None and len(reading.visible) <= ceil(assignment.reserved):
                for device in reading.visible:
                    if device not in assignment.assigned:
                        until = readings[position].at if position < len(readings) else bounds.end
                        yield device, within(reading.at, until, bounds)

    def under_names(self, names: set[str]) -> Iterator[tuple[Holder, HolderAttempt]]:
        """Yields each attempt that goes under one of the names that `expect` uses, with the holder that has the name.

        That is the attempt's own holder, or else the nearest one above it in the line of who started whom.
        """
        named = {attempt.attempt.root: attempt.holder for attempt in self.attempts if attempt.holder.group in names}
        for attempt in self.attempts:
            if attempt.holder.group in names:
                yield attempt.holder, attempt
                continue
            visited, ancestor = set(), attempt.attempt.root
            while ancestor not in named and ancestor not in visited and ancestor in self.assignments:
                visited.add(ancestor)
                assignment = self.assignments[ancestor]
                ancestor = assignment.parent or assignment.root or ancestor
            if ancestor in named:
                yield named[ancestor], attempt

    def label(self, device: DeviceId) -> str:
        """Returns a device's name in reports: NVML's index, as nvidia-smi shows it.

        A MIG instance adds the start of its UUID. If the run has devices on several hosts, the host comes first.
        """
        return self._labels.get(device, device)

    def pid(self, process: ProcessId) -> int | None:
        known = self.processes.get(process)
        return known.pid if known else None


def _label(device: Device, with_host: bool) -> str:
    name = f"{device.index}/{device.uuid[:12]}" if device.uuid.startswith("MIG-") else str(device.index)
    return f"{device.host}:{name}" if with_host else name
