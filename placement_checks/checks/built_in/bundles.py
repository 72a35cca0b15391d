"""The check that workers are on the cards of their placement groups' bundles.

Ray does not say which cards a bundle has, so no worker can be held against its bundle directly. The check looks for
workers that contradict one another: those of one bundle on more cards than it has, or those of several bundles on a
card that cannot hold all these bundles.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from math import ceil
from typing import NamedTuple

from placement_checks.attribution import Attribution
from placement_checks.attribution.model import WHOLE, Work
from placement_checks.attribution.spans import Span, crowds
from placement_checks.checks import doubts, wording
from placement_checks.checks.catalogue import declare
from placement_checks.checks.explain import displacement
from placement_checks.checks.explain.causes import define
from placement_checks.checks.facts import collect, workers_by_group
from placement_checks.checks.findings import MOST_ROWS, Judgement, assigned_places, finding, findings, names_of, place
from placement_checks.checks.result import Finding, Place
from placement_checks.evidence.model import DeviceId, PlacementGroup

_IGNORED = define(
    "bundle_ignored",
    "The fault is Ray's, not your code's: it gave a worker a card of its placement group that is not its bundle's."
    " Releases up to 2.39 do so.",
    "Use Ray 2.40 or later. If this Ray is one of those, report it: `placement-checks repro` writes the report.",
    has_headline=False,
)


@dataclass(eq=False, slots=True)
class _ReservedBundle:
    """A bundle on one node, with the workers that held its GPUs."""

    group: str
    index: int
    gpus: float | None
    """None if only its workers' reservations are known."""
    workers: list[Work] = field(default_factory=list)

    @property
    def share(self) -> int:
        """The least share that the bundle has of each of its cards."""
        return round(min(self.gpus, 1) * WHOLE) if self.gpus else max(work.share for work in self.workers)


class _BundleClaim(NamedTuple):
    """What a bundle, or a worker outside any placement group, takes of one card. Its weight is in Ray's units."""

    start: float
    end: float
    owner: Hashable
    weight: int
    workers: Sequence[Work]


class _Contradiction(NamedTuple):
    """Claims that cannot all be right."""

    device: DeviceId | None
    """The card that is too full; None for a bundle that is on too many cards."""
    claims: Sequence[_BundleClaim]
    span: Span | None = None
    """When the claims met. None within one group, where time does not matter."""


@declare(
    by_default=True,
    judges_gpus=False,
    sketch="bundle_card",
    title="Workers get other GPUs than those of their placement group's bundles",
    promise="Workers of a placement group are on the cards of their bundles.",
    fails="workers' devices contradict their bundles",
    detail="Bundles that add up to more than one GPU cannot share a card, nor can a bundle and other work that would"
    " not fit beside it, and a bundle has no more cards than its GPUs. Within a group that holds even for workers that"
    " run one after another. It judges Ray's assignments alone, for Tune's groups too. Work that names no bundle index"
    " is judged only where Ray says which bundle it chose, which it does from 2.40.",
    no_subject="No worker had a GPU of a known bundle, other than trials that each filled their own.",
    causes=(_IGNORED, "mask_in_runtime_env", "nodes_share_card"),
    needs=("requests", "whole_run"),
    harm="crowded_card",
)
def bundles_honoured(attribution: Attribution) -> Judgement:
    groups = {group.id: group for group in attribution.evidence.groups}
    bundles = _bundles(attribution, groups)
    by_group = collect((bundle.group, bundle) for bundle in bundles)
    is_named = "bundles_honoured" in attribution.evidence.scenario.expect
    subjects = {
        bundle
        for bundle in bundles
        if is_named or bundle.group in groups or len(by_group[bundle.group]) > 1 or not _is_filled_by_one(bundle)
    }
    if not subjects:
        return Judgement(doubts=doubts.of_missing_work(attribution)) if groups else Judgement()
    contradictions = [within for own in by_group.values() if own[0] in subjects for within in _within_group(own)]
    contradictions += _new_contradictions(_across_groups(attribution, bundles), contradictions, subjects)
    workers = [work for bundle in bundles if bundle in subjects for work in bundle.workers]
    return Judgement(
        failures=findings(contradictions, lambda contradiction: _described(attribution, contradiction, groups)),
        doubts=doubts.unresolved_among(attribution, workers) + doubts.of_missing_work(attribution),
        proven=f"The workers of {wording.counted(len(subjects), 'bundle')} were on cards that fit their bundles.",
    )


def _is_filled_by_one(bundle: _ReservedBundle) -> bool:
    """Whether one worker had all of it, which with `reuse_actors` may have served several trials.

    If that is a trial's only bundle, it is the trial's own reservation over again, which `within_capacity` judges.
    """
    return len({work.assignment.id for work in bundle.workers}) == 1 and bundle.share <= bundle.workers[0].share


