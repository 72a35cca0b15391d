"""Ties the claims in one reading of Ray's books to the rest of the evidence, and names them as reports name holders.

A claim is an actor, a task or a placement group that holds resources or waits for them.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

from placement_checks.attribution import Attribution
from placement_checks.attribution.model import Work
from placement_checks.attribution.tolerances import LONGEST_PAUSE
from placement_checks.books.room import shape_of
from placement_checks.checks import wording
from placement_checks.checks.facts import collect, once_per_run
from placement_checks.evidence.books import Books, Claim, RayJob
from placement_checks.evidence.model import Holder
from placement_checks.evidence.redaction import Redactor

_LONGEST_ENTRYPOINT = 60
_MOST_LISTED = 3


class Claimants:
    """The names of one reading's claims. Its `books` also have the cards of tasks, which Ray's tables lack."""

    def __init__(self, attribution: Attribution, books: Books) -> None:
        self._holders = _holders_by_id(attribution)
        self._jobs = {job.id: job for job in books.jobs}
        self._names: dict[str, str] = {}
        claims = []
        for claim in _with_trials(attribution, books):
            work = _work_of(attribution, claim, books.at)
            holder = work.holder if work and work.assignment.root == work.assignment.id else None
            if holder:
                self._names[claim.id] = holder.name
                if holder.kind == "trial" and claim.group:
                    self._names[claim.group] = holder.name
            if work and claim.kind == "task":
                bundle = work.assignment.bundle
                claim = replace(
                    claim, slots=work.assignment.slots, taken_from={} if bundle is None else {"GPU": bundle}
                )
            claims.append(claim)
        self.books = replace(books, claims=tuple(claims))

    def name(self, claim: Claim) -> str:
        """Its name in JSON: its holder's, the one that it was given, its role, or the start of a group's id."""
        holder = self._holders.get(claim.holder or "")
        name = self._names.get(claim.id) or (holder.name if holder else claim.name)
        if claim.kind == "trial":
            return name or "trial"
        return name or (claim.id[:8] if claim.is_group else claim.role or "task")

    def phrase(self, claim: Claim, seen_from: str | None = None) -> str:
        """Its name in a sentence, with its job if that is not the one that it is `seen_from`."""
        name = self.name(claim)
        phrase = f"the {claim.kind} {name}" if name != claim.kind else f"a {name}"
        if claim.kind == "group":
            phrase = f"the placement group {name}"
        job = self._jobs.get(claim.job)
        return f"{phrase} of {of_job(job)}" if job and seen_from not in (None, claim.job) else phrase

    def listed(self, claims: Sequence[Claim], seen_from: str | None = None) -> str:
        """Names the first few, and counts the rest. Those without names of their own are counted by role."""
        first, rest = claims[: 4 * _MOST_LISTED], max(len(claims) - 4 * _MOST_LISTED, 0)
        alike = list(collect((self.phrase(claim, seen_from), claim) for claim in first).items())
        phrases = [phrase if len(same) == 1 else f"{phrase} (x{len(same)})" for phrase, same in alike[:_MOST_LISTED]]
        rest += sum(len(same) for _, same in alike[_MOST_LISTED:])
        return wording.some([*phrases, f"{rest:,} more"] if rest else phrases, most=None)

    def names(self, claims: Iterable[Claim]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(map(self.name, claims)))


@lru_cache
def of_job(job: RayJob) -> str:
    """Names a job, as in `job 02000000 (python train.py)`."""
    command = " ".join(Redactor().text(job.entrypoint).split())  # first, since half a secret is not recognised
    if len(command) > _LONGEST_ENTRYPOINT:
        command = f"{command[:_LONGEST_ENTRYPOINT]}..."
    facts = [fact for fact in (job.submission or command, "" if job.is_alive else "ended") if fact]
    return f"job {job.id} ({', '.join(facts)})" if facts else f"job {job.id}"


def _with_trials(attribution: Attribution, books: Books) -> Iterator[Claim]:
    """The claims, in which each pending group of Tune's is given to the trial that came to run in it, or else to one
    that waits for such bundles.

    Only the probe sees who makes a group. Without it, a group is taken for Tune's if a trial has the same bundles.
    """
    users_own = {group.id for group in attribution.evidence.groups}
    unnamed = {claim.id for claim in books.claims if _is_unnamed_pending_group(claim)} - users_own
    if not unnamed:
        yield from books.claims
        return
    running = {(claim.job, shape_of(claim.bundles)) for claim in books.claims if claim.kind == "trial"}
    known = {group: trial for group in unnamed if (trial := _trial_in_group(attribution).get(group))}
    named = {trial.id for trial in known.values()}
    to_come = {
        shape: (trial for trial in trials if _is_to_come(trial, books.at) and trial.id not in named)
        for shape, trials in _trials_by_shape(attribution).items()
    }
    for claim in books.claims:
        shape = shape_of(claim.bundles) if claim.id in unnamed else None
        trial = known.get(claim.id)
        if trial is None and shape in to_come and books.job in (None, claim.job):
            trial = next(to_come[shape], None)
        if trial or (claim.job, shape) in running:
            yield replace(claim, kind="trial", role="trials", holder=trial.id if trial else None)
        else:
            yield claim


def _is_unnamed_pending_group(claim: Claim) -> bool:
    return claim.is_group and claim.state == "queued" and not claim.name


def _is_to_come(trial: Holder, at: float) -> bool:
    """Whether the trial had no attempt under way at that time, and was to have another."""
    if any(attempt.start <= at <= attempt.end for attempt in trial.attempts):
        return False
    return not trial.attempts or trial.attempts[-1].start > at or trial.status == "pending"


@once_per_run
def _trial_in_group(attribution: Attribution) -> dict[str | None, Holder]:
    """The first trial whose trainable ran in each placement group."""
    attempts = sorted(
        (each for each in attribution.attempts if each.holder.kind == "trial"), key=lambda each: -each.start
    )
    roots = ((attribution.assignments.get(attempt.attempt.root), attempt.holder) for attempt in attempts)
    return {root.group: trial for root, trial in roots if root}


@once_per_run
def _trials_by_shape(attribution: Attribution) -> dict[object, list[Holder]]:
    trials = [holder for holder in attribution.evidence.holders if holder.kind == "trial"]
    spelt = collect((repr(trial.bundles), trial) for trial in trials)  # a sweep has many trials, and few shapes
    return {shape_of(alike[0].bundles): alike for alike in spelt.values()}


def _work_of(attribution: Attribution, claim: Claim, at: float) -> Work | None:
    """The work that the claim's worker was doing at the time of the reading."""
    candidates = _work_by_worker(attribution).get((claim.node, claim.pid), ()) if claim.pid else ()
    slack = 0 if claim.kind == "task" and attribution.shows("whole_run") else LONGEST_PAUSE
    near = [work for work in candidates if work.start <= at and at - slack <= work.end]
    return max(near, key=lambda work: work.start, default=None)


@once_per_run
def _work_by_worker(attribution: Attribution) -> dict[tuple[str | None, int | None], list[Work]]:
    """The work of the workers that some reading names, by node and PID."""
    nodes_and_pids = {(claim.node, claim.pid) for books in attribution.evidence.books for claim in books.claims}
    placed = (((work.assignment.node, attribution.pid(work.assignment.process)), work) for work in attribution.work)
    return collect((worker, work) for worker, work in placed if worker in nodes_and_pids)


@once_per_run
def _holders_by_id(attribution: Attribution) -> dict[str, Holder]:
    return {holder.id: holder for holder in attribution.evidence.holders}
