"""Works out how much of a card the memory of a role needs, and how far that figure can be trusted."""

import math
from collections.abc import Sequence

from placement_checks.attribution import Attribution
from placement_checks.checks.advice.kinds import Measured, Role
from placement_checks.checks.explain import errors
from placement_checks.checks.facts import collect, once_per_run
from placement_checks.evidence.model import ProcessId
from placement_checks.fitting.packing import WHOLE

MARGIN = 0.2
"""The fraction of a measured peak of memory that is added to it before a share is advised."""
_ALIKE = 1.1
"""Peaks within this ratio count as the same."""


def least_share(peak: int, card: int) -> int:
    """The smallest of 1, 1/2, 1/3 and so on of a card that holds a peak and the margin, in Ray's units."""
    least = max(math.ceil(peak * (1 + MARGIN) / card * WHOLE), 1)
    return WHOLE // max(WHOLE // least, 1)


def ran_out_of_memory(attribution: Attribution, role: Role) -> bool:
    # An error in an actor's method is no holder's, and only its process tells of it.
    starved = _starved_processes(attribution)
    if starved and any(workers.work.assignment.process in starved for workers in role.measured):
        return True
    attempts = [workers.attempt for workers in role.measured]
    texts = {attempt.attempt.error for attempt in attempts} | {attempt.holder.error for attempt in attempts}
    return any(errors.of_error_text(error) == "out_of_memory" for error in texts if error)


@once_per_run
def _starved_processes(attribution: Attribution) -> set[ProcessId]:
    processes = attribution.evidence.processes
    return {process.id for process in processes for call in process.calls if call.act == "out_of_memory"}


def may_be_higher(attribution: Attribution, measured: Sequence[Measured]) -> bool:
    """Whether the true peak may have been missed, because the work broke off or was not seen throughout."""
    if not attribution.shows("allocations") or not was_seen_to_its_end(attribution):
        return True
    return any(
        (workers.gpus and not workers.peak) or workers.attempt.attempt.ending == "failed" for workers in measured
    )


def was_seen_to_its_end(attribution: Attribution) -> bool:
    outcome = attribution.evidence.outcome
    return outcome.kind == "finished" and not outcome.script_status and not attribution.gaps


def deciding_config(measured: Sequence[Measured]) -> tuple[str, ...]:
    """The fullest trial's hyperparameters, if peaks differ between configs; where some explain that, only those."""
    peaks: dict[tuple[str, ...], int] = {}
    for workers in measured:
        config = workers.attempt.holder.config
        if workers.peak > peaks.get(config, 0):
            peaks[config] = workers.peak
    if len(peaks) < 2 or _are_alike(list(peaks.values())):
        return ()
    fullest = max(peaks, key=peaks.__getitem__)
    explaining = []
    for chosen in fullest:
        prefix = chosen.partition("=")[0] + "="
        by_value = collect(
            (next((pair for pair in config if pair.startswith(prefix)), ""), most) for config, most in peaks.items()
        )
        # A value that is new in every trial, as a sampled one is, would explain anything.
        if len(by_value) < len(peaks) and all(map(_are_alike, by_value.values())):
            explaining.append(chosen)
    return tuple(explaining) or fullest


def _are_alike(peaks: list[int]) -> bool:
    return max(peaks) <= _ALIKE * min(peaks)
