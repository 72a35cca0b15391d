"""Judges a run as it goes on, and gives each finding once, as soon as it is certain. `alarms.py` drives it.

It uses the same assembly and checks as the verdict at the end, but on a window of the journal (`window.py`). The few
checks that need more are left to `recount.py`. The verdict itself is always made from the whole journal.
"""

import dataclasses
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass

from placement_checks.attribution.holder_names import HolderNames
from placement_checks.attribution.tolerances import EXIT_GRACE, JOURNAL_DELAY
from placement_checks.checks import catalogue
from placement_checks.checks.explain.waiting import Teller
from placement_checks.checks.judge import judge
from placement_checks.checks.result import Finding
from placement_checks.evidence.model import Holder, Outcome
from placement_checks.observe.assemble import assemble
from placement_checks.observe.journal import journal
from placement_checks.observe.journal.events import Finished, JournalEvent, Misfit, SamplerStarted, SamplerStopped, Stop
from placement_checks.run.job import Job
from placement_checks.run.live import vouching
from placement_checks.run.live.recount import Recount, without_such_checks
from placement_checks.run.live.window import Window
from placement_checks.run.outcomes import ENDED_EARLY

ENDED_STUCK = Outcome(kind="ongoing", message="The run was ended, as Ray left work waiting that had room.")

_SOONEST, _LATEST = 1.0, 1.5
"""Seconds between two judgements. With the checks' own delay and a step of the harness, that stays under 5 s."""
_REST_PER_SECOND_OF_WORK, _LEAST_REST_PER_SECOND_OF_WORK = 100, 3
"""The follower rests by the first factor within those bounds, and by the second even beyond them."""
_LONGEST_RIPENING = EXIT_GRACE + JOURNAL_DELAY + 2 * _LATEST
"""Seconds after the last event in which a finding can still come of time passing alone."""


@dataclass(frozen=True)
class Alarm:
    """A finding that is certain before its run has ended."""

    check: str
    finding: Finding


