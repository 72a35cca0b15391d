"""Ends the processes of one run, and no others."""

import contextlib
import ctypes
import os
import signal
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import psutil

from placement_checks import startup
from placement_checks.observe import procfs
from placement_checks.observe.journal import Journal

_PR_SET_CHILD_SUBREAPER = 36
_PATIENCE = 10.0  # a process that is stuck in the driver cannot be killed at all


def adopt_orphans() -> None:
    """From now on no descendant can leave this process's tree, not even a daemon."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def end_descendants() -> None:
    def find() -> list[psutil.Process]:
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        return psutil.Process().children(recursive=True)

    _kill_until_gone(find)


def end_strays(run_folder: Path) -> None:
    """For when the keeper was killed: finds the run's processes by its journal and by their environment."""
    journalled = {event["process"] for event in Journal(run_folder).read_new() if _is_own_word(event["event"])}

    def belongs(pid: int) -> bool:
        key = procfs.key(pid)
        marked = procfs.initial_environment(pid).get(startup.PROBE_VARIABLE) == str(run_folder)
        return key is not None and procfs.is_alive(key) and (marked or key in journalled)

    def find() -> list[psutil.Process]:
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if belongs(process.pid):
                    found += [process, *process.children(recursive=True)]
        return found

    _kill_until_gone(find)


def _is_own_word(event: str) -> bool:
    """Other events can name a stranger that the sampler saw on a card."""
    return event in ("process", "sampler_started")


def _kill_until_gone(find: Callable[[], Iterable[psutil.Process]]) -> None:
    deadline = time.monotonic() + _PATIENCE
    while (found := list(find())) and time.monotonic() < deadline:
        for process in found:
            with contextlib.suppress(psutil.Error):
                process.send_signal(signal.SIGKILL)  # psutil first checks that the PID was not reused
        time.sleep(0.01)
