"""Takes out of the start of a scenario's private Ray what that does not need. `run.cluster.local_ray` asks for it.

The GCS, the raylet and the workers, which decide where work runs, are as they always are. So are the runtime-env agent
and the log monitor. A script's Ray is not touched at all.
"""

import sys
import time
from collections.abc import Callable
from typing import Any

from placement_checks.ray_internals import idle_agent, names, support
from placement_checks.ray_internals.conventions import DASHBOARD_AGENT
from placement_checks.startup.wrapping import after, around

_LONGEST_RAYLET_START = 5.0
_NOT_IN_USE = -1
"""The port that Ray's own agent announces for a service that it does not offer."""


def hasten_head() -> None:
    """Call it after importing Ray, and before `ray.init`."""
    # On a Ray that cannot grow, the autoscaler only prints advice, and it costs a whole import of Ray.
    names.START_AUTOSCALER.hook(setattr, lambda *arguments, **keywords: None)
    names.START_NODE_DAEMONS.hook(after, lambda _, node: _await_raylet(node))
    # What a raylet awaits from its agent is in native code, where no name shows it. So a new Ray keeps the real one.
    if support.is_known():
        names.PYTHON_FOR_DAEMON.hook(around, _with_idle_agent)
        if names.ANNOUNCE_PORT.exists():
            names.START_RAYLET.hook(around, _without_agent_ports)


def _with_idle_agent(python_for: Callable[..., list[str]], daemon: str, *arguments: Any, **keywords: Any) -> list[str]:
    """How a daemon's command begins. Ray adds the real agent's file and options, which the idle one ignores."""
    if daemon == DASHBOARD_AGENT:
        return [sys.executable, idle_agent.__file__]
    return python_for(daemon, *arguments, **keywords)


def _without_agent_ports(start_raylet: Callable[..., None], node: Any, *arguments: Any, **keywords: Any) -> None:
    """Announce, in the agent's place, the ports for which the raylet would wait."""
    for port in names.AGENT_PORTS:
        names.ANNOUNCE_PORT.get()(names.NODE_FOLDER.of(node)(), node.node_id, port.get(), _NOT_IN_USE)
    start_raylet(node, *arguments, **keywords)


def _await_raylet(node: Any) -> None:
    """Wait for the head's raylet to register. Ray would wait for that next, but it looks only once a second."""
    until = time.monotonic() + _LONGEST_RAYLET_START
    try:
        list_nodes = names.LIST_NODES.of(names.NODE_GCS_CLIENT.of(node)())
        while not list_nodes(timeout=_LONGEST_RAYLET_START) and time.monotonic() < until:
            time.sleep(0.02)
    except Exception:  # Ray's own wait follows, and reports whatever has gone wrong
        return
