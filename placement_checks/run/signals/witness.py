"""The witness: one more process in a watched script's group, which says whether a signal was sent to that group.

The keeper (the process that supervises the run) runs this file in a bare Python, with every signal blocked. Its
arguments are the harness's PID and then the script's command, so that `pkill -f` finds it whenever it finds the script.
Its standard input and output are a socket to the harness, which asks with a line of a signal's number and the time at
which it got that. The answer repeats the question, and adds the sender's PID if the signal came here too.

The harness is the process that the user started.
"""

import select
import signal
import sys
import time

_SAME_MOMENT = 2.0
"""Seconds by which a signal here may precede the harness's handler. An older one was another signal."""
_PATIENCE = 0.1
"""Seconds by which it may follow: `timeout` and its like signal a process and then its group."""
_IDLE_SECONDS = 0.5
"""How long the witness waits for a question before it collects the signals that have come meanwhile."""
_CANCELLED_BY: dict[int, int] = {signal.SIGCONT: signal.SIGTSTP, signal.SIGTSTP: signal.SIGCONT}
"""The kernel drops each of these from a process's pending signals when the other comes, as at `fg` and then Ctrl-Z."""


def main() -> None:
    """Answer the harness's questions until it closes the socket."""
    harness = int(sys.argv[1])
    unclaimed: dict[int, tuple[float, int]] = {}
    """By signal, when the last one that nobody has asked about was taken, and its sender."""

    def take(seconds: float) -> bool:
        """Wait that long at most for a signal, note it unless the harness sent it, and return whether one came."""
        taken = signal.sigtimedwait(signal.valid_signals(), seconds)
        if taken and taken.si_pid != harness:
            unclaimed[taken.si_signo] = time.monotonic(), taken.si_pid
        return taken is not None

    with open(0, "rb", buffering=0) as questions:
        while True:
            is_asked = select.select([questions], [], [], _IDLE_SECONDS)[0]
            while take(0):
                pass
            if not is_asked:
                continue
            question = questions.readline().decode().split()
            if not question:
                return
            number, came_at = int(question[0]), float(question[1])
            since = came_at - _SAME_MOMENT
            until = time.monotonic() + _PATIENCE
            while unclaimed.get(number, (since, 0))[0] <= since:
                left = until - time.monotonic()
                if left <= 0:
                    break
                take(left)
            taken_at, sender = unclaimed.pop(number, (since, 0))
            # A signal that a later one has cancelled counts as had. Passing it on would undo the later one.
            opposite = _CANCELLED_BY.get(number)
            if taken_at <= since and opposite in unclaimed and unclaimed[opposite][0] > came_at:
                taken_at, sender = unclaimed[opposite]
            print(*question, sender if taken_at > since else "", flush=True)


if __name__ == "__main__":
    main()
