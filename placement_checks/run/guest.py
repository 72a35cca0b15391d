"""Holds what the harness needs to watch the user's own job, and hands the caller's descriptors to the keeper.

It runs in the harness. `watching` makes the `Guest`, and `runner` hands the descriptors over as it starts the keeper,
which passes them on to the script. The harness is the process that the user started. The keeper is the process that
supervises a run.
"""

import contextlib
import fcntl
import os
from dataclasses import dataclass

from placement_checks.run.job import Streams, Watched
from placement_checks.run.signals.signal_relay import SignalRelay

_FIRST_FREE = 3
"""The lowest file descriptor that is not a standard stream."""


@dataclass(frozen=True)
class Guest:
    """The harness's side of a watched script. Only its `terms` are pickled for the keeper; the rest cannot be."""

    terms: Watched
    relay: SignalRelay
    streams: Streams | None = None
    """Given if the harness stands in for the script, as the command does. Otherwise the output goes to the log."""


def inherited_descriptors() -> tuple[int, ...]:
    """The descriptors above 2 that this process was started with. Those that Python opens are not inheritable."""
    inherited = []
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):  # that of the listing itself
            if descriptor >= _FIRST_FREE and os.get_inheritable(descriptor):
                inherited.append(descriptor)
    return tuple(inherited)


def copies_of(streams: Streams, held: contextlib.ExitStack) -> Streams:
    """Copy the streams to numbers above 2, as the keeper has standard streams of its own. `held` closes the copies."""

    def copy(descriptor: int | None) -> int | None:
        if descriptor is None:
            return None
        copied = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, _FIRST_FREE)
        held.callback(os.close, copied)
        return copied

    stdin, stdout, stderr = streams
    return copy(stdin), copy(stdout), copy(stderr)


def release_descriptors(guest: Guest) -> None:
    """Point the guest's input and its further descriptors at /dev/null, once the keeper has them.

    Whoever is at the other end of a pipe must notice when the script closes it, so the harness must not hold it open.
    """
    stdin = guest.streams[0] if guest.streams else None
    with open(os.devnull) as nothing:
        for descriptor in (*guest.terms.descriptors, stdin):
            if descriptor is not None:
                os.dup2(nothing.fileno(), descriptor)
