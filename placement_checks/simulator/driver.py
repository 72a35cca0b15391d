"""The CUDA driver's state in one process: the devices that it sees, its contexts and their memory.

The simulated libcuda and torch's simulated runtime both call the one `SimulatedDriver` of their process. Each context
is written to the ledger, from which the simulated NVML of any process lists it. The ledger is the machine-wide record
of who has a context on which device.
"""

import ctypes
import enum
import os
import threading

from placement_checks.gpu import masks
from placement_checks.simulator import activity, ledger
from placement_checks.simulator.machine import Machine, SimulatedDevice

# Reading every other process's figure for each small tensor would be slow. So after one reading, up to this many more
# bytes may be allocated without another.
_HEADROOM = 2**20


class CudaStatus(enum.IntEnum):
    """The values of `CUresult` that the simulator gives."""

    SUCCESS = 0
    INVALID_VALUE = 1
    OUT_OF_MEMORY = 2
    NOT_INITIALIZED = 3
    DEVICE_UNAVAILABLE = 46
    NO_DEVICE = 100
    INVALID_DEVICE = 101
    INVALID_CONTEXT = 201
    SYSTEM_DRIVER_MISMATCH = 803


class DriverError(Exception):
    """A call of the driver failed with this status."""

    def __init__(self, status: CudaStatus) -> None:
        super().__init__(status)
        self.status = status


class PrimaryContext:
    """A process's one shared context on a device, which NVML lists from its creation until `close`.

    `SimulatedDriver` makes it at the first `retain`, and closes it at the last `release`. In between, torch's runtime
    calls `allocate` and `free`, reads the counters for `torch.cuda.memory_stats`, and notes its work in `activity`.
    Making one raises `DriverError` if the device is full, or its compute mode admits no more.
    """

    def __init__(self, machine: Machine, device: SimulatedDevice, thread: int, lock: threading.RLock) -> None:
        self.device = device
        self.references = 0
        self.allocated = 0
        self.peak = 0
        self.freed = 0
        self.allocations = 0
        self._listed = 0
        self._folder = folder = machine.contexts_folder
        self._lock = lock
        self._headroom = 0
        with ledger.exclusive(folder):
            if not _admits(machine, device):
                raise DriverError(CudaStatus.DEVICE_UNAVAILABLE)
            if self.free_memory() < device.card.context:
                raise DriverError(CudaStatus.OUT_OF_MEMORY)
            self.activity = activity.Log(machine.activity_folder, device.uuid, thread)
            self._row = ledger.OwnRow(folder, device.uuid, thread, device.card.context)

    @property
    def reserved(self) -> int:
        """What torch's allocator is said to hold.

        As on a real driver, NVML never shows more than this beyond the context's own cost, even in the middle of a
        free.
        """
        return max(self.allocated, self._listed)

    def free_memory(self) -> int:
        """Returns what no process on the device has taken."""
        return max(0, self.device.memory - sum(row.memory for row in ledger.rows(self._folder, self.device.uuid)))

    def allocate(self, size: int) -> None:
        """Takes memory on the device. Raises `DriverError` if all processes together leave too little."""
        with self._lock:
            if size <= self._headroom:
                self._headroom -= size
                self._add(size)
                return
            with ledger.exclusive(self._folder):
                left = self.free_memory() - size
                if left < 0:
                    raise DriverError(CudaStatus.OUT_OF_MEMORY)
                self._headroom = min(left, _HEADROOM)
                self._add(size)

    def free(self, size: int) -> None:
        with self._lock:
            self._add(-size)
            self.freed += size

    def close(self) -> None:
        self._row.remove()
        self.activity.close()

    def disown(self) -> None:
        """Leaves the context to the parent. A forked child calls this."""
        self._row.disown()
        self.activity.disown()

    def _add(self, size: int) -> None:
        """Changes the allocated bytes by `size`, and writes the new figure to the ledger."""
        self.allocated += size
        if size > 0:
            self.allocations += 1
        self.peak = max(self.peak, self.allocated)
        published = None
        # The garbage collector may free a tensor on this very thread, in the middle of a write.
        while published != self.allocated:
            published = self.allocated
            self._row.update(self.device.card.context + published)
        self._listed = self.allocated


