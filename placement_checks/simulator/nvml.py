"""The functions of the simulated `libnvidia-ml.so.1`, which the real `pynvml` calls through `ctypes`.

So Ray and the sampler run the same code as on real cards. The answers come from the machine's cards and its ledger of
contexts. The machine's quirks are read at each call. The ledger is the machine-wide record of who has a context on
which device. A quirk is a way in which some real driver departs from the ideal one.
"""

import ctypes
import enum
import functools
import time
import typing
from collections import Counter
from collections.abc import Callable
from ctypes import POINTER, c_char, c_char_p, c_int, c_uint, c_ulonglong, c_void_p
from typing import Any

from placement_checks.simulator import process_lists, utilisation
from placement_checks.simulator.abi import Export, write_string
from placement_checks.simulator.libcuda import CUDA_VERSION
from placement_checks.simulator.machine import Machine, SimulatedDevice

DRIVER_VERSION = "580.95.05"
_OLD_DRIVER_VERSION = "550.163.01"
_PROHIBITED, _EXCLUSIVE_PROCESS = 2, 3  # compute modes

_MIG_SLOTS = 7
"""How many MIG instances a card in MIG mode is said to have room for, unless it has been given more."""
_NOT_AVAILABLE = -1  # all ones, in an unsigned field
_SAMPLE_SLOTS = 100
"""The size that a query of utilisation by process asks its caller for, whatever the load."""
_HANG_POLL_SECONDS = 0.05
"""The pause between two checks of whether a simulated hang is over."""


class NvmlStatus(enum.IntEnum):
    """The values of `nvmlReturn_t` that the simulator gives."""

    SUCCESS = 0
    UNINITIALIZED = 1
    INVALID_ARGUMENT = 2
    NOT_SUPPORTED = 3
    NO_PERMISSION = 4
    NOT_FOUND = 6
    INSUFFICIENT_SIZE = 7
    GPU_IS_LOST = 15
    LIB_RM_VERSION_MISMATCH = 18


class _QueryFailure(Exception):
    """Ends a call with this status, which `Nvml._export` returns to the caller."""

    def __init__(self, status: NvmlStatus) -> None:
        self.status = status


class _Memory(ctypes.Structure):
    """NVML's `nvmlMemory_t`."""

    _fields_ = [(name, c_ulonglong) for name in ("total", "free", "used")]


class _MemoryV2(ctypes.Structure):
    """NVML's `nvmlMemory_v2_t`."""

    _fields_ = [("version", c_uint), *((name, c_ulonglong) for name in ("total", "reserved", "free", "used"))]


class _Pci(ctypes.Structure):
    """NVML's `nvmlPciInfo_t`."""

    _fields_ = [
        ("legacy_bus_id", c_char * 16),
        *((name, c_uint) for name in ("domain", "bus", "device", "device_id", "subsystem_id")),
        ("bus_id", c_char * 32),
    ]


class _ProcessInfo(ctypes.Structure):
    """NVML's `nvmlProcessInfo_t`."""

    _fields_ = [("pid", c_uint), ("memory", c_ulonglong), ("gpu_instance", c_uint), ("compute_instance", c_uint)]


class _Utilisation(ctypes.Structure):
    """NVML's `nvmlUtilization_t`."""

    _fields_ = [("gpu", c_uint), ("memory", c_uint)]


class _ProcessSample(ctypes.Structure):
    """NVML's `nvmlProcessUtilizationSample_t`."""

    _fields_ = [("pid", c_uint), ("timestamp", c_ulonglong), *((name, c_uint) for name in ("sm", "mem", "enc", "dec"))]


_MESSAGES = {int(status): ctypes.create_string_buffer(status.name.replace("_", " ").encode()) for status in NvmlStatus}
_UNKNOWN_MESSAGE = ctypes.create_string_buffer(b"Unknown Error")


