"""Finds the spans in which a reserved GPU went without being busy, for the check `max_idle`.

A GPU is followed for as long as it stays reserved. For a holder that is one card through all of its work there. For a
placement group it is one card through all the workers that come and go on it, with the empty time between them.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from placement_checks.accounting import Accounts, owner_of
from placement_checks.accounting.model import Hold
from placement_checks.attribution.spans import Span, merged, without
from placement_checks.evidence.model import DeviceId
from placement_checks.evidence.usage import PlacedGroup


class Seat(NamedTuple):
    """One GPU of one holder or placement group, with what came of its time. Each list is in order, without overlap."""

    device: DeviceId | None
    """None if no worker ever showed which card it is."""
    holds: list[Hold]
    group: PlacedGroup | None
    """The group, if the seat is a group's and not a holder's."""
    reserved: list[Span]
    busy: list[Span]
    unknown: list[Span]

    @property
    def lulls(self) -> list[Span]:
        """The spans in which it is known not to have been busy."""
        return without(self.possible_lulls, self.unknown)

    @property
    def possible_lulls(self) -> list[Span]:
        """The spans in which it is not known to have been busy."""
        return without(self.reserved, self.busy)


def seats(accounts: Accounts) -> Iterator[Seat]:
    """Yields the seats of all placement groups, and then of all holders that a group's seat does not stand for."""
    of_owner: dict[tuple[str, DeviceId | None], list[Hold]] = defaultdict(list)
    of_group: dict[PlacedGroup, list[Hold]] = defaultdict(list)
    for hold in accounts.holds:
        if hold.work:
            of_owner[owner_of(hold), hold.device].append(hold)
        if hold.group:
            of_group[hold.group].append(hold)
    for group, holds in of_group.items():
        for seat in _of_group(accounts, group, holds):
            yield seat
            own = [hold for hold in seat.holds if hold.work]
            if own and of_owner.get((owner_of(own[0]), seat.device)) == own:
                del of_owner[owner_of(own[0]), seat.device]
    for (_, device), holds in of_owner.items():
        yield _seat(accounts, device, holds, None, merged(holds))


def _of_group(accounts: Accounts, group: PlacedGroup, holds: list[Hold]) -> Iterator[Seat]:
    """A seat for each card that a worker had in the group, and one more if the group must have other cards too."""
    whole = [Span(group.start, group.end)]
    without_card = [hold for hold in holds if hold.device is None]
    by_card: dict[DeviceId, list[Hold]] = defaultdict(list)
    for hold in holds:
        if hold.device:
            by_card[hold.device].append(hold)
    for device, there in by_card.items():
        yield _seat(accounts, device, there + without_card, group, merged([*whole, *there]))
    if len(by_card) < _fewest_cards(group):
        yield _seat(accounts, None, without_card, group, whole)


def _fewest_cards(group: PlacedGroup) -> int:
    """A lower bound on a group's cards. If even its smallest bundle is over a half, that shares its card with none."""
    if 0.5 < group.smallest < 1:
        return 1 + math.ceil(round(group.gpus - group.smallest, 4))
    return math.ceil(group.gpus)


def _seat(
    accounts: Accounts, device: DeviceId | None, holds: list[Hold], group: PlacedGroup | None, reserved: Iterable[Span]
) -> Seat:
    busy, unknown = [], []
    for hold in holds:
        for start, end, part, _ in accounts.stretches(hold):
            if part == "busy":
                busy.append(Span(start, end))
            elif part == "unknown":
                unknown.append(Span(start, end))
    busy = merged(busy)
    return Seat(device, holds, group, list(reserved), busy, without(merged(unknown), busy))
