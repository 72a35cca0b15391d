"""Writes and reads the one file that every process of a run appends its events to, a JSON object a line.

The probes, the samplers and the harness (the process that the user started) write it. The harness and the samplers
follow it as it grows, and `assemble` turns it into evidence. An append of one line is atomic, so the journal stays
readable whoever is killed. Times come from the monotonic clock, which all processes of a host share and which no time
service steps.

A lost line could hide a fault, so a loss must always show. A writer that fails marks the file, and each writer numbers
its lines.
"""

import functools
import itertools
import json
import os
import re
import time
from collections.abc import Iterable, Iterator
from json.encoder import encode_basestring_ascii as _quoted

from placement_checks.observe.journal import run_events  # noqa: F401 - `from_json` knows the kinds that are imported
from placement_checks.observe.journal.events import Finished, JournalEvent, RecordingFailure, from_json
from placement_checks.observe.journal.work_events import ROUTINE
from placement_checks.startup import JOURNAL_FILE, is_marked, mark, wrapping

WORKER_VARIABLE = "PLACEMENT_CHECKS_WORKER"
"""Names the assignment that a process descends from. It survives daemonising, which the parent's PID does not."""
DRIVER = "driver"
"""That variable's value in a process that descends from no worker."""
HOST_VARIABLE = "PLACEMENT_CHECKS_HOST"
"""Tells apart the simulated hosts of one machine. An event without a host is from the driver's."""
SERIAL = "serial"
"""The field of a line with its writer and its number. It stays as it is when the line is relayed."""

now = time.monotonic
"""The journal's clock."""

_is_routine = re.compile(f'{{"event": "({"|".join(kind.tag for kind in ROUTINE)})"'.encode()).match
_BATCH_BYTES = 2**18
"""Roughly how much of the journal is read and parsed at once."""
_LOST = "a process could not write down what it saw, as when the temporary disk is full or no descriptor is free"


