"""The records of the account of GPU time: a `Hold` on a card, its `Stretch`es, and the `Times` that they add up to."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Literal, NamedTuple

from placement_checks.attribution.model import Work
from placement_checks.evidence.model import DeviceId, Holder
from placement_checks.evidence.usage import PlacedGroup

Part = Literal["empty", "starting", "busy", "idle", "unknown"]
"""What came of some reserved time.

- empty: a placement group had the GPU, and no worker was in it.
- starting: a worker had it, and had not opened a context there yet.
- busy: the worker, or a process that works for it, ran kernels there.
- idle: it had opened a context, and ran none.
- unknown: the evidence cannot say which.
"""
PARTS: tuple[Part, ...] = ("empty", "starting", "busy", "idle", "unknown")

Stretch = tuple[float, float, Part, int]
"""A span of a hold that is all of one part, as (start, end, part, level). Only busy time has a level above 0.

It is a plain tuple, since a large sweep has millions.
"""


@dataclass(slots=True, eq=False)
class Hold:
    """A span in which one owner had a fixed share of one card or, without `work`, a group had more than its workers."""

    start: float
    end: float
    share: float
    """How many GPUs. It is at most 1, unless the `device` is not known."""
    device: DeviceId | None
    """None for an empty bundle, whose card Ray does not name, and for a worker whose ids name no card."""
    holder: Holder | None
    work: Work | None = None
    group: PlacedGroup | None = None
    """The placement group that it is in. The time is the group's own if there is neither a holder nor work."""
    beside: Sequence["Hold"] = ()
    """If it is what some workers leave of their bundle: their holds. Its time is then of the same part as theirs."""


class Times(NamedTuple):
    """Reserved GPU-seconds, weighted by share, in their five parts."""

    empty: float = 0
    starting: float = 0
    busy: float = 0
    idle: float = 0
    unknown: float = 0
    load: float = 0
    """The busy time again, weighted by its level too."""

    @property
    def reserved(self) -> float:
        return self.empty + self.starting + self.busy + self.idle + self.unknown

    @property
    def wasted(self) -> float:
        """The time that is known not to have been busy."""
        return self.empty + self.starting + self.idle

    @property
    def utilisation(self) -> float | None:
        """The mean level of the busy time, in percent."""
        return self.load / self.busy if self.busy else None


def total(times: Iterable[Times]) -> Times:
    listed = list(times)
    return Times(*(sum(map(itemgetter(position), listed)) for position in range(len(Times._fields))))


class GpuTime(NamedTuple):
    """The account of one holder or, for the time in which it had no worker, of one placement group."""

    holder: str
    """The holder's name, or the group's."""
    kind: str
    """`trial`, `actor`, `task`, `group`, or `driver` for one that was submitted with GPUs."""
    job: str | None
    times: Times
    alike: str
    """What it and its like are called together, as in `trials of train` or `actors Model`."""
    config: tuple[str, ...] = ()
    share: float = 1
    """How many GPUs it had in its first hold."""
