"""Writes what a run leaves: its evidence, from its journal, and its log."""

import contextlib
import dataclasses
import fcntl
import itertools
import os
import select
import threading
import time
from collections.abc import Iterable, Iterator

from placement_checks.evidence import files
from placement_checks.evidence.model import Outcome
from placement_checks.observe.assemble import assemble
from placement_checks.observe.events import Event, Misfit, SamplerStarted
from placement_checks.observe.journal import Journal, now
from placement_checks.run.job import LOG_FILE, Job
from placement_checks.run.live import vouching
from placement_checks.run.masked_log import MaskedLog
from placement_checks.run.run_secrets import RunSecrets

INTERRUPTED = Outcome(kind="interrupted", message="The run was interrupted.")

_PIPE_SIZE = 2**20
_LOG_PAUSE, _LOG_SILENCE, _LOG_PATIENCE = 0.01, 0.25, 10.0


def save_evidence(job: Job, outcome: Outcome, ended: float, more: Iterable[Event] = ()) -> None:
    misfits = (it for it in Journal(job.folder).stream(routine=False) if isinstance(it, Misfit) and it.at <= ended)
    if outcome.kind not in ("broken", "interrupted") and (misfit := next(misfits, None)):
        outcome = Outcome(kind="broken", message=f"The probe does not fit this Ray: {misfit.message}")
    if outcome.script_status and not job.streams:
        outcome = dataclasses.replace(outcome, log=str(job.out / LOG_FILE))
    heading = dataclasses.replace(job.heading, outcome=outcome)
    evidence = assemble(heading, _Joined(Journal(job.folder), more), began=job.began, ended=ended)
    # Only now, so that it knows the secrets of every event that was read.
    files.save(evidence, job.out / files.FILE_NAME, RunSecrets(job).for_evidence(evidence))


def save_so_far(job: Job, samplers: Iterable[SamplerStarted]) -> None:
    vouchers = vouching.at_work(samplers, job.folder)
    save_evidence(job, Outcome(kind="ongoing"), now(), vouchers)


class _Joined:
    """Like `itertools.chain`, but it can be read several times."""

    def __init__(self, *parts: Iterable[Event]) -> None:
        self._parts = parts

    def __iter__(self) -> Iterator[Event]:
        return itertools.chain(*self._parts)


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
    poller = select.poll()
    poller.register(source, select.POLLIN)

    def chunks() -> Iterator[bytes]:
        """Also an empty one now and then, since a secret may become known while the run is silent."""
        while True:
            if not poller.poll(_LOG_SILENCE * 1000):
                yield b""
                continue
            chunk = os.read(source, size)
            if not chunk:
                return
            yield chunk
            if len(chunk) < size / 4:
                time.sleep(_LOG_PAUSE)  # line by line, masking would cost many times more

    try:
        with contextlib.suppress(OSError), contextlib.closing(MaskedLog(job.out / LOG_FILE, RunSecrets(job))) as file:
            file.copy(chunks())
    finally:
        for _ in chunks():  # a full disk must not block the workload
            pass
        os.close(source)
