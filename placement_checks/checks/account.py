"""Draws up the account of a run's GPU time, and sums it up for the reports. No verdict rests on the summary."""

import heapq
from collections.abc import Iterable, Sequence
from operator import attrgetter

from placement_checks.accounting import Accounts
from placement_checks.accounting.model import GpuTime, total
from placement_checks.accounting.slack import slack_of
from placement_checks.attribution import Attribution
from placement_checks.checks import lending
from placement_checks.checks.facts import collect, once_per_run
from placement_checks.checks.result import Account, Subtotal

_MOST_SUBTOTALS = 10
"""How many kinds, configs and jobs the summary lists. They are those with the most waste."""
_ONE_LOOK = 1.0
"""Looks from outside that span fewer seconds are taken for one."""
_WASTED = attrgetter("wasted")


@once_per_run
def accounts_of(attribution: Attribution) -> Accounts:
    """The run's `Accounts`. What a declared borrower does on a lender's card counts as that lender's use."""
    loans = lending.loans(attribution)
    borrowed = [
        (tenure.work, piece)
        for loan in loans.allowed + loans.undecided
        for tenure in loan.tenures
        for piece in loan.stay.pieces
    ]
    return Accounts(attribution, borrowed)


@once_per_run
def gpu_time(attribution: Attribution) -> tuple[GpuTime, ...]:
    """The account of each holder and placement group, the largest waste first."""
    entries = accounts_of(attribution).by_owner()
    entries.sort(key=lambda entry: -entry.times.wasted)
    return tuple(entries)


def summary(attribution: Attribution) -> Account | None:
    """The account of the whole run, or None if it reserved no GPU time, or was only one look from outside."""
    entries = gpu_time(attribution)
    if not entries:
        return None
    accounts = accounts_of(attribution)
    seconds = accounts.crowding.whole.end - accounts.crowding.whole.start
    if seconds < _ONE_LOOK and not attribution.shows("whole_run"):
        return None
    # A large sweep has few kinds and jobs, so its entries are added up only once.
    alike = collect(((entry.alike, entry.job or ""), entry.times) for entry in entries)
    parts = {names: Subtotal("", len(times), total(times)) for names, times in alike.items()}
    by_kind = _subtotals((kind, part) for (kind, _), part in parts.items())
    slack = slack_of(accounts)
    return Account(
        times=total(subtotal.times for subtotal in by_kind),
        seconds=seconds,
        by_kind=by_kind[:_MOST_SUBTOTALS],
        by_config=_by_config(entries),
        by_job=_subtotals((job, part) for (_, job), part in parts.items())[:_MOST_SUBTOTALS],
        unreserved=slack.unreserved,
        limited_by=slack.limit,
        limited=slack.limited,
        knows_queue=attribution.evidence.first_format >= 3,
        waited_beside_idle=slack.waited,
        is_among_other_jobs=not accounts.sees_all_jobs,
        simulated=attribution.evidence.gpus == "simulated",
    )


def _subtotals(named_parts: Iterable[tuple[str, Subtotal]]) -> tuple[Subtotal, ...]:
    subtotals = (
        Subtotal(name, sum(part.owners for part in parts), total(part.times for part in parts))
        for name, parts in collect(named_parts).items()
    )
    return tuple(sorted(subtotals, key=lambda subtotal: -subtotal.times.wasted))


def _by_config(entries: Sequence[GpuTime]) -> tuple[Subtotal, ...]:
    """The values of hyperparameters, as `name=value`, whose trials wasted the most. One that all share says nothing."""
    trials = [(entry.config, entry.times) for entry in entries if entry.config]
    with_value = collect((value, times) for config, times in trials for value in config)
    varied = (value for value, own in with_value.items() if len(own) < len(trials))
    worst = heapq.nlargest(_MOST_SUBTOTALS, varied, key=lambda value: sum(map(_WASTED, with_value[value])))
    return tuple(Subtotal(value, len(with_value[value]), total(with_value[value])) for value in worst)