class Follower:
    """Follows the journal of one run.

    `alarms.with_alarms` calls `step` at each report of progress, and passes on the alarms and the `waits`. It may
    call `end_run` once `has_seen_enough`. When the run is over, steps do nothing.
    """

    def __init__(self, job: Job) -> None:
        self._job = job
        self._heading = without_such_checks(dataclasses.replace(job.heading, outcome=Outcome(kind="ongoing")))
        self._recount = Recount(job)
        self._recounted: set[tuple[str, object]] = set()
        """The `_subjects` of the alarms that the recount has raised."""
        self._journal = journal.Journal(job.folder)
        self.window = Window()
        self._samplers: dict[str | None, SamplerStarted] = {}
        self._is_over = False
        self._due_at = journal.now() + _SOONEST
        self._added_at = self._changed_at = -math.inf
        """When the last event was read, and when the last that could change a finding was."""
        self._reported: set[tuple[str, object]] = set()
        """The `_subjects` of the alarms so far."""
        self._names: dict[str, str] = {}
        """The names of the holders outside Tune, by the root assignment of each of their attempts."""
        self._new_names = HolderNames()
        self._teller = Teller()
        self._untold: list[str] = []
        self.failed: set[str] = set()
        """The checks that have failed so far."""
        self.is_stuck = False
        """Whether Ray has left work waiting that had room."""

    def step(self) -> list[Alarm]:
        """The findings that have become certain since the last step. It returns at once unless a judgement is due."""
        if self._is_over or journal.now() < self._due_at:
            return []
        began = time.thread_time()
        now = self._catch_up()
        alarms: list[Alarm] = []
        if not self._is_over and now < self._changed_at + _LONGEST_RIPENING:
            alarms = self._new_alarms(vouching.stop_events_for_running(self._samplers.values()), now)
        if alarms:  # nothing is said on the word of a sampler that hangs
            answered = vouching.stop_events_for_running(self._samplers.values(), self._job.folder)
            now = self._catch_up()
            alarms = [] if self._is_over else self._new_alarms(answered, now)
        for alarm in alarms:
            self._reported |= _subjects(alarm)
            self.failed.add(alarm.check)
            self.is_stuck |= catalogue.cause(alarm.finding.cause).is_stall
        if self.window.cut <= self._added_at:  # or else nothing is left that could be dropped
            self.window.move_on(now)
        spent = time.thread_time() - began
        rest = min(max(_SOONEST, spent * _REST_PER_SECOND_OF_WORK), _LATEST)
        self._due_at = now + max(rest, spent * _LEAST_REST_PER_SECOND_OF_WORK)
        return alarms if self._is_over else [*alarms, *self._alarms_of_recount()]

    def waits(self) -> list[str]:
        """A message for each wait that the steps since the last call have found, and that is news."""
        untold, self._untold = self._untold, []
        return untold

    def has_seen_enough(self) -> bool:
        """Whether the verdict is certain. A scenario that declares faults under `reproduces` waits for all of them."""
        return bool(self.failed) and self.failed >= set(self._heading.scenario.reproduces)

    def end_run(self) -> None:
        """Asks the keeper, through the journal, to end the run."""
        if not self._is_over:
            self._is_over = True
            self._journal.write(Finished(outcome=dataclasses.asdict(ENDED_STUCK if self.is_stuck else ENDED_EARLY)))

    def _catch_up(self) -> float:
        """Reads the journal's new events, and gives the moment up to which the window then has everything."""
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

    def _new_alarms(self, vouchers: list[SamplerStopped], now: float) -> list[Alarm]:
        """Judges the window, and gives the findings whose subjects have had no alarm. See `vouching` for `vouchers`."""
        events: list[JournalEvent] = [*self.window.events(), *vouchers]
        evidence = assemble(self._heading, events, began=self._job.began, ended=now)
        renamed = tuple(self._with_lasting_names(evidence.holders))
        evidence = dataclasses.replace(evidence, holders=renamed, since=max(0, self.window.cut - self._job.began))
        holders = {holder.name: holder for holder in evidence.holders}
        present = {*holders, *(process.pid for process in evidence.processes), None}
        self._reported = {(check, subject) for check, subject in self._reported if subject in present}
        alarms, reported = [], set(self._reported)
        result = judge(evidence, in_full=False)
        self._untold += self._teller.untold(result.waiting)
        for check in result.failed:
            for finding in check.findings:
                alarm = Alarm(check.name, finding)
                if not _subjects(alarm) <= reported and self._can_be_trusted(alarm, holders):
                    reported |= _subjects(alarm)
                    alarms.append(alarm)
        return alarms

    def _alarms_of_recount(self) -> Iterator[Alarm]:
        for check, finding in self._recount.failures(self._samplers.values()):
            alarm = Alarm(check, finding)
            # A placement group that never had a worker has no holder to tell it from another.
            subjects = _subjects(alarm) | {(check, group) for group in finding.groups if not finding.holders}
            if not subjects <= self._recounted:
                self._recounted |= subjects
                self.failed.add(check)
                yield alarm

    def _with_lasting_names(self, holders: tuple[Holder, ...]) -> Iterator[Holder]:
        """The holders, each under the name that it had at earlier steps.

        Assembly numbers the actors and tasks outside Tune in the order in which they began, so their numbers would
        shift as the window drops the earlier ones. A holder that has yet to begin is left out, unless it has failed.
        """
        known, self._names = self._names, {}
        for holder in holders:
            if holder.attempts and holder.attempts[0].root == holder.id:
                name = next((known[attempt.root] for attempt in holder.attempts if attempt.root in known), None)
                if name is None:
                    is_numbered = holder.name.startswith(f"{holder.group}[")
                    name = self._new_names.next(holder.group, None if is_numbered else holder.name)
                self._names |= {attempt.root: name for attempt in holder.attempts}
                yield dataclasses.replace(holder, name=name)
            elif holder.attempts or holder.status == "failed":
                yield holder

    def _can_be_trusted(self, alarm: Alarm, holders: dict[str, Holder]) -> bool:
        """Whether the window has all that the finding rests on."""
        began, finding, traits = self._job.began, alarm.finding, catalogue.check_traits(alarm.check)
        if finding.places and max(place.end for place in finding.places) <= self.window.cut - began:
            return False
        if catalogue.cause(finding.cause).is_stall or not (traits.needs_whole_run or traits.needs_whole_attempt):
            return True
        attempts = [attempt for name in finding.holders if name in holders for attempt in holders[name].attempts]
        return bool(attempts) and all(
            self.window.has_all_under(attempt.root, began + attempt.start) for attempt in attempts
        )


def _subjects(alarm: Alarm) -> set[tuple[str, object]]:
    """The alarm's check with each holder or PID that it is about, or with None if it is about the whole run.

    That tells a new finding from one that was reported, whose words and figures change as the run goes on.
    """
    finding, is_about = alarm.finding, catalogue.check_traits(alarm.check).is_about
    if is_about == "run" or catalogue.cause(finding.cause).is_stall:
        return {(alarm.check, None)}
    pids: list[object] = [row.pid for row in finding.rows if is_about == "process" or not finding.holders]
    return {(alarm.check, subject) for subject in pids or finding.holders or [None]}
