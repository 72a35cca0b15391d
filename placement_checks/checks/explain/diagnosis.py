"""From which facts disagree to the causes that fit them. Each function gives all that do: none, one or several."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from placement_checks.attribution import Attribution
from placement_checks.attribution.model import WHOLE, HolderAttempt, Piece, Relation, Work
from placement_checks.checks.explain import setting
from placement_checks.evidence.model import Assignment, DeviceId, Reading
from placement_checks.gpu import masks

_TWO_DEVICES = re.compile(
    r"(on|have) (the )?same device|not at the same device|indices should be either on cpu"
    r"|expected a '\w+' (device type for )?generator( device)? but found '\w+'"
    r"|expected (out tensor to (have|be on) )?device '?(cpu|cuda)[:\d]*'?,? but (got|found)"
    r"|expected tensor to have \S+ device(type)?, but got tensor with"
    r"|cpu scalar support for \w+ argument|too many cpu scalars|expected a cuda device but found cpu"
    r"|initialized with non-cuda devicetype|does not match device type of out parameter"
    r"|attempting to assign a gradient (with device type|located on device)|scalar tensor is expected to be on"
    r"|device\(\) == \w+\.(get_)?device\(\) to be true"
    # A convolution's words. With `cuda` on both sides or on neither, they are about dtypes.
    r"|input type \(torch\.(cuda\.\w+\) and \w+ type \(torch\.(?!cuda)|(?!cuda)\w+\) and \w+ type \(torch\.cuda)"
)


def of_displacement(attribution: Attribution, work: Work, device: DeviceId) -> set[str]:
    """Why a process is on a device that it was not assigned, or has a mask that names it."""
    assignment = work.assignment
    contexts = [piece.context for piece in work.pieces if piece.context.device == device]
    if contexts and all(context.graphics for context in contexts):
        return {"graphics_ignores_mask"}
    worker = attribution.worker_of(assignment)
    if worker.id in attribution.misdirected and worker.runtime_env_mask is not None:
        return {"mask_in_runtime_env"}
    given, later = _readings(attribution, assignment)
    causes = set()
    if assignment is worker:
        opened = min((context.start for context in contexts), default=assignment.start)
        causes = _stale_cuda(attribution, assignment, given, device, opened)
    if given is None and not assignment.ray_sets_mask:
        return causes or {"masks_not_set"}
    if given is None:
        return causes if attribution.shows("masks") else {"mask_not_known"}
    for reading in later:
        if device in reading.visible and (device not in given.visible or len(reading.visible) < len(given.visible)):
            causes |= _change(attribution, assignment, given, reading)
    if causes:
        return causes
    if device in given.visible and _lies_beyond_mask(assignment):
        return {"mask_in_runtime_env"}
    if device in given.visible and not assignment.ray_sets_mask:
        return {"masks_not_set"}
    if device in given.visible and assignment.reserved == 0:
        return {"zero_gpu_worker_sees_all" if assignment.runtime_env_mask is None else "mask_in_runtime_env"}
    return {"device_order"} if _confused_index(attribution, assignment, device) else set()


def of_strays(attribution: Attribution, pieces: Iterable[Piece]) -> set[str]:
    """The causes of those pieces that lie where Ray did not put their work."""
    return {
        cause
        for piece in pieces
        if piece.work and piece.is_at_work and piece.context.device not in piece.work.assignment.assigned
        for cause in of_displacement(attribution, piece.work, piece.context.device) or ["undecided"]
    }


def of_overbooking(workers: Collection[Work]) -> set[str]:
    """Why Ray assigned one device to workers that do not fit on it together."""
    booked: Counter[tuple[str, int]] = Counter()
    for work in workers:
        for slot in work.assignment.slots:
            if work.assignment.node is not None:
                booked[work.assignment.node, slot] += max(work.share, 1)
    if any(units > WHOLE for units in booked.values()):
        return {"double_booked"}
    causes = set()
    if any(work.assignment.runtime_env_mask is not None for work in workers):
        causes.add("mask_in_runtime_env")
    if len({work.assignment.node for work in workers} - {None}) > 1:
        causes.add("nodes_share_card")
    return causes


def of_disuse(attribution: Attribution, attempt: HolderAttempt, has_empty_bundle: bool) -> set[str]:
    """Why a holder used fewer devices than it reserved."""
    workers = [work.assignment for work in attempt.workers]
    causes = of_strays(attribution, (piece for piece in attempt.pieces if piece.relation is Relation.STRAY))
    booked = sum(bundle.get("GPU", 0) for bundle in attempt.holder.bundles)
    if has_empty_bundle or sum(it.reserved for it in workers) < booked - len(attempt.holder.bundles) / WHOLE:
        causes.add("empty_bundle")
    elif len(attempt.assigned) < booked and any(worker.runtime_env_mask is not None for worker in workers):
        causes.add("mask_in_runtime_env")
    held = attempt.held
    for worker in workers:
        if not causes and held.isdisjoint(worker.assigned):
            causes |= _hidden_devices(attribution, worker)
    return causes or {"partly_used" if held else "never_used"}


def of_error(attribution: Attribution, error: str, attempts: Sequence[HolderAttempt], index_is_fixed: bool) -> str:
    """`index_is_fixed`: some holder whose Ray ids were good indices met a bad ordinal all the same."""
    if is_bad_ordinal(error):
        if not any(attempt.workers for attempt in attempts):
            return "undecided"
        return (
            "hard_coded_index" if index_is_fixed or not id_beyond_visible(attribution, attempts) else "ray_id_as_index"
        )
    if any(_lies_beyond_mask(work.assignment) for attempt in attempts[-1:] for work in attempt.workers):
        return "mask_too_short"
    return of_error_text(error) or "workload_error"


def _lies_beyond_mask(assignment: Assignment) -> bool:
    """Whether Ray could find no id in runtime_env's mask for a slot that it gave the worker."""
    return bool(assignment.slots) and not assignment.ray_ids and bool(assignment.runtime_env_mask)


