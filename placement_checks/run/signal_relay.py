"""Gives a watched script the signals that were sent to the harness in its place, and no signal twice.

The script is in the harness's process group. So a terminal's Ctrl-C, or a signal that a batch system sends to the whole
job, reaches it without help, and passing that on too would be a second Ctrl-C, at which Tune gives up saving. Nothing
in a signal says whether it was sent to a group. The *witness* can: it is one more process in the group, which nobody
has a reason to signal alone. What it did not get was meant for the harness's PID, and is passed on.
"""

import contextlib
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable
from multiprocessing.connection import Connection
from types import FrameType
from typing import Any

import psutil

from placement_checks.observe import procfs
from placement_checks.run import interrupts
from placement_checks.run.harness_link import ALL_TOLD, ScriptEnded, ScriptStarted

_NOT_RELAYED = {
    *(signal.SIGKILL, signal.SIGSTOP),  # they cannot be caught
    *(signal.SIGTTIN, signal.SIGTTOU),  # a terminal stops the whole group with these
    *(signal.SIGCHLD, signal.SIGPIPE, signal.SIGXFSZ),  # these and the rest are about the process that gets them
    *(signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGTRAP, signal.SIGSYS),
}
EVERY_SIGNAL = frozenset(signal.valid_signals() - _NOT_RELAYED)

# It starts with every signal blocked, so each stays pending until it is asked about. `timeout` and its like signal a
# process and then its group, hence the wait.
_WITNESS = """
import signal, sys
for line in sys.stdin:
    came = signal.sigtimedwait([int(line)], 0.1)
    print(came.si_pid if came else "", flush=True)
"""


class SignalRelay:
    """The harness's side of one watched script.

    The runner calls `start` as the keeper gets its job, `step` until the keeper ends, and then `leave_keeper`. Whoever
    made the relay calls `close` once the reports are written, so that a late signal cannot cut them short.
    """

    def __init__(self, signals: Iterable[int]) -> None:
        self._signals = set(signals)
        self._usual: dict[int, Any] = {}
        """The handlers to put back."""
        self._interrupting: set[int] = set()
        self._queue: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._witness: subprocess.Popen[str] | None = None
        self._keeper: Connection | None = None
        self._sending = threading.Lock()
        self._waiting: list[int] = []
        """Signals that came before the script had started."""
        self._is_told_to_stop = False
        self._last_seen: dict[int, float] = {}
        self.script: str | None = None
        """Its key, as `procfs.key` gives it."""
        self.status: int | None = None
        """The script's, once it has ended by itself; negative for a signal."""

    def start(self, keeper: Connection) -> None:
        self._keeper = keeper
        self._interrupting = self._signals & interrupts.held_signals()
        # Blocked for the witness, and for the thread: a signal must wake the main one, in which handlers run.
        with interrupts.all_blocked():
            self._witness = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _WITNESS],
                cwd="/",
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                text=True,
            )
            self._thread.start()
            self._usual = {number: signal.signal(number, self._receive) for number in self._signals}
        for number in interrupts.received():  # since the run's cards were claimed
            self._tell_keeper(number)

    def step(self, seconds: float) -> None:
        """Wait that long at most for the keeper's news, and stop if the script has obeyed a Ctrl-Z."""
        assert self._keeper
        try:
            if self._keeper.poll(seconds):
                self._hear(self._keeper.recv())
        except (EOFError, OSError):
            time.sleep(seconds / 20)  # the keeper is ending
        if self._is_told_to_stop and self.script and _is_stopped(procfs.pid_of(self.script)):
            self._is_told_to_stop = False
            signal.signal(signal.SIGTSTP, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTSTP)  # the shell is waiting for this process, not for the script
            signal.signal(signal.SIGTSTP, self._receive)

    def leave_keeper(self) -> None:
        """Its connection is about to be closed."""
        with self._sending:
            self._keeper = None

    def close(self) -> None:
        for number, handler in self._usual.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        if self._witness:
            self._queue.put(None)
            self._witness.kill()
            self._thread.join()
            with contextlib.suppress(OSError):
                self._witness.communicate()

    def _receive(self, number: int, frame: FrameType | None) -> None:
        """The handler. It leaves the work to the thread, since the next signal may interrupt it anywhere."""
        came_at = time.monotonic()
        self._queue.put(lambda: self._relay(number, came_at))
        if number in self._interrupting:
            self._usual[number](number, frame)

    def _hear(self, news: ScriptStarted | ScriptEnded) -> None:
        if isinstance(news, ScriptStarted):
            self.script = news.process
            self._queue.put(self._send_waiting)
        else:
            self.status = news.status
            self._queue.put(lambda: self._tell_keeper(ALL_TOLD))

    def _work(self) -> None:
        for task in iter(self._queue.get, None):
            task()

    def _send_waiting(self) -> None:
        for number in self._waiting:
            self._send(number, was_for_group=False)

    def _relay(self, number: int, came_at: float) -> None:
        if came_at < self._last_seen.get(number, 0):
            return  # the witness has answered for it already, as pending signals of one kind merge
        sender = self._ask_witness(number)
        if sender is not None:
            self._last_seen[number] = time.monotonic()
        if self.script:
            self._send(number, was_for_group=sender is not None)
        elif sender is None:
            self._waiting.append(number)
        if number in (signal.SIGTSTP, signal.SIGCONT):  # only now, as SIGCONT makes the witness forget a SIGTSTP
            self._is_told_to_stop = number == signal.SIGTSTP
        # A launcher that ends its children with `kill 0` has not been interrupted.
        is_the_scripts_own = self.script is not None and sender == procfs.pid_of(self.script)
        if number in self._interrupting and not is_the_scripts_own:
            self._tell_keeper(number)

    def _ask_witness(self, number: int) -> int | None:
        """The PID of the sender, 0 for a terminal, if the witness has had the signal too."""
        assert self._witness
        assert self._witness.stdin
        assert self._witness.stdout
        try:
            print(int(number), file=self._witness.stdin, flush=True)
            return int(self._witness.stdout.readline())
        except (OSError, ValueError):
            return None

    def _send(self, number: int, *, was_for_group: bool) -> None:
        assert self.script
        pid = procfs.pid_of(self.script)
        with contextlib.suppress(OSError):
            if not procfs.is_alive(self.script):
                return
            if not was_for_group:
                os.kill(pid, number)
            elif os.getpgid(pid) == pid and os.getpgrp() == os.getpid():
                # It has made a group of its own, as `timeout` does. Unwatched, it would have led this one.
                os.killpg(pid, number)

    def _tell_keeper(self, message: int | str) -> None:
        with contextlib.suppress(OSError), self._sending:
            if self._keeper:
                self._keeper.send(message)


def _is_stopped(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() == psutil.STATUS_STOPPED
    except psutil.Error:
        return False
