"""A run's log file, which only its owner can read and which gets no secret that is known.

The keeper (the process that supervises the run) writes the run's output through it (`log_pipe`), and the copies of
Ray's own logs (`leftovers`).

A script may print a value before it hands it to Tune or puts it into its environment, and news from a cluster's node
may come after that node's output. So a secret that becomes known late is also blotted out of what has been written.
That is done in place: it needs no room on the disk, and does not disturb a `tail -f`.
"""

import contextlib
import os
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from placement_checks.evidence import secrets
from placement_checks.evidence.redaction import Redactor
from placement_checks.evidence.writing import FILE_MODE
from placement_checks.run.masking.run_secrets import RunSecrets

_BLOCK, _OVERLAP = 2**22, 2**15
"""The overlap is longer than any secret, so each lies whole within a block."""
_REST_PER_SECOND_OF_BLOTTING = 20
"""Seconds until the next pass over the log for late secrets, for each second that the last pass took."""


class MaskedLog:
    """One open log file.

    `log_pipe` or `leftovers` calls `copy` with the output, and then `close`, which overwrites the secrets that have
    become known since they were written.
    """

    def __init__(self, path: Path, run_secrets: RunSecrets) -> None:
        self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT, FILE_MODE)
        with contextlib.suppress(OSError):  # some file systems have no modes
            os.fchmod(self._descriptor, FILE_MODE)
        self._size = os.lseek(self._descriptor, 0, os.SEEK_END)
        self._secrets = run_secrets
        self._absent = run_secrets.redactor.values
        """The secrets that are nowhere in the file."""
        self._due_at = 0.0

    def copy(self, chunks: Iterable[bytes]) -> None:
        """Append the chunks, masked, as they come. Raises `OSError` if the disk is full."""
        for text in self._secrets.redactor.stream(self._learning_from(chunks)):
            if time.monotonic() >= self._due_at:
                self._blot_out_late_secrets()
            self._size += os.write(self._descriptor, text)

    def close(self) -> None:
        try:
            self._secrets.catch_up()
            self._blot_out_late_secrets()
        finally:
            os.close(self._descriptor)

    def _learning_from(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Yields each chunk once the secrets that it may hold have been learnt."""
        for chunk in chunks:
            self._secrets.catch_up()
            self._secrets.read_files_named_in(chunk)
            yield chunk

    def _blot_out_late_secrets(self) -> None:
        known = self._secrets.redactor.values
        if len(known) == len(self._absent):
            return
        late, began = Redactor(known - self._absent), time.monotonic()
        for offset in range(0, self._size, _BLOCK):
            block = os.pread(self._descriptor, _BLOCK + _OVERLAP, offset)
            blotted = secrets.replaced(block, late.places(block), _blot)
            if blotted != block:
                os.pwrite(self._descriptor, blotted, offset)
        self._absent = known
        # The run's output waits meanwhile, so a huge log is gone through seldom.
        self._due_at = time.monotonic() + (time.monotonic() - began) * _REST_PER_SECOND_OF_BLOTTING


def _blot(secret: bytes) -> bytes:
    """The bytes that take a secret's place in the file, which are just as many."""
    mask = secrets.MASKED.encode()
    return mask.ljust(len(secret), b"*") if len(secret) >= len(mask) else b"*" * len(secret)
