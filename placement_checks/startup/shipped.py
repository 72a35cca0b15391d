"""Start-up on a node of an existing cluster, to which this package has travelled by `runtime_env`.

Variables there are the same on every node, so each worker finds its own node's folder by its raylet's PID.
"""

import os
import sys

from placement_checks import startup
from placement_checks.startup import user_folders

CARGO_FOLDER = "_cargo"
"""Inside the shipped package: numbered folders for the import path, which hold the user's files and pynvml."""
MACHINE_FOLDER = "machine"


def node_folder(prefix: str) -> str:
    return f"{prefix}-{os.environ.get('RAY_RAYLET_PID')}"


def settle_in(prefix: str) -> None:
    cargo = os.path.join(os.path.dirname(os.path.dirname(__file__)), CARGO_FOLDER)
    if os.path.isdir(cargo):
        *folders, bindings = (os.path.join(cargo, name) for name in sorted(os.listdir(cargo), key=int))
        os.environ.update(user_folders.variables(folders))
        sys.path.insert(0, bindings)
        os.environ["PYTHONPATH"] = os.pathsep.join([bindings, os.environ.get("PYTHONPATH", "")]).rstrip(os.pathsep)
    folder = os.path.realpath(node_folder(prefix))
    if os.path.isdir(folder):  # not yet, for the agent that is to make it
        os.environ[startup.PROBE_VARIABLE] = folder
        if os.path.isdir(machine := os.path.join(folder, MACHINE_FOLDER)):
            os.environ[startup.SIMULATOR_VARIABLE] = machine
