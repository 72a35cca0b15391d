"""Judges the checks that need a run's whole history while the run goes on, for `follower.py`.

The window forgets what ended a while ago, and so cannot say for how long a GPU has been idle. These checks are judged
from the whole journal instead. That takes ever longer, so it is done ever more rarely, and only if they are asked for.
"""

import dataclasses
import threading
import time
from collections.abc import Iterable
from concurrent.futures import Future, wait

from placement_checks.checks import catalogue
from placement_checks.checks.faults import signs_of
from placement_checks.checks.judge import judge
from placement_checks.checks.result import Sign
from placement_checks.evidence.model import Evidence, Outcome
from placement_checks.observe.assemble import assemble
from placement_checks.observe.journal import journal
from placement_checks.observe.journal.events import SamplerStarted
from placement_checks.run.job import Job
from placement_checks.run.live import vouching

PATIENCE: float | None = 0.1
"""For how many seconds a step waits for a judgement, which is enough for a small run."""
_SHORTEST_REST = 2.0
_REST_PER_SECOND_OF_WORK = 50


def without_such_checks(heading: Evidence) -> Evidence:
    """The heading for judging the window."""
    expect = {name: value for name, value in heading.scenario.expect.items() if not _needs_history(name)}
    return dataclasses.replace(heading, scenario=dataclasses.replace(heading.scenario, expect=expect))


class Recount:
    """The follower calls `failures` at each of its steps.

    The work is done on a thread, since the follower's own also passes signals on to the job, and must not be held up.
    """

    def __init__(self, job: Job) -> None:
        self._job = job
        scenario = job.heading.scenario
        self._asked = [name for name, value in scenario.expect.items() if _needs_history(name) and value is not False]
        self._due_at = journal.now() + _SHORTEST_REST
        self._under_way: Future[list[Sign]] | None = None

    def failures(self, samplers: Iterable[SamplerStarted]) -> list[Sign]:
        """All the failures of those checks so far, if a judgement has just ended, and otherwise none."""
        if self._asked and self._under_way is None and journal.now() >= self._due_at:
            self._under_way = Future()
            arguments = list(samplers), self._under_way
            threading.Thread(target=self._judge, args=arguments, name="placement-checks", daemon=True).start()
        if self._under_way is None or not wait([self._under_way], PATIENCE).done:
            return []
        ended, self._under_way = self._under_way, None
        return ended.result()

    def _judge(self, samplers: list[SamplerStarted], answer: Future[list[Sign]]) -> None:
        job = self._job
        try:
            events = journal.Joined(journal.Journal(job.folder), vouching.stop_events_for_running(samplers, job.folder))
            heading = dataclasses.replace(job.heading, outcome=Outcome(kind="ongoing"))
            result = judge(assemble(heading, events, began=job.began, ended=journal.now()), in_full=False)
        except Exception as error:
            answer.set_exception(error)
            return
        self._due_at = journal.now() + max(_SHORTEST_REST, time.thread_time() * _REST_PER_SECOND_OF_WORK)
        answer.set_result(signs_of(check for check in result.failed if check.name in self._asked))


def _needs_history(check: str) -> bool:
    return catalogue.check_traits(check).needs_history
