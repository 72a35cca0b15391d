"""The probe's lock. It lets the threads of a process take turns, without ever making the job depend on the probe.

A hook runs on the job's thread, under whatever locks the job holds there. The thread whose turn it is may be waiting
for one of those: Python runs finalizers and signal handlers anywhere, even in the midst of a reading. With a plain lock
the two would wait for each other for ever.
"""

import _thread

LONGEST_WAIT_FOR_TURN = 1.0
"""Seconds. A turn mostly lasts some microseconds, so one that lasts this long is taken to be stuck."""


class Turns:
    """A re-entrant lock for `with`. A thread that cannot have it in time leaves it to its holder, and makes a new one.

    So what it guards must bear being interleaved, as it must anyway for a finalizer on its own thread. That also mends
    a lock that was never released, because a signal handler raised just as a turn began or ended.
    """

    def __init__(self) -> None:
        self._lock = _thread.RLock()

    def __enter__(self) -> None:
        lock = self._lock
        while not lock.acquire(True, LONGEST_WAIT_FOR_TURN):
            if lock is self._lock:  # or else another waiting thread has replaced it already
                self._lock = _thread.RLock()
            lock = self._lock

    def __exit__(self, *_: object) -> None:
        try:  # noqa: SIM105 - contextlib is slow to import
            self._lock.release()
        except RuntimeError:  # it was replaced during this turn
            pass
