"""Handles the signals beside Ctrl-C and SIGTERM that would end a command on the spot, such as a batch system's warning.

It runs in the long commands that have findings to save: `inspect`, `hunt`, `bisect` and `repro`.
"""

import contextlib
import signal
from collections.abc import Iterator

from placement_checks.run.signals.interrupts import is_main_thread

_DEADLY = (
    *(signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2),
    *(signal.SIGALRM, signal.SIGVTALRM, signal.SIGXCPU, signal.SIGPWR),
)


@contextlib.contextmanager
def as_termination() -> Iterator[None]:
    """Make each of these signals act as SIGTERM, which `interrupts.held` holds back until the findings are saved.

    One that is ignored, as under `nohup`, or that has a handler already, stays as it is.
    """
    taken = [number for number in _DEADLY if is_main_thread() and signal.getsignal(number) is signal.SIG_DFL]
    for number in taken:
        signal.signal(number, lambda *_: signal.raise_signal(signal.SIGTERM))
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)
