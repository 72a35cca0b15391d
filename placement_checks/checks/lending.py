"""Works out which use of a card a declaration such as `borrows: {Rollout: Rank}` allows.

A *lender* is a worker that reserves a card, and a *borrower* is work that is declared to use the cards of such workers.
A lender's *tenure* is the time for which a card is its to lend. Each context of a borrower is held against the tenures
on its card, and comes out as lent, not lent, or undecided.

`built_in/borrowing.py` judges the declaration by that. The checks of use and of sharing leave out what is lent, and
`explain/displacement.py` asks which declaration would allow a worker's use.
"""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from placement_checks.attribution import Attribution
from placement_checks.attribution.model import WHOLE, Piece, Relation, Work
from placement_checks.attribution.spans import Span, Timeline, merged
from placement_checks.attribution.tolerances import CLOCK_ERROR, ORPHAN_DELAY, RELEASE_GRACE, UNSEEN_SPAN
from placement_checks.checks.facts import collect, gpus_in, is_misplaced, once_per_run, workers_by_group
from placement_checks.evidence.model import DeviceId

CHECK = "borrows"
Declaration = dict[str, list[str]]
"""The names of the lenders, by the name of their borrower."""


class Tenure(NamedTuple):
    """The time for which one card is one worker's to lend."""

    start: float
    held_until: float
    """When Ray counted its reservation as over."""
    end: float
    """By when a borrower must have been told to end. No job ends all its workers at one instant."""
    work: Work


class Borrower(NamedTuple):
    """One bearer of a declared name, with all its processes."""

    name: str
    id: str


class Stay(NamedTuple):
    """One context of one work, from its first moment in that work until the work was told to end.

    What is left of the context after that is for `released` to judge, but its pieces are here too.
    """

    start: float
    end: float
    device: DeviceId
    work: Work
    pieces: list[Piece]


class Loan(NamedTuple):
    """A stay of a declared borrower, with the tenures of its lenders that it met."""

    borrower: Borrower
    stay: Stay
    tenures: list[Tenure]


class Loans:
    """The stays of all declared borrowers, sorted by what the declaration makes of them. Get it from `loans`."""

    def __init__(self, attribution: Attribution) -> None:
        self.allowed: list[Loan] = []
        """The stays on a lender's card, and those on the borrower's own, which may have met no tenure."""
        self.refused: list[Loan] = []
        self.undecided: list[Loan] = []
        """The stays for which no lender is known, although one may yet come or may have gone unseen."""
        declaration = declared(attribution)
        for work in _work_on_cards(attribution) if declaration else ():
            borrower = borrower_of(attribution, work, declaration)
            if borrower:
                for stay in stays_of(attribution, work):
                    self._add(attribution, borrower, stay, declaration[borrower.name])
        self.excused = {piece for loan in self.allowed + self.undecided for piece in loan.stay.pieces}
        """The pieces that no check may blame for the card that they are on."""

    def _add(self, attribution: Attribution, borrower: Borrower, stay: Stay, lenders: list[str]) -> None:
        loan = Loan(borrower, stay, _tenures_of(attribution, lenders, stay))
        if not any(map(is_misplaced, stay.pieces)) or _is_covered(stay, loan.tenures):
            self.allowed.append(loan)
        elif _may_have_unknown_lender(attribution, stay, lenders):
            self.undecided.append(loan)
        else:
            self.refused.append(loan)


loans = once_per_run(Loans)


def read(argument: object) -> Declaration | None:
    """The declaration in an argument of `borrows`. None if it is malformed, as in evidence that was edited."""
    if not isinstance(argument, Mapping) or not argument:
        return None
    declaration = {name: [lenders] if isinstance(lenders, str) else lenders for name, lenders in argument.items()}
    for name, lenders in declaration.items():
        if not (isinstance(lenders, list | tuple) and lenders and name not in lenders):
            return None
        if not all(isinstance(text, str) for text in (name, *lenders)):
            return None
    return {name: list(lenders) for name, lenders in declaration.items()}


def declared(attribution: Attribution) -> Declaration:
    """What the run's `expect` declares, which is usually nothing."""
    return read(attribution.evidence.scenario.expect.get(CHECK)) or {}


