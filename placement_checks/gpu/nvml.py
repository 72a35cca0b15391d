"""The one gateway to NVML. A failed query raises or gives None, so that it can never be taken for an idle GPU.

NVML is NVIDIA's management library, from which `nvidia-smi` reads. The sampler, the inventory, `inspect` and `doctor`
call `start`, then `gpus`, and then ask about each of those.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pynvml

from placement_checks.errors import HarnessError
from placement_checks.gpu import masks

_LIST_ATTEMPTS = 8
"""How often a list of processes is read again because it grew meanwhile."""
_ABSENT = (pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)
"""The errors for something that this driver or this card does not have."""
_WITHHELD = (pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_NO_PERMISSION)
"""The errors for a figure that exists, but is not given out."""
_OPTIONAL = (*_ABSENT, *_WITHHELD)
_COMPUTE_MODES = {
    pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS: "exclusive_process",
    pynvml.NVML_COMPUTEMODE_PROHIBITED: "prohibited",
}
_EMPTY_SLOT = (pynvml.NVML_ERROR_NOT_FOUND,)
_CAUSES = {
    3: "the driver does not support this query, as under WSL",
    4: "this user or container may not query the device",
    7: "the process list kept growing while it was read",
    9: "the NVIDIA kernel module is not loaded",
    12: "libnvidia-ml.so.1 was not found",
    15: "the GPU has fallen off the bus",
    16: "the GPU needs a reset",
    18: "the NVIDIA library and kernel module differ in version; reboot after a driver update",
    999: "often a container that lost its devices; restart it",
}
"""By NVML's error code, what it mostly means."""


class NvmlError(HarnessError):
    """A query to NVML has failed. The message says which, and the likely cause."""

    def __init__(self, action: str, error: Any) -> None:
        self.code: int | None = getattr(error, "value", None)
        cause = _CAUSES.get(self.code or 0)
        super().__init__(f"NVML could not {action}: {error}" + (f" ({cause})" if cause else ""))

    @property
    def means_no_driver(self) -> bool:
        """Whether the machine has no driver, as opposed to one that is present but broken."""
        return self.code in (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)


@dataclass(frozen=True)
class Gpu:
    """A card, or a MIG instance under its card's index."""

    uuid: str
    name: str
    memory: int | None
    index: int
    handle: Any = field(repr=False, compare=False)
    mig_path: str | None = None
    compute_mode: str = "default"


class ComputeList(NamedTuple):
    """The processes that compute on a device."""

    memory: dict[int, int | None]
    """Bytes by PID, or None where the driver gives no figure. Clients of MPS are included."""
    mps_server: int | None = None
    """The PID of the MPS server, if that can be told."""
    has_mps_clients: bool = False


class UtilisationSample(NamedTuple):
    """How busy one process has lately kept a device."""

    pid: int
    timestamp: int
    percent: int
    """As NVML gave it. Some drivers give absurd figures, far above 100."""


def start() -> str:
    """Initialises NVML, and returns the driver's version."""
    _call("start", pynvml.nvmlInit)
    return str(_call("read the driver's version", pynvml.nvmlSystemGetDriverVersion))


def stop() -> None:
    _call("stop", pynvml.nvmlShutdown)


def gpus() -> tuple[list[Gpu], list[str]]:
    """Returns the devices, and why any other card could not be read. A card with MIG instances is listed as those."""
    devices: list[Gpu] = []
    faults = []
    for index in range(_call("count the GPUs", pynvml.nvmlDeviceGetCount)):
        try:
            card = _call(f"open GPU {index}", pynvml.nvmlDeviceGetHandleByIndex, index)
            devices += [_describe(handle, card, index) for handle in list(_instances(card)) or [card]]
        except NvmlError as error:
            faults.append(str(error))
    return devices, faults


def compute_processes(gpu: Gpu) -> dict[int, int | None]:
    """Returns bytes by PID, or None where the driver gives no figure. Clients of MPS are included."""
    return compute_list(gpu).memory


def compute_list(gpu: Gpu) -> ComputeList:
    """Returns what `compute_processes` does, and what there is to know of MPS.

    While MPS lists clients, their server is in the compute list. It is known if no other process is there beside them.
    """
    rows, clients = _rows(gpu, "Compute"), _rows_if_kept(gpu, "MPSCompute")
    others = {row.pid for row in rows} - {client.pid for client in clients}
    server = others.pop() if clients and len(others) == 1 else None
    return ComputeList(_memory_by_pid(rows + clients), server, bool(clients))


def graphics_processes(gpu: Gpu) -> dict[int, int | None]:
    """Returns bytes by PID for those that draw. It is empty where there is no such list, as on a MIG instance."""
    return _memory_by_pid(_rows_if_kept(gpu, "Graphics"))


