"""The index of a record that all checks share: whose each process was, and when, and what it used."""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from operator import attrgetter

from placement_checks.checks.intervals import Timeline, overlap
from placement_checks.evidence.model import (
    Assignment,
    Attempt,
    Context,
    Device,
    DeviceId,
    Evidence,
    Holder,
    ProcessId,
    Reading,
)

WHOLE = 10_000
"""Ray books a GPU in this many units."""

reading_time = attrgetter("at")


@dataclass(slots=True, eq=False)
class Stint:
    """An assignment, or the part of it that lies within one attempt of a holder."""

    work: Assignment
    holder: Holder | None
    start: float
    end: float
    contexts: Sequence[Context]
    """Those seen in this time, doubtful ones apart."""


@dataclass(slots=True, eq=False)
class Tenure:
    """One attempt of a holder, with all the work done for it."""

    holder: Holder
    attempt: Attempt
    start: float
    end: float
    stints: list[Stint] = field(default_factory=list)

    @property
    def kept_until(self) -> float:
        return max(self.end, self.attempt.kept_until or self.end)

    @property
    def workers(self) -> list[Stint]:
        """The Ray workers that reserved GPUs."""
        return [stint for stint in self.stints if reserves(stint.work)]

    @property
    def used(self) -> set[DeviceId]:
        return {context.device for stint in self.stints for context in stint.contexts}

    @property
    def assigned(self) -> set[DeviceId]:
        return {device for stint in self.stints for device in stint.work.assigned}


def reserves(work: Assignment) -> bool:
    """Whether it holds GPUs in its own right. A subprocess only shares its worker's."""
    return work.reserved > 0 and work.kind != "subprocess"


def share(work: Assignment) -> int:
    """What it holds of each of its devices, in Ray's units."""
    return round(min(work.reserved, 1) * WHOLE)


def _is_unresolved(work: Assignment) -> bool:
    return work.reserved > 0 and len(work.assigned) < (len(set(work.ray_ids)) or 1)


def _label(device: Device, with_host: bool) -> str:
    name = f"{device.index}/{device.uuid[:12]}" if device.uuid.startswith("MIG-") else str(device.index)
    return f"{device.host}:{name}" if with_host else name


def narrowed(reading: Reading, work: Assignment) -> bool:
    return reading.mask is not None and 0 < len(reading.visible) <= math.ceil(work.reserved)


class Record:
    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.devices = {device.id: device for device in evidence.devices}
        self.processes = {process.id: process for process in evidence.processes}
        self.assignments = {work.id: work for work in evidence.assignments if work.counted}
        self.readings = {process.id: sorted(process.readings, key=reading_time) for process in evidence.processes}
        several_hosts = len({device.host for device in evidence.devices}) > 1
        self._labels = {device.id: _label(device, several_hosts) for device in evidence.devices}
        self.unresolved = {work.id for work in evidence.assignments if _is_unresolved(work)}
        """The assignments that reserved GPUs, where the record cannot say which they all are."""

        self.work_of: dict[ProcessId, list[Assignment]] = {}
        """In order of start."""
        for work in sorted(self.assignments.values(), key=attrgetter("start")):
            self.work_of.setdefault(work.process, []).append(work)

        self.own_contexts = [
            context for context in evidence.contexts if not context.doubtful and self.origin(context.process) == "run"
        ]
        """The sure contexts of the run's own processes."""
        by_process = defaultdict(list)
        for context in self.own_contexts:
            by_process[context.process].append(context)
        self.contexts_of = {process: Timeline(contexts) for process, contexts in by_process.items()}

        self.tenures = [
            Tenure(holder, attempt, attempt.start, attempt.end)
            for holder in evidence.holders
            for attempt in holder.attempts
        ]
        self.tenures_of: dict[str, list[Tenure]] = {holder.id: [] for holder in evidence.holders}
        by_root = defaultdict(list)
        for tenure in self.tenures:
            self.tenures_of[tenure.holder.id].append(tenure)
            by_root[tenure.attempt.root].append(tenure)
        self.tenures_under: dict[str | None, Timeline[Tenure]] = {
            root: Timeline(tenures) for root, tenures in by_root.items()
        }
        """By root assignment."""

        self.stints = [stint for work in self.assignments.values() for stint in self._split(work)]
        self.workers = [stint for stint in self.stints if reserves(stint.work)]

    def _split(self, work: Assignment) -> Iterator[Stint]:
        if work.root not in self.tenures_under:
            yield Stint(work, None, work.start, work.end, self.seen(work.process, work.start, work.end))
            return
        for tenure in self.tenures_under[work.root].touching(work.start, work.end):
            if overlap(work, tenure):
                start, end = max(work.start, tenure.start), min(work.end, tenure.end)
                tenure.stints.append(Stint(work, tenure.holder, start, end, self.seen(work.process, start, end)))
                yield tenure.stints[-1]

    def ended_well(self, holder: Holder) -> bool:
        """A scheduler may leave a trial paused for good."""
        return holder.status == "completed" or (holder.status == "paused" and self.evidence.outcome.kind == "finished")

    def origin(self, process: ProcessId) -> str:
        if process in self.processes:
            return self.processes[process].origin
        return "run" if process in self.work_of else "unknown"

    def seen(self, process: ProcessId, start: float, end: float) -> Sequence[Context]:
        """A context first seen at `end` counts, for that is when the closing reading is taken."""
        if process not in self.contexts_of:
            return ()
        touching = self.contexts_of[process].touching(start, end)
        return [context for context in touching if context.end > start or context.start == start or start == end]

    def whole(self, work: Assignment, at: float) -> Stint:
        """An assignment unclipped, under the name of the holder that it served at that time, or last before it."""
        tenure = self.tenure_at(work, at)
        contexts = self.seen(work.process, work.start, work.end)
        return Stint(work, tenure.holder if tenure else None, work.start, work.end, contexts)

    def tenure_at(self, work: Assignment, at: float) -> Tenure | None:
        if work.root not in self.tenures_under:
            return None
        tenures = self.tenures_under[work.root].items
        return tenures[max(bisect_right(tenures, at, key=attrgetter("start")) - 1, 0)]

    def worker_of(self, work: Assignment) -> Assignment:
        return self.assignments.get(work.worker, work)

    def lost(self, work: Assignment) -> bool:
        """Whether it may be some holder's, and nothing says whose."""
        return work.root is None and self.worker_of(work).kind != "driver"

    def readings_during(self, work: Assignment, start: float, end: float) -> list[Reading]:
        """The readings in force in a part of an assignment, less those that another task of the process made."""
        readings = self.readings.get(work.process, [])
        first = max(bisect_right(readings, start, key=reading_time) - 1, 0)
        if work.kind in ("actor", "task") and readings and readings[first].at < work.start:
            first += 1
        handed_over = start < end == work.end and self._begins_work(work.process, end)
        return readings[first : (bisect_left if handed_over else bisect_right)(readings, end, key=reading_time)]

    def _begins_work(self, process: ProcessId, at: float) -> bool:
        work = self.work_of[process]
        return work[bisect_right(work, at, key=attrgetter("start")) - 1].start == at

    def label(self, device: DeviceId) -> str:
        """NVML's index, as nvidia-smi shows it."""
        return self._labels.get(device, device)

    def pid(self, process: ProcessId) -> int | None:
        return self.processes[process].pid if process in self.processes else None
