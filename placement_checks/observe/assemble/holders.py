"""Makes the holders that a driver announces, with their attempts: Tune's trials, and the actors of `actors:`.

A holder is what a reservation belongs to, and an attempt is one try of it. The driver's events say which Ray actor a
holder had at which time, and the workers' events say when that actor ran. `plain_work.py` makes all other holders.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from placement_checks.evidence.model import Ask, Assignment, Attempt, Holder
from placement_checks.observe.assemble.endings import Endings
from placement_checks.observe.assemble.index import JournalIndex
from placement_checks.observe.assemble.work import WorkIndex
from placement_checks.observe.journal.work_events import (
    HolderActor,
    HolderAdded,
    HolderAsked,
    HolderDropped,
    HolderError,
    HolderEvent,
    HolderKept,
    HolderRestarted,
    HolderStatus,
    Submitted,
)


@dataclass
class _ActorSpan:
    """A span in which the driver's events give the holder one Ray actor. Most fields are those of an `Attempt`."""

    actor: str
    start: float
    end: float
    ending: Literal["completed", "failed", "paused", "unfinished"] = "unfinished"
    error: str | None = None
    progressed: bool = False
    kept_until: float | None = None


@dataclass
class _Account:
    """What the driver has said of one holder so far. `_apply` brings it up to date with each of the holder's events."""

    holder: Holder
    was_over: bool
    """It had ended in an earlier run, which this one restores."""
    has_started: bool = False
    """The driver has seen an actor of its come up."""
    spans: list[_ActorSpan] = field(default_factory=list)
    current: _ActorSpan | None = None
    just_ended: _ActorSpan | None = None
    """The span that the last change of status ended, if it ended one."""

    def take(self, actor: str, at: float, end_of_run: float) -> None:
        """Begins a span with this actor, unless the holder has it already."""
        if self.current and self.current.actor == actor:
            return
        if self.current:  # Tune found a kept actor for it before its own had started
            self.current.end, self.current.ending = at, "paused"
        self.current = _ActorSpan(actor, at, end_of_run)
        self.spans.append(self.current)

    def change_status(self, event: HolderStatus) -> None:
        status = event.status
        self.holder = dataclasses.replace(self.holder, status=status, config=tuple(event.config or self.holder.config))
        if status == "paused" and self.just_ended:  # Tune pauses a trial by stopping it first
            self.just_ended.ending = "paused"
        self.just_ended = None
        span = self.current
        if span and status != "running" and status != "pending":
            span.end, span.ending, span.progressed = event.at, status, event.progressed
            self.current, self.just_ended = None, span

    def fail(self, error: str) -> None:
        self.holder = dataclasses.replace(self.holder, error=error)
        if self.current:
            self.current.error = error


def holders_of(
    journal: JournalIndex, work: WorkIndex, endings: Endings, assignments: Sequence[Assignment]
) -> Iterator[Holder]:
    """The announced holders, in the order in which they were added."""
    by_id = {assignment.id: assignment for assignment in assignments}
    for account in _accounts(journal):
        attempts = tuple(
            attempt
            for span in account.spans
            for attempt in _attempts(span, [by_id[begun.id] for begun in work.tries.get(span.actor, ())], endings)
        )
        status = account.holder.status
        if attempts and attempts[-1].ending == "unfinished":  # the driver calls it pending until its set-up is through
            status = "running"
        elif status == "completed" and attempts and attempts[-1].ending == "failed":  # stopped as it waited for a retry
            status = "failed"
        elif status == "completed" and not (attempts or account.has_started):  # Tune marks all that it stops so
            status = "withdrawn"
        if account.spans or not account.was_over:
            yield dataclasses.replace(account.holder, attempts=attempts, status=status)


def _accounts(journal: JournalIndex) -> list[_Account]:
    """Replays the driver's events into one account for each holder. A trial that got a new id keeps its account."""
    accounts: list[_Account] = []
    by_holder: dict[str | None, _Account] = {}
    kept: dict[str, _ActorSpan] = {}
    for event in journal.of(Submitted, HolderEvent):
        account = by_holder.get(event.holder)
        if isinstance(event, HolderRestarted) and event.was in by_holder:
            by_holder[event.holder] = by_holder[event.was]
        elif account:
            _apply(event, account, kept, journal.end)
        elif isinstance(event, HolderAdded):
            holder = Holder(
                id=event.holder,
                name=event.name,
                kind=event.kind,
                group=event.group,
                status="pending",
                bundles=tuple(event.bundles),
                config=tuple(event.config),
                max_concurrent=event.max_concurrent,
            )
            accounts.append(by_holder.setdefault(holder.id, _Account(holder, event.is_over)))
    return accounts


def _apply(event: Submitted | HolderEvent, account: _Account, kept: dict[str, _ActorSpan], end_of_run: float) -> None:
    """Adds one event to the holder's account. `kept` has, by actor, the last span of each that Tune keeps for reuse."""
    match event:
        case HolderAdded(is_over=False):  # its experiment was restored
            account.holder = dataclasses.replace(account.holder, status="pending", bundles=tuple(event.bundles))
            if account.current:  # the driver before this one died
                account.current.end = event.at
                account.current = None
        case Submitted() | HolderActor():
            account.take(event.work, event.at, end_of_run)
            account.has_started |= isinstance(event, HolderActor)
            if event.work in kept:
                kept.pop(event.work).kept_until = event.at
        case HolderAsked():
            account.holder = dataclasses.replace(account.holder, asks=tuple(Ask(**ask) for ask in event.asks))
        case HolderStatus():
            account.change_status(event)
        case HolderError():
            account.fail(event.error)
        case HolderKept() if account.spans:
            kept[account.spans[-1].actor] = account.spans[-1]
            account.spans[-1].kept_until = end_of_run
        case HolderDropped():
            for span in account.spans:
                if kept.get(span.actor) is span:
                    kept.pop(span.actor).kept_until = event.at


def _attempts(span: _ActorSpan, lives: list[Assignment], endings: Endings) -> Iterator[Attempt]:
    """One attempt for each life of the span's actor: none if it was never placed, and several if Ray restarted it."""
    begun = [life for life in lives if life.start <= span.end]
    if not begun:
        return
    *earlier, last = begun
    yield from map(endings.attempt, earlier)
    start = max(last.start, span.start)
    yield Attempt(
        root=last.id,
        start=start,
        end=max(start, min(span.end, last.end)) if span.ending == "unfinished" else span.end,
        ending=span.ending,
        error=span.error,
        progressed=span.progressed,
        kept_until=span.kept_until,
    )
