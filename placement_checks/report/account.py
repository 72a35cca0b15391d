"""Puts the account of GPU time into a sentence or two, and into JSON. Every kind of report uses these words."""

from typing import Any

from placement_checks.accounting.model import PARTS, GpuTime, Times
from placement_checks.checks.result import Account, Subtotal
from placement_checks.units import format_duration

_SHORTEST = 1.0
"""A waste, a wait or an unreserved time of fewer seconds is not told."""
_TELLING_SHARE = 0.1
"""The least share of the time for which unreserved cards, or waits beside idle ones, are worth a word."""
_STANDS_OUT = 1.25
"""A hyperparameter's value is named if its trials wasted this many times as much each as the other trials did."""
_STEPS = 1024
"""JSON has times in these parts of a second. Binary fractions add up exactly, in any order and in any language."""


def sentences(account: Account | None) -> list[str]:
    """The parts of the reserved time, and then what was wasted most and what was left over. It may be empty."""
    if account is None or not account.times.reserved:
        return []
    label = " (simulated)" if account.simulated else ""
    said = [f"{format_duration(account.times.reserved)} reserved{label}: {shares(account.times)}."]
    return said + list(filter(None, [_largest_waste(account), _waited(account), _unreserved(account)]))


def shares(times: Times) -> str:
    """The parts as percentages, as in `7% busy, 90% idle, 3% starting`. Busy comes first, and the rest by size."""
    seconds = dict[str, float](zip(PARTS, times, strict=False))
    others = sorted((part for part in PARTS if part != "busy" and seconds[part]), key=lambda part: -seconds[part])
    told = {part: _percent(seconds[part] / times.reserved) for part in ("busy", *others)}
    texts = [f"{percent} {part}" for part, percent in told.items() if part == "busy" or percent != "<1%"]
    if times.utilisation is not None:
        texts[0] += f" (at {times.utilisation:.0f}% utilisation)"
    elif times.unknown > times.idle:  # nothing says that it was not busy
        del texts[0]
    return ", ".join(texts)


def _percent(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"


def _largest_waste(account: Account) -> str:
    kind = account.by_kind[0]
    if kind.times.wasted < max(_SHORTEST, _TELLING_SHARE * account.times.reserved):
        return ""
    text = f"Most wasted: {format_duration(kind.times.wasted)} by {kind.name}"
    config = _outstanding_config(account)
    if config:
        text += f"; {format_duration(config.times.wasted)} by trials with {config.name}"
    if len(account.by_job) > 1 and account.by_job[0].name:
        job = account.by_job[0]
        text += f"; {format_duration(job.times.wasted)} in job {job.name}"
    return f"{text}."


def _outstanding_config(account: Account) -> Subtotal | None:
    trials = [kind for kind in account.by_kind if kind.name.startswith("trials")]
    count, wasted = sum(kind.owners for kind in trials), sum(kind.times.wasted for kind in trials)
    for config in account.by_config:
        if config.owners < count and config.times.wasted >= _TELLING_SHARE * wasted:
            each, others = config.times.wasted / config.owners, (wasted - config.times.wasted) / (count - config.owners)
            if each > max(others * _STANDS_OUT, others + _SHORTEST):
                return config
    return None


def _waited(account: Account) -> str:
    if account.waited_beside_idle < max(_SHORTEST, _TELLING_SHARE * account.seconds):
        return ""
    return f"Work waited for {format_duration(account.waited_beside_idle)} while a card was not busy."


def _unreserved(account: Account) -> str:
    if account.unreserved < max(_SHORTEST, _TELLING_SHARE * account.times.reserved):
        return ""
    text = f"{format_duration(account.unreserved)} of GPU time went unreserved"
    if account.is_among_other_jobs:
        text += " by this job"
    if account.limited_by:
        lacked = {"GPU": "more GPU than was free", "CPU": "CPUs"}.get(account.limited_by, account.limited_by)
        return f"{text}, {format_duration(account.limited)} of it while work waited for {lacked}."
    if account.limited > account.unreserved / 2:  # as for a label, or for a group that must be spread
        return f"{text}, {format_duration(account.limited)} of it while work waited."
    return f"{text}, mostly with no more work asked for." if account.knows_queue else f"{text}."


def as_json(account: Account | None) -> dict[str, Any] | None:
    if account is None:
        return None

    def listed(subtotals: tuple[Subtotal, ...]) -> list[dict[str, Any]]:
        return [{"name": name, "count": count, **times_as_json(times)} for name, count, times in subtotals]

    return times_as_json(account.times) | {
        "by_kind": listed(account.by_kind),
        "by_config": listed(account.by_config),
        "by_job": listed(account.by_job),
        "unreserved": round(account.unreserved, 3),
        "limited_by": account.limited_by,
        "limited": round(account.limited, 3),
        "waited_beside_idle": round(account.waited_beside_idle, 3),
        "simulated": account.simulated,
        "message": " ".join(sentences(account)),
    }


def entry_as_json(entry: GpuTime) -> dict[str, Any]:
    named = {"holder": entry.holder, "kind": entry.kind, "job": entry.job, "config": list(entry.config)}
    return named | times_as_json(entry.times)


def times_as_json(times: Times) -> dict[str, float | None]:
    parts: dict[str, float] = {
        part: round(seconds * _STEPS) / _STEPS for part, seconds in zip(PARTS, times, strict=False)
    }
    utilisation = None if times.utilisation is None else round(times.utilisation)
    return {"reserved": sum(parts.values()), **parts, "utilisation": utilisation}
