"""The pipe through which a run's output reaches its log. It runs in the keeper, in a thread of its own.

The output is masked on its way, and not afterwards, so no known secret is on the disk, whoever is killed. The keeper is
the process that supervises a run.
"""

import contextlib
import fcntl
import os
import select
import signal
import subprocess
import threading
import time
from collections.abc import Iterator

from placement_checks.run.job import LOG_FILE, Job
from placement_checks.run.masking.masked_log import MaskedLog
from placement_checks.run.masking.run_secrets import RunSecrets

_PIPE_SIZE = 2**20
"""The capacity in bytes that is asked for the pipe."""
_PAUSE, _SILENCE, _PATIENCE = 0.01, 0.25, 10.0
"""Seconds: the rest after a small read, the longest wait for output, and the longest wait for the thread's end."""


@contextlib.contextmanager
def opened(job: Job) -> Iterator[int]:
    """Yields a descriptor for the run's output. Leave the context once the run's processes have written their last."""
    source, sink = os.pipe()
    with contextlib.suppress(OSError):
        fcntl.fcntl(sink, fcntl.F_SETPIPE_SZ, _PIPE_SIZE)
    reader = _PipeReader(source)
    copier = threading.Thread(target=_copy, args=(reader, job), daemon=True)
    copier.start()
    try:
        yield sink
    finally:
        os.close(sink)
        reader.is_run_over = True
        copier.join(_PATIENCE)
        if job.watched and reader.has_writers():
            _drain(source)
        if not copier.is_alive():
            os.close(source)


class _PipeReader:
    """The reading end of the pipe. The copying thread iterates over `chunks`, and `opened` sets `is_run_over`."""

    def __init__(self, source: int) -> None:
        self._source = source
        self._size = fcntl.fcntl(source, fcntl.F_GETPIPE_SZ)
        self.is_run_over = False

    def chunks(self) -> Iterator[bytes]:
        """Yields the output as it comes, until the pipe is closed or the run is over.

        It also yields an empty chunk now and then, since a secret may become known while the run is silent.
        """
        is_last = False
        while not is_last:
            is_last = self.is_run_over  # one read empties the pipe
            if not self._events(0 if is_last else _SILENCE):
                yield b""
                continue
            chunk = os.read(self._source, self._size)
            if not chunk:
                return
            yield chunk
            if len(chunk) < self._size / 4:
                time.sleep(_PAUSE)  # line by line, masking would cost many times more

    def has_writers(self) -> bool:
        return not self._events(0) & select.POLLHUP

    def _events(self, seconds: float) -> int:
        poller = select.poll()
        poller.register(self._source, select.POLLIN)
        return sum(events for _, events in poller.poll(seconds * 1000))


def _copy(reader: _PipeReader, job: Job) -> None:
    chunks = reader.chunks()
    try:
        with contextlib.suppress(OSError), contextlib.closing(MaskedLog(job.out / LOG_FILE, RunSecrets(job))) as file:
            file.copy(chunks)
    finally:
        for _ in chunks:  # a full disk must not block the workload
            pass


def _drain(source: int) -> None:
    """Leave a reader on the pipe, which ends with its last writer.

    A process that has outlived its script would die of SIGPIPE if nobody read on.
    """
    with contextlib.suppress(OSError):
        subprocess.Popen(
            ["cat"],
            stdin=source,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_SETMASK, ()),
        )
