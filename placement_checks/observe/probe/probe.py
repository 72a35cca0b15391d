"""Lives in every Python process of a run, and writes down what that process sees of its GPUs.

It changes nothing that it observes: it does not start CUDA, import torch or the user's code, or touch the mask.

It cannot hang or break its host. A thread waits for its turn only briefly (see `turns`), and never for the sampler
during one. A failure is journalled as a `RecordingFailure`, which keeps the run from passing. A signal handler of the
job may raise anywhere, so an event is written before it is remembered as written. Once the run's folder has gone, the
process has outlived its run, and the probe does nothing more.
"""

import _thread
import atexit
import functools
import os
import sys
import time
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any

from placement_checks import startup
from placement_checks.observe import procfs
from placement_checks.observe.journal import journal
from placement_checks.observe.journal.events import (
    CREATION_SECONDS,
    Allocated,
    BecameDriver,
    Changed,
    CudaLoaded,
    LastReading,
    OtherDriverLoaded,
    RecordingFailure,
    Settled,
    Signalled,
    Started,
    Unmodelled,
)
from placement_checks.observe.journal.journal import DRIVER, WORKER_VARIABLE, Journal
from placement_checks.observe.probe import call_probe, children, pools, torch_probe
from placement_checks.observe.probe.turns import Turns
from placement_checks.startup import wrapping
from placement_checks.startup.import_hooks import when_imported

if TYPE_CHECKING:
    from placement_checks.observe.probe.self_reading import Figures

_POLL_SECONDS = 0.25
_JUST_NOW = 0.001
"""Seconds from the end of an actor's call to the pickling of its result."""
_REST_AFTER_SILENCE = 30.0
_DRIVER_LIBRARIES = ("libcuda.so", "libEGL_nvidia.so", "libGLX_nvidia.so")
_ENDING_SIGNALS = (1, 2, 3, 9, 15)
"""HUP, INT, QUIT, KILL and TERM; the `signal` module is slow to import."""


def _harmless(method: Callable[["Probe"], None]) -> Callable[["Probe"], None]:
    """Its failure is recorded, and never reaches the job. Once the run is over, it is not called at all."""

    @functools.wraps(method)
    def guarded(probe: "Probe") -> None:
        if probe.journal.is_over:
            return
        try:
            method(probe)
        except Exception as error:
            try:
                wrapping.pass_on_if_the_jobs(error)
                probe.fault(f"the probe's {method.__name__} failed: {error!r}")
            except (RecursionError, MemoryError):  # too little is left even to say so
                probe.journal.mark_incomplete()

    return guarded


