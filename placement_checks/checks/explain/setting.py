"""The circumstances of a finding that decide which remedy can work."""

import re
import weakref
from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import cached_property

from placement_checks.attribution import Attribution
from placement_checks.attribution.model import WHOLE, Work
from placement_checks.attribution.spans import peak
from placement_checks.checks.result import Place
from placement_checks.evidence.model import Assignment, Device
from placement_checks.gpu import cards
from placement_checks.gpu.masks import MASK, resolve

_MOST_COMPARED = 8


class Circumstances:
    """Each fact is worked out only if a remedy asks for it."""

    def __init__(self, attribution: Attribution, work: Collection[Work] = (), places: Collection[Place] = ()) -> None:
        self.attribution = attribution
        self.ray = attribution.evidence.versions.get("ray", "")
        self.work = work
        self.is_collision = any(place.collision for place in places)

    @cached_property
    def culprit(self) -> Work | None:
        """The first that is where Ray did not put it, so that a remedy is not fitted to its victim."""
        strays = (it for it in self.work if any(p.context.device not in it.assignment.assigned for p in it.pieces))
        return next(strays, None) or next(iter(self.work), None)

    @cached_property
    def worker(self) -> Assignment | None:
        return self.attribution.worker_of(self.culprit.assignment) if self.culprit else None

    @property
    def role(self) -> str:
        return self.worker.role if self.worker else ""

    @property
    def title(self) -> str:
        return (self.worker.title or "") if self.worker else ""

    @property
    def ray_release(self) -> tuple[int, int] | None:
        version = re.match(r"(\d{1,9})\.(\d{1,9})", self.ray)
        return (int(version[1]), int(version[2])) if version else None

    @property
    def masks_off(self) -> bool:
        return self.worker is not None and not self.worker.ray_sets_mask

    @property
    def lacks_reservation(self) -> bool:
        return self.worker is not None and self.worker.reserved == 0

    @property
    def is_in_trial(self) -> bool:
        return bool(self.culprit and self.culprit.holder and self.culprit.holder.kind == "trial")

    @property
    def can_be_pinned(self) -> bool:
        """Ray's libraries place their workers themselves."""
        return not (self.is_in_trial or self.title or self.role == "train worker")

    @cached_property
    def outer_mask(self) -> str | None:
        if self.worker:
            return outer_mask(self.attribution, self.worker)
        mask = _at(self.attribution.evidence.scenario.document, "env", MASK)
        return mask if isinstance(mask, str) else None

    @property
    def has_outer_mask(self) -> bool:
        return self.outer_mask is not None or (self.worker is not None and has_mapped_ids(self.worker))

    @property
    def hides_wanted_cards(self) -> bool:
        return bool(self.wanted_cards) and not any(card in self._shown_cards for card in self.wanted_cards)

    @property
    def possible_cards(self) -> list[Device]:
        """Those that Ray could give it, and that it may take."""
        return [card for card in self.wanted_cards if card in self._shown_cards] or self._shown_cards

    @cached_property
    def _shown_cards(self) -> list[Device]:
        offered = [it for it in self.attribution.devices.values() if it.offered]
        if self.outer_mask is None or self.has_several_hosts:
            return offered
        devices = self.attribution.devices.values()
        ordered = sorted((it.cuda_index, it.uuid) for it in devices if it.cuda_index is not None)
        shown = resolve(self.outer_mask, [uuid for _, uuid in ordered])
        return [it for it in offered if it.uuid in shown] or offered

    @property
    def has_several_hosts(self) -> bool:
        return len({device.host for device in self.attribution.devices.values()}) > 1

    @property
    def was_assigned_a_shared_card(self) -> bool:
        return any(
            other is not own
            and other.start < own.end
            and own.start < other.end
            and not set(own.assignment.assigned).isdisjoint(other.assignment.assigned)
            for own in [it for it in self.work if it.reserves][:_MOST_COMPARED]
            for other in self.attribution.workers
        )

    @property
    def is_in_bundle(self) -> bool:
        return self.worker is not None and self.worker.group is not None

    @cached_property
    def has_idle_bundle(self) -> bool:
        """Whether its placement group had GPU room that no worker held meanwhile."""
        work, worker = self.culprit, self.worker
        if work is None or worker is None or worker.group is None:
            return False
        bundles = next((it.bundles for it in self.attribution.evidence.groups if it.id == worker.group), ())
        root = self.attribution.assignments.get(worker.root or "")
        if work.holder and self.is_in_trial and root and root.group == worker.group:
            bundles = work.holder.bundles
        beside = (it for it in _index(self.attribution).in_group[worker.group] if it.start < work.end)
        held = peak((it.start, it.end, round(it.assignment.reserved * WHOLE)) for it in beside if it.end > work.start)
        return sum(bundle.get("GPU", 0) for bundle in bundles) * WHOLE > held + len(bundles)

    @cached_property
    def wanted_cards(self) -> list[Device]:
        """Those that `on_device` allows it or, failing that, that the scenario pins it to."""
        scenario, holder = self.attribution.evidence.scenario, self.culprit.holder if self.culprit else None
        name = holder.group if holder else ""
        selector = _at(scenario.expect, "on_device", name) or _at(scenario.document, "actors", name, "pin")
        if not isinstance(selector, Mapping):
            return []
        return [it for it in self.attribution.devices.values() if it.offered and cards.selects(selector, it)]


def outer_mask(attribution: Attribution, worker: Assignment) -> str | None:
    """The mask through which Ray's ids pass: its node's, or the one in `runtime_env`. None if none is known."""
    if worker.runtime_env_mask is not None:
        return worker.runtime_env_mask
    if not worker.ray_sets_mask and (first := attribution.readings_during(worker, worker.start, worker.start)):
        return first[0].mask
    for at, mask in _index(attribution).drivers_masks:
        items = mask.split(",")
        if at <= worker.start and {items[slot] for slot in worker.slots if slot < len(items)} == set(worker.ray_ids):
            return mask
    return None


def has_mapped_ids(worker: Assignment) -> bool:
    """Without an outer mask, Ray's ids are its slots."""
    return bool(worker.slots) and set(worker.ray_ids) != set(map(str, worker.slots))


def _at(data: object, *keys: str) -> object:
    """Saved evidence may have been edited, so nothing is taken for a mapping."""
    for key in keys:
        data = data.get(key) if isinstance(data, Mapping) else None
    return data


class _Index:
    """What would take a pass over the whole run for each finding."""

    def __init__(self, attribution: Attribution) -> None:
        drivers = (it for it in attribution.assignments.values() if it.kind == "driver")
        readings = (reading for driver in drivers for reading in attribution.readings(driver.process))
        self.drivers_masks = [(it.at, it.mask) for it in readings if it.mask is not None][::-1]
        self.in_group: dict[str | None, list[Work]] = defaultdict(list)
        for work in attribution.workers:
            self.in_group[work.assignment.group].append(work)


_indexes: weakref.WeakKeyDictionary[Attribution, _Index] = weakref.WeakKeyDictionary()


def _index(attribution: Attribution) -> _Index:
    if attribution not in _indexes:
        _indexes[attribution] = _Index(attribution)
    return _indexes[attribution]
