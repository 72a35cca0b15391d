"""Sorts a job's holders into kinds, and the workers of each kind into roles. A role is what a share is advised for.

Holders (trials, actors and tasks) of one name that reserve as many GPUs are one kind. A role, such as a trial's learner
or its env runners, is tied to the bundles of the request that a new share would be written into.
"""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, TypeVar

from placement_checks.attribution import Attribution, memory
from placement_checks.attribution.holder_names import name_of_kind
from placement_checks.attribution.model import HolderAttempt, Work
from placement_checks.attribution.spans import peak, within
from placement_checks.checks.facts import by_device, collect, gpus_in
from placement_checks.evidence.books import Amounts, Claim
from placement_checks.evidence.model import Holder
from placement_checks.fitting.packing import WHOLE

EMPTY_BUNDLE = "empty bundle"
"""The role that stands for the GPU bundles of a trial in which no worker ever ran."""
_MOST_SAMPLED = 500
"""The most attempts of a kind that are looked at closely. Peaks of memory are taken from all."""
_Item = TypeVar("_Item")


class Measured(NamedTuple):
    """The workers of one role in one attempt."""

    attempt: HolderAttempt
    work: Work
    """That of the fullest worker."""
    peak: int
    """The bytes that it held on its fullest device; 0 without a figure."""
    gpus: int
    """How many cards one of them needs. It is 0 if none opened a context."""
    together: int = 1
    """How many of them ran at once."""


@dataclass(eq=False)
class Role:
    """The workers of one name in one kind. Shares are in Ray's units, of which a GPU has `WHOLE`."""

    name: str
    measured: list[Measured]
    units: int
    """What each reserved."""
    together: int = 1
    bundles: tuple[int, ...] = ()
    """The positions of the kind's bundles that are theirs alone. Without any, their share cannot be changed."""

    @cached_property
    def fullest(self) -> Measured | None:
        return max(self.measured, key=lambda workers: workers.peak, default=None)


Shares = Mapping[Role, int]
"""A set of requests for the whole job: the units of GPU that each worker of each role asks for."""


@dataclass(eq=False)
class Kind:
    """The trials, actors or tasks that one edit of the job would change together."""

    noun: str
    """`trial`, `actor` or `task`."""
    name: str
    attempts: list[HolderAttempt] = field(default_factory=list)
    roles: list[Role] = field(default_factory=list)
    bundles: tuple[Amounts, ...] = ()
    """What one holder asks for. It is empty for work inside a placement group of the user's."""
    beside: tuple[Amounts, ...] = ()
    """What its workers take outside those. If more holders at once left no room for that, they would hang."""
    knows_cpus: bool = True
    """False if only the GPUs of its request were seen."""
    unstarted: int = 0
    """How many more still waited for their turn at the end."""

    @property
    def holder(self) -> Holder:
        return self.attempts[0].holder

    @cached_property
    def started(self) -> int:
        return len({attempt.holder.id for attempt in self.attempts})

    @cached_property
    def start(self) -> float:
        return min([attempt.start for attempt in self.attempts])

    @cached_property
    def end(self) -> float:
        return max([attempt.end for attempt in self.attempts])

    @cached_property
    def at_once(self) -> int:
        """The most that ran together."""
        starts = sorted([attempt.start for attempt in self.attempts])
        ends, ended = sorted([attempt.end for attempt in self.attempts]), 0
        for start in starts:  # whoever begins after an end that nobody has followed yet adds nothing to the most
            ended += ends[ended] <= start
        return max(len(starts) - ended, 1)

    @cached_property
    def takes_turns(self) -> bool:
        """False for actors that are all there together. They stay for as long as the job needs them."""
        return self.noun != "actor" or self.started > self.at_once

    def request(self, shares: Shares) -> list[Amounts]:
        """Returns its bundles with these shares written into them."""
        bundles = list(self.bundles)
        for role in self.roles:
            for position in role.bundles if shares[role] != role.units else ():
                others = {name: amount for name, amount in bundles[position].items() if name != "GPU"}
                bundles[position] = others | {"GPU": shares[role] / WHOLE} if shares[role] else others
        return bundles[:1] + [bundle for bundle in bundles[1:] if bundle]  # Ray takes no other that is empty


def kinds_of(attribution: Attribution) -> list[Kind]:
    """Returns the kinds that ran, in order of appearance. Those without a GPU have no roles."""
    kinds: dict[tuple[str, str, float], Kind] = {}
    for attempt in attribution.attempts:
        key = _key(attempt.holder)
        if key not in kinds:
            kinds[key] = Kind(*key[:2])
        kinds[key].attempts.append(attempt)
    _name_the_unnamed(attribution, kinds)
    pending = Counter(_key(holder) for holder in attribution.evidence.holders if holder.status == "pending")
    for key, kind in kinds.items():
        kind.roles = _roles(attribution, kind)
        _read_request(attribution, kind)
        kind.unstarted = max(pending[key], _queued_at_end(attribution, kind))
        _tie_to_bundles(attribution, kind)
    return list(kinds.values())


