"""One scenario's line in a job's reports."""

from collections.abc import Iterable
from dataclasses import dataclass

_WORST_FIRST = ("error", "fail", "inconclusive", "skipped", "reproduced", "pass")


@dataclass(frozen=True, kw_only=True)
class Entry:
    """Only printable strings and numbers, so that xdist can send it and XML can hold it."""

    name: str
    path: str
    word: str
    """`pass`, `reproduced`, `fail`, `inconclusive`, `error` or `skipped`."""
    status: int
    """The exit status that it gives when nothing is allowed."""
    finding: str
    gpus: str | None = None
    """None if it never ran."""
    evidence: str | None = None
    text: str = ""
    """The whole report."""


def worst_first(entries: Iterable[Entry]) -> list[Entry]:
    return sorted(entries, key=lambda entry: (_WORST_FIRST.index(entry.word), entry.path, entry.name))
