"""The one gateway to NVML. A failed query raises, so that it can never be taken for an idle GPU."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import pynvml

from placement_checks.errors import HarnessError
from placement_checks.gpu import masks

_LIST_ATTEMPTS = 8
_ABSENT = (pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)
_WITHHELD = (pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_NO_PERMISSION)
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


class NvmlError(HarnessError):
    def __init__(self, action: str, error: Any) -> None:
        self.code: int | None = getattr(error, "value", None)
        cause = _CAUSES.get(self.code or 0)
        super().__init__(f"NVML could not {action}: {error}" + (f" ({cause})" if cause else ""))

    @property
    def means_no_driver(self) -> bool:
        """As opposed to a driver that is present but broken."""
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


def start() -> str:
    """Initialise NVML, and give the driver's version."""
    _call("start", pynvml.nvmlInit)
    return str(_call("read the driver's version", pynvml.nvmlSystemGetDriverVersion))


def stop() -> None:
    _call("stop", pynvml.nvmlShutdown)


def gpus() -> tuple[list[Gpu], list[str]]:
    """The devices, and why any other card could not be read."""
    found: list[Gpu] = []
    faults = []
    for index in range(_call("count the GPUs", pynvml.nvmlDeviceGetCount)):
        try:
            card = _call(f"open GPU {index}", pynvml.nvmlDeviceGetHandleByIndex, index)
            found += [_describe(handle, card, index) for handle in list(_instances(card)) or [card]]
        except NvmlError as error:
            faults.append(str(error))
    return found, faults


def compute_processes(gpu: Gpu) -> dict[int, int | None]:
    """Bytes by PID, or None where the driver gives no figure. Clients of MPS are included."""
    return compute_processes_and_mps_server(gpu)[0]


def compute_processes_and_mps_server(gpu: Gpu) -> tuple[dict[int, int | None], int | None]:
    """While MPS lists clients, their server is in the compute list; it is known if nobody else is."""
    rows, clients = _rows(gpu, "Compute"), []
    try:
        clients = _rows(gpu, "MPSCompute")
    except NvmlError as error:
        if error.code not in _ABSENT:
            raise
    others = {row.pid for row in rows} - {client.pid for client in clients}
    return _merge(rows + clients), others.pop() if clients and len(others) == 1 else None


def graphics_processes(gpu: Gpu) -> dict[int, int | None]:
    """Empty where the driver keeps no such list, as on a MIG instance, on which nothing can draw."""
    try:
        return _merge(_rows(gpu, "Graphics"))
    except NvmlError as error:
        if error.code in _ABSENT:
            return {}
        raise


def utilisation(gpu: Gpu) -> int | None:
    """The percentage of time in which it was lately busy. No verdict rests on it, so any failure is None."""
    try:
        return int(_call("read the utilisation", pynvml.nvmlDeviceGetUtilizationRates, gpu.handle).gpu)
    except NvmlError:
        return None


def _merge(rows: list[Any]) -> dict[int, int | None]:
    """A PID may be listed twice for the same memory, so figures are never summed."""
    return {row.pid: row.usedGpuMemory for row in sorted(rows, key=lambda row: row.usedGpuMemory or 0)}


def _rows(gpu: Gpu, kind: str) -> list[Any]:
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
    mode = _unless(_ABSENT, "read the MIG mode", pynvml.nvmlDeviceGetMigMode, card)
    if mode and mode[0] == pynvml.NVML_DEVICE_MIG_ENABLE:
        for slot in range(_call("count MIG instances", pynvml.nvmlDeviceGetMaxMigDeviceCount, card)):
            if handle := _unless(
                _EMPTY_SLOT, "open a MIG instance", pynvml.nvmlDeviceGetMigDeviceHandleByIndex, card, slot
            ):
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
    parts = [
        _unless(_OPTIONAL, "identify a MIG instance", pynvml.nvmlDeviceGetUUID, card),
        _unless(_OPTIONAL, "identify a MIG instance", pynvml.nvmlDeviceGetGpuInstanceId, instance),
        _unless(_OPTIONAL, "identify a MIG instance", pynvml.nvmlDeviceGetComputeInstanceId, instance),
    ]
    return None if None in parts else "MIG-{}/{}/{}".format(*parts)


def _unless(codes: tuple[int, ...], action: str, function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return _call(action, function, *arguments)
    except NvmlError as error:
        if error.code in codes:
            return None
        raise


def _call(action: str, function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except (pynvml.NVMLError, pynvml.NVMLLibraryMismatchError) as error:
        raise NvmlError(action, error) from error
