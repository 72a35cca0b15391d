"""What a reader should know about a run, though no check blames it."""

from collections import defaultdict
from collections.abc import Iterator

from placement_checks.attribution import Attribution
from placement_checks.attribution.model import Relation, was_withdrawn
from placement_checks.checks import harmless, wording
from placement_checks.evidence.model import DeviceId, ProcessId
from placement_checks.gpu import masks

_BY_ORIGIN = {
    "before": "On the GPUs before the run",
    "mps": "The MPS server",
    "other_job": "Other jobs on the cluster",
    "unknown": "Appeared during the run, with nothing to tie them to it",
    "run": "Part of the run, but of no known holder",
}
_MOST_MASKS = 4
_TENANTS = "Other tenants"
_DISPLAY = "The driver's graphics, which is not judged"


def notes(attribution: Attribution) -> tuple[str, ...]:
    kinds = (_misread_masks, _bystanders, _scouts, _driver_afterwards, _libcuda, _retries, _withdrawn, _limits)
    return tuple(note for kind in (*kinds, _left_behind) for note in kind(attribution))


def _misread_masks(attribution: Attribution) -> Iterator[str]:
    """Whoever wrote them, Ray included: a reader holds a mask against nvidia-smi all the same."""
    devices = {it.id: it for it in attribution.devices.values() if not masks.is_mig(it.uuid)}
    is_mixed = len({(it.host, it.name) for it in devices.values()}) > len({it.host for it in devices.values()})
    if not is_mixed and all(it.cuda_index in (None, it.index) for it in devices.values()):
        return
    seen = {(it.mask, it.visible) for process in attribution.evidence.processes for it in process.readings if it.mask}
    if not attribution.shows("masks"):  # Ray's ids are the items of the masks that it sets
        seen = {(",".join(it.ray_ids), it.assigned) for it in attribution.assignments.values()}
    misread = [
        f"{mask} means GPU{'s' * (len(visible) > 1)} {', '.join(map(attribution.label, visible))}"
        for mask, visible in sorted(seen, key=lambda it: (-len(it[1]), it))
        if any(it in devices and devices[it].index != n for n, it in zip(masks.indices(mask), visible, strict=False))
    ]
    if misread:
        more = f"; and {len(misread) - _MOST_MASKS:,} more" if len(misread) > _MOST_MASKS else ""
        advice = f"Set {masks.ORDER}=PCI_BUS_ID before Ray starts" if is_mixed else "Name cards by UUID"
        yield (
            f"CUDA does not number these cards as nvidia-smi does: {masks.MASK}={'; '.join(misread[:_MOST_MASKS])}"
            f"{more}. {advice} to make them agree."
        )


def _bystanders(attribution: Attribution) -> Iterator[str]:
    """Every one of them is named, however many there are; reports may shorten the line."""
    found: dict[str, dict[ProcessId, set[DeviceId]]] = defaultdict(lambda: defaultdict(set))
    for piece in attribution.pieces:
        if piece.work and piece.work.holder:
            continue
        process = attribution.processes.get(piece.context.process)
        if not attribution.shows("whole_run") and process and process.origin == "before":
            found[_TENANTS][piece.context.process].add(piece.context.device)
        elif attribution.is_display(piece):
            found[_DISPLAY][piece.context.process].add(piece.context.device)
        elif piece.relation in (Relation.TENANT, Relation.UNATTRIBUTED):
            found[_BY_ORIGIN[process.origin if process else "unknown"]][piece.context.process].add(piece.context.device)
    for heading in (_TENANTS, *_BY_ORIGIN.values(), _DISPLAY):
        listed = [
            f"{wording.process(attribution, process)} on {wording.devices(attribution, devices)}"
            for process, devices in found[heading].items()
        ]
        if listed:
            yield f"{heading}: {'; '.join(listed)}."


def _scouts(attribution: Attribution) -> Iterator[str]:
    if scouts := harmless.scouts(attribution):
        yield (
            f"{wording.holders(attempt.holder for attempt in scouts)} opened no context, and other work then used the"
            " same bundle. That is taken for a scout, which only reads a card's id."
        )


def _driver_afterwards(attribution: Attribution) -> Iterator[str]:
    if pieces := harmless.driver_afterwards(attribution):
        yield (
            f"The driver used {wording.used(attribution, pieces)} after the last reservation there had ended. That"
            " harms nobody on a Ray of its own; on a shared cluster it would fail no_unreserved_use."
        )


def _libcuda(attribution: Attribution) -> Iterator[str]:
    if processes := {context.process for context in attribution.evidence.contexts if context.source == "libcuda"}:
        yield (
            f"For {wording.counted(len(processes), 'process', 'processes')} the evidence of use is from libcuda, not"
            " NVML: the use was brief, or NVML's PIDs do not match. In a container, use --pid=host."
        )


def _retries(attribution: Attribution) -> Iterator[str]:
    retried = [it for it in attribution.attempts if it.attempt.ending == "failed" and it.holder.status == "completed"]
    if retried:
        names = wording.holders(attempt.holder for attempt in retried)
        yield f"{names} completed on a retry, after: {wording.gist(retried[0].attempt.error)}."


def _withdrawn(attribution: Attribution) -> Iterator[str]:
    evidence = attribution.evidence
    names = [holder.name for holder in evidence.holders if was_withdrawn(holder)]
    names += [wording.group(group) for group in evidence.groups if group.status == "withdrawn"]
    if names:
        yield f"Withdrawn before its turn, by a time budget, a stopper, a cancel or a kill: {wording.some(names)}."


def _left_behind(attribution: Attribution) -> Iterator[str]:
    outcome = attribution.evidence.outcome
    if outcome.survivors:
        named = "; ".join(f"{survivor.name} (PID {survivor.pid})" for survivor in outcome.survivors)
        yield f"Left running after the script, and not observed from then on: {named}."
    if outcome.saved_in:
        yield f"What the trials saved, in their working folders or as checkpoints, is kept in {outcome.saved_in}"


def _limits(attribution: Attribution) -> Iterator[str]:
    if not attribution.shows("whole_run"):
        yield "Seen from outside: workers' masks are unknown, and what came and went between two looks is not seen."
        return
    credited = [it.holder for it in attribution.pieces if it.is_inherited and it.proves_use and it.holder]
    if credited:
        yield (
            f"{wording.holders(credited)} inherited a context from earlier work. Evidence of format 1 cannot show"
            " whether it was used again, and is taken to; run it again to find out."
        )
