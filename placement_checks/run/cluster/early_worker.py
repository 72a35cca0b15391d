"""Holds back a worker that has started before its node's sampler, and what its probe has to say until then.

It waits only once it has joined Ray. A raylet starts few workers at a time, so before that it could keep out the agent.
"""

import os
import time
from collections.abc import Callable

from placement_checks import ray_internals, startup
from placement_checks.observe.events import Event
from placement_checks.observe.journal import Journal, now
from placement_checks.observe.run_events import SAMPLER_PATIENCE
from placement_checks.startup import shipped, wrapping


def install(folder: str) -> None:
    """This comes before the probe. A worker that waits in vain stays silent, and so counts as one without a probe."""
    held: list[tuple[Journal, Event]] = []
    state = "waiting"

    def write(original: Callable[[Journal, Event], None], journal: Journal, event: Event) -> None:
        if state == "observed":
            original(journal, event)
        elif state == "waiting":
            held.append((journal, event.replace(at=event.at or now())))

    def await_sampler() -> None:
        nonlocal state
        until = now() + SAMPLER_PATIENCE
        while state == "waiting" and not shipped.is_ready(folder) and now() < until:
            time.sleep(0.05)
        if state == "waiting":
            state = "observed" if shipped.is_observed(folder) else "unobserved"
            _enter_machine(folder)
            for journal, event in held:
                journal.write(event)

    wrapping.around(Journal, "write", write)
    ray_internals.after_connection(await_sampler)


def _enter_machine(folder: str) -> None:
    if machine := shipped.machine_in(folder):
        from placement_checks.simulator import install

        os.environ[startup.SIMULATOR_VARIABLE] = machine
        install.install(machine)
