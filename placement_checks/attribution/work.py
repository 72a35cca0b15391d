"""Works out which holder each assignment served, and for how long it held its GPUs.

This is the first step of an `Attribution`, and `pieces` builds on it. An assignment names its *root*, the trainable or
actor at the top of its holder, and so does each attempt. One root can serve several attempts in turn, as under
`reuse_actors`, so the times decide among them. A holder is a Tune trial, or an actor or task with a GPU.

An assignment is a task, an actor's life, a subprocess or the driver, in one process.
"""

import dataclasses
import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from operator import attrgetter

from placement_checks.attribution.holder_names import HolderNames
from placement_checks.attribution.model import WHOLE, HolderAttempt, Work
from placement_checks.attribution.spans import Timeline, overlap
from placement_checks.attribution.tolerances import EXIT_NEWS_DELAY, RELEASE_GRACE, TAKING_DOWN
from placement_checks.evidence.model import Assignment, Attempt, DeviceId, Evidence, Holder, ProcessId

_START = attrgetter("start")


class Ties:
    """The ties between a run's assignments and its holders' attempts.

    The constructor makes all `HolderAttempt` and `Work` records. `Attribution` then hands most attributes on, and
    describes them, and `Cutter` calls the methods.
    """

    def __init__(self, evidence: Evidence) -> None:
        self.assignments = {assignment.id: assignment for assignment in evidence.assignments if assignment.counted}
        self.misdirected: set[str] = set()
        for assignment in list(self.assignments.values()):
            cards = evidence.nodes.get(assignment.node or "")
            if cards is not None and assignment.reserved > 0 and not all(card in cards for card in assignment.assigned):
                self.assignments[assignment.id] = _on_booked_cards(assignment, cards)
                self.misdirected.add(assignment.id)
        self.assignments_of: dict[ProcessId, list[Assignment]] = {}
        for assignment in sorted(self.assignments.values(), key=_START):
            self.assignments_of.setdefault(assignment.process, []).append(assignment)
        self.unresolved = _unresolved(evidence)
        self.exit_began = {
            process.id: process.exit_began for process in evidence.processes if process.exit_began is not None
        }
        self._handed_on = _handovers(self.assignments, self.exit_began, evidence.keeps_older_rules)

        self.attempts: list[HolderAttempt] = []
        self.attempts_of: dict[str, list[HolderAttempt]] = {}
        self._by_root: dict[str | None, list[HolderAttempt]] = {}
        for holder in evidence.holders:
            self._add_attempts(holder)
        self._own_roots: set[str] = set()
        for holder in list(self._missing_holders()):
            self._add_attempts(holder)
            self._own_roots.add(holder.attempts[0].root)
        self._timelines = {root: Timeline(attempts) for root, attempts in self._by_root.items() if len(attempts) > 1}

        self.work: list[Work] = []
        self.work_of = {assignment.id: self._split(assignment) for assignment in self.assignments.values()}

    def worker_of(self, assignment: Assignment) -> Assignment:
        """Returns the assignment whose reservation this one uses: itself, or for a subprocess its worker."""
        return self.assignments.get(assignment.worker, assignment)

    def attempts_during(self, assignment: Assignment, start: float, end: float) -> list[HolderAttempt]:
        """Returns the attempts that the assignment may have served in a span, in order of start.

        They include all that touch the span or were still kept as it began, and perhaps one more.
        """
        root = self._root(assignment)
        if root not in self._timelines:
            return self._by_root.get(root, [])
        attempts = self._timelines[root].items
        return attempts[max(bisect_left(attempts, start, key=_START) - 1, 0) : bisect_right(attempts, end, key=_START)]

    def attempt_at(self, assignment: Assignment, at: float, *, closing: bool = False) -> HolderAttempt | None:
        """Returns the attempt that the assignment served at a time, or last before it, or else its first.

        Where one attempt ends just as the next begins, `closing` picks the one that ends. None if it has no holder.
        """
        root = self._root(assignment)
        if root not in self._timelines:
            return self._by_root[root][0] if root in self._by_root else None
        attempts = self._timelines[root].items
        position = max(bisect_right(attempts, at, key=_START) - 1, 0)
        return attempts[position - 1 if closing and position and attempts[position - 1].end == at else position]

    def work_for(self, assignment: Assignment, attempt: HolderAttempt | None) -> Work:
        """Returns the part of the assignment that lies in the attempt or, failing that, the nearest."""
        parts = self.work_of[assignment.id]
        if attempt is None or len(parts) == 1:
            return parts[0]
        return parts[max(bisect_right(parts, max(attempt.start, assignment.start), key=_START) - 1, 0)]

    def end_of(self, assignment: Assignment) -> float:
        """Returns when the assignment ended or, if that was earlier, when Ray handed its GPU on."""
        return self._handed_on.get(assignment.id, assignment.end)

    def _root(self, assignment: Assignment) -> str | None:
        return assignment.worker if assignment.worker in self._own_roots else assignment.root

    def _add_attempts(self, holder: Holder) -> None:
        attempts = self.attempts_of[holder.id] = []
        for attempt in holder.attempts:
            end = max(attempt.start, min(attempt.end, self._handed_on.get(attempt.root, attempt.end)))
            attempts.append(HolderAttempt(holder, attempt, attempt.start, end, max(end, attempt.kept_until or end)))
            self._by_root.setdefault(attempt.root, []).append(attempts[-1])
        self.attempts += attempts

    def _missing_holders(self) -> Iterator[Holder]:
        """Yields a holder for each worker outside a trial that reserves a GPU, if the evidence lists none for it.

        Format 1 counted such a worker to whoever the driver had asked for. No format lists an actor that Tune gave up
        as it began.
        """
        names = HolderNames()
        for worker in self.assignments.values():
            if worker.id in self._by_root or worker.root is None or not _reserves(worker):
                continue
            above = self._by_root[worker.root][-1] if worker.root in self._by_root else None
            if above and above.holder.kind == "trial":
                continue
            attempt = above.attempt if above else Attempt(root="", start=0, end=0, ending="unfinished")
            attempt = dataclasses.replace(attempt, root=worker.id, start=worker.start, end=worker.end, kept_until=None)
            yield Holder(
                id=f"{worker.id} itself",
                name=names.next(worker.role),
                kind="task" if worker.kind == "task" else "actor",
                group=worker.role,
                status=above.holder.status if above else "running",
                bundles=({"GPU": worker.reserved},),
                attempts=(attempt,),
            )

    def _split(self, assignment: Assignment) -> list[Work]:
        """Returns the assignment's parts, of which there is at least one, and enters them in the lists of work."""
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
        """Whether the assignment went on for longer after the attempt than taking a holder down explains."""
        end = self.end_of(assignment)
        let_go = min(end, self.exit_began.get(assignment.process, end))
        return let_go > attempt.kept_until + TAKING_DOWN or end > attempt.kept_until + RELEASE_GRACE


