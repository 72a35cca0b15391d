"""Finds and ends the processes of one run, and no others.

The keeper adopts orphans, so the processes of its run are exactly its descendants, and most functions here act on the
calling process's own. `simulate` uses them in the same way. `end_strays` is for a process that has no such tree: the
harness (the process that the user started) after its keeper was killed, and `node_keeper`.
"""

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
"""Options of `prctl`, from <linux/prctl.h>."""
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
        while child := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            if child.si_pid in spare:
                return
            os.waitpid(child.si_pid, 0)


def descendants(condition: Callable[[int], bool] = lambda _pid: True) -> set[int]:
    """The living descendants of this process that meet the condition."""
    living = set()
    for pid in with_descendants({os.getpid()}) - {os.getpid()}:
        with contextlib.suppress(ProcessLookupError):
            if _is_alive(pid) and condition(pid):
                living.add(pid)
    return living


def end_trees(roots: set[int]) -> None:
    """Kill these descendants of this process, and their own descendants."""
    doomed = with_descendants(roots)
    kill_until_gone(lambda: doomed & descendants())


def end_descendants() -> None:
    """Kill all descendants of this process, and collect them, so that not even a zombie is left."""

    def find() -> set[int]:
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        return with_descendants({os.getpid()}) - {os.getpid()}

    kill_until_gone(find)


def end_strays(run_folder: Path) -> None:
    """Kill a run's processes that need not descend from this one. The journal and their environment tell them."""
    # Other events can name a stranger that the sampler saw on a card.
    events = Journal(run_folder).stream(routine=False)
    journalled = {
        event.process for event in events if isinstance(event, Started | SamplerStarted) and not event.relayed
    }

    def belongs(pid: int) -> bool:
        is_marked = procfs.initial_environment(pid).get(startup.PROBE_VARIABLE) == str(run_folder)
        return _is_alive(pid) and (is_marked or procfs.key(pid) in journalled)

    kill_until_gone(lambda: with_descendants(set(filter(belongs, procfs.pids()))))


def with_descendants(pids: set[int]) -> set[int]:
    """These processes and all their descendants, zombies included."""
    parents = {pid: procfs.parent(pid) for pid in procfs.pids()}
    while more := {pid for pid, parent in parents.items() if parent in pids} - pids:
        pids = pids | more
    return pids


def kill_until_gone(find: Callable[[], set[int]]) -> None:
    """Kill what `find` returns until it returns nothing, since a process can fork meanwhile. It gives up in the end."""
    deadline = time.monotonic() + _PATIENCE
    while pids := find():
        if time.monotonic() >= deadline:
            return
        send(pids, signal.SIGKILL)
        time.sleep(0.01)


def wait_until(condition: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)


def send(pids: Iterable[int], number: int) -> None:
    """Send a signal to each of the processes that is still there."""
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, number)


def _is_alive(pid: int) -> bool:
    key = procfs.key(pid)
    return key is not None and procfs.is_alive(key)
