"""The probe's part in a driver: it journals what only Ray's tables can tell, and the script's end.

The tables are what Ray's GCS records of workers, actors, placement groups and nodes. They say why a worker died,
whether a group got its room, and what ran without the probe. Ray's queues say what waits, and its books why.
`work_probe` makes a `DriverProbe` each time that its process connects to Ray as a driver.
"""

import _thread
import atexit
import dataclasses
import os
import queue
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator

from placement_checks import ray_internals
from placement_checks.observe.bookkeeper import Bookkeeper, with_actors
from placement_checks.observe.journal.events import JournalEvent
from placement_checks.observe.journal.journal import now
from placement_checks.observe.journal.run_events import NodeCounted, NodeDied
from placement_checks.observe.journal.work_events import (
    ActorDied,
    ActorPlaced,
    BooksRead,
    Dropped,
    GroupAsked,
    GroupPlaced,
    GroupRemoved,
    Leaving,
    QueueChanged,
    WorkerDied,
    WorkerListed,
)
from placement_checks.observe.probe.probe import Probe
from placement_checks.observe.probe.waits import Waits
from placement_checks.ray_internals.queues import QueuedDemand
from placement_checks.ray_internals.tables import Tables
from placement_checks.startup.wrapping import is_run_over, observe, pass_on_if_the_jobs

_READ_INTERVAL = 1.0
"""The fewest seconds between two reads of the tables, or of the queues, that nobody has asked for."""
_REST_PER_SECOND_OF_READING = 50
"""On a large cluster a read is slow, and the reader rests for longer. So it takes about 2% of the time at most."""
_READ_TIMEOUT = 10.0
"""The most seconds for which the script is kept waiting for a read."""
_WAY_OUT_SECONDS = 1.0
"""Seconds before a script's end in which the drop of a handle is put down to that end, unless Ray is called again."""
_DROP_LAG = 2.0
"""The most seconds for the drop of a handle to reach the tables."""
_TABLES_LAG = 5.0
"""The most seconds for which a change is taken to be missing from the tables."""
_LONGEST_ERROR = 300
"""The most characters of an error from Ray's tables that go into the journal."""


def _due_after(seconds_of_reading: float) -> float:
    """Returns when the next read is due, after one that took this long."""
    return now() + max(_READ_INTERVAL, seconds_of_reading * _REST_PER_SECOND_OF_READING)


