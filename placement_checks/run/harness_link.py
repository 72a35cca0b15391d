"""The keeper's end of its socket to the harness, and the messages that pass over it.

The socket is the keeper's standard input, and `keeper_process` has its other end. The harness sends, in turn: the job
as far as it is known; the number of leases (locks on the run's cards) and their descriptors, once the whole job is in
the run's folder; and then the number of each signal that interrupts the run. Of a watched script, the keeper sends
`ScriptStarted` and `ScriptEnded`, and the harness answers the latter with `ALL_TOLD`.

The harness is the process that the user started. The keeper is the process that supervises a run.
"""

import contextlib
import os
import sys
import time
from dataclasses import dataclass
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle

from placement_checks.run.job import Job

ALL_TOLD = "all told"
"""The harness has sent every signal that came before the script's end."""


@dataclass(frozen=True)
class ScriptStarted:
    """The keeper's news that it has started a watched script."""

    process: str
    """Its key, as `procfs.key` gives it."""
    at: float
    """A signal that came before this moment cannot have reached it."""
    witness: int
    """The witness's PID."""


@dataclass(frozen=True)
class ScriptEnded:
    """The keeper's news that a watched script has ended by itself."""

    status: int
    """Its exit status, which is negative for a signal."""


@dataclass(frozen=True)
class EarlySignal:
    """A signal that the harness got before it heard `ScriptStarted`, and so before it could learn who sent it.

    It stops a keeper that has yet to start the script. Otherwise the script itself may have sent it, as with `kill 0`,
    so the keeper passes over it. The harness looks into it once it has the news, and sends it again if it counts.
    """

    number: int


class HarnessLink:
    """The keeper's connection to the harness, with what it has heard so far.

    The keeper calls the two `receive` methods once, and `listen` whenever it has time to spare.
    """

    def __init__(self) -> None:
        self._connection = Connection(sys.stdin.fileno())
        self.signals: list[int] = []
        """The signals that have interrupted the run, in order."""
        self.has_told_all = False
        self._has_started_script = False
        self.is_gone = False
        """The harness has closed the socket or has died, so no further signal will come from it."""

    def receive_heading(self) -> Job | None:
        """The job as far as it is known. None if the harness is gone."""
        try:
            job: Job = self._connection.recv()
        except (EOFError, OSError):
            return None
        return job

    def receive_leases(self) -> bool:
        """Take over the leases on the run's cards until this process ends. False if the harness gave up before that."""
        try:
            for _ in range(self._connection.recv()):
                os.set_inheritable(recv_handle(self._connection), False)
        except (EOFError, OSError):
            return False
        return True

    def listen(self, seconds: float) -> None:
        """Wait that long at most for one message."""
        try:
            if self._connection.poll(seconds):
                message = self._connection.recv()
                if message == ALL_TOLD:
                    self.has_told_all = True
                elif not isinstance(message, EarlySignal):
                    self.signals.append(message)
                elif not self._has_started_script:
                    self.signals.append(message.number)
        except (EOFError, OSError):
            self.is_gone = True
            time.sleep(seconds)

    def send(self, message: ScriptStarted | ScriptEnded) -> None:
        self._has_started_script = True
        with contextlib.suppress(OSError):  # `listen` finds out that the harness is gone
            self._connection.send(message)
