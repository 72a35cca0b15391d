"""The one module that touches Ray's private API. Importing it does not import Ray.

`self_test` names whatever is missing from a Ray that these hooks do not fit.
"""

import functools
import importlib
import os
import re
import sys
from collections import Counter
from collections.abc import Callable
from types import ModuleType
from typing import Any

from placement_checks import startup
from placement_checks.errors import HarnessError
from placement_checks.startup.import_hooks import when_imported
from placement_checks.startup.wrapping import after, around, before

Facts = dict[str, Any]

_CONTROLLER = "ray.tune.execution.tune_controller"
_CORE_NAMES = (
    "ray._private.accelerators.nvidia_gpu:NvidiaGPUAcceleratorManager._gpu_name_to_accelerator_type",
    "ray._private.node:Node.start_api_server",
    "ray._private.parameter:RayParams",
    "ray._private.runtime_env.context:update_envs",
    "ray._private.serialization:SerializationContext.serialize",
    "ray._private.utils:reset_visible_accelerator_env_vars",
    "ray._private.utils:set_visible_accelerator_ids",
    "ray._private.worker:Worker.record_task_log_end",
    "ray._private.worker:Worker.current_task_function_name",
    "ray._private.worker:kill",
    "ray._raylet:CoreWorker.resource_ids",
    "ray.actor:ActorClass._remote",
    "ray.experimental.internal_kv:_internal_kv_del",
    "ray.experimental.internal_kv:_internal_kv_put",
    "ray.experimental.internal_kv:_internal_kv_list",
    "ray.remote_function:RemoteFunction._remote",
)
_TUNE_NAMES = (
    f"{_CONTROLLER}:TuneController.add_trial",
    f"{_CONTROLLER}:TuneController._maybe_cache_trial_actor",
    f"{_CONTROLLER}:TuneController._process_trial_result",
    f"{_CONTROLLER}:TuneController._remove_actor",
    f"{_CONTROLLER}:Trial.handle_error",
    f"{_CONTROLLER}:Trial.set_ray_actor",
    f"{_CONTROLLER}:Trial.set_status",
)
# Inside a placement group a GPU is booked twice, with and without the bundle's index. This is the latter.
_GPU_RESOURCE = re.compile(r"GPU(_group_[0-9a-f]+)?")


def self_test(*, tune: bool) -> None:
    """Raise `HarnessError` unless the installed Ray has every private name that is used here."""
    for name in _CORE_NAMES + (_TUNE_NAMES if tune else ()):
        module, _, attribute = name.partition(":")
        try:
            functools.reduce(getattr, attribute.split("."), importlib.import_module(module))
        except (ImportError, AttributeError) as error:
            version = getattr(sys.modules.get("ray"), "__version__", "?")
            raise HarnessError(f"Ray {version} cannot be observed: it lacks {name} ({error})") from error


def skip_api_server(instead: Callable[[], object] = lambda: None) -> None:
    """Even without a dashboard or usage statistics, Ray's API server asks cloud metadata services where it is."""

    def patch(module: ModuleType) -> None:
        module.Node.start_api_server = lambda *arguments, **keywords: instead()

    when_imported("ray._private.node", patch)


