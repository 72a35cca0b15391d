"""Makes the user's folders importable for the user's code, and not for libraries.

On `PYTHONPATH`, a `random.py` there would replace Python's own, and an empty folder `grpc` would make Ray believe that
it has that package. At the end of the path the latter would still happen, and the user's `datasets.py` would lose to
an installed one.
"""

import linecache  # noqa: F401 - Python 3.13 imports it for `-c` with no caller, by which to tell it from the user's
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


def variables(folders: Iterable[str | os.PathLike[str]]) -> dict[str, str]:
    """What makes each Python process of a run `add` these."""
    return {startup.FOLDERS_VARIABLE: _SEPARATOR.join(dict.fromkeys(map(os.path.abspath, folders)))}


def listed(value: str) -> list[str]:
    return [folder for folder in value.split(_SEPARATOR) if folder]


def add(folders: Iterable[str]) -> None:
    """A folder that is on the path already was put there for all to use."""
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
    def find_spec(self, fullname: str, target: ModuleType | None = None) -> machinery.ModuleSpec | None:
        spec = super().find_spec(fullname, target)
        is_hidden = spec and "." not in fullname and (fullname in ("ray", _OURS) or _is_for_library(sys._getframe(1)))
        return None if is_hidden else spec


def _is_for_library(frame: FrameType | None) -> bool:
    """Whether a library wants the module for itself. One that unpickles, or loads a name, acts for the user."""
    is_enquiry = False
    while frame:
        code, module = frame.f_code, str(frame.f_globals.get("__name__"))
        package = module.partition(".")[0]
        if package in ("importlib", "_frozen_importlib", "_frozen_importlib_external"):
            is_enquiry |= (module, code.co_name) == ("importlib.util", "find_spec")
        elif package == "sitecustomize" or not _is_library(package, code.co_filename):
            return False
        elif is_enquiry:
            return package != _OURS
        elif code.co_code[frame.f_lasti] == _IMPORT or (code.co_name == "<module>" and module != "__main__"):
            return True
        frame = frame.f_back
    return False


def _is_library(package: str, file: str) -> bool:
    is_standard = file.startswith(("<frozen ", os.path.dirname(os.__file__) + os.sep))
    return is_standard or package in ("ray", _OURS) or "/site-packages/" in file or "/dist-packages/" in file
