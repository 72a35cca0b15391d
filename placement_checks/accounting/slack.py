"""Works out what the cards could have done besides: how long they went unreserved, and work waited beside idle ones."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from placement_checks.accounting import Accounts
from placement_checks.attribution.spans import Span, Timed, merged, total_length, without
from placement_checks.evidence.model import DeviceId
from placement_checks.evidence.usage import Queued

_TELLING_SHARE = 0.2
"""A resource is named as the limit if it accounts for this share of the unreserved time."""
_HAND_OVER = 1.5
"""And for more GPU-seconds than this, since Ray's queues are read only about once a second."""
_MOST_CONTEXTS = 2000
"""With more contexts than this, the time beside idle cards is estimated from a part of the run."""
_SAMPLES = 7
"""That part is in so many spans, which are spread evenly."""


class Slack(NamedTuple):
    """What was left over, from the first reservation to the end of the last."""

    unreserved: float
    """The GPU-seconds that nobody had reserved."""
    limit: str | None
    """The resource that waiting work lacked for most of those. It is `GPU` if what was left was too little."""
    limited: float
    """How many of them that was. Without a limit, it is all those in which work waited, whatever for."""
    waited: float
    """For how many seconds a request for GPUs waited while some card was known not to be busy."""


def slack_of(accounts: Accounts) -> Slack:
    """The accounts must have at least one hold."""
    whole = accounts.crowding.whole
    there = {card: _when_there(accounts, card, whole) for card in accounts.cards}
    cards_by_span = Counter(there.values())

    def unreserved(span: Timed) -> float:
        offered = sum(count * _overlap(when, span) for when, count in cards_by_span.items())
        return max(offered - accounts.crowding.reserved(span), 0)

    queued = _in_turn(accounts.attribution.evidence.queued, whole)
    by_limit: dict[str, float] = defaultdict(float)
    for span in queued:
        # With GPUs lacking too, more of anything else would not have helped.
        for resource in ["GPU"] if "GPU" in span.short_of else span.short_of:
            by_limit[resource] += unreserved(span)
    limit = max(by_limit, key=by_limit.__getitem__, default="")
    waited = _beside_idle_card(accounts, merged(queued), there)
    if by_limit[limit] > max(_HAND_OVER, _TELLING_SHARE * unreserved(whole)):
        return Slack(unreserved(whole), limit, by_limit[limit], waited)
    return Slack(unreserved(whole), None, sum(map(unreserved, queued)), waited)


def _beside_idle_card(accounts: Accounts, waiting: list[Span], there: dict[DeviceId, Span]) -> float:
    """For how many of the seconds of waiting some card was known not to be busy."""
    if not waiting:
        return 0
    sample = waiting
    part = _MOST_CONTEXTS / max(len(accounts.attribution.evidence.contexts), 1)
    if part < 1:
        start, step = waiting[0].start, (waiting[-1].end - waiting[0].start) / _SAMPLES
        holes = [Span(start + (number + part) * step, start + (number + 1) * step) for number in range(_SAMPLES)]
        sample = without(waiting, holes)
    all_busy = sample
    for card, when in there.items():
        elsewhen = [Span(-math.inf, when.start), Span(when.end, math.inf)]
        busy = merged([*elsewhen, *accounts.activity.maybe_busy(card, sample)])
        all_busy = without(all_busy, without(all_busy, busy))
        if not all_busy:
            break
    return total_length(waiting) * (1 - total_length(all_busy) / total_length(sample))


def _when_there(accounts: Accounts, card: DeviceId, whole: Span) -> Span:
    """When the cluster had the card. An autoscaler adds and removes nodes, and a card is metered while it is there."""
    metered = accounts.activity.metered(card) or whole
    start = max(metered.start, whole.start)
    return Span(start, max(min(metered.end, whole.end), start))


def _in_turn(queued: Sequence[Queued], whole: Span) -> list[Queued]:
    """The spans within the whole, in order and without the overlap that two drivers' reports have."""
    spans, reached = [], whole.start
    for span in sorted(queued, key=lambda span: span.start):
        start, end = max(span.start, reached), min(span.end, whole.end)
        if start < end:
            spans.append(Queued(start=start, end=end, short_of=span.short_of))
            reached = end
    return spans


def _overlap(one: Timed, other: Timed) -> float:
    return max(min(one.end, other.end) - max(one.start, other.start), 0)
