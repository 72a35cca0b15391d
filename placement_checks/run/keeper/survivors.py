"""Names the processes that outlive a watched script in its outcome, and leaves them alive. It runs in the keeper."""

import dataclasses
import re

from placement_checks.evidence.model import Outcome, Survivor
from placement_checks.observe import procfs
from placement_checks.ray_internals.conventions import DAEMONS, NATIVE_MODULE, OWN_PROGRAM_PATTERN
from placement_checks.run.keeper import sweep

_TIME_TO_FOLLOW = 1.0
"""Seconds that the processes of a script's Ray get to follow it. One that has only just begun imports Ray meanwhile."""
_MOST_NAMED = 100
"""The most surviving processes that an outcome lists."""
_RAYS_OWN_PROGRAM = re.compile(OWN_PROGRAM_PATTERN)


def with_survivors(outcome: Outcome) -> Outcome:
    """The outcome with its survivors filled in. The keeper calls this once its only descendants are the script's."""
    sweep.wait_until(lambda: not sweep.descendants(), _TIME_TO_FOLLOW)
    pids = sweep.descendants()
    named = tuple(Survivor(pid=pid, name=procfs.name(pid)) for pid in sorted(pids)[:_MOST_NAMED])
    outcome = dataclasses.replace(outcome, survivors=named)
    drivers = outcome.kind == "finished" and not outcome.script_status and _drivers_among(pids)
    if drivers:
        # What they go on to do is the job too, and nobody will see it. A message keeps the run from passing.
        driver = min(drivers)
        message = (
            f"The script ended before {procfs.name(driver)} (PID {driver}), which uses Ray. Have it wait for that."
        )
        return dataclasses.replace(outcome, message=message)
    return outcome


def _drivers_among(pids: set[int]) -> set[int]:
    """The processes that have loaded Ray, and are neither part of a Ray that was left running nor its workers'
    children.
    """
    of_ray = {
        pid for pid in pids if procfs.name(pid) in DAEMONS or any(map(_RAYS_OWN_PROGRAM.match, procfs.command(pid)[:3]))
    }
    return {pid for pid in pids - sweep.with_descendants(of_ray) if procfs.has_mapped(pid, NATIVE_MODULE)}
