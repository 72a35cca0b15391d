"""Turns the recorded attempts into what a replay needs: how long each held its resources, and when it was asked for.

The evidence says when requests stood in Ray's queue, but not which. So an attempt counts as having *waited* if it began
while some did, or took over from one that ended then, and it is taken to have been asked for when that queue formed.
Any other began when the job asked for it. Either moment is kept relative to the last end before it, since that is what
a job waits for between batches, between sweeps, and under `max_concurrent_trials`.
"""

import math
import statistics
from bisect import bisect_right
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from placement_checks.attribution import Attribution
from placement_checks.attribution.model import HolderAttempt
from placement_checks.attribution.spans import Span, merged
from placement_checks.checks.advice import loads
from placement_checks.checks.advice.kinds import Kind

_MOST_TURNS = 800
"""The most attempts that are replayed. Of a larger job, only a part of its width and of its length is."""
_LEAST_WIDTH = 16
"""How many of the replayed attempts run at once, at least, if each stands for several."""
_QUEUE_DELAY = 1.0
"""Ray's queue is read about this often, in seconds."""
_LONGEST_HAND_OVER = {True: 4.0, False: 15.0}
"""The most seconds from one holder's end to the next one's start: for a placement group, and for a new worker."""
_IMPORTS = 4.0
"""The most seconds that a new worker is taken to spend on imports, unless the machine was slow to start it."""
_CLOCK_ERROR = 0.25
"""A group can seem to be placed this long before the one whose room it took was removed."""


class Cue(NamedTuple):
    """A moment of a replay: so many seconds after so many turns have ended."""

    after: int
    seconds: float


@dataclass(frozen=True, slots=True)
class Turn:
    """One attempt, with all the time for which it held resources."""

    kind: Kind
    asked: Cue
    profile: loads.Profile
    """What it did after its launch."""
    launch: float = 0
    """The seconds for which starting its process and importing its code kept a core busy."""
    start_up: float = 0
    """What it would take longer in a new process, if it had a reused one."""
    leaves: Cue | None = None
    """When it ends, if it is an actor that does not take turns."""


class Course(NamedTuple):
    """The turns of one run, in order of their start."""

    turns: list[Turn]
    weight: float
    """For how many attempts that ran side by side each one stands."""
    hand_over: float
    """The usual seconds between one's end and the start of another that waited for it."""
    seconds: float
    """The time that these turns took."""
    recorded: float
    """The time that all took, from the first start to the last end."""
    cores: float
    """How many launches can go on at once without slowing each other down."""


class _Held(NamedTuple):
    start: float
    end: float
    kind: Kind
    attempt: HolderAttempt
    is_group: bool
    start_up: float
    """The seconds until it opened a context, or -1 if it had its process from an earlier attempt."""
    launched: float
    """When its launch is taken to have ended."""


def course_of(attribution: Attribution, kinds: Sequence[Kind]) -> Course | None:
    """Returns what to replay, or None if no holder took turns."""
    evidence = attribution.evidence
    taking_turns = [kind for kind in kinds if kind.takes_turns and kind.bundles]
    if not taking_turns:
        return None
    attempts = [(attempt, kind) for kind in taking_turns for attempt in kind.attempts]
    attempts.sort(key=lambda pair: pair[0].start)
    weight = max(min(len(attempts) / _MOST_TURNS, min(kind.at_once for kind in taking_turns) / _LEAST_WIDTH), 1)
    chosen = [attempts[int(number * weight)] for number in range(min(int(len(attempts) / weight), _MOST_TURNS))]
    groups = {group.id: Span(group.start, group.end) for group in evidence.placed_groups}
    held = sorted((_held(attribution, groups, *pair) for pair in chosen), key=lambda one: one.start)
    began, ends = held[0].start, sorted(one.end for one in held)

    def cue(at: float) -> Cue:
        after = bisect_right(ends, at + _CLOCK_ERROR)
        return Cue(after, max(at - (ends[after - 1] if after else began), 0))

    staying = [
        Turn(kind, cue(attempt.start), (), leaves=cue(attempt.end))
        for kind in kinds
        for attempt in (kind.attempts if kind.bundles and not kind.takes_turns else ())
        if attempt.end > began
    ]
    asked, hand_overs = _when_asked(held, ends, merged(evidence.queued))
    start_up = _median([one.start_up for one in held if one.start_up >= 0])
    holds = loads.holds_of(attribution, (work for one in held for work in one.attempt.work))
    # Ray's CPUs are only a count, and may be more than the machine has. That is not known of a cluster's nodes.
    cores = evidence.cores / weight if evidence.cores and evidence.private_ray else math.inf
    turns = [
        Turn(
            kind=one.kind,
            asked=cue(min(at, one.end - 2 * _CLOCK_ERROR)),  # it cannot wait for its own end
            profile=loads.profile_of(
                attribution, [hold for work in one.attempt.work for hold in holds[work]], Span(one.launched, one.end)
            ),
            launch=launch,
            start_up=start_up if one.start_up < 0 else 0,
        )
        for one, at, launch in zip(held, asked, _launches(held, cores), strict=True)
    ]
    last = max(ends[-1], *(kind.end for kind in taking_turns))
    return Course(staying + turns, weight, _median(hand_overs), ends[-1] - began, last - began, cores)


