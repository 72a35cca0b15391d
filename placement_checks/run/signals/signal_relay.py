"""Gives a watched script the signals that were sent to the harness in its place, and no signal twice.

It runs in the harness. `watching` makes the relay, and `keeper_process` drives it.

The script is in the harness's process group. So a terminal's Ctrl-C, or a signal that a batch system sends to the whole
job, reaches it without help, and passing that on too would be a second Ctrl-C, at which Tune gives up saving. Nothing
in a signal says whether it was sent to a group. The `witness` can: it is one more process in the group, which nobody
has a reason to signal alone. What it did not get was meant for the harness's PID, and is passed on.

The harness is the process that the user started.
"""

import contextlib
import os
import queue
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterable
from multiprocessing.connection import Connection
from types import FrameType
from typing import Any

from placement_checks.observe import ids, procfs
from placement_checks.run.harness_link import ALL_TOLD, EarlySignal, ScriptEnded, ScriptStarted
from placement_checks.run.signals import interrupts, job_control

_NOT_RELAYED = {
    *(signal.SIGKILL, signal.SIGSTOP),  # they cannot be caught
    *(signal.SIGTTIN, signal.SIGTTOU),  # a terminal stops the whole group with these
    *(signal.SIGCHLD, signal.SIGPIPE, signal.SIGXFSZ),  # these and the rest are about the process that gets them
    *(signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGTRAP, signal.SIGSYS),
}
EVERY_SIGNAL = frozenset(signal.valid_signals() - _NOT_RELAYED)

_WITNESS_PATIENCE = 5.0
"""Seconds after which a witness that does not answer is taken to have had no signal."""


class SignalRelay:
    """Catches the harness's signals for one watched script, and hears from the keeper when the script starts and ends.

    `KeeperProcess` calls `start` as the keeper gets its job, `step` until the keeper ends, and then `leave_keeper`.
    `watching.watch` calls `close` once the reports are written, so that a late signal cannot cut them short.
    """

    def __init__(self, signals: Iterable[int], *, stands_in: bool) -> None:
        """`signals` are those to relay. With `stands_in`, a shell may take the harness for the script."""
        self._signals = set(signals)
        self._usual_handlers: dict[int, Any] = {}
        """The handlers to put back."""
        self._interrupting: set[int] = set()
        """The signals that also interrupt the run, and of which the keeper is therefore told."""
        self._queue: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        """The tasks for the thread, which None ends."""
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._witness, self.witnesses_end = socket.socketpair()
        """The runner closes the second, once the keeper has inherited it."""
        self._keeper: Connection | None = None
        self._sending = threading.Lock()
        self._job_control = job_control.JobControl() if stands_in else None
        self._started: ScriptStarted | None = None
        self._early_signals: list[tuple[int, float]] = []
        """Signals that came before the script had started, and when."""
        self._answered_at: dict[int, float] = {}
        """By signal, when the witness last said that it had had one."""
        self.status: int | None = None
        """The script's exit status, once it has ended by itself; negative for a signal."""

    def start(self, keeper: Connection) -> None:
        """Take over the signals. `keeper` is the harness's connection to the keeper."""
        self._keeper = keeper
        self._interrupting = self._signals & interrupts.held_signals()
        with interrupts.all_blocked():  # for the thread: a signal must wake the main one, in which handlers run
            self._thread.start()
            self._usual_handlers = {number: signal.signal(number, self._receive) for number in self._signals}
        for number in interrupts.received():  # since the run's cards were claimed
            self._tell_keeper(number)

    @property
    def is_script_alive(self) -> bool:
        return self._started is not None and procfs.is_alive(self._started.process)

    def step(self, seconds: float) -> None:
        """Wait that long at most for the keeper's news, and stop if the script has obeyed a Ctrl-Z."""
        assert self._keeper
        try:
            if self._keeper.poll(seconds):
                self._hear(self._keeper.recv())
        except (EOFError, OSError):
            time.sleep(seconds / 20)  # the keeper is ending
        if self._job_control and self._started and self.status is None:
            self._job_control.step(ids.pid_of(self._started.process))

    def leave_keeper(self) -> None:
        """Stop using the connection to the keeper, which is about to be closed, and take the terminal back."""
        with self._sending:
            self._keeper = None
        if self._job_control:
            self._job_control.close()

    def close(self) -> None:
        """Put the usual handlers back, and end the thread once it has done its tasks."""
        for number, handler in self._usual_handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        if self._thread.is_alive():
            self._queue.put(None)
            self._thread.join()
        self._witness.close()
        self.witnesses_end.close()

    def _receive(self, number: int, frame: FrameType | None) -> None:
        """Handle a signal by leaving the work to the thread, since the next signal may interrupt a handler anywhere."""
        came_at = time.monotonic()
        self._queue.put(lambda: self._relay(number, came_at))
        if number in self._interrupting:
            self._usual_handlers[number](number, frame)

    def _hear(self, news: ScriptStarted | ScriptEnded) -> None:
        if isinstance(news, ScriptStarted):
            self._started = news
            self._queue.put(self._relay_early_signals)
        else:
            self.status = news.status
            self._queue.put(lambda: self._tell_keeper(ALL_TOLD))

    def _work(self) -> None:
        for task in iter(self._queue.get, None):
            task()

    def _relay_early_signals(self) -> None:
        for number, came_at in self._early_signals:
            self._relay(number, came_at)

    def _relay(self, number: int, came_at: float) -> None:
        """Pass one signal on to the script, unless it has reached the script already. This runs in the thread."""
        started = self._started
        if started is None:
            self._early_signals.append((number, came_at))
            if number in self._interrupting:
                self._tell_keeper(EarlySignal(number))
            return
        if came_at < self._answered_at.get(number, 0):
            return  # the witness has answered for it already, as pending signals of one kind merge
        script, sender = ids.pid_of(started.process), self._ask_witness(started.witness, number, came_at)
        if sender is not None:
            self._answered_at[number] = time.monotonic()
        with contextlib.suppress(OSError):
            if self.is_script_alive and (sender is None or came_at < started.at):
                os.kill(script, number)
            elif self.is_script_alive and job_control.has_own_group(script):
                os.killpg(script, number)
        # Only now: a SIGCONT would make the witness forget a SIGTSTP that it has not taken yet.
        if self._job_control and number in (signal.SIGTSTP, signal.SIGCONT):
            self._job_control.is_told_to_stop = number == signal.SIGTSTP
        if number in self._interrupting and sender != script:  # a launcher may end its children with `kill 0`
            self._tell_keeper(number)

    def _ask_witness(self, witness: int, number: int, came_at: float) -> int | None:
        """The PID of the sender, or 0 for a terminal, if the witness has had the signal too. Otherwise None."""
        question = f"{int(number)} {came_at!r} ".encode()
        with contextlib.suppress(OSError, ValueError):
            if job_control.is_stopped(witness):  # the group was stopped, and only the harness continued
                os.kill(witness, signal.SIGCONT)
            self._witness.settimeout(_WITNESS_PATIENCE)
            self._witness.sendall(question + b"\n")
            with self._witness.makefile("rb", buffering=0) as answers:
                for answer in answers:
                    if answer.startswith(question):  # and is not a late one to an earlier question
                        return int(answer.removeprefix(question))
        return None

    def _tell_keeper(self, message: int | EarlySignal | str) -> None:
        with contextlib.suppress(OSError), self._sending:
            if self._keeper:
                self._keeper.send(message)
