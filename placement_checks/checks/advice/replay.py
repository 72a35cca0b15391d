"""Plays a run's turns again under other requests, and says how long they take.

A turn starts once it has been asked for and its request fits. Turns that share a card slow each other down while their
loads add up to more than all of it, since the card then serves them in turn. So do launches that outnumber the
machine's cores.
"""

import heapq
import itertools
import math
from collections import Counter, deque
from dataclasses import dataclass, field

from placement_checks.checks.advice import limits
from placement_checks.checks.advice.kinds import Kind, Shares, units_of
from placement_checks.checks.advice.loads import Profile
from placement_checks.checks.advice.room import Room
from placement_checks.checks.advice.turns import Course, Cue, Turn
from placement_checks.checks.facts import collect, gpus_in
from placement_checks.fitting.packing import WHOLE

_INSTANT = 1e-6


@dataclass(eq=False)
class _Runner:
    """A turn that has started."""

    turn: Turn
    steps: list[tuple[float, float]]
    """What is left of its launch or its profile, the last step first."""
    card: "_Card"


@dataclass(eq=False)
class _Card:
    """Some turns that share a card, or one that has its cards to itself. The machine's cores are shared alike."""

    free: int = WHOLE
    runners: list[_Runner] = field(default_factory=list)
    since: float = 0
    """Up to when their steps have been worked off."""
    due: float = math.inf
    """When the next of those ends."""

    def advance(self, now: float) -> None:
        slowdown = self._slowdown()
        for runner in self.runners:
            if runner.steps:
                seconds, load = runner.steps.pop()
                seconds -= (now - self.since) / (slowdown if load else 1)
                if seconds > _INSTANT:
                    runner.steps.append((seconds, load))
        self.since = now

    def next_change(self) -> float:
        slowdown = self._slowdown()
        steps = (runner.steps[-1] if runner.steps else (0, 0) for runner in self.runners)
        return self.since + min((seconds * (slowdown if load else 1) for seconds, load in steps), default=math.inf)

    def _slowdown(self) -> float:
        return max(sum(runner.steps[-1][1] for runner in self.runners if runner.steps), 1)


