"""Compares the account of GPU time between the runs on two sides of a `diff`.

What is compared is the mean for one holder of each kind, so that the number of trials is no change.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from placement_checks.accounting.model import PARTS, GpuTime, Times, total
from placement_checks.checks.facts import collect
from placement_checks.units import format_duration

_START_UP = ("empty", "starting")
"""These parts are mostly the start of Python processes, which a loaded machine or a cold cache can double."""
_START_UP_FACTOR = 3


class KindTime(NamedTuple):
    """The GPU time of all the owners of one kind in a run."""

    owners: int
    times: Times
    share: float
    """The most that one of them held of a card."""


@dataclass(frozen=True)
class TimeTolerance:
    """How much a part of the time may differ. It has changed only if it differs by more than both of these."""

    fraction: float = 0.25
    seconds: float = 4
    """Seconds of holding a card, whatever the share of it."""

    def allows(self, part: str, old: float, new: float, share: float) -> bool:
        most = max(self.seconds * share, self.fraction * min(old, new))
        return abs(new - old) <= most * (_START_UP_FACTOR if part in _START_UP else 1)


def by_kind(entries: Iterable[GpuTime]) -> dict[str, KindTime]:
    alike = collect((entry.alike, entry) for entry in entries)
    return {
        kind: KindTime(len(own), total(entry.times for entry in own), max(entry.share for entry in own))
        for kind, own in alike.items()
    }


def differences(
    old: Sequence[Mapping[str, KindTime]], new: Sequence[Mapping[str, KindTime]], tolerance: TimeTolerance
) -> Iterator[tuple[str, str, str]]:
    """Yields each kind on both sides whose account has changed, with its old and its new account in words."""
    for kind in dict.fromkeys(kind for run in old for kind in run):
        sides = [[run[kind] for run in side if kind in run] for side in (old, new)]
        if all(sides):
            before, after = map(_mean, sides)
            share = min(max(own.share for side in sides for own in side), 1)
            changed = [part for part in PARTS if not tolerance.allows(part, before[part], after[part], share)]
            if changed:
                yield kind, _in_words(before, changed), _in_words(after, changed)


def _mean(runs: Sequence[KindTime]) -> dict[str, float]:
    owners, times = sum(run.owners for run in runs), total(run.times for run in runs)
    return {part: seconds / owners for part, seconds in zip(PARTS, times, strict=False)}


def _in_words(mean: Mapping[str, float], changed: Iterable[str]) -> str:
    """As in `30 s idle of 38 s each`."""
    parts = ", ".join(f"{format_duration(mean[part])} {part}" for part in changed)
    return f"{parts} of {format_duration(sum(mean.values()))} each"
