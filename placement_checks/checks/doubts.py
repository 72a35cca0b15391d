"""Finds what keeps the evidence from showing that something did not happen, so that missing evidence never passes.

A doubt comes from a gap (a span of time in which use was not observed), from a context that may be anyone's or no
one's, or from a run that was cut short. Each check asks for the doubts that bear on its own claim, and returns them in
its `Judgement`, where they turn a pass into `inconclusive`. The causes of doubts are defined here, except those that
belong to one module of checks.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from placement_checks.attribution import Attribution
from placement_checks.attribution.model import HolderAttempt, Piece, Relation, Work
from placement_checks.attribution.spans import Timed, Timeline, merged
from placement_checks.checks import ongoing, wording
from placement_checks.checks.explain.causes import define
from placement_checks.checks.facts import collect, once_per_run
from placement_checks.checks.findings import NOTHING, Findings, finding, findings, one
from placement_checks.checks.result import Finding
from placement_checks.evidence.model import Gap, ProcessId

define(
    "no_subject",
    "The run held nothing for the check to judge.",
    "Change the scenario so that it does, or drop the check.",
)
define(
    "no_overlap",
    "Only holders that run at the same time can be shown to be on different devices.",
    "Offer enough GPUs and CPUs for two at once, and let each outlast the other's start-up.",
)
define(
    "use_not_seen",
    "Assignments and masks say where work should run; only a context shows where it did.",
    "Have the workload put a tensor on its GPU.",
)
define(
    "cannot_be_shown",
    "This way of observing cannot show what the check needs.",
    "Run the job under `placement-checks watch`, or drop the check.",
)
define(
    "ended_too_soon",
    "Observation ended before the answer was known.",
    "Run again, and let the run finish.",
    is_waivable_doubt=True,
)
define(
    "unaccounted_worker",
    "A look from outside could not tie a worker that has, or may have, a GPU to its reservation and its contexts.",
    "Look again, or run the job under `placement-checks watch`, which sees every task.",
)
define(
    "doubtful_context",
    "NVML listed the process with 0 MiB, as some drivers do for cards that it never used.",
    "Run again with the workload holding its memory for longer, or on another driver.",
)
define(
    "unresolved_assignment",
    "Ray gave the worker GPU ids that name no device.",
    "Let Ray count the GPUs itself, and check the CUDA_VISIBLE_DEVICES that it starts under.",
)
_CAUSE_OF_GAP = {
    "nvml": define(
        "observation_gap",
        "Use could not be observed for a time.",
        "Run `placement-checks doctor`, mend what it finds, and run again.",
    ),
    "unrecorded": define(
        "observations_lost",
        "A process could not write down what it saw.",
        "See that the temporary folder has room and that the job does not run out of file descriptors, and run again.",
    ),
    "unobserved": define(
        "unobserved_process",
        "A GPU worker, or a process that it started, ran without the probe, and NVML could not speak for it.",
        "Start Python without -E, -I or -S and with the variables that it inherits, and not in a container of its own.",
    ),
    "shared_row": define(
        "shared_row",
        "NVML lists one row for several processes, as behind an MPS server, and not all of them could be asked.",
        "Run without MPS. In a container, use --pid=host so that NVML's PIDs match.",
    ),
    "unnamed_row": define(
        "unattributed_process",
        "A GPU process could not be tied to a trial or actor, so it may be any one's.",
        "Keep other jobs off these cards. In a container, use --pid=host so that NVML's PIDs match.",
    ),
    "sudden_end": define(
        "sudden_end",
        "A process that had started CUDA died before its last reading, so a context that it had just opened is lost.",
        "Find out what killed it, and run again.",
    ),
    "unmodelled": define(
        "not_simulated",
        "The code looked for a GPU in a way that the simulator does not model, and so found none.",
        "Run it on real GPUs, with --gpus real.",
    ),
}
_HIDE_WORK = ("unrecorded", "unobserved", "to_come")
"""The kinds of gap in which whole assignments may be missing, so that no time can be called clear of them."""


class _DoubtSource(NamedTuple):
    """A span in which some use of a GPU may have been missed."""

    start: float
    end: float
    about: Gap | Piece
    process: ProcessId | None = None
    """The one process of the run whose use it may hide; None if it may hide anyone's."""

    def is_gap(self, *kinds: str) -> bool:
        return isinstance(self.about, Gap) and self.about.kind in kinds


def during(attribution: Attribution, subjects: Iterable[Timed]) -> Findings:
    """The doubts for a claim about these spans of time: all that could have hidden some use in them."""
    sources = _sources(attribution)
    if not sources:  # the usual case, which spares sorting the spans
        return NOTHING
    times = Timeline(merged(subjects))
    if not times.items:
        return NOTHING
    relevant = [source for source in sources if times.touches(source.start, source.end) or source.is_gap(*_HIDE_WORK)]
    return _described(attribution, relevant)


