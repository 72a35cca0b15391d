"""Checks on which card named holders are on. An assignment can fail them, but only use passes them."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from placement_checks.cards import model_matches
from placement_checks.checks import diagnosis, wording
from placement_checks.checks.doubts import Doubts
from placement_checks.checks.findings import MOST_ROWS, Findings, Judgement, finding, findings, one
from placement_checks.checks.intervals import crowds
from placement_checks.checks.record import Record, Stint, Tenure
from placement_checks.checks.result import Finding
from placement_checks.evidence.model import Device, DeviceId, Holder


class _Stay(NamedTuple):
    """The time that a holder of some name spent on a device."""

    start: float
    end: float
    owner: str
    weight: int
    tenure: Tenure


def on_device(record: Record, doubts: Doubts, wanted: Mapping[str, Mapping[str, Any]]) -> Judgement:
    def describe(tenure: Tenure) -> Finding:
        selector = wanted[tenure.holder.group]
        device = min(_whereabouts(tenure) - allowed[tenure.holder.group])
        model = f" ({record.devices[device].name})" if device in record.devices else ""
        verb = "used" if tenure.used else "was assigned"
        expected = ", ".join(f"{key} {value}" for key, value in selector.items())
        message = f"{tenure.holder.name} {verb} {wording.devices(record, [device])}{model}, not {expected}."
        causes = _why_there(record, [tenure], [device])
        if not causes:
            causes = {_why_not_chosen(record, tenure.holder, selector, device, allowed[tenure.holder.group])}
        return finding(record, message, causes, _stints([tenure]))

    allowed = {
        name: {device.id for device in record.devices.values() if _fits(device, selector)}
        for name, selector in wanted.items()
    }
    tenures = _named(record, wanted)
    return Judgement(
        failures=findings([it for it in tenures if not _whereabouts(it) <= allowed[it.holder.group]], describe),
        doubts=doubts.during(tenures) + _unseen(record, wanted),
        proven=f"{wording.some(wanted)} used only the expected devices." if tenures else None,
    )


def _fits(device: Device, selector: Mapping[str, Any]) -> bool:
    tests: dict[str, Callable[[Any], bool]] = {
        "model": lambda model: model_matches(str(model), device.name),
        "uuid": lambda prefix: device.uuid.casefold().startswith(str(prefix).casefold()),
        "index": lambda index: device.index == index,
    }
    return bool(selector) and all(key in tests and tests[key](value) for key, value in selector.items())


def _why_not_chosen(
    record: Record, holder: Holder, selector: Mapping[str, Any], device: DeviceId, allowed: Iterable[DeviceId]
) -> str:
    if not any(record.devices[candidate].offered for candidate in allowed):
        return "no_such_device"
    if "index" in selector and device in record.devices and record.devices[device].cuda_index == selector["index"]:
        return "device_order"
    by_type = any(name.startswith("accelerator_type") for bundle in holder.bundles for name in bundle)
    return "accelerator_type_picks_node" if by_type else "not_pinned"


def together(record: Record, doubts: Doubts, names: Sequence[str]) -> Judgement:
    tenures = _named(record, names)
    places: dict[str, set[DeviceId]] = defaultdict(set)
    for tenure in tenures:
        if whereabouts := _whereabouts(tenure):
            places[tenure.holder.id] |= whereabouts
    common = set.intersection(*places.values()) if places else set()
    if places and not common:
        spread = set.union(*places.values())
        message = f"{wording.some(names)} did not share one device, but had {wording.devices(record, spread)}."
        causes = _why_there(record, tenures, spread) or {"not_pinned"}
        return Judgement(failures=one(finding(record, message, causes, _stints(tenures))))
    return Judgement(
        doubts=doubts.during(tenures) + _unseen(record, names),
        proven=f"{wording.some(names)} shared {wording.devices(record, common)}." if len(places) > 1 else None,
    )


def apart(record: Record, doubts: Doubts, names: Sequence[str]) -> Judgement:
    def describe(shared: tuple[DeviceId, list[_Stay]]) -> Finding:
        device, crowd = shared
        sharers = [stay.tenure for stay in crowd]
        message = f"{wording.some(stay.owner for stay in crowd)} shared {wording.devices(record, [device])}."
        return finding(record, message, _why_there(record, sharers, [device]) or {"not_pinned"}, _stints(sharers))

    def describe_turns(device: DeviceId) -> Finding:
        owners = wording.some(stay.owner for stay in stays[device])
        return finding(record, f"{owners} had {wording.devices(record, [device])} in turn.", "no_overlap")

    tenures = _named(record, names)
    stays = defaultdict(list)
    for tenure in tenures:
        for device in sorted(_whereabouts(tenure)):
            stays[device].append(_Stay(tenure.start, tenure.end, tenure.holder.group, 1, tenure))
    in_turn = [device for device, there in stays.items() if len({stay.owner for stay in there}) > 1]
    several = len({tenure.holder.group for tenure in tenures}) > 1
    return Judgement(
        failures=findings([(device, crowd) for device in in_turn for crowd in crowds(stays[device], 1)], describe),
        doubts=doubts.during(tenures) + _unseen(record, names) + findings(in_turn, describe_turns),
        proven=f"{wording.some(names)} used different devices." if several else None,
    )


def _named(record: Record, names: Collection[str]) -> list[Tenure]:
    return [tenure for tenure in record.tenures if tenure.holder.group in names]


def _whereabouts(tenure: Tenure) -> set[DeviceId]:
    return tenure.used or tenure.assigned


def _stints(tenures: Sequence[Tenure]) -> list[Stint]:
    return [stint for tenure in tenures[:MOST_ROWS] for stint in tenure.stints if stint.contexts or stint.work.reserved]


def _why_there(record: Record, tenures: Sequence[Tenure], devices: Collection[DeviceId]) -> set[str]:
    """The causes of being on these devices without Ray having put them there."""
    return {
        cause
        for stint in _stints(tenures)
        for context in stint.contexts
        if context.device in devices and context.device not in stint.work.assigned
        for cause in diagnosis.of_displacement(record, stint.work, context.device) or ["undecided"]
    }


def _unseen(record: Record, names: Collection[str]) -> Findings:
    def describe(holder: Holder) -> Finding:
        stints = _stints(record.tenures_of[holder.id])
        return finding(record, f"{holder.name} was not seen using a GPU.", "use_not_seen", stints, holders=[holder])

    named = [holder for holder in record.evidence.holders if holder.group in names]
    present = {holder.group for holder in named}
    absent = [name for name in names if name not in present]
    unseen = [holder for holder in named if not any(tenure.used for tenure in record.tenures_of[holder.id])]
    missing = findings(absent, lambda name: finding(record, f"Nothing named {name} ran.", "no_subject"))
    return missing + findings(unseen, describe)
