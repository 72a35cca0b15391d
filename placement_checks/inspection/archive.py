"""Keeps on the disk the records that `inspect --follow` is done with, so that its memory does not grow with them.

They are kept masked and encoded, just as they will stand in `evidence.json`. Saving the evidence then only copies them.
"""

import contextlib
import dataclasses
import json
import os
import tempfile
import typing
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

import msgspec

from placement_checks.evidence import files
from placement_checks.evidence.model import Evidence
from placement_checks.evidence.redaction import Redactor

Records = Mapping[str, Sequence[object]]
"""Some records, by the name of the list of `Evidence` in which they belong."""


class _Shelf:
    """The batches of one list, each as a line. They are in a file without a name, or in memory while that is full."""

    def __init__(self) -> None:
        self.count = 0
        self._file: BinaryIO | None = None
        self._size = 0
        self._unwritten: list[str] = []

    def add(self, batch: str, count: int, folder: Path | None) -> None:
        self.count += count
        self._unwritten.append(batch)
        with contextlib.suppress(OSError):
            self._file = self._file or tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
            while self._unwritten:
                line = f"{self._unwritten[0]}\n".encode()
                if os.pwrite(self._file.fileno(), line, self._size) < len(line):
                    return  # the next attempt writes over the part
                self._size += len(line)
                del self._unwritten[0]

    def batches(self) -> Iterator[str]:
        if self._file:
            with open(self._file.fileno(), "rb", closefd=False) as lines:
                lines.seek(0)
                while lines.tell() < self._size:
                    yield lines.readline()[:-1].decode()
        yield from self._unwritten

    def close(self) -> None:
        if self._file:
            self._file.close()


class Archive:
    """The records that have been put away. A `Store` has one."""

    def __init__(self) -> None:
        self._shelves: dict[str, _Shelf] = {}

    def add(self, records: Records, redactor: Redactor, folder: Path | None) -> None:
        """Takes some records. A file that it needs goes into `folder`, or else among the temporary files."""
        for name, own in records.items():
            if own:
                self._shelves.setdefault(name, _Shelf()).add(files.encoded(own, redactor), len(own), folder)

    def encoded(self) -> dict[str, files.Encoded]:
        """All the records, for `files.save`. They are read only as that writes them."""
        return {name: files.Encoded(shelf.count, shelf.batches()) for name, shelf in self._shelves.items()}

    def added_to(self, evidence: Evidence) -> Evidence:
        """Returns the evidence with all the records read back into it."""
        kinds = typing.get_type_hints(Evidence)
        for name, shelf in self._shelves.items():
            batches = (msgspec.convert(json.loads(f"[{batch}]"), kinds[name]) for batch in shelf.batches())
            whole: typing.Any = (*(record for batch in batches for record in batch), *getattr(evidence, name))
            evidence = dataclasses.replace(evidence, **{name: whole})
        return evidence

    def close(self) -> None:
        while self._shelves:
            self._shelves.popitem()[1].close()
