"""The check that workers are on the cards of their placement groups' bundles.

Ray does not say which cards a bundle has, so workers can only contradict one another.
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
from placement_checks.checks.explain import causes, diagnosis
from placement_checks.checks.findings import MOST_ROWS, Judgement, assigned_places, finding, findings, names_of
from placement_checks.checks.result import Finding, Place
from placement_checks.evidence.model import DeviceId, PlacementGroup

_IGNORED = causes.define(
    "bundle_ignored",
    "The fault is Ray's, not your code's: it gave a worker a card of its placement group that is not its bundle's."
    " Releases up to 2.39 do so.",
    "Use Ray 2.40 or later. If this Ray is one of those, report it: `placement-checks repro` writes the report.",
    has_headline=False,
)


@dataclass(eq=False, slots=True)
class _ReservedBundle:
    group: str
    index: int
    gpus: float | None
    """None if only its workers' reservations are known."""
    workers: list[Work] = field(default_factory=list)

    @property
    def share(self) -> int:
        """What it has of each of its cards, at the least."""
        return round(min(self.gpus, 1) * WHOLE) if self.gpus else max(work.share for work in self.workers)


class _BundleClaim(NamedTuple):
    start: float
    end: float
    owner: Hashable
    weight: int
    workers: Sequence[Work]


class _Contradiction(NamedTuple):
    device: DeviceId | None
    """The card that is too full; None for a bundle on too many."""
    claims: Sequence[_BundleClaim]
    span: Span | None = None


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
)
def bundles_honoured(attribution: Attribution) -> Judgement:
    groups = {group.id: group for group in attribution.evidence.groups}
    bundles = _bundles(attribution, groups)
    by_group = defaultdict(list)
    for (group, _, _), bundle in bundles.items():
        by_group[group].append(bundle)
    # Where a trial fills its one bundle, that is its own reservation over again, which `within_capacity` judges.
    is_named = "bundles_honoured" in attribution.evidence.scenario.expect
    subjects = {
        bundle
        for group, own in by_group.items()
        for bundle in own
        if is_named
        or group in groups
        or len(own) > 1
        or (len(bundle.workers) > 1 and _has_several_workers(bundle))
        or bundle.share > bundle.workers[0].share
    }
    if not subjects:
        return Judgement(doubts=doubts.of_missing_work(attribution)) if groups else Judgement()
    found = [it for own in by_group.values() if own[0] in subjects for it in _within_group(own)]
    told = {(it.device, claim.owner) for it in found for claim in it.claims}
    found += (
        it
        for it in _across_groups(attribution, bundles.values())
        if any(claim.owner in subjects for claim in it.claims)
        and not all((it.device, claim.owner) in told for claim in it.claims)
    )
    workers = [work for bundle in bundles.values() if bundle in subjects for work in bundle.workers]
    return Judgement(
        failures=findings(found, lambda it: _described(attribution, it, groups)),
        doubts=doubts.unresolved_among(attribution, workers) + doubts.of_missing_work(attribution),
        proven=f"The workers of {wording.counted(len(subjects), 'bundle')} were on cards that fit their bundles.",
    )


def _has_several_workers(bundle: _ReservedBundle) -> bool:
    """With `reuse_actors`, one worker serves several trials."""
    return len({work.assignment.id for work in bundle.workers}) > 1


def _bundles(
    attribution: Attribution, groups: dict[str, PlacementGroup]
) -> dict[tuple[str, int, str | None], _ReservedBundle]:
    """By group, index and node, as a bundle whose node dies is placed anew."""
    bundles: dict[tuple[str, int, str | None], _ReservedBundle] = {}
    for work in attribution.workers:
        assignment = work.assignment
        if (group := assignment.group) and (index := assignment.bundle) is not None:
            if (bundle := bundles.get((group, index, assignment.node))) is None:
                listed = groups[group].bundles[index : index + 1] if group in groups else ()
                gpus = listed[0].get("GPU") if listed else assignment.bundle_gpus
                bundle = bundles[group, index, assignment.node] = _ReservedBundle(group, index, gpus)
            bundle.workers.append(work)
    return bundles


def _claims(bundle: _ReservedBundle) -> dict[DeviceId, _BundleClaim]:
    """A bundle keeps its cards between its workers. Ray rounds every share to its unit, so each is allowed one."""
    on_device = defaultdict(list)
    for work in bundle.workers:
        for device in work.assignment.assigned:
            on_device[device].append(work)
    return {
        device: _BundleClaim(min(it.start for it in own), max(it.end for it in own), bundle, bundle.share - 1, own)
        for device, own in on_device.items()
    }


def _within_group(bundles: Sequence[_ReservedBundle]) -> Iterator[_Contradiction]:
    """Whatever the time, since a group's bundles are reserved together."""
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
    on_device = defaultdict(list)
    for bundle in bundles:
        for device, claim in _claims(bundle).items():
            on_device[device].append(claim)
    for work in attribution.workers:
        for device in () if work.assignment.group else work.assignment.assigned:
            on_device[device].append(_BundleClaim(work.start, work.end, work.assignment.id, work.share - 1, [work]))
    for device, claims in on_device.items():
        yield from (_Contradiction(device, crowd, span) for span, crowd in crowds(claims, WHOLE))


def _described(attribution: Attribution, found: _Contradiction, groups: dict[str, PlacementGroup]) -> Finding:
    def named(claim: _BundleClaim) -> str:
        who, bundle = wording.who(attribution, claim.workers[0]), claim.owner
        if not isinstance(bundle, _ReservedBundle):
            return f"{who} outside any placement group"
        return f"{who} in {described(bundle)}"

    def described(bundle: _ReservedBundle) -> str:
        group = wording.group(groups[bundle.group]) if bundle.group in groups else "its trial"
        return f"bundle {bundle.index} of {group} ({wording.gpus(bundle.gpus or bundle.share / WHOLE)})"

    workers = list(dict.fromkeys(claim.workers[0] for claim in found.claims[:MOST_ROWS]))
    if found.device is None:
        [bundle] = {claim.owner for claim in found.claims if isinstance(claim.owner, _ReservedBundle)}
        where = wording.devices(attribution, (device for it in workers for device in it.assignment.assigned))
        message = f"The workers of {described(bundle)} were assigned {where}, which is more cards than it has."
        is_in_rays_slots = len({slot for it in workers for slot in it.assignment.slots}) > ceil(bundle.gpus or 1)
    else:
        message = (
            f"{wording.some(map(named, found.claims[:MOST_ROWS]), most=2)} were assigned"
            f" {wording.devices(attribution, [found.device])}, but their reservations do not fit on one card."
        )
        slots = [{(it.assignment.node, slot) for slot in it.assignment.slots} for it in workers]
        is_in_rays_slots = bool(set.intersection(*slots))
    cause = {_IGNORED} if is_in_rays_slots else diagnosis.of_overbooking(workers) - {"double_booked"}
    if found.device and found.span:
        places: Iterable[Place] = [Place(attribution.label(found.device), *found.span, collision=True)]
    else:
        places = assigned_places(attribution, workers)
    everyone = frozenset(names_of(attribution, work) for claim in found.claims for work in claim.workers)
    return replace(finding(attribution, message, cause, workers, places=places), parties=everyone)
