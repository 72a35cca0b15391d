"""Checks on which card named holders are on. An assignment can fail them, but only use passes them.

A name also stands for the holders that its actors start.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from placement_checks.attribution import Attribution
from placement_checks.attribution.model import HolderAttempt, Work, was_withdrawn
from placement_checks.attribution.spans import Span, crowds
from placement_checks.checks import doubts, ongoing, wording
from placement_checks.checks.catalogue import Argument, declare
from placement_checks.checks.explain import diagnosis
from placement_checks.checks.findings import MOST_ROWS, Findings, Judgement, finding, findings, one
from placement_checks.checks.result import Finding, Place
from placement_checks.evidence.model import DeviceId, Holder
from placement_checks.gpu import cards


class _Named(NamedTuple):
    """An attempt that a name stands for. As a load on a device, each name weighs 1."""

    start: float
    end: float
    owner: str
    holder_id: str
    """That of the holder which bears the name."""
    attempt: HolderAttempt
    weight: int = 1

    @property
    def devices(self) -> set[DeviceId]:
        return self.attempt.held or self.attempt.assigned


@declare(
    argument=Argument.DEVICE_BY_NAME,
    title="A worker is on another GPU than the one that it should have",
    promise="The only device that each named actor, or `trials`, may use.",
    fails="a named actor, or `trials`, is on any other device",
    detail="`index` is NVML's, as nvidia-smi shows it, and `uuid` may be a prefix. A name also stands for the actors"
    " and tasks that it starts. Each holder must be seen using a device to pass; one that uses none is judged by its"
    " assignment, which can only fail it.",
    no_subject="No trial or actor ran.",
    causes=("accelerator_type_picks_node", "not_pinned", "no_such_device", "device_order"),
)
def on_device(attribution: Attribution, wanted: Mapping[str, Mapping[str, Any]]) -> Judgement:
    def describe(it: _Named) -> Finding:
        selector, holder = wanted[it.owner], it.attempt.holder
        device = min(it.devices - allowed[it.owner])
        model = f" ({attribution.devices[device].name})" if device in attribution.devices else ""
        verb = "used" if it.attempt.held else "was assigned"
        expected = ", ".join(f"{key} {value}" for key, value in selector.items())
        message = f"{holder.name} {verb} {wording.devices(attribution, [device])}{model}, not {expected}."
        causes = _why_there(attribution, [it], [device])
        if not causes and any(
            diagnosis.is_masked_by_smi_numbers(attribution, work, allowed[it.owner]) for work in it.attempt.workers
        ):
            causes = {"device_order"}
        if not causes:
            causes = {_why_not_chosen(attribution, holder, selector, device, allowed[it.owner])}
        places = [Place(attribution.label(device), it.start, it.end)]
        return finding(attribution, message, causes, _work([it]), places=places)

    allowed = {
        name: {it.id for it in attribution.devices.values() if cards.selects(selector, it)}
        for name, selector in wanted.items()
    }
    named = _named(attribution, wanted)
    return Judgement(
        failures=findings([it for it in named if not it.devices <= allowed[it.owner]], describe),
        doubts=_unsure(attribution, wanted, named),
        proven=f"{wording.some(wanted)} used only the expected devices." if named else None,
    )


def _why_not_chosen(
    attribution: Attribution, holder: Holder, selector: Mapping[str, Any], device: DeviceId, allowed: Iterable[DeviceId]
) -> str:
    devices = attribution.devices
    if not any(devices[candidate].offered for candidate in allowed):
        return "no_such_device"
    if "index" in selector and device in devices and devices[device].cuda_index == selector["index"]:
        return "device_order"
    by_type = any(name.startswith("accelerator_type") for bundle in holder.bundles for name in bundle)
    return "accelerator_type_picks_node" if by_type else "not_pinned"


@declare(
    argument=Argument.ACTORS,
    title="Actors that should share a GPU do not",
    promise="Actors that all share one device.",
    fails="the named actors do not all share one device",
    detail="Each must be seen using the device to pass.",
    no_subject="Fewer than two of the named actors ran.",
    causes=("not_pinned",),
)
def together(attribution: Attribution, names: Sequence[str]) -> Judgement:
    named = _named(attribution, names)
    devices_of: dict[str, set[DeviceId]] = defaultdict(set)
    for it in named:
        if it.devices:
            devices_of[it.holder_id] |= it.devices
    common = set.intersection(*devices_of.values()) if devices_of else set()
    if devices_of and not common and ongoing.is_ongoing(attribution):  # any of them may yet come to another's device
        return Judgement(doubts=doubts.cut_short(attribution))
    if devices_of and not common:
        spread = set.union(*devices_of.values())
        message = f"{wording.some(names)} did not share one device, but had {wording.devices(attribution, spread)}."
        causes = _why_there(attribution, named, spread) or {"not_pinned"}
        places = (Place(attribution.label(device), it.start, it.end) for it in named for device in sorted(it.devices))
        return Judgement(failures=one(finding(attribution, message, causes, _work(named), places=places)))
    return Judgement(
        doubts=_unsure(attribution, names, named),
        proven=f"{wording.some(names)} shared {wording.devices(attribution, common)}." if len(devices_of) > 1 else None,
    )


@declare(
    argument=Argument.NAMES,
    title="Workers that should be on different GPUs share one",
    promise="Names of which no two share a device; or one name, or `trials`, of which no two do.",
    fails="actors of two of the names share a device or, with one name, two of its actors or trials do",
    detail="Among several names, actors of one name may share, and two names that have one device in turn are"
    " inconclusive. With one name, a device may pass from one to the next, so long as some two ran at once, and those"
    " without a GPU are left out. Each of the others must be seen using a device to pass.",
    no_subject="Fewer than two of those named had a GPU.",
    causes=("not_pinned",),
)
def apart(attribution: Attribution, names: Sequence[str]) -> Judgement:
    def describe(shared: tuple[DeviceId, Span, list[_Named]]) -> Finding:
        device, span, crowd = shared
        message = f"{called(crowd)} shared {wording.devices(attribution, [device])}."
        causes = _why_there(attribution, crowd, [device]) or {"not_pinned"}
        place = Place(attribution.label(device), *span, collision=True)
        return finding(attribution, message, causes, _work(crowd), places=[place])

    def describe_turns(device: DeviceId) -> Finding:
        owners = called(on[device])
        return finding(attribution, f"{owners} had {wording.devices(attribution, [device])} in turn.", "no_overlap")

    def called(some: Iterable[_Named]) -> str:
        return wording.some(holder_names.get(it.owner, it.owner) for it in some)

    named, holder_names, without_gpu = _named(attribution, names), {}, set()
    if is_one_name := len(names) == 1:
        holder_names = {holder.id: holder.name for holder in attribution.evidence.holders}
        named = [it._replace(owner=it.holder_id) for it in named]
        with_gpu = {it.owner for it in named if it.devices or it.attempt.workers}
        without_gpu = {it.owner for it in named} - with_gpu
    on = defaultdict(list)
    for it in named:
        for device in sorted(it.devices):
            on[device].append(it)
    in_turn = [device for device, there in on.items() if len({it.owner for it in there}) > 1]
    shared = [(device, *crowd) for device in in_turn for crowd in crowds(on[device], 1)]
    proven = f"{called(it for it in named if it.devices)} used different devices."
    if is_one_name and in_turn and any(crowds([it for it in named if it.attempt.used], 1)):
        in_turn, proven = [], f"Of {names[0]}, those that ran at once used different devices."
    return Judgement(
        failures=findings(shared, describe),
        doubts=_unsure(attribution, names, named, without_gpu) + findings(in_turn, describe_turns),
        proven=proven if len({it.owner for it in named} - without_gpu) > 1 else None,
    )


def _named(attribution: Attribution, names: Collection[str]) -> list[_Named]:
    return [
        _Named(attempt.start, attempt.end, holder.group, holder.id, attempt)
        for holder, attempt in attribution.under_names(set(names))
        if attempt.pieces or ongoing.is_over(attribution, attempt)  # or else it may yet choose another device
    ]


def _work(named: Sequence[_Named]) -> list[Work]:
    return [work for it in named[:MOST_ROWS] for work in it.attempt.work if work.pieces or work.assignment.reserved]


def _why_there(attribution: Attribution, named: Sequence[_Named], devices: Collection[DeviceId]) -> set[str]:
    """The causes of being on these devices without Ray having put them there."""
    pieces = (piece for it in named[:MOST_ROWS] for piece in it.attempt.pieces if piece.context.device in devices)
    return diagnosis.of_strays(attribution, pieces)


def _unsure(
    attribution: Attribution, names: Collection[str], named: Sequence[_Named], exempt: Collection[str] = ()
) -> Findings:
    def describe(holder: Holder) -> Finding:
        work = _work([it for it in named if it.holder_id == holder.id])
        return finding(attribution, f"{holder.name} was not seen using a GPU.", "use_not_seen", work, holders=[holder])

    bearers = [it for it in attribution.evidence.holders if it.group in names and not was_withdrawn(it)]
    present = {holder.group for holder in bearers}
    users = {it.holder_id for it in named if it.attempt.used}.union(exempt)
    absent = [name for name in names if name not in present]
    missing = findings(absent, lambda name: finding(attribution, f"Nothing named {name} ran.", "no_subject"))
    unseen = findings([holder for holder in bearers if holder.id not in users], describe)
    return doubts.during(attribution, named) + missing + unseen
