"""Starts Ray on loopback, and hooks into the start of a Ray that a watched script asks for.

`run.cluster.local_ray` uses the first part for a scenario's private Ray. The probe uses the hooks to keep a script's
Ray from cloud metadata services, and to see that the probe reaches its workers.
"""

import os
import sys
from collections.abc import Callable
from typing import Any

from placement_checks import startup
from placement_checks.ray_internals import names
from placement_checks.ray_internals.conventions import CURRENT_CLUSTER_FILE
from placement_checks.startup.wrapping import after, around, observe


def local_arguments(temporary_folder: str | None = None) -> dict[str, Any]:
    """The arguments with which `ray.init` starts a Ray of its own, on loopback."""
    folder = {names.TEMP_FOLDER_KEYWORD.attribute: temporary_folder} if temporary_folder else {}
    return {"address": "local", "include_dashboard": False, names.NODE_ADDRESS_KEYWORD.attribute: "127.0.0.1", **folder}


def skip_api_server() -> None:
    """Start no API server. Even without a dashboard or usage statistics, it asks cloud metadata services."""
    names.START_API_SERVER.hook(setattr, lambda *arguments, **keywords: None)


def on_head_start(callback: Callable[[str, str], None], *, with_dashboard: bool) -> None:
    """Report the session and the address of each head that this process starts, and keep it from metadata services.

    Its API server is skipped, unless it is to have its dashboard. The server is a Python of the run, and so has come
    through here too, where its question about the cloud is answered for it.
    """

    def start_server(original: Callable[..., None], node: Any, /, *arguments: Any, **keywords: Any) -> None:
        observe("the start of a head", lambda: callback(names.NODE_SESSION.of(node), names.NODE_GCS.of(node)))
        can_be_kept_quiet = names.DESCRIBE_CLOUD.exists() and names.CLOUD_DESCRIPTION.exists()
        if with_dashboard and _has_dashboard(keywords.get("include_dashboard")) and can_be_kept_quiet:
            original(node, *arguments, **keywords)

    # Not with `around`, which would start the server if the code above failed.
    names.START_API_SERVER.hook(_replace, start_server)
    names.DESCRIBE_CLOUD.hook(setattr, lambda *arguments, **keywords: names.CLOUD_DESCRIPTION.get()())


def _replace(owner: Any, name: str, replacement: Callable[..., None]) -> None:
    """Like `around`, but the original is never called unless the replacement calls it."""
    original = getattr(owner, name)
    setattr(owner, name, lambda *arguments, **keywords: replacement(original, *arguments, **keywords))


def _has_dashboard(is_asked_for: bool | None) -> bool:
    """Whether the head gets a dashboard. Left to itself, Ray starts one if `ray[default]` is installed."""
    import importlib.util

    return importlib.util.find_spec("aiohttp_cors") is not None if is_asked_for is None else is_asked_for


def started_cluster() -> str | None:
    """The address that the last `ray start` has left for a bare `ray.init()`."""
    temporary = os.environ.get("RAY_TMPDIR") or os.environ.get("TMPDIR") or "/tmp"
    try:
        with open(os.path.join(temporary, CURRENT_CLUSTER_FILE)) as file:
            return file.read().strip()
    except (OSError, ValueError):
        return None


def own_session() -> str:
    """The name of the cluster that this process has joined, which no other cluster has."""
    return str(names.NODE_SESSION.of(names.OWN_NODE.of(names.WORKER.get())))


def before_init(adjust: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
    """Pass the arguments of each `ray.init` that will connect through `adjust`, Ray's own implicit call included."""

    def init(original: Callable[..., Any], address: str | None = None, **keywords: Any) -> Any:
        arguments = {"address": address, **keywords}
        return original(**(arguments if sys.modules["ray"].is_initialized() else adjust(arguments)))

    names.INIT.hook(around, init)


def before_job(adjust: Callable[[dict[str, Any], str], dict[str, Any]]) -> None:
    """Pass each new job's `runtime_env` through `adjust`, once Ray has merged a submitted job's and its hooks'.

    It also gets the session that the job is about to join.
    """

    def connect(original: Callable[..., None], node: Any, *arguments: Any, **keywords: Any) -> None:
        config = keywords.get(names.JOB_CONFIG_KEYWORD.attribute)
        if config is not None:  # a worker has none
            config.set_runtime_env(adjust(dict(config.runtime_env or {}), names.NODE_SESSION.of(node)))
        original(node, *arguments, **keywords)

    names.CONNECT.hook(around, connect)


def start_raylet(gcs_address: str, **parameters: Any) -> object:
    """Add a node on loopback, which `ray start` refuses to do. It lives as long as this process."""
    # Ports are left to the system, or the raylets of one machine would fight over the defaults.
    ports = {"node_manager_port": 0, "min_worker_port": 0, "max_worker_port": 0, "dashboard_agent_listen_port": 0}
    place = {"gcs_address": gcs_address, "node_ip_address": "127.0.0.1", "include_log_monitor": False}
    return names.NODE.get()(names.NODE_PARAMETERS.get()(**place, **ports, **parameters), head=False)


def keep_startup_code_in_workers() -> None:
    """Put the probe back on a worker's `PYTHONPATH`, which one in its `runtime_env` would replace."""

    def restore(*_: Any, **__: Any) -> None:
        os.environ["PYTHONPATH"] = startup.python_path(os.environ)

    names.UPDATE_ENVIRONMENT.hook(after, restore)


def accelerator_type(card_name: str) -> str | None:
    """The label that Ray gives a node whose first card has this name."""
    label: str | None = names.ACCELERATOR_TYPE.get()(card_name)
    return label


def before_node_ends(callback: Callable[[list[int]], None]) -> None:
    """Report the PIDs of a node's daemons, as Ray itself is about to end them."""

    def report(node: Any) -> None:
        callback([daemon.process.pid for of_kind in names.NODE_PROCESSES.of(node).values() for daemon in of_kind])

    def end(original: Callable[..., None], node: Any, /, *arguments: Any, **keywords: Any) -> None:
        observe("the end of a node", report, node)
        original(node, *arguments, **keywords)

    names.END_NODE.hook(around, end)
