"""Chooses one share for every role of a job: the largest that get nearly all of what smaller shares can gain.

Where the job was seen to its end, the measure is the time of a replay. Where work still waited, it is the number of
rounds in which all of it would get its turn.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from placement_checks.attribution import Attribution
from placement_checks.attribution.spans import Timeline, overlap
from placement_checks.checks.advice import limits
from placement_checks.checks.advice.kinds import Kind, Role, Shares
from placement_checks.checks.advice.needs import LADDER, Need
from placement_checks.checks.advice.replay import Replay
from placement_checks.checks.advice.room import Room
from placement_checks.checks.advice.turns import Course, course_of

_LEAST_GAIN, _LEAST_SECONDS = 0.15, 2.0
"""Smaller shares are advised only if they save this part of the time, and so many seconds."""
_NEARLY_ALL = 0.9
"""The part of the greatest gain that is enough."""
_MOST_ERROR = 0.2
"""A replay of the recorded requests must come this close to the recorded time, or something else has set the pace."""
_MOST_KINDS, _MOST_TRIES = 24, 40
"""The most kinds of a job for which shares are tried, and the most sets of them."""
_ANY_NUMBER = 100_000
"""Stands for the number of holders that a job which goes on may yet ask for."""


@dataclass(frozen=True)
class Choice:
    """The set of requests that is advised, and what it comes to."""

    shares: Shares
    at_once: dict[Kind, int]
    limited_by: dict[Kind, str]
    """For each kind of which not all would run at once: the resource that is short, or `max_concurrent_trials`."""
    unplaceable: list[Role]
    """The roles that need more than they have, where that would not fit."""
    recorded: float | None
    predicted: float | None
    has_waited: bool
    """Whether any request for GPUs is known to have waited."""


class Chooser:
    """Tries sets of shares for one run."""

    def __init__(self, attribution: Attribution, kinds: Sequence[Kind], needs: dict[Role, Need], room: Room) -> None:
        self._attribution, self._kinds, self._needs, self._room = attribution, kinds, needs, room
        self._as_recorded = {role: role.units for role in needs}
        self._limits = limits.of_trials(attribution, kinds)
        self._is_small = len(kinds) <= _MOST_KINDS
        self._is_cut_short = any(kind.unstarted for kind in kinds) or any(
            attempt.attempt.ending == "unfinished"
            for kind in kinds
            for attempt in (kind.attempts[-kind.at_once :] if kind.takes_turns else ())
        )
        self._has_waited = bool(attribution.evidence.queued) or any(kind.unstarted for kind in kinds)
        self._most_wanted: Counter[Kind] = Counter()
        """The most of each kind that ran or waited together in any replay of the whole run."""
        self._costs: dict[tuple[int, ...], float] = {}

    def choose(self) -> Choice:
        shares, unplaceable = self._what_is_due()
        if self._has_waited and self._is_small and any(need.smaller for need in self._needs.values()):
            is_measurable = self._is_cut_short or self._course is not None
            if is_measurable and not self._lacked_more_than_gpus():
                shares = self._smaller(shares)
        is_changed = shares != self._as_recorded
        course = self._course if is_changed and self._is_small and not self._is_cut_short else None
        predicted = self._predicted(course, shares) if course else None
        at_once, limited_by = self._at_once(shares)
        # What was seen is better than any estimate.
        if not is_changed:
            at_once = {kind: kind.at_once for kind in self._kinds}
        elif all(units <= role.units for role, units in shares.items()):
            at_once = {kind: max(count, kind.at_once) for kind, count in at_once.items()}
        return Choice(
            shares=shares,
            at_once=at_once,
            limited_by=limited_by,
            unplaceable=unplaceable,
            recorded=course.recorded if course and predicted is not None else None,
            predicted=predicted,
            has_waited=self._has_waited,
        )

    def _predicted(self, course: Course, shares: Shares) -> float | None:
        """The seconds that all turns would take. None if they would not end, or the replay cannot speak for all."""
        ratio = self._cost(shares) / self._cost(self._as_recorded)
        taking_turns = [kind for kind in self._kinds if kind.bundles and kind.takes_turns]
        if ratio == math.inf or not {turn.kind for turn in course.turns}.issuperset(taking_turns):
            return None
        # An attempt after the replayed part starts sooner, but takes as long as it did.
        began = min(kind.start for kind in taking_turns)
        late = (one for kind in taking_turns for one in kind.attempts if one.start - began >= course.seconds)
        last_end = max((ratio * (one.start - began) + one.end - one.start for one in late), default=0)
        return max(ratio * course.recorded, last_end)

    def _what_is_due(self) -> tuple[Shares, list[Role]]:
        """The shares without regard to time. One is raised only if the job can then still be placed."""
        shares = {role: min(role.units, need.due) for role, need in self._needs.items()}
        if shares != self._as_recorded and self._may_hang(shares):
            shares = dict(self._as_recorded)
        unplaceable = []
        outgrown = ((kind, role) for kind in self._kinds for role in kind.roles if self._needs[role].due > role.units)
        for kind, role in islice(outgrown, _MOST_KINDS):
            raised = shares | {role: self._needs[role].due}
            meanwhile = islice((other for other in self._kinds if overlap(other, kind)), _MOST_KINDS)
            if all(self._room.fits(raised, self._least_mix(other)) for other in (kind, *meanwhile)):
                shares = raised
            else:
                unplaceable.append(role)
        return shares, unplaceable

    def _may_hang(self, shares: Shares) -> bool:
        """Whether Ray would admit more holders than before, and so many that their workers outside find no room."""
        for kind in islice((kind for kind in self._kinds if kind.beside and kind.bundles), _MOST_KINDS):
            mix = self._admitted(shares, kind)
            if mix[kind] > self._admitted(self._as_recorded, kind)[kind] and not self._room.fits(shares, mix):
                return True
        return False

    def _admitted(self, shares: Shares, kind: Kind) -> dict[Kind, int]:
        """The mix with as many of the kind as Ray would start, which looks only at their requests."""
        return _grown(
            self._least_mix(kind),
            {kind: _ANY_NUMBER if self._is_cut_short and kind.takes_turns else self._demand(kind)},
            lambda mix: limits.allow(self._limits, mix) and self._room.fits(shares, mix, bare=True),
        )

    def _least_mix(self, kind: Kind) -> dict[Kind, int]:
        """What has to fit for the kind to run at all: one of it, and the actors that stay meanwhile."""
        staying = [other for other in self._staying.touching(kind.start, kind.end) if overlap(other, kind)]
        latest = max((other.start for other in staying), default=0)
        # Of actors that came one after the other, only the last are there together.
        mix = {other: other.at_once for other in staying if other.end > latest}
        return mix | {kind: 1 if kind.takes_turns else kind.at_once}

    @cached_property
    def _staying(self) -> Timeline[Kind]:
        return Timeline(kind for kind in self._kinds if not kind.takes_turns)

    def _lacked_more_than_gpus(self) -> bool:
        """Whether work mostly waited for resources that no smaller share of a GPU would free."""
        queued = self._attribution.evidence.queued
        for_others = sum(span.end - span.start for span in queued if set(span.short_of) - {"GPU"})
        return for_others > sum(span.end - span.start for span in queued) / 2

    def _smaller(self, due: Shares) -> Shares:
        """Lowers all shares step by step, and then raises again each one that the gain does not depend on."""
        options = {role: [due[role], *(s for s in need.smaller if s < due[role])] for role, need in self._needs.items()}
        steps = [
            {
                role: min((share for share in shares if share >= floor), default=shares[0])
                for role, shares in options.items()
            }
            for floor in LADDER
        ]
        before, best = self._cost(due), min(map(self._cost, steps))
        enough = before - _NEARLY_ALL * (before - best)
        if before == math.inf or best > (1 - _LEAST_GAIN) * before:
            return due
        if not self._is_cut_short and (before - best) * self._scale < _LEAST_SECONDS:
            return due
        chosen = next(shares for shares in steps if self._cost(shares) <= enough)
        for role, shares in options.items():
            for share in shares:
                if share <= chosen[role] or len(self._costs) > _MOST_TRIES:
                    break
                if self._cost(chosen | {role: share}) <= enough:
                    chosen = chosen | {role: share}
        return chosen

    @property
    def _scale(self) -> float:
        return self._course.recorded / self._course.seconds if self._course else 1

    def _cost(self, shares: Shares) -> float:
        key = tuple(shares[role] for role in self._needs)
        if key not in self._costs:
            if self._may_hang(shares):
                self._costs[key] = math.inf
            elif self._is_cut_short or self._course is None:
                at_once, _ = self._at_once(shares)
                self._costs[key] = sum(math.ceil(self._demand(kind) / at_once[kind]) for kind in self._backlogged)
            else:
                self._costs[key] = self._replayed(self._course, shares)
        return self._costs[key]

    @cached_property
    def _backlogged(self) -> list[Kind]:
        return [kind for kind in self._kinds if kind.unstarted]

    def _demand(self, kind: Kind) -> int:
        """How many of the kind there are to run. Of a job that goes on, those that have ended no longer count."""
        if self._is_cut_short or not kind.takes_turns:
            return kind.at_once + kind.unstarted
        return kind.started

    @cached_property
    def _course(self) -> Course | None:
        """The turns of the run, if a replay of them explains the time that they took."""
        course = course_of(self._attribution, self._kinds)
        if course is None or not course.seconds:
            return None
        replayed = self._replayed(course, self._as_recorded)
        return course if abs(replayed - course.seconds) <= _MOST_ERROR * course.seconds else None

    def _replayed(self, course: Course, shares: Shares) -> float:
        loads = {kind: sum(self._needs[role].load or 0 for role in kind.roles) for kind in self._kinds}
        replay = Replay(course, self._room, shares, self._limits, loads)
        seconds = replay.seconds()
        if len(course.turns) >= sum(len(kind.attempts) for kind in self._kinds if kind.bundles and kind.takes_turns):
            self._most_wanted |= replay.most_wanted
        return seconds

    def _at_once(self, shares: Shares) -> tuple[dict[Kind, int], dict[Kind, str]]:
        """How many of each kind fit together with those that run at the same time, and what keeps more from it."""
        at_once = {kind: kind.at_once for kind in self._kinds}
        limited_by: dict[Kind, str] = {}
        flexible = [kind for kind in self._kinds if kind.bundles and (kind.takes_turns or kind.unstarted)]
        while flexible and self._is_small:
            rivals = [kind for kind in flexible if kind is flexible[0] or overlap(kind, flexible[0])]
            mix = {other: count for kind in rivals for other, count in self._least_mix(kind).items()}
            if not self._room.fits(shares, mix):
                rivals, mix = flexible[:1], self._least_mix(flexible[0])
            mix = self._filled(shares, mix, rivals)
            for kind in rivals:
                at_once[kind], one_more = mix[kind], mix | {kind: mix[kind] + 1}
                if mix[kind] < self._demand(kind) and not limits.allow(self._limits, one_more):
                    limited_by[kind] = limits.SETTING
                elif mix[kind] < self._most_asked(kind):
                    limited_by[kind] = self._room.lacking(shares, one_more)
            flexible = [kind for kind in flexible if kind not in rivals]
        return at_once, limited_by

    def _filled(self, shares: Shares, mix: dict[Kind, int], rivals: Sequence[Kind]) -> dict[Kind, int]:
        """Adds holders of some kinds to a mix: of all in proportion, and then of each while there is room."""

        def fits(mix: dict[Kind, int]) -> bool:
            return limits.allow(self._limits, mix) and self._room.fits(shares, mix)

        for growing in (rivals, *([kind] for kind in rivals)):
            mix = _grown(mix, {kind: self._most_asked(kind) for kind in growing}, fits)
        return mix

    def _most_asked(self, kind: Kind) -> int:
        """The most of a kind that the job would run at once, given room."""
        if not self._has_waited:
            return kind.at_once
        return max(min(self._demand(kind), self._most_wanted[kind] or self._demand(kind)), kind.at_once)


def _grown(mix: dict[Kind, int], most: dict[Kind, int], fits: Callable[[dict[Kind, int]], bool]) -> dict[Kind, int]:
    """The largest mix that fits, if the kinds in `most` grow towards their counts there, all in proportion."""
    steps = max(most.values())

    def at(step: int) -> dict[Kind, int]:
        return mix | {kind: max(mix[kind], count * step // steps) for kind, count in most.items()}

    low, high = 0, steps
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if fits(at(middle)) else (low, middle - 1)
    return at(low)
