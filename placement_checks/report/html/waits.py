"""Arranges what waited for the page: the long waits with their reasons, and the time in which work was queued."""

from collections.abc import Sequence
from typing import NamedTuple

from placement_checks.attribution.spans import Span, merged, total_length
from placement_checks.checks import wording
from placement_checks.checks.explain import waiting
from placement_checks.checks.facts import collect
from placement_checks.checks.result import Result, Waiting
from placement_checks.evidence.model import Evidence
from placement_checks.report.html.axis import Axis
from placement_checks.report.html.columns import FINEST, TOP, Columns, stacked
from placement_checks.units import format_duration

_MOST_SPANS = 50
"""The most spans that are drawn for one kind of wait. They are its longest."""
_MOST_NAMES = 8


class WaitsAlike(NamedTuple):
    """Requests of one kind that waited for one reason."""

    first: Waiting
    """The one that waited longest."""
    names: str
    text: str
    held_by: str
    is_at_end: bool
    spans: list[Span]


class Queue(NamedTuple):
    """When Ray's queues held a request for GPUs. The path gives the share of each of its columns."""

    path: str
    columns: int
    text: str


def waits_of(evidence: Evidence, result: Result) -> list[WaitsAlike]:
    """Each kind of wait. Those that need somebody to act come first, and then the longest."""
    kinds = waiting.in_groups(wait for wait in result.waiting if wait.remedy)
    # A sweep's trials each wait for their turn behind other trials, which does not make them differ.
    others = (wait for wait in result.waiting if not wait.remedy)
    kinds += collect(((wait.role, wait.kind, wait.job, wait.wants, wait.reason), wait) for wait in others).values()
    return [_of_alike(alike, evidence.first_look) for alike in kinds]


def _of_alike(alike: Sequence[Waiting], first_look: float) -> WaitsAlike:
    # A wait may have begun days before the first look, and would squeeze all that was seen into the axis's end.
    spans = merged(Span(max(wait.until - wait.waited, min(first_look, wait.until)), wait.until) for wait in alike)
    return WaitsAlike(
        first=alike[0],
        names=wording.some((wait.name for wait in alike), most=2),
        text=waiting.sentences(alike),
        held_by=wording.some((name for wait in alike for name in wait.held_by), most=_MOST_NAMES),
        is_at_end=any(wait.is_at_end for wait in alike),
        spans=sorted(spans, key=lambda span: span.start - span.end)[:_MOST_SPANS],
    )


def queue_of(evidence: Evidence, axis: Axis) -> Queue | None:
    spans = merged(evidence.queued)
    if not total_length(spans) > 0:
        return None
    lacking = collect((resource, span) for span in evidence.queued for resource in span.short_of)
    seconds = {resource: total_length(merged(own)) for resource, own in lacking.items()}
    longest = sorted(seconds, key=lambda resource: -seconds[resource])
    text = f"Requests for GPUs were queued for {format_duration(total_length(spans))}"
    if longest:
        text += f", short of {wording.some(f'{name} for {format_duration(seconds[name])}' for name in longest)}"
    [path] = stacked([Columns(axis, FINEST).means((*span, TOP) for span in spans)])
    return Queue(path, FINEST, f"{text}.")