class Nvml:
    """The library in one process: its table of symbols, and how often it has been initialised.

    `abi.Library` calls `find` for each symbol that a caller asks for. Queries work between `nvmlInit` and the matching
    `nvmlShutdown`, and answer through their pointer arguments. A device's handle is one more than its position in
    `_devices`, so that none is null.
    """

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        instances = [device for index in range(len(machine.cards)) for device in machine.instances(index)]
        self._devices = [*machine.whole_cards, *instances]
        self._initialisations: list[None] = []  # a count that needs no lock, and so survives a fork
        self._outgrown: Counter[tuple[str, str]] = Counter()  # for the quirk `growing_list`, by UUID and list
        number, handle, text = POINTER(c_uint), POINTER(c_void_p), (c_void_p, c_uint)
        self._exports = {
            "nvmlErrorString": Export(_error_string, (c_int,), c_void_p),
            "nvmlInit": Export(self._init),
            "nvmlInit_v2": Export(self._init),
            "nvmlInitWithFlags": Export(self._init),
            "nvmlShutdown": self._export(self._initialisations.pop),
            "nvmlSystemGetDriverVersion": self._export(lambda *out: _give_text(self._version(), *out), *text),
            "nvmlSystemGetNVMLVersion": self._export(lambda *out: _give_text(f"13.{self._version()}", *out), *text),
            "nvmlSystemGetCudaDriverVersion": self._export(functools.partial(_give, CUDA_VERSION), number),
            "nvmlSystemGetCudaDriverVersion_v2": self._export(functools.partial(_give, CUDA_VERSION), number),
            "nvmlDeviceGetCount_v2": self._export(functools.partial(_give, len(machine.cards)), number),
            "nvmlDeviceGetHandleByIndex_v2": self._export(self._handle_by_index, c_uint, handle),
            "nvmlDeviceGetHandleByUUID": self._export(self._handle_by_uuid, c_char_p, handle),
            "nvmlDeviceGetUUID": self._query(self._uuid, *text),
            "nvmlDeviceGetName": self._query(lambda device, *out: _give_text(device.name, *out), *text),
            "nvmlDeviceGetIndex": self._query(lambda device, out: _give(device.card_index, out), number),
            "nvmlDeviceGetMinorNumber": self._query(lambda device, out: _give(device.card_index, out), number),
            "nvmlDeviceGetComputeMode": self._query(self._compute_mode, number),
            "nvmlDeviceGetCudaComputeCapability": self._query(_capability, number, number),
            "nvmlDeviceGetMemoryInfo": self._query(self._memory, POINTER(_Memory)),
            "nvmlDeviceGetMemoryInfo_v2": self._query(self._memory, POINTER(_MemoryV2)),
            "nvmlDeviceGetUtilizationRates": self._query(self._card_utilisation, POINTER(_Utilisation)),
            "nvmlDeviceGetProcessUtilization": self._query(self._samples, POINTER(_ProcessSample), number, c_ulonglong),
            "nvmlDeviceGetPciInfo_v3": self._query(_pci, POINTER(_Pci)),
            "nvmlDeviceGetMigMode": self._query(_mig_mode, number, number),
            "nvmlDeviceGetMaxMigDeviceCount": self._query(_mig_slots, number),
            "nvmlDeviceGetMigDeviceHandleByIndex": self._query(self._mig_handle, c_uint, handle),
            "nvmlDeviceGetGpuInstanceId": self._query(lambda device, out: _give(_instance(device), out), number),
            "nvmlDeviceGetComputeInstanceId": self._query(_compute_instance, number),
            "nvmlDeviceIsMigDeviceHandle": self._query(lambda device, out: _give(bool(device.instance), out), number),
        }
        for kind in typing.get_args(process_lists.Kind):
            query = self._query(functools.partial(self._processes, kind), number, POINTER(_ProcessInfo))
            self._exports |= {f"nvmlDeviceGet{kind}RunningProcesses_{version}": query for version in ("v2", "v3")}

    def find(self, symbol: str) -> Export | None:
        if symbol.endswith("RunningProcesses_v3") and self._machine.quirks.no_v3_queries:
            return None
        # Monitors, Ray's among them, expect that a card may not support a query, but not that the symbol is missing.
        unsupported = Export(lambda: NvmlStatus.NOT_SUPPORTED) if symbol.startswith("nvmlDeviceGet") else None
        return self._exports.get(symbol, unsupported)

    def _export(self, function: Callable[..., None], *argument_types: Any) -> Export:
        """Exports a function that needs NVML to be initialised, so that it returns a status."""

        def call(*arguments: Any) -> int:
            if not self._initialisations:
                return NvmlStatus.UNINITIALIZED
            try:
                function(*arguments)
            except _QueryFailure as failure:
                return failure.status
            return NvmlStatus.SUCCESS

        return Export(call, argument_types)

    def _query(self, function: Callable[..., None], *argument_types: Any) -> Export:
        """Exports a function whose first argument is a device. The caller passes that device's handle."""

        def call(handle: int | None, *arguments: Any) -> None:
            if not handle or handle > len(self._devices):
                raise _QueryFailure(NvmlStatus.INVALID_ARGUMENT)
            function(self._reachable(self._devices[handle - 1]), *arguments)

        return self._export(call, c_void_p, *argument_types)

    def _reachable(self, device: SimulatedDevice) -> SimulatedDevice:
        """Returns the device, unless a quirk has lost its card or forbids it."""
        quirks = self._machine.quirks
        if device.card_index in quirks.lost:
            raise _QueryFailure(NvmlStatus.GPU_IS_LOST)
        if device.card_index in quirks.no_permission:
            raise _QueryFailure(NvmlStatus.NO_PERMISSION)
        return device

    def _hang_in(self, call: str) -> None:
        while self._machine.quirks.hang == call:
            time.sleep(_HANG_POLL_SECONDS)

    def _init(self) -> int:
        self._hang_in("init")
        if self._machine.quirks.driver_mismatch:
            return NvmlStatus.LIB_RM_VERSION_MISMATCH
        self._initialisations.append(None)
        return NvmlStatus.SUCCESS

    def _version(self) -> str:
        return _OLD_DRIVER_VERSION if self._machine.quirks.one_mig_instance else DRIVER_VERSION

    def _uuid(self, device: SimulatedDevice, address: int | None, capacity: int) -> None:
        _give_text(device.uuid.removeprefix("GPU-" if self._machine.quirks.bare_uuids else ""), address, capacity)

    def _compute_mode(self, device: SimulatedDevice, out: Any) -> None:
        quirks = self._machine.quirks
        mode = _PROHIBITED if device.card_index in quirks.prohibited else 0
        _give(_EXCLUSIVE_PROCESS if device.card_index in quirks.exclusive_process else mode, out)

    def _give_handle(self, device: SimulatedDevice, out: Any) -> None:
        _give(self._devices.index(self._reachable(device)) + 1, out)

    def _handle_by_index(self, index: int, out: Any) -> None:
        if index >= len(self._machine.cards):
            raise _QueryFailure(NvmlStatus.INVALID_ARGUMENT)
        self._give_handle(self._devices[index], out)

    def _handle_by_uuid(self, uuid: bytes | None, out: Any) -> None:
        if self._machine.quirks.lost:
            raise _QueryFailure(NvmlStatus.GPU_IS_LOST)
        device = next((device for device in self._devices if device.uuid.encode() == uuid), None)
        if device is None:
            raise _QueryFailure(NvmlStatus.NOT_FOUND)
        self._give_handle(device, out)

    def _mig_handle(self, device: SimulatedDevice, index: int, out: Any) -> None:
        _require_mig_card(device)
        if index >= len(device.card.mig):
            raise _QueryFailure(NvmlStatus.NOT_FOUND if index < _MIG_SLOTS else NvmlStatus.INVALID_ARGUMENT)
        self._give_handle(self._machine.instances(device.card_index)[index], out)

    def _memory(self, device: SimulatedDevice, out: Any) -> None:
        used = min(device.memory, process_lists.used_memory(self._machine, device))
        out[0].total, out[0].used, out[0].free = device.memory, used, device.memory - used

    def _processes(self, kind: process_lists.Kind, device: SimulatedDevice, count: Any, out: Any) -> None:
        """Fills in a process list. `count` holds the buffer's capacity on entry, and the list's length on return."""
        self._hang_in("process_query")
        quirks = self._machine.quirks
        if quirks.process_query_unsupported:
            raise _QueryFailure(NvmlStatus.NOT_SUPPORTED)
        rows = process_lists.listed(self._machine, device, kind)
        capacity, count[0] = count[0] if out else 0, len(rows)
        if len(rows) > capacity:
            raise _QueryFailure(NvmlStatus.INSUFFICIENT_SIZE)
        if rows and self._outgrown[device.uuid, kind] < quirks.growing_list:
            self._outgrown[device.uuid, kind] += 1
            count[0] = capacity + 1
            raise _QueryFailure(NvmlStatus.INSUFFICIENT_SIZE)
        self._outgrown[device.uuid, kind] = 0
        for position, row in enumerate(rows):
            ids = (_NOT_AVAILABLE, _NOT_AVAILABLE) if row.instance is None else (row.instance, 0)
            out[position] = _ProcessInfo(row.pid, _NOT_AVAILABLE if row.memory is None else row.memory, *ids)

    def _card_utilisation(self, device: SimulatedDevice, out: Any) -> None:
        if device.card.mig or self._machine.quirks.card_utilisation_unsupported:
            raise _QueryFailure(NvmlStatus.NOT_SUPPORTED)
        out[0] = _Utilisation(gpu=utilisation.of_card(self._machine, device))

    def _samples(self, device: SimulatedDevice, out: Any, count: Any, since: int) -> None:
        """Fills in utilisation by process. `count` holds the buffer's capacity on entry, and the rows' on return."""
        if device.card.mig or self._machine.quirks.process_utilisation_unsupported:
            raise _QueryFailure(NvmlStatus.NOT_SUPPORTED)
        if not out or not count[0]:
            count[0] = _SAMPLE_SLOTS
            raise _QueryFailure(NvmlStatus.INSUFFICIENT_SIZE)
        rows = utilisation.of_processes(self._machine, device, since)
        capacity, count[0] = count[0], len(rows)
        if not rows:
            raise _QueryFailure(NvmlStatus.NOT_FOUND)
        if len(rows) > capacity:
            raise _QueryFailure(NvmlStatus.INSUFFICIENT_SIZE)
        for position, row in enumerate(rows):
            out[position] = _ProcessSample(*row)


