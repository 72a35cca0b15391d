"""Keeps the evidence of a run that is still going on up to date on the disk.

The keeper (the process that supervises the run) has a `Saver`, which saves now and then, and whenever a reader asks. A
reader such as `placement-checks check` asks with `refresh`, which connects to a socket that is named after the folder
of the evidence. The socket's name is abstract, so no file is left behind.
"""

import contextlib
import math
import os
import signal
import socket
import struct
import warnings
from collections.abc import Callable
from pathlib import Path

from placement_checks.evidence.files import FILE_NAME
from placement_checks.observe.journal.journal import now
from placement_checks.startup import JOURNAL_FILE

_SHORTEST_REST = 5.0
"""Seconds between two saves that nobody asked for."""
_REST_PER_SECOND_OF_SAVING = 200
"""Seconds of rest for each second of CPU time that a save took, which holds unasked saves to 0.5% of a core."""
_READERS_PATIENCE = 120.0
"""The most seconds that `refresh` waits for the keeper's save."""
_CREDENTIALS = struct.Struct("iII")
"""What `SO_PEERCRED` gives: a PID, a user and a group."""


def refresh(path: Path) -> None:
    """Brings an evidence file, or the one in a run's folder, up to date if its run is going on here."""
    with contextlib.suppress(OSError, ValueError), socket.socket(socket.AF_UNIX) as connection:
        if path.name == FILE_NAME or path.is_dir():
            connection.settimeout(_READERS_PATIENCE)
            connection.connect(_address(path if path.is_dir() else path.parent))
            connection.recv(1)


def _address(folder: Path) -> str:
    status = folder.stat()
    return f"\0placement-checks/{status.st_dev}/{status.st_ino}"


class Saver:
    """Calls `save` whenever that is due or asked for. `out` is the folder that `save` writes into.

    The keeper calls `step` in each round of its loop, and `close` before it writes the final evidence. `save` runs in a
    fork, so the keeper neither waits for it, nor grows with the run, nor shares a crash.
    """

    def __init__(self, run_folder: Path, out: Path, save: Callable[[], None]) -> None:
        self._journal = run_folder / JOURNAL_FILE
        self._save = save
        self._saved_size = -1
        self._due_at = now() + _SHORTEST_REST
        self.child: int | None = None
        """The PID of the fork that is saving."""
        self._is_hurried = False
        self._listener: socket.socket | None = None
        with contextlib.suppress(OSError):
            self._listener = socket.create_server(_address(out), family=socket.AF_UNIX)
            self._listener.setblocking(False)

    def step(self) -> None:
        """Starts a save if one is wanted and the last has ended. It never blocks."""
        with contextlib.suppress(OSError), contextlib.ExitStack() as readers:
            if self.child:
                ended, _, usage = os.wait4(self.child, os.WNOHANG)
                if not ended:
                    return
                self.child = None
                cpu_time = usage.ru_utime + usage.ru_stime
                self._due_at = now() + max(_SHORTEST_REST, cpu_time * _REST_PER_SECOND_OF_SAVING)
            is_due = now() >= self._due_at and self._journal.stat().st_size != self._saved_size
            if self._accept(readers) or is_due or self._is_hurried:
                self._is_hurried = False
                self._saved_size, self._due_at = self._journal.stat().st_size, now() + _SHORTEST_REST
                self.child = self._fork()  # the readers' connections close as it ends

    def hurry(self) -> None:
        """Makes the next step save, whether that is due or not."""
        self._is_hurried = True

    def close(self) -> None:
        """Stops saving, and kills a save that is under way, so that it cannot replace the final evidence."""
        if self._listener:
            self._listener.close()
        if self.child:
            os.kill(self.child, signal.SIGKILL)
            os.waitpid(self.child, 0)
        self._listener, self.child, self._due_at = None, None, math.inf

    def _accept(self, readers: contextlib.ExitStack) -> bool:
        """Accepts the readers that wait, and says whether one is this user or root. No other can cause a save."""
        is_asked_for = False
        with contextlib.suppress(BlockingIOError):
            while self._listener:
                reader = readers.enter_context(self._listener.accept()[0])
                _, user, _ = _CREDENTIALS.unpack(
                    reader.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
                )
                is_asked_for |= user in (0, os.getuid())
        return is_asked_for

    def _fork(self) -> int:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # the log's thread holds no lock that saving needs
            child = os.fork()
        if not child:
            try:
                self._save()
            finally:
                os._exit(0)
        return child
