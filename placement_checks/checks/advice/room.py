"""Works out whether a mix of the job's holders fits on the cluster, beside all that advice cannot change.

That is other jobs' reservations, the job's own placement groups, and its actors that have no GPU. The packing is that
of `fitting/`.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from placement_checks.attribution import Attribution
from placement_checks.attribution.spans import Span, overlap
from placement_checks.checks.advice.kinds import Kind, Shares, is_request_of, units_of
from placement_checks.checks.explain.setting import Circumstances
from placement_checks.checks.facts import gpus_in
from placement_checks.evidence.books import Amounts, Books, Claim
from placement_checks.evidence.model import Device, Evidence
from placement_checks.fitting import packing
from placement_checks.fitting.packing import BundleUnits, FreeRoom, to_units

Mix = Mapping[Kind, int]
"""How many holders of each kind run together."""
_MOST_ORDERED = 200
"""The most bundles for which the order in which Ray places them is followed."""


class Room:
    """The nodes of one run, and what others hold of them."""

    def __init__(self, attribution: Attribution, kinds: Sequence[Kind]) -> None:
        self._attribution, self._kinds = attribution, kinds
        readings = [books for books in attribution.evidence.books if any(node.total for node in books.nodes)]
        # An autoscaler may have removed nodes by the end.
        self._books = max(reversed(readings), key=lambda books: gpus_in(n.total for n in books.nodes), default=None)
        self._cpus = _cpus_of_scenario(attribution.evidence)
        asked = {name for kind in kinds for bundle in kind.bundles + kind.beside for name in bundle} - {"GPU"}
        known = asked if self._books else asked & {"CPU"} if self._cpus else set()
        if self._cpus == math.inf:
            known.discard("CPU")
        self.resources = tuple(sorted(known, key=lambda name: (name != "CPU", name)))
        """The resources beside GPUs that the job asks for, as far as the nodes' totals are known to limit them."""
        self.knows_cpus = bool(self._books or self._cpus) and all(kind.knows_cpus for kind in kinds)
        self.can_grow = self._books is not None and self._books.coming is not None
        self._rooms: dict[tuple[str, ...], Counter[FreeRoom]] = {}
        self._taken: dict[tuple[str, ...], Counter[BundleUnits]] = {}

    def fits(self, shares: Shares, mix: Mix, resources: tuple[str, ...] | None = None, *, bare: bool = False) -> bool:
        """Whether these holders fit together with these shares, as far as the GPUs and `resources` go.

        With `bare`, what their workers take outside their requests is left out, as it is when Ray admits them.
        """
        resources = self.resources if resources is None else resources
        if resources not in self._rooms:
            self._rooms[resources] = Counter(
                FreeRoom.idle(int(total.get("GPU", 0)), _others(total, resources)) for total in self._totals
            )
            self._taken[resources] = Counter(_in_units(bundle, resources) for bundle in self._held_by_others)
        rooms, bundles = self._rooms[resources], self._taken[resources].copy()
        in_order = [(bundle.gpu, count) for bundle, count in bundles.items()]
        for kind, count in sorted(mix.items(), key=lambda counted: counted[0].takes_turns):
            beside = () if bare else kind.beside
            request = [_in_units(bundle, resources) for bundle in (*kind.request(shares), *beside)]
            for bundle in request:
                bundles[bundle] += count
            in_order += [(bundle.gpu, 1) for bundle in request] * min(count, _MOST_ORDERED + 1)
        if not packing.fits_greedily(bundles, rooms):
            return False
        # Ray does not look for the best arrangement. On one node it is known which one it makes.
        if len(self._totals) != 1 or len(in_order) > _MOST_ORDERED or len({bundle.gpu for bundle in bundles} - {0}) < 2:
            return True
        return packing.fits_in_order(in_order, int(self._totals[0].get("GPU", 0)))

    def lacking(self, shares: Shares, mix: Mix) -> str:
        """The resource that a mix which does not fit is short of. GPUs are named only if all else would do."""
        no_gpus = dict.fromkeys(shares, 0)
        return next((name for name in self.resources if not self.fits(no_gpus, mix, (name,))), "GPU")

    def cards_for(self, kind: Kind, setting: Circumstances) -> list[Device]:
        """The cards on which Ray could put the kind's work, the smallest first."""
        cards = setting.wanted_and_shown_cards or setting.shown_cards
        nodes = self._attribution.evidence.nodes
        needed = [bundle.keys() for bundle in kind.bundles if bundle.get("GPU")]
        unfit = {
            device
            for node in (self._books.nodes if self._books and needed else ())
            if not any(names <= node.total.keys() for names in needed)
            for device in nodes.get(node.node, node.devices)
        }
        return sorted([card for card in cards if card.id not in unfit] or cards, key=lambda card: card.memory or 0)

    @cached_property
    def other_claims(self) -> list[Claim]:
        """The actors and groups in Ray's books that no holder stands for, at the reading when they held the most."""
        began = min(kind.start for kind in self._kinds)
        ended = max(kind.end for kind in self._kinds)
        readings = self._attribution.evidence.books
        held = (
            [claim for claim in self._foreign(books) if books.at - claim.age <= ended]
            for books in readings
            if books.at >= began
        )
        return max(held, key=_bulk, default=[])

    def _foreign(self, books: Books) -> Iterable[Claim]:
        own_groups = {group.id for group in self._attribution.evidence.groups}
        for claim in books.claims:
            is_own = books.job in (None, claim.job)
            # The job's own tasks come and go.
            if claim.state == "queued" or claim.group or claim.id in own_groups or (is_own and claim.kind == "task"):
                continue
            if is_own and (claim.kind == "trial" or claim.holder or (claim.kind == "actor" and gpus_in(claim.bundles))):
                continue
            if not (is_own and any(is_request_of(claim, kind) for kind in self._kinds)):
                yield claim

    @cached_property
    def _held_by_others(self) -> list[Amounts]:
        """The bundles that are there beside the holders that take turns."""
        spans = [kind for kind in self._kinds if kind.bundles]
        whole = Span(min((span.start for span in spans), default=0), max((span.end for span in spans), default=0))
        attribution = self._attribution
        groups = []
        for group in attribution.evidence.groups:
            maker = attribution.assignments.get(group.maker or "")
            attempt = attribution.attempt_at(maker, group.start) if maker else None
            if group.status == "placed" and overlap(group, whole) and not (attempt and attempt.holder.kind == "trial"):
                groups.append(group)
        moments = [group.start for group in groups[-_MOST_ORDERED:]]
        together = ([group for group in groups if group.start <= at < group.end] for at in moments)
        fullest = max(together, key=lambda there: sum(gpus_in(group.bundles) for group in there), default=[])
        bundles = [bundle for group in fullest for bundle in group.bundles]
        return bundles + [bundle for claim in self.other_claims for bundle in claim.bundles * claim.count]

    @cached_property
    def _totals(self) -> list[Amounts]:
        """What each node has. Without a reading of Ray's books, only the GPUs and a scenario's CPUs are known."""
        if self._books:
            return [node.total for node in self._books.nodes if not node.is_draining]
        evidence = self._attribution.evidence
        work = self._attribution.workers[:1]
        by_host = Counter(card.host for card in Circumstances(self._attribution, work).shown_cards)
        counts = [len(cards) for cards in evidence.nodes.values()] or by_host.values()
        return [{"GPU": count, "CPU": self._cpus or 0} for count in counts]


def _cpus_of_scenario(evidence: Evidence) -> float | None:
    """The CPUs of the one node that a `tune` or `actors` scenario starts. By default it has all that it needs."""
    document = evidence.scenario.document
    if not evidence.private_ray or document.get("nodes") or document.keys().isdisjoint(("tune", "actors")):
        return None
    cpus = document.get("cpus")
    return cpus if isinstance(cpus, int | float) else math.inf


def _in_units(bundle: Amounts, resources: Sequence[str]) -> BundleUnits:
    # An amount such as 0.3333 is a whole number of units, which cutting it again could lose one of.
    return BundleUnits(to_units(bundle.get("GPU", 0) + 1e-9), _others(bundle, resources))


def _others(amounts: Amounts, resources: Sequence[str]) -> tuple[int, ...]:
    return tuple(units_of(amounts.get(name, 0)) for name in resources)


def _bulk(claims: Sequence[Claim]) -> tuple[float, float]:
    bundles = [bundle for claim in claims for bundle in claim.bundles]
    return gpus_in(bundles), sum(bundle.get("CPU", 0) for bundle in bundles)
