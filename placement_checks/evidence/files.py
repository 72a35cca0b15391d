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
        with path.open("rb", buffering=2**20) as file:
            frame, batches = _taken_apart(file)
        document = json.loads(frame)
        _check_heading(document, path)
        evidence: Evidence = _validated(document, path)
        parts: dict[str, Any] = {part: tuple(_records(part, lines, path)) for part, lines in batches.items()}
    except OSError as error:
        raise UsageError(f"{path}: cannot be read: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: is cut short, or is not an evidence file: not JSON ({error})") from None
    evidence = dataclasses.replace(evidence, **parts)
    if dangling := _dangling_reference(evidence):
        raise UsageError(f"{path}: is damaged: it refers to {dangling}, which it does not describe")
    return evidence


def _fields(record: Any) -> dict[str, Any]:
    return {name: getattr(record, name) for name in record.__slots__}


def _lines(evidence: Evidence) -> Iterator[str]:
    encode = json.JSONEncoder(default=_fields, separators=(",", ":"), check_circular=False).encode
    heading = {name: value for name, value in _fields(evidence).items() if name not in _PARTS}
    yield encode({"format": _FORMAT, "version": VERSION, **heading}).removesuffix("}")
    for part in _PARTS:
        records = getattr(evidence, part)
        yield f',"{part}":['
        for first in range(0, len(records), _BATCH):
            yield ("," if first else "") + encode(records[first : first + _BATCH])[1:-1]
        yield "]"
    yield "}"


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


def _check_heading(document: Any, path: Path) -> None:
    if not isinstance(document, dict) or document.get("format") != _FORMAT:
        raise UsageError(f"{path}: is not an evidence file of placement-checks")
    if document.get("version") != VERSION:
        raise UsageError(
            f"{path}: has evidence format {document.get('version')!r}, and this release reads {VERSION}; "
            "upgrade placement-checks"
        )
    # With its gaps or its contexts left out, a record would look cleaner than the run was.
    for part in _PARTS:
        if part not in document:
            raise UsageError(f"{path}: is damaged: {part} is missing")


def _records(part: str, lines: list[bytes], path: Path) -> list[Any]:
    """Empties `lines` as it goes, to make room."""
    records: list[Any] = []
    while lines:
        batch = b"[%b]" % lines.pop(0).removeprefix(b",")
        try:
            records += _adapter(part).validate_json(batch)
        except ValueError:  # damage, or a file name that is not Unicode, which only Python's parser takes
            records += _validated(json.loads(batch), path, part, len(records))
    return records


def _validated(data: Any, path: Path, part: str | None = None, first: int = 0) -> Any:
    """The whole record, or those of one part from the position `first`."""
    from pydantic import ValidationError

    try:
        return _adapter(part).validate_python(data)
    except ValidationError as error:
        problem = error.errors()[0]
        place = (part, first + int(problem["loc"][0]), *problem["loc"][1:]) if part else problem["loc"]
        raise UsageError(f"{path}: is damaged: {'.'.join(map(str, place))}: {problem['msg']}") from None


@functools.cache
def _adapter(part: str | None) -> "TypeAdapter[Any]":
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
