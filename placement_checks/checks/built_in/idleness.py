"""The checks that reserved GPUs are kept busy: `max_idle` and `min_busy`. Both read the account of GPU time.

Time of which the account does not know counts against a pass, and never towards a failure.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from placement_checks.accounting import Accounts, lulls, name_of, owner_of
from placement_checks.accounting.lulls import Seat
from placement_checks.accounting.model import Hold, Times
from placement_checks.attribution import Attribution
from placement_checks.attribution.model import Work
from placement_checks.attribution.spans import Span, merged, total_length
from placement_checks.attribution.tolerances import JOURNAL_DELAY, LONGEST_PAUSE, SHORTEST_LULL
from placement_checks.checks import doubts, harmless, ongoing, wording
from placement_checks.checks.account import accounts_of
from placement_checks.checks.catalogue import Argument, declare
from placement_checks.checks.explain.causes import define
from placement_checks.checks.facts import collect
from placement_checks.checks.findings import NOTHING, Judgement, finding, findings, one, place
from placement_checks.checks.result import Finding, Precursor
from placement_checks.evidence.usage import PlacedGroup
from placement_checks.units import format_duration


def _follows_from_disuse(effect: Finding, earlier: Precursor) -> bool:
    """A card that its worker never used, or left for another, is not busy either."""
    is_about_both = earlier.shares_subject_with(effect) or not earlier.finding.groups.isdisjoint(effect.groups)
    return is_about_both and earlier.check in ("reserved_gpus_used", "uses_assigned_device")


_IDLE = define(
    "idle_on_gpu",
    "It kept its reservation while it ran nothing on the GPU, as it would while loading data, evaluating or waiting.",
    "Move that work out of the reservation, into a task without a GPU, or overlap it with the GPU's work. Or ask for a"
    " fraction of a GPU, so that other work fills the pauses.",
    defies_short_script=True,
)
_STARTING = define(
    "slow_to_start",
    "It had its GPU for long before it opened a context there.",
    "Prepare data before the GPU is reserved, in the driver or in a task without one. For many short trials, set"
    " reuse_actors=True.",
    follows=_follows_from_disuse,
    stage=130,
    defies_short_script=True,
)
_EMPTY = define(
    "group_left_empty",
    "A placement group kept its GPU while no worker was in that bundle.",
    "Make the group just before its workers start, and remove it with ray.util.remove_placement_group once they are"
    " done. A trial's group is empty while its process starts: for many short trials, set reuse_actors=True.",
    follows=_follows_from_disuse,
    stage=140,
    defies_short_script=True,
)
_UNKNOWN = define(
    "utilisation_unknown",
    "NVML did not say how busy it was. It never does under MIG. Under MPS, or with PIDs of another namespace, it does"
    " only for a holder that has the card alone.",
    "Run without MIG or MPS. In a container, use --pid=host so that NVML's PIDs match.",
)
_SEEN_IN_PART = define(
    "seen_in_part",
    "Only a part of its time was observed.",
    "Look for longer, or run the job under `placement-checks watch`.",
)
_TOO_SHORT = define(
    "too_short_to_measure",
    "Utilisation is read twice a second, which cannot tell work this short from that before and after it.",
    "Give each task or trial more to do, or use max_idle, which follows a placement group's card through all its work.",
)
_SHORTEST_WORK = 1.0
"""`min_busy` cannot judge work that had a context, and held its GPU for fewer seconds than this."""
_LEAST_SEEN, _ENOUGH_SEEN = 0.1, 0.5
"""For work that the looks saw only in part: the share of their time below which `min_busy` leaves it out, and the share
from which it can fail."""
_ONE_MOMENT = f"Looks that last for less than {SHORTEST_LULL:g} s cannot tell how busy a GPU is kept."
_ON_SHARED_CARDS = 1.0
"""Beside busy neighbours, a pause must be so many seconds longer to be seen."""
_NO_SUBJECT = "No GPU was reserved."


class _Lull(NamedTuple):
    seat: Seat
    span: Span


@declare(
    argument=Argument.DURATION,
    needs_history=True,
    has_grace=True,
    title="A reserved GPU goes for too long without work",
    promise="No reserved GPU goes for longer than this without being busy.",
    fails="a reserved GPU goes for longer than `DURATION` without being busy",
    detail="[Empty, starting and idle time](gpu-time.md#the-parts) all count, so allow for your start-up. Each card of"
    " a holder is judged by that holder's own work, and each card of a placement group through all its workers. The"
    " check is inconclusive if unknown time could make a span that long, and if it is not known whether a card was ever"
    f" busy. A limit under {SHORTEST_LULL:g} s, or {SHORTEST_LULL + _ON_SHARED_CARDS:g} s with fractions of a GPU, can"
    " fail but not pass, since so short a pause may count as busy.",
    no_subject=_NO_SUBJECT,
    causes=(_IDLE, _STARTING, _EMPTY),
)
def max_idle(attribution: Attribution, limit: float) -> Judgement:
    if _is_one_moment(attribution):
        return Judgement(doubts=one(finding(attribution, _ONE_MOMENT, _SEEN_IN_PART)))
    accounts = accounts_of(attribution)
    # The news that work has become busy may still be on its way.
    settled = attribution.evidence.duration - JOURNAL_DELAY if ongoing.may_go_on(attribution) else None
    too_long, undecided, longest = [], [], 0.0
    for seat in lulls.seats(accounts):
        certain = (Span(start, end if settled is None else min(end, settled)) for start, end in seat.lulls)
        worst, possible = _longest(list(certain)), _longest(seat.possible_lulls)
        longest = max(longest, _length(possible))
        if _length(worst) > limit:
            too_long.append(_Lull(seat, worst))
        elif _length(possible) > limit or (not seat.busy and (seat.unknown or _began_unseen(attribution, seat.holds))):
            undecided.append(_Lull(seat, possible))
    too_long.sort(key=lambda lull: -_length(lull.span))

    def describe_failure(lull: _Lull) -> Finding:
        holds = _during(lull)
        times = accounts.times(holds, *lull.span)
        length, most = format_duration(_length(lull.span)), format_duration(limit)
        message = f"{_who_had(attribution, lull)} for {'over ' if length == most else ''}{length}"
        message += f" without keeping it busy ({_parts(times)}); the limit is {most}."
        return _finding(attribution, message, _cause_of(times), holds, lull.span)

    def describe_doubt(lull: _Lull) -> Finding:
        had = f"{_who_had(attribution, lull)} for {format_duration(_length(lull.span))}"
        if lull.seat.unknown:
            message, cause = f"{had}, and it is not known whether it was busy then.", _UNKNOWN
        else:
            message, cause = f"{had} without keeping it busy, and perhaps for longer.", _SEEN_IN_PART
        return _finding(attribution, message, cause, _during(lull), lull.span)

    shortest = SHORTEST_LULL + (_ON_SHARED_CARDS if any(hold.work and hold.share < 1 for hold in accounts.holds) else 0)
    too_fine = f"A pause of less than {shortest:g} s cannot be told from busy time."
    proven = f"No reserved GPU went for more than {format_duration(longest)} without being busy."
    return Judgement(
        failures=findings(too_long, describe_failure),
        doubts=findings(undecided, describe_doubt)
        + (one(finding(attribution, too_fine, "cannot_be_shown")) if limit < shortest else NOTHING)
        + doubts.cut_short(attribution)
        + doubts.during(attribution, accounts.holds),
        proven=proven if accounts.holds else None,
    )


class _Owner(NamedTuple):
    """A holder or, with all the work that ran in it, one of the user's placement groups."""

    name: str
    holds: list[Hold]
    times: Times

    @property
    def is_too_short(self) -> bool:
        held_for = total_length(merged(self.holds))
        return held_for < _SHORTEST_WORK and self.times.busy + self.times.idle > 0


