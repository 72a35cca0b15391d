"""Saves evidence as one JSON file, and loads the files of this release and of every earlier one.

A file says what it is, which version of the format it has, and how long each of its lists is. `save` masks secrets as
it writes. `load` first tries one quick pass, which suits any file as it was saved. Only if that fails does it go step
by step, to open a file that is merely unusual or to say exactly what is wrong.
"""

import dataclasses
import itertools
import json
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from placement_checks.errors import UsageError
from placement_checks.evidence import writing
from placement_checks.evidence.bulk import collector_paused
from placement_checks.evidence.model import SEEN_BY_PROBE, VERSION, Evidence, Sight
from placement_checks.evidence.redaction import Redactor
from placement_checks.units import GIB, MIB

FILE_NAME = "evidence.json"
_FORMAT = "placement-checks evidence"
_LISTS_OF_FORMAT_1 = ("devices", "holders", "processes", "assignments", "contexts", "gaps")
_LISTS = (*_LISTS_OF_FORMAT_1, "groups")
_LISTS_BY_VERSION = {1: _LISTS_OF_FORMAT_1, 2: _LISTS, VERSION: _LISTS}
"""The lists that a file must have, and whose lengths it gives."""
_LONG_LISTS = (*_LISTS, "utilisation", "placed_groups", "queued")
_BATCH = 200
"""How many records of a long list are encoded at once, so that a large file is never in memory as a whole."""
_LARGEST = 4 * GIB
"""The largest file that is read. It is enough for about two million trials."""
_LARGEST_UNRECOGNISED = 16 * MIB
"""Up to this size any file is read to its end, to say exactly what is wrong with it."""
# A tool that sorts the keys, such as `jq -S`, moves `format` behind some of the long lists.
_BEGINNING = re.compile(
    rf'\s*\{{\s*"({"|".join(_LONG_LISTS)})"|\s*\{{.*?"format"\s*:\s*"{_FORMAT}"'.encode(), re.DOTALL
)


@dataclasses.dataclass(frozen=True, slots=True, kw_only=True)
class _File(Evidence):
    """All that a file holds: the evidence's own fields, and three that describe the file."""

    format: str
    version: int
    counts: dict[str, int]
    shows: tuple[Sight, ...] = dataclasses.field()  # no default: a file without it must be examined


class Encoded(NamedTuple):
    """Some records of one list, in batches as `encoded` gives them."""

    length: int
    batches: Iterable[str]


def encoded(records: Sequence[object], redactor: Redactor) -> str:
    """Returns some records of one list as they stand in the file."""
    return _encode(records, redactor)[1:-1]


def save(
    evidence: Evidence,
    path: Path,
    redactor: Redactor | None = None,
    *,
    drafts: Path | None = None,
    earlier: Mapping[str, Encoded] | None = None,
) -> None:
    """Writes the file whole and without secrets. `redactor` knows those that do not look like any.

    `earlier` has records that go before the evidence's own, by the name of their list.
    """
    with writing.whole(path, drafts=drafts) as file:
        file.writelines(f"{line}\n".encode() for line in _lines(evidence, redactor or Redactor(), earlier or {}))


@collector_paused()
def load(path: Path) -> Evidence:
    """Reads an evidence file, or the one in a run's folder. Raises `UsageError`."""
    if os.path.isdir(path):
        path = path / FILE_NAME
    try:
        content = _read(path)
        evidence = _decode_quickly(content) or _decode_carefully(content, path)
    except OSError as error:
        raise UsageError(f"{path}: cannot be read: {error.strerror}") from None
    except MemoryError:
        raise UsageError(f"{path}: cannot be read: it does not fit into the memory that this process has") from None
    dangling = _dangling_reference(evidence)
    if dangling:
        raise UsageError(f"{path}: is damaged: it refers to {dangling}, which it does not describe")
    return evidence


def _read(path: Path) -> bytearray:
    """Reads a file in chunks, up to the limits. A pipe or a device does not give its size, and may have no end."""
    too_large = f"{path}: is larger than the limit of {_LARGEST // GIB} GiB for evidence"
    content, may_be_evidence = bytearray(), True
    with path.open("rb") as file:
        if os.fstat(file.fileno()).st_size > _LARGEST:
            raise UsageError(too_large)
        while chunk := file.read(MIB):
            if b"\0" in chunk or not (content or _BEGINNING.match(chunk)):
                may_be_evidence = False
            content += chunk
            if len(content) > _LARGEST:
                raise UsageError(too_large)
            if len(content) > _LARGEST_UNRECOGNISED and not may_be_evidence:
                raise UsageError(
                    f"{path}: is not an evidence file of placement-checks. It was read up to the limit of"
                    f" {_LARGEST_UNRECOGNISED // MIB} MiB for a file that does not look like one;"
                    f" evidence may have {_LARGEST // GIB} GiB."
                )
    return content


