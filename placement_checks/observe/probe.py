"""Lives in every Python process of a run, and writes down what that process sees of its GPUs.

It changes nothing that it observes: it does not start CUDA, import torch or the user's code, or touch the mask.
"""

import _thread
import atexit
import functools
import os
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from placement_checks.observe import journal, procfs
from placement_checks.observe.events import BecameDriver, Changed, Fault, Settled, Started
from placement_checks.observe.journal import DRIVER, WORKER_VARIABLE, Journal
from placement_checks.startup import wrapping

if TYPE_CHECKING:
    from placement_checks.observe.self_reading import Figures

_POLL_SECONDS = 0.25
_REST_AFTER_SILENCE = 30.0


class Probe:
    def __init__(self, run_folder: str) -> None:
        self.journal = Journal(run_folder)
        self._run_folder = run_folder
        self._sampler_rests_until = 0.0
        self._may_ask_cuda = True
        self._begin()

    def _begin(self) -> None:
        self.lock = _thread.RLock()
        self.process = procfs.key(os.getpid()) or f"{os.getpid()}/0"
        self.worker = os.environ.get(WORKER_VARIABLE)
        """The assignment that the process is at, or descends from."""
        self._last: Figures | None = None
        self._is_polling = False
        self._is_settled = True
        mask, order = os.environ.get("CUDA_VISIBLE_DEVICES"), os.environ.get("CUDA_DEVICE_ORDER")
        name = procfs.name(os.getpid())
        self.journal.write(Started(process=self.process, name=name, worker=self.worker, mask=mask, order=order))

    def forked(self) -> None:
        # What a fork inherits of a started CUDA is its parent's state, not its own.
        self._may_ask_cuda = self._may_ask_cuda and not self._has_started_cuda()
        self._begin()

    @property
    def is_driver_side(self) -> bool:
        """Whether it is neither a Ray worker nor a worker's child."""
        return self.worker == DRIVER

    def become_driver(self) -> None:
        self.journal.write(BecameDriver(process=self.process))
        self.look()
        self._keep_looking()

    def begin_work(self) -> "Figures":
        """A task or an actor begins. The caller holds the lock, and journals the reading."""
        figures = self._last = self._read()
        # A setup hook may have opened a context already.
        self._is_settled = not (figures["contexts"] or figures["peak"])
        self._keep_looking()
        return figures

    def look_for_new_context(self) -> None:
        """Cheaper than `look` for a process that has a context wherever it can have one."""
        if not (self._last and self._last["contexts"] and self._last["contexts"] == self._last["fixed"]):
            self.look()

    def look(self) -> None:
        """Write a reading if anything changed, and have NVML read at once if the change was on a device."""
        with self.lock:
            reading, last = self._read(), self._last
            if reading == last and self._is_settled:
                return
            changed = {name for name, value in reading.items() if last is None or value != last.get(name)}
            if changed - {"held", "freed"}:
                self._last = reading
                self.journal.write(Changed(process=self.process, **reading))
            if changed & {"contexts", "peak"}:
                self._is_settled = not (reading["contexts"] or reading["peak"])
            if not self._is_settled:  # a busy workload can spoil many tries, but it rests at the end of a call
                self.sample()
                sampled_at = journal.now()
                if self._read() == reading:  # so NVML's figure and the allocator's are of one moment
                    self.journal.write(Settled(process=self.process, at=sampled_at, **reading))
                    self._is_settled = True

    def sample(self) -> None:
        from placement_checks.observe.sample_requests import request_sample

        if journal.now() >= self._sampler_rests_until and not request_sample(self._run_folder):
            self._sampler_rests_until = journal.now() + _REST_AFTER_SILENCE

    def ending(self) -> None:
        try:
            self.look()
            if self._has_started_cuda() or _has_mapped_libcuda():
                self.sample()
        except Exception as error:
            self.fault(f"the last reading failed: {error!r}")

    def fault(self, message: str) -> None:
        self.journal.write(Fault(process=self.process, message=message))

    def _read(self) -> "Figures":
        return _reader()(self._may_ask_cuda)

    def _has_started_cuda(self) -> bool:
        return self._last is not None and self._last["fixed"] is not None

    def _keep_looking(self) -> None:
        """Only for Ray's own processes: a thread in a plain script would change how it forks."""
        if not self._is_polling:
            self._is_polling = True
            _thread.start_new_thread(self._poll, ())

    def _poll(self) -> None:
        try:
            while True:
                time.sleep(_POLL_SECONDS)
                self.look()
        except Exception as error:
            self.fault(f"the probe stopped: {error!r}")


current: Probe | None = None


def install(run_folder: str) -> Probe:
    global current
    probe = current = Probe(run_folder)
    os.register_at_fork(after_in_child=probe.forked)
    _watch_endings(probe)
    wrapping.on_fault(probe.fault)
    return probe


@functools.cache
def _reader() -> Callable[[bool], "Figures"]:
    """Imported late, since ctypes is slow to load, and once, since it is called for every task."""
    from placement_checks.observe import self_reading

    return self_reading.read


def _watch_endings(probe: Probe) -> None:
    """A context of a few milliseconds is seen only if NVML is read before its process goes."""
    exit_at_once, send_signal = os._exit, os.kill

    def _exit(status: int) -> None:  # how multiprocessing's children end
        probe.ending()
        exit_at_once(status)

    def kill(pid: int, signal: int, /) -> None:  # how a pool ends its children
        if signal:
            probe.sample()
        send_signal(pid, signal)

    atexit.register(probe.ending)
    for wrapper in (_exit, kill):
        wrapper.__module__, wrapper.__qualname__ = "os", wrapper.__name__  # so that pickle finds it by name
        setattr(os, wrapper.__name__, wrapper)


def _has_mapped_libcuda() -> bool:
    with open("/proc/self/maps", "rb") as maps:
        return b"/libcuda.so" in maps.read()
