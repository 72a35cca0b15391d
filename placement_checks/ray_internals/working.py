"""Hooks on what happens in a worker: it is given work and GPUs, runs the work, fails, is reused or exits.

The probe turns them into journal events. Most of this runs for every task of the user's job, so it must stay cheap.
"""

import functools
import re
import sys
from collections.abc import Callable
from typing import Any

from placement_checks.ray_internals import names
from placement_checks.ray_internals.asking import Facts
from placement_checks.ray_internals.joining import job_of, work_id
from placement_checks.startup.wrapping import after, around, before, observe

# Inside a placement group a GPU is booked twice, with and without the bundle's index.
GPU_RESOURCE = re.compile(r"GPU(_group_[0-9a-f]+)?")
_GPU_OF_BUNDLE = re.compile(r"GPU_group_(\d+)_[0-9a-f]+")

_on_mask_set: list[Callable[[], None]] = []
_on_mask_failed: list[Callable[[IndexError], None]] = []


@functools.cache
def _hook_mask() -> None:
    """Wrap Ray's setting of the mask. One wrapper serves all listeners, as each further one would slow every task."""

    def set_mask(original: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        try:
            earlier = original(*arguments, **keywords)
        except IndexError as error:
            for report in _on_mask_failed:
                observe("set mask", report, error)
            raise
        for listener in _on_mask_set:
            observe("set mask", listener)
        # Ray skips the reset where it had nothing to set, and `on_task_end` waits for the reset.
        return _AlwaysTrue() if earlier == {} else earlier

    names.SET_MASK.hook(around, set_mask)


def on_assignment(callback: Callable[[str, str, Facts], None]) -> None:
    """Report each task or actor creation in this worker, once Ray has set the mask and before the user's code loads.

    The callback gets Ray's id for the work, the function's name, and what the work was given.
    """
    is_unnamed = False

    def mask_set() -> None:
        nonlocal is_unnamed
        worker = _worker()
        if _knows_function_early():
            callback(*_assignment(names.FUNCTION_NAME.of(worker)))
        else:
            # This Ray first names the function as it loads it, which comes next unless this cache has it.
            names.FUNCTION_CACHE.of(names.FUNCTION_MANAGER.of(worker)).clear()
            is_unnamed = True

    def load(original: Callable[..., Any], manager: Any, job: Any, function: Any) -> Any:
        nonlocal is_unnamed
        if is_unnamed:
            is_unnamed = False
            observe("load", lambda: callback(*_assignment(_dotted(function))))
        return original(manager, job, function)

    def hook_loading() -> None:
        names.LOAD_FUNCTION.hook(around, load)
        names.LOAD_CLASS.hook(around, load)

    _on_mask_set.append(mask_set)
    _hook_mask()
    names.FUNCTION_NAME.when_missing(hook_loading)


def on_failed_assignment(callback: Callable[[str, str, Facts, IndexError], None]) -> None:
    """Report work whose slot lies beyond the end of runtime_env's mask, of which a worker dies before Ray 2.60."""

    def report(error: IndexError) -> None:
        function = names.FUNCTION_NAME.of(_worker()) if _knows_function_early() else "worker"
        callback(*_assignment(function, has_ids=False), error)

    _on_mask_failed.append(report)
    _hook_mask()


def _dotted(descriptor: Any) -> str:
    return ".".join(filter(None, (descriptor.module_name, descriptor.class_name, descriptor.function_name)))


def on_call_end(callback: Callable[[SystemExit | None], None]) -> None:
    """Report that the function of a task, actor creation or method call has ended, before its caller can know.

    The callback gets the `SystemExit` that cut the function short, if one did.
    """
    names.CALL_END.hook(after, lambda *_, **__: callback(_early_exit()))


def _early_exit() -> SystemExit | None:
    """The exit that is unwinding this thread, if any. Ray's handler for SIGTERM raises one in the midst of the work."""
    error = sys.exc_info()[1]
    return error if isinstance(error, SystemExit) else None


def on_pickled(callback: Callable[[], None]) -> None:
    """Report that a value is ready to leave: for an actor's generator, that is the only hook between its items."""
    names.SERIALIZE.hook(after, lambda *_, **__: callback())


class _AlwaysTrue(dict[str, Any]):
    """An empty dict that counts as true."""

    def __bool__(self) -> bool:
        return True


class _Tripwire:
    """A truth value that calls back when it is tested."""

    def __init__(self, value: object, callback: Callable[[], None]) -> None:
        self._value = value
        self._callback = callback

    def __bool__(self) -> bool:
        observe("task end", self._callback)
        return bool(self._value)


def on_task_end(callback: Callable[[SystemExit | None], None]) -> None:
    """Report the end of each task, while it still has its mask and before its caller can know.

    That is later than `on_call_end`: a generator's body runs, and results are pickled, after the function returns.
    The callback gets the `SystemExit` that cut the task short, if one did.
    """

    def ended() -> None:
        callback(_early_exit())

    def set_threads(original: Callable[[], bool]) -> object:
        # A Ray that resets no mask tests this answer at the same place, to reset OMP_NUM_THREADS.
        was_unset = original()
        return was_unset if _context().get_actor_id() else _Tripwire(was_unset, ended)

    _hook_mask()
    names.RESET_MASK.hook(before, ended, otherwise=lambda: names.SET_THREADS.hook(around, set_threads))


def on_error(callback: Callable[[BaseException, bool, bool], None]) -> None:
    """Report each error that Ray hands to a caller, whether it is a constructor's, and whether it is a cancellation."""

    def wrapped(_: None, error: Any, *__: Any, **keywords: Any) -> None:
        # Without the keyword, it is another task's error that is being unpickled.
        if names.TASK_ERROR_KEYWORD.attribute in keywords:
            in_constructor = error.function_name.endswith(("__init__", names.REPLICA_CONSTRUCTOR))
            callback(error, in_constructor, isinstance(error.cause, sys.modules["ray"].exceptions.TaskCancelledError))

    names.TASK_ERROR.hook(after, wrapped)


def on_exit(callback: Callable[[bool], None]) -> None:
    """Report that this worker begins to exit, as for `max_calls` or a SIGTERM, and whether by `exit_actor`."""
    names.RAISE_EXIT.hook(before, lambda: callback(False))
    names.EXIT_ACTOR.hook(before, lambda: callback(True) if _context().get_actor_id() else None)


def on_reuse(callback: Callable[[], None]) -> None:
    """Report the moment at which a trainable's actor goes over from one trial's code to the next one's."""

    def reset(original: Callable[..., bool], trainable: Any, /, *arguments: Any, **keywords: Any) -> bool:
        # A class's `reset_config` is the new trial's code. A function's waits for the old trial's thread to end.
        is_function = isinstance(trainable, names.FUNCTION_TRAINABLE.get())
        if not is_function:
            observe("reset", callback)
        result = original(trainable, *arguments, **keywords)
        if is_function:
            observe("reset", callback)
        return result

    names.RESET_TRAINABLE.hook(around, reset)


def gpu_slots() -> dict[int, float]:
    """This worker's entry in Ray's books: how much it holds of which of the node's GPU slots."""
    return dict(_slots(_resources()))


def _resources() -> dict[str, list[tuple[int, float]]]:
    resources: dict[str, Any] = names.RESOURCE_IDS.of(names.CORE_WORKER.of(_worker()))()
    return resources


def _slots(resources: dict[str, list[tuple[int, float]]]) -> list[tuple[int, float]]:
    return [slot for name, slots in resources.items() if GPU_RESOURCE.fullmatch(name) for slot in slots]


# These are asked for every task, and never change.


@functools.cache
def _worker() -> Any:
    return names.WORKER.get()


@functools.cache
def _knows_function_early() -> bool:
    """Whether this Ray can name a task's function by the time that it sets the mask."""
    return names.FUNCTION_NAME.exists()


@functools.cache
def _context() -> Any:
    return sys.modules["ray"].get_runtime_context()


@functools.cache
def _facts_of_worker(job: str) -> Facts:
    """Ray starts a worker for one runtime environment, and gives it no work that has another."""
    context = _context()
    variables = context.runtime_env.get("env_vars") or {}
    return {"job": job, "node": context.get_node_id(), "runtime_env_mask": variables.get("CUDA_VISIBLE_DEVICES")}


def _assignment(function: str, *, has_ids: bool = True) -> tuple[str, str, Facts]:
    """The id, the function and the facts of the work that this worker has just been given."""
    context, resources = _context(), _resources()
    actor, slots = context.get_actor_id(), _slots(resources)
    work = work_id(actor or context.get_task_id())
    facts = {
        "kind": "actor" if actor else "task",
        **_facts_of_worker(job_of(work)),
        "group": context.get_placement_group_id(),
        "slots": slots,
        "ray_ids": [],
    }
    if slots:  # Ray derives the ids from the slots, and takes longer over it than the rest of the probe together
        facts["ray_ids"] = context.get_accelerator_ids().get("GPU", []) if has_ids else []
        bundles = filter(None, map(_GPU_OF_BUNDLE.fullmatch, resources))
        facts["bundle"] = next((int(match[1]) for match in bundles), None)
    return work, function, facts