@declare(
    argument=Argument.SHARE,
    needs_history=True,
    needs_whole_run=True,
    has_grace=True,
    title="A reserved GPU is too seldom busy",
    promise="Each holder is busy for at least this share of its reserved GPU time.",
    fails="a holder is busy for less than `SHARE` of its reserved GPU time",
    detail="That time has all [five parts](gpu-time.md#the-parts), over all the holder's cards and attempts. A"
    " placement group of your own is judged in the same way, together with the work in it, and a scout only"
    " as a part of its group. The check is inconclusive"
    f" if the answer depends on unknown time, or on work of less than {_SHORTEST_WORK:g} s."
    " While a job runs, a holder is judged once it has ended. `inspect` judges"
    " the time that it saw: work that began before the looks or outlasted them can fail only if they saw it for"
    f" {_ENOUGH_SEEN:.0%} of their time, and is left out if they saw it for less than {_LEAST_SEEN:.0%}. Likewise, work"
    f" that a timeout cut off can fail only if it had its GPU for {_ENOUGH_SEEN:.0%} of the run.",
    no_subject=_NO_SUBJECT,
    causes=(_IDLE, _STARTING, _EMPTY),
)
def min_busy(attribution: Attribution, least: float) -> Judgement:
    if _is_one_moment(attribution):
        return Judgement(doubts=one(finding(attribution, _ONE_MOMENT, _SEEN_IN_PART)))
    accounts = accounts_of(attribution)
    too_seldom, undecided, enough, left_out = [], [], [], 0
    for owner in _owners(accounts):
        times, seen = owner.times, _share_seen(attribution, owner.holds)
        is_enough = times.busy >= least * times.reserved
        if is_enough and not owner.is_too_short:
            enough.append(times.busy / times.reserved)
        elif seen < _LEAST_SEEN and not ongoing.may_go_on(attribution):
            left_out += 1
        elif owner.is_too_short or seen < _ENOUGH_SEEN or times.busy + times.unknown >= least * times.reserved:
            undecided.append(owner)
        else:
            too_seldom.append(owner)
    too_seldom.sort(key=lambda owner: -owner.times.wasted)

    def describe_doubt(owner: _Owner) -> Finding:
        if owner.is_too_short:
            return _share_busy(attribution, owner, _TOO_SHORT, ", which is too short to be sure of")
        is_unknown = owner.times.busy + owner.times.unknown >= least * owner.times.reserved
        cause, ending = (_UNKNOWN, "") if is_unknown else (_SEEN_IN_PART, ", as far as it was seen")
        return _share_busy(attribution, owner, cause, ending)

    proven = f"Each holder was busy for at least {_rounded_down(min(enough, default=0))} of its reserved GPU time."
    if left_out:
        proven += f" {left_out:,} that the looks saw only briefly {'is' if left_out == 1 else 'are'} left out."
    return Judgement(
        failures=findings(too_seldom, lambda owner: too_seldom_busy(attribution, *owner, least)),
        doubts=findings(undecided, describe_doubt)
        + doubts.cut_short(attribution)
        + doubts.during(attribution, accounts.holds),
        proven=proven if enough else None,
    )


