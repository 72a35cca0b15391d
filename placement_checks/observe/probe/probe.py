"""The core of the probe: it writes down what its process sees of its own GPUs. The other parts tell it when to look.

A *reading* is the process's own view at one moment: its mask, the devices and contexts that libcuda has, and the
figures of torch's allocator (see `self_reading.Figures`). To *look* is to take a reading, and journal it if it differs
from the last. A *sample* is the view from outside: the host's sampler, another process, reads NVML.

The probe changes nothing that it observes: it does not start CUDA, import torch or the user's code, or touch the mask.
Nor can it hang or break the job that it lives in:

- A thread waits only briefly for the probe's lock (see `turns`), and a look lets go of it to wait for a sample.
- A failure is journalled as a `RecordingFailure`, which keeps the run from passing.
- A signal handler of the job may raise anywhere, so an event is written before it is remembered as written.
- Once the run's folder has gone, the process has outlived its run, and the probe does nothing more.
"""

import _thread
import atexit
import functools
import os
import sys
import time
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING

from placement_checks import startup
from placement_checks.gpu.masks import MASK, ORDER
from placement_checks.observe import ids, procfs
from placement_checks.observe.journal.events import (
    CONTEXT_CREATION_SECONDS,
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
from placement_checks.observe.journal.journal import DRIVER, WORKER_VARIABLE, Journal, now
from placement_checks.observe.probe.allocator import AllocatorReader
from placement_checks.observe.probe.turns import Turns
from placement_checks.startup import wrapping

if TYPE_CHECKING:
    from placement_checks.observe.probe.self_reading import Figures

POLL_SECONDS = 0.25
"""The time between two looks of the polling thread."""
_CALL_TO_PICKLING_SECONDS = 0.001
"""The time from the end of an actor's call to the pickling of its result. A look that recent need not be repeated."""
_SAMPLER_REST_SECONDS = 30.0
"""For how long a sampler that did not answer is not asked again, so that it cannot hold up the job at every look."""
_DRIVER_LIBRARIES = ("libcuda.so", "libEGL_nvidia.so", "libGLX_nvidia.so")
_ENDING_SIGNALS = (1, 2, 3, 9, 15)
"""HUP, INT, QUIT, KILL and TERM; the `signal` module is slow to import."""


def _harmless(method: Callable[["Probe"], None]) -> Callable[["Probe"], None]:
    """Guards a method: its failure is recorded and never reaches the job, and after the run it is not called at all."""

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
    """One process's observer of its own GPU state, and its identity in the journal.

    `start_probe` makes it as Python starts, and it lasts as long as the process. In a fork it begins anew, under the
    child's name. Its methods are called on the job's own threads, from hooks:

    - `work_probe` calls `begin_work`, `end_task` and `begin_trial` as Ray's work comes and goes, and looks at the end
      of each of an actor's calls. Those paths are hot, which is why there are cheaper kinds of `look`.
    - The hooks of `installation` call `loaded_cuda`, `signalling` and `ending`.
    - The harness's code in a driver calls `become_driver`.

    In a driver or a worker, a polling thread also looks every `POLL_SECONDS`. Any other process has that thread only
    while torch has a device that is not in use yet.
    """

    def __init__(self, run_folder: str) -> None:
        self.journal = Journal(run_folder)
        self.allocator = AllocatorReader(self.fault)
        self.on_change: Callable[..., None] = lambda *_: None
        """Called under the lock with the mask, the fixed devices and the contexts of each reading that has changed."""
        self.on_cuda_loaded: Callable[[], None] = lambda: None
        self._run_folder = run_folder
        self._sampler_rests_until = 0.0
        self._has_parents_cuda = False
        self._forked_from: tuple[str, ...] = ()
        self._faults: set[str] = set()
        self._begin()

    def _begin(self) -> None:
        """Sets all the state that a fork must not inherit, and journals the process's start."""
        self.lock = Turns()
        pid = os.getpid()
        key = procfs.key(pid)
        self.process = key or ids.nameless(pid)
        """The process's name in the journal."""
        if key is None:
            self.fault("a process could not read /proc, as when no descriptor is free")
        self.worker = os.environ.get(WORKER_VARIABLE)
        """The assignment (a task, an actor's life or the driver) that the process is at, or descends from."""
        self._last: Figures | None = None
        """The reading that was last journalled."""
        self._readings_begun = self._newest_noted = 0
        """Readings are numbered, since a finalizer or a signal handler can take a newer one in the midst of another."""
        self._is_polling = False
        self._polls_for_good = False
        self._is_exiting = False
        self._looked_at = 0.0
        self._empty_since: dict[str, float] = {}
        """By device, when its context was first seen to be empty."""
        self._is_settled = True
        """Whether NVML has been sampled beside the present contexts and peaks, or there are none."""
        self._has_gpus = False
        self._has_loaded_cuda = False
        self._has_other_driver = False
        self._count_from([])
        self.journal.write(
            Started(
                process=self.process,
                name=procfs.name(pid),
                worker=self.worker,
                mask=os.environ.get(MASK),
                order=os.environ.get(ORDER),
                forked_from=self._forked_from,
            )
        )

    @_harmless
    def forked(self) -> None:
        """Python calls this in the child of each fork."""
        # What a fork inherits of a started CUDA is its parent's state, not its own.
        # The driver's locks may even be held for good, by a thread that the fork lacks.
        # libcuda is asked too, since the fork may have come in the midst of the reading that first found CUDA started.
        libcuda = sys.modules.get("placement_checks.gpu.libcuda")
        if self._has_started_cuda() or getattr(libcuda, "fixed_devices", None):
            self._has_parents_cuda = True
        self._forked_from = (self.process, *self._forked_from)
        self._begin()

    @property
    def is_over(self) -> bool:
        """Whether the process is known to have outlived its run."""
        return self.journal.is_over

    @property
    def may_ask_cuda(self) -> bool:
        """Whether libcuda and torch may be asked: not in a fork with its parent's started CUDA, nor after the run."""
        return not (self._has_parents_cuda or self.journal.is_over)

    @property
    def is_driver_side(self) -> bool:
        """Whether the process is neither a Ray worker nor a worker's child."""
        return self.worker == DRIVER

    def become_driver(self, *, is_masked_by_ray: bool = False) -> None:
        """Called as the process is about to start Ray or to join it. From then on it polls."""
        self.journal.write(BecameDriver(process=self.process, is_masked_by_ray=is_masked_by_ray))
        self.look()
        self._polls_for_good = True
        self._keep_looking()

    def begin_work(self, *, has_gpus: bool) -> "Figures":
        """Returns the reading with which a task or an actor begins. The caller holds the lock, and journals it."""
        last = self._last
        if last and _is_off_the_gpus(last) and _self_reading().still_holds(last, self.allocator, self.may_ask_cuda):
            reading, requests = last, self._requests
        else:
            reading, requests = self._read()
        self._readings_begun = self._newest_noted = self._readings_begun + 1  # it overtakes any that is under way
        self._last, self._has_gpus = reading, has_gpus
        self._count_from(requests)
        # A setup hook, or an earlier task, may have opened a context already.
        self._is_steady = self._is_settled = _is_off_the_gpus(reading)
        self._polls_for_good = True
        if not self._is_polling:
            self._keep_looking()
        return reading

    def end_task(self) -> None:
        """Looks as a task ends, and has NVML sampled if the process's own reading may miss something.

        A GPU task may have a context that libcuda does not know of, such as a renderer's. And without the allocator's
        figures only NVML can say how much memory it took.
        """
        self.look()
        if self._has_gpus and not (self._has_context() and self.allocator.may_be_read):
            self.sample()

    def begin_trial(self) -> None:
        """Called as an actor that Tune reuses goes over to another trial, whose allocations are counted afresh."""
        if self.has_unused_device:  # a first use that nobody has noticed yet is the last trial's
            self.look()
        if not self.is_over:
            with self.lock:
                self._count_from(self._read()[1])

    @property
    def has_unused_device(self) -> bool:
        """Whether torch has started CUDA, and by the last reading has left a device unused: empty, or unopened."""
        last = self._last
        if last is None or not (self.allocator.has_started and self.may_ask_cuda):
            return False
        return len(last["used"]) < len(last["fixed"] or ())

    @property
    def awaits_use(self) -> bool:
        """Whether torch has started CUDA and has no context yet, or an empty one. That mostly lasts only a moment."""
        last = self._last
        return last is not None and self.has_unused_device and bool(_empty_contexts(last) or not last["contexts"])

    def is_empty(self, device: str) -> bool:
        """Whether the last reading found a context there that torch had put nothing in."""
        return self._last is not None and device in _empty_contexts(self._last)

    def torch_starting(self) -> None:
        """Called as torch starts CUDA, before it has opened any context. The process then polls until all is in use.

        A subprocess is often ended from outside, without a last reading. So it must tell of use as that begins.
        """
        self.allocator.has_started = True
        self.look()
        if self.has_unused_device:
            self._keep_looking()

    @_harmless
    def look_for_use(self) -> None:
        """Looks only if an unused device has been opened or used. This is for moments that come in quick succession."""
        last = self._last
        if last is None or not self.has_unused_device:
            return
        # While every context is in use, nothing else can come into use without a new one.
        if not _empty_contexts(last) and _self_reading().has_same_contexts(last):
            return
        reading = self._read()[0]
        if (reading["contexts"], reading["used"]) != (last["contexts"], last["used"]):
            self.look()

    @_harmless
    def look_for_new_context(self) -> None:
        """Looks as a value leaves an actor, and cheaply if all devices have a context or it has only just looked."""
        last = self._last
        if last and last["contexts"] and last["contexts"] == last["fixed"]:
            if not self._is_steady:
                self.look_for_use()
        elif last and last["contexts"] and self._is_steady and now() - self._looked_at < _CALL_TO_PICKLING_SECONDS:
            if not _self_reading().has_same_contexts(last):
                self.look()
        else:
            self.look()

    @_harmless
    def look(self) -> None:
        """Journals a reading if anything has changed, and has NVML sampled at once if the change was on a device."""
        with self.lock:
            is_same = self._is_steady and _self_reading().still_holds(self._last, self.allocator, self.may_ask_cuda)
            unsettled = None if is_same else self._read_and_note()
        self._looked_at = now()
        if unsettled:
            self._settle(unsettled)
        for ask_simulator in startup.unmodelled_uses:
            use = ask_simulator()
            if use:
                self.journal.write(Unmodelled(process=self.process, since=use[0], reason=use[1]))

    @_harmless
    def sample(self) -> None:
        """Has the host's sampler read NVML, and waits until it has."""
        from placement_checks.observe.journal.sample_requests import request_sample

        if now() >= self._sampler_rests_until and not request_sample(self._run_folder):
            self._sampler_rests_until = now() + _SAMPLER_REST_SECONDS
            self._check_run()

    @_harmless
    def exiting(self) -> None:
        """Called by `atexit`. The polling thread must stay out of the libraries, which Python will take apart."""
        self._is_exiting = True
        self.ending()

    @_harmless
    def ending(self) -> None:
        """Takes the last reading before an exit or an exec, with a sample if the process may be on a GPU."""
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
        """Journals that ctypes has opened libcuda. A crash before the next reading may then hide a context."""
        if self.may_ask_cuda and not self._has_loaded_cuda:
            self.journal.write(CudaLoaded(process=self.process, **self._read()[0]))
            self._has_loaded_cuda = True
            self.on_cuda_loaded()

    def signalling(self, target: int, signal: int) -> None:
        """Has NVML sampled before the process sends a signal, which may leave its receiver no last reading.

        `target` is a PID or, below 1, a process group, as for `os.kill`.
        """
        self._check_run()
        if self.is_over:
            return
        pids = [target] if target > 0 else procfs.group(-target or os.getpgrp())
        if os.getpid() in pids:
            self.look()
        self.sample()
        if signal in _ENDING_SIGNALS:
            for process in filter(None, map(procfs.key, pids)):
                self.journal.write(Signalled(process=process))

    def fault(self, message: str) -> None:
        """Journals that something could not be recorded, once for each message. The run can then not pass."""
        if message not in self._faults:
            self.journal.write(RecordingFailure(process=self.process, message=message))
            self._faults.add(message)

    def _check_run(self) -> None:
        """Finds out whether the run is over, unless its folder may be missing because it has yet to be made.

        On a cluster's new node a worker can start before the folder is there. It writes nothing and begins no work
        until then.
        """
        if self.journal.has_been_used or self._polls_for_good:
            self.journal.check_folder()

    @_harmless
    def _look_for_other_driver(self) -> None:
        """Journals a driver for graphics, video or OpenCL in a GPU worker that sees no context of its own.

        If NVML lists a worker that tells of no context, its probe is suspected of having fallen silent. Such a driver
        is the innocent explanation, since libcuda does not know of its contexts.
        """
        if self._has_gpus and not self._has_other_driver and not self._has_context():
            from placement_checks.observe.probe.native_libraries import has_other_driver

            if has_other_driver():
                self._has_other_driver = True
                self.journal.write(OtherDriverLoaded(process=self.process))

    def _has_young_empty_context(self, reading: "Figures") -> bool:
        """Whether an empty context is so new that the driver may still be building it.

        NVML's figure for it may then still be rising, and only a later reading can show that this was no allocation.
        """
        empty = _empty_contexts(reading)
        if not empty:
            return False
        moment = now()
        youngest = max(self._empty_since.setdefault(device, moment) for device in empty)
        return moment - youngest < CONTEXT_CREATION_SECONDS + 2 * POLL_SECONDS

    def _read_and_note(self) -> "Figures | None":
        """Takes a reading under the lock, and journals what is new. Returns it if NVML must be sampled beside it."""
        self._is_steady = False
        number = self._readings_begun = self._readings_begun + 1
        reading, requests = self._read()
        if number < self._newest_noted:  # overtaken, as by a finalizer: it would undo a newer reading
            return None
        self._newest_noted = number
        if self._has_young_empty_context(reading):
            self._is_settled = False
        if reading != self._last:
            self._note_change(reading)
        if requests != self._requests:
            self._note_allocations(reading, requests)
        if not self._is_settled:
            return reading
        self._is_steady = not (_empty_contexts(reading) or self._awaits_allocation(reading))
        return None

    def _awaits_allocation(self, reading: "Figures") -> bool:
        """Whether this task or trial may yet have its first request on a device that has a context already."""
        fixed = reading["fixed"]
        if fixed is None or not reading["peak"]:
            return bool(reading["peak"])
        return not self._allocating_ordinals.issuperset(map(fixed.index, reading["contexts"]))

    def _note_change(self, reading: "Figures") -> None:
        """Journals the reading, unless only `held` and `freed` have moved, as they do all the time in a busy job."""
        last = self._last
        changed = {name for name, value in reading.items() if last is None or value != last.get(name)}
        if changed & {"contexts", "peak"}:
            self._is_settled = _is_off_the_gpus(reading)
        if changed - {"held", "freed"}:
            self.journal.write(Changed(process=self.process, **reading))
            self._last = reading
            self.on_change(reading["mask"], reading["fixed"], reading["contexts"])

    def _settle(self, reading: "Figures") -> None:
        """Has NVML sampled, and journals the reading as `Settled` if it has held meanwhile.

        Only then are NVML's figure and the allocator's of one moment. A busy workload can spoil many tries, but each
        look tries again, and the workload rests at the end of a call.
        """
        self.sample()
        sampled_at = now()
        with self.lock:
            if not self.is_over and self._read()[0] == reading:
                self.journal.write(Settled(process=self.process, at=sampled_at, **reading))
                self._is_settled = True

    def _count_from(self, requests: list[int]) -> None:
        """Begins to count allocations afresh, for a new task or trial, from these counts of the allocator's."""
        self._is_steady = False
        """Whether the last reading left nothing to wait for: no sample, no first use and no first allocation.

        A look then only asks whether that reading still holds, which is quicker than to take another."""
        self._requests: list[int] = requests
        """By ordinal, how many requests the allocator had served at the last reading."""
        self._counted_since = now()
        self._allocating_ordinals: set[int] = set()
        """The devices whose first allocation in this task or trial has been journalled."""

    def _note_allocations(self, reading: "Figures", requests: list[int]) -> None:
        """Journals only the first on each device in a task or a trial, so that a busy workload adds no more lines."""
        earlier = dict(enumerate(self._requests))
        # A count that fell was reset, and has grown from nothing since.
        grown = {ordinal for ordinal, count in enumerate(requests) if count not in (0, earlier.get(ordinal))}
        ordinals = sorted(grown - self._allocating_ordinals)
        if ordinals:
            self.journal.write(Allocated(process=self.process, ordinals=ordinals, since=self._counted_since, **reading))
            self._allocating_ordinals |= grown
        self._requests = requests or self._requests

    def _read(self) -> "tuple[Figures, list[int]]":
        """Returns a reading and, by ordinal, how many requests torch's allocator has served."""
        read: Callable[..., tuple[Figures, list[int]]] = _self_reading().read
        with self.lock:
            return read(self.allocator, self.may_ask_cuda)

    def _has_started_cuda(self) -> bool:
        return self._last is not None and self._last["fixed"] is not None

    def _has_context(self) -> bool:
        return bool(self._last and self._last["contexts"])

    @_harmless
    def _keep_looking(self) -> None:
        """Starts the polling thread, unless it runs.

        A first thread changes how a script forks. So this is only for processes that have threads anyway: Ray's own,
        and those in which CUDA has started.
        """
        # The thread must import nothing itself. Were the job to fork meanwhile, the module would stay locked there.
        from placement_checks.observe.journal import sample_requests  # noqa: F401
        from placement_checks.observe.probe import native_libraries, self_reading  # noqa: F401

        with self.lock:
            if not (self._is_polling or self._is_exiting):
                # Not a `threading.Thread`, which the job would find among its own.
                _thread.start_new_thread(wrapping.observe, ("the probe's thread", self._poll))
                self._is_polling = True

    def _poll(self) -> None:
        while True:
            time.sleep(POLL_SECONDS)
            if self._is_exiting:
                return
            self._look_unprompted()
            with self.lock:  # so that `_keep_looking` cannot count on a thread that has decided to end
                if self.is_over or not (self._polls_for_good or self.has_unused_device):
                    self._is_polling = False
                    return

    @_harmless
    def _look_unprompted(self) -> None:
        self._check_run()
        self.look()
        self._look_for_other_driver()


def _empty_contexts(reading: "Figures") -> list[str]:
    """The devices on which torch has opened a context and put nothing in it."""
    return [device for device in reading["contexts"] if device not in reading["used"]]


def _is_off_the_gpus(reading: "Figures") -> bool:
    return not (reading["contexts"] or reading["peak"])


@functools.cache
def _self_reading() -> ModuleType:
    """Imports that module late, since ctypes is slow to load, and only once, since it is needed for every task."""
    from placement_checks.observe.probe import self_reading

    return self_reading


current: Probe | None = None
"""This process's probe. None outside a run."""


def start_probe(run_folder: str) -> Probe:
    """Makes this process's probe, and has it told of forks, of failed hooks and of the exit."""
    global current
    current = Probe(run_folder)
    os.register_at_fork(after_in_child=current.forked)
    wrapping.on_fault(current.fault)
    atexit.register(wrapping.observe, "the exit", current.exiting)  # before any other handler, so it runs last
    return current