def borrower_of(attribution: Attribution, work: Work, names: Collection[str]) -> Borrower | None:
    """Who the work is under the nearest of these names that covers it. A name covers what it does in a waiver."""
    own, worker = work.assignment, attribution.worker_of(work.assignment)
    if worker.role in names and (worker.kind != "driver" or own is worker):
        return Borrower(worker.role, worker.id)
    if own.role in names:
        return Borrower(own.role, own.id)
    return Borrower(work.holder.group, work.holder.id) if work.holder and work.holder.group in names else None


def lender_names(work: Work) -> set[str]:
    """The names by which a worker that reserves GPUs can be declared a lender."""
    return {work.assignment.role, *([work.holder.group] if work.holder else [])}


def name_of(attribution: Attribution, work: Work) -> str:
    """The name by which a remedy declares the work. An entry of `actors` has its name from its holder alone."""
    worker = attribution.worker_of(work.assignment)
    is_named_by_holder = work.holder is not None and work.holder.kind != "trial" and worker.root == worker.id
    return work.holder.group if work.holder and is_named_by_holder else worker.role


def stays_of(attribution: Attribution, work: Work) -> Iterator[Stay]:
    """Yields the work's stays. A context that was opened after the work had ended is none."""
    worker = attribution.worker_of(work.assignment)
    told_to_end = attribution.let_go(work)
    process = attribution.processes.get(worker.process)
    if worker.root == worker.id and process and process.exit_began is not None:  # it takes its subprocesses along
        told_to_end = min(told_to_end, process.exit_began)
    for pieces in collect((id(piece.context), piece) for piece in work.pieces).values():
        at_work = [piece for piece in pieces if piece.is_at_work and piece.relation is not Relation.DOUBTFUL]
        if at_work:
            start = at_work[0].start
            # A context that was seen only once gets the least possible length, so that sweeps see it.
            end = max(min(at_work[-1].end, told_to_end), math.nextafter(start, math.inf))
            yield Stay(start, end, pieces[0].context.device, work, pieces)


def is_lent(attribution: Attribution, work: Work, device: DeviceId, span: Span) -> bool:
    """Whether the work is a declared borrower, and a lender of its has the card at some time in the span."""
    declaration = declared(attribution)
    borrower = borrower_of(attribution, work, declaration) if declaration else None
    if borrower is None:
        return False
    return bool(_tenures_of(attribution, declaration[borrower.name], Stay(*span, device, work, [])))


def possible_lenders(attribution: Attribution, work: Work) -> list[str]:
    """The names which, as the work's lenders, would allow its use of cards that it was not assigned. May be empty."""
    own_name = name_of(attribution, work)
    chosen: list[str] = []
    for stay in stays_of(attribution, work):
        if not any(map(is_misplaced, stay.pieces)):
            continue
        by_name = collect((name_of(attribution, tenure.work), tenure) for tenure in _tenures_for(attribution, stay))
        fitting = [name for name, tenures in by_name.items() if name != own_name and _is_covered(stay, tenures)]
        if not fitting:
            return []
        if set(chosen).isdisjoint(fitting):
            chosen.append(fitting[0])
    return chosen


def tenures_on(attribution: Attribution, device: DeviceId, start: float, end: float) -> list[Tenure]:
    """The tenures of all workers on one card that touch a span, whether or not they are declared to lend."""
    timeline = _tenures(attribution).get(device)
    return timeline.touching(start, end) if timeline else []


def _work_on_cards(attribution: Attribution) -> Iterable[Work]:
    return dict.fromkeys(piece.work for piece in attribution.pieces if piece.work)


def _tenures_of(attribution: Attribution, lenders: Collection[str], stay: Stay) -> list[Tenure]:
    return [tenure for tenure in _tenures_for(attribution, stay) if not lender_names(tenure.work).isdisjoint(lenders)]


def _tenures_for(attribution: Attribution, stay: Stay) -> Iterator[Tenure]:
    """Yields the tenures that touch a stay, of the workers that could lend to it under any name."""
    worker = attribution.worker_of(stay.work.assignment)
    for tenure in tenures_on(attribution, stay.device, stay.start, stay.end):
        lender = tenure.work
        # Each job and each trial is a copy of the same classes, so a name alone does not tie a borrower to its lender.
        trials = {work.holder.id for work in (lender, stay.work) if work.holder and work.holder.kind == "trial"}
        if lender.assignment.id != worker.id and worker.job in (None, lender.assignment.job) and len(trials) < 2:
            yield tenure


