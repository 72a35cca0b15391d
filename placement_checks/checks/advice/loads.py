"""Says how busy workers kept their cards. A *load* is a mean utilisation, where 1 is all of a card."""

from collections.abc import Iterable, Sequence
from itertools import chain, pairwise

from placement_checks.accounting.model import Hold, total
from placement_checks.attribution import Attribution
from placement_checks.attribution.model import Piece, Work
from placement_checks.attribution.spans import Span
from placement_checks.checks.account import accounts_of
from placement_checks.checks.advice.kinds import Role, sample
from placement_checks.checks.facts import collect

Profile = Sequence[tuple[float, float]]
"""The course of a holder's work, as (seconds, load) in order."""

_MOST_UNKNOWN = 0.25
"""A load is not known if more than this share of the time is. The first and last moment of a context often are."""
_LONGEST_UNSEEN = 5.0
"""Nor is it if one worker's time is mostly unknown, for so many seconds. That one may have been the busiest."""
_SHORTEST = 1.0
"""Fewer seconds than this say too little of one worker, since NVML reports in steps."""
_MOST_STEPS = 12
"""A profile with more steps is averaged."""


def of_roles(attribution: Attribution, roles: Iterable[Role]) -> dict[Role, float | None]:
    """The load of each role's busiest worker, from when it opened its context. None if that is not known.

    The time before is left out, so that a slow start does not make a busy card look free.
    """
    if not attribution.evidence.utilisation:
        return dict.fromkeys(roles)
    workers = {
        role: [
            work
            for measured in sample(role.measured)
            for work in measured.attempt.workers
            if work.assignment.role == role.name
        ]
        for role in roles
    }
    holds = holds_of(attribution, chain(*workers.values()))
    return {
        role: _busiest(attribution, [hold for work in own for hold in holds[work]]) for role, own in workers.items()
    }


def _busiest(attribution: Attribution, holds: Iterable[Hold]) -> float | None:
    accounts, loads, every = accounts_of(attribution), [], []
    for hold in holds:
        every.append(times := accounts.times([hold]))
        if times.unknown > max(times.busy + times.idle, _LONGEST_UNSEEN * hold.share):
            return None
        if times.busy + times.idle >= _SHORTEST * hold.share:
            loads.append(times.load / (times.busy + times.idle))
    whole = total(every)
    known = whole.busy + whole.idle
    if not known or whole.unknown > _MOST_UNKNOWN * (known + whole.unknown):
        return None
    return max([whole.load / known, *loads]) / 100


def of_stranger(attribution: Attribution, piece: Piece) -> float | None:
    """The load of a process that has no reservation in the account. None if that is not known."""
    context = piece.context
    runs = accounts_of(attribution).activity.runs(context.process, context.device, piece.start, piece.end)
    known = sum(end - start for start, end, _ in runs)
    if not known or known < (1 - _MOST_UNKNOWN) * (piece.end - piece.start):
        return None
    return sum((end - start) * level for start, end, level in runs) / known / 100


def profile_of(attribution: Attribution, holds: Iterable[Hold], span: Span) -> Profile:
    """The summed load of some holds, over a span."""
    accounts = accounts_of(attribution)
    changes = [(span.start, 0), (span.end, 0)]
    for hold in holds:
        for start, end, _, level in accounts.stretches(hold):
            if level and start < span.end and span.start < end:
                changes += (max(start, span.start), level), (min(end, span.end), -level)
    steps, summed = [], 0
    for (at, change), (until, _) in pairwise(sorted(changes)):
        summed += change
        if at < until:
            steps.append((until - at, summed / 100))
    if len(steps) <= _MOST_STEPS:
        return steps
    # The first step and the last are mostly the start and the end, in which nothing runs.
    inner, size = steps[1:-1], -(-(len(steps) - 2) // (_MOST_STEPS - 2))
    return [steps[0], *(_averaged(inner[first : first + size]) for first in range(0, len(inner), size)), steps[-1]]


def _averaged(steps: Profile) -> tuple[float, float]:
    whole = sum(seconds for seconds, _ in steps)
    return whole, sum(seconds * load for seconds, load in steps) / whole


def holds_of(attribution: Attribution, workers: Iterable[Work]) -> dict[Work | None, list[Hold]]:
    """The holds of some workers. Each call takes a pass over all holds, which is cheaper than an index of them."""
    wanted = set(workers)
    return collect((hold.work, hold) for hold in accounts_of(attribution).holds if hold.work in wanted)
