"""Accounts for every reserved GPU-second: whose it was, and whether it was empty, starting, busy, idle or unknown.

Like attribution, on which it builds, it judges nothing. The checks `max_idle` and `min_busy`, the advice, the reports
and the metrics all read one `Accounts`, so they cannot disagree.

- `model` defines a `Hold`, which is one owner's share of one card for a span, and the `Times` that holds add up to.
- `holds` finds the holds of workers, and what they leave empty of their placement groups.
- `activity` cuts a hold into stretches, by its contexts and their utilisation.
- `crowding` keeps holds that overlap from counting for more than the cards that there are.
- `lulls` finds the spans in which a reserved GPU was not busy.
- `slack` finds the time for which cards went unreserved, or were idle while work waited.
"""

import math
from collections.abc import Iterable
from functools import cached_property, lru_cache

from placement_checks.accounting.activity import Activity
from placement_checks.accounting.crowding import Crowding
from placement_checks.accounting.holds import holds_of
from placement_checks.accounting.model import PARTS, GpuTime, Hold, Stretch, Times
from placement_checks.attribution import Attribution
from placement_checks.attribution.holder_names import name_of_kind
from placement_checks.attribution.model import Piece, Work
from placement_checks.evidence.model import DeviceId

_POSITION = {part: position for position, part in enumerate(PARTS)}
_EMPTY, _LOAD = _POSITION["empty"], len(PARTS)
_JOB_ID_LENGTH = 8


class Accounts:
    """The account of one run's GPU time. Get it from `checks/account.py`, which knows who borrows whose cards.

    `borrowed` gives each lender with a piece of its borrower's, whose use of the card counts as the lender's.
    """

    def __init__(self, attribution: Attribution, borrowed: Iterable[tuple[Work, Piece]] = ()) -> None:
        self.attribution = attribution
        self.holds = holds_of(attribution)
        self.activity = Activity(attribution, self.holds, borrowed)

    @cached_property
    def sees_all_jobs(self) -> bool:
        """Whether the evidence has every reservation on its cards, and not only those of one job among others."""
        evidence = self.attribution.evidence
        return evidence.private_ray or any(books.job is None for books in evidence.books)

    @cached_property
    def cards(self) -> list[DeviceId]:
        """The cards that the account is about: all that Ray offers or, among other jobs, those that this one had."""
        return list(dict.fromkeys(self._offered) | self._held if self.sees_all_jobs else self._held)

    def stretches(self, hold: Hold) -> list[Stretch]:
        """Returns what came of each moment of a hold, in order. The stretches cover it exactly."""
        return self.activity.stretches(hold)

    def times(self, holds: Iterable[Hold], since: float = -math.inf, until: float = math.inf) -> Times:
        """Adds up some holds, or their parts within a span."""
        sums = [0.0] * (_LOAD + 1)
        for hold in holds:
            self._add(hold, sums, since, until)
        return Times(*sums)

    def by_owner(self, since: float = -math.inf, until: float = math.inf) -> list[GpuTime]:
        """Returns the account of each holder, and then of each placement group for the time that was no holder's."""
        sums: dict[str, tuple[Hold, list[float]]] = {}
        for hold in self.holds:
            if hold.start < until and hold.end > since:
                owner = hold.holder.id if hold.holder else owner_of(hold)
                own = sums.get(owner)
                if own is None:
                    own = sums[owner] = hold, [0.0] * (_LOAD + 1)
                self._add(hold, own[1], since, until)
        return [_gpu_time(first, Times._make(parts)) for first, parts in sums.values()]

    def _add(self, hold: Hold, sums: list[float], since: float, until: float) -> None:
        cuts, share = self.crowding.cuts.get(hold.device), hold.share
        is_whole = since <= hold.start and hold.end <= until
        if is_whole and not cuts and self.activity.is_all_empty(hold):  # two of each trial's three holds
            sums[_EMPTY] += (hold.end - hold.start) * share
            return
        stretches = self.activity.stretches(hold)
        if not is_whole:
            clipped = ((max(start, since), min(end, until), part, level) for start, end, part, level in stretches)
            stretches = [stretch for stretch in clipped if stretch[0] < stretch[1]]
        for start, end, part, level in stretches:
            seconds = end - start
            if cuts:
                cut_off = (
                    (min(end, cut.end) - max(start, cut.start)) * (1 - cut.factor) for cut in cuts.touching(start, end)
                )
                seconds = max(seconds - sum(cut_off), 0)
            sums[_POSITION[part]] += seconds * share
            if level:
                sums[_LOAD] += seconds * share * level

    @cached_property
    def _held(self) -> dict[DeviceId, None]:
        return {hold.device: None for hold in self.holds if hold.device}

    @cached_property
    def _offered(self) -> list[DeviceId]:
        """The cards behind Ray's slots or, where those are not known, all that the run was given."""
        evidence = self.attribution.evidence
        behind_slots = [card for cards in evidence.nodes.values() for card in cards]
        return behind_slots or [device.id for device in evidence.devices if device.offered]

    @cached_property
    def crowding(self) -> Crowding:
        """How many GPUs were reserved over time. It needs at least one hold."""
        # A card that is not known to be there is no reason to count less.
        there = {device.id for device in self.attribution.evidence.devices if device.offered}
        return Crowding(self.holds, len(there | self._held.keys()))


def owner_of(hold: Hold) -> str:
    """Returns the id of the holder, the worker without one, or the placement group to whose account a hold goes."""
    if hold.holder:
        return hold.holder.id
    return hold.work.assignment.id if hold.work else hold.group.id if hold.group else ""


def name_of(hold: Hold) -> str:
    """Returns what reports call the hold's owner."""
    if hold.holder:
        return hold.holder.name
    if hold.work:
        return hold.work.assignment.role
    return (hold.group.name or hold.group.id[:8]) if hold.group else ""


def job_of(hold: Hold) -> str | None:
    """Returns Ray's id of the job that the hold belongs to."""
    return hold.work.assignment.job if hold.work else hold.group.id[-_JOB_ID_LENGTH:] if hold.group else None


def _gpu_time(hold: Hold, times: Times) -> GpuTime:
    holder, assignment = hold.holder, hold.work.assignment if hold.work else None
    job = job_of(hold)
    if holder is None:
        kind, alike = (assignment.kind, assignment.role) if assignment else ("group", "placement groups")
        return GpuTime(name_of(hold), kind, job, times, alike, (), hold.share)
    alike = _alike(holder.kind, name_of_kind(holder))
    return GpuTime(holder.name, holder.kind, job, times, alike, holder.config, hold.share)


@lru_cache(maxsize=256)
def _alike(kind: str, name: str) -> str:
    if (kind, name) == ("actor", "trainable"):  # under `reuse_actors`, Tune starts many that it then does not need
        return "actors that Tune started and gave no trial"
    return f"trials of {name}" if kind == "trial" and name else f"{kind}s {name}".rstrip()
