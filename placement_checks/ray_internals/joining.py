"""Hooks on a process's connection to Ray, and the ids under which the probe journals work.

Every new cluster gives its first task the same id, and a script may start Ray twice. So each id in the journal begins
with a short checksum of its cluster's session name.
"""

import binascii
import sys
from collections.abc import Callable
from typing import Any

from placement_checks.ray_internals import names
from placement_checks.startup.wrapping import after, around, before, observe

_JOB_DIGITS = 8
"""Ray's id of a task or an actor ends in so many digits of its job's id."""
_cluster = ""
"""The checksum of the session that this process joined last."""


def on_connection(joining: Callable[[str, str | None], None], joined_as_driver: Callable[[], None]) -> None:
    """Report that this process connects to a cluster, and then whether it has become a driver.

    `joining` gets the cluster and, in a worker, the worker's id. It is called before Ray lists the worker, except on a
    Ray whose workers make their own ids: there it is called as soon as the id exists.
    """

    def connect(original: Callable[..., None], node: Any, session_name: str, *arguments: Any, **keywords: Any) -> None:
        global _cluster
        _cluster = f"{binascii.crc32(session_name.encode()):08x}"
        mode = keywords.get(names.MODE_KEYWORD.attribute)
        is_driver = names.DRIVER_MODE.exists() and mode == names.DRIVER_MODE.get()
        worker_id = keywords.get(names.WORKER_ID_KEYWORD.attribute)
        if is_driver or worker_id is not None:
            observe("connect", lambda: joining(_cluster, None if is_driver or worker_id is None else worker_id.hex()))
        original(node, session_name, *arguments, **keywords)
        if is_driver:
            observe("connect", joined_as_driver)
        elif worker_id is None:
            observe("connect", lambda: joining(_cluster, names.OWN_WORKER_ID.of(names.WORKER.get()).hex()))

    names.CONNECT.hook(around, connect)


def after_connection(callback: Callable[[], None]) -> None:
    """Report that this process has connected. In a worker, that is before its setup hook and its first task."""
    names.CONNECT.hook(after, lambda *_, **__: callback())


def before_disconnect(callback: Callable[[], None]) -> None:
    names.DISCONNECT.hook(before, callback)


def on_call(callback: Callable[[], None]) -> None:
    """Report each later call of Ray's API that needs the cluster, such as `ray.get`."""
    names.CHECK_CONNECTED.hook(before, callback)


def imported_version() -> dict[str, str]:
    """Ray's version, for the evidence. Nightly builds all have one number, so their commit stands beside it."""
    ray = sys.modules["ray"]
    return {"ray": ray.__version__} | ({"ray commit": ray.__commit__} if "dev" in ray.__version__ else {})


def work_id(ray_id: str) -> str:
    """The journal's id for a task, an actor or a job of the cluster that this process has joined."""
    return f"{_cluster}:{ray_id}"


def job_of(work: str) -> str:
    return work_id(work[-_JOB_DIGITS:])


def own_job() -> str:
    return work_id(sys.modules["ray"].get_runtime_context().get_job_id())
