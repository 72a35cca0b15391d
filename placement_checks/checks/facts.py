"""Small questions about a run that several checks and explanations ask."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar, cast

from placement_checks.attribution import Attribution
from placement_checks.attribution.model import Piece, Relation, Work
from placement_checks.evidence.model import DeviceId, Holder

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


def once_per_run(compute: Callable[[Attribution], _Value]) -> Callable[[Attribution], _Value]:
    """A decorator like `functools.cache`, except that it forgets a value together with its attribution.

    A live run is judged every second or so, and a plain cache would keep all that evidence alive.
    """

    def cached(attribution: Attribution) -> _Value:
        if compute not in attribution.cache:
            attribution.cache[compute] = compute(attribution)
        return cast(_Value, attribution.cache[compute])

    return cached


def collect(pairs: Iterable[tuple[_Key, _Value]]) -> dict[_Key, list[_Value]]:
    """Gathers the values under their keys, in order of first appearance. A missing key gives an empty list."""
    lists = defaultdict(list)
    for key, value in pairs:
        lists[key].append(value)
    return lists


@once_per_run
def workers_by_group(attribution: Attribution) -> dict[str | None, list[Work]]:
    """The work that reserved GPUs, by the id of its placement group."""
    return collect((work.assignment.group, work) for work in attribution.workers)


def gpus_in(bundles: Iterable[Mapping[str, float]]) -> float:
    return sum([bundle.get("GPU", 0) for bundle in bundles])


def size_of(attribution: Attribution, device: DeviceId) -> int:
    """The bytes of memory that a card has, or 0 if that is not known."""
    card = attribution.devices.get(device)
    return card.memory if card and card.memory else 0


def by_device(pieces: Iterable[Piece]) -> dict[DeviceId, list[Piece]]:
    """The pieces under the devices that they are on, in order of first appearance."""
    lists: dict[DeviceId, list[Piece]] = {}  # faster than `collect`, and this runs for every row of the table
    for piece in pieces:
        lists.setdefault(piece.context.device, []).append(piece)
    return lists


def pieces_on(device: DeviceId, pieces: Iterable[Piece]) -> list[Piece]:
    return [piece for piece in pieces if piece.context.device == device]


def is_misplaced(piece: Piece) -> bool:
    """Whether the piece is on a device to which its process had no right."""
    return piece.relation in (Relation.STRAY, Relation.UNRESERVED)


def is_driver_or_its_child(attribution: Attribution, work: Work | None) -> bool:
    """Whether the work is the driver, or a process that the driver started."""
    return work is not None and attribution.worker_of(work.assignment).kind == "driver"


def work_of_last_attempt(attribution: Attribution, holder: Holder) -> list[Work]:
    attempts = attribution.attempts_of[holder.id]
    return attempts[-1].work if attempts else []


def cards_of(work: Work) -> list[DeviceId]:
    """The cards that the work used or, if it never opened a context, those that it was assigned."""
    return list(by_device(work.pieces) or work.assignment.assigned)