def sample(items: Sequence[_Item]) -> Sequence[_Item]:
    """Returns some hundreds of the items in their order, or all if there are no more. They are the same each time."""
    if len(items) <= _MOST_SAMPLED:
        return items
    # Every nth trial of a grid would miss some of its values altogether.
    return [items[position] for position in sorted(random.Random(0).sample(range(len(items)), _MOST_SAMPLED))]


def units_of(gpus: float) -> int:
    """Converts an amount that Ray has reported, and so has already cut to its units."""
    return round(gpus * WHOLE)


def is_request_of(claim: Claim, kind: Kind) -> bool:
    """Whether a claim in Ray's books asks for what a holder of this kind does."""
    if kind.noun != "trial":
        is_alike = claim.kind == kind.noun and claim.role in ("", kind.name)
        return is_alike and units_of(gpus_in(claim.bundles)) == units_of(gpus_in(kind.bundles))
    asked = [bundle for bundle in kind.holder.bundles if bundle] if kind.knows_cpus else None
    if claim.is_group and asked and _in_units(claim.bundles) == _in_units(asked):
        return True
    return claim.is_group and _in_units(claim.bundles) == _in_units(kind.bundles)


def _in_units(bundles: Sequence[Amounts]) -> list[dict[str, int]]:
    return [{name: units_of(amount) for name, amount in bundle.items() if amount} for bundle in bundles]


def _key(holder: Holder) -> tuple[str, str, float]:
    return holder.kind, name_of_kind(holder), gpus_in(holder.bundles)


def _name_the_unnamed(attribution: Attribution, kinds: dict[tuple[str, str, float], Kind]) -> None:
    """From outside, a trial shows no name until it is up. It joins the kind that it is like, if there is just one."""
    for key in [key for key in kinds if key[:2] == ("trial", "trainable") and not attribution.shows("requests")]:
        alike = [kind for other, kind in kinds.items() if other != key and (other[0], other[2]) == (key[0], key[2])]
        if len(alike) == 1:
            alike[0].attempts += kinds.pop(key).attempts


def _roles(attribution: Attribution, kind: Kind) -> list[Role]:
    by_name: dict[str, list[Measured]] = defaultdict(list)
    for attempt in kind.attempts:
        pieces, work = attempt.pieces, attempt.work
        # A short cut for nearly every trial of a large sweep.
        if len(pieces) == len(work) == 1 and pieces[0].work is work[0] and work[0].assignment.reserved <= 1:
            by_name[work[0].assignment.role].append(
                Measured(attempt, work[0], memory.highest(attribution, pieces) or 0, 1)
            )
        else:
            for name, measured in _measure(attribution, attempt):
                by_name[name].append(measured)
    roles = []
    for name, all_measured in by_name.items():
        reserved = max(workers.work.assignment.reserved for workers in sample(all_measured))
        roles.append(Role(name, all_measured, units_of(reserved), max(workers.together for workers in all_measured)))
    return roles


def _measure(attribution: Attribution, attempt: HolderAttempt) -> Iterator[tuple[str, Measured]]:
    """Yields each role that reserved a GPU or had a context in the attempt, with what its workers took."""
    # A subprocess lives on its worker's share.
    pieces_of = collect((piece.work.assignment.worker, piece) for piece in attempt.pieces if piece.work)
    workers = {work.assignment.id: work for work in attempt.workers}
    for worker, own in pieces_of.items():
        works = (piece.work for piece in own if piece.work)
        workers.setdefault(worker, min(works, key=lambda work: work.assignment.kind == "subprocess"))
    by_role = defaultdict(list)
    for worker, work in workers.items():
        alone = replace(attempt, work=[], pieces=pieces_of.get(worker, []))
        devices, assigned = by_device(alone.pieces), work.assignment.assigned
        most = max((memory.of_attempt(attribution, alone, device) for device in devices), default=0)
        # Code that says "cuda:1" needs two cards, even if it leaves the first alone.
        last = max((assigned.index(device) + 1 for device in devices if device in assigned), default=0)
        gpus = min(max(last, len(devices)), max(math.ceil(work.assignment.reserved), 1))
        by_role[attribution.worker_of(work.assignment).role].append(Measured(attempt, work, most, gpus))
    for role, alike in by_role.items():
        together = peak((*within(worker.work.start, worker.work.end, worker.work), 1) for worker in alike)
        fullest = max(alike, key=lambda worker: worker.peak)
        yield role, fullest._replace(gpus=max(worker.gpus for worker in alike), together=max(together, 1))


