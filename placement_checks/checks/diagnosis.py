"""From which facts disagree to the causes that fit them. Each function gives all that do: none, one or several."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from placement_checks.checks.record import WHOLE, Record, Tenure, share
from placement_checks.evidence.model import Assignment, DeviceId, Reading


def of_displacement(record: Record, work: Assignment, device: DeviceId) -> set[str]:
    """Why a process is on a device that it was not assigned."""
    worker = record.worker_of(work)
    given, later = _readings(record, work)
    causes = _stale_cuda(record, work, given, device) if work is worker else set()
    if given is None:
        return causes or ({"masks_not_set"} if not work.ray_sets_mask else set())
    for reading in later:
        if device in reading.visible and (device not in given.visible or len(reading.visible) < len(given.visible)):
            causes |= _change(record, work, given, reading)
    if causes:
        return causes
    if device in given.visible and not work.ray_sets_mask:
        return {"masks_not_set"}
    if device in given.visible and work.reserved == 0:
        return {"zero_gpu_worker_sees_all" if work.runtime_env_mask is None else "mask_in_runtime_env"}
    return {"device_order"} if _confused_index(record, work, device) else set()


def of_overbooking(workers: Collection[Assignment]) -> set[str]:
    """Why Ray assigned one device to workers that do not fit on it together."""
    booked: Counter[tuple[str, int]] = Counter()
    for work in workers:
        for slot in work.slots:
            if work.node is not None:
                booked[work.node, slot] += max(share(work), 1)
    if any(units > WHOLE for units in booked.values()):
        return {"double_booked"}
    causes = set()
    if any(work.runtime_env_mask is not None for work in workers):
        causes.add("mask_in_runtime_env")
    if len({work.node for work in workers} - {None}) > 1:
        causes.add("nodes_share_card")
    return causes


def of_unreserved_use(record: Record, work: Assignment, device: DeviceId) -> set[str]:
    if record.worker_of(work).kind == "driver":
        return {"driver_uses_gpu"}
    return of_displacement(record, work, device)


def of_disuse(record: Record, tenure: Tenure) -> set[str]:
    """Why a holder used fewer devices than it reserved."""
    workers = [stint.work for stint in tenure.workers]
    causes = {
        cause
        for stint in tenure.stints
        for context in stint.contexts
        if stint.work.reserved and context.device not in stint.work.assigned
        for cause in of_displacement(record, stint.work, context.device) or ["undecided"]
    }
    booked = sum(bundle.get("GPU", 0) for bundle in tenure.holder.bundles)
    if sum(work.reserved for work in workers) < booked - len(tenure.holder.bundles) / WHOLE:
        causes.add("empty_bundle")
    elif len(tenure.assigned) < booked and any(work.runtime_env_mask is not None for work in workers):
        causes.add("mask_in_runtime_env")
    used = tenure.used
    for work in workers:
        if not causes and used.isdisjoint(work.assigned):
            causes |= _hidden_devices(record, work)
    return causes or {"partly_used" if used else "never_used"}


def of_error(record: Record, error: str, tenures: Sequence[Tenure], index_is_fixed: bool) -> str:
    """`index_is_fixed`: some holder whose Ray ids were good indices met a bad ordinal all the same."""
    text = error.casefold()
    if is_bad_ordinal(error):
        if not any(tenure.workers for tenure in tenures):
            return "undecided"
        return "hard_coded_index" if index_is_fixed or not id_beyond_visible(record, tenures) else "ray_id_as_index"
    if "out of memory" in text and "cuda" in text:
        return "out_of_memory"
    if any(sign in text for sign in ("no cuda gpus are available", "found 0 gpus", "no cuda-capable device")):
        return "no_visible_gpu"
    return "workload_error"


def is_bad_ordinal(error: str | None) -> bool:
    return "invalid device ordinal" in (error or "").casefold()


def id_beyond_visible(record: Record, tenures: Iterable[Tenure]) -> bool:
    for stint in (stint for tenure in tenures for stint in tenure.workers):
        readings = record.readings_during(stint.work, stint.start, stint.end)
        visible = len(readings[-1].visible if readings else stint.work.assigned)
        if any(index >= visible for index in _integers(stint.work.ray_ids)):
            return True
    return False


def _readings(record: Record, work: Assignment) -> tuple[Reading | None, list[Reading]]:
    """What Ray gave the worker, and what the process saw afterwards."""
    worker = record.worker_of(work)
    own = record.readings_during(work, work.start, work.end)
    if work is worker:
        return (own[0], own[1:]) if own else (None, [])
    inherited = record.readings_during(worker, worker.start, max(worker.start, min(work.start, worker.end)))
    return (inherited[0] if inherited else None), own or inherited[-1:]


def _stale_cuda(record: Record, work: Assignment, given: Reading | None, device: DeviceId) -> set[str]:
    """Whether CUDA had settled on the device before this work's mask was set, and since when."""
    contexts = record.seen(work.process, work.start, work.end)
    opened = min((context.start for context in contexts if context.device == device), default=work.start)
    stuck = given is not None and given.fixed is not None and device in given.fixed and given.fixed != given.visible
    if opened >= work.start and not stuck:
        return set()
    first = record.work_of[work.process][0]
    at_first = record.readings_during(first, first.start, first.start)
    early = first is work or opened < first.start or any(reading.fixed is not None for reading in at_first)
    return {"cuda_started_early" if early else "reused_worker"}


def _change(record: Record, work: Assignment, given: Reading, reading: Reading) -> set[str]:
    causes = {"device_order"} if reading.order != given.order and _orders_differ(record, reading.visible) else set()
    if reading.mask == given.mask:
        return causes or ({"device_order"} if reading.order != given.order else set())
    own = [record.devices[device].index for device in work.assigned if device in record.devices]
    if own and _integers((reading.mask or "").split(",")) == own:
        return {"device_order"}  # the code named its own cards, but by NVML's indices
    if work.assigned and set(work.assigned) < set(reading.visible):
        return {"widened_mask"}
    return causes | {"mask_overwritten"}


def _hidden_devices(record: Record, work: Assignment) -> set[str]:
    given, later = _readings(record, work)
    if given is None:
        return set()
    if given.fixed is not None and set(given.fixed).isdisjoint(work.assigned):
        return {"cuda_started_early" if record.work_of[work.process][0] is work else "reused_worker"}
    if later and later[-1].mask != given.mask and not later[-1].visible:
        return {"mask_overwritten"}
    return {"mask_in_runtime_env"} if work.runtime_env_mask is not None and not given.visible else set()


def _confused_index(record: Record, work: Assignment, device: DeviceId) -> bool:
    """Whether one of the worker's ids names the device in one order, though not in the other."""
    card = record.devices.get(device)
    if card is None or card.cuda_index in (None, card.index):
        return False
    return not {card.index, card.cuda_index}.isdisjoint(_integers(work.ray_ids))


def _orders_differ(record: Record, devices: Iterable[DeviceId]) -> bool:
    cards = (record.devices[device] for device in devices if device in record.devices)
    return any(card.cuda_index not in (None, card.index) for card in cards)


def _integers(ids: Iterable[str]) -> list[int]:
    return [int(text) for text in map(str.strip, ids) if text.isdecimal() and len(text) < 10]
