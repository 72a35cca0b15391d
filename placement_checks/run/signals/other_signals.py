"""The signals beside Ctrl-C and SIGTERM that would end a command on the spot, such as a batch system's warning."""

import contextlib
import signal
import threading
from collections.abc import Iterator

_DEADLY = (
    *(signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2),
    *(signal.SIGALRM, signal.SIGVTALRM, signal.SIGXCPU, signal.SIGPWR),
)


@contextlib.contextmanager
def as_termination() -> Iterator[None]:
    """Within `interrupts.held`, each acts as SIGTERM, so that what has been found is saved first.

    One that is ignored, as under `nohup`, or that has a handler already, stays as it is.
    """
    is_main_thread = threading.current_thread() is threading.main_thread()
    taken = [number for number in _DEADLY if is_main_thread and signal.getsignal(number) is signal.SIG_DFL]
    for number in taken:
        signal.signal(number, lambda *_: signal.raise_signal(signal.SIGTERM))
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)
