"""Judges the checks that need a run's whole history while the run goes on, for `follower.py`.

The window forgets what ended a while ago, and so cannot say for how long a GPU has been idle. These checks are judged
from the whole journal instead. That takes ever longer, so it is done ever more rarely, and only if they are asked for.
"""

import dataclasses
import time
from collections.abc import Iterable

from placement_checks.checks import catalogue
from placement_checks.checks.judge import judge
from placement_checks.checks.result import Sign
from placement_checks.evidence.model import Evidence, Outcome
from placement_checks.observe.assemble import assemble
from placement_checks.observe.journal import journal
from placement_checks.observe.journal.events import SamplerStarted
from placement_checks.run.job import Job
from placement_checks.run.live import vouching

_SHORTEST_REST = 2.0
_REST_PER_SECOND_OF_WORK = 50


def without_such_checks(heading: Evidence) -> Evidence:
    """The heading for judging the window."""
    expect = {name: value for name, value in heading.scenario.expect.items() if not _needs_history(name)}
    return dataclasses.replace(heading, scenario=dataclasses.replace(heading.scenario, expect=expect))


class Recount:
    """The follower calls `failures` at each of its steps."""

    def __init__(self, job: Job) -> None:
        self._job = job
        scenario = job.heading.scenario
        self._asked = [name for name, value in scenario.expect.items() if _needs_history(name) and value is not False]
        self._due_at = journal.now() + _SHORTEST_REST

    def failures(self, samplers: Iterable[SamplerStarted]) -> list[Sign]:
        """All the failures of those checks so far or, unless a judgement is due, none."""
        if not self._asked or journal.now() < self._due_at:
            return []
        began, job = time.thread_time(), self._job
        vouchers = vouching.stop_events_for_running(samplers, job.folder)
        heading = dataclasses.replace(job.heading, outcome=Outcome(kind="ongoing"))
        evidence = assemble(
            heading, journal.Joined(journal.Journal(job.folder), vouchers), began=job.began, ended=journal.now()
        )
        failed = [check for check in judge(evidence, in_full=False).failed if check.name in self._asked]
        self._due_at = journal.now() + max(_SHORTEST_REST, (time.thread_time() - began) * _REST_PER_SECOND_OF_WORK)
        return [Sign(check.name, finding) for check in failed for finding in check.findings]


def _needs_history(check: str) -> bool:
    return catalogue.check_traits(check).needs_history
