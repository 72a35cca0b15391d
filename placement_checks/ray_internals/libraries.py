"""Asks Ray Data, Train and Serve about the work in this worker, mostly what they call it, so that reports can name it.

A Ray that lacks one of the names goes without the answer, and its worker is treated as any other actor or task.
"""

import sys
from collections.abc import Callable

from placement_checks.ray_internals import names
from placement_checks.startup.wrapping import after

DATA_OPERATOR = "ray.data:"
"""Begins the name that stands for the function of a Data task, and goes on with the operator's."""

_REPLICA = "SERVE_REPLICA::"


def function_name(function: str) -> str:
    """The name to journal for a task's function. Ray Data's tasks all run one, so they get their operator's name."""
    if function.startswith("ray.data.") and function.endswith("._map_task"):
        context = sys.modules["ray"].get_runtime_context()
        if hasattr(context, "get_task_name") and context.get_task_name():
            return f"{DATA_OPERATOR}{context.get_task_name()}"
    return function


def title_reader(function: str) -> Callable[[], str | None] | None:
    """A function that gives the title of an actor of this class, which it may learn only after its constructor."""
    if "RayTrainWorker" in function:
        return _rank
    return _replica if "ServeReplica:" in function else None


def is_unready_replica() -> bool:
    """Whether this actor is a Serve replica that has yet to finish the constructor of the user's deployment.

    Serve runs that in a method, some time after the actor's own constructor has returned.
    """
    module, name = names.REPLICA_CONTEXT
    context = getattr(sys.modules.get(module), name, None)
    return getattr(context, "servable_object", True) is None


def on_training_error(callback: Callable[[BaseException], None]) -> None:
    """Report a training function's error. Ray Train hands it on as a value, so Ray itself never sees it raised."""
    names.TRAINING_ERROR.hook(after, lambda _, error, *__, **___: callback(error))


def _rank() -> str | None:
    context, session = (getattr(sys.modules.get(module), name, None) for module, name in names.TRAIN_CONTEXTS)
    rank = getattr(getattr(context, "distributed_context", session), "world_rank", None)
    return None if rank is None else f"train worker of rank {rank}"


def _replica() -> str | None:
    name = sys.modules["ray"].get_runtime_context().get_actor_name() or ""
    *path, replica = name.removeprefix(_REPLICA).split("#")
    return f"replica {replica} of the deployment {path[-1]}" if path else None
