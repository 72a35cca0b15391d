"""Holds Ctrl-C and SIGTERM back while a run is made, so that no number of them cuts its saving short.

It runs in the harness (the process that the user started), where the API and each command wrap their work in `held`.
Inside that, a signal is only noted. Whoever waits looks at `received` and winds down, or marks a stretch as `allowed`,
in which a signal raises `KeyboardInterrupt`. Python runs handlers only in the main thread, so nothing is held for a
caller in another.
"""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator

SIGNALS = (signal.SIGINT, signal.SIGTERM)
_SAME_MOMENT = 0.05  # `timeout` and its like signal a process and then its group

_received: list[int] = []
_last_at = 0.0
_allowed_from: float | None = None
"""Within `allowed`, the time from which a signal raises `KeyboardInterrupt`."""


def received() -> list[int]:
    """The signals that are held back, in the order in which they came."""
    return list(_received)


def held_signals() -> set[int]:
    """The kinds of signal that are being held back. One that the caller ignores or handles is not among them."""
    return {number for number in SIGNALS if is_main_thread() and signal.getsignal(number) is _hold}


@contextlib.contextmanager
def all_blocked() -> Iterator[frozenset[int]]:
    """Block every signal, to start a process or a thread that none is to reach. It yields those blocked before."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        yield frozenset(before)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def forget() -> None:
    """Drop the signals that are held back, once the caller has acted on them."""
    _received.clear()


@contextlib.contextmanager
def held(*, until_exit: bool = False) -> Iterator[None]:
    """Hold Ctrl-C and SIGTERM back. When the outermost `held` ends, those that came take their usual course.

    `until_exit` is for a process that answers by exiting: once one signal has come, it ignores all. A handler of the
    caller's own is left alone.
    """
    handlers = {number: signal.getsignal(number) for number in SIGNALS if is_main_thread()}
    defaults = signal.SIG_DFL, signal.default_int_handler
    usual = {number: handler for number, handler in handlers.items() if handler in defaults}
    for number in usual:
        signal.signal(number, _hold)
    try:
        yield
    finally:
        if usual:
            is_raised = isinstance(sys.exc_info()[1], KeyboardInterrupt)
            for number, handler in usual.items():
                signal.signal(number, signal.SIG_IGN if until_exit and _received else handler)
            due = set(_received)
            _received.clear()
            # SIGTERM goes first, as Ctrl-C would raise. A Ctrl-C that has raised already is not repeated.
            for came in sorted(due, reverse=True):
                if not (is_raised and usual.get(signal.Signals(came)) is signal.default_int_handler):
                    signal.raise_signal(came)


@contextlib.contextmanager
def allowed(after: float = 0) -> Iterator[None]:
    """Let one signal raise `KeyboardInterrupt`, once `after` seconds are up, in a wait or in work that may hang."""
    global _allowed_from
    if not is_main_thread():
        yield
        return
    try:
        _allowed_from = time.monotonic() + after
        if _received and not after:
            raise KeyboardInterrupt
        yield
    finally:
        _allowed_from = None


def wait_for(child: "subprocess.Popen[bytes]") -> int:
    """Wait for a child in this process's group, and return its status.

    The child gets the signals that are held back, since it may be a run with evidence to save.
    """
    passed_on = 0
    while child.poll() is None:
        for number in _received[passed_on:]:
            passed_on += 1
            if number != signal.SIGINT or not _is_in_foreground():  # a terminal sends Ctrl-C to the whole group
                child.send_signal(number)
        time.sleep(_SAME_MOMENT / 5)
    return child.returncode


def _is_in_foreground() -> bool:
    with contextlib.suppress(OSError), open("/dev/tty") as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def _hold(number: int, _frame: object) -> None:
    """The handler within `held`. Signals that come at the same moment count as one."""
    global _allowed_from, _last_at
    now = time.monotonic()
    if not _received or now - _last_at > _SAME_MOMENT:
        _received.append(number)
        _last_at = now
    if _allowed_from is not None and now >= _allowed_from:
        _allowed_from = None
        raise KeyboardInterrupt


def is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
