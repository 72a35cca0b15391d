"""Finds scenario files and reads their bytes, for `loading`. A missing file is reported with the likely slip."""

import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from placement_checks.scenario.reading.problems import Position, ScenarioError, UnreadableError, nearest

_MAX_FILE_BYTES = 256 * 1024
_SUFFIXES = (".yaml", ".yml")


def find_files(paths: Iterable[str | os.PathLike[str]]) -> list[Path]:
    """Returns the given files, and the `.yaml` and `.yml` files under the given folders, sorted and each once."""
    by_real_path: dict[str, Path] = {}
    problems = []
    for path in map(Path, paths):
        try:
            files = list(_files_under(path)) if stat.S_ISDIR(path.stat().st_mode) else [path]
        except OSError as error:
            problems.append(_explain(error, path))
            continue
        if not files:
            problems.append(f"{path}: this folder holds no .yaml or .yml file")
        for file in files:
            by_real_path.setdefault(os.path.realpath(file), file)
    if problems:
        raise ScenarioError("\n".join(problems))
    return sorted(by_real_path.values())


def read_file(path: Path) -> bytes:
    """Returns a file's bytes. Raises `ScenarioError` if it cannot be read, and `UnreadableError` if it is too large."""
    try:
        if path.is_dir():
            raise ScenarioError(f"{path}: this is a folder, not a scenario file")
        with path.open("rb") as file:
            content = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ScenarioError(_explain(error, path)) from None
    if len(content) > _MAX_FILE_BYTES:
        raise UnreadableError(Position(1, 1), f"the file is larger than the limit of {_MAX_FILE_BYTES // 1024} KiB")
    return content


def similar_name(missing: Path) -> str | None:
    """Returns the name in the same folder that a missing file's name is probably a slip for, if there is one."""
    try:
        return nearest(missing.name, set(os.listdir(missing.parent)) - {missing.name}, cutoff=0.8)
    except OSError:
        return None


def _files_under(folder: Path) -> Iterator[Path]:
    visited = set()
    for parent, folders, files in os.walk(folder, onerror=_raise, followlinks=True):
        visited.add(os.path.realpath(parent))
        # Hidden names are other tools' files: .github, .venv, editors' backups.
        folders[:] = [
            name
            for name in sorted(folders)
            if not name.startswith(".") and os.path.realpath(Path(parent, name)) not in visited
        ]
        yield from (Path(parent, name) for name in files if name.lower().endswith(_SUFFIXES) and name[0] != ".")


def _raise(error: OSError) -> None:
    """Stops `os.walk` at a folder that it cannot read. It would skip that, and its scenarios would silently not run."""
    raise error


def _explain(error: OSError, path: Path) -> str:
    if not isinstance(error, FileNotFoundError):
        return f"{error.filename or path}: cannot be read: {error.strerror}"
    match = similar_name(path)
    return f"{path}: no such file or folder" + (f"; did you mean {str(path.parent / match)!r}?" if match else "")
