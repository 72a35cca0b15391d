"""Start-up on a node of an existing cluster, to which this package has travelled by `runtime_env`.

On each such node an actor of ours, the agent (`run/cluster/agent.py`), makes a folder for the run and starts a sampler.
A job's variables are the same on every node, so they cannot name that folder. Instead `sitecustomize` calls
`settle_in`, with which each worker finds its own node's folder by its raylet's PID.
"""

import os
import sys

from placement_checks import startup
from placement_checks.startup import user_folders

CARGO_FOLDER = "_cargo"
"""In the shipped package: numbered folders for the import path, with the user's files and, in the last, pynvml."""
MACHINE_FOLDER = "machine"
"""In a node's folder: its simulated machine, if it has one."""
READY_FILE = "ready"
"""In a node's folder, once its sampler runs or is known not to."""
AGENT_VARIABLE = "PLACEMENT_CHECKS_AGENT"
"""Set in the agent's own worker, which gets no probe."""

_NEW_NODE_SECONDS = 120.0
"""Seconds. An older node without a folder will get none: the run is over, and this is a detached actor's work.

On a younger one only the cluster can tell, so `early_worker` asks it."""


def node_folder(prefix: str) -> str:
    """Returns this node's folder. Containers may share /tmp and a raylet's PID, so it names the PID namespace too."""
    return f"{prefix}-{os.stat('/proc/self/ns/pid').st_ino}-{os.environ.get('RAY_RAYLET_PID')}"


def settle_in(prefix: str) -> bool:
    """Makes what was shipped importable, and sets the variables that give this worker its probe and its simulator.

    Returns whether the worker is early: on a node that has just joined, it can start before the sampler does.
    """
    is_agent = AGENT_VARIABLE in os.environ
    cargo = os.path.join(os.path.dirname(os.path.dirname(__file__)), CARGO_FOLDER)
    if os.path.isdir(cargo):
        *folders, bindings = (os.path.join(cargo, name) for name in sorted(os.listdir(cargo), key=int))
        if is_agent:  # for the sampler that it starts
            os.environ["PYTHONPATH"] = os.pathsep.join([bindings, os.environ.get("PYTHONPATH", "")]).rstrip(os.pathsep)
        else:
            sys.path.append(bindings)  # behind the user's own
            if folders:
                os.environ.update(user_folders.variables(folders))
    if is_agent:
        return False
    folder = node_folder(prefix)
    is_early = not is_ready(folder) and (os.path.isdir(folder) or _is_node_new())
    if is_early or is_observed(folder):
        os.environ[startup.PROBE_VARIABLE] = folder
        machine = None if is_early else machine_in(folder)
        if machine:
            os.environ[startup.SIMULATOR_VARIABLE] = machine
    return is_early


def is_ready(folder: str) -> bool:
    return os.path.exists(os.path.join(folder, READY_FILE))


def is_observed(folder: str) -> bool:
    """Whether the node's folder is ready and has a journal."""
    return is_ready(folder) and os.path.exists(os.path.join(folder, startup.JOURNAL_FILE))


def machine_in(folder: str) -> str | None:
    """Returns the simulated machine that the agent made, for a node that has GPUs only in Ray's books."""
    machine = os.path.join(folder, MACHINE_FOLDER)
    return machine if os.path.isdir(machine) else None


def _is_node_new() -> bool:
    """Whether this process has started soon after its raylet."""

    def ticks_at_start(pid: str) -> int:
        with open(f"/proc/{pid}/stat", "rb") as file:
            return int(file.read().rpartition(b")")[2].split()[19])

    try:
        age = ticks_at_start("self") - ticks_at_start(os.environ["RAY_RAYLET_PID"])
    except (OSError, LookupError):
        return False
    return age / os.sysconf("SC_CLK_TCK") < _NEW_NODE_SECONDS
