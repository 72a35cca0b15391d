"""Which holder each assignment served, and for how long it held its GPUs."""

import dataclasses
import math
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from operator import attrgetter

from placement_checks.attribution.model import WHOLE, HolderAttempt, Work
from placement_checks.attribution.spans import Timeline, overlap
from placement_checks.attribution.tolerances import EXIT_NEWS_DELAY, RELEASE_GRACE, TAKING_DOWN
from placement_checks.evidence.model import Assignment, Attempt, DeviceId, Evidence, Holder, Process, ProcessId

_START = attrgetter("start")


class Ties:
    """The ties between a run's assignments and its holders' attempts."""

    def __init__(self, evidence: Evidence, processes: Mapping[ProcessId, Process]) -> None:
        self.assignments = {it.id: it for it in evidence.assignments if it.counted}
        self.misdirected: set[str] = set()
        for assignment in list(self.assignments.values()):
            cards = evidence.nodes.get(assignment.node or "")
            if cards is not None and assignment.reserved > 0 and not all(card in cards for card in assignment.assigned):
                self.assignments[assignment.id] = _held_to(assignment, cards)
                self.misdirected.add(assignment.id)
        self.assignments_of: dict[ProcessId, list[Assignment]] = {}
        for assignment in sorted(self.assignments.values(), key=_START):
            self.assignments_of.setdefault(assignment.process, []).append(assignment)
        self.unresolved = {
            it.id for it in evidence.assignments if it.reserved > 0 and len(it.assigned) < (len(set(it.ray_ids)) or 1)
        }
        self._processes = processes
        self._handed_on = _handovers(self.assignments, processes, evidence.first_format)

        self.attempts: list[HolderAttempt] = []
        self.attempts_of: dict[str, list[HolderAttempt]] = {}
        self._by_root: dict[str | None, list[HolderAttempt]] = {}
        for holder in evidence.holders:
            self._add(holder)
        self._own_roots: set[str] = set()
        for holder in list(self._missing_holders()):
            self._add(holder)
            self._own_roots.add(holder.attempts[0].root)
        self._timelines = {root: Timeline(attempts) for root, attempts in self._by_root.items() if len(attempts) > 1}

        self.work: list[Work] = []
        self.work_of = {name: self._split(assignment) for name, assignment in self.assignments.items()}

    def worker_of(self, assignment: Assignment) -> Assignment:
        return self.assignments.get(assignment.worker, assignment)

    def attempts_during(self, assignment: Assignment, start: float, end: float) -> list[HolderAttempt]:
        """Those of its holder that touch the span, or were still kept as it began; and perhaps one before them."""
        root = self._root(assignment)
        if root not in self._timelines:
            return self._by_root.get(root, [])
        attempts = self._timelines[root].items
        return attempts[max(bisect_left(attempts, start, key=_START) - 1, 0) : bisect_right(attempts, end, key=_START)]

    def attempt_at(self, assignment: Assignment, at: float, *, closing: bool = False) -> HolderAttempt | None:
        """The attempt that it served then, or last before. With `closing`, one that ends then, and not the next."""
        root = self._root(assignment)
        if root not in self._timelines:
            return self._by_root[root][0] if root in self._by_root else None
        attempts = self._timelines[root].items
        position = max(bisect_right(attempts, at, key=_START) - 1, 0)
        return attempts[position - 1 if closing and position and attempts[position - 1].end == at else position]

    def work_for(self, assignment: Assignment, attempt: HolderAttempt | None) -> Work:
        """The part of the assignment in that attempt or, failing that, the nearest."""
        parts = self.work_of[assignment.id]
        if attempt is None or len(parts) == 1:
            return parts[0]
        return parts[max(bisect_right(parts, max(attempt.start, assignment.start), key=_START) - 1, 0)]

    def end_of(self, assignment: Assignment) -> float:
        return self._handed_on.get(assignment.id, assignment.end)

    def _root(self, assignment: Assignment) -> str | None:
        return assignment.worker if assignment.worker in self._own_roots else assignment.root

    def _add(self, holder: Holder) -> None:
        own = self.attempts_of[holder.id] = []
        for attempt in holder.attempts:
            end = max(attempt.start, min(attempt.end, self._handed_on.get(attempt.root, attempt.end)))
            own.append(HolderAttempt(holder, attempt, attempt.start, end, max(end, attempt.kept_until or end)))
            self._by_root.setdefault(attempt.root, []).append(own[-1])
        self.attempts += own

    def _missing_holders(self) -> Iterator[Holder]:
        """Outside Tune, each worker that reserves a GPU is a holder, whether or not the evidence lists it.

        Format 1 counted it to whoever the driver had asked for. No format lists an actor that Tune gave up as it began.
        """
        numbers: Counter[str] = Counter()
        for worker in self.assignments.values():
            if worker.id in self._by_root or worker.root is None or not _reserves(worker):
                continue
            above = self._by_root[worker.root][-1] if worker.root in self._by_root else None
            if above and above.holder.kind == "trial":
                continue
            attempt = above.attempt if above else Attempt(root="", start=0, end=0, ending="unfinished")
            own_span = {"root": worker.id, "start": worker.start, "end": worker.end, "kept_until": None}
            numbers[worker.role] += 1
            yield Holder(
                id=f"{worker.id} itself",
                name=f"{worker.role}[{numbers[worker.role] - 1}]",
                kind="task" if worker.kind == "task" else "actor",
                group=worker.role,
                status=above.holder.status if above else "running",
                bundles=({"GPU": worker.reserved},),
                attempts=(dataclasses.replace(attempt, **own_span),),  # type: ignore[arg-type]
            )

    def _split(self, assignment: Assignment) -> list[Work]:
        start, end, reserves = assignment.start, self.end_of(assignment), _reserves(assignment)
        parts = []
        for attempt in self.attempts_during(assignment, start, end):
            if attempt.start <= end and start <= attempt.end and overlap(assignment, attempt):
                part = Work(assignment, attempt.holder, max(start, attempt.start), min(end, attempt.end), reserves)
                attempt.work.append(part)
                parts.append(part)
        self.work += parts
        last = self.attempt_at(assignment, end)
        if last is None:
            parts.append(Work(assignment, None, start, end, reserves))
            self.work.append(parts[-1])
        elif reserves and assignment.id != last.attempt.root and self._outlives(assignment, last):
            # It did not go down with its trial, so it still has its GPUs in Ray's books.
            parts.append(Work(assignment, last.holder, max(start, last.end), end, reserves))
            self.work.append(parts[-1])
        elif not parts:  # it began as its holder was being taken down, and holds nothing
            parts.append(Work(assignment, last.holder, start, end, reserves=False))
        return parts

    def _outlives(self, assignment: Assignment, attempt: HolderAttempt) -> bool:
        process, end = self._processes.get(assignment.process), self.end_of(assignment)
        began = end if process is None or process.exit_began is None else min(end, process.exit_began)
        return began > attempt.kept_until + TAKING_DOWN or end > attempt.kept_until + RELEASE_GRACE


