"""Makes Ctrl-Z and `fg` work for a watched script. It runs in the harness, where `signal_relay` drives it.

The shell is waiting for the harness, and not for the script. So the harness must stop when the script does, and must
lend the terminal to a script that makes a process group of its own. The harness is the process that the user started.
"""

import contextlib
import os
import signal

import psutil

from placement_checks.run.signals import interrupts


def is_stopped(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() == psutil.STATUS_STOPPED
    except psutil.Error:
        return False


def has_own_group(script: int) -> bool:
    """Whether the script has left the group that the harness leads, as `timeout` does.

    Unwatched, the script would have been that group's leader, and so would have stayed in it.
    """
    try:
        return os.getpgid(script) == script and os.getpgrp() == os.getpid()
    except OSError:
        return False


class JobControl:
    """Keeps the harness's state and the terminal in step with one script.

    The harness calls `step` in its main thread while the script lives, and `close` afterwards.
    """

    def __init__(self) -> None:
        self.is_told_to_stop = False
        """The harness has had a SIGTSTP, and no SIGCONT since."""
        self._lent_to: int | None = None
        """The script's own group, once it has been given the terminal."""

    def step(self, script: int) -> None:
        """Lend the terminal to the script's own group if it has one, or else stop if the script has obeyed a Ctrl-Z."""
        if has_own_group(script) and _move_terminal(os.getpgrp(), script):
            self._lent_to = script
            with contextlib.suppress(OSError):
                os.killpg(script, signal.SIGCONT)  # it may have stopped at a read in the meantime
        elif (self.is_told_to_stop or self._lent_to) and is_stopped(script):
            has_terminal = _move_terminal(script, os.getpgrp())  # so the Ctrl-Z went to the script's group alone
            if has_terminal or self.is_told_to_stop:
                self.is_told_to_stop = False
                _stop(0 if has_terminal else os.getpid())

    def close(self) -> None:
        """Take the terminal back, if it was lent."""
        if self._lent_to:
            _move_terminal(self._lent_to, os.getpgrp())


def _stop(target: int) -> None:
    """Stop as at Ctrl-Z, and return once this process is continued. `target` is this process, or 0 for its group."""
    handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
    os.kill(target, signal.SIGTSTP)
    signal.signal(signal.SIGTSTP, handler)


def _move_terminal(holder: int, group: int) -> bool:
    """If `holder` is the terminal's foreground group, make `group` that instead. Return whether it was."""
    # Asked from the background, the terminal would otherwise answer with SIGTTOU.
    with contextlib.suppress(OSError), open("/dev/tty") as terminal, interrupts.all_blocked():
        if os.tcgetpgrp(terminal.fileno()) == holder:
            os.tcsetpgrp(terminal.fileno(), group)
            return True
    return False
