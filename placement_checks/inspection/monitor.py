"""Says how a cluster stands while the looks go on, for the alarms, the table and the metrics of `inspect`.

Looks without an end are judged in a *window*, which has only what is recent or still there. All else goes to the disk
as it leaves the window, and is judged once more at the end, as a whole.
"""

import dataclasses
import functools
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from placement_checks.accounting import Accounts, job_of, name_of, owner_of
from placement_checks.accounting.model import GpuTime
from placement_checks.attribution import Attribution
from placement_checks.checks.account import accounts_of
from placement_checks.checks.built_in.idleness import too_seldom_busy, was_seen_to_end
from placement_checks.checks.facts import collect
from placement_checks.checks.judge import judge
from placement_checks.checks.result import Result, Sign, Waiting
from placement_checks.evidence.model import DeviceId, Evidence, Gap
from placement_checks.evidence.redaction import Redactor
from placement_checks.inspection import pace
from placement_checks.inspection.series import Series
from placement_checks.inspection.store import Store, marked_unfinished
from placement_checks.inspection.tally import Tally
from placement_checks.inspection.told import Told
from placement_checks.report.cards import CardUse, Spent, Tenancy, uses
from placement_checks.run.live.follower import Alarm

WINDOW = 60.0
"""Seconds for which a record stays in the window after its end, beyond the limit of `max_idle`."""
_SETTLING = 3.0
"""How far back a look can date a change of utilisation. What is counted for good trails the looks by this."""
_FORGETTING_INTERVAL = 20.0
_FORGOTTEN = "this lies before the window"


class Lull(NamedTuple):
    """A holder or placement group that has a GPU now, and is known not to keep it busy."""

    holder: str
    job: str
    device: DeviceId | None
    seconds: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Status:
    """How the cluster stands after a look. Its secrets are masked."""

    looked_at: float
    """When the cards of some node were last read, in seconds since 1970."""
    is_simulated: bool
    cards: tuple[CardUse, ...]
    """Those of the nodes that live."""
    read: frozenset[DeviceId]
    """The cards that this look could read."""
    reserved: Mapping[DeviceId, float]
    """The share of each card that workers hold."""
    gaps: int
    """How many things this look could not observe."""
    counted: tuple[GpuTime, ...]
    """The GPU time that has been counted since the last status."""
    lulls: tuple[Lull, ...]
    waits: tuple[Waiting, ...]
    checks: tuple[str, ...]
    failing: tuple[Alarm, ...]
    """The failures of the last minute."""
    alarms: tuple[Alarm, ...]
    """The failures that no earlier status had."""


