"""Finds and ends the processes of one run, and no others."""

import contextlib
import ctypes
import os
import signal
import time
from collections.abc import Callable, Container, Iterable
from pathlib import Path

from placement_checks import startup
from placement_checks.observe import procfs
from placement_checks.observe.journal.events import SamplerStarted, Started
from placement_checks.observe.journal.journal import Journal

_prctl = ctypes.CDLL(None).prctl
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_PATIENCE = 10.0  # a process that is stuck in the driver cannot be killed at all


def adopt_orphans() -> None:
    """From now on no descendant can leave this process's tree, not even a daemon."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def end_with_parent() -> None:
    """Have the kernel kill this process when its parent ends."""
    _prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)


def reap_orphans(spare: Container[int | None]) -> None:
    """Collect the adopted processes that have ended, as init would: to `kill -0`, a zombie is still alive.

    `spare` are the children whose status somebody is waiting for.
    """
    with contextlib.suppress(ChildProcessError):
        while (child := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)) and child.si_pid not in spare:
            os.waitpid(child.si_pid, 0)


def descendants(condition: Callable[[int], bool] = lambda _pid: True) -> set[int]:
    """The living ones of this process that meet the condition."""
    found = set()
    for pid in with_descendants({os.getpid()}) - {os.getpid()}:
        with contextlib.suppress(ProcessLookupError):
            if _is_alive(pid) and condition(pid):
                found.add(pid)
    return found


def end_trees(roots: set[int]) -> None:
    """End these processes, and their descendants."""
    doomed = with_descendants(roots)
    kill_until_gone(lambda: doomed & descendants())


def end_descendants() -> None:
    def find() -> set[int]:
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        return with_descendants({os.getpid()}) - {os.getpid()}

    kill_until_gone(find)


def end_strays(run_folder: Path) -> None:
    """For processes that are not this one's descendants: finds them by the journal and by their environment."""
    # Other events can name a stranger that the sampler saw on a card.
    events = Journal(run_folder).stream(routine=False)
    journalled = {it.process for it in events if isinstance(it, Started | SamplerStarted) and not it.relayed}

    def belongs(pid: int) -> bool:
        key = procfs.key(pid)
        marked = procfs.initial_environment(pid).get(startup.PROBE_VARIABLE) == str(run_folder)
        return key is not None and procfs.is_alive(key) and (marked or key in journalled)

    kill_until_gone(lambda: with_descendants(set(filter(belongs, procfs.pids()))))


def with_descendants(pids: set[int]) -> set[int]:
    parents = {pid: procfs.parent(pid) for pid in procfs.pids()}
    while more := {pid for pid, parent in parents.items() if parent in pids} - pids:
        pids = pids | more
    return pids


def kill_until_gone(find: Callable[[], set[int]]) -> None:
    deadline = time.monotonic() + _PATIENCE
    while (found := find()) and time.monotonic() < deadline:
        send(found, signal.SIGKILL)
        time.sleep(0.01)


def wait_until(condition: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)


def send(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, number)


def _is_alive(pid: int) -> bool:
    key = procfs.key(pid)
    return key is not None and procfs.is_alive(key)