class Probe:
    def __init__(self, run_folder: str) -> None:
        self.journal = Journal(run_folder)
        self._run_folder = run_folder
        self._sampler_rests_until = 0.0
        self._has_parents_cuda = False
        self.calls = call_probe.CallProbe(self)
        self.torch = torch_probe.TorchProbe(self)
        self._forked_from: tuple[str, ...] = ()
        self._faults: set[str] = set()
        self._begin()

    def _begin(self) -> None:
        self.lock = Turns()
        key = procfs.key(os.getpid())
        self.process = key or f"{os.getpid()}/0"
        if key is None:
            self.fault("a process could not read /proc, as when no descriptor is free")
        self.worker = os.environ.get(WORKER_VARIABLE)
        """The assignment that the process is at, or descends from."""
        self._last: Figures | None = None
        self._readings_begun = self._newest_noted = 0
        self._is_polling = False
        self._polls_for_good = False
        self._is_exiting = False
        self._looked_at = 0.0
        self._empty_since: dict[str, float] = {}
        """When each empty context was first seen."""
        self._is_settled = True
        self._has_gpus = False
        self._has_loaded_cuda = False
        self._has_other_driver = False
        self._count_from([])
        mask, order = os.environ.get("CUDA_VISIBLE_DEVICES"), os.environ.get("CUDA_DEVICE_ORDER")
        name = procfs.name(os.getpid())
        self.journal.write(
            Started(
                process=self.process,
                name=name,
                worker=self.worker,
                mask=mask,
                order=order,
                forked_from=self._forked_from,
            )
        )

    @_harmless
    def forked(self) -> None:
        # What a fork inherits of a started CUDA is its parent's state, not its own.
        # The driver's locks may even be held for good, by a thread that the fork lacks.
        libcuda = sys.modules.get("placement_checks.gpu.libcuda")
        if self._has_started_cuda() or getattr(libcuda, "fixed_devices", None):
            self._has_parents_cuda = True
        self.calls.forked()
        self._forked_from = (self.process, *self._forked_from)
        self._begin()

    @property
    def is_over(self) -> bool:
        """Whether the process is known to have outlived its run."""
        return self.journal.is_over

    @property
    def may_ask_cuda(self) -> bool:
        return not (self._has_parents_cuda or self.journal.is_over)

    @property
    def is_driver_side(self) -> bool:
        """Whether it is neither a Ray worker nor a worker's child."""
        return self.worker == DRIVER

    def become_driver(self, *, is_masked_by_ray: bool = False) -> None:
        self.journal.write(BecameDriver(process=self.process, is_masked_by_ray=is_masked_by_ray))
        self.look()
        self._polls_for_good = True
        self._keep_looking()

    def begin_work(self, *, has_gpus: bool) -> "Figures":
        """A task or an actor begins. The caller holds the lock, and journals the reading."""
        last = self._last
        is_off_the_gpus = last is not None and not (last["contexts"] or last["peak"])
        if last and is_off_the_gpus and _self_reading().still_holds(last, self.torch, self.may_ask_cuda):
            figures, counts = last, self._counts
        else:
            figures, counts = self._read()
        self._readings_begun = self._newest_noted = self._readings_begun + 1
        self._last, self._has_gpus = figures, has_gpus
        self._count_from(counts)
        self._is_steady = not (figures["contexts"] or figures["peak"])
        # A setup hook may have opened a context already.
        self._is_settled = self._is_steady
        self._polls_for_good = True
        if not self._is_polling:
            self._keep_looking()
        return figures

    def end_task(self) -> None:
        self.look()
        if self._has_gpus and not (self._last and self._last["contexts"]):
            self.sample()  # it may have a context that libcuda does not know of, such as a renderer's
        elif self._has_gpus and not self.torch.may_read_allocator:
            self.sample()  # only NVML can say how much it took

    def begin_trial(self) -> None:
        """An actor that Tune reuses goes over to another trial."""
        if self.has_unused_device:  # a first use that nobody has noticed yet is the last trial's
            self.look()
        if not self.is_over:
            with self.lock:
                self._count_from(self._read()[1])

    @property
    def has_unused_device(self) -> bool:
        """Whether torch has started CUDA, and by the last reading has left a device unused: empty, or unopened."""
        last = self._last
        if last is None or not (self.torch.has_started and self.may_ask_cuda):
            return False
        return len(last["used"]) < len(last["fixed"] or ())

    @property
    def awaits_use(self) -> bool:
        """Whether torch has no context yet, or an empty one. That mostly lasts only a moment."""
        last = self._last
        return last is not None and self.has_unused_device and bool(_empty(last) or not last["contexts"])

    def is_empty(self, device: str) -> bool:
        """Whether the last reading found a context there that torch had put nothing in."""
        return self._last is not None and device in _empty(self._last)

    def look_until_used(self) -> None:
        """A subprocess is often ended from outside, without a last reading. So it must tell of use as that begins."""
        self.look()
        if self.has_unused_device:
            self._keep_looking()

    @_harmless
    def look_for_use(self) -> None:
        """Cheaper than `look`, for moments that come in quick succession."""
        last = self._last
        if last is None or not self.has_unused_device:
            return
        # While every context is in use, nothing else can come into use without a new one.
        if not _empty(last) and _self_reading().has_same_contexts(last):
            return
        reading = self._read()[0]
        if (reading["contexts"], reading["used"]) != (last["contexts"], last["used"]):
            self.look()

    @_harmless
    def look_for_new_context(self) -> None:
        """Cheaper than `look` for a process that has a context wherever it can have one, or has only just looked."""
        last = self._last
        if last and last["contexts"] and last["contexts"] == last["fixed"]:
            if not self._is_steady:
                self.look_for_use()
        elif last and last["contexts"] and self._is_steady and journal.now() - self._looked_at < _JUST_NOW:
            if not _self_reading().has_same_contexts(last):
                self.look()
        else:
            self.look()

    @_harmless
    def look(self) -> None:
        """Write a reading if anything changed, and have NVML read at once if the change was on a device."""
        with self.lock:
            is_as_before = self._is_steady and _self_reading().still_holds(self._last, self.torch, self.may_ask_cuda)
            unsettled = None if is_as_before else self._read_and_note()
        self._looked_at = journal.now()
        if unsettled:
            self._settle(unsettled)
        for ask in startup.unmodelled_uses:
            if use := ask():
                self.journal.write(Unmodelled(process=self.process, since=use[0], reason=use[1]))

    @_harmless
    def sample(self) -> None:
        from placement_checks.observe.journal.sample_requests import request_sample

        if journal.now() >= self._sampler_rests_until and not request_sample(self._run_folder):
            self._sampler_rests_until = journal.now() + _REST_AFTER_SILENCE
            self._check_run()

    @_harmless
    def exiting(self) -> None:
        """Python is about to take itself apart, and then the libraries, which the polling thread must not be in."""
        self._is_exiting = True
        self.ending()

    @_harmless
    def ending(self) -> None:
        self._check_run()
        if self.is_over:
            return
        self.look()
        may_have_cuda = self._has_loaded_cuda or self._has_started_cuda()
        if may_have_cuda or procfs.has_mapped(os.getpid(), *_DRIVER_LIBRARIES):
            self.sample()
        if may_have_cuda:
            self.journal.write(LastReading(process=self.process))

    @_harmless
    def loaded_cuda(self) -> None:
        if self.may_ask_cuda and not self._has_loaded_cuda:
            self.journal.write(CudaLoaded(process=self.process, **self._read()[0]))
            self._has_loaded_cuda = True
            self.calls.loaded_cuda()

    def signalling(self, target: int, signal: int) -> None:
        """`target` is a PID or, below 1, a process group, as for `os.kill`."""
        self._check_run()
        if self.is_over:
            return
        pids = [target] if target > 0 else procfs.group(-target or os.getpgrp())
        if os.getpid() in pids:
            self.look()
        self.sample()
        for pid in pids if signal in _ENDING_SIGNALS else ():
            if process := procfs.key(pid):
                self.journal.write(Signalled(process=process))

    def fault(self, message: str) -> None:
        if message not in self._faults:
            self.journal.write(RecordingFailure(process=self.process, message=message))
            self._faults.add(message)

    def _check_run(self) -> None:
        """Finds out whether the run is over. A worker may start before its node has the folder, but not begin work."""
        if self.journal.has_been_used or self._polls_for_good:
            self.journal.check_folder()

    @_harmless
    def _look_for_other_driver(self) -> None:
        """A worker's silence about its row in NVML is suspect, unless that may be a context which libcuda lacks."""
        if self._has_gpus and not self._has_other_driver and not (self._last and self._last["contexts"]):
            from placement_checks.observe.probe.native_libraries import has_other_driver

            if has_other_driver():
                self._has_other_driver = True
                self.journal.write(OtherDriverLoaded(process=self.process))

    def _has_young_empty_context(self, reading: "Figures") -> bool:
        """NVML's figure for it may still be rising, and only a later reading can show that this was no allocation."""
        if not (empty := _empty(reading)):
            return False
        moment = journal.now()
        youngest = max(self._empty_since.setdefault(device, moment) for device in empty)
        return moment - youngest < CREATION_SECONDS + 2 * _POLL_SECONDS

    def _read_and_note(self) -> "Figures | None":
        """Gives the reading if NVML has yet to be read beside it."""
        self._is_steady = False
        number = self._readings_begun = self._readings_begun + 1
        reading, counts = self._read()
        if number < self._newest_noted:  # overtaken, as by a finalizer: it would undo a newer reading
            return None
        self._newest_noted = number
        if self._has_young_empty_context(reading):
            self._is_settled = False
        if reading != self._last:
            self._note(reading)
        if counts != self._counts:
            self._note_allocations(reading, counts)
        if not self._is_settled:
            return reading
        self._is_steady = not (_empty(reading) or self._awaits_allocation(reading))
        return None

    def _awaits_allocation(self, reading: "Figures") -> bool:
        """Whether this task or trial may yet have its first request on a device that has a context already."""
        fixed = reading["fixed"]
        if fixed is None or not reading["peak"]:
            return bool(reading["peak"])
        return not self._allocating.issuperset(map(fixed.index, reading["contexts"]))

    def _note(self, reading: "Figures") -> None:
        last = self._last
        changed = {name for name, value in reading.items() if last is None or value != last.get(name)}
        if changed & {"contexts", "peak"}:
            self._is_settled = not (reading["contexts"] or reading["peak"])
        if changed - {"held", "freed"}:
            self.journal.write(Changed(process=self.process, **reading))
            self._last = reading
            self.calls.account_for(reading["mask"], reading["fixed"], reading["contexts"])

    def _settle(self, reading: "Figures") -> None:
        """Has NVML read. A busy workload can spoil many tries, but it rests at the end of a call."""
        self.sample()
        sampled_at = journal.now()
        with self.lock:
            # Only if it held meanwhile are NVML's figure and the allocator's of one moment.
            if not self.is_over and self._read()[0] == reading:
                self.journal.write(Settled(process=self.process, at=sampled_at, **reading))
                self._is_settled = True

    def _count_from(self, counts: list[int]) -> None:
        self._is_steady = False
        """Whether the last reading left nothing to wait for: no sample, no first use and no first allocation."""
        self._counts: list[int] = counts
        self._counted_since = journal.now()
        self._allocating: set[int] = set()

    def _note_allocations(self, reading: "Figures", counts: list[int]) -> None:
        """Only the first on each device in a task or a trial, so that a busy workload adds nothing to the journal."""
        earlier = dict(enumerate(self._counts))
        # A count that fell was reset, and has grown from nothing since.
        grown = {ordinal for ordinal, count in enumerate(counts) if count not in (0, earlier.get(ordinal))}
        if ordinals := sorted(grown - self._allocating):
            self.journal.write(Allocated(process=self.process, ordinals=ordinals, since=self._counted_since, **reading))
            self._allocating |= grown
        self._counts = counts or self._counts

    def _read(self) -> "tuple[Figures, list[int]]":
        read: Callable[..., tuple[Figures, list[int]]] = _self_reading().read
        with self.lock:
            return read(self.torch, self.may_ask_cuda)

    def _has_started_cuda(self) -> bool:
        return self._last is not None and self._last["fixed"] is not None

    @_harmless
    def _keep_looking(self) -> None:
        """Only for Ray's own processes, or once CUDA has threads too: a first thread changes how a script forks."""
        # The thread must import nothing itself. Were the job to fork meanwhile, the module would stay locked there.
        from placement_checks.observe.journal import sample_requests  # noqa: F401
        from placement_checks.observe.probe import native_libraries, self_reading  # noqa: F401

        with self.lock:
            if not (self._is_polling or self._is_exiting):
                _thread.start_new_thread(wrapping.observe, ("the probe's thread", self._poll))
                self._is_polling = True

    def _poll(self) -> None:
        while True:
            time.sleep(_POLL_SECONDS)
            if self._is_exiting:
                return
            self._look_unprompted()
            with self.lock:
                if self.is_over or not (self._polls_for_good or self.has_unused_device):
                    self._is_polling = False
                    return

    @_harmless
    def _look_unprompted(self) -> None:
        self._check_run()
        self.look()
        self._look_for_other_driver()