def _unresolved(evidence: Evidence) -> set[str]:
    """Returns the ids of the assignments that reserved GPUs, and have fewer devices than GPU ids, or none at all."""
    return {
        assignment.id
        for assignment in evidence.assignments
        if assignment.reserved > 0 and len(assignment.assigned) < (len(set(assignment.ray_ids)) or 1)
    }


def _on_booked_cards(assignment: Assignment, cards: Sequence[DeviceId]) -> Assignment:
    """Returns the assignment with the cards that Ray's books gave it, whatever a mask made of their ids."""
    behind_slots = tuple(cards[slot] for slot in assignment.slots if slot < len(cards))
    return dataclasses.replace(assignment, assigned=behind_slots or tuple(set(assignment.assigned) & set(cards)))


def _reserves(assignment: Assignment) -> bool:
    return assignment.reserved > 0 and assignment.kind != "subprocess"


def _handovers(
    assignments: Mapping[str, Assignment], exit_began: Mapping[ProcessId, float], keeps_older_rules: bool
) -> dict[str, float]:
    """Returns, by the id of each exiting worker whose slot Ray gave to another, when that was.

    A slot is a GPU's position in a node's books. Ray frees it as the exit begins, while the process may take seconds
    more. A worker that had not been told to end keeps its slot to the last: that is a true double booking.
    """
    workers = list(filter(_reserves, assignments.values()))
    exits = {
        worker.id: exit_began[worker.process]
        for worker in workers
        if exit_began.get(worker.process, math.inf) < worker.end
    }
    ends: dict[str, float] = {}
    on_slot: dict[tuple[str | None, int], list[Assignment]] = defaultdict(list)
    for arrival in sorted(workers, key=_START) if exits else ():
        now = arrival.start
        for slot in arrival.slots:
            present = [worker for worker in on_slot[arrival.node, slot] if ends.get(worker.id, worker.end) > now]
            leaving = (
                worker
                for worker in present
                if worker.start < now and exits.get(worker.id, math.inf) <= now + EXIT_NEWS_DELAY
            )
            for worker in sorted(leaving, key=lambda worker: exits[worker.id]):
                # Word of an exit may come late. But an arrival that fits beside a worker says nothing of its exit.
                if exits[worker.id] <= now or keeps_older_rules or not _fits(arrival, present):
                    ends[worker.id] = now
                    present.remove(worker)
            on_slot[arrival.node, slot] = [*present, arrival]
    return ends


def _fits(arrival: Assignment, present: Sequence[Assignment]) -> bool:
    """Whether a worker's slot, and its bundle, had room for it beside the workers that were there."""
    together = [*present, arrival]
    in_bundle = [worker for worker in together if (worker.group, worker.bundle) == (arrival.group, arrival.bundle)]
    limits = ((together, 1.0), (in_bundle, arrival.bundle_gpus or 1.0))
    # Ray rounds every share to its unit, so each worker is allowed one.
    return all(sum(min(worker.reserved, 1) - 1 / WHOLE for worker in sharers) < limit for sharers, limit in limits)
