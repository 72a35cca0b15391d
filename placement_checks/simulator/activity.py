"""The machine-wide record of when each context kept its device busy.

Each context writes its own log, and the simulated NVML works out utilisation from everyone's. A log is a ring of spans
of work, in a file that is mapped into memory, so that noting an operation takes no system call. Its process keeps the
file locked, as in `ledger`. A log outlasts its process for as long as NVML can be asked about that time.

Times are microseconds of the wall clock, as in NVML.
"""

import contextlib
import fcntl
import mmap
import os
import threading
from collections import defaultdict
from pathlib import Path
from time import sleep, time_ns
from typing import NamedTuple

SECOND = 1_000_000
KEPT = 10 * SECOND
"""How far back the record goes."""

_GAP = 1000
"""Operations that are closer together than this make one span, as queued kernels would."""
_STEP_SECONDS = 0.05
"""How often `Log.run` looks at who else wants the device."""

# A log is an array of integers: these four, and then the start, end and percent of each span.
_PID, _THREAD, _SPANS, _OPEN_SPAN, _HEADER = range(5)
_RING = 4096
_BYTES = 8 * (_HEADER + 3 * _RING)


class Owner(NamedTuple):
    """The process of a log. `thread` is the one that started CUDA."""

    pid: int
    thread: int


class Span(NamedTuple):
    """A stretch of time in which a process asked for `percent` of a device."""

    owner: Owner
    start: int
    end: int
    percent: int


def now() -> int:
    return time_ns() // 1000


class Log:
    """This process's log on one device. Inside `with log:` the process asks for all of the device.

    Blocks may nest, and may overlap on several threads.
    """

    def __init__(self, folder: Path, uuid: str, thread: int) -> None:
        self._folder, self._uuid = folder, uuid
        self._lock = threading.RLock()
        self._asked = 0
        name = f"{uuid}.{os.getpid()}.{os.urandom(6).hex()}"
        # Readers only ever see the file locked and filled in.
        draft = folder / f"draft.{name}"
        with draft.open("x+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)  # the mapping keeps the lock
            file.write(bytes(_BYTES))
            file.flush()
            self._cells = memoryview(mmap.mmap(file.fileno(), _BYTES)).cast("q")
        self._cells[_PID], self._cells[_THREAD] = os.getpid(), thread
        draft.rename(folder / name)

    def __enter__(self) -> None:
        self._ask(100)

    def __exit__(self, *exception: object) -> None:
        self._ask(-100)

    def run(self, seconds: float, percent: int = 100) -> None:
        """Asks for `percent` of the device, and sleeps until `seconds` of such work are done.

        That takes longer while all processes together ask for more than the device has.
        """
        self._ask(percent)
        try:
            left, before = seconds, now()
            while left > 0:
                sleep(min(left, _STEP_SECONDS))
                self._ask(0)  # so that the work until now is on record if the process is killed
                after = now()
                asked = sum(span.percent for span in spans(self._folder, self._uuid, after - 1, after))
                left -= (after - before) / SECOND * 100 / max(100, asked)
                before = after
        finally:
            self._ask(-percent)

    def close(self) -> None:
        """Lets go of the file. Whatever is noted later goes nowhere."""
        self._cells = memoryview(bytearray(_BYTES)).cast("q")

    def disown(self) -> None:
        """Leaves the log to the parent. A forked child calls this."""
        self._lock = threading.RLock()
        self.close()

    def _ask(self, more: int) -> None:
        """Changes the percent that the process asks for. It ends, prolongs or begins a span to match."""
        with self._lock:
            cells, moment = self._cells, time_ns() // 1000
            count = cells[_SPANS]
            last = _place(count - 1)
            if self._asked:
                cells[last + 1] = moment + 1  # no span is empty, however short the operation
            self._asked += more
            percent = min(self._asked, 100)
            if percent and (percent != cells[last + 2] or moment - cells[last + 1] > _GAP):
                new = _place(count)
                cells[new], cells[new + 1], cells[new + 2] = moment, moment + 1, percent
                cells[_SPANS] = count = count + 1
            cells[_OPEN_SPAN] = count if percent else 0


def _place(number: int) -> int:
    """Returns where in a log the span with this number begins."""
    return _HEADER + 3 * (number % _RING)


def spans(folder: Path, uuid: str, since: int, until: int) -> list[Span]:
    """Returns the work on a device between two moments, cut to fit."""
    paths = (os.path.join(folder, name) for name in os.listdir(folder) if name.startswith(uuid))
    return [span for path in paths for span in _read(path, since, until)]


def within(work: list[Span], since: int, until: int) -> list[Span]:
    """Returns the part of some work that lies between two moments."""
    cut = (span._replace(start=max(span.start, since), end=min(span.end, until)) for span in work)
    return [span for span in cut if span.start < span.end]


def shares(work: list[Span]) -> dict[Owner, float]:
    """Returns the time for which each process had the device. Those that together ask for too much take turns."""
    changes = [(span.start, span.percent, span.owner) for span in work]
    changes += [(span.end, -span.percent, span.owner) for span in work]
    asking: dict[Owner, int] = defaultdict(int)
    had: dict[Owner, float] = defaultdict(float)
    before = 0
    for moment, more, changed in sorted(changes):
        whole = max(100, sum(asking.values()))
        for owner, percent in asking.items():
            had[owner] += (moment - before) * percent / whole
        asking[changed] += more
        before = moment
    return had


def _read(path: str, since: int, until: int) -> list[Span]:
    """Returns the spans of one log between two moments. It removes the file once a dead owner's work is too old."""
    try:
        with open(path, "rb") as file:
            is_alive = _is_locked(file.fileno())
            cells = memoryview(mmap.mmap(file.fileno(), _BYTES, access=mmap.ACCESS_READ)).cast("q")
    except FileNotFoundError:
        return []
    owner, count = Owner(cells[_PID], cells[_THREAD]), cells[_SPANS]
    if not is_alive and cells[_place(count - 1) + 1] < now() - KEPT:
        with contextlib.suppress(OSError):
            os.unlink(path)
    open_span = cells[_OPEN_SPAN] if is_alive else 0
    found = []
    for number in range(count, max(0, count - _RING + 1), -1):  # counted from 1, as `_OPEN_SPAN` is
        place = _place(number - 1)
        start, end = max(cells[place], since), until if number == open_span else min(cells[place + 1], until)
        if end <= since:
            break
        if start < end:
            found.append(Span(owner, start, end, cells[place + 2]))
    return found


def _is_locked(descriptor: int) -> bool:
    try:
        # A shared lock, so that one reader never makes a dead owner look alive to another.
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False