def _read_request(attribution: Attribution, kind: Kind) -> None:
    """Fills in the kind's bundles. A look from outside sees only a holder's GPUs, but Ray's books may have the rest."""
    holders = (attempt.holder for attempt in sample(kind.attempts))
    kind.bundles = max(
        (holder.bundles for holder in holders), key=lambda bundles: sum(b.get("CPU", 0) for b in bundles)
    )
    is_seen_whole = attribution.shows("requests") or any(bundle.keys() - {"GPU"} for bundle in kind.bundles)
    if is_seen_whole and (kind.noun == "trial" or any("CPU" in bundle for bundle in kind.bundles)):
        return
    reserved = sum(role.units * role.together for role in kind.roles)
    claims = (claim for books in attribution.evidence.books for claim in books.claims if claim.kind == kind.noun)
    requests = [
        claim.bundles
        for claim in claims
        if units_of(gpus_in(claim.bundles)) == reserved and (claim.is_group or claim.role == kind.name)
    ]
    if requests and all(request == requests[0] for request in requests):
        kind.bundles = requests[0]
    elif not is_seen_whole:
        kind.knows_cpus = False
    elif reserved and kind.at_once <= _cpus(attribution):
        # The probe sees only the options that are written. Work with a GPU takes one CPU unless it says otherwise.
        kind.bundles = tuple({"CPU": 1.0} | bundle for bundle in kind.bundles)


def _cpus(attribution: Attribution) -> float:
    return max(
        (sum(node.total.get("CPU", 0) for node in books.nodes) for books in attribution.evidence.books), default=0
    )


def _queued_at_end(attribution: Attribution, kind: Kind) -> int:
    """How many requests like the kind's stood in Ray's queue, if the job was still running."""
    evidence = attribution.evidence
    if not evidence.books or all(attempt.attempt.ending != "unfinished" for attempt in kind.attempts[-kind.at_once :]):
        return 0
    books = evidence.books[-1]
    waiting = (claim for claim in books.claims if claim.state == "queued" and books.job in (None, claim.job))
    return sum(claim.count for claim in waiting if not claim.group and is_request_of(claim, kind))


def _helpers_outside(attribution: Attribution, kind: Kind) -> int:
    """How many workers without a GPU a holder needs at once outside its own request, such as Ray Data's tasks.

    Each is taken to need a CPU. Its tasks can take turns, so they count as one.
    """
    most = 0
    for attempt in sample(kind.attempts):
        root = attribution.assignments.get(attempt.attempt.root)
        helpers = [
            work
            for work in (attempt.work if root else ())
            if work.assignment is not root and not work.assignment.reserved and not work.assignment.group
        ]
        actors = peak((work.start, work.end, 1) for work in helpers if work.assignment.kind == "actor")
        most = max(most, actors + any(work.assignment.kind == "task" for work in helpers))
    return most


def _tie_to_bundles(attribution: Attribution, kind: Kind) -> None:
    """Gives each role the bundles that hold just its workers' shares, and notes the workers outside the request."""
    root = attribution.assignments.get(kind.attempts[0].attempt.root)
    group = root.group if root else None
    if kind.noun != "trial" and group:
        kind.bundles = ()  # its placement group holds the resources
        return
    free = {position: units_of(bundle["GPU"]) for position, bundle in enumerate(kind.bundles) if bundle.get("GPU")}
    outside: list[Amounts] = []
    is_whole = True
    # The holder's own worker comes first, as its bundle does.
    for role in sorted(kind.roles, key=lambda role: role.name != (root.role if root else "")):
        if not role.units:
            continue
        workers = [attribution.worker_of(measured.work.assignment) for measured in sample(role.measured)]
        if any(worker.group != attribution.assignments.get(worker.root or "", worker).group for worker in workers):
            outside += [{"GPU": role.units / WHOLE}] * role.together
            continue
        # Ray cuts a share such as 2/3 down to its units, where rounding goes up.
        matching = [position for position, units in free.items() if abs(units - role.units) <= 1][: role.together]
        if len(matching) == role.together and all(units_of(worker.reserved) == role.units for worker in workers):
            role.bundles = tuple(matching)
            free = {position: units for position, units in free.items() if position not in matching}
        else:
            is_whole = False
    kind.beside = (*outside, *[{"CPU": 1.0}] * _helpers_outside(attribution, kind))
    if is_whole and kind.noun == "trial" and len(set(free.values())) == 1 and attribution.shows("whole_run"):
        kind.roles.append(Role(EMPTY_BUNDLE, [], max(free.values()), len(free), tuple(free)))