def too_seldom_busy(attribution: Attribution, name: str, holds: list[Hold], times: Times, least: float) -> Finding:
    """The failure of `min_busy` for one owner. `inspect --follow` adds up the `times` of a long life by itself."""
    return _share_busy(attribution, _Owner(name, holds, times), _cause_of(times), f"; the least is {least * 100:.4g}%")


def _share_busy(attribution: Attribution, owner: _Owner, cause: str, ending: str) -> Finding:
    times = owner.times
    message = f"{owner.name} was {'known to be ' if cause == _UNKNOWN else ''}busy for"
    message += f" {_rounded_down(times.busy / times.reserved)} of {format_duration(times.reserved)}"
    message += " of reserved GPU time"
    if times.busy < times.reserved:
        message += f" ({_parts(times)})"
    return _finding(attribution, f"{message}{ending}.", cause, owner.holds)


def _rounded_down(share: float) -> str:
    """A share in whole percent, so that one just under the least does not read as the least."""
    return f"{math.floor(round(share * 100, 6))}%"


def _owners(accounts: Accounts) -> Iterator[_Owner]:
    """Each holder that is no scout, and each of the user's placement groups that was ever empty or had a scout."""
    scouts = _scouts(accounts.attribution)
    of_holder: dict[str, list[Hold]] = defaultdict(list)
    groups: dict[PlacedGroup, None] = {}
    for hold in accounts.holds:
        is_scouts = hold.group is not None and hold.work in scouts
        if (hold.holder or hold.work) and not (is_scouts or _is_spare_of_tunes(hold)):
            of_holder[owner_of(hold)].append(hold)
        elif hold.group and not hold.group.is_tunes:  # Tune made that for a trial that never came
            groups[hold.group] = None
    in_group = collect((hold.group, hold) for hold in accounts.holds) if groups else {}
    named = [(name_of(holds[0]), holds) for holds in of_holder.values()]
    named += ((wording.group(group), in_group[group]) for group in groups)
    for name, holds in named:
        times = accounts.times(holds)
        if times.reserved:
            yield _Owner(name, holds, times)


def _scouts(attribution: Attribution) -> set[Work]:
    """The work that only came to read a card's id. In a run that goes on, what it scouted for may be yet to come."""
    is_ongoing = ongoing.is_ongoing(attribution)
    attempts = filter(harmless.may_be_scout, attribution.attempts) if is_ongoing else harmless.scouts(attribution)
    return {work for attempt in attempts for work in attempt.workers}


def _is_spare_of_tunes(hold: Hold) -> bool:
    """Whether it is of an actor that Tune started under `reuse_actors`, and then gave no trial."""
    if not (hold.group and hold.group.is_tunes and hold.holder and hold.work):
        return False
    return (hold.holder.kind, hold.holder.group) == ("actor", "trainable") and not hold.work.pieces