def _counts(evidence: Evidence, version: int = VERSION) -> dict[str, int]:
    return {name: len(getattr(evidence, name)) for name in _LISTS_BY_VERSION[version]}


def _fields(part: Any) -> dict[str, Any]:
    return {name: getattr(part, name) for name in part.__slots__}


def _encode(data: object, redactor: Redactor) -> str:
    return json.dumps(
        data, default=lambda part: redactor.fields(_fields(part)), separators=(",", ":"), check_circular=False
    )


def _lines(evidence: Evidence, redactor: Redactor, earlier: Mapping[str, Encoded]) -> Iterator[str]:
    """Yields the file's lines. The long lists come in batches, so that a large file is never in memory at once."""
    evidence = dataclasses.replace(evidence, scenario=redactor.subject(evidence.scenario))
    heading = {name: value for name, value in _fields(evidence).items() if name not in _LONG_LISTS}
    before = {name: earlier.get(name, Encoded(0, ())) for name in _LONG_LISTS}
    counts = {name: before[name].length + count for name, count in _counts(evidence).items()}
    yield _encode({"format": _FORMAT, "version": VERSION, **heading, "counts": counts}, redactor).removesuffix("}")
    for name in _LONG_LISTS:
        records = getattr(evidence, name)
        yield f',"{name}":['
        own = (encoded(records[first : first + _BATCH], redactor) for first in range(0, len(records), _BATCH))
        for position, batch in enumerate(itertools.chain(before[name].batches, own)):
            yield ("," if position else "") + batch
        yield "]"
    yield "}"


def _decode_quickly(content: bytearray) -> Evidence | None:
    """Decodes a file in one pass. Returns None unless it is strict JSON, and its `counts` vouch for it."""
    import msgspec  # a run's keeper only saves

    try:
        file = msgspec.json.decode(content, type=_File)
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None
    if file.format != _FORMAT or file.version not in _LISTS_BY_VERSION or file.counts != _counts(file, file.version):
        return None
    evidence = Evidence(**{field.name: getattr(file, field.name) for field in dataclasses.fields(Evidence)})
    return _migrated(evidence, file.version)


def _decode_carefully(content: bytearray, path: Path) -> Evidence:
    """Decodes a file step by step, and raises a `UsageError` that says what is wrong with it.

    It also opens files without `counts`, or with names that are not Unicode.
    """
    import msgspec

    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: is cut short, or is not an evidence file: not JSON ({error})") from None
    if not isinstance(document, dict) or document.get("format") != _FORMAT:
        raise UsageError(f"{path}: is not an evidence file of placement-checks")
    version: Any = document.get("version")
    if version not in list(_LISTS_BY_VERSION):  # a list, since a damaged file's value may not be hashable
        raise UsageError(
            f"{path}: has evidence format {version!r}, and this release reads up to {VERSION}; upgrade placement-checks"
        )
    for name in (*_LISTS_BY_VERSION[version], *(["shows"] if version >= 3 else [])):
        if name not in document:
            raise UsageError(f"{path}: is damaged: {name} is missing")
    place = next(_not_finite({**document, "scenario": None}, "$"), None)  # a check's own argument may be .inf
    if place:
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
    """Fills in what a file of an older format lacks.

    Formats 1 and 2 have no `shows`. In them, looks from outside showed none of its kinds of fact, and any other run
    all.
    """
    if version >= 3:
        return evidence
    shows = () if evidence.view == "outside" else SEEN_BY_PROBE
    return dataclasses.replace(evidence, shows=shows, first_format=version)


def _not_finite(value: object, place: str) -> Iterator[str]:
    """Yields the JSON path of each infinity or NaN in a value, which is itself at `place`."""
    if isinstance(value, dict):
        for key, member in value.items():
            yield from _not_finite(member, f"{place}.{key}")
    elif isinstance(value, list):
        for position, member in enumerate(value):
            yield from _not_finite(member, f"{place}[{position}]")
    elif isinstance(value, float) and not math.isfinite(value):
        yield place


def _dangling_reference(evidence: Evidence) -> str | None:
    """Returns an id of a process or an assignment that the evidence uses and does not describe, if there is one."""
    processes = {process.id for process in evidence.processes}
    assignments = {assignment.id for assignment in evidence.assignments}
    missing = [
        *{assignment.process for assignment in evidence.assignments} - processes,
        *{context.process for context in evidence.contexts} - processes,
        *{attempt.root for holder in evidence.holders for attempt in holder.attempts} - assignments,
        *{assignment.worker for assignment in evidence.assignments} - assignments,
    ]
    return min(missing, default=None)
