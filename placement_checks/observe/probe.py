"""Lives in every Python process of a run, and writes down what that process is given and what it does.

It changes nothing that it observes: it does not start CUDA, import torch or the user's code, or touch the mask.
"""

import _thread
import atexit
import functools
import os
import time
from collections.abc import Callable
from typing import Any

from placement_checks import ray_internals
from placement_checks.observe import journal, procfs
from placement_checks.observe.journal import DRIVER, WORKER_VARIABLE, Journal
from placement_checks.startup import wrapping

_POLL_SECONDS = 0.25
_REST_AFTER_SILENCE = 30.0


class Probe:
    def __init__(self, run_folder: str) -> None:
        self.journal = Journal(run_folder)
        self._run_folder = run_folder
        self._last: dict[str, Any] = {}
        self._sampler_rests_until = 0.0
        self._may_ask_cuda = True
        self._begin()

    def _begin(self) -> None:
        self._lock = _thread.RLock()
        self._process = procfs.key(os.getpid())
        self._assignments = 0
        self._running_task: str | None = None
        self._last_terms: dict[str, Any] | None = None
        self._is_actor = False
        self._is_polling = False
        self._is_settled = True
        self._worker = os.environ.get(WORKER_VARIABLE)
        self._write(
            "process",
            name=procfs.name(os.getpid()),
            worker=self._worker,
            mask=os.environ.get("CUDA_VISIBLE_DEVICES"),
            order=os.environ.get("CUDA_DEVICE_ORDER"),
        )

    def forked(self) -> None:
        # What a fork inherits of a started CUDA is its parent's state, not its own.
        self._may_ask_cuda = self._may_ask_cuda and self._last.get("fixed") is None
        self._last = {}
        self._begin()

    @property
    def is_driver_side(self) -> bool:
        """Whether it is neither a Ray worker nor a worker's child."""
        return self._worker == DRIVER

    def become_driver(self) -> None:
        self._write("driver")
        self.look()
        self._keep_looking()

    def assigned(self, work: str, function: str, facts: ray_internals.Facts) -> None:
        with self._lock:
            self._assignments += 1
            self._worker = os.environ[WORKER_VARIABLE] = f"{self._process}#{self._assignments}"
            self._running_task = self._worker if facts["kind"] == "task" else None
            no_masks = os.environ.get("RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES", "")
            self._last = self._read()
            # A setup hook may have opened a context already.
            self._is_settled = not (self._last["contexts"] or self._last["peak"])
            self._is_actor = facts["kind"] == "actor"
            terms = {"no_masks": no_masks, **facts, **self._last}
            if terms == self._last_terms and self._is_settled and not facts["slots"]:
                self._write("repeated", id=self._worker, work=work, function=function)
            else:
                self._last_terms = terms
                self._write("assigned", id=self._worker, work=work, function=function, **terms)
        self._keep_looking()

    def call_ended(self) -> None:
        if not self._running_task:  # a task has its own end
            self.look()

    def pickled(self) -> None:
        """An actor may be killed as soon as its caller has the value, which could hide a new context."""
        if self._is_actor and (not self._last["contexts"] or self._last["contexts"] != self._last["fixed"]):
            self.look()

    def task_ended(self) -> None:
        with self._lock:
            self.look()
            if self._running_task:
                self._write("task_ended", id=self._running_task)
                self._running_task = None

    def submitted(self, work: str, holder: str | None) -> None:
        self.journal.write("submitted", work=work, by=self._worker, holder=holder)

    def trial_changed(self, change: str, trial: Any, detail: Any) -> None:
        from placement_checks.observe import holder_events

        if change == "status" and detail in ("TERMINATED", "ERROR"):
            self.sample()
        holder_events.trial_changed(self.journal, change, trial, detail)

    def look(self) -> None:
        """Write a reading if anything changed, and have NVML read at once if the change was on a device."""
        with self._lock:
            reading, last = self._read(), self._last
            if reading == last and self._is_settled:
                return
            changed = {name for name, value in reading.items() if value != last.get(name)}
            if changed - {"held", "freed"}:
                self._last = reading
                self._write("reading", **reading)
            if changed & {"contexts", "peak"}:
                self._is_settled = not (reading["contexts"] or reading["peak"])
            if not self._is_settled:  # a busy workload can spoil many tries, but it rests at the end of a call
                self.sample()
                sampled_at = journal.now()
                if self._read() == reading:  # so NVML's figure and the allocator's are of one moment
                    self._write("settled", at=sampled_at, **reading)
                    self._is_settled = True

    def sample(self) -> None:
        from placement_checks.observe.sample_requests import request_sample

        if journal.now() >= self._sampler_rests_until and not request_sample(self._run_folder):
            self._sampler_rests_until = journal.now() + _REST_AFTER_SILENCE

    def ending(self) -> None:
        try:
            self.look()
            if self._last["fixed"] is not None or _has_mapped_libcuda():
                self.sample()
        except Exception as error:
            self.fault(f"the last reading failed: {error!r}")

    def fault(self, message: str) -> None:
        self._write("fault", message=message)

    def _read(self) -> dict[str, Any]:
        return _reader()(self._may_ask_cuda)

    def _write(self, event: str, **fields: Any) -> None:
        self.journal.write(event, process=self._process, **fields)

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
    ray_internals.on_assignment(probe.assigned)
    ray_internals.on_call_end(probe.call_ended)
    ray_internals.on_task_end(probe.task_ended)
    ray_internals.on_pickled(probe.pickled)
    ray_internals.before_kill(probe.sample)
    ray_internals.on_submission(probe.submitted)
    ray_internals.on_trial_change(probe.trial_changed)
    ray_internals.keep_startup_code_in_workers()
    return probe


@functools.cache
def _reader() -> Callable[[bool], dict[str, Any]]:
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
