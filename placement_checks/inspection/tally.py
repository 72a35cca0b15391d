"""Carries the account of GPU time from one look to the next, so that only the latest seconds are ever added up."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from placement_checks.accounting import Accounts
from placement_checks.accounting.model import GpuTime, Hold, Times, total
from placement_checks.checks.facts import collect
from placement_checks.report.cards import Spent, Tenancy, tenancy_of


class _Counted(NamedTuple):
    """What has been counted of one tenancy."""

    times: Times = Times()
    until: float = -math.inf
    """When the last of its time ended."""
    idle_since: float | None = None
    """When it was last busy, unknown or not held. None if it was busy or unknown at the end."""
    is_busy: bool = False


class Tally:
    """The account up to `counted_until`. Its owner calls `advance` with recent evidence, and `spent` at any time."""

    def __init__(self) -> None:
        self.counted_until = -math.inf
        self._counted: dict[Tenancy, _Counted] = {}

    def advance(self, accounts: Accounts, until: float) -> list[GpuTime]:
        """Counts up to a moment of which no later look can change anything. Returns each owner's new time."""
        since, until = self.counted_until, max(until, self.counted_until)
        tenancies = collect((tenancy_of(hold), hold) for hold in accounts.holds)
        self._counted = {tenancy: self._until(accounts, tenancy, holds, until) for tenancy, holds in tenancies.items()}
        self.counted_until = until
        return accounts.by_owner(since, until)

    def times(self, holds: Sequence[Hold]) -> Times:
        """All that has been counted for the tenancies of these holds."""
        return total(self._counted[tenancy].times for tenancy in set(map(tenancy_of, holds)))

    def spent(self, accounts: Accounts, last_look: float) -> dict[Tenancy, Spent]:
        """What has come of each tenancy that was held at the look that began at `last_look`."""
        spent = {}
        for tenancy, holds in collect((tenancy_of(hold), hold) for hold in accounts.holds).items():
            present = [hold for hold in holds if hold.end > last_look]
            if present:
                # The cards were read in the middle of the look, so nothing is known of its end.
                counted = self._until(accounts, tenancy, holds, last_look)
                idle_for = None if counted.idle_since is None else counted.until - counted.idle_since
                share = sum(hold.share for hold in present)
                spent[tenancy] = Spent(present[0], share, counted.times, 0 if counted.is_busy else idle_for)
        return spent

    def _until(self, accounts: Accounts, tenancy: Tenancy, holds: list[Hold], until: float) -> _Counted:
        since = self.counted_until
        times, reached, idle_since, is_busy = self._counted.get(tenancy, _Counted())
        holds = [hold for hold in holds if hold.start < until and hold.end > since]
        stretches = sorted(
            (min(end, until), max(start, since), "unknown" if _is_beside_worker(hold) else part)
            for hold in holds
            for start, end, part, _ in accounts.stretches(hold)
            if start < until and end > since
        )
        for end, start, part in stretches:
            if part in ("busy", "unknown"):
                idle_since, is_busy = None, part == "busy"
            elif idle_since is None or start > reached + _SAME_MOMENT:
                idle_since, is_busy = max(start, reached), False
            reached = end
        return _Counted(total([times, accounts.times(holds, since, until)]), reached, idle_since, is_busy)


_SAME_MOMENT = 0.01
"""The margins of two assignments that follow each other are rounded, and so may miss each other by this."""


def _is_beside_worker(hold: Hold) -> bool:
    """Whether it is only the rest of a card on which a worker of its group may be busy."""
    return hold.work is None and hold.group is not None and hold.share < min(hold.group.gpus, 1)
