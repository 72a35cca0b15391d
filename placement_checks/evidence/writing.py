"""Puts evidence, and all that is made from it, onto the disk: whole or not at all, and readable by its owner alone.

A file is written as a draft, and renamed once the disk has taken all of it. So a full disk or a kill never leaves half
a file in the place of a whole one. The module also tests a folder before a run begins, and offers a spare folder for
results that their own disk does not take.
"""

import contextlib
import errno
import fcntl
import glob
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from placement_checks.errors import UsageError

FILE_MODE, FOLDER_MODE = 0o600, 0o700
"""The permissions of results, which only their owner may read."""
NO_SPACE = (errno.ENOSPC, errno.EDQUOT)

_DRAFT_SUFFIX = ".part"
_LONGEST_STEM = 50  # characters, so that a draft's name is short enough wherever the file's is


@contextlib.contextmanager
def whole(path: Path, *, drafts: Path | None = None) -> Iterator[BinaryIO]:
    """Opens a new file, which takes the place of `path` once all of it is on the disk. Raises `OSError`.

    Until then it is a draft with a name of its own, in the same folder or in `drafts`. The caller sees to it that
    `path` is ours to replace.
    """
    folder = drafts or path.parent
    _remove_abandoned_drafts(folder, path.name)
    descriptor, draft = tempfile.mkstemp(_DRAFT_SUFFIX, _draft_prefix(path.name), folder)  # with `FILE_MODE`
    try:
        with open(descriptor, "wb") as file:
            with contextlib.suppress(OSError):  # some shared file systems have no locks
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            yield file
            flush(file)
            os.replace(draft, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(draft)
        raise


def write_text(path: Path, text: str) -> None:
    """Writes a text in UTF-8, whole or not at all. Raises `OSError`."""
    with whole(path) as file:
        file.write(text.encode())


def flush(file: BinaryIO) -> None:
    """Makes sure that the disk has taken all that was written. NFS reports a full disk only at this point."""
    file.flush()
    try:
        os.fsync(file.fileno())
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS):
            raise


def drafts_of(name: str) -> str:
    """Returns a glob pattern that matches the drafts of a file with this name."""
    return f"{glob.escape(_draft_prefix(name))}????????{_DRAFT_SUFFIX}"


def try_folder(folder: Path, *, needs_space: bool = True) -> None:
    """Raises `OSError` unless files can be made in the folder, which need not exist yet. It leaves nothing behind.

    Without `needs_space`, a full disk is no error.
    """
    for nearest in (folder, *folder.absolute().parents):
        with contextlib.suppress(FileNotFoundError):
            nearest.lstat()
            break
    try:
        with tempfile.TemporaryFile(dir=nearest) as file:
            file.write(b"\n")
    except OSError as error:
        if needs_space or error.errno not in NO_SPACE:
            raise


def require_folder(folder: Path, *, needs_space: bool = True) -> None:
    """Raises `UsageError` unless `try_folder` passes, for a folder of results that the user has named."""
    try:
        try_folder(folder, needs_space=needs_space)
    except OSError as error:
        raise UsageError(f"{folder}: results cannot be written there: {error.strerror}") from None


def in_spare_folder(write: Callable[[Path], object]) -> Path:
    """Calls `write` with a new folder among the temporary files, and returns that folder.

    This is the fallback for results that their own disk does not take. If `write` raises, the folder is removed and the
    error passes on. Raises `OSError` if no folder can be made.
    """
    folder = Path(tempfile.mkdtemp(prefix="placement-checks-"))
    try:
        write(folder)
    except Exception:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    return folder


def _draft_prefix(name: str) -> str:
    return f".{name[:_LONGEST_STEM]}.placement-checks-"


def _remove_abandoned_drafts(folder: Path, name: str) -> None:
    """Removes the drafts of writers that were killed. A living writer holds a lock on its own."""
    for draft in folder.glob(drafts_of(name)):
        with contextlib.suppress(OSError), draft.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            draft.unlink()
