"""Gets the probe and the simulator into every Python process of a run, through `PYTHONPATH`.

Everything that runs at start-up keeps to the standard library, and to the cheap parts of it.
"""

import os
from collections.abc import Callable, Mapping

SITE_FOLDER = os.path.join(os.path.dirname(__file__), "site")
JOURNAL_FILE = "journal.jsonl"

SIMULATOR_VARIABLE = "PLACEMENT_CHECKS_SIMULATED_MACHINE"
PROBE_VARIABLE = "PLACEMENT_CHECKS_RUN"
SCRIPT_VARIABLE = "PLACEMENT_CHECKS_SCRIPT"
"""Set under `script:` and `watch`, to the arguments of `ray.init` that the scenario supplies, as JSON."""
RAY_VARIABLE = "PLACEMENT_CHECKS_RAY_PATH"
"""Under `--ray`, the folders of that release, which come before all others on the import path."""
FOLDERS_VARIABLE = "PLACEMENT_CHECKS_USER_FOLDERS"
"""The folders from which the user's code imports; see `user_folders`."""
NODE_FOLDERS_VARIABLE = "PLACEMENT_CHECKS_NODE_FOLDERS"
"""On an existing cluster, in place of the first two: how the names of the nodes' folders begin."""

unmodelled_uses: list[Callable[[], tuple[float, str] | None]] = []
"""A stand-in driver adds a function here, for the probe to call. It gives the time and the reason, once, if the process
has looked for a GPU in a way that the driver cannot answer."""


def python_path(environment: Mapping[str, str]) -> str:
    """The environment's `PYTHONPATH`, with the start-up code and the run's Ray in front."""
    given, ray = environment.get("PYTHONPATH"), environment.get(RAY_VARIABLE)
    first = [SITE_FOLDER, *(ray.split(os.pathsep) if ray else ())]
    others = [entry for entry in given.split(os.pathsep) if entry not in first] if given else []  # "" is "."
    return os.pathsep.join([*first, *others])


def mark(path: str) -> None:
    """Mark a file of the journal as incomplete, with a mode bit, which needs neither space nor a descriptor."""
    try:  # noqa: SIM105 - contextlib is slow to import
        os.chmod(path, 0o700)
    except OSError:
        pass


def is_marked(path: str) -> bool:
    try:
        return bool(os.stat(path).st_mode & 0o100)
    except OSError:
        return False
