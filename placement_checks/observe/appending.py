"""Descriptors for appending to a file from inside someone else's process.

The job owns the table of descriptors: code that daemonises closes them all, and their numbers get reused. So the file
is opened afresh for each line. Only in a burst of lines, where that would cost more than the lines do, is a descriptor
kept from one to the next, and it is then checked before each use.
"""

import os

_BURST = 100
"""Lines since the last `release`."""
_STANDARD_STREAMS = 3

Opened = tuple[int, tuple[int, int] | None]
"""A descriptor and, if it is to be kept, its file's device and inode."""


class Descriptors:
    """Lends each descriptor to one thread at a time. It takes no lock."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._kept: list[Opened] = []
        self._lines = 0
        self.may_keep = False
        """Set by an owner that calls `release` every so often, and in each fork."""

    def take(self) -> Opened:
        """Raises `OSError` if the file cannot be opened."""
        kept = self._take_kept() if self._kept else None
        if kept:
            return kept
        descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND)
        self._lines += 1
        # Under the number of a stream that the job has closed, the file would get the job's output.
        if self.may_keep and self._lines > _BURST and descriptor >= _STANDARD_STREAMS:
            return descriptor, _identity(descriptor)
        return descriptor, None

    def give_back(self, opened: Opened) -> None:
        if opened[1] and self.may_keep:
            self._kept.append(opened)
        else:
            os.close(opened[0])

    def release(self) -> None:
        """Closes what was kept."""
        self._lines = 0
        while self._kept:
            kept = self._take_kept()
            if kept:
                os.close(kept[0])

    def _take_kept(self) -> Opened | None:
        """None if the job has closed it. The number may be the job's by now, so it is only forgotten."""
        try:
            kept = self._kept.pop()
        except IndexError:  # another thread was quicker
            return None
        return kept if _identity(kept[0]) == kept[1] else None


def _identity(descriptor: int) -> tuple[int, int] | None:
    try:
        status = os.fstat(descriptor)
    except OSError as error:
        if error.errno is None:  # it is from a signal handler of the job
            raise
        return None
    return status.st_dev, status.st_ino
