"""Packs what travels to an existing cluster by `runtime_env`: this package, pynvml and the user's files.

It runs in the driver or the companion, for `existing_ray`. On the nodes, `startup.shipped` puts it on the path. The
companion is a second Ray driver, which prepares the cluster for a script.
"""

import importlib.util
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from placement_checks import startup
from placement_checks.errors import UsageError
from placement_checks.startup.shipped import CARGO_FOLDER
from placement_checks.units import MIB, format_size

_LARGEST = 100 * MIB
"""The most bytes of the user's folders that are sent to a cluster."""


def stage(import_folders: Sequence[Path], folder: Path, leave_out: Path) -> list[str]:
    """Copy it all into `folder`, and return the `py_modules` that carry it. `leave_out` is the folder of results.

    Raises `UsageError` if the user's folders are too large.
    """
    package = folder / "placement_checks"
    shutil.copytree(Path(startup.__file__).parent.parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    copied = 0

    def copy(source: str, target: str) -> None:
        nonlocal copied
        copied += os.path.getsize(source)
        if copied > _LARGEST:
            raise UsageError(
                f"The scenario's folders hold more than {format_size(_LARGEST)}, which is too much to send to a "
                "cluster; keep the scenario and its code in a folder of their own"
            )
        shutil.copy(source, target)

    def not_code(parent: str, names: list[str]) -> list[str]:
        return [name for name in names if _is_left_out(Path(parent, name), leave_out)]

    for number, import_folder in enumerate(import_folders):
        shutil.copytree(import_folder, package / CARGO_FOLDER / str(number), ignore=not_code, copy_function=copy)
    bindings = package / CARGO_FOLDER / str(len(import_folders))
    bindings.mkdir(parents=True)
    pynvml = importlib.util.find_spec("pynvml")
    if pynvml and pynvml.origin:
        shutil.copy(pynvml.origin, bindings)
    hook = folder / "sitecustomize"  # as a package, since older Rays send no single files
    hook.mkdir()
    shutil.copy(Path(startup.SITE_FOLDER, "sitecustomize.py"), hook / "__init__.py")
    return [str(hook), str(package)]


def _is_left_out(path: Path, results: Path) -> bool:
    if path.is_dir():
        is_generated = path.name == "__pycache__" or (path / "pyvenv.cfg").exists() or path == results
        return is_generated or path.name.startswith(".") or path.is_symlink()
    return path.name.startswith(".") or not path.is_file()
