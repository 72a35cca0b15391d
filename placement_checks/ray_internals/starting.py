"""How Ray starts."""

import os
import sys
from collections.abc import Callable
from typing import Any

from placement_checks import startup
from placement_checks.ray_internals import names
from placement_checks.startup.wrapping import after, around, observe


def local_arguments(temporary_folder: str | None = None) -> dict[str, Any]:
    """For a `ray.init` that starts a Ray of its own, on loopback."""
    folder = {names.TEMP_FOLDER_KEYWORD.attribute: temporary_folder} if temporary_folder else {}
    return {"address": "local", "include_dashboard": False, names.NODE_ADDRESS_KEYWORD.attribute: "127.0.0.1", **folder}


def skip_api_server(instead: Callable[[], object] = lambda: None) -> None:
    """Even without a dashboard or usage statistics, Ray's API server asks cloud metadata services where it is."""
    names.START_API_SERVER.hook(setattr, lambda *arguments, **keywords: instead())


def before_init(adjust: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
    """Pass the arguments of each `ray.init` that will connect through `adjust`, Ray's own implicit call included."""

    def init(original: Callable[..., Any], address: str | None = None, **keywords: Any) -> Any:
        arguments = {"address": address, **keywords}
        return original(**(arguments if sys.modules["ray"].is_initialized() else adjust(arguments)))

    names.INIT.hook(around, init)


def before_job(adjust: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
    """Pass each new job's `runtime_env` through `adjust`, once Ray has merged a submitted job's and its hooks'."""

    def connect(original: Callable[..., None], *arguments: Any, **keywords: Any) -> None:
        config = keywords.get(names.JOB_CONFIG_KEYWORD.attribute)
        if config is not None:  # a worker has none
            config.set_runtime_env(adjust(dict(config.runtime_env or {})))
        original(*arguments, **keywords)

    names.CONNECT.hook(around, connect)


def start_raylet(gcs_address: str, **parameters: Any) -> object:
    """Add a node on loopback, which `ray start` refuses to do. It lives as long as this process."""
    # Ports are left to the system, or the raylets of one machine would fight over the defaults.
    ports = {"node_manager_port": 0, "min_worker_port": 0, "max_worker_port": 0, "dashboard_agent_listen_port": 0}
    place = {"gcs_address": gcs_address, "node_ip_address": "127.0.0.1", "include_log_monitor": False}
    return names.NODE.get()(names.NODE_PARAMETERS.get()(**place, **ports, **parameters), head=False)


def keep_startup_code_in_workers() -> None:
    """A `PYTHONPATH` in a `runtime_env` replaces the node's, which would take the probe out of the worker."""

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
