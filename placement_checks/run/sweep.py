"""Ends the processes of one run, and no others."""

import contextlib
import ctypes
import os
import signal
import time
from collections.abc import Callable
from pathlib import Path

from placement_checks import startup
from placement_checks.observe import procfs
from placement_checks.observe.events import SamplerStarted, Started
from placement_checks.observe.journal import Journal

_PR_SET_CHILD_SUBREAPER = 36
_PATIENCE = 10.0  # a process that is stuck in the driver cannot be killed at all


def adopt_orphans() -> None:
    """From now on no descendant can leave this process's tree, not even a daemon."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def end_descendants() -> None:
    def find() -> set[int]:
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        return _with_descendants({os.getpid()}) - {os.getpid()}

    _kill_until_gone(find)


def end_strays(run_folder: Path) -> None:
    """For processes that are not this one's descendants: finds them by the journal and by their environment."""
    # Other events can name a stranger that the sampler saw on a card.
    events = Journal(run_folder).stream(routine=False)
    journalled = {it.process for it in events if isinstance(it, Started | SamplerStarted) and not it.relayed}

    def belongs(pid: int) -> bool:
        key = procfs.key(pid)
        marked = procfs.initial_environment(pid).get(startup.PROBE_VARIABLE) == str(run_folder)
        return key is not None and procfs.is_alive(key) and (marked or key in journalled)

    _kill_until_gone(lambda: _with_descendants(set(filter(belongs, procfs.pids()))))


def _with_descendants(pids: set[int]) -> set[int]:
    parents = {pid: procfs.parent(pid) for pid in procfs.pids()}
    while more := {pid for pid, parent in parents.items() if parent in pids} - pids:
        pids = pids | more
    return pids


def _kill_until_gone(find: Callable[[], set[int]]) -> None:
    deadline = time.monotonic() + _PATIENCE
    while (found := find()) and time.monotonic() < deadline:
        for pid in found:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.01)
