"""Evidence on disk: one JSON file that says what it is and which version of the format it has."""

import dataclasses
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from placement_checks.errors import UsageError
from placement_checks.evidence.bulk import collector_paused
from placement_checks.evidence.model import SEEN_BY_PROBE, VERSION, Evidence, Sight
from placement_checks.evidence.redaction import Redactor

FILE_NAME = "evidence.json"
_FORMAT = "placement-checks evidence"
_LISTS_OF_FORMAT_1 = ("devices", "holders", "processes", "assignments", "contexts", "gaps")
_LISTS = (*_LISTS_OF_FORMAT_1, "groups")
_LISTS_BY_VERSION = {1: _LISTS_OF_FORMAT_1, 2: _LISTS, VERSION: _LISTS}
_BATCH = 200


@dataclasses.dataclass(frozen=True, slots=True, kw_only=True)
class _File(Evidence):
    """All that a file holds."""

    format: str
    version: int
    counts: dict[str, int]
    shows: tuple[Sight, ...] = dataclasses.field()  # no default: a file without it must be examined


def save(evidence: Evidence, path: Path, redactor: Redactor | None = None) -> None:
    """The file appears whole or not at all, and without secrets. `redactor` knows those that do not look like any."""
    draft = path.with_name(f".{path.name}.part")
    try:
        with draft.open("w") as file:
            file.writelines(f"{line}\n" for line in _lines(evidence, redactor or Redactor()))
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@collector_paused()
def load(path: Path) -> Evidence:
    """Read an evidence file, or the one in a run's folder. Raises `UsageError`."""
    if path.is_dir():
        path = path / FILE_NAME
    try:
        content = path.read_bytes()
    except OSError as error:
        raise UsageError(f"{path}: cannot be read: {error.strerror}") from None
    evidence = _as_saved(content) or _examined(content, path)
    if dangling := _dangling_reference(evidence):
        raise UsageError(f"{path}: is damaged: it refers to {dangling}, which it does not describe")
    return evidence


def _counts(evidence: Evidence, version: int = VERSION) -> dict[str, int]:
    return {name: len(getattr(evidence, name)) for name in _LISTS_BY_VERSION[version]}


def _fields(part: Any) -> dict[str, Any]:
    return {name: getattr(part, name) for name in part.__slots__}


def _lines(evidence: Evidence, redactor: Redactor) -> Iterator[str]:
    """The long lists come in batches, so that a large file is never in memory at once."""
    encode = json.JSONEncoder(
        default=lambda part: redactor.fields(_fields(part)), separators=(",", ":"), check_circular=False
    ).encode
    evidence = dataclasses.replace(evidence, scenario=redactor.subject(evidence.scenario))
    heading = {name: value for name, value in _fields(evidence).items() if name not in _LISTS}
    yield encode({"format": _FORMAT, "version": VERSION, **heading, "counts": _counts(evidence)}).removesuffix("}")
    for name in _LISTS:
        items = getattr(evidence, name)
        yield f',"{name}":['
        for first in range(0, len(items), _BATCH):
            yield ("," if first else "") + encode(items[first : first + _BATCH])[1:-1]
        yield "]"
    yield "}"


def _as_saved(content: bytes) -> Evidence | None:
    """In one quick pass. None unless the file is strict JSON, and its `counts` vouch for it."""
    import msgspec  # a run's keeper only saves

    try:
        file = msgspec.json.decode(content, type=_File)
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None
    if file.format != _FORMAT or file.version not in _LISTS_BY_VERSION or file.counts != _counts(file, file.version):
        return None
    evidence = Evidence(**{field.name: getattr(file, field.name) for field in dataclasses.fields(Evidence)})
    return _migrated(evidence, file.version)


def _examined(content: bytes, path: Path) -> Evidence:
    """Step by step, to say what is wrong. It also opens files without `counts`, or with names that are not Unicode."""
    import msgspec

    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: is cut short, or is not an evidence file: not JSON ({error})") from None
    if not isinstance(document, dict) or document.get("format") != _FORMAT:
        raise UsageError(f"{path}: is not an evidence file of placement-checks")
    if (version := document.get("version")) not in list(_LISTS_BY_VERSION):
        raise UsageError(
            f"{path}: has evidence format {version!r}, and this release reads up to {VERSION}; upgrade placement-checks"
        )
    for name in (*_LISTS_BY_VERSION[version], *(["shows"] if version >= 3 else [])):
        if name not in document:
            raise UsageError(f"{path}: is damaged: {name} is missing")
    if place := next(_not_finite({**document, "scenario": None}, "$"), None):  # a check's own argument may be .inf
        raise UsageError(f"{path}: is damaged: Expected a finite number - at `{place}`")
    try:
        evidence = msgspec.convert(document, Evidence)
    except (msgspec.DecodeError, ValueError) as error:
        raise UsageError(f"{path}: is damaged: {error}") from None
    # With some of its gaps or contexts left out, a run would look cleaner than it was.
    if "counts" in document and document["counts"] != _counts(evidence, version):
        raise UsageError(f"{path}: is damaged: its lists do not have the lengths that its `counts` give")
    return _migrated(evidence, version)


def _migrated(evidence: Evidence, version: int) -> Evidence:
    """Formats 1 and 2 have no `shows`. In them, looks from outside showed none of it, and any other run all."""
    if version >= 3:
        return evidence
    shows = () if evidence.view == "outside" else SEEN_BY_PROBE
    return dataclasses.replace(evidence, shows=shows, first_format=version)


def _not_finite(value: object, place: str) -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _not_finite(item, f"{place}.{key}")
    elif isinstance(value, list):
        for position, item in enumerate(value):
            yield from _not_finite(item, f"{place}[{position}]")
    elif isinstance(value, float) and not math.isfinite(value):
        yield place


def _dangling_reference(evidence: Evidence) -> str | None:
    processes = {process.id for process in evidence.processes}
    assignments = {assignment.id for assignment in evidence.assignments}
    missing = [
        *({each.process for each in evidence.assignments} | {each.process for each in evidence.contexts}) - processes,
        *{attempt.root for holder in evidence.holders for attempt in holder.attempts} - assignments,
        *{assignment.worker for assignment in evidence.assignments} - assignments,
    ]
    return min(missing, default=None)