def _empty(reading: "Figures") -> list[str]:
    return [device for device in reading["contexts"] if device not in reading["used"]]


current: Probe | None = None


def install(run_folder: str) -> Probe:
    global current
    probe = current = Probe(run_folder)
    os.register_at_fork(after_in_child=probe.forked)
    wrapping.on_fault(probe.fault)
    _watch_endings(probe)
    _watch_for_cuda(probe)
    torch_probe.install(probe)
    children.install(probe)
    pools.install(probe)
    call_probe.install(probe.calls)
    return probe


@functools.cache
def _self_reading() -> ModuleType:
    """Imported late, since ctypes is slow to load, and once, since it is called for every task."""
    from placement_checks.observe.probe import self_reading

    return self_reading


def _watch_endings(probe: Probe) -> None:
    """A context of a few milliseconds is seen only if NVML is read before its process goes."""

    def exit_at_once(original: Callable[[int], None], status: int) -> None:  # how multiprocessing's children end
        try:
            probe.ending()
        finally:  # whatever a signal handler raises meanwhile, or a fork would go on with its parent's code
            original(status)

    def kill(sign: int, original: Callable[[int, int], None], target: int, signal: int, /) -> None:
        if signal and isinstance(target, int):  # how a pool ends its children
            wrapping.observe("os.kill", probe.signalling, sign * target, signal)
        original(target, signal)

    def hook_messages(connections: Any) -> None:
        # A pool ends its children as soon as it has their results.
        for name in ("send", "send_bytes"):
            wrapping.before(connections.Connection, name, probe.look_for_use)

    when_imported("multiprocessing.connection", hook_messages)
    atexit.register(wrapping.observe, "the exit", probe.exiting)
    wrapping.around_os(_exit=exit_at_once, kill=functools.partial(kill, 1), killpg=functools.partial(kill, -1))


def _watch_for_cuda(probe: Probe) -> None:
    """Says at once that CUDA is starting, so that a crash before the next reading is known to hide something."""

    def opened(_: None, _library: Any, name: Any, mode: int = 0, *_rest: Any, **_keywords: Any) -> None:
        if (mode or 0) & os.RTLD_NOLOAD:
            return
        probe.torch.opened_library(str(name))
        if "libcuda.so" in str(name):
            probe.loaded_cuda()

    when_imported("ctypes", lambda ctypes: wrapping.after(ctypes.CDLL, "__init__", opened))
