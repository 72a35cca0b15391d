"""Keeps the time of a card from being counted twice.

Holds can add up to more than there is. Ray may book one card twice, which is a fault, and two observers date one
hand-over a little differently. For as long as that lasts, each of those holds counts for proportionally less.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from placement_checks.accounting.model import Hold
from placement_checks.attribution.model import WHOLE
from placement_checks.attribution.spans import Timeline
from placement_checks.evidence.model import DeviceId


class Cut(NamedTuple):
    """A span in which holds count for only a part of their share."""

    start: float
    end: float
    factor: float


class Load(NamedTuple):
    """A span in which a fixed number of GPUs was reserved in all."""

    start: float
    end: float
    gpus: float


class Crowding:
    """Where the holds of a run add up to more than a card, or to more than all its `cards`."""

    def __init__(self, holds: Sequence[Hold], cards: int) -> None:
        by_card: dict[DeviceId | None, list[Hold]] = defaultdict(list)
        for hold in holds:
            by_card[hold.device].append(hold)
        elsewhere = by_card.pop(None, [])
        cuts: dict[DeviceId | None, list[Cut]] = {}
        on_cards: dict[float, int] = defaultdict(int)
        for device, there in by_card.items():
            changes = _changes(there)
            cuts[device] = _cuts_of_card(changes, on_cards)
        cuts[None], self.loads = _cuts_of_cluster(on_cards, _changes(elsewhere), cards)
        """How many GPUs were reserved, from the first hold's start to the last one's end."""
        self.cuts = {device: Timeline(found) for device, found in cuts.items() if found}
        """By card, for the few that have any. Those under None are for the holds whose card is not known."""


def _changes(holds: Sequence[Hold]) -> dict[float, int]:
    """By how many of Ray's units the sum of the holds changes at each moment."""
    changes: dict[float, int] = defaultdict(int)
    for hold in holds:
        units = round(hold.share * WHOLE)
        changes[hold.start] += units
        changes[hold.end] -= units
    return changes


def _cuts_of_card(changes: dict[float, int], on_cards: dict[float, int]) -> list[Cut]:
    """Returns one card's cuts, and adds the changes of what counts on it to those `on_cards`."""
    cuts, booked, counted, since = [], 0, 0, 0.0
    for at in sorted(changes):
        if booked > WHOLE:
            cuts.append(Cut(since, at, WHOLE / booked))
        booked, since = booked + changes[at], at
        change = (booked if booked < WHOLE else WHOLE) - counted
        on_cards[at] += change
        counted += change
    return cuts


def _cuts_of_cluster(
    on_cards: dict[float, int], elsewhere: dict[float, int], cards: int
) -> tuple[list[Cut], list[Load]]:
    """Returns the cuts of the holds without a card, which get the room that the others leave, and the loads."""
    cuts, loads, known, unplaced = [], [], 0, 0
    moments = sorted(on_cards.keys() | elsewhere.keys())
    for at, until in pairwise(moments):
        known, unplaced = known + on_cards.get(at, 0), unplaced + elsewhere.get(at, 0)
        counted = unplaced
        if unplaced and known + unplaced > cards * WHOLE:
            counted = max(cards * WHOLE - known, 0)
            cuts.append(Cut(at, until, counted / unplaced))
        loads.append(Load(at, until, (known + counted) / WHOLE))
    return cuts, loads
