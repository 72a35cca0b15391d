"""Judges a run as it goes on, with the same checks as at its end, and gives each finding once it is certain."""

import dataclasses
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass

from placement_checks.attribution.tolerances import EXIT_GRACE, JOURNAL_DELAY
from placement_checks.checks import catalogue, stalls
from placement_checks.checks.judge import judge
from placement_checks.checks.result import Finding
from placement_checks.evidence.model import Holder, Outcome
from placement_checks.observe.assemble import assemble
from placement_checks.observe.builders import HolderNames
from placement_checks.observe.journal import journal
from placement_checks.observe.journal.events import Finished, JournalEvent, Misfit, SamplerStarted, SamplerStopped, Stop
from placement_checks.run.job import Job
from placement_checks.run.keeper.outcomes import ENDED_EARLY
from placement_checks.run.live import vouching
from placement_checks.run.live.window import Window

ENDED_STUCK = Outcome(kind="ongoing", message="The run was ended, as Ray left work waiting that had room.")

_SOONEST, _LATEST = 1.0, 1.5
"""Seconds between two looks. With the checks' own delay and a step of the harness, that stays under 5 s."""
_REST_PER_SECOND_OF_WORK, _LEAST_REST_PER_SECOND_OF_WORK = 100, 3
_LONGEST_RIPENING = EXIT_GRACE + JOURNAL_DELAY + 2 * _LATEST
"""Seconds after the last event in which a finding can still come of time passing alone."""
_NEED_THE_WHOLE_ATTEMPT = ("memory_within_share",)
"""Beside those that need the whole run: a share is the most that the attempt's workers ever held."""


@dataclass(frozen=True)
class Alarm:
    """A finding that is certain before its run has ended."""

    check: str
    finding: Finding


class Follower:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._heading = dataclasses.replace(job.heading, outcome=Outcome(kind="ongoing"))
        self._journal = journal.Journal(job.folder)
        self.window = Window()
        self._samplers: dict[str | None, SamplerStarted] = {}
        self._is_over = False
        self._due_at, self._changed_at, self._added_at = journal.now() + _SOONEST, -math.inf, -math.inf
        self._told: set[tuple[str, object]] = set()
        self._names: dict[str, str] = {}
        self._new_names = HolderNames()
        self.failed: set[str] = set()
        """The checks that have failed so far."""
        self.is_stuck = False
        """Whether Ray has left work waiting that had room."""

    def step(self) -> list[Alarm]:
        """The findings that have become certain since the last step. It returns at once unless a look is due."""
        if self._is_over or journal.now() < self._due_at:
            return []
        began = time.thread_time()
        now = self._catch_up()
        alarms: list[Alarm] = []
        if not self._is_over and now < self._changed_at + _LONGEST_RIPENING:
            alarms = self._untold(vouching.at_work(self._samplers.values()), now)
        if alarms:  # nothing is said on the word of a sampler that hangs
            answered = vouching.at_work(self._samplers.values(), self._job.folder)
            now = self._catch_up()
            alarms = [] if self._is_over else self._untold(answered, now)
        for alarm in alarms:
            self._told |= _subjects(alarm)
            self.failed.add(alarm.check)
            self.is_stuck |= alarm.finding.cause == stalls.CAUSE
        if self.window.cut <= self._added_at:
            self.window.move_on(now)
        spent = time.thread_time() - began
        rest = min(max(_SOONEST, spent * _REST_PER_SECOND_OF_WORK), _LATEST)
        self._due_at = now + max(rest, spent * _LEAST_REST_PER_SECOND_OF_WORK)
        return alarms

    def has_seen_enough(self) -> bool:
        """Whether the verdict is certain. A scenario with known faults is waiting for all of those."""
        return bool(self.failed) and self.failed >= set(self._heading.scenario.reproduces)

    def end_run(self) -> None:
        if not self._is_over:
            self._is_over = True
            self._journal.write(Finished(outcome=dataclasses.asdict(ENDED_STUCK if self.is_stuck else ENDED_EARLY)))

    def _catch_up(self) -> float:
        """Gives the moment up to which the window then has everything."""
        now = journal.now()
        for event in self._journal.stream():
            self._added_at = now
            if not self.window.add(event):
                continue
            self._changed_at = now
            # A watched job runs on beside a trial that can never be placed.
            self._is_over |= isinstance(event, Stop | Misfit) or (isinstance(event, Finished) and not self._job.watched)
            if isinstance(event, SamplerStarted):
                self._samplers[event.host] = event
            elif isinstance(event, SamplerStopped):
                self._samplers.pop(event.host, None)
        return now

    def _untold(self, vouchers: list[SamplerStopped], now: float) -> list[Alarm]:
        events: list[JournalEvent] = [*self.window.events(), *vouchers]
        evidence = assemble(self._heading, events, began=self._job.began, ended=now)
        renamed = tuple(self._with_lasting_names(evidence.holders))
        evidence = dataclasses.replace(evidence, holders=renamed, since=max(0, self.window.cut - self._job.began))
        holders = {holder.name: holder for holder in evidence.holders}
        present = {*holders, *(process.pid for process in evidence.processes), None}
        self._told = {(check, subject) for check, subject in self._told if subject in present}
        alarms, told = [], set(self._told)
        for check in judge(evidence).failed:
            for alarm in (Alarm(check.name, finding) for finding in check.findings):
                if not _subjects(alarm) <= told and self._is_within_window(alarm, holders):
                    told |= _subjects(alarm)
                    alarms.append(alarm)
        return alarms

    def _with_lasting_names(self, holders: tuple[Holder, ...]) -> Iterator[Holder]:
        """Actors and tasks outside Tune are numbered as they began, and the window lacks the earlier ones."""
        known, self._names = self._names, {}
        for holder in holders:
            if holder.attempts and holder.attempts[0].root == holder.id:
                name = next((known[it.root] for it in holder.attempts if it.root in known), None)
                if name is None:
                    name = self._new_names.next(holder.group)
                self._names |= {attempt.root: name for attempt in holder.attempts}
                yield dataclasses.replace(holder, name=name)
            elif holder.attempts or holder.status == "failed":
                yield holder

    def _is_within_window(self, alarm: Alarm, holders: dict[str, Holder]) -> bool:
        began, found = self._job.began, alarm.finding
        if found.places and max(place.end for place in found.places) <= self.window.cut - began:
            return False
        if found.cause == stalls.CAUSE:
            return True
        if not (catalogue.checks()[alarm.check].needs_whole_run or alarm.check in _NEED_THE_WHOLE_ATTEMPT):
            return True
        attempts = [attempt for name in found.holders if name in holders for attempt in holders[name].attempts]
        return bool(attempts) and all(self.window.has_all_under(it.root, began + it.start) for it in attempts)


def _subjects(alarm: Alarm) -> set[tuple[str, object]]:
    """A finding's words and figures change as it goes on, but whom it is about does not."""
    found = alarm.finding
    if alarm.check == "concurrent_trials" or found.cause == stalls.CAUSE:
        return {(alarm.check, None)}
    subjects: list[object] = [row.pid for row in found.rows if alarm.check == "no_unreserved_use" or not found.holders]
    return {(alarm.check, subject) for subject in subjects or found.holders or [None]}
