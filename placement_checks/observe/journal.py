"""The one file that every process of a run appends its events to, a JSON object a line.

An append of one line is atomic, so the journal stays readable whoever is killed. Times come from the monotonic
clock, which all processes of a host share and which no time service steps. Each writer numbers its lines, so that a
loss from among them shows.
"""

import itertools
import json
import os
import time
from collections.abc import Iterator

from placement_checks.observe import run_events  # noqa: F401 - `from_json` knows the kinds that are imported
from placement_checks.observe.events import Event, Fault, Finished, from_json
from placement_checks.observe.work_events import ROUTINE
from placement_checks.startup import JOURNAL_FILE, is_marked, mark

WORKER_VARIABLE = "PLACEMENT_CHECKS_WORKER"
"""Names the assignment that a process descends from. It survives daemonising, which the parent's PID does not."""
DRIVER = "driver"
HOST_VARIABLE = "PLACEMENT_CHECKS_HOST"
"""Tells apart the simulated hosts of one machine. An event without a host is from the driver's."""
SERIAL = "serial"
"""The field of a line with its writer and its number. It stays as it is when the line is relayed."""

now = time.monotonic

_ROUTINE = tuple(f'{{"event": "{kind.tag}"'.encode() for kind in ROUTINE)
_BATCH_BYTES = 2**18
_LOST = "a process could not write down what it saw, as when the temporary disk is full or no descriptor is free"


class _Numbering:
    """Numbers the lines of one writer from 0. In a fork it is another writer. It takes no lock."""

    def __init__(self) -> None:
        self._writers: dict[int, tuple[str, Iterator[int]]] = {}
        """By PID: a name that no other writer has, and the numbers to come."""

    def next(self) -> str:
        """The next line's field, as JSON."""
        pid = os.getpid()
        if pid not in self._writers:
            self._writers.setdefault(pid, (os.urandom(5).hex(), itertools.count()))  # another thread may be quicker
        name, numbers = self._writers[pid]
        return f'"{SERIAL}": ["{name}", {next(numbers)}]'


class Journal:
    def __init__(self, run_folder: str | os.PathLike[str]) -> None:
        self._path = os.path.join(run_folder, JOURNAL_FILE)
        self._end_mark = f"{self._path}.end"
        self.host = os.environ.get(HOST_VARIABLE)
        self._read_up_to = 0
        self._is_damaged = False
        self._has_told_of_loss = False
        self._numbering = _Numbering()

    def create(self) -> None:
        for path in (self._path, self._end_mark):
            os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600))

    def write(self, event: Event) -> None:
        """Append an event. If that fails the journal is marked, so that it is never taken for whole."""
        try:
            fields = {"event": event.tag, "at": now(), "host": self.host, **vars(event)}
            text = json.dumps(fields)
            # Opened each time: code that daemonises closes descriptors, and their numbers get reused.
            descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND)
            try:
                # As late as can be: a number that is taken by a thread which is then killed looks like a lost line.
                line = (f"{text}\n" if SERIAL in fields else f"{text[:-1]}, {self._numbering.next()}}}\n").encode()
                if os.write(descriptor, line) < len(line):
                    raise OSError("short write")
            finally:
                os.close(descriptor)
        except Exception:
            mark(self._path)
            if isinstance(event, Finished):
                mark(self._end_mark)

    @property
    def has_lost_the_end(self) -> bool:
        """The driver has finished, and could not write how."""
        return is_marked(self._end_mark)

    def __iter__(self) -> Iterator[Event]:
        """Every event, from the first."""
        return Journal(os.path.dirname(self._path)).stream()

    def read_new(self, *, routine: bool = True) -> list[Event]:
        """The events since the last call. `routine` ones come with every task, and only evidence needs them."""
        return list(self.stream(routine=routine))

    def stream(self, *, routine: bool = True) -> Iterator[Event]:
        """The same, with little of the journal in memory at a time. Lines that were lost come as one `Fault`."""
        try:
            yield from self._new_events(routine)
        except OSError:
            self._is_damaged = True
        if not self._has_told_of_loss and (self._is_damaged or is_marked(self._path)):
            self._has_told_of_loss = True
            yield Fault(at=0, message=_LOST)

    def _new_events(self, routine: bool) -> Iterator[Event]:
        with open(self._path, "rb") as file:
            file.seek(self._read_up_to)
            is_at_end = False
            while not is_at_end and (lines := file.readlines(_BATCH_BYTES)):
                if unfinished := [number for number, line in enumerate(lines) if not line.endswith(b"\n")]:
                    lines, is_at_end = lines[: unfinished[0]], True
                self._read_up_to += sum(map(len, lines))
                lines = [line for line in lines if routine or not line.startswith(_ROUTINE)]
                events = _parsed(lines)
                if len(events) != len(lines):
                    # After a short write, the next event is whole, though on the same line.
                    events = [event for line in lines for event in _parsed([line[line.rfind(b'{"event"') :]])]
                    self._is_damaged = True
                yield from events


def _parsed(lines: list[bytes]) -> list[Event]:
    """In one go, which is three times as quick. None of them if one is damaged."""
    try:
        return list(map(from_json, json.loads(b"[%b]" % b",".join(lines))))
    except ValueError:
        return []