def before_init(adjust: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
    """Pass the arguments of each `ray.init` that will connect through `adjust`, Ray's own implicit call included."""

    def init(original: Callable[..., Any], address: str | None = None, **keywords: Any) -> Any:
        arguments = {"address": address, **keywords}
        return original(**(arguments if sys.modules["ray"].is_initialized() else adjust(arguments)))

    when_imported("ray._private.worker", lambda module: around(module, "init", init))


def start_raylet(gcs_address: str, **parameters: Any) -> object:
    """Add a node on loopback, which `ray start` refuses to do. It lives as long as this process."""
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    # Ports are left to the system, or the raylets of one machine would fight over the defaults.
    ports = {"node_manager_port": 0, "min_worker_port": 0, "max_worker_port": 0, "dashboard_agent_listen_port": 0}
    place = {"gcs_address": gcs_address, "node_ip_address": "127.0.0.1", "include_log_monitor": False}
    return Node(RayParams(**place, **ports, **parameters), head=False)


def keep_startup_code_in_workers() -> None:
    """A `PYTHONPATH` in a `runtime_env` replaces the node's, which would take the probe out of the worker."""

    def restore(*_: Any, **__: Any) -> None:
        os.environ["PYTHONPATH"] = startup.python_path(os.environ)

    when_imported("ray._private.runtime_env.context", lambda module: after(module, "update_envs", restore))


def on_assignment(callback: Callable[[str, str, Facts], None]) -> None:
    """Report each task or actor creation in this worker, once Ray has set the mask and before the user's code loads.

    The callback gets Ray's id for the work, the function's name, and what the work was given.
    """

    def assigned(*_: Any, **__: Any) -> None:
        callback(*_assignment())

    when_imported("ray._private.utils", lambda module: after(module, "set_visible_accelerator_ids", assigned))


def on_call_end(callback: Callable[[], None]) -> None:
    """Report that the function of a task, actor creation or method call has returned, before its caller can know."""

    def ended(*_: Any, **__: Any) -> None:
        callback()

    when_imported("ray._private.worker", lambda module: after(module.Worker, "record_task_log_end", ended))


def on_pickled(callback: Callable[[], None]) -> None:
    """Report that a value is ready to leave: for an actor's generator, that is the only word between its items."""

    def pickled(*_: Any, **__: Any) -> None:
        callback()

    when_imported("ray._private.serialization", lambda module: after(module.SerializationContext, "serialize", pickled))


def before_kill(callback: Callable[[], None]) -> None:
    """Report each `ray.kill`, which leaves its actor no last word."""
    when_imported("ray._private.worker", lambda module: before(module, "kill", callback))


class _AlwaysTrue(dict[str, Any]):
    def __bool__(self) -> bool:
        return True


def on_task_end(callback: Callable[[], None]) -> None:
    """Report the end of each task, while it still has its mask and before its caller can know.

    That is later than `on_call_end`: a generator's body runs, and results are pickled, after the function returns.
    """

    def patch(module: ModuleType) -> None:
        # Ray skips the reset where it had nothing to set.
        around(module, "set_visible_accelerator_ids", lambda original, *a, **k: _AlwaysTrue(original(*a, **k)))
        before(module, "reset_visible_accelerator_env_vars", callback)

    when_imported("ray._private.utils", patch)


def on_submission(callback: Callable[[str, str | None], None]) -> None:
    """Report the id of each task and actor that this process asks for, and the trial's id if it is a trainable."""

    def actor_created(handle: Any, _class: Any, args: Any = None, kwargs: Any = None, **_: Any) -> None:
        config = (kwargs or {}).get("config")
        trial = config.get("__trial_info__") if isinstance(config, dict) else None
        callback(actor_id(handle), getattr(trial, "trial_id", None))

    def task_submitted(result: Any, *_: Any, **__: Any) -> None:
        reference = result[0] if isinstance(result, list) else result
        if hasattr(reference, "completed"):  # a streaming generator
            reference = reference.completed()
        if reference is not None:
            callback(reference.task_id().hex(), None)

    when_imported("ray.actor", lambda module: after(module.ActorClass, "_remote", actor_created))
    when_imported("ray.remote_function", lambda module: after(module.RemoteFunction, "_remote", task_submitted))


def on_trial_change(callback: Callable[[str, Any, Any], None]) -> None:
    """Report `(change, trial, detail)` from Tune's loop.

    Tune's callbacks would not do: they are silent on pauses, on trials that die in set-up and on kept actors.
    """
    kept: dict[Any, Any] = {}

    def patch(module: ModuleType) -> None:
        controller, trial_class = module.TuneController, module.Trial

        def given_actor(_: None, trial: Any, handle: Any) -> None:
            if handle is not None:
                callback("actor", trial, actor_id(handle))

        def failed(_: None, trial: Any, exc: BaseException | None = None) -> None:
            callback("error", trial, exc)

        def removed(_: None, _controller: Any, tracked_actor: Any) -> None:
            if tracked_actor in kept:
                callback("dropped", kept.pop(tracked_actor), None)

        def cache(original: Callable[..., bool], tune: Any, trial: Any) -> bool:
            tracked_actor = tune._trial_to_actor.get(trial)
            kept.pop(tracked_actor, None)
            if is_kept := original(tune, trial):
                kept[tracked_actor] = trial
                callback("kept", trial, None)
            return is_kept

        after(controller, "add_trial", lambda _, _controller, trial: callback("added", trial, None))
        after(controller, "_remove_actor", removed)
        around(controller, "_process_trial_result", _count_result)
        around(controller, "_maybe_cache_trial_actor", cache)
        after(trial_class, "set_status", lambda _, trial, status: callback("status", trial, status))
        after(trial_class, "set_ray_actor", given_actor)
        after(trial_class, "handle_error", failed)

    when_imported(_CONTROLLER, patch)


def actor_id(handle: Any) -> str:
    return str(handle._actor_id.hex())


def declared_resources(actor_class: Any) -> dict[str, Any]:
    """The options in a class's `@ray.remote(...)` that reserve something."""
    names = ("num_gpus", "num_cpus", "memory", "resources", "accelerator_type")
    return {name: value for name in names if (value := actor_class._default_options.get(name)) is not None}


def plain_class(actor_class: Any) -> Any:
    """The class under a `@ray.remote`."""
    return actor_class.__ray_metadata__.modified_class.__ray_actor_class__


def accelerator_type(card_name: str) -> str | None:
    """The label that Ray gives a node whose first card has this name."""
    from ray._private.accelerators.nvidia_gpu import NvidiaGPUAcceleratorManager

    label: str | None = NvidiaGPUAcceleratorManager._gpu_name_to_accelerator_type(card_name)
    return label


_results: Counter[str] = Counter()


def progress(trial: Any) -> int:
    """Rises with each result, and when a function returns without one, of which the trial itself keeps no trace."""
    return _results[trial.trial_id]


def _count_result(original: Callable[..., Any], controller: Any, trial: Any, *arguments: Any, **keywords: Any) -> Any:
    _results[trial.trial_id] += 1  # first, since the result may end the trial
    return original(controller, trial, *arguments, **keywords)


def post_notice(board: str, notice: str) -> None:
    """Leave a word that every process of the cluster can read, without the cost of an actor. No colon in `board`."""
    from ray.experimental import internal_kv

    internal_kv._internal_kv_put(notice.encode(), b"", namespace=board.encode())


def notices(board: str) -> set[str]:
    from ray.experimental import internal_kv

    return {key.decode() for key in internal_kv._internal_kv_list(b"", namespace=board.encode())}


def clear_notices(board: str) -> None:
    from ray.experimental import internal_kv

    internal_kv._internal_kv_del(b"", del_by_prefix=True, namespace=board.encode())


def gpu_slots() -> dict[int, float]:
    """This worker's entry in Ray's books: how much it holds of which of the node's GPU slots."""
    resources = sys.modules["ray._private.worker"].global_worker.core_worker.resource_ids()
    return {slot: share for name, slots in resources.items() if _GPU_RESOURCE.fullmatch(name) for slot, share in slots}


def _assignment() -> tuple[str, str, Facts]:
    import ray

    worker = ray._private.worker.global_worker
    context = ray.get_runtime_context()
    actor = context.get_actor_id()
    slots = list(gpu_slots().items())
    facts = {
        "kind": "actor" if actor else "task",
        "node": context.get_node_id(),
        "group": context.get_placement_group_id(),
        "slots": slots,
        # Ray derives the ids from the slots, and takes longer over it than the rest of the probe together.
        "ray_ids": context.get_accelerator_ids().get("GPU", []) if slots else [],
        "runtime_env_mask": (context.runtime_env.get("env_vars") or {}).get("CUDA_VISIBLE_DEVICES"),
    }
    return actor or context.get_task_id(), worker.current_task_function_name, facts
