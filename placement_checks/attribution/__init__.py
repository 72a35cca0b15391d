"""Whose context is this, and when? The one answer, which the checks, the reports and the page all read.

`work` ties each assignment to the attempts of its holder, `pieces` cuts each context along those ties, and `memory`
adds the pieces up.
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
_OF_NVML = ("nvml", "shared_row", "unnamed_row")


class Attribution:
    """Evidence, with every assignment tied to its holder and every context cut into pieces."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.devices = {device.id: device for device in evidence.devices}
        self.processes = {process.id: process for process in evidence.processes}
        several_hosts = len({device.host for device in evidence.devices}) > 1
        self._labels = {device.id: _label(device, several_hosts) for device in evidence.devices}
        self._sorted_readings: dict[ProcessId, list[Reading]] = {}

        ties = Ties(evidence, self.processes)
        self.assignments = ties.assignments
        self.assignments_of = ties.assignments_of
        """By process, in order of start."""
        self.attempts = ties.attempts
        self.attempts_of = ties.attempts_of
        """By the holder's id."""
        self.work = ties.work
        self.unresolved = ties.unresolved
        """The assignments that reserved GPUs, where the evidence cannot say which they all are."""
        self.misdirected = ties.misdirected
        """The assignments whose ids from Ray named a card that Ray does not have."""
        self.worker_of = ties.worker_of
        self.attempt_at = ties.attempt_at

        assigned = {device for assignment in self.assignments.values() for device in assignment.assigned}
        self._not_ours = {device.id for device in evidence.devices if not device.offered} - assigned
        cutter = Cutter(ties, self.processes, self._not_ours, sees_all_work=self.shows("whole_run"))
        self.pieces = [piece for context in evidence.contexts for piece in cutter.cut(context)]
        """They cover each context exactly."""
        self.related: dict[Relation, list[Piece]] = {relation: [] for relation in Relation}
        for piece in self.pieces:
            self.related[piece.relation].append(piece)

    def shows(self, sight: Sight) -> bool:
        return sight in self.evidence.shows

    @cached_property
    def workers(self) -> list[Work]:
        """The work of Ray workers that reserved GPUs."""
        return [work for work in self.work if work.reserves]

    @cached_property
    def gaps(self) -> list[Gap]:
        """Less the vacated, and those in NVML's word on cards that the run was neither offered nor assigned."""
        gaps = (gap for gap in self.evidence.gaps if gap.kind != "vacated")
        return [gap for gap in gaps if gap.device not in self._not_ours or gap.kind not in _OF_NVML]

    @cached_property
    def has_several_jobs(self) -> bool:
        return len({assignment.job for assignment in self.assignments.values()} - {None}) > 1

    def ended_well(self, holder: Holder) -> bool:
        """A scheduler may leave a trial paused for good."""
        return holder.status == "completed" or (holder.status == "paused" and self.evidence.outcome.kind == "finished")

    def let_go(self, work: Work) -> float:
        """When Ray counted its GPUs as free, which is as soon as its process begins to exit."""
        process = self.processes.get(work.assignment.process)
        return work.end if process is None or process.exit_began is None else min(work.end, process.exit_began)

    def is_display(self, piece: Piece) -> bool:
        """Whether it is a graphics context of the driver or of its child, such as a window for plots."""
        work = piece.work
        return piece.context.graphics and work is not None and self.worker_of(work.assignment).kind == "driver"

    def readings(self, process: ProcessId) -> list[Reading]:
        if (readings := self._sorted_readings.get(process)) is None:
            known = self.processes.get(process)
            readings = self._sorted_readings[process] = sorted(known.readings, key=_AT) if known else []
        return readings

    def readings_during(self, assignment: Assignment, start: float, end: float) -> list[Reading]:
        """The readings in force in a part of an assignment, less those that another task of the process made."""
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
        """When a narrowed mask named a device that the work was not assigned.

        A mask is narrowed if it names no more devices than the reservation, rounded up.
        """
        assignment = work.assignment
        if len(self.assignments_of[assignment.process]) == 1:  # a short cut: most workers only ever see their own
            for reading in self.readings(assignment.process):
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
        """Each attempt of a holder with one of these names, or started by one, with the nearest such holder."""
        bearers = {it.attempt.root: it.holder for it in self.attempts if it.holder.group in names}
        for attempt in self.attempts:
            if attempt.holder.group in names:
                yield attempt.holder, attempt
                continue
            line, ancestor = set(), attempt.attempt.root
            while ancestor not in bearers and ancestor not in line and (assignment := self.assignments.get(ancestor)):
                line.add(ancestor)
                ancestor = assignment.parent or assignment.root or ancestor
            if ancestor in bearers:
                yield bearers[ancestor], attempt

    def label(self, device: DeviceId) -> str:
        """NVML's index, as nvidia-smi shows it."""
        return self._labels.get(device, device)

    def pid(self, process: ProcessId) -> int | None:
        known = self.processes.get(process)
        return known.pid if known else None


def _label(device: Device, with_host: bool) -> str:
    name = f"{device.index}/{device.uuid[:12]}" if device.uuid.startswith("MIG-") else str(device.index)
    return f"{device.host}:{name}" if with_host else name
