"""Gets the probe and the simulator into every Python process of a run, through `PYTHONPATH`.

The harness (the process that the user started) puts `SITE_FOLDER` first on that path, and sets the variables below.
Everything that runs at start-up keeps to the standard library, and to the cheap parts of it.

- `site/sitecustomize.py`: what Python runs as it starts. It installs whatever the variables ask for.
- `wrapping`: hooks on other people's functions, which cannot break their callers.
- `import_hooks`: calls back once the job has imported a module, so that hooks need not import it.
- `user_folders`: makes the user's folders importable for the user's code alone.
- `shipped`: finds the run's folder on a node of an existing cluster.
- `programs`: the command lines with which this package starts Pythons of its own.
- `heavy_imports`: imports a large library more quickly in a scenario's driver and built-in trainable.
"""

import os
from collections.abc import Callable, Mapping

SITE_FOLDER = os.path.join(os.path.dirname(__file__), "site")
JOURNAL_FILE = "journal.jsonl"

SIMULATOR_VARIABLE = "PLACEMENT_CHECKS_SIMULATED_MACHINE"
"""The folder of a simulated machine. A process that has it gets the simulator."""
PROBE_VARIABLE = "PLACEMENT_CHECKS_RUN"
"""The run's private folder, in which the journal lies. A process that has it gets the probe."""
SCRIPT_VARIABLE = "PLACEMENT_CHECKS_SCRIPT"
"""Set under `script:` and `watch`, to the arguments of `ray.init` that the scenario supplies, as JSON."""
RAY_VARIABLE = "PLACEMENT_CHECKS_RAY_PATH"
"""Under `--ray`, the folders of that release, which come before all others on the import path."""
FOLDERS_VARIABLE = "PLACEMENT_CHECKS_USER_FOLDERS"
"""The folders from which the user's code imports; see `user_folders`."""
NODE_FOLDERS_VARIABLE = "PLACEMENT_CHECKS_NODE_FOLDERS"
"""On an existing cluster, how the names of the nodes' folders begin. `shipped` sets the first two from it."""

IMPORT_MACHINERY = ("importlib", "_frozen_importlib", "_frozen_importlib_external")
"""The packages whose frames lie between an `import` and the module that it runs."""
_STANDARD_FILES = ("<frozen ", os.path.dirname(os.__file__) + os.sep)

unmodelled_uses: list[Callable[[], tuple[float, str] | None]] = []
"""A stand-in driver adds a function here, for the probe to call. It gives the time and the reason, once, if the process
has looked for a GPU in a way that the driver cannot answer."""


def python_path(environment: Mapping[str, str]) -> str:
    """Returns the environment's `PYTHONPATH`, with the start-up code and the run's Ray in front."""
    given, ray = environment.get("PYTHONPATH"), environment.get(RAY_VARIABLE)
    first = [SITE_FOLDER, *(ray.split(os.pathsep) if ray else ())]
    others = [entry for entry in given.split(os.pathsep) if entry not in first] if given else []  # "" is "."
    return os.pathsep.join([*first, *others])


def is_library_file(file: str) -> bool:
    """Whether the file is of the standard library, or lies where packages are installed."""
    return file.startswith(_STANDARD_FILES) or "/site-packages/" in file or "/dist-packages/" in file


def mark(path: str) -> None:
    """Marks a file of the journal as incomplete, with a mode bit, which needs neither space nor a descriptor."""
    try:  # noqa: SIM105 - contextlib is slow to import
        os.chmod(path, 0o700)
    except OSError:
        pass


def is_marked(path: str) -> bool:
    try:
        return bool(os.stat(path).st_mode & 0o100)
    except OSError:
        return False
