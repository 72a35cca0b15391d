"""Works out who had reserved which card and when, as `Hold`s. It is the first step of the account.

A worker holds its cards from its start until Ray counts them as free. A placement group holds its GPUs for longer than
its workers do, and whatever they leave of it is a hold of its own. So each reserved moment is in just one hold.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from placement_checks.accounting.model import Hold
from placement_checks.attribution import Attribution
from placement_checks.attribution.model import WHOLE, Work
from placement_checks.attribution.spans import edges
from placement_checks.evidence.model import Assignment, DeviceId, Holder
from placement_checks.evidence.usage import PlacedGroup


def holds_of(attribution: Attribution) -> list[Hold]:
    """Returns the holds of all workers, and then those for what they leave of their groups."""
    groups = {group.id: group for group in attribution.evidence.placed_groups}
    holds: list[Hold] = []
    in_group: dict[str | None, list[Hold]] = {}
    trial_in: dict[str | None, Holder] = {}
    for parts in attribution.work_of.values():
        assignment, holder = parts[0].assignment, parts[0].holder
        if holder and holder.kind == "trial":
            trial_in.setdefault(assignment.group, holder)
        if assignment.reserved > 0 and assignment.kind != "subprocess":
            own = _of_worker(attribution, assignment, parts, groups.get(assignment.group or ""))
            holds += own
            in_group.setdefault(assignment.group, []).extend(own)
    users_own = {group.id for group in attribution.evidence.groups}
    for group in groups.values():
        trial = None if group.id in users_own else trial_in.get(group.id)
        workers = in_group.get(group.id, [])
        if len(workers) == 1 and workers[0].share == group.gpus:  # a short cut for nearly every trial of a large sweep
            start, end = workers[0].start, workers[0].end
            if group.start < start:
                holds.append(Hold(group.start, min(start, group.end), group.gpus, None, trial, None, group))
            if end < group.end:
                holds.append(Hold(max(end, group.start), group.end, group.gpus, None, trial, None, group))
        else:
            rests = list(_rests_of_bundles(group, workers, trial))
            holds += [*rests, *_empty(group, workers + rests, trial)]
    return holds


def _of_worker(
    attribution: Attribution, assignment: Assignment, parts: list[Work], group: PlacedGroup | None
) -> list[Hold]:
    """A worker's holds. One that serves several trials in turn is each one's until the next begins."""
    before, after = assignment.margins
    start, last = assignment.start - before, attribution.held_until(assignment) + after
    cards, share = assignment.assigned, min(assignment.reserved, 1)
    if len(parts) == len(cards) == 1 and share == assignment.reserved and start < last:  # the usual case, in short
        return [Hold(start, last, share, cards[0], parts[0].holder, parts[0], group)]
    unnamed = round(assignment.reserved - share * len(cards), 4)
    holds = []
    for position, work in enumerate(parts, start=1):
        end = min(parts[position].start, last) if position < len(parts) else last
        if start < end:
            if unnamed < 0:  # its ids name more cards than it has reserved, so any of them may be the one
                holds.append(Hold(start, end, assignment.reserved, None, work.holder, work, group))
            else:
                holds += [Hold(start, end, share, card, work.holder, work, group) for card in cards]
            if unnamed > 0:
                holds.append(Hold(start, end, unnamed, None, work.holder, work, group))
            start = end
    return holds


def _rests_of_bundles(group: PlacedGroup, workers: Sequence[Hold], trial: Holder | None) -> Iterator[Hold]:
    """The holds for what workers with small shares leave of the bundles that they are in.

    RL stacks put a worker with a third of a GPU into each whole bundle, and it then uses all of the card. Such a
    bundle is not empty. Ray seldom says which bundle a worker has, but a card with a worker has at least the smallest.
    """
    room = min(group.smallest, 1)
    by_card: dict[DeviceId, list[Hold]] = {}
    for hold in workers if any(hold.share < room for hold in workers) else ():
        if hold.device:
            by_card.setdefault(hold.device, []).append(hold)
    for card, there in by_card.items():
        present: dict[int, Hold] = {}
        since = group.start
        for begins, position in edges(there):
            at = there[position].start if begins else there[position].end
            start, end, beside = max(since, group.start), min(at, group.end), list(present.values())
            left = round(room - sum(hold.share for hold in beside), 4)
            if beside and start < end and left > len(beside) / WHOLE:  # Ray rounds each share down to its unit
                yield Hold(start, end, left, card, trial and (beside[-1].holder or trial), None, group, beside)
            if begins:
                present[position] = there[position]
            else:
                del present[position]
            since = at


def _empty(group: PlacedGroup, workers: Sequence[Hold], trial: Holder | None) -> Iterator[Hold]:
    """The holds for what its workers leave of a group. A trial's group counts for the last trial to begin in it."""
    # Ray's units are whole numbers, so that nothing is left over by rounding.
    changes: list[tuple[float, int, Holder | None]] = [(group.start, 0, None), (group.end, 0, None)]
    for hold in workers:
        units = round(hold.share * WHOLE)
        changes += (hold.start, units, hold.holder), (hold.end, -units, None)
    changes.sort(key=lambda change: change[0])
    left = round(group.gpus * WHOLE)
    for (at, units, arrival), (until, _, _) in pairwise(changes):
        left -= units
        if trial and arrival and arrival.kind == "trial":
            trial = arrival
        start, end = max(at, group.start), min(until, group.end)
        if start < end and left > 0:
            yield Hold(start, end, left / WHOLE, None, trial, None, group)
