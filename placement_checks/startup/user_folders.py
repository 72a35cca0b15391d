"""Makes the user's folders importable for the user's code, and not for libraries.

The harness (the process that the user started) names the folders with `variables`, and `sitecustomize` calls `add` in
each process. To put them on `PYTHONPATH` would not do. A `random.py` there would replace Python's own, and an empty
folder `grpc` would make Ray believe that it has that package. At the end of the path the latter would still happen, and
the user's `datasets.py` would lose to an installed one. So they stand early on the path, behind a finder that looks at
who is importing.
"""

import linecache  # noqa: F401 - Python 3.13 imports it for `-c`, with no frame to show that a library wants it
import opcode
import os
import sys
from collections.abc import Iterable
from importlib import machinery
from types import FrameType, ModuleType

from placement_checks import startup

_SEPARATOR = ":/./:"  # no normal path holds this, whereas any single character may be part of a name
_IMPORT = opcode.opmap["IMPORT_NAME"]
_OURS = "placement_checks"
_NEVER_THE_USERS = ("ray", _OURS)
"""Packages that are libraries wherever they lie, and that no file of the user's may replace."""


def variables(folders: Iterable[str | os.PathLike[str]]) -> dict[str, str]:
    """Returns the environment variable that makes each Python process of a run `add` these folders."""
    return {startup.FOLDERS_VARIABLE: _SEPARATOR.join(dict.fromkeys(map(os.path.abspath, folders)))}


def listed(value: str) -> list[str]:
    """Returns the folders in a value of that variable, `startup.FOLDERS_VARIABLE`."""
    return [folder for folder in value.split(_SEPARATOR) if folder]


def add(folders: Iterable[str]) -> None:
    """Puts the folders on the import path, hidden from libraries. One that is there already stays open to all."""
    public = set(map(os.path.realpath, sys.path))
    added = [folder for folder in folders if os.path.realpath(folder) not in public]
    private = set(map(os.path.realpath, added))

    # By a hook, as Ray too puts the working folder on each worker's path.
    def finder_for(entry: str) -> _UserFolderFinder:
        try:
            is_private = os.path.realpath(entry) in private
        except (FileNotFoundError, ValueError):  # a relative entry in a deleted working folder, or no path at all
            is_private = False
        if not is_private:
            raise ImportError
        return _UserFolderFinder(
            entry,
            (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
            (machinery.SourceFileLoader, machinery.SOURCE_SUFFIXES),
            (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
        )

    sys.path_hooks.insert(0, finder_for)
    position = sys.path.index(startup.SITE_FOLDER) + 1 if startup.SITE_FOLDER in sys.path else 0
    sys.path[position:position] = added


class _UserFolderFinder(machinery.FileFinder):
    """Finds modules in one of the user's folders, unless it is a library that looks for them."""

    def find_spec(self, fullname: str, target: ModuleType | None = None) -> machinery.ModuleSpec | None:
        spec = super().find_spec(fullname, target)
        if spec and "." not in fullname and (fullname in _NEVER_THE_USERS or _is_for_library(sys._getframe(1))):
            return None
        return spec


def _is_for_library(frame: FrameType | None) -> bool:
    """Whether the import under way is a library's, for its own use. `frame` is the innermost of that import.

    A library that unpickles, or loads a module by its name, acts for its caller, so the search goes on upwards.
    """
    is_enquiry = False  # whether the caller only asks if the module is there, through `find_spec`
    while frame:
        code, module = frame.f_code, str(frame.f_globals.get("__name__"))
        package = module.partition(".")[0]
        is_library = package in _NEVER_THE_USERS or startup.is_library_file(code.co_filename)
        if package in startup.IMPORT_MACHINERY:
            if (module, code.co_name) == ("importlib.util", "find_spec"):
                is_enquiry = True
        elif package == "sitecustomize" or not is_library:
            return False
        elif is_enquiry:
            return package != _OURS
        elif code.co_code[frame.f_lasti] == _IMPORT or (code.co_name == "<module>" and module != "__main__"):
            return True
        frame = frame.f_back
    return False