class SimulatedDriver:
    """The driver as one process sees it. `libraries.driver` makes it.

    `initialise` must succeed before the other methods do. It reads the mask, `CUDA_VISIBLE_DEVICES`, and ordinals then
    number the devices that the mask left visible. A child that is forked after that can never use the driver. `loaded`
    says whether the process has loaded libcuda at all.

    The methods that only read take no lock, so an observer never waits for the workload.
    """

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.loaded = False
        self._status: CudaStatus | None = None
        self._visible: list[SimulatedDevice] = []
        self._thread = 0
        self._contexts: dict[int, PrimaryContext] = {}
        self._lock = threading.RLock()
        # Held across a fork, so that no child inherits a half-made entry or the machine-wide lock.
        os.register_at_fork(
            before=self._lock.acquire, after_in_parent=self._lock.release, after_in_child=self._enter_child
        )

    def initialise(self) -> None:
        """Does `cuInit`. The first success fixes the visible devices for good. A failure can be tried again."""
        with self._lock:
            self.loaded = True
            if self._status is None:
                self._start()
                self._status = CudaStatus.SUCCESS
        if self._status is not CudaStatus.SUCCESS:
            raise DriverError(self._status)

    def devices(self) -> list[SimulatedDevice]:
        if self._status is not CudaStatus.SUCCESS:
            raise DriverError(CudaStatus.NOT_INITIALIZED)
        return self._visible

    def device(self, ordinal: int) -> SimulatedDevice:
        if not 0 <= ordinal < len(self.devices()):
            raise DriverError(CudaStatus.INVALID_DEVICE)
        return self._visible[ordinal]

    def context(self, ordinal: int) -> PrimaryContext | None:
        """Returns the device's primary context, or None if it is not open."""
        self.device(ordinal)
        return self._contexts.get(ordinal)

    def retain(self, ordinal: int) -> PrimaryContext:
        """Adds a reference to the device's primary context, and opens that if need be."""
        with self._lock:
            device = self.device(ordinal)
            if ordinal not in self._contexts:
                self._contexts[ordinal] = PrimaryContext(self.machine, device, self._thread, self._lock)
            self._contexts[ordinal].references += 1
            return self._contexts[ordinal]

    def release(self, ordinal: int) -> None:
        """Drops a reference to the device's primary context, and closes that with the last."""
        with self._lock:
            context = self.context(ordinal)
            if context is None:
                raise DriverError(CudaStatus.INVALID_CONTEXT)
            context.references -= 1
            if context.references == 0:
                self._contexts.pop(ordinal).close()

    def _start(self) -> None:
        """Fixes the visible devices by the mask and the order that the environment has at this moment."""
        quirks = self.machine.quirks
        if quirks.driver_mismatch:
            raise DriverError(CudaStatus.SYSTEM_DRIVER_MISMATCH)
        devices = {device.uuid: device for device in self.machine.cuda_devices(_getenv("CUDA_DEVICE_ORDER"))}
        mig_paths = {
            f"MIG-{self.machine.uuids[device.card_index]}/{device.instance}/0": uuid
            for uuid, device in devices.items()
            if device.instance is not None
        }
        mask = _getenv("CUDA_VISIBLE_DEVICES")
        uuids = list(devices)
        if quirks.one_mig_instance and not masks.is_by_uuid(mask or ""):
            uuids = [uuid for uuid in uuids if devices[uuid].instance in (None, 1)]
        visible = masks.resolve(mask, uuids, mig_paths)
        if not visible:
            is_repeated = bool(masks.named(mask, uuids, mig_paths))
            raise DriverError(CudaStatus.INVALID_DEVICE if is_repeated else CudaStatus.NO_DEVICE)
        if quirks.one_mig_instance:
            visible = masks.first_instance_alone(visible)
        self._visible = [devices[uuid] for uuid in visible]
        self._thread = threading.get_native_id()

    def _enter_child(self) -> None:
        for context in self._contexts.values():
            context.disown()
        self._contexts.clear()
        if self._status is CudaStatus.SUCCESS:
            self._status = CudaStatus.NOT_INITIALIZED
        self._lock.release()


def _admits(machine: Machine, device: SimulatedDevice) -> bool:
    """Whether the card's compute mode allows one more context."""
    quirks = machine.quirks
    if device.card_index in quirks.exclusive_process and not quirks.mps:
        return all(row.graphics for row in ledger.rows(machine.contexts_folder, device.uuid))
    return device.card_index not in quirks.prohibited


def _getenv(name: str) -> str | None:
    """Reads a variable from libc, as the driver does. `os.environ` misses what native code writes."""
    getenv = ctypes.PyDLL(None).getenv
    getenv.restype = ctypes.c_char_p
    value: bytes | None = getenv(name.encode())
    return None if value is None else os.fsdecode(value)
