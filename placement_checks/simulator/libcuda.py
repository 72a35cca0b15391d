"""The functions of the simulated `libcuda.so.1`, for callers that use it through `ctypes`, as the probe does.

They are those for listing devices and for primary contexts. A `CUdevice` is the device's ordinal.
"""

import ctypes
import uuid
from collections.abc import Callable
from ctypes import POINTER, c_int, c_size_t, c_uint, c_void_p
from typing import Any

from placement_checks.simulator.abi import Export, write_string
from placement_checks.simulator.driver import CudaStatus, DriverError, SimulatedDriver

CUDA_VERSION = 13000
"""CUDA 13.0, as `cuDriverGetVersion` gives it: 1000 times the major version, plus 10 times the minor."""


class Libcuda:
    """The library's table of symbols. Each method answers through its pointer arguments, as the C function does."""

    def __init__(self, driver: SimulatedDriver) -> None:
        self._driver = driver
        self._exports = {
            "cuInit": _export(self._init, c_uint),
            "cuDriverGetVersion": _export(self._version, POINTER(c_int)),
            "cuDeviceGetCount": _export(self._count, POINTER(c_int)),
            "cuDeviceGet": _export(self._device, POINTER(c_int), c_int),
            "cuDeviceGetName": _export(self._name, c_void_p, c_int, c_int),
            "cuDeviceGetUuid": _export(self._card_uuid, c_void_p, c_int),
            "cuDeviceGetUuid_v2": _export(self._device_uuid, c_void_p, c_int),
            "cuDeviceTotalMem_v2": _export(self._memory, POINTER(c_size_t), c_int),
            "cuDevicePrimaryCtxGetState": _export(self._state, c_int, POINTER(c_uint), POINTER(c_int)),
            "cuDevicePrimaryCtxRetain": _export(self._retain, POINTER(c_void_p), c_int),
            "cuDevicePrimaryCtxRelease": _export(driver.release, c_int),
            "cuDevicePrimaryCtxRelease_v2": _export(driver.release, c_int),
        }

    def find(self, symbol: str) -> Export | None:
        return self._exports.get(symbol)

    def _init(self, flags: int) -> None:
        if flags != 0:
            raise DriverError(CudaStatus.INVALID_VALUE)
        self._driver.initialise()

    def _version(self, version: Any) -> None:
        version[0] = CUDA_VERSION

    def _count(self, count: Any) -> None:
        count[0] = len(self._driver.devices())

    def _device(self, device: Any, ordinal: int) -> None:
        self._driver.device(ordinal)
        device[0] = ordinal

    def _name(self, address: int, capacity: int, ordinal: int) -> None:
        write_string(address, capacity, self._driver.device(ordinal).name)

    def _card_uuid(self, address: int, ordinal: int) -> None:
        _write_uuid(address, self._driver.machine.uuids[self._driver.device(ordinal).card_index])

    def _device_uuid(self, address: int, ordinal: int) -> None:
        _write_uuid(address, self._driver.device(ordinal).uuid)

    def _memory(self, size: Any, ordinal: int) -> None:
        size[0] = self._driver.device(ordinal).memory

    def _state(self, ordinal: int, flags: Any, active: Any) -> None:
        active[0] = self._driver.context(ordinal) is not None
        flags[0] = 0

    def _retain(self, handle: Any, ordinal: int) -> None:
        handle[0] = id(self._driver.retain(ordinal))


def _export(function: Callable[..., None], *argument_types: Any) -> Export:
    """Exports a function so that it returns a `CUresult`: for a null pointer, for a `DriverError`, or for success."""

    def call(*arguments: Any) -> int:
        if any(not argument for argument, kind in zip(arguments, argument_types, strict=True) if _is_pointer(kind)):
            return CudaStatus.INVALID_VALUE
        try:
            function(*arguments)
        except DriverError as error:
            return error.status
        return CudaStatus.SUCCESS

    return Export(call, argument_types)


def _is_pointer(kind: Any) -> bool:
    return kind not in (c_int, c_uint)


def _write_uuid(address: int, prefixed: str) -> None:
    ctypes.memmove(address, uuid.UUID(prefixed.partition("-")[2]).bytes, 16)