class DriverProbe:
    """Reads Ray's tables and queues for one connection of a driver, on a thread of its own: the reader.

    The script's thread calls `submitted` for each task or actor that it asks for, and `catch_up` when the journal must
    be up to date. `leave` comes as the script ends, by `atexit` or `os._exit`. `close` comes before Ray disconnects,
    and ends the reader. A fork inherits this object without its thread, so `leave` and `_dropped` check the PID.
    """

    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._pid = os.getpid()
        self._job = ray_internals.own_job()
        self._joined = self._last_read = now()
        self._has_left = self._is_closing = False
        self._drops: dict[str, float] = {}
        """By GPU actor, when the script let go of its handle."""
        self._no_longer_waiting: set[str] = set()
        """The actors that the tables show as placed or as dead."""
        self._unready: dict[str, QueuedDemand] = {}
        """By Ray's id, what each of the job's actors asks for that is not up."""
        self._wants_last_books = False
        self._cost_of_queues = 0.0
        self._short_of: tuple[str, ...] | None = None
        """That of the last `QueueChanged`."""
        self._last_call = 0.0
        """When the script last called Ray. It is kept only from the first drop on."""
        self._requests: queue.SimpleQueue[threading.Event] = queue.SimpleQueue()
        """Each asks the reader for a read, and is set once that is done."""
        self._living_nodes: set[str] = set()
        self._is_reader_lost = False
        """Whether the thread has ended or has once failed to answer. The script is then not kept waiting again."""
        tables = Tables()
        # Before the reader starts, so that even a node which dies at once is known to have lived.
        self._write(lambda: self._node_events(tables))
        # From here on only this thread reads, as a read can block for a minute if the cluster has gone.
        _thread.start_new_thread(observe, ("Ray's tables", self._read_until_closed, tables))
        # Later than Ray's own handler, so that it runs first. It stays registered, and does nothing after `close`.
        atexit.register(observe, "shutdown", self.leave)

    def submitted(self, handle: object, work: str) -> None:
        """Called for each task or actor that the script asks for. The drop of a `handle` will be journalled."""
        self._has_left = False  # the script's own exit handlers may ask for more
        if handle is not None:
            # The finalizer must not run at the exit, where Python would call it for handles that are still held.
            weakref.finalize(handle, observe, "a dropped handle", self._dropped, work).atexit = False

    def catch_up(self) -> None:
        """Has the tables read at once, and waits for that."""
        if not self._ask_reader(_READ_TIMEOUT):
            self._is_reader_lost = True
            self._probe.fault("Ray's tables of actors and workers did not answer")

    def close(self) -> None:
        """Calls `leave`, and ends the reader's thread. No read may be under way when the cluster goes."""
        observe("shutdown", self.leave)
        self._is_closing = True
        self._ask_reader(_READ_INTERVAL)

    def leave(self) -> None:
        """Journals that the script is on its way out, and what the tables say by then."""
        if self._has_left or self._is_closing or os.getpid() != self._pid:
            return
        self._has_left = True
        self._probe.sample()  # so that a process that has died is known to have died before this
        since = max(self._last_call, now() - _WAY_OUT_SECONDS)
        self._probe.journal.write(Leaving(process=self._probe.process, job=self._job, since=since))
        self._wants_last_books = True
        self.catch_up()
        # An actor that was dropped while it waited has been withdrawn, which takes a moment to show in the tables.
        withdrawals = {work: at + _DROP_LAG for work, at in self._drops.copy().items() if at < since}
        while any(now() < until and work not in self._no_longer_waiting for work, until in withdrawals.items()):
            if self._is_reader_lost:
                break
            time.sleep(_DROP_LAG / 20)
            self.catch_up()

    def _ask_reader(self, timeout: float) -> bool:
        """Wakes the reader, and returns whether it answered in time."""
        answered = threading.Event()
        self._requests.put(answered)
        return not self._is_reader_lost and answered.wait(timeout)

    def _dropped(self, work: str) -> None:
        """Called by a finalizer, on any thread, when the script lets go of a GPU actor's handle."""
        if os.getpid() != self._pid:  # a fork's copy of a handle keeps no actor alive
            return
        if not self._drops:
            ray_internals.on_call(self._called)  # only now, as it slows every call a little
        self._drops[work] = now()
        self._probe.journal.write(Dropped(work=work))

    def _called(self) -> None:
        if threading.main_thread().is_alive():  # or else it is an exit handler's call
            self._last_call = now()

    def _read_until_closed(self, tables: Tables) -> None:
        """The reader's thread. However it ends, it leaves nobody waiting for it."""
        try:
            self._read_on(tables)
        finally:
            self._is_reader_lost = True
            while not self._requests.empty():
                self._requests.get().set()

    def _read_on(self, tables: Tables) -> None:
        """Reads the tables when they are due or asked for, and the queues when they are due."""
        waits, bookkeeper = Waits(), Bookkeeper(tables, self._job.rpartition(":")[2])
        readers = self._worker_events, self._actor_events, self._group_events, self._node_events
        tables_due = queues_due = now() + _READ_INTERVAL
        while True:
            try:
                is_read = self._requests.get(timeout=max(0, min(tables_due, queues_due) - now()))
                tables_due = 0
            except queue.Empty:
                is_read = threading.Event()
            if self._is_closing or is_run_over():
                is_read.set()
                return
            began = now()
            if began >= tables_due:
                self._write(lambda: [event for read in readers for event in read(tables)])
                if self._wants_last_books:
                    self._wants_last_books = False
                    self._write(lambda: self._queue_events(tables, None, bookkeeper))
                is_read.set()
                self._last_read, tables_due = began, _due_after(now() - began)
            if self._has_left:
                queues_due = now() + _READ_INTERVAL
            elif now() >= queues_due:
                self._write(lambda: self._queue_events(tables, waits, bookkeeper))
                queues_due = _due_after(self._cost_of_queues)

    def _queue_events(self, tables: Tables, waits: Waits | None, bookkeeper: Bookkeeper) -> Iterator[JournalEvent]:
        """Reads the queues, and the books if they are due. Without `waits`, this is the last reading."""
        spent, queues, at = time.thread_time(), tables.queues(), now()
        if waits:
            yield from waits.look(queues, at)
        short_of = queues.short_of if waits else None
        if short_of != self._short_of:
            self._short_of = short_of
            yield QueueChanged(at=at, driver=self._probe.process, short_of=short_of)
        is_due = bookkeeper.follow(with_actors(queues.lines, self._unready), at)
        # By this thread's CPU time, or a loaded machine would put off the finding of a wait.
        self._cost_of_queues = time.thread_time() - spent
        if is_due or not waits:
            books = dataclasses.replace(bookkeeper.read(at), is_last=not waits)
            if books.is_last or bookkeeper.is_news(books, at):
                cluster = self._job.partition(":")[0]
                yield BooksRead(at=at, driver=self._probe.process, cluster=cluster, books=dataclasses.asdict(books))

    def _write(self, read: Callable[[], Iterable[JournalEvent]]) -> None:
        """Journals the events that `read` gives. If it fails, that is a fault, and the reader goes on."""
        try:
            for event in read():
                self._probe.journal.write(event)
        except Exception as error:
            pass_on_if_the_jobs(error)
            self._probe.fault(f"Ray's tables could not be read: {error!r}")

    def _journal_time(self, wall_time: float) -> float:
        """Converts a time from the tables to the journal's clock.

        The cluster's clock may be far off. But what is new in the tables came about between the last read, less their
        lag, and the present, so the result is held to that span.
        """
        return min(now(), max(now() - (time.time() - wall_time), self._last_read - _TABLES_LAG))

    def _worker_events(self, tables: Tables) -> Iterator[JournalEvent]:
        """Leaves out the workers that had died before this driver joined."""
        for row in tables.workers():
            if not row.end or self._journal_time(row.end) > self._joined:
                yield WorkerListed(at=self._journal_time(row.start), worker_id=row.id, pid=row.pid, node=row.node)
                if row.end:
                    # After its first sentence, Ray only lists what might have been the cause.
                    error = row.detail.partition(". ")[0][:_LONGEST_ERROR]
                    yield WorkerDied(
                        at=self._journal_time(row.end), worker_id=row.id, by_ray=row.ended_by_ray, error=error
                    )

    def _actor_events(self, tables: Tables) -> Iterator[JournalEvent]:
        for row in tables.actors():
            actor = row.work.rpartition(":")[2]
            if row.awaits:
                self._unready[actor] = row.awaits
            else:
                self._unready.pop(actor, None)
            if row.worker or row.cause:
                self._no_longer_waiting.add(row.work)
            if row.worker:
                yield ActorPlaced(
                    work=row.work,
                    function=row.name,
                    worker_id=row.worker,
                    pid=row.pid,
                    node=row.node,
                    group=row.group,
                    slots=row.slots,
                    job=self._job,
                    has_started=row.has_started,
                )
            if row.cause:
                error = row.error.strip().rpartition("\n")[2][:_LONGEST_ERROR]
                yield ActorDied(at=self._journal_time(row.end), work=row.work, cause=row.cause, error=error)

    def _node_events(self, tables: Tables) -> Iterator[JournalEvent]:
        """Tells of new and dead nodes. If a worker has started this Ray for itself, it leaves out the deaths."""
        living = {node["NodeID"]: node for node in tables.nodes() if node["Alive"]}
        yield from (NodeCounted.of(node) for name, node in living.items() if name not in self._living_nodes)
        if self._probe.is_driver_side:
            yield from (NodeDied(node=name, since=self._last_read) for name in self._living_nodes - living.keys())
        self._living_nodes = set(living)

    def _group_events(self, tables: Tables) -> Iterator[JournalEvent]:
        for row in tables.groups():
            if any(bundle.get("GPU") for bundle in row.bundles):
                yield GroupAsked(
                    group=row.id, name=row.name, bundles=row.bundles, job=self._job, detached=row.is_detached
                )
                if row.placed:
                    yield GroupPlaced(at=self._journal_time(row.placed), group=row.id)
                if row.is_removed:
                    yield GroupRemoved(group=row.id)