def _bundles(attribution: Attribution, groups: dict[str, PlacementGroup]) -> list[_ReservedBundle]:
    """Every bundle that had a worker. One whose node dies is placed anew, and then counts as another."""
    bundles: dict[tuple[str, int, str | None], _ReservedBundle] = {}
    for work in attribution.workers:
        group, index = work.assignment.group, work.assignment.bundle
        if not group or index is None:
            continue
        key = group, index, work.assignment.node
        if key not in bundles:
            listed = groups[group].bundles[index : index + 1] if group in groups else ()
            bundles[key] = _ReservedBundle(
                group, index, listed[0].get("GPU") if listed else work.assignment.bundle_gpus
            )
        bundles[key].workers.append(work)
    return list(bundles.values())


def _claims(bundle: _ReservedBundle) -> dict[DeviceId, _BundleClaim]:
    """The bundle's claim on each of its cards, which it keeps from its first worker there to its last.

    Ray rounds every share to its unit, so each claim is allowed one.
    """
    on_device = collect((device, work) for work in bundle.workers for device in work.assignment.assigned)
    return {
        device: _BundleClaim(
            min(work.start for work in own), max(work.end for work in own), bundle, bundle.share - 1, own
        )
        for device, own in on_device.items()
    }


def _within_group(bundles: Sequence[_ReservedBundle]) -> Iterator[_Contradiction]:
    """The contradictions among one group's bundles. Time does not matter, since they are reserved together."""
    on_device = defaultdict(list)
    for bundle in bundles:
        claims = _claims(bundle)
        if bundle.gpus and len(claims) > ceil(bundle.gpus):
            yield _Contradiction(None, list(claims.values()))
        for device, claim in claims.items():
            on_device[device, bundle.workers[0].assignment.node].append(claim)
    for (device, _), sharing in on_device.items():
        if sum(claim.weight for claim in sharing) > WHOLE:
            yield _Contradiction(device, sharing)


def _across_groups(attribution: Attribution, bundles: Iterable[_ReservedBundle]) -> Iterator[_Contradiction]:
    """The spans in which a card had more bundles, and workers outside any group, than fit on it."""
    on_device = collect(pair for bundle in bundles for pair in _claims(bundle).items())
    for work in workers_by_group(attribution)[None]:
        for device in work.assignment.assigned:
            on_device[device].append(_BundleClaim(work.start, work.end, work.assignment.id, work.share - 1, [work]))
    for device, claims in on_device.items():
        yield from (_Contradiction(device, crowd, span) for span, crowd in crowds(claims, WHOLE))


def _new_contradictions(
    candidates: Iterable[_Contradiction], known: Iterable[_Contradiction], subjects: set[_ReservedBundle]
) -> list[_Contradiction]:
    """Those of the candidates that involve one of the subjects, and do not only repeat the known contradictions."""
    told = {(contradiction.device, claim.owner) for contradiction in known for claim in contradiction.claims}
    return [
        candidate
        for candidate in candidates
        if any(claim.owner in subjects for claim in candidate.claims)
        and not all((candidate.device, claim.owner) in told for claim in candidate.claims)
    ]


def _described(attribution: Attribution, contradiction: _Contradiction, groups: dict[str, PlacementGroup]) -> Finding:
    def claimant(claim: _BundleClaim) -> str:
        who, bundle = wording.who(attribution, claim.workers[0]), claim.owner
        if not isinstance(bundle, _ReservedBundle):
            return f"{who} outside any placement group"
        return f"{who} in {name_of(bundle)}"

    def name_of(bundle: _ReservedBundle) -> str:
        group = wording.group(groups[bundle.group]) if bundle.group in groups else "its trial"
        return f"bundle {bundle.index} of {group} ({wording.gpus(bundle.gpus or bundle.share / WHOLE)})"

    workers = list(dict.fromkeys(claim.workers[0] for claim in contradiction.claims[:MOST_ROWS]))
    if contradiction.device is None:
        [bundle] = {claim.owner for claim in contradiction.claims if isinstance(claim.owner, _ReservedBundle)}
        where = wording.devices(attribution, (device for work in workers for device in work.assignment.assigned))
        message = f"The workers of {name_of(bundle)} were assigned {where}, which is more cards than it has."
        is_in_rays_slots = len({slot for work in workers for slot in work.assignment.slots}) > ceil(bundle.gpus or 1)
    else:
        message = (
            f"{wording.some(map(claimant, contradiction.claims[:MOST_ROWS]), most=2)} were assigned"
            f" {wording.device(attribution, contradiction.device)}, but their reservations do not fit on one card."
        )
        slots = [{(work.assignment.node, slot) for slot in work.assignment.slots} for work in workers]
        is_in_rays_slots = bool(set.intersection(*slots))
    # If Ray's own slots are in order, a mask or a second node has mapped them onto the wrong cards.
    cause = {_IGNORED} if is_in_rays_slots else displacement.of_overbooking(workers) - {"double_booked"}
    if contradiction.device and contradiction.span:
        places: Iterable[Place] = [place(attribution, contradiction.device, contradiction.span, collision=True)]
    else:
        places = assigned_places(attribution, workers)
    everyone = frozenset(names_of(attribution, work) for claim in contradiction.claims for work in claim.workers)
    return replace(finding(attribution, message, cause, workers, places=places), parties=everyone)
