"""Evidence on disk: one JSON file that says what it is and which version of the format it has.

Its long lists are written in batches, one a line, so that a large file never has to be parsed in one piece. Any other
layout of the same JSON opens too.
"""

import dataclasses
import functools
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_type_hints

from placement_checks.errors import UsageError
from placement_checks.evidence.bulk import collector_paused
from placement_checks.evidence.model import VERSION, Evidence

if TYPE_CHECKING:
    from pydantic import TypeAdapter

FILE_NAME = "evidence.json"
_FORMAT = "placement-checks evidence"
_PARTS = ("devices", "holders", "processes", "assignments", "contexts", "gaps")
_OPENERS = {f',"{part}":[\n'.encode(): part for part in _PARTS}
_BATCH = 200


def save(evidence: Evidence, path: Path) -> None:
    """The file appears whole or not at all."""
    draft = path.with_name(f".{path.name}.part")
    try:
        with draft.open("w") as file:
            file.writelines(f"{line}\n" for line in _lines(evidence))
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@collector_paused()
def load(path: Path) -> Evidence:
    """Read an evidence file, or the one in a run's folder. Raises `UsageError`."""
    if path.is_dir():
        path = path / FILE_NAME
    try:
        document, evidence = _read_in_batches(path) or _read_whole(path)
    except OSError as error:
        raise UsageError(f"{path}: cannot be read: {error.strerror}") from None
    # With some of its gaps or contexts left out, a record would look cleaner than the run was.
    if "counts" in document and document["counts"] != _counts(evidence):
        raise UsageError(f"{path}: is damaged: its lists do not have the lengths that its `counts` give")
    if dangling := _dangling_reference(evidence):
        raise UsageError(f"{path}: is damaged: it refers to {dangling}, which it does not describe")
    return evidence


def _counts(evidence: Evidence) -> dict[str, int]:
    return {part: len(getattr(evidence, part)) for part in _PARTS}


def _fields(record: Any) -> dict[str, Any]:
    return {name: getattr(record, name) for name in record.__slots__}


def _lines(evidence: Evidence) -> Iterator[str]:
    encode = json.JSONEncoder(default=_fields, separators=(",", ":"), check_circular=False).encode
    heading = {name: value for name, value in _fields(evidence).items() if name not in _PARTS}
    yield encode({"format": _FORMAT, "version": VERSION, **heading, "counts": _counts(evidence)}).removesuffix("}")
    for part in _PARTS:
        records = getattr(evidence, part)
        yield f',"{part}":['
        for first in range(0, len(records), _BATCH):
            yield ("," if first else "") + encode(records[first : first + _BATCH])[1:-1]
        yield "]"
    yield "}"


def _read_whole(path: Path) -> tuple[dict[str, Any], Evidence]:
    try:
        document = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: is cut short, or is not an evidence file: not JSON ({error})") from None
    return document, _validated(document, path)


def _read_in_batches(path: Path) -> tuple[dict[str, Any], Evidence] | None:
    """None for a file that is not as `save` wrote it. Reading it whole then says whether anything is wrong."""
    if not path.is_file():  # a pipe can be read only once
        return None
    with path.open("rb", buffering=2**20) as file:
        frame, batches = _taken_apart(file)
    try:
        document = json.loads(frame)
        evidence = _validated(document, path)
        parts: dict[str, Any] = {part: tuple(_records(part, lines)) for part, lines in batches.items()}
    except (ValueError, RecursionError, UsageError):
        return None
    return document, dataclasses.replace(evidence, **parts)


def _taken_apart(lines: Iterable[bytes]) -> tuple[bytes, dict[str, list[bytes]]]:
    """The document with its batched lists empty, and their lines."""
    frame: list[bytes] = []
    batches: dict[str, list[bytes]] = {}
    taking = frame
    for line in lines:
        if line.startswith(b"]"):
            taking = frame
        taking.append(line)
        if taking is frame and line in _OPENERS:
            taking = batches[_OPENERS[line]] = []
    return b"".join(frame), batches


def _records(part: str, lines: list[bytes]) -> Iterator[Any]:
    while lines:  # emptied on the way, to make room
        yield from _adapter(part).validate_json(b"[%b]" % lines.pop(0).removeprefix(b","))


def _validated(document: Any, path: Path) -> Evidence:
    from pydantic import ValidationError

    if not isinstance(document, dict) or document.get("format") != _FORMAT:
        raise UsageError(f"{path}: is not an evidence file of placement-checks")
    if document.get("version") != VERSION:
        raise UsageError(
            f"{path}: has evidence format {document.get('version')!r}, and this release reads {VERSION}; "
            "upgrade placement-checks"
        )
    for part in _PARTS:
        if part not in document:
            raise UsageError(f"{path}: is damaged: {part} is missing")
    try:
        evidence: Evidence = _adapter(None).validate_python(document)
    except ValidationError as error:
        first = error.errors()[0]
        raise UsageError(f"{path}: is damaged: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None
    return evidence


@functools.cache
def _adapter(part: str | None) -> "TypeAdapter[Any]":
    """For one part, or with None for the whole record."""
    from pydantic import TypeAdapter  # slow to import, and a run's keeper only saves

    return TypeAdapter(get_type_hints(Evidence)[part] if part else Evidence)


def _dangling_reference(evidence: Evidence) -> str | None:
    processes = {process.id for process in evidence.processes}
    assignments = {assignment.id for assignment in evidence.assignments}
    missing = [
        *({each.process for each in evidence.assignments} | {each.process for each in evidence.contexts}) - processes,
        *{attempt.root for holder in evidence.holders for attempt in holder.attempts} - assignments,
        *{assignment.worker for assignment in evidence.assignments} - assignments,
    ]
    return min(missing, default=None)
