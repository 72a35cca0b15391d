"""Starts a private Ray that stays on loopback and writes nothing outside its own folder.

The harness (the process that the user started) prepares a process's variables with `environment`. That process, a
scenario's driver or a script's companion, then calls `start` for the head, and `add_node` and `await_nodes` for any
further `nodes` of the scenario. The companion is a second Ray driver, which prepares the cluster for a script.
"""

import json
import os
import secrets
import signal
import subprocess
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from placement_checks import ray_internals
from placement_checks.errors import HarnessError
from placement_checks.ray_internals.conventions import AUTH_MODE_VARIABLE, JOB_CONFIG_VARIABLE
from placement_checks.ray_internals.hastening import hasten_head
from placement_checks.startup import programs

NO_USAGE_REPORTS = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "disabled://none"}
_OF_ANOTHER_CLUSTER = ("RAY_ADDRESS", "RAY_REDIS_ADDRESS", JOB_CONFIG_VARIABLE)
"""The variables with which a new Ray would join, or take after, the cluster that the caller works on."""


def environment(base: Mapping[str, str], folder: Path) -> dict[str, str]:
    """The environment of a process that will call `start`. Ray reads most of it as it is imported."""
    token = folder / "auth_token"  # Ray would otherwise make one in the user's home
    if not token.exists():
        token.touch(mode=0o600)
        token.write_text(secrets.token_hex(32))
    variables = {**on_loopback(base), "RAY_AUTH_TOKEN_PATH": str(token), "RAY_TMPDIR": str(folder)}
    variables.pop("RAY_AUTH_TOKEN", None)
    # Without a mode, the head of Ray 2.59 or 2.60 asks for the token, but a process that joins by address sends none.
    variables.setdefault(AUTH_MODE_VARIABLE, "token")
    return variables


def on_loopback(base: Mapping[str, str]) -> dict[str, str]:
    """An environment in which Ray joins no cluster of the caller's, and reaches no other machine."""
    return {
        **{name: value for name, value in base.items() if name not in _OF_ANOTHER_CLUSTER},
        **NO_USAGE_REPORTS,
        # Despite its name, this is what stops Ray on Linux from swapping 127.0.0.1 for the machine's address.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
    }


def start(folder: Path, **ray_init_arguments: Any) -> None:
    """Start Ray and connect to it. `folder` must have a short path, as Ray keeps its sockets there."""
    import ray

    ray_internals.skip_api_server()
    hasten_head()
    ray.init(**ray_internals.local_arguments(str(folder / "ray")), **ray_init_arguments)


def add_node(
    variables: Mapping[str, str], *, launcher: Sequence[str] = (), **resources: Any
) -> "subprocess.Popen[bytes]":
    """Start one more raylet for the Ray that `start` started, with `ray.init`'s arguments for resources.

    `variables` come from `environment`. `launcher` is a command that runs the rest of its line.
    """
    import ray

    request = json.dumps({"gcs_address": ray.get_runtime_context().gcs_address, **resources})
    return subprocess.Popen([*launcher, *programs.main_of(__name__, request)], env=variables, stdout=sys.stderr)


def main() -> None:
    """The process that `add_node` starts. Its raylet lives for as long as it does."""
    # Raylets that start together would each take the first name that is free for a socket, and all but one would die.
    stem = os.path.join(os.environ["RAY_TMPDIR"], f"node-{os.getpid()}")
    sockets = {"raylet_socket_name": f"{stem}-raylet", "plasma_store_socket_name": f"{stem}-store"}
    _node = ray_internals.start_raylet(**json.loads(sys.argv[1]), **sockets)
    while True:
        signal.pause()


def await_nodes(adding: Iterable["subprocess.Popen[bytes]"]) -> None:
    """Wait until every node of `adding`, a lazy series of calls to `add_node`, has joined.

    No more nodes start at once than there are cores, since Ray gives up on a raylet that starts slowly.
    """
    import ray

    def wait_until_up(count: int) -> None:
        while sum(node["Alive"] for node in ray.nodes()) <= count:
            if any(node.poll() is not None for node in added):
                raise HarnessError("A raylet of the scenario's `nodes` did not start; see ray.log.")
            time.sleep(0.1)

    added: list[subprocess.Popen[bytes]] = []
    for node in adding:
        added.append(node)
        wait_until_up(len(added) - len(os.sched_getaffinity(0)) + 1)
    wait_until_up(len(added))
