"""The machine-wide record of who has a context on which device, and with how much memory.

The simulated driver of each process writes its own rows, and the simulated NVML reads everyone's.

Each context is a file that its process keeps locked. The kernel drops the lock however the process ends, so an
unlocked file is a dead context and nobody has to clean up. A fork shares the lock, so a dead process stays listed while
a fork of it lives, as it does while a fork holds a real driver's device files.
"""

import contextlib
import fcntl
import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_RECORD = struct.Struct("qq?q")


class LedgerRow(NamedTuple):
    """One live context as a reader finds it. `thread` is the one that started CUDA, and `memory` is in bytes."""

    pid: int
    thread: int
    graphics: bool
    memory: int


class OwnRow:
    """This process's row on one device. It is listed from its creation until `remove`, or the process's end."""

    def __init__(self, folder: Path, uuid: str, thread: int, memory: int, *, graphics: bool = False) -> None:
        self._owner = (os.getpid(), thread, graphics)
        name = f"{uuid}.{os.getpid()}.{os.urandom(6).hex()}"
        self._path = folder / name
        # Readers only ever see the file locked and filled in.
        draft = folder / f"draft.{name}"
        self._descriptor: int | None = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644)
        fcntl.flock(self._descriptor, fcntl.LOCK_EX)
        self.update(memory)
        draft.rename(self._path)

    def update(self, memory: int) -> None:
        if self._descriptor is not None:
            os.pwrite(self._descriptor, _RECORD.pack(*self._owner, memory), 0)

    def remove(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            self._path.unlink(missing_ok=True)
            os.close(descriptor)

    def disown(self) -> None:
        """Keeps a forked child from changing its parent's row. The file stays open until the child ends or execs."""
        self._descriptor = None


def rows(folder: Path, uuid: str) -> list[LedgerRow]:
    """Returns the live contexts on a device, in order of PID."""
    entries = (_read(os.path.join(folder, name)) for name in os.listdir(folder) if name.startswith(uuid))
    return sorted(row for row in entries if row is not None)


def _read(path: str) -> LedgerRow | None:
    """Returns the row in a file, or None if its owner is dead. It then removes the file."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return None
    try:
        # A shared lock, so that one reader never makes a dead context look alive to another.
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return LedgerRow(*_RECORD.unpack(os.pread(descriptor, _RECORD.size, 0)))
    else:
        with contextlib.suppress(OSError):
            os.unlink(path)
        return None
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Keeps other processes from taking memory, so that two cannot both be given the last of it."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