class Monitor:
    """Follows one series. Call `update` after each look. With a `store`, what leaves the window is put away there."""

    def __init__(self, series: Series, store: Store | None) -> None:
        self._series, self._store = series, store
        self._pace = pace.Pace(pace.leisurely if store else pace.brisk)
        self._tally, self._told = Tally(), Told()
        self._redactor = Redactor.of({})
        self._masked = functools.lru_cache(maxsize=256)(self._redactor.text)

    def update(self, tell: Callable[[Status], None]) -> None:
        """Passes the status to `tell`, unless another cannot be afforded yet. The next then makes up for it."""
        with self._pace.turn() as is_due:
            if not is_due:
                return
            evidence = self._series.window
            tell(self._status(evidence))
            before = min(evidence.duration - WINDOW - (evidence.scenario.expect.get("max_idle") or 0), self._counted)
            if self._store and before >= evidence.since + _FORGETTING_INTERVAL:
                self._store.put_away(self._series.recorder.forget(before))
                self._told.forget(before)

    @property
    def _counted(self) -> float:
        return self._tally.counted_until

    def _status(self, evidence: Evidence) -> Status:
        recorder, now = self._series.recorder, evidence.duration
        attribution = Attribution(evidence)
        accounts = accounts_of(attribution)
        counted = self._tally.advance(accounts, recorder.last_whole_look - _SETTLING)
        spent = self._tally.spent(accounts, recorder.last_whole_look)
        cards = uses(attribution, recorder.last_whole_look, spent)
        result = judge(_with_unknown_past(marked_unfinished(evidence)), in_full=False)
        signs = [*_signs_since(result, evidence.since), *self._too_seldom_busy(accounts)]
        shares = collect((device, own.share) for (_, device), own in spent.items() if device)
        status = Status(
            looked_at=time.time() - (time.monotonic() - recorder.last_read),
            is_simulated=evidence.gpus == "simulated",
            cards=tuple(self._masked_card(card) for card in cards if card.device.id in recorder.cards_present),
            read=recorder.cards_read,
            reserved={device: sum(own) for device, own in shares.items()},
            gaps=sum(gap.end >= recorder.last_whole_look for gap in evidence.gaps),
            counted=tuple(
                entry._replace(holder=self._masked(entry.holder), alike=self._masked(entry.alike)) for entry in counted
            ),
            lulls=tuple(self._lulls(spent)),
            waits=self._redactor.within(tuple(wait for wait in result.waiting if wait.is_at_end)),
            checks=tuple(check.name for check in result.checks),
            failing=tuple(self._alarm(sign) for sign in signs if _last_seen(sign, now) >= now - WINDOW),
            alarms=tuple(self._alarm(sign) for sign in signs if self._told.is_news(sign, now)),
        )
        attribution.cache.clear()  # it refers back to the attribution, and would wait for the garbage collector
        return status

    def _too_seldom_busy(self, accounts: Accounts) -> Iterator[Sign]:
        """The failures of `min_busy` by holders that have lived for longer than the window, which lacks their start."""
        evidence = accounts.attribution.evidence
        least = evidence.scenario.expect.get("min_busy")
        for holds in collect((owner_of(hold), hold) for hold in accounts.holds if least and hold.work).values():
            start, end = min(hold.start for hold in holds), max(hold.end for hold in holds)
            if least and evidence.first_look < start < evidence.since < end <= self._counted:
                times = self._tally.times(holds)
                if times.busy + times.unknown < least * times.reserved and was_seen_to_end(accounts.attribution, end):
                    yield Sign(
                        "min_busy", too_seldom_busy(accounts.attribution, name_of(holds[0]), holds, times, least)
                    )

    def _lulls(self, spent: Mapping[Tenancy, Spent]) -> Iterator[Lull]:
        for (_, device), own in spent.items():
            if own.idle_for:
                yield Lull(self._masked(name_of(own.hold)), job_of(own.hold) or "", device, own.idle_for)

    def _alarm(self, sign: Sign) -> Alarm:
        return Alarm(sign.check, dataclasses.replace(sign.finding, message=self._masked(sign.finding.message)))

    def _masked_card(self, card: CardUse) -> CardUse:
        occupants = tuple(
            occupant._replace(
                holder=occupant.holder and self._masked(occupant.holder), role=self._masked(occupant.role)
            )
            for occupant in card.occupants
        )
        groups = tuple(group._replace(name=self._masked(group.name)) for group in card.booking.groups)
        return card._replace(occupants=occupants, booking=card.booking._replace(groups=groups))


def _with_unknown_past(evidence: Evidence) -> Evidence:
    """The window with gaps over all before it, so that no check takes a forgotten worker for one that never was."""
    if not evidence.since:
        return evidence
    unread = Gap(device=None, start=0, end=evidence.since, reason=_FORGOTTEN, kind="nvml")
    return dataclasses.replace(evidence, gaps=(unread, dataclasses.replace(unread, kind="unobserved"), *evidence.gaps))


def _signs_since(result: Result, since: float) -> Iterator[Sign]:
    """The failures that reach into the window. An earlier one has been judged on more than is left of it."""
    signs = (Sign(check.name, finding) for check in result.failed for finding in check.findings)
    return (sign for sign in signs if _last_seen(sign, since) >= since)


def _last_seen(sign: Sign, otherwise: float) -> float:
    return max((place.end for place in sign.finding.places or sign.finding.whereabouts), default=otherwise)
