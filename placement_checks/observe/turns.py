"""Lets the threads of a process take turns at the probe, without ever making the job depend on it.

A hook runs on the job's thread, under whatever locks the job holds there. The thread whose turn it is may be waiting
for one of those: Python runs finalizers and signal handlers anywhere, even in the midst of a reading. With a plain lock
the two would wait for each other for ever.
"""

import _thread

PATIENCE = 1.0
"""Seconds. A turn mostly lasts some microseconds."""


class Turns:
    """A re-entrant lock for `with`, whose body runs without it if it cannot be had in time.

    So what it guards must bear being interleaved, as it must anyway for a finalizer on its own thread.
    """

    def __init__(self) -> None:
        self._lock = _thread.RLock()
        self._is_stuck = False
        """A wait was in vain, and the lock has not been free since. Nobody waits then, or the job would crawl."""

    def __enter__(self) -> None:
        if self._lock.acquire(False):
            self._is_stuck = False
        elif not self._is_stuck:
            self._is_stuck = not self._lock.acquire(timeout=PATIENCE)

    def __exit__(self, *_: object) -> None:
        try:  # noqa: SIM105 - contextlib is slow to import
            self._lock.release()
        except RuntimeError:  # this thread went ahead without it
            pass