def _held(attribution: Attribution, groups: dict[str, Span], attempt: HolderAttempt, kind: Kind) -> _Held:
    """The span for which an attempt had its resources. A trial has them for longer than it runs."""
    root = attribution.assignments.get(attempt.attempt.root)
    if root is None:
        return _Held(attempt.start, attempt.end, kind, attempt, False, 0, attempt.start)
    parts, group = attribution.work_of[root.id], groups.get(root.group or "")
    before, after = root.margins
    whole = group or Span(root.start - before, attribution.held_until(root) + after)
    is_first, is_last = len(parts) == 1 or parts[0].end > attempt.start, parts[-1].start < attempt.end
    start = min(whole.start, attempt.start) if is_first else attempt.start
    end = max(whole.end if is_last or len(parts) == 1 else attempt.kept_until, attempt.end)
    opened = min((piece.start for piece in attempt.pieces), default=attempt.start)
    if not is_first:
        return _Held(start, end, kind, attempt, group is not None, -1, start)
    # Before its context, work may also wait for other things than a core.
    imports = max(_IMPORTS, 2 * (root.start - start))
    launched = max(min(opened, root.start + imports, end), start)
    return _Held(start, end, kind, attempt, group is not None, max(opened - start, 0), launched)


def _launches(held: Sequence[_Held], cores: float) -> list[float]:
    """How long each launch would have taken with a core to itself."""
    spans = [Span(one.start, one.launched) for one in held]
    changes = sorted(change for span in spans for change in ((span.start, 1), (span.end, -1)))
    worked, count, done_by = 0.0, 0, {changes[0][0]: 0.0}
    for (at, change), (until, _) in pairwise(changes):
        count += change
        done_by[until] = worked = worked + (until - at) / max(count / cores, 1)
    return [done_by[span.end] - done_by[span.start] for span in spans]


def _when_asked(
    held: Sequence[_Held], ends: Sequence[float], queues: Sequence[Span]
) -> tuple[list[float], list[float]]:
    """Returns when each was asked for, and the seconds that each hand-over took."""
    formed = [queue.start for queue in queues]

    def queue_at(at: float) -> Span | None:
        position = bisect_right(formed, at) - 1
        return queues[position] if position >= 0 and at <= queues[position].end + _QUEUE_DELAY else None

    freed = deque((end, queue) for end in ends if (queue := queue_at(end)))
    asked, hand_overs, last_end = [], [], dict[str, float]()
    for one in held:
        while freed and freed[0][0] < one.start - _LONGEST_HAND_OVER[one.is_group]:
            freed.popleft()
        queue = queue_at(one.start)
        if freed and freed[0][0] <= one.start + _CLOCK_ERROR:
            end, earlier_queue = freed.popleft()
            hand_overs.append(max(one.start - end, 0))
            queue = queue or earlier_queue
        holder = one.attempt.holder.id  # it goes on from a pause, or tries again, only once it has stopped
        asked.append(min(max(queue.start if queue else one.start, last_end.get(holder, 0)), one.start))
        last_end[holder] = one.end
    return asked, hand_overs


def _median(seconds: Sequence[float]) -> float:
    return statistics.median(seconds) if seconds else 0