def _is_covered(stay: Stay, tenures: list[Tenure]) -> bool:
    """Whether a stay began while a lender had the card, and lay within the tenures from then on."""
    if not any(tenure.start <= stay.start <= tenure.work.end + UNSEEN_SPAN for tenure in tenures):
        return False
    return any(span.start <= stay.start and stay.end <= span.end for span in merged(tenures))


@once_per_run
def _tenures(attribution: Attribution) -> dict[DeviceId, Timeline[Tenure]]:
    """The tenures of all workers, by card."""
    by_device = collect((device, work) for work in attribution.workers for device in work.assignment.assigned)
    return {device: Timeline(_tenures_of_card(attribution, workers)) for device, workers in by_device.items()}


def _tenures_of_card(attribution: Attribution, workers: list[Work]) -> Iterator[Tenure]:
    """Yields the tenure of each worker of one card.

    RL stacks start their engines before their trainers, and some replace the trainers on the way. A placement group
    keeps the card for its worker meanwhile. Such a tenure goes back to the last of its kind, or to the group's start,
    but not into a time in which another worker had reserved all of the card and used it.
    """
    workers = sorted(workers, key=lambda work: work.start)
    arrivals = [work.start for work in workers]
    last_of_kind: dict[tuple[str, str], float] = {}
    last_whole = -math.inf
    for work in workers:
        group, start, held_until = work.assignment.group, work.start, attribution.let_go(work)
        if group:
            kind = group, name_of(attribution, work)
            start = min(start, max(last_of_kind.get(kind, _placed_by(attribution)[group]), last_whole))
            last_of_kind[kind] = held_until
        if work.share == WHOLE and work.pieces:
            last_whole = held_until
        following = bisect_left(arrivals, held_until)
        handed_on = arrivals[following] + ORPHAN_DELAY if following < len(arrivals) else math.inf
        yield Tenure(start - CLOCK_ERROR, held_until, min(held_until + RELEASE_GRACE, handed_on), work)


@once_per_run
def _placed_by(attribution: Attribution) -> dict[str, float]:
    """For each placement group, when its first work began. Until then it may have waited, and held nothing."""
    first: dict[str, float] = defaultdict(lambda: math.inf)
    for assignment in attribution.assignments.values():
        if assignment.group:
            first[assignment.group] = min(assignment.start, first[assignment.group])
    return first


def _may_have_unknown_lender(attribution: Attribution, stay: Stay, lenders: Collection[str]) -> bool:
    """Whether a lender that the evidence lacks could cover the stay, so that a failure would rest on that lack."""
    for tenure in tenures_on(attribution, stay.device, stay.start, stay.end):
        owner = tenure.work
        shared_for = min(stay.end, tenure.held_until) - max(stay.start, owner.start)
        is_alone = owner.share == WHOLE and owner.assignment.group is None
        if is_alone and lender_names(owner).isdisjoint(lenders) and shared_for > ORPHAN_DELAY:
            return False  # other work had the card whole, which leaves no room for any lender
    if _may_lack_workers(attribution) or not _names_with_unknown_cards(attribution).isdisjoint(lenders):
        return True
    evidence = attribution.evidence
    if evidence.outcome.kind == "finished" or not attribution.shows("whole_run"):
        return False
    # The window of a live run forgets a group whose workers have ended, and a lender that has.
    return evidence.since > 0 or any(
        began <= stay.start and _may_hold(attribution, group, stay.device)
        for group, began in _placed_by(attribution).items()
    )


@once_per_run
def _may_lack_workers(attribution: Attribution) -> bool:
    return any(gap.kind in ("unrecorded", "unobserved") for gap in attribution.gaps)


@once_per_run
def _names_with_unknown_cards(attribution: Attribution) -> set[str]:
    unresolved = (work for work in attribution.workers if work.assignment.id in attribution.unresolved)
    return {name for work in unresolved for name in lender_names(work)}


def _may_hold(attribution: Attribution, group: str, device: DeviceId) -> bool:
    """Whether the card may be one of a placement group's. Ray shows which those are only as it assigns them."""
    known = {card for work in workers_by_group(attribution)[group] for card in work.assignment.assigned}
    bundles = next((listed.bundles for listed in attribution.evidence.groups if listed.id == group), None)
    if device in known or bundles is None:
        return True
    return len(known) < sum(math.ceil(gpus_in([bundle])) for bundle in bundles)