class Replay:
    """One replay. `allowed` has the most trials that Tune lets run at once, and `loads` those of actors."""

    def __init__(
        self, course: Course, room: Room, shares: Shares, allowed: dict[Kind, int], loads: dict[Kind, float]
    ) -> None:
        self._course, self._room, self._shares, self._limits, self._loads = course, room, shares, allowed, loads
        kinds = dict.fromkeys(turn.kind for turn in course.turns)
        self._units = {kind: units_of(gpus_in(kind.request(shares))) for kind in kinds}
        self._waiting: dict[Kind, deque[tuple[int, float]]] = {kind: deque() for kind in kinds}
        """The position of each turn that has been asked for, with when that was."""
        self._running = Counter(dict.fromkeys(kinds, 0))
        self._most: Counter[Kind] = Counter()
        self.most_wanted: Counter[Kind] = Counter()
        """The most of each kind that ran or waited at one time."""
        self._fitting: dict[tuple[int, ...], bool] = {}
        self._shared: list[_Card] = []
        self._cores = _Card()
        self._staying: dict[int, _Runner] = {}
        self._events: list[tuple[float, int, _Card | int]] = []
        """A heap. A number is the position of a turn that is asked for or, as its complement, of one that leaves."""
        self._order = itertools.count()
        cues: list[tuple[Cue, int]] = [(turn.asked, position) for position, turn in enumerate(course.turns)]
        cues += [(turn.leaves, ~position) for position, turn in enumerate(course.turns) if turn.leaves]
        self._cues = collect((cue.after, (cue.seconds, event)) for cue, event in cues)
        self._now, self._ended = 0.0, 0

    def seconds(self) -> float:
        """Returns when the last turn ends, which is never if one of them cannot start."""
        count = sum(turn.leaves is None for turn in self._course.turns)
        self._give_cues()
        while self._events and self._ended < count:
            self._now, _, event = heapq.heappop(self._events)
            if isinstance(event, _Card):
                if event.due == self._now and self._go_on(event):
                    self._admit()
                continue
            if event >= 0:
                kind = self._course.turns[event].kind
                self._waiting[kind].append((event, self._now))
                self.most_wanted[kind] = max(self.most_wanted[kind], self._running[kind] + len(self._waiting[kind]))
            elif ~event in self._staying:
                runner = self._staying.pop(~event)
                runner.card.advance(self._now)
                runner.steps[:] = [(0, 0)]
                self._go_on(runner.card)
            self._admit()
        return self._now if self._ended == count else math.inf

    def _give_cues(self) -> None:
        for seconds, event in self._cues.get(self._ended, ()):
            heapq.heappush(self._events, (self._now + seconds, next(self._order), event))

    def _go_on(self, card: _Card) -> bool:
        """Brings a card up to now, and says whether a turn on it has ended."""
        card.advance(self._now)
        done = [runner for runner in card.runners if not runner.steps]
        for runner in done:
            card.runners.remove(runner)
            if card is self._cores:
                self._run(runner, runner.card, self._work_of(runner.turn))
                continue
            card.free += self._units[runner.turn.kind]
            self._running[runner.turn.kind] -= 1
            if runner.turn.leaves is None:
                self._ended += 1
                self._give_cues()
        self._await(card)
        return bool(done)

    def _await(self, card: _Card) -> None:
        card.due = card.next_change()
        if card.due < math.inf:
            heapq.heappush(self._events, (card.due, next(self._order), card))

    def _admit(self) -> None:
        """Starts the waiting turns that fit, in their recorded order. One that does not fit holds up only its like."""
        while True:
            heads = sorted((waiting[0], kind) for kind, waiting in self._waiting.items() if waiting)
            kind = next((kind for _, kind in heads if self._has_room_for(kind)), None)
            if kind is None:
                return
            self._start(*self._waiting[kind].popleft())

    def _has_room_for(self, kind: Kind) -> bool:
        counts = tuple(count + (other is kind) for other, count in self._running.items())
        if counts not in self._fitting:
            mix = {
                other: round(count * self._course.weight) if other.takes_turns else count
                for other, count in zip(self._running, counts, strict=True)
            }
            self._fitting[counts] = limits.allow(self._limits, mix) and self._room.fits(self._shares, mix)
        return self._fitting[counts]

    def _start(self, position: int, asked: float) -> None:
        turn = self._course.turns[position]
        kind, units = turn.kind, self._units[turn.kind]
        self._running[kind] += 1
        delay = self._course.hand_over if asked < self._now else 0
        if self._running[kind] > self._most[kind]:  # no process is there to be reused
            self._most[kind], delay = self._running[kind], delay + turn.start_up
        card = _Card()
        if self._is_shared(turn):
            # Ray takes the fullest card that has room.
            roomy = (other for other in self._shared if other.free >= units)
            card = min(roomy, key=lambda other: other.free, default=card)
            if card not in self._shared:
                self._shared.append(card)
        card.free -= units
        runner = _Runner(turn, [], card)
        if turn.leaves:
            self._staying[position] = runner
            self._run(runner, card, [(math.inf, self._loads[kind])])
        elif self._course.cores < math.inf:
            self._run(runner, self._cores, [(delay, 0), (turn.launch, 1 / self._course.cores)])
        else:
            self._run(runner, card, [(delay + turn.launch, 0), *self._work_of(turn)])

    def _run(self, runner: _Runner, card: _Card, steps: Profile) -> None:
        card.advance(self._now)
        runner.steps = list(reversed(steps))
        card.runners.append(runner)
        self._await(card)

    def _is_shared(self, turn: Turn) -> bool:
        return 0 < self._units[turn.kind] < WHOLE

    def _work_of(self, turn: Turn) -> Profile:
        """A turn's profile. One that has its cards to itself takes as long as it did."""
        return turn.profile if self._is_shared(turn) else [(sum(seconds for seconds, _ in turn.profile), 0)]