def at_any_time(attribution: Attribution) -> Findings:
    """The doubts for a claim about the whole run. Only a gap in NVML's readings while nothing ran is harmless to it."""
    sources = _sources(attribution)
    if not sources:
        return NOTHING
    times = Timeline(merged(attribution.assignments.values()))
    relevant = [source for source in sources if times.touches(source.start, source.end) or not source.is_gap("nvml")]
    return _described(attribution, relevant)


def of_missing_work(attribution: Attribution, kinds: Iterable[str] = _HIDE_WORK) -> Findings:
    """The doubts for a claim that rests only on what Ray assigned: the gaps in which whole workers may be missing."""
    gaps = [_DoubtSource(gap.start, gap.end, gap) for gap in attribution.gaps if gap.kind in kinds]
    return _described(attribution, gaps)


def of_lost_events(attribution: Attribution) -> Findings:
    """The gaps in which a process could not write down what it saw. A failure may then rest on a missing event."""
    return of_missing_work(attribution, ["unrecorded"])


def unresolved_among(attribution: Attribution, some_work: Iterable[Work]) -> Findings:
    """One doubt for each of this work that reserved GPUs, where the evidence cannot say which ones it got."""

    def describe(work: Work) -> Finding:
        ids = ", ".join(work.assignment.ray_ids) or "none"
        message = f"{wording.who(attribution, work)} reserved {wording.gpus(work.assignment.reserved)}"
        message += f", but which is not known (Ray's ids: {ids})."
        return finding(attribution, message, "unresolved_assignment", [work])

    if not attribution.unresolved:
        return NOTHING
    return findings([work for work in some_work if work.assignment.id in attribution.unresolved], describe)


def cut_short(attribution: Attribution) -> Findings:
    """The doubt for a claim about how things ended, if the job still runs or met its timeout."""
    if ongoing.is_ongoing(attribution):
        return one(finding(attribution, ongoing.status(attribution), "ended_too_soon"))
    if attribution.evidence.outcome.kind == "timeout":
        return one(finding(attribution, "The timeout cut the run short.", "timed_out"))
    return NOTHING


def unseen_use_test(attribution: Attribution) -> Callable[[HolderAttempt], bool]:
    """Returns a test of whether an attempt may have had a context that was not seen."""
    by_process = collect((source.process, source) for source in _sources(attribution))
    anyones = Timeline(merged(by_process[None]))
    return lambda attempt: (
        anyones.touches(attempt.start, attempt.end)
        or any(
            source.start <= work.end and work.start <= source.end
            for work in attempt.work
            for source in by_process[work.assignment.process]
        )
    )


@once_per_run
def _sources(attribution: Attribution) -> list[_DoubtSource]:
    def source(about: Gap | Piece, process: ProcessId | None) -> _DoubtSource:
        return _DoubtSource(about.start, about.end, about, process if process in attribution.assignments_of else None)

    unreported = [
        Gap(device=None, start=attempt.start, end=attempt.end, reason=f"no worker of {attempt.holder.name} reported")
        for attempt in attribution.attempts
        if not attempt.work
    ]
    sources = [source(gap, gap.process) for gap in attribution.gaps + unreported]
    sources += (source(piece, None) for piece in attribution.related[Relation.UNATTRIBUTED])
    for piece in attribution.related[Relation.DOUBTFUL]:
        if not (piece.work and piece.work.assignment.id in attribution.unresolved):  # `unresolved_among` has those
            sources.append(source(piece, piece.context.process))
    return sources


def _described(attribution: Attribution, sources: list[_DoubtSource]) -> Findings:
    def describe(source: _DoubtSource) -> Finding:
        if isinstance(source.about, Gap):
            gap = source.about
            where = wording.device(attribution, gap.device) if gap.device else "the GPUs"
            message = f"Use of {where} was not observed from {gap.start:.1f} s to {gap.end:.1f} s"
            is_unaccounted = gap.kind == "to_come" or (gap.kind == "unobserved" and not attribution.shows("whole_run"))
            cause = "unaccounted_worker" if is_unaccounted else _CAUSE_OF_GAP[gap.kind]
            return finding(attribution, f"{message}: {gap.reason.rstrip('.')}.", cause)
        piece = source.about
        who, where = wording.process(attribution, piece.context.process), wording.used(attribution, [piece])
        if piece.relation is Relation.DOUBTFUL:
            return finding(attribution, f"{who} may or may not have used {where}.", "doubtful_context", pieces=[piece])
        message = f"{who} used {where} and has no known holder."
        return finding(attribution, message, "unattributed_process", pieces=[piece])

    return findings(sources, describe)