def utilisation(gpu: Gpu) -> int | None:
    """Returns the percentage of time in which it was lately busy, or None without such a figure, as under MIG."""
    try:
        percent = int(_call("read the utilisation", pynvml.nvmlDeviceGetUtilizationRates, gpu.handle).gpu)
    except NvmlError:
        return None
    return percent if percent <= 100 else None


def process_utilisation(gpu: Gpu, since: int) -> list[UtilisationSample] | None:
    """Returns a sample for each process that was busy since a time in microseconds, or None if the query fails.

    No sample may also mean that the driver takes none. Encoding, decoding and use of the memory bus count too.
    """
    try:
        rows = _call("read the utilisation by process", pynvml.nvmlDeviceGetProcessUtilization, gpu.handle, since)
    except NvmlError as error:
        return [] if error.code in (pynvml.NVML_ERROR_NOT_FOUND, pynvml.NVML_SUCCESS) else None
    return [
        UtilisationSample(row.pid, row.timeStamp, max(row.smUtil, row.encUtil, row.decUtil, min(row.memUtil, 1)))
        for row in rows
        if row.pid
    ]


def _memory_by_pid(rows: list[Any]) -> dict[int, int | None]:
    """A PID may be listed twice for the same memory, so figures are never summed."""
    return {row.pid: row.usedGpuMemory for row in sorted(rows, key=lambda row: row.usedGpuMemory or 0)}


def _rows_if_kept(gpu: Gpu, kind: str) -> list[Any]:
    """Returns no rows where the driver keeps no such list."""
    try:
        return _rows(gpu, kind)
    except NvmlError as error:
        if error.code in _ABSENT:
            return []
        raise


def _rows(gpu: Gpu, kind: str) -> list[Any]:
    """Reads one of NVML's lists of processes, with the newest version of the query that the driver has."""
    version, attempts_left = 3, _LIST_ATTEMPTS
    while True:
        query = getattr(pynvml, f"nvmlDeviceGet{kind}RunningProcesses_v{version}")
        try:
            return list(_call(f"list the processes on GPU {gpu.index}", query, gpu.handle))
        except NvmlError as error:
            if error.code == pynvml.NVML_ERROR_FUNCTION_NOT_FOUND and version == 3:
                version = 2
            elif error.code == pynvml.NVML_ERROR_INSUFFICIENT_SIZE and attempts_left:
                attempts_left -= 1
            else:
                raise


def _instances(card: Any) -> Iterator[Any]:
    """Yields the handles of a card's MIG instances, if MIG is on."""
    mode = _unless(_ABSENT, "read the MIG mode", pynvml.nvmlDeviceGetMigMode, card)
    if mode and mode[0] == pynvml.NVML_DEVICE_MIG_ENABLE:
        for slot in range(_call("count MIG instances", pynvml.nvmlDeviceGetMaxMigDeviceCount, card)):
            handle = _unless(_EMPTY_SLOT, "open a MIG instance", pynvml.nvmlDeviceGetMigDeviceHandleByIndex, card, slot)
            if handle:
                yield handle


def _describe(handle: Any, card: Any, index: int) -> Gpu:
    memory = _unless(_WITHHELD, f"read the memory of GPU {index}", pynvml.nvmlDeviceGetMemoryInfo, handle)
    uuid = _call(f"read the UUID of GPU {index}", pynvml.nvmlDeviceGetUUID, handle)
    mode = _unless(_OPTIONAL, f"read the compute mode of GPU {index}", pynvml.nvmlDeviceGetComputeMode, card)
    return Gpu(
        uuid=uuid if masks.is_by_uuid(uuid) else f"GPU-{uuid}",  # a Jetson leaves the prefix out
        name=_call(f"read the name of GPU {index}", pynvml.nvmlDeviceGetName, handle),
        memory=memory.total if memory and memory.total else None,
        index=index,
        handle=handle,
        mig_path=None if handle is card else _mig_path(handle, card),
        compute_mode=_COMPUTE_MODES.get(mode, "default"),
    )


def _mig_path(instance: Any, card: Any) -> str | None:
    """Returns the instance's older name in a mask, if the driver gives all its parts."""
    parts = [
        _unless(_OPTIONAL, "identify a MIG instance", pynvml.nvmlDeviceGetUUID, card),
        _unless(_OPTIONAL, "identify a MIG instance", pynvml.nvmlDeviceGetGpuInstanceId, instance),
        _unless(_OPTIONAL, "identify a MIG instance", pynvml.nvmlDeviceGetComputeInstanceId, instance),
    ]
    return None if None in parts else "MIG-{}/{}/{}".format(*parts)


def _unless(codes: tuple[int, ...], action: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls NVML, and returns None if that fails with one of these codes."""
    try:
        return _call(action, function, *arguments)
    except NvmlError as error:
        if error.code in codes:
            return None
        raise


def _call(action: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls NVML. `action` completes "NVML could not ..." in the error."""
    try:
        return function(*arguments)
    except (pynvml.NVMLError, pynvml.NVMLLibraryMismatchError) as error:
        raise NvmlError(action, error) from error
