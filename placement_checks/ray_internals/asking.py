"""What a process asks Ray for."""

import sys
from collections.abc import Callable
from typing import Any

from placement_checks.ray_internals import names
from placement_checks.startup.wrapping import after, before


def before_kill(callback: Callable[[], None]) -> None:
    """Report each `ray.kill`, which leaves its actor no last word."""
    names.KILL.hook(before, callback)


def on_submission(callback: Callable[[str, str | None], None]) -> None:
    """Report the id of each task and actor that this process asks for, and the trial's id if it is a trainable."""

    def actor_created(handle: Any, _class: Any, args: Any = None, kwargs: Any = None, **_: Any) -> None:
        callback(actor_id(handle), _trial_id((kwargs or {}).get("config")))

    def task_submitted(result: Any, *_: Any, **__: Any) -> None:
        reference = result[0] if isinstance(result, list) else result
        if hasattr(reference, "completed"):  # a streaming generator
            reference = reference.completed()
        if reference is not None:
            callback(reference.task_id().hex(), None)

    names.CREATE_ACTOR.hook(after, actor_created)
    names.SUBMIT_TASK.hook(after, task_submitted)


def _trial_id(config: object) -> str | None:
    if not isinstance(config, dict) or names.TRIAL_INFO_KEY.module not in sys.modules:
        return None
    return getattr(config.get(names.TRIAL_INFO_KEY.get()), "trial_id", None)


def actor_id(handle: Any) -> str:
    return str(names.ACTOR_ID.of(handle).hex())


def declared_resources(actor_class: Any) -> dict[str, Any]:
    """The options in a class's `@ray.remote(...)` that reserve something."""
    options, keys = (
        names.ACTOR_OPTIONS.of(actor_class),
        ("num_gpus", "num_cpus", "memory", "resources", "accelerator_type"),
    )
    return {key: options[key] for key in keys if options.get(key) is not None}


def plain_class(actor_class: Any) -> Any:
    """The class under a `@ray.remote`."""
    return names.PLAIN_CLASS.of(names.MODIFIED_CLASS.of(names.ACTOR_METADATA.of(actor_class)))


def post_notice(board: str, notice: str) -> None:
    """Leave a word that every process of the cluster can read, without the cost of an actor. No colon in `board`."""
    names.PUT_KEY.get()(notice.encode(), b"", namespace=board.encode())


def notices(board: str) -> set[str]:
    return {key.decode() for key in names.LIST_KEYS.get()(b"", namespace=board.encode())}


def clear_notices(board: str) -> None:
    names.DELETE_KEYS.get()(b"", del_by_prefix=True, namespace=board.encode())
