"""Cuts each context into pieces, wherever its holder or its relation to the reservation changes.

`Attribution` runs one `Cutter` over all contexts. For each, the cutter lists the times at which something may change in
the context's process, judges each span between two of them, and joins the neighbours that came out alike.

Work that was assigned a device gives its process a *right* to a context there. That right lasts as long as the holder
does, since a context stays open after the task that opened it. After that the context is lingering. A holder is a Tune
trial, or an actor or task with a GPU.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Mapping
from itertools import accumulate, pairwise
from operator import attrgetter, itemgetter

from placement_checks.attribution.model import HolderAttempt, Piece, Relation
from placement_checks.attribution.tolerances import SIGHT_DELAY
from placement_checks.attribution.work import Ties
from placement_checks.evidence.model import Assignment, Context, DeviceId, Process, ProcessId

_START = attrgetter("start")
_STANDING = attrgetter("relation", "work", "is_at_work", "holder_ended")
"""Two neighbouring pieces of one attempt are joined if they agree in these."""


class Cutter:
    """Cuts contexts into pieces, and adds each piece to the lists of its `Work` and its `HolderAttempt`.

    So `cut` must be called only once for a context. `foreign` has the devices that the run was neither offered nor
    assigned. `sees_all_work` is false for looks from outside, which can miss a short task.
    """

    def __init__(
        self, ties: Ties, processes: Mapping[ProcessId, Process], foreign: Collection[DeviceId], sees_all_work: bool
    ) -> None:
        self._sees_all_work = sees_all_work
        self._ties = ties
        self._processes = processes
        self._foreign = foreign
        self._rights: dict[ProcessId, list[float]] = {}

    def cut(self, context: Context) -> list[Piece]:
        """Returns the context's pieces, in order of time. They cover it exactly."""
        assignments = self._ties.assignments_of.get(context.process, [])
        relation = self._apart_from_work(context, assignments)
        if relation:
            return [Piece(context, context.start, context.end, relation)]
        whole = self._uncut(context, assignments[0]) if len(assignments) == 1 else None
        if whole:
            return [whole]
        start, end = context.start, context.end
        changes, ends = self._changes(context, assignments)
        times = [start, *sorted({time for time in changes if start < time < end}), end]
        # A context first seen as work ends is that work's, for that is when the closing reading is taken.
        if start in ends and start < end:
            times.insert(0, start)
        pieces: list[Piece] = []
        last_attempt = None
        for since, until in pairwise(times):
            piece, attempt = self._piece(context, assignments, since, until)
            if pieces and attempt is last_attempt and _STANDING(pieces[-1]) == _STANDING(piece):
                pieces[-1].end = until
                continue
            last_attempt = attempt
            pieces.append(piece)
            if piece.work:
                piece.work.pieces.append(piece)
            if attempt:
                attempt.pieces.append(piece)
        for piece in pieces[1:]:
            piece.is_inherited = piece.is_at_work and piece.work is not pieces[0].work and not _shows_use(piece)
        return pieces

    def _apart_from_work(self, context: Context, assignments: list[Assignment]) -> Relation | None:
        """Returns the relation of a whole context that no work bears on, or None if it must be held against work."""
        process = self._processes.get(context.process)
        origin = process.origin if process else "run" if assignments else "unknown"
        if origin in ("before", "mps", "other_job") or (origin == "unknown" and context.device in self._foreign):
            return Relation.TENANT
        if context.doubtful:
            return Relation.DOUBTFUL
        if origin == "unknown":
            return Relation.UNATTRIBUTED
        return None if assignments else Relation.UNRESERVED

    def _uncut(self, context: Context, assignment: Assignment) -> Piece | None:
        """Returns the context as one piece, or None if it may need cutting.

        This is a short cut for the commonest context: within the one attempt of a worker that reserves a GPU.
        """
        parts = self._ties.work_of[assignment.id]
        work = parts[0]
        if len(parts) > 1 or not work.start <= context.start < context.end <= work.end or not work.reserves:
            return None
        attempts = self._ties.attempts_during(assignment, assignment.start, assignment.end)
        if len(attempts) != 1 or work not in attempts[0].work[-1:]:
            return None
        relation = Relation.ASSIGNED
        if context.device not in assignment.assigned:
            relation = Relation.DOUBTFUL if assignment.id in self._ties.unresolved else Relation.STRAY
        piece = Piece(context, context.start, context.end, relation, work, is_at_work=True)
        work.pieces.append(piece)
        attempts[0].pieces.append(piece)
        return piece

    def _changes(self, context: Context, assignments: list[Assignment]) -> tuple[list[float], list[float]]:
        """Returns every time at which the relation may change, and those of them at which something ends."""
        starts, ends = [], []
        if len(assignments) > 1:
            first = max(bisect_left(assignments, context.start, key=_START) - 1, 0)
            last = bisect_right(assignments, context.end, key=_START)
            starts += self._rights_in(assignments)[first:last]
            assignments = assignments[first:last]
        for assignment in assignments:
            starts += assignment.start, self._ties.worker_of(assignment).end
            ends.append(self._ties.end_of(assignment))
            since, until = (max(assignment.start, min(at, assignment.end)) for at in (context.start, context.end))
            for attempt in self._ties.attempts_during(assignment, since, until):
                starts += attempt.start, attempt.kept_until
                ends.append(attempt.end)
        return starts + ends, ends

    def _rights_in(self, assignments: list[Assignment]) -> list[float]:
        """Returns for each assignment of a process until when it, or an earlier one, gives a right to a context."""
        process = assignments[0].process
        if process not in self._rights:
            ends = (
                self._right_until(assignment, self._ties.attempt_at(assignment, assignment.end, closing=True))
                for assignment in assignments
            )
            self._rights[process] = list(accumulate(ends, max))
        return self._rights[process]

    def _right_until(self, assignment: Assignment, attempt: HolderAttempt | None) -> float:
        return attempt.kept_until if attempt else self._ties.end_of(self._ties.worker_of(assignment))

    def _piece(
        self, context: Context, assignments: list[Assignment], start: float, end: float
    ) -> tuple[Piece, HolderAttempt | None]:
        """Judges a span in which nothing changes. Returns its piece, and the attempt that it lies within, if any."""
        ties, closing = self._ties, start == end
        position = bisect_right(assignments, start, key=_START) - 1
        if closing and position > 0 and assignments[position - 1].end == start:
            position -= 1
        relation = self._before_first_work(assignments[0]) if position < 0 else None
        if relation:
            return Piece(context, start, end, relation), None
        assignment = assignments[max(position, 0)]
        is_running = end <= ties.end_of(assignment)
        attempt = ties.attempt_at(assignment, min(start, assignment.end), closing=closing or not is_running)
        is_within = attempt is not None and attempt.start <= start and end <= attempt.end
        right_until = self._right_until(assignment, attempt)
        if position > 0:
            right_until = max(right_until, self._rights_in(assignments)[position - 1])
        # The driver and its children outlive nothing.
        is_over = end > right_until and (attempt is not None or ties.worker_of(assignment).kind != "driver")
        is_at_work = is_running and (is_within or attempt is None)
        relation = self._irregular(context, assignment, is_running, attempt) or (
            Relation.LINGERING if is_over else Relation.ASSIGNED if is_at_work else Relation.IDLE
        )
        work = ties.work_for(assignment, attempt)
        piece = Piece(context, start, end, relation, work, is_at_work, holder_ended=right_until if is_over else None)
        return piece, attempt if is_within else None

    def _before_first_work(self, first: Assignment) -> Relation | None:
        """Returns the relation of a context before its process's first work, or None if it counts as that work's."""
        if not self._sees_all_work:  # it was taken for another tenant until its work was seen
            return Relation.DOUBTFUL
        return None if first.kind == "subprocess" else Relation.UNRESERVED  # a subprocess may be seen before it speaks

    def _irregular(
        self, context: Context, assignment: Assignment, is_running: bool, attempt: HolderAttempt | None
    ) -> Relation | None:
        """Returns the relation of a context to which the assignment gives no sure right, or None if it gave one."""
        is_assigned = context.device in assignment.assigned
        if not is_running:
            is_new = context.start > self._ties.end_of(assignment) + (SIGHT_DELAY if is_assigned else 0)
            if self._sees_all_work or not is_new:
                return Relation.UNRESERVED if is_new else None
            # From outside, it may have been opened before the work ended, or by a task that no look saw.
            if is_assigned or assignment.start == assignment.end:
                return None
            if assignment.kind == "task":
                return Relation.DOUBTFUL
        if assignment.reserved <= 0:
            return Relation.UNRESERVED
        if not is_assigned:
            return Relation.DOUBTFUL if assignment.id in self._ties.unresolved else Relation.STRAY
        return Relation.UNATTRIBUTED if attempt is None else None


def _shows_use(piece: Piece) -> bool:
    """Whether torch allocated in the piece, or NVML's figure rose too late to be the doing of the work before."""
    allocations, memory = piece.context.allocations or (), piece.context.memory
    if bisect_right(allocations, piece.start) < bisect_right(allocations, piece.end):
        return True
    first, last = (bisect_right(memory, at, key=itemgetter(0)) for at in (piece.start + SIGHT_DELAY, piece.end))
    return any(before < after for (_, before), (_, after) in pairwise(memory[max(first - 1, 0) : last]))
