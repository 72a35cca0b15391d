"""Holds back a worker that has started before its node's sampler, and the events of its probe, until the sampler runs.

It runs in such a worker, on a node that has just joined an existing cluster, where `sitecustomize` calls `install`. The
worker waits only once it has joined Ray. A raylet starts few workers at a time, so a wait before that could keep out
the agent, which is the one to start the sampler.
"""

import os
import time

from placement_checks import ray_internals, startup
from placement_checks.observe.journal.events import JournalEvent
from placement_checks.observe.journal.journal import Journal, now
from placement_checks.observe.journal.run_events import NEW_SAMPLER_TIMEOUT
from placement_checks.startup import shipped, wrapping

_POLL_SECONDS = 0.05
"""The pause between two checks of whether the node's sampler runs."""
_SECONDS_BETWEEN_QUESTIONS = 2.0
"""How often a waiting worker asks Ray whether the run is over."""


def install(prefix: str, folder: str) -> None:
    """Hold back the journal's events, and make the worker wait after it has joined Ray. It comes before the probe.

    `prefix` is how the names of the run's folders on the nodes begin, and `folder` is this node's. A worker that waits
    in vain stays silent, and so counts as one without a probe.
    """
    held: list[tuple[Journal, JournalEvent]] = []
    write = Journal.write
    is_waiting = True

    def hold(journal: Journal, event: JournalEvent) -> None:
        if is_waiting:
            held.append((journal, event.replace(at=event.at or now())))

    def await_sampler() -> None:
        nonlocal is_waiting
        if not is_waiting:
            return
        try:
            _wait(prefix, folder)
        finally:
            is_waiting = False
            wrapping.end_with(folder)
        if shipped.is_observed(folder):
            Journal.write = write  # type: ignore[method-assign]
            for journal, event in held:
                journal.write(event)
        _enter_machine(folder)

    ray_internals.after_connection(await_sampler)
    Journal.write = hold  # type: ignore[method-assign, assignment]


def _wait(prefix: str, folder: str) -> None:
    """Wait until the sampler runs, or will not come. A detached actor can start workers long after the run."""
    until, next_question = now() + NEW_SAMPLER_TIMEOUT, now()
    while not shipped.is_ready(folder) and now() < until:
        if now() >= next_question:
            if _is_run_over(prefix):
                return
            next_question = now() + _SECONDS_BETWEEN_QUESTIONS
        time.sleep(_POLL_SECONDS)


def _is_run_over(prefix: str) -> bool:
    """Whether the run's first job has ended, which is that of the driver that sends agents to the nodes.

    A script's jobs come later, and may stay.
    """
    try:
        from placement_checks.ray_internals import tables

        return tables.has_first_job_ended(prefix)
    except Exception as error:  # to wait in vain is better than to miss a worker
        wrapping.pass_on_if_the_jobs(error)
        return False


def _enter_machine(folder: str) -> None:
    """Put this process on the node's simulated machine, if the agent has made one."""
    machine = shipped.machine_in(folder)
    if machine:
        from placement_checks.simulator import install

        os.environ[startup.SIMULATOR_VARIABLE] = machine
        install.install(machine)