def _share_seen(attribution: Attribution, holds: Sequence[Hold]) -> float:
    """1 if all of an owner's time was seen. Otherwise its share of the whole observation, or 0 if that goes on."""
    if _was_seen_in_full(attribution, holds):
        return 1
    duration = attribution.evidence.duration
    return 0 if ongoing.may_go_on(attribution) or duration <= 0 else total_length(merged(holds)) / duration


def _was_seen_in_full(attribution: Attribution, holds: Sequence[Hold]) -> bool:
    end = max(hold.end for hold in holds)
    holders = [hold.holder for hold in holds if hold.holder]
    is_unfinished = any(holder.status in ("running", "paused", "pending") for holder in holders)
    if not attribution.shows("whole_run"):
        # Only Tune's callback can tell that a holder has ended. A user's group may outlast all that were in it.
        has_ended = all(hold.holder and hold.holder.status in ("completed", "failed") for hold in holds)
        return (has_ended or was_seen_to_end(attribution, end)) and not _began_unseen(attribution, holds)
    if ongoing.is_ongoing(attribution):
        may_return = any(
            holder.status == "failed" and ongoing.may_be_retried(attribution, holder) for holder in holders
        )
        return ongoing.is_settled(attribution, end) and not (is_unfinished or may_return)
    return not (is_unfinished and attribution.evidence.outcome.kind == "timeout")


_LAST_LOOK = 0.25
"""What ends within so many seconds of the last look's end was there at that look."""


def was_seen_to_end(attribution: Attribution, end: float) -> bool:
    """Whether work that the looks lost at this moment is over. It need not be if its node has not answered since."""
    duration = attribution.evidence.duration
    unread = (gap for gap in attribution.gaps if gap.kind == "unobserved" and gap.end >= duration)
    return end < duration - _LAST_LOOK and not any(end - LONGEST_PAUSE <= gap.start <= end for gap in unread)


def _is_one_moment(attribution: Attribution) -> bool:
    evidence = attribution.evidence
    return not attribution.shows("whole_run") and evidence.duration - evidence.first_look < SHORTEST_LULL


def _began_unseen(attribution: Attribution, holds: Sequence[Hold]) -> bool:
    """Whether the reservation was there before observation began. Nothing is dated earlier than the first look."""
    if attribution.shows("whole_run"):
        return False
    return min(hold.start for hold in holds) <= attribution.evidence.first_look


def _during(lull: _Lull) -> list[Hold]:
    return [hold for hold in lull.seat.holds if hold.start < lull.span.end and lull.span.start < hold.end]


def _who_had(attribution: Attribution, lull: _Lull) -> str:
    """As in `train_00001 had GPU 0`."""
    seat, holds = lull.seat, _during(lull)
    names = [name_of(hold) if hold.holder or hold.work else f"the placement group {name_of(hold)}" for hold in holds]
    group = [wording.group(seat.group)] if seat.group else []
    card = wording.device(attribution, seat.device) if seat.device else "a GPU"
    return f"{wording.some(names or group, most=2)} had {card}"


def _parts(times: Times) -> str:
    """The parts of some time that were not busy, as in `60% idle, 8% starting`."""
    parts = {"idle": times.idle, "starting": times.starting, "empty": times.empty, "unknown": times.unknown}
    largest_first = sorted(parts.items(), key=lambda part: -part[1])
    shown = [largest_first[0], *(part for part in largest_first[1:] if part[1] >= 0.05 * times.reserved)]
    return ", ".join(f"{seconds / times.reserved:.0%} {name}" for name, seconds in shown) if times.reserved else "empty"


def _cause_of(times: Times) -> str:
    return max((times.idle, _IDLE), (times.starting, _STARTING), (times.empty, _EMPTY))[1]


def _finding(
    attribution: Attribution, message: str, cause: str, holds: Sequence[Hold], span: Span | None = None
) -> Finding:
    cards = collect((hold.device, hold) for hold in holds if hold.device)
    found = finding(
        attribution,
        message,
        cause,
        [hold.work for hold in holds if hold.work],
        holders=[hold.holder for hold in holds if hold.holder],
        places=(place(attribution, card, when) for card, own in cards.items() for when in ([span] if span else own)),
    )
    return replace(found, groups=found.groups | {hold.group.id for hold in holds if hold.group})


def _longest(spans: Sequence[Span]) -> Span:
    return max(spans, key=_length, default=Span(0, 0))


def _length(span: Span) -> float:
    return span.end - span.start
