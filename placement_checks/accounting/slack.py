"""Works out what the cards could have done besides: how long they went unreserved, and work waited beside idle ones."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from placement_checks.accounting import Accounts
from placement_checks.accounting.crowding import Load
from placement_checks.attribution.spans import Span, Timed, merged, without
from placement_checks.evidence.usage import Queued

_TELLING_SHARE = 0.2
"""A resource is named as the limit if it accounts for this share of the unreserved time."""
_HAND_OVER = 1.5
"""And for more GPU-seconds than this, since Ray's queues are read only about once a second."""


class Slack(NamedTuple):
    """What was left over, from the first reservation to the end of the last."""

    unreserved: float = 0
    """The GPU-seconds that nobody had reserved."""
    limit: str | None = None
    """The resource that waiting work lacked for most of those. It is `GPU` if what was left was too little."""
    limited: float = 0
    """How many of them that was."""
    waited: float = 0
    """For how many seconds a request for GPUs waited while some card was known not to be busy."""


def slack_of(accounts: Accounts) -> Slack:
    loads = accounts.loads
    if not loads:
        return Slack()
    whole = Span(loads[0].start, loads[-1].end)
    there = {card: _when_there(accounts, card, whole) for card in accounts.cards}
    unreserved = _Unreserved(loads, [span for spans in there.values() for span in spans])
    queued = _in_turn(accounts.attribution.evidence.queued, whole)
    by_limit: dict[str, float] = defaultdict(float)
    for span in queued:
        # With GPUs lacking too, more of anything else would not have helped.
        for resource in ["GPU"] if "GPU" in span.short_of else span.short_of:
            by_limit[resource] += unreserved.within(span)
    limit = max(by_limit, key=by_limit.__getitem__, default="")
    limited = by_limit[limit]
    is_telling = limited > max(_HAND_OVER, _TELLING_SHARE * unreserved.within(whole))

    waiting = beside_no_idle_card = merged(queued)
    for card, spans in there.items():
        if beside_no_idle_card:
            beside_no_idle_card = without(beside_no_idle_card, without(spans, accounts.activity.maybe_busy(card)))
    waited = _length(waiting) - _length(beside_no_idle_card)
    return Slack(unreserved.within(whole), limit if is_telling else None, limited if is_telling else 0, waited)


def _when_there(accounts: Accounts, card: str, whole: Span) -> list[Span]:
    """When the cluster had the card. An autoscaler adds and removes nodes, and a card is metered while it is there."""
    metered = accounts.activity.metered(card)
    if not metered:
        return [whole]
    start, end = max(metered[0].start, whole.start), min(metered[-1].end, whole.end)
    return [Span(start, end)] if start < end else []


def _in_turn(queued: Sequence[Queued], whole: Span) -> list[Queued]:
    """The spans within the whole, in order and without the overlap that two drivers' reports have."""
    spans, reached = [], whole.start
    for span in sorted(queued, key=lambda span: span.start):
        start, end = max(span.start, reached), min(span.end, whole.end)
        if start < end:
            spans.append(Queued(start=start, end=end, short_of=span.short_of))
            reached = end
    return spans


class _Unreserved:
    """Gives the GPU-seconds that were there and not reserved within any span."""

    def __init__(self, loads: Sequence[Load], cards: Sequence[Span]) -> None:
        self._loads, self._cards = loads, Counter(cards)
        self._starts = [load.start for load in loads]
        self._before = list(accumulate(((end - start) * gpus for start, end, gpus in loads), initial=0.0))

    def within(self, span: Timed) -> float:
        there = sum(
            count * max(min(end, span.end) - max(start, span.start), 0) for (start, end), count in self._cards.items()
        )
        return max(there - (self._reserved_until(span.end) - self._reserved_until(span.start)), 0)

    def _reserved_until(self, at: float) -> float:
        position = max(bisect_right(self._starts, at) - 1, 0)
        return self._before[position] + (at - self._starts[position]) * self._loads[position].gpus


def _length(spans: Sequence[Span]) -> float:
    return sum(end - start for start, end in spans)
