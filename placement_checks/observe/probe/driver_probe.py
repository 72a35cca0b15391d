"""The probe's part in a driver: it journals what only Ray's tables can tell, and the script's end.

The tables say why a worker died, whether a placement group got its room, what waits, and what ran without the probe.
"""

import _thread
import atexit
import os
import queue
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator

from placement_checks import ray_internals
from placement_checks.observe.journal.events import JournalEvent
from placement_checks.observe.journal.journal import now
from placement_checks.observe.journal.run_events import NodeCounted, NodeDied
from placement_checks.observe.journal.work_events import (
    ActorDied,
    ActorPlaced,
    Dropped,
    GroupAsked,
    GroupPlaced,
    GroupRemoved,
    Leaving,
    WorkerDied,
    WorkerListed,
)
from placement_checks.observe.probe.probe import Probe
from placement_checks.observe.probe.waits import Waits
from placement_checks.ray_internals.tables import Tables
from placement_checks.startup.wrapping import is_run_over, observe, pass_on_if_the_jobs

_INTERVAL = 1.0
_REST_PER_SECOND_OF_READING = 50
_PATIENCE = 10.0
_WAY_OUT = 1.0
"""Seconds before a script's end in which the drop of a handle is put down to that end, unless Ray is called again."""
_DROP_DELAY = 2.0
"""The most seconds for the drop of a handle to reach the tables."""
_REPORT_DELAY = 5.0
"""The most seconds for which a change is taken to be missing from the tables."""
_LONGEST_ERROR = 300


def _due_after(seconds_of_reading: float) -> float:
    return now() + max(_INTERVAL, seconds_of_reading * _REST_PER_SECOND_OF_READING)


class DriverProbe:
    """It lasts for one connection to Ray."""

    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._pid = os.getpid()
        self._job = ray_internals.own_job()
        self._joined = self._last_read = now()
        self._has_left = self._is_closing = False
        self._drops: dict[str, float] = {}
        self._no_longer_waiting: set[str] = set()
        self._last_call = 0.0
        self._requests: queue.SimpleQueue[threading.Event] = queue.SimpleQueue()
        self._living_nodes: set[str] = set()
        self._is_reader_lost = False
        """Whether the thread has ended or has once failed to answer. The script is then not kept waiting again."""
        tables = Tables()
        self._write(lambda: self._nodes(tables))  # now, so that even a node which dies at once is known to have lived
        # From here on only this thread reads, as a read can block for a minute if the cluster has gone.
        _thread.start_new_thread(observe, ("Ray's tables", self._read_until_closed, tables))
        # Later than Ray's own handler, so that it runs first. It stays registered, and does nothing after `close`.
        atexit.register(observe, "shutdown", self.leave)

    def submitted(self, handle: object, work: str) -> None:
        """`handle` is a GPU actor's, or None."""
        self._has_left = False  # the script's own exit handlers may ask for more
        if handle is not None:
            weakref.finalize(handle, observe, "a dropped handle", self._dropped, work).atexit = False

    def catch_up(self) -> None:
        """Have the tables read now, and wait for that."""
        if not self._ask_reader(_PATIENCE):
            self._is_reader_lost = True
            self._probe.fault("Ray's tables of actors and workers did not answer")

    def close(self) -> None:
        """No read may be under way when the cluster goes."""
        observe("shutdown", self.leave)
        self._is_closing = True
        self._ask_reader(_INTERVAL)

    def leave(self) -> None:
        if self._has_left or self._is_closing or os.getpid() != self._pid:
            return
        self._has_left = True
        self._probe.sample()  # so that a process that has died is known to have died before this
        since = max(self._last_call, now() - _WAY_OUT)
        self._probe.journal.write(Leaving(process=self._probe.process, job=self._job, since=since))
        self.catch_up()
        withdrawals = {work: at + _DROP_DELAY for work, at in self._drops.copy().items() if at < since}
        while any(now() < until and work not in self._no_longer_waiting for work, until in withdrawals.items()):
            if self._is_reader_lost:
                break
            time.sleep(_DROP_DELAY / 20)
            self.catch_up()

    def _ask_reader(self, patience: float) -> bool:
        """Whether the thread answered in time."""
        answered = threading.Event()
        self._requests.put(answered)
        return not self._is_reader_lost and answered.wait(patience)

    def _dropped(self, work: str) -> None:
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
        try:
            self._read_on(tables)
        finally:
            self._is_reader_lost = True
            while not self._requests.empty():
                self._requests.get().set()

    def _read_on(self, tables: Tables) -> None:
        waits = Waits()
        tables_due = queues_due = now() + _INTERVAL
        while True:
            try:
                is_read, tables_due = self._requests.get(timeout=max(0, min(tables_due, queues_due) - now())), 0
            except queue.Empty:
                is_read = threading.Event()
            if self._is_closing or is_run_over():
                is_read.set()
                return
            if (began := now()) >= tables_due:
                self._write(
                    lambda: (*self._workers(tables), *self._actors(tables), *self._groups(tables), *self._nodes(tables))
                )
                is_read.set()
                self._last_read, tables_due = began, _due_after(now() - began)
            if now() >= queues_due and not self._has_left:
                # By its own time, or a loaded machine would put off the finding of a wait.
                spent = time.thread_time()
                self._write(lambda: waits.look(tables.queues(), now()))
                queues_due = _due_after(time.thread_time() - spent)
            elif self._has_left:
                queues_due = now() + _INTERVAL

    def _write(self, read: Callable[[], Iterable[JournalEvent]]) -> None:
        try:
            for event in read():
                self._probe.journal.write(event)
        except Exception as error:
            pass_on_if_the_jobs(error)
            self._probe.fault(f"Ray's tables could not be read: {error!r}")

    def _moment(self, wall_time: float) -> float:
        """On the journal's clock. It came about since the last read, however far the cluster's clock is off."""
        return min(now(), max(now() - (time.time() - wall_time), self._last_read - _REPORT_DELAY))

    def _workers(self, tables: Tables) -> Iterator[JournalEvent]:
        for row in tables.workers():
            if not row.end or self._moment(row.end) > self._joined:
                yield WorkerListed(at=self._moment(row.start), worker_id=row.id, pid=row.pid, node=row.node)
                if row.end:
                    error = row.detail.partition(". ")[0][
                        :_LONGEST_ERROR
                    ]  # the rest lists what might have been the cause
                    yield WorkerDied(at=self._moment(row.end), worker_id=row.id, by_ray=row.ended_by_ray, error=error)

    def _actors(self, tables: Tables) -> Iterator[JournalEvent]:
        for row in tables.actors():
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
                yield ActorDied(at=self._moment(row.end), work=row.work, cause=row.cause, error=error)

    def _nodes(self, tables: Tables) -> Iterator[JournalEvent]:
        """A Ray that a worker starts for itself is that worker's affair, so the death of its nodes is not told."""
        living = {node["NodeID"]: node for node in tables.nodes() if node["Alive"]}
        yield from (NodeCounted.of(node) for name, node in living.items() if name not in self._living_nodes)
        if self._probe.is_driver_side:
            yield from (NodeDied(node=name, since=self._last_read) for name in self._living_nodes - living.keys())
        self._living_nodes = set(living)

    def _groups(self, tables: Tables) -> Iterator[JournalEvent]:
        for row in tables.groups():
            if any(bundle.get("GPU") for bundle in row.bundles):
                yield GroupAsked(group=row.id, name=row.name, bundles=row.bundles)
                if row.placed:
                    yield GroupPlaced(at=self._moment(row.placed), group=row.id)
                if row.is_removed:
                    yield GroupRemoved(group=row.id)
