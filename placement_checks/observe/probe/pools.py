"""The probe's hooks on subprocesses that outlast one task and serve the next: fork servers and process pools.

A subprocess inherits a variable that names the assignment which started it. In a reused worker that can be a task
that is long over, so these hooks say whom the subprocess works for now.
"""

import functools
import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from placement_checks.observe import procfs
from placement_checks.observe.journal.events import Delegated
from placement_checks.observe.journal.journal import WORKER_VARIABLE
from placement_checks.startup.import_hooks import when_imported
from placement_checks.startup.wrapping import after, around, observe

if TYPE_CHECKING:
    from placement_checks.observe.probe.probe import Probe

_EXECUTORS = ("concurrent.futures.process", "joblib.externals.loky.process_executor", "loky.process_executor")
"""Modules with a `ProcessPoolExecutor`. joblib keeps one between calls, without being asked to."""
_SERVED = "_placement_checks_worker"
"""An attribute of a pool: the assignment that last gave it work."""


def install(probe: "Probe") -> None:
    when_imported("multiprocessing.spawn", functools.partial(_hook_fork_server, probe))
    when_imported("multiprocessing.pool", lambda module: _hook_pool(probe, module.Pool, "_check_running", _of_pool))
    for name in _EXECUTORS:
        when_imported(name, lambda module: _hook_pool(probe, module.ProcessPoolExecutor, "submit", _of_executor))


def _hook_fork_server(probe: "Probe", spawn: Any) -> None:
    """The asker's name travels with the working folder and the path, which multiprocessing hands over afresh."""

    def pack(preparation: dict[str, Any], *_: Any, **__: Any) -> None:
        preparation[WORKER_VARIABLE] = probe.worker

    def unpack(preparation: dict[str, Any]) -> None:
        worker = preparation.get(WORKER_VARIABLE)
        if worker and worker != probe.worker:
            probe.worker = os.environ[WORKER_VARIABLE] = worker
            probe.journal.write(Delegated(process=probe.process, worker=worker, is_new=True))

    def prepare(original: Callable[..., None], data: dict[str, Any]) -> None:
        observe("multiprocessing's start", unpack, data)  # first, since preparing imports the user's main module
        original(data)

    after(spawn, "get_preparation_data", pack)
    around(spawn, "prepare", prepare)


def _hook_pool(probe: "Probe", kind: type, gives_work: str, members: Callable[[Any], Iterable[int]]) -> None:
    """`gives_work` is the method through which all work for such a pool passes, and `members` gives its PIDs."""

    def made(_result: None, pool: Any, *_: Any, **__: Any) -> None:
        setattr(pool, _SERVED, probe.worker)

    def delegate(pool: Any) -> None:
        worker = probe.worker
        if worker and getattr(pool, _SERVED, worker) != worker:
            setattr(pool, _SERVED, worker)
            for process in filter(None, map(procfs.key, members(pool))):
                probe.journal.write(Delegated(process=process, worker=worker))

    def give_work(original: Callable[..., Any], pool: Any, /, *arguments: Any, **keywords: Any) -> Any:
        observe("a process pool", delegate, pool)
        return original(pool, *arguments, **keywords)

    after(kind, "__init__", made)
    around(kind, gives_work, give_work)


def _of_pool(pool: Any) -> list[int]:
    """A `ThreadPool` is a `Pool` too, and its members have no PID."""
    return [pid for member in list(getattr(pool, "_pool", ())) if (pid := getattr(member, "pid", None))]


def _of_executor(executor: Any) -> list[int]:
    return list(getattr(executor, "_processes", None) or ())