def _held_to(assignment: Assignment, cards: Sequence[DeviceId]) -> Assignment:
    """The assignment with the cards that Ray's books gave it, whatever a mask made of their ids."""
    behind_slots = tuple(cards[slot] for slot in assignment.slots if slot < len(cards))
    return dataclasses.replace(assignment, assigned=behind_slots or tuple(set(assignment.assigned) & set(cards)))


def _reserves(assignment: Assignment) -> bool:
    return assignment.reserved > 0 and assignment.kind != "subprocess"


def _handovers(
    assignments: Mapping[str, Assignment], processes: Mapping[ProcessId, Process], first_format: int
) -> dict[str, float]:
    """When Ray gave the slot of a worker that was exiting to the next. It frees a slot as the exit begins.

    A worker that had not been told to end keeps its slot to the last: that is a true double booking.
    """
    workers = list(filter(_reserves, assignments.values()))
    exits = {
        worker.id: began
        for worker in workers
        if (process := processes.get(worker.process)) and (began := process.exit_began) is not None
        if began < worker.end
    }
    ends: dict[str, float] = {}
    on_slot: dict[tuple[str | None, int], list[Assignment]] = defaultdict(list)
    for arrival in sorted(workers, key=_START) if exits else ():
        now = arrival.start
        for slot in arrival.slots:
            present = [worker for worker in on_slot[arrival.node, slot] if ends.get(worker.id, worker.end) > now]
            leaving = (it for it in present if it.start < now and exits.get(it.id, math.inf) <= now + EXIT_NEWS_DELAY)
            for worker in sorted(leaving, key=lambda it: exits[it.id]):
                # One that fits beside a worker says nothing of that worker's exit. Older evidence keeps its verdict.
                if exits[worker.id] <= now or first_format < 3 or not _fits(arrival, present):
                    ends[worker.id] = now
                    present.remove(worker)
            on_slot[arrival.node, slot] = [*present, arrival]
    return ends


def _fits(arrival: Assignment, present: Sequence[Assignment]) -> bool:
    """Whether its slot, and its bundle, had room for it beside the workers that were there."""
    together = [*present, arrival]
    in_bundle = [it for it in together if (it.group, it.bundle) == (arrival.group, arrival.bundle)]
    limits = ((together, 1.0), (in_bundle, arrival.bundle_gpus or 1.0))
    # Ray rounds every share to its unit, so each worker is allowed one.
    return all(sum(min(it.reserved, 1) - 1 / WHOLE for it in sharers) < limit for sharers, limit in limits)