def _give(value: int, out: Any) -> None:
    """Writes an answer through the caller's pointer."""
    if not out:
        raise _QueryFailure(NvmlStatus.INVALID_ARGUMENT)
    out[0] = value


def _give_text(text: str, address: int | None, capacity: int) -> None:
    if not address:
        raise _QueryFailure(NvmlStatus.INVALID_ARGUMENT)
    if len(text.encode()) >= capacity:
        raise _QueryFailure(NvmlStatus.INSUFFICIENT_SIZE)
    write_string(address, capacity, text)


def _error_string(status: int) -> int:
    return ctypes.addressof(_MESSAGES.get(status, _UNKNOWN_MESSAGE))


def _capability(device: SimulatedDevice, major: Any, minor: Any) -> None:
    major[0], minor[0] = device.card.capability


def _pci(device: SimulatedDevice, out: Any) -> None:
    bus = device.card_index + 1
    out[0] = _Pci(legacy_bus_id=b"0000:%02X:00.0" % bus, bus=bus, bus_id=b"00000000:%02X:00.0" % bus)


def _require_mig_card(device: SimulatedDevice) -> None:
    if not device.card.mig or device.instance is not None:
        raise _QueryFailure(NvmlStatus.NOT_SUPPORTED)


def _instance(device: SimulatedDevice) -> int:
    if device.instance is None:
        raise _QueryFailure(NvmlStatus.NOT_SUPPORTED)
    return device.instance


def _compute_instance(device: SimulatedDevice, out: Any) -> None:
    _instance(device)
    _give(0, out)


def _mig_mode(device: SimulatedDevice, current: Any, pending: Any) -> None:
    _require_mig_card(device)
    current[0] = pending[0] = 1


def _mig_slots(device: SimulatedDevice, out: Any) -> None:
    _give(max(_MIG_SLOTS, len(device.card.mig)) if device.card.mig else 0, out)
