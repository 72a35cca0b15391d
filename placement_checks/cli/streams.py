"""Makes the command's standard output and error safe to lose.

Either may be closed, a pipe that nobody reads, a terminal that has hung up or a file on a full disk. None of that may
cut a run short or change its exit status, so what cannot be written is dropped here, below all that prints.
"""

import errno
import io
import os
import select
import sys
from typing import Any, TextIO

from placement_checks import statuses

_OUTPUT, _ERROR = 1, 2
"""The file descriptors of standard output and standard error."""
_NOBODY_READS = (errno.EPIPE, errno.ECONNRESET)


class _ForgivingFile(io.FileIO):
    """A descriptor whose first failure to write ends all writing, so that the output has no hole in its middle."""

    failure: OSError | None = None

    def write(self, data: Any, /) -> int:
        while self.failure is None:
            try:
                written = super().write(data)
                if written is not None:
                    return written
                select.select([], [self], [])  # another program has made the descriptor non-blocking
            except OSError as error:
                self.failure = error
                if self.fileno() == _OUTPUT and error.errno not in _NOBODY_READS:
                    print(f"placement-checks: standard output is cut short: {error.strerror}", file=sys.stderr)
        return len(data)


def protect() -> None:
    """Replaces `sys.stdout` and `sys.stderr` by streams that never raise, unless the caller has replaced them.

    The command calls this once, before anything is printed.
    """
    # A closed descriptor's number would go to the next file that is opened, and what is printed would end up in that.
    # The stand-ins are not inherited, so a program that this one starts finds them closed, as it otherwise would.
    stand_in = os.open(os.devnull, os.O_RDWR)
    while stand_in <= _ERROR:
        stand_in = os.dup(stand_in)
    os.close(stand_in)
    if sys.stdout is sys.__stdout__:
        sys.stdout = _forgiving(_OUTPUT, like=sys.stdout)
    if sys.stderr is sys.__stderr__:
        sys.stderr = _forgiving(_ERROR, like=sys.stderr)


def has_lost_its_reader(stream: TextIO) -> bool:
    """Whether the stream is a pipe whose other end is closed, or a terminal that has hung up."""
    poll = select.poll()
    try:
        poll.register(stream, select.POLLERR | select.POLLHUP)
    except io.UnsupportedOperation:  # it has no descriptor
        return False
    return bool(poll.poll(0))


def require_whole_output() -> None:
    """Exits with an error if output that somebody wanted was lost. For commands that give nothing but their output."""
    raw = getattr(getattr(sys.stdout, "buffer", None), "raw", None)
    if isinstance(raw, _ForgivingFile) and raw.failure and raw.failure.errno not in _NOBODY_READS:
        sys.exit(statuses.HARNESS_ERROR)


def _forgiving(descriptor: int, like: TextIO | None) -> TextIO:
    """A text stream on the descriptor. `like` is Python's own, which is None if the descriptor was closed."""
    raw = _ForgivingFile(descriptor, "w", closefd=False)
    encoding, errors = (like.encoding, like.errors) if like else ("utf-8", "backslashreplace")
    return io.TextIOWrapper(io.BufferedWriter(raw), encoding, errors, line_buffering=True)
