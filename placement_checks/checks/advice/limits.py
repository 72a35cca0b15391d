"""Finds how many trials a sweep itself lets run at once. No share gets more of them running."""

from collections.abc import Mapping, Sequence

from placement_checks.attribution import Attribution
from placement_checks.checks.advice.kinds import Kind, is_request_of

SETTING = "max_concurrent_trials"
_FEWEST_PENDING = 16
"""Without a limit, Tune's default search keeps at least this many trials in Ray's queue."""
_STARTING = 2
"""So many trials may be between Tune and Ray's books at any moment."""


def of_trials(attribution: Attribution, kinds: Sequence[Kind]) -> dict[Kind, int]:
    """Returns the limit of each kind of trial that has one."""
    limits = {}
    for kind in kinds:
        if kind.noun == "trial":
            told = kind.holder.max_concurrent
            limit = _seen_in_books(attribution, kind) if told is None else told
            if limit:
                limits[kind] = max(limit, kind.at_once)
    return limits


def allow(limits: Mapping[Kind, int], mix: Mapping[Kind, int]) -> bool:
    """Whether so many may run at once. Kinds of trials that run together are taken to be of one sweep."""
    limited = [kind for kind, count in mix.items() if count and kind in limits]
    together = sum(mix[kind] for kind in limited)
    return together <= max((limits[kind] for kind in limited), default=0)


def _seen_in_books(attribution: Attribution, kind: Kind) -> int | None:
    """The most trials that were asked for at once, if Tune held others back meanwhile.

    That is too few for a searcher that suggests one trial at a time, so it errs towards advising nothing.
    """
    most = None
    for books in attribution.evidence.books:
        claims = [claim for claim in books.claims if books.job in (None, claim.job) and is_request_of(claim, kind)]
        if 0 < sum(claim.state == "queued" for claim in claims) < _FEWEST_PENDING:
            left = {attempt.holder.id for attempt in kind.attempts if attempt.end > books.at}
            if len(left) >= len(claims) + _STARTING:
                most = max(most or 0, len(claims))
    return most
