"""Each trial's or actor's attempts, from the driver's account and its workers' assignments."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from placement_checks.evidence.model import Ask, Assignment, Attempt, Holder
from placement_checks.observe.assemble.log import Log
from placement_checks.observe.work_events import (
    Assigned,
    HolderActor,
    HolderAdded,
    HolderAsked,
    HolderDropped,
    HolderError,
    HolderEvent,
    HolderKept,
    HolderStatus,
    Submitted,
)


@dataclass
class _Turn:
    """A stretch in which the driver had one Ray actor down as the holder's."""

    actor: str
    start: float
    end: float
    ending: Any = "unfinished"
    error: str | None = None
    progressed: bool = False
    kept_until: float | None = None


@dataclass
class _Life:
    holder: Holder
    turns: list[_Turn] = field(default_factory=list)
    current: _Turn | None = None
    just_ended: _Turn | None = None
    last_report: float | None = 0

    def take(self, actor: str, at: float, end_of_run: float) -> None:
        if self.current and self.current.actor == actor:
            return
        if self.current:  # Tune found a kept actor for it before its own had started
            self.current.end, self.current.ending = at, "paused"
        self.current = _Turn(actor, at, end_of_run)
        self.turns.append(self.current)

    def change_status(self, event: HolderStatus) -> None:
        status = event.status
        self.holder = dataclasses.replace(self.holder, status=status)
        if status == "paused" and self.just_ended:  # Tune pauses a trial by stopping it first
            self.just_ended.ending = "paused"
        self.just_ended = None
        if status in ("completed", "failed", "paused") and (turn := self.current):
            turn.end, turn.ending = event.at, status
            turn.progressed = event.last_report != self.last_report
            self.last_report = event.last_report
            self.current, self.just_ended = None, turn

    def fail(self, error: str) -> None:
        self.holder = dataclasses.replace(self.holder, error=error)
        if self.current:
            self.current.error = error


def holders_of(log: Log, assignments: Sequence[Assignment]) -> list[Holder]:
    by_id = {assignment.id: assignment for assignment in assignments}
    incarnations: dict[str, list[Assignment]] = defaultdict(list)
    for event in log.of(Assigned):
        incarnations[event.work].append(by_id[event.id])
    holders = []
    for life in _lives(log):
        attempts = tuple(attempt for turn in life.turns for attempt in _attempts(turn, incarnations[turn.actor]))
        # The driver calls a holder pending until its set-up is through.
        status = "running" if attempts and attempts[-1].ending == "unfinished" else life.holder.status
        holders.append(dataclasses.replace(life.holder, attempts=attempts, status=status))
    return holders


def wanted_until(log: Log) -> dict[str, float]:
    """For each Ray actor that was a holder's, when the driver last had a use for it."""
    ends: dict[str, float] = {}
    for life in _lives(log):
        for turn in life.turns:
            ends[turn.actor] = max(turn.end, ends.get(turn.actor, turn.end))
    return ends


def _lives(log: Log) -> list[_Life]:
    lives: dict[str, _Life] = {}
    kept: dict[str, _Turn] = {}
    for event in log.of(Submitted, HolderEvent):
        if isinstance(event, HolderAdded):
            holder = Holder(
                id=event.holder,
                name=event.name,
                kind=event.kind,
                group=event.group,
                status="pending",
                bundles=tuple(event.bundles),
            )
            lives[holder.id] = _Life(holder)
        elif life := lives.get(event.holder or ""):
            _apply(event, life, kept, log.end)
    return list(lives.values())


def _apply(event: Submitted | HolderEvent, life: _Life, kept: dict[str, _Turn], end_of_run: float) -> None:
    match event:
        case Submitted() | HolderActor():
            life.take(event.work, event.at, end_of_run)
            if earlier := kept.pop(event.work, None):
                earlier.kept_until = event.at
        case HolderAsked():
            life.holder = dataclasses.replace(life.holder, asks=tuple(Ask(**ask) for ask in event.asks))
        case HolderStatus():
            life.change_status(event)
        case HolderError():
            life.fail(event.error)
        case HolderKept() if life.turns:
            kept[life.turns[-1].actor] = life.turns[-1]
            life.turns[-1].kept_until = end_of_run
        case HolderDropped():
            for turn in life.turns:
                if kept.get(turn.actor) is turn:
                    kept.pop(turn.actor).kept_until = event.at


def _attempts(turn: _Turn, incarnations: list[Assignment]) -> list[Attempt]:
    """None if the actor was never placed, and several if Ray restarted it."""
    begun = [assignment for assignment in incarnations if assignment.start <= turn.end]
    crashed = [
        Attempt(root=each.id, start=each.start, end=each.end, ending="failed", error="the actor died and was restarted")
        for each in begun[:-1]
    ]
    return crashed + [
        Attempt(
            root=last.id,
            start=max(last.start, turn.start),
            end=turn.end,
            ending=turn.ending,
            error=turn.error,
            progressed=turn.progressed,
            kept_until=turn.kept_until,
        )
        for last in begun[-1:]
    ]
