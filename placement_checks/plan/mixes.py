"""Finds the largest mix of holders that packs at once."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from placement_checks.plan.packing import Budget, Bundle, Rooms, capacity_of, fits, fits_greedily, total_of

Holder = tuple[Bundle, ...]


@dataclass(frozen=True)
class Peak:
    """A mix of holders that fits together; `proven` if no larger one does."""

    mix: Mapping[Holder, int]
    proven: bool

    @property
    def size(self) -> int:
        return sum(self.mix.values())


def bundles_of(mix: Mapping[Holder, int]) -> Counter[Bundle]:
    bundles: Counter[Bundle] = Counter()
    for holder, count in mix.items():
        for bundle in holder:
            bundles[bundle] += count
    return bundles


def most_at_once(waiting: Mapping[Holder, int], rooms: Rooms, limit: int, budget: Budget) -> Peak:
    """The largest mix of at most `limit` holders that fits, or the largest found within the budget."""
    capacity = capacity_of(rooms)
    needs = {holder: total_of(Counter(holder).items(), len(capacity)) for holder in waiting}

    def bulk(holder: Holder) -> tuple[float, Sequence[Bundle]]:
        return sum(need / have for need, have in zip(needs[holder], capacity, strict=True) if have), sorted(holder)

    smallest_first = {holder: waiting[holder] for holder in sorted(waiting, key=bulk)}
    mix = _admit_in_turn(smallest_first, rooms, limit, Budget(budget.steps))
    while (size := sum(mix.values())) < min(limit, sum(waiting.values())):
        search = _MixSearch(smallest_first, needs, rooms, budget)
        larger = search.find(size + 1)
        if larger is None:
            return Peak(mix, proven=search.complete)
        mix = larger
    return Peak(mix, proven=True)


def _admit_in_turn(waiting: Mapping[Holder, int], rooms: Rooms, limit: int, budget: Budget) -> dict[Holder, int]:
    """A good mix, found cheaply: as many of the first kind as fit, then of the second, and so on."""
    everyone = list(waiting.items())

    def first(size: int) -> dict[Holder, int]:
        mix = {}
        for holder, count in everyone:
            mix[holder] = min(count, size)
            size -= mix[holder]
        return mix

    admitted = 0
    while True:
        low, high = admitted, min(limit, sum(count for _, count in everyone))
        # After the first round the very next holder seldom fits, so that is tried before bisecting.
        size = low + 1 if admitted else high
        while low < high:
            if fits_greedily(bundles_of(first(size)), rooms):
                low = size
            else:
                high = size - 1
            size = (low + high + 1) // 2
        admitted, mix = low, first(low)
        blocked = next((index for index, (holder, count) in enumerate(everyone) if mix[holder] < count), None)
        if blocked is None or admitted == limit or not budget.spend(len(everyone) * len(rooms)):
            return mix
        holder, _ = everyone[blocked]
        everyone[blocked] = (holder, mix[holder])


class _MixSearch:
    """Looks through the mixes of one size for one that fits. `complete` is False if any was left undecided."""

    def __init__(
        self, waiting: Mapping[Holder, int], needs: Mapping[Holder, Sequence[int]], rooms: Rooms, budget: Budget
    ) -> None:
        self._waiting, self._needs, self._rooms, self._budget = waiting, needs, rooms, budget
        self._capacity = capacity_of(rooms)
        self.complete = True

    def find(self, size: int) -> dict[Holder, int] | None:
        stack = [iter([(dict[Holder, int](), list(self._waiting))])]
        while stack:
            step = next(stack[-1], None)
            if step is None:
                stack.pop()
                continue
            mix, undecided = step
            missing = size - sum(mix.values())
            if not self._budget.spend(len(self._waiting)):
                self.complete = False
                return None
            if not self._totals_allow(mix, undecided, missing):
                continue
            if missing:
                stack.append(self._choices(mix, undecided, missing))
            elif (verdict := fits(bundles_of(mix), self._rooms, self._budget)) is None:
                self.complete = False
            elif verdict:
                return mix
        return None

    def _choices(
        self, mix: Mapping[Holder, int], undecided: Sequence[Holder], missing: int
    ) -> Iterator[tuple[dict[Holder, int], list[Holder]]]:
        holder, *rest = undecided
        # While one of these waits, it could take the place of any holder that needs at least as much.
        unlike = [other for other in rest if not _needs_no_more(holder, other)]
        elsewhere = sum(self._waiting[other] for other in unlike)
        for count in range(min(missing, self._waiting[holder]), -1, -1):
            if count == self._waiting[holder]:
                yield {**mix, holder: count}, rest
            elif count + elsewhere >= missing:
                yield {**mix, holder: count}, unlike
            else:
                return

    def _totals_allow(self, mix: Mapping[Holder, int], undecided: Sequence[Holder], missing: int) -> bool:
        """Whether each resource, taken alone, suffices for the mix and the `missing` holders that need least of it."""
        for index, free in enumerate(self._capacity):
            free -= sum(self._needs[holder][index] * count for holder, count in mix.items())
            left = missing
            for need, count in sorted((self._needs[holder][index], self._waiting[holder]) for holder in undecided):
                free -= need * min(left, count)
                left -= min(left, count)
            if left or free < 0:
                return False
        return True


def _needs_no_more(holder: Holder, other: Holder) -> bool:
    return len(holder) <= len(other) and all(
        mine.gpu <= theirs.gpu and all(a <= b for a, b in zip(mine.others, theirs.others, strict=True))
        for mine, theirs in zip(sorted(holder, reverse=True), sorted(other, reverse=True), strict=False)
    )
