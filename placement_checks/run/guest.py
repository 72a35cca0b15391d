"""What the harness needs to be a guest in the user's own job, and the handing over of the caller's descriptors."""

import contextlib
import fcntl
import os
from dataclasses import dataclass

from placement_checks.run.job import Streams, Watched
from placement_checks.run.signals.signal_relay import SignalRelay

_FIRST_FREE = 3


@dataclass(frozen=True)
class Guest:
    """The harness's side of a watched script."""

    terms: Watched
    relay: SignalRelay
    streams: Streams | None = None
    """Given if the harness stands in for the script, as the command does. Otherwise the output goes to the log."""


def inherited_descriptors() -> tuple[int, ...]:
    """Those above 2 that this process was started with. Python marks all that it opens itself as not inheritable."""
    found = []
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):  # that of the listing itself
            if descriptor >= _FIRST_FREE and os.get_inheritable(descriptor):
                found.append(descriptor)
    return tuple(found)


def copies_of(streams: Streams, held: contextlib.ExitStack) -> Streams:
    """For the keeper, which has standard streams of its own. They are open until `held` is closed."""

    def copy(descriptor: int | None) -> int | None:
        if descriptor is None:
            return None
        copied = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, _FIRST_FREE)
        held.callback(os.close, copied)
        return copied

    given, output, error = streams
    return copy(given), copy(output), copy(error)


def let_go(guest: Guest) -> None:
    """Once the keeper has them. Whoever is at the other end of a pipe must notice when the script closes it."""
    given = guest.streams[0] if guest.streams else None
    with open(os.devnull) as nothing:
        for descriptor in (*guest.terms.descriptors, given):
            if descriptor is not None:
                os.dup2(nothing.fileno(), descriptor)