def of_error_text(error: str) -> str | None:
    """The cause that the words of torch, CUDA or NCCL show by themselves."""
    text = error.casefold()
    if "duplicate gpu detected" in text or "multiple ranks are using the same gpu" in text:
        return "ranks_share_card"
    if "out of memory" in text and "cuda" in text:
        return "out_of_memory"
    if _TWO_DEVICES.search(text):
        return "tensors_on_two_devices"
    if re.search(r"busy or unavailable|device_unavailable|devicesunavailable", text):
        return "exclusive_process_mode"
    if any(
        sign in text
        for sign in ("no cuda gpus are available", "found 0 gpus", "no cuda-capable device", "no gpus found")
    ):
        return "no_visible_gpu"
    return None


def is_masked_by_smi_numbers(attribution: Attribution, work: Work, allowed: Collection[DeviceId]) -> bool:
    """Whether an outer mask would have kept the work on these devices, had CUDA read it as nvidia-smi does."""
    worker = attribution.worker_of(work.assignment)
    mask = setting.outer_mask(attribution, worker)
    numbers = masks.indices(mask or (",".join(worker.ray_ids) if setting.has_mapped_ids(worker) else ""))
    hosts = {attribution.devices[it].host for it in worker.assigned if it in attribution.devices}
    meant = [it for it in attribution.devices.values() if it.host in hosts and it.index in numbers]
    return bool(meant) and all(it.id in allowed for it in meant) and not set(worker.assigned) <= set(allowed)


def is_bad_ordinal(error: str | None) -> bool:
    return "invalid device ordinal" in (error or "").casefold()


def id_beyond_visible(attribution: Attribution, attempts: Iterable[HolderAttempt]) -> bool:
    for work in (work for attempt in attempts for work in attempt.workers):
        readings = attribution.readings_during(work.assignment, work.start, work.end)
        visible = len(readings[-1].visible if readings else work.assignment.assigned)
        if any(index >= visible for index in _integers(work.assignment.ray_ids)):
            return True
    return False


def _readings(attribution: Attribution, assignment: Assignment) -> tuple[Reading | None, list[Reading]]:
    """What Ray gave the worker, and what the process saw afterwards."""
    worker = attribution.worker_of(assignment)
    own = attribution.readings_during(assignment, assignment.start, assignment.end)
    if assignment is worker:
        return (own[0], own[1:]) if own else (None, [])
    inherited = attribution.readings_during(worker, worker.start, max(worker.start, min(assignment.start, worker.end)))
    return (inherited[0] if inherited else None), own or inherited[-1:]


def _stale_cuda(
    attribution: Attribution, assignment: Assignment, given: Reading | None, device: DeviceId, opened: float
) -> set[str]:
    """Whether CUDA had settled on the device before this work's mask was set, and since when."""
    stuck = given is not None and given.fixed is not None and device in given.fixed and given.fixed != given.visible
    if opened >= assignment.start and not stuck:
        return set()
    first = attribution.assignments_of[assignment.process][0]
    at_first = attribution.readings_during(first, first.start, first.start)
    early = first is assignment or opened < first.start or any(reading.fixed is not None for reading in at_first)
    return {"cuda_started_early" if early else "reused_worker"}


def _change(attribution: Attribution, assignment: Assignment, given: Reading, reading: Reading) -> set[str]:
    causes = (
        {"device_order"} if reading.order != given.order and _orders_differ(attribution, reading.visible) else set()
    )
    if reading.mask == given.mask:
        return causes or ({"device_order"} if reading.order != given.order else set())
    own = [attribution.devices[device].index for device in assignment.assigned if device in attribution.devices]
    if own and _integers((reading.mask or "").split(",")) == own:
        return {"device_order"}  # the code named its own cards, but by NVML's indices
    if assignment.assigned and set(assignment.assigned) < set(reading.visible):
        return {"widened_mask"}
    return causes | {"mask_overwritten"}


def _hidden_devices(attribution: Attribution, assignment: Assignment) -> set[str]:
    given, later = _readings(attribution, assignment)
    if given is None:
        return set()
    if given.fixed is not None and set(given.fixed).isdisjoint(assignment.assigned):
        return {
            "cuda_started_early" if attribution.assignments_of[assignment.process][0] is assignment else "reused_worker"
        }
    if later and later[-1].mask != given.mask and not later[-1].visible:
        return {"mask_overwritten"}
    return {"mask_in_runtime_env"} if assignment.runtime_env_mask is not None and not given.visible else set()


def _confused_index(attribution: Attribution, assignment: Assignment, device: DeviceId) -> bool:
    """Whether one of the worker's ids names the device in one order, though not in the other."""
    card = attribution.devices.get(device)
    if card is None or card.cuda_index in (None, card.index):
        return False
    return not {card.index, card.cuda_index}.isdisjoint(_integers(assignment.ray_ids))


def _orders_differ(attribution: Attribution, devices: Iterable[DeviceId]) -> bool:
    cards = (attribution.devices[device] for device in devices if device in attribution.devices)
    return any(card.cuda_index not in (None, card.index) for card in cards)


def _integers(ids: Iterable[str]) -> list[int]:
    return [int(text) for text in map(str.strip, ids) if text.isdecimal() and len(text) < 10]
