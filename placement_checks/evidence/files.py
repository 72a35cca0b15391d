"""Evidence on disk: one JSON file that says what it is and which version of the format it has."""

import dataclasses
import json
from pathlib import Path
from typing import Any

from placement_checks.errors import UsageError
from placement_checks.evidence.model import VERSION, Evidence

FILE_NAME = "evidence.json"
_FORMAT = "placement-checks evidence"


def save(evidence: Evidence, path: Path) -> None:
    """The file appears whole or not at all."""
    draft = path.with_name(f".{path.name}.part")
    try:
        document = {"format": _FORMAT, "version": VERSION, **_fields(evidence)}
        draft.write_text(json.dumps(document, default=_fields, separators=(",", ":")) + "\n")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def load(path: Path) -> Evidence:
    """Read an evidence file, or the one in a run's folder. Raises `UsageError`."""
    if path.is_dir():
        path = path / FILE_NAME
    try:
        document = json.loads(path.read_bytes())
    except OSError as error:
        raise UsageError(f"{path}: cannot be read: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: is cut short, or is not an evidence file: not JSON ({error})") from None
    if not isinstance(document, dict) or document.get("format") != _FORMAT:
        raise UsageError(f"{path}: is not an evidence file of placement-checks")
    if document.get("version") != VERSION:
        raise UsageError(
            f"{path}: has evidence format {document.get('version')!r}, and this release reads {VERSION}; "
            "upgrade placement-checks"
        )
    evidence = _validated(document, path)
    if dangling := _dangling_reference(evidence):
        raise UsageError(f"{path}: is damaged: it refers to {dangling}, which it does not describe")
    return evidence


def _fields(record: Any) -> dict[str, Any]:
    return {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}


def _validated(document: dict[str, Any], path: Path) -> Evidence:
    from pydantic import TypeAdapter, ValidationError  # slow to import, and a run only saves

    # With its gaps or its contexts left out, a record would look cleaner than the run was.
    for part in ("devices", "holders", "processes", "assignments", "contexts", "gaps"):
        if part not in document:
            raise UsageError(f"{path}: is damaged: {part} is missing")
    try:
        return TypeAdapter(Evidence).validate_python(document)
    except ValidationError as error:
        first = error.errors()[0]
        raise UsageError(f"{path}: is damaged: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None


def _dangling_reference(evidence: Evidence) -> str | None:
    processes = {process.id for process in evidence.processes}
    assignments = {assignment.id for assignment in evidence.assignments}
    missing = [
        *({each.process for each in evidence.assignments} | {each.process for each in evidence.contexts}) - processes,
        *{attempt.root for holder in evidence.holders for attempt in holder.attempts} - assignments,
        *{assignment.worker for assignment in evidence.assignments} - assignments,
    ]
    return min(missing, default=None)