class Journal:
    """A handle on a run's journal, for appending to it and for reading on from where this handle last stopped.

    The harness calls `create` once. Any process then makes a handle of its own. `write` may be called on any thread,
    and even in a signal handler, since it takes no lock and keeps no file open. Reading is for one thread at a time.
    """

    def __init__(self, run_folder: str | os.PathLike[str]) -> None:
        self._folder = os.fspath(run_folder)
        self._path = os.path.join(run_folder, JOURNAL_FILE)
        self._end_mark = f"{self._path}.end"
        """An empty file, which is marked if a `Finished` could not be written."""
        self.host = os.environ.get(HOST_VARIABLE)
        self._read_up_to = 0
        self._is_damaged = False
        self._has_told_of_loss = False
        self._serials_by_pid: dict[int, Iterator[tuple[str, int]]] = {}
        """By PID, because in a fork this handle is another writer."""
        self.has_been_used = False
        """Whether this writer has tried the file. On a cluster's young node, its events are held back at first."""
        self.is_over = False
        """The run's folder was found to be gone, so this process has outlived its run. Nothing more is written."""

    def create(self) -> None:
        self.is_over = False
        for path in (self._path, self._end_mark):
            os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600))

    def write(self, event: JournalEvent) -> None:
        """Appends an event. If that fails the journal is marked, so that it is never taken for whole.

        It raises only what a signal handler of the job has raised meanwhile, and still writes the event first.
        """
        if self.is_over:
            return
        self.has_been_used = True
        serial: list[tuple[str, int]] = []
        written: list[bool] = []
        try:
            self._append(event, serial, written)
        except BaseException as error:
            try:
                if not isinstance(error, Exception):  # such as `KeyboardInterrupt`, which is always the job's
                    raise
                wrapping.pass_on_if_the_jobs(error)
            except BaseException:
                self._append_after_all(event, serial, written)
                raise
            self._note_loss(event)

    def _append(self, event: JournalEvent, serial: list[tuple[str, int]], written: list[bool]) -> None:
        """Writes the event's line. A second try with the same two lists neither skips a number nor repeats the line.

        `serial` gets the line's writer and number, and `written` whether all of the line was written. They are lists
        because a signal handler can raise between any call and the assignment of its result. A list's `extend`, given a
        lazy iterator, makes the call and keeps its result within one native call, where no handler runs.
        """
        text = self._unclosed_json(event)
        opened: list[int] = []
        try:
            # Opened each time: code that daemonises closes descriptors, and their numbers get reused.
            opened.extend(map(os.open, [self._path], [os.O_WRONLY | os.O_APPEND]))
            if SERIAL not in event.__dict__:  # a relayed event has its first writer's
                # As late as can be: a number that is taken by a thread which is then killed looks like a lost line.
                if not serial:
                    serial.extend(itertools.islice(self._serials(), 1))
                text = f'{text}, "{SERIAL}": ["{serial[0][0]}", {serial[0][1]}]'
            line = f"{text}}}\n".encode()
            if not written:
                written.extend(map(len(line).__eq__, map(os.write, opened, [line])))
        finally:
            if opened:
                os.close(opened[0])
        if not written[0]:
            raise OSError("short write")

    def _serials(self) -> Iterator[tuple[str, int]]:
        """Returns the serials of this writer's coming lines: a name that no other writer has, and a number from 0."""
        pid = os.getpid()
        if pid not in self._serials_by_pid:  # another thread may be quicker, and no lock is taken
            self._serials_by_pid.setdefault(pid, zip(itertools.repeat(os.urandom(5).hex()), itertools.count()))
        return self._serials_by_pid[pid]

    def _unclosed_json(self, event: JournalEvent) -> str:
        """Returns the event as JSON without the last brace, so that the serial can follow.

        The events that come with every task mostly hold only strings, and for them a template is much quicker.
        """
        fields = event.__dict__
        if isinstance(event, ROUTINE) and "at" not in fields and "host" not in fields:
            try:
                return _template(event.tag, self.host, *fields) % (now(), *map(_quoted, fields.values()))
            except TypeError:  # a field is no string
                pass
        return json.dumps({"event": event.tag, "at": now(), "host": self.host, **fields})[:-1]

    def _append_after_all(self, event: JournalEvent, serial: list[tuple[str, int]], written: list[bool]) -> None:
        """Tries once more, after an error of the job's has cut the first try short."""
        try:
            self._append(event, serial, written)
        except BaseException:  # the first error is on its way to the job
            self._note_loss(event)

    def mark_incomplete(self) -> None:
        """Makes readers get a `RecordingFailure`. This works where `write` does not."""
        mark(self._path)

    def _note_loss(self, event: JournalEvent) -> None:
        self.mark_incomplete()
        if isinstance(event, Finished):
            mark(self._end_mark)
        self.check_folder()

    def check_folder(self) -> None:
        """Sets `is_over` if the run's folder has gone.

        It asks at once, and for this journal's run. `wrapping.is_run_over` asks only now and then, and only for the run
        whose probe is in this process.
        """
        if wrapping.is_gone(self._folder):
            self.is_over = True

    @property
    def has_lost_the_end(self) -> bool:
        """Whether the driver has finished, and could not write how."""
        return is_marked(self._end_mark)

    def __iter__(self) -> Iterator[JournalEvent]:
        """Yields every event from the first, and leaves this handle's place as it is."""
        return Journal(self._folder).stream()

    def read_new(self, *, routine: bool = True) -> list[JournalEvent]:
        """Returns the events since the last read. `routine` ones come with every task; only evidence needs them."""
        return list(self.stream(routine=routine))

    def stream(self, *, routine: bool = True) -> Iterator[JournalEvent]:
        """Yields the events since the last read, with little of the journal in memory at a time.

        If any lines were lost, one `RecordingFailure` follows.
        """
        try:
            yield from self._new_events(routine)
        except OSError:
            self._is_damaged = True
        if not self._has_told_of_loss and (self._is_damaged or is_marked(self._path)):
            self._has_told_of_loss = True
            yield RecordingFailure(at=0, message=_LOST)

    def _new_events(self, routine: bool) -> Iterator[JournalEvent]:
        with open(self._path, "rb") as file:
            file.seek(self._read_up_to)
            while lines := file.readlines(_BATCH_BYTES):
                # A line that is being written can be anywhere in a batch, as the file grows while it is read.
                is_at_end = not all(map(bytes.endswith, lines, itertools.repeat(b"\n")))
                if is_at_end:
                    lines = list(itertools.takewhile(lambda line: line.endswith(b"\n"), lines))
                self._read_up_to += sum(map(len, lines))
                if not routine:
                    lines = list(itertools.filterfalse(_is_routine, lines))
                events = _parsed(lines)
                if len(events) != len(lines):
                    # After a short write, the next event is whole, though on the same line.
                    events = [event for line in lines for event in _parsed([line[line.rfind(b'{"event"') :]])]
                    self._is_damaged = True
                yield from events
                if is_at_end:
                    return


@functools.cache
def _template(tag: str, host: str | None, *names: str) -> str:
    """Returns the format of a line, to be filled with the time and then the JSON of each named field."""
    host_as_json = json.dumps(host).replace("%", "%%")
    return f'{{"event": "{tag}", "at": %r, "host": {host_as_json}' + "".join(f', "{name}": %s' for name in names)


def _parsed(lines: list[bytes]) -> list[JournalEvent]:
    """Parses the lines in one go, which is three times as quick. Returns no events if any line is damaged."""
    try:
        return list(map(from_json, json.loads(b"[%b]" % b",".join(lines))))
    except ValueError:
        return []


class Joined:
    """Like `itertools.chain`, but it can be read several times."""

    def __init__(self, *parts: Iterable[JournalEvent]) -> None:
        self._parts = parts

    def __iter__(self) -> Iterator[JournalEvent]:
        return itertools.chain(*self._parts)
