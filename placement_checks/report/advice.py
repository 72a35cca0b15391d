"""Decides whether a report tells the advice, and puts it into JSON. Every kind of report uses this."""

from dataclasses import asdict
from typing import Any

from placement_checks.checks.result import Advice, JobAdvice, Result


def sentences(result: Result, *, is_asked: bool) -> list[str]:
    """The advice for the job, and then its caveats. There is none if nothing is to change.

    Simulated figures say little of real cards, so advice that rests on them is given only if it `is_asked` for.
    """
    advice = result.job_advice
    if advice is None or not advice.has_changes or (advice.simulated and not is_asked):
        return []
    return [advice.message, *advice.caveats]


def role_as_json(advice: Advice) -> dict[str, Any]:
    return asdict(advice) | {"depends_on": list(advice.depends_on), "caveats": list(advice.caveats)}


def job_as_json(advice: JobAdvice | None) -> dict[str, Any] | None:
    if advice is None:
        return None
    requests = [asdict(request) | {"bundles": list(request.bundles)} for request in advice.requests]
    return asdict(advice) | {"requests": requests, "caveats": list(advice.caveats)}
