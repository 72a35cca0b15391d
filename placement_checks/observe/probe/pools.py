"""The probe's hooks on subprocesses that outlast one task and serve the next: fork servers and process pools.

A subprocess inherits a variable that names the assignment (the task or the actor) which started it. In a reused worker
that can be a task that is long over. So these hooks journal, as `Delegated`, whom the subprocess really works for.
"""

import functools
import os
from collections.abc import Callable, Iterable
from typing import Any

from placement_checks.observe import procfs
from placement_checks.observe.journal.events import Delegated
from placement_checks.observe.journal.journal import WORKER_VARIABLE
from placement_checks.observe.probe.probe import Probe
from placement_checks.startup.import_hooks import when_imported
from placement_checks.startup.wrapping import after, around, observe

_EXECUTORS = ("concurrent.futures.process", "joblib.externals.loky.process_executor", "loky.process_executor")
"""Modules with a `ProcessPoolExecutor`. joblib keeps one between calls, without being asked to."""
_SERVED_WORKER = "_placement_checks_worker"
"""An attribute of a pool: the assignment that last gave it work."""


def install(probe: Probe) -> None:
    when_imported("multiprocessing.spawn", functools.partial(_hook_fork_server, probe))
    # Each method of a `Pool` that takes work first calls `_check_running`.
    when_imported("multiprocessing.pool", lambda module: _hook_pool(probe, module.Pool, "_check_running", _pool_pids))
    for name in _EXECUTORS:
        when_imported(name, lambda module: _hook_pool(probe, module.ProcessPoolExecutor, "submit", _executor_pids))


def _hook_fork_server(probe: Probe, spawn: Any) -> None:
    """Tells a fork server's child who asked for it. It would otherwise inherit the name of whoever started the server.

    The name travels with the working folder and the path, which multiprocessing hands to each child afresh.
    """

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


def _hook_pool(probe: Probe, pool_class: type, method: str, pids_of: Callable[[Any], Iterable[int]]) -> None:
    """Journals a pool's members when another assignment gives it work. All work passes through `method`."""

    def made(_result: None, pool: Any, *_: Any, **__: Any) -> None:
        setattr(pool, _SERVED_WORKER, probe.worker)

    def delegate(pool: Any) -> None:
        worker = probe.worker
        if worker and getattr(pool, _SERVED_WORKER, worker) != worker:
            setattr(pool, _SERVED_WORKER, worker)
            for process in filter(None, map(procfs.key, pids_of(pool))):
                probe.journal.write(Delegated(process=process, worker=worker))

    def give_work(original: Callable[..., Any], pool: Any, /, *arguments: Any, **keywords: Any) -> Any:
        observe("a process pool", delegate, pool)
        return original(pool, *arguments, **keywords)

    after(pool_class, "__init__", made)
    around(pool_class, method, give_work)


def _pool_pids(pool: Any) -> list[int]:
    """Empty for a `ThreadPool`, which is a `Pool` too, but whose members have no PID."""
    return [member.pid for member in list(getattr(pool, "_pool", ())) if getattr(member, "pid", None)]


def _executor_pids(executor: Any) -> list[int]:
    return list(getattr(executor, "_processes", None) or ())
