"""What keeps evidence from showing that something did not happen: gaps, and pieces that may be anyone's or no one's."""

import weakref
from collections.abc import Callable, Iterable
from typing import NamedTuple

from placement_checks.attribution import Attribution
from placement_checks.attribution.model import HolderAttempt, Piece, Relation, Work
from placement_checks.attribution.spans import Timed, Timeline, merged
from placement_checks.checks import wording
from placement_checks.checks.findings import NOTHING, Findings, finding, findings, one
from placement_checks.checks.result import Finding
from placement_checks.evidence.model import Gap, ProcessId

_CAUSE_OF_GAP = {
    "nvml": "observation_gap",
    "unrecorded": "observations_lost",
    "unobserved": "unobserved_process",
    "shared_row": "shared_row",
    "unnamed_row": "unattributed_process",
    "sudden_end": "sudden_end",
    "unmodelled": "not_simulated",
}
_HIDE_WORK = ("unrecorded", "unobserved")
"""Gaps in which whole assignments may be missing, so that no time can be called clear of them."""


class _DoubtSource(NamedTuple):
    start: float
    end: float
    about: Gap | Piece
    process: ProcessId | None = None
    """The one process of the run whose use it may hide; None if it may hide anyone's."""


_sources_of: weakref.WeakKeyDictionary[Attribution, list[_DoubtSource]] = weakref.WeakKeyDictionary()


def during(attribution: Attribution, subjects: Iterable[Timed]) -> Findings:
    """All that could have hidden some use in these times."""
    if not (sources := _sources(attribution)):
        return NOTHING
    times = Timeline(merged(subjects))
    relevant = [it for it in sources if times.touches(it.start, it.end) or (times.items and _hides_work(it))]
    return _described(attribution, relevant)


def at_any_time(attribution: Attribution) -> Findings:
    """For claims about the whole run. Only a gap in NVML's readings while nothing ran is harmless to them."""
    if not (sources := _sources(attribution)):
        return NOTHING
    times = Timeline(merged(attribution.assignments.values()))
    harmless = [isinstance(it.about, Gap) and it.about.kind == "nvml" and not times.touches(*it[:2]) for it in sources]
    return _described(attribution, [it for it, is_harmless in zip(sources, harmless, strict=True) if not is_harmless])


def of_missing_work(attribution: Attribution, kinds: Iterable[str] = _HIDE_WORK) -> Findings:
    """For claims that rest on Ray's books alone."""
    gaps = [_DoubtSource(gap.start, gap.end, gap) for gap in attribution.gaps if gap.kind in kinds]
    return _described(attribution, gaps)


def hiding_use(attribution: Attribution) -> Callable[[HolderAttempt], bool]:
    """A test of whether an attempt may have had a context that was not seen."""
    sources = _sources(attribution)
    anyones = Timeline(merged(it for it in sources if it.process is None))
    own: dict[ProcessId | None, list[_DoubtSource]] = {}
    for source in sources:
        own.setdefault(source.process, []).append(source)
    return lambda attempt: (
        anyones.touches(attempt.start, attempt.end)
        or any(
            source.start <= work.end and work.start <= source.end
            for work in attempt.work
            for source in own.get(work.assignment.process, ())
        )
    )


def unresolved_among(attribution: Attribution, some_work: Iterable[Work]) -> Findings:
    def describe(work: Work) -> Finding:
        ids = ", ".join(work.assignment.ray_ids) or "none"
        message = f"{wording.who(attribution, work)} reserved {wording.gpus(work.assignment.reserved)}"
        message += f", but which is not known (Ray's ids: {ids})."
        return finding(attribution, message, "unresolved_assignment", [work])

    if not attribution.unresolved:
        return NOTHING
    return findings([work for work in some_work if work.assignment.id in attribution.unresolved], describe)


def cut_short(attribution: Attribution) -> Findings:
    """For claims about how things ended."""
    kind = attribution.evidence.outcome.kind
    if kind == "ongoing" and attribution.shows("whole_run"):
        return one(
            finding(attribution, attribution.evidence.outcome.message or "The job is still running.", "ended_too_soon")
        )
    return one(finding(attribution, "The timeout cut the run short.", "timed_out")) if kind == "timeout" else NOTHING


def _sources(attribution: Attribution) -> list[_DoubtSource]:
    if attribution not in _sources_of:
        unreported = [
            Gap(device=None, start=it.start, end=it.end, reason=f"no worker of {it.holder.name} reported")
            for it in attribution.attempts
            if not it.work
        ]
        gaps = [
            _DoubtSource(gap.start, gap.end, gap, gap.process if gap.process in attribution.assignments_of else None)
            for gap in (*attribution.gaps, *unreported)
        ]
        unattributed = [_DoubtSource(it.start, it.end, it) for it in attribution.related[Relation.UNATTRIBUTED]]
        doubtful = [
            _DoubtSource(it.start, it.end, it, process if process in attribution.assignments_of else None)
            for it in attribution.related[Relation.DOUBTFUL]
            if not (it.work and it.work.assignment.id in attribution.unresolved)  # those are `unresolved_among`'s
            for process in [it.context.process]
        ]
        _sources_of[attribution] = [*gaps, *unattributed, *doubtful]
    return _sources_of[attribution]


def _hides_work(source: _DoubtSource) -> bool:
    return isinstance(source.about, Gap) and source.about.kind in _HIDE_WORK


def _described(attribution: Attribution, sources: list[_DoubtSource]) -> Findings:
    def describe(source: _DoubtSource) -> Finding:
        if isinstance(source.about, Gap):
            gap = source.about
            where = wording.devices(attribution, [gap.device]) if gap.device else "the GPUs"
            message = f"Use of {where} was not observed from {gap.start:.1f} s to {gap.end:.1f} s"
            is_unaccounted = gap.kind == "unobserved" and not attribution.shows("whole_run")
            cause = "unaccounted_worker" if is_unaccounted else _CAUSE_OF_GAP[gap.kind]
            return finding(attribution, f"{message}: {gap.reason.rstrip('.')}.", cause)
        piece = source.about
        who, where = wording.process(attribution, piece.context.process), wording.used(attribution, [piece])
        if piece.relation is Relation.DOUBTFUL:
            return finding(attribution, f"{who} may or may not have used {where}.", "doubtful_context", pieces=[piece])
        message = f"{who} used {where} and has no known holder."
        return finding(attribution, message, "unattributed_process", pieces=[piece])

    return findings(sources, describe)
