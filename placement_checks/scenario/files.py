"""Finding scenario files, and reading their text in whatever encoding an editor saved it."""

import codecs
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from placement_checks.scenario.limits import MAX_FILE_BYTES
from placement_checks.scenario.problems import Position, ScenarioError, UnreadableError, nearest

_SUFFIXES = (".yaml", ".yml")
_ENCODING_BY_MARK = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),  # before UTF-16, whose mark it starts with
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)


def find_files(paths: Iterable[str | os.PathLike[str]]) -> list[Path]:
    """The given files, and the `.yaml` and `.yml` files under the given folders: sorted, and each once."""
    found: dict[str, Path] = {}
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
            found.setdefault(os.path.realpath(file), file)
    if problems:
        raise ScenarioError("\n".join(problems))
    return sorted(found.values())


def read_text(path: Path) -> str:
    """The file's text, without a byte-order mark and with `\\n` for every line ending."""
    try:
        if path.is_dir():
            raise ScenarioError(f"{path}: this is a folder, not a scenario file")
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ScenarioError(_explain(error, path)) from None
    if len(content) > MAX_FILE_BYTES:
        raise UnreadableError(Position(1, 1), f"the file is larger than the limit of {MAX_FILE_BYTES // 1024} KiB")
    encoding = _encoding_of(content)
    try:
        return _tidy(content.decode(encoding))
    except UnicodeDecodeError as error:
        position = Position.after(_tidy(content[: error.start].decode(encoding)))
        cause = f"byte {content[error.start]:#04x} is not {encoding.upper()} text; save the file as UTF-8"
        raise UnreadableError(position, cause) from None


def similar_name(missing: Path) -> str | None:
    """The name in the same folder that a missing file's name is probably a slip for."""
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
    """By default `os.walk` skips a folder that it cannot read, and its scenarios would silently not run."""
    raise error


def _explain(error: OSError, path: Path) -> str:
    if not isinstance(error, FileNotFoundError):
        return f"{error.filename or path}: cannot be read: {error.strerror}"
    match = similar_name(path)
    return f"{path}: no such file or folder" + (f"; did you mean {str(path.parent / match)!r}?" if match else "")


def _encoding_of(content: bytes) -> str:
    for mark, encoding in _ENCODING_BY_MARK:
        if content.startswith(mark):
            return encoding
    # Without a mark, YAML tells UTF-16 by the zero byte of its first character.
    return {0: "utf-16-be", 1: "utf-16-le"}.get(content.find(0, 0, 2), "utf-8")


def _tidy(text: str) -> str:
    # Files joined with `cat` have a mark at the start of each part.
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n").lstrip("\ufeff")
