"""Writes what a run leaves: its evidence, from its journal, and its log."""

import contextlib
import dataclasses
import fcntl
import os
import threading
import time
from collections.abc import Iterator

from placement_checks.evidence import files
from placement_checks.evidence.model import Outcome
from placement_checks.observe.assemble import assemble
from placement_checks.observe.events import Event, Fault, Misfit
from placement_checks.observe.journal import Journal
from placement_checks.observe.work_events import Assigned, HolderActor, HolderStatus
from placement_checks.run.job import LOG_FILE, Job

INTERRUPTED = Outcome(kind="interrupted", message="The run was interrupted.")

_PIPE_SIZE = 2**20
_LOG_PAUSE, _LOG_PATIENCE = 0.01, 10.0


def save_evidence(job: Job, outcome: Outcome, ended: float) -> None:
    journal = Journal(job.folder)
    events = journal.read_new()
    if outcome.kind not in ("broken", "interrupted") and (fault := _fault(events, ended)):
        outcome = Outcome(kind="broken", message=fault)
    evidence = assemble(dataclasses.replace(job.heading, outcome=outcome), events, began=job.began, ended=ended)
    files.save(evidence, job.out / files.FILE_NAME, job.redactor)


def save_heading(job: Job, outcome: Outcome) -> None:
    """The evidence of a run that ended before anything was observed."""
    files.save(dataclasses.replace(job.heading, outcome=outcome), job.out / files.FILE_NAME, job.redactor)


@contextlib.contextmanager
def log(job: Job) -> Iterator[int]:
    """A descriptor for the run's output. It is a pipe, so that no secret is on the disk, whoever is killed."""
    source, sink = os.pipe()
    with contextlib.suppress(OSError):
        fcntl.fcntl(sink, fcntl.F_SETPIPE_SZ, _PIPE_SIZE)
    copier = threading.Thread(target=_copy_log, args=(source, job), daemon=True)
    copier.start()
    try:
        yield sink
    finally:
        os.close(sink)
        copier.join(_LOG_PATIENCE)  # a process that is stuck in the driver keeps its end open


def _copy_log(source: int, job: Job) -> None:
    size = fcntl.fcntl(source, fcntl.F_GETPIPE_SZ)

    def chunks() -> Iterator[bytes]:
        while chunk := os.read(source, size):
            yield chunk
            if len(chunk) < size / 4:
                time.sleep(_LOG_PAUSE)  # line by line, masking would cost many times more

    try:
        with contextlib.suppress(OSError), (job.out / LOG_FILE).open("ab", buffering=0) as file:
            for text in job.redactor.stream(chunks()):
                file.write(text)
    finally:
        for _ in chunks():  # a full disk must not block the workload
            pass


def _fault(events: list[Event], ended: float) -> str | None:
    """Why the record cannot be trusted, if it cannot."""
    for event in events:
        if isinstance(event, Misfit) and event.at <= ended:
            return f"The probe does not fit this Ray: {event.message}"
    if any(isinstance(event, Fault) for event in events):
        return None  # a gap, and it may be why a worker's word is missing
    probed = {event.work for event in events if isinstance(event, Assigned)}
    actor_of = {}  # Tune names a trial's actor only once that has started
    for event in events:
        if isinstance(event, HolderActor):
            actor_of[event.holder] = event.work
        elif isinstance(event, HolderStatus) and event.status == "completed":
            actor = actor_of.get(event.holder)
            if actor and actor not in probed:
                return (
                    "A trial or actor ran without the probe. Does its runtime_env start another Python or a container?"
                )
    return None
