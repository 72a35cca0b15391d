"""Writes a job's summary in Markdown, for `--summary` and a file such as GitHub's `$GITHUB_STEP_SUMMARY`.

Names and messages come from users, so whatever Markdown would read as markup, a link or a mention is escaped.
"""

import contextlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

from placement_checks.errors import UsageError
from placement_checks.evidence import writing
from placement_checks.standing.suite import Conclusion, SuiteEntry, tally, worst_first

_MARKUP = re.compile(r"[\\`*_\[\]<>&|~#$@]|:(?=\S)|(?<=www)\.")
# GitHub drops a summary of more than 1 MiB.
_MOST_ROWS, _MOST_REPORTS, _LONGEST_CELL = 500, 50, 400
"""The most scenarios in the table, the most reports below it, and the most characters in a cell."""
_MOST_ADVISED, _LONGEST_ADVICE = 100, 2000
"""The most scenarios whose account or advice is shown, and the most characters of each one's."""


def render(entries: Sequence[SuiteEntry], conclusion: Conclusion) -> str:
    """The conclusion, a table of the scenarios, their GPU time and advice, and the reports of what went wrong."""
    entries = worst_first(entries)
    blocks = ["## GPU placement", f"**{_escaped(str(conclusion))}**"]
    if entries:
        rows = ["| Verdict | Scenario | GPUs | Finding | Evidence |", "| --- | --- | --- | --- | --- |"]
        for entry in entries[:_MOST_ROWS]:
            cells = entry.word, entry.name, entry.gpus or "-", entry.finding, entry.evidence or "-"
            rows.append(f"| {' | '.join(map(_escaped, cells))} |")
        blocks += [tally(entries), "\n".join(rows)]
    if len(entries) > _MOST_ROWS:
        blocks.append(f"and {len(entries) - _MOST_ROWS:,} more")
    accounted = [entry for entry in entries if entry.account][:_MOST_ADVISED]
    if accounted:
        items = (f"- {_escaped(entry.name)}: {_escaped(entry.account, _LONGEST_ADVICE)}" for entry in accounted)
        blocks += ["### GPU time", "\n".join(items)]
    advised = [entry for entry in entries if entry.advice][:_MOST_ADVISED]
    if advised:
        items = (f"- {_escaped(entry.name)}: {_escaped(entry.advice, _LONGEST_ADVICE)}" for entry in advised)
        blocks += ["### What to ask for", "\n".join(items)]
    for entry in [entry for entry in entries if entry.status and entry.word != "skipped"][:_MOST_REPORTS]:
        blocks += [f"### {_escaped(entry.name)}", fenced(entry.text)]
    return "\n\n".join(blocks) + "\n\n"


def append(path: Path, text: str = "") -> None:
    """Appends to the summary, which several commands of a job may share. Raises `UsageError`.

    Without text, this only finds out early whether the file can be written.
    """
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, writing.FILE_MODE)
        try:
            _append_whole(descriptor, text.encode())
        finally:
            os.close(descriptor)
    except OSError as error:
        raise UsageError(f"{path}: the summary cannot be written there: {error.strerror}") from None


def _append_whole(descriptor: int, content: bytes) -> None:
    """Appends all of the content or none. The file may be the CI service's, so it cannot be written and renamed."""
    size_before = os.fstat(descriptor).st_size
    try:
        while content:
            content = content[os.write(descriptor, content) :]
    except OSError:
        with contextlib.suppress(OSError):
            os.ftruncate(descriptor, size_before)
        raise


def fenced(text: str, language: str = "text") -> str:
    """The text as a block of code, in a fence that is longer than any run of backticks inside it."""
    fence = max(["``", *re.findall("`+", text)], key=len) + "`"
    return f"{fence}{language}\n{text}\n{fence}"


def _escaped(text: str, longest: int = _LONGEST_CELL) -> str:
    text = text if len(text) <= longest else text[:longest] + " ..."
    return _MARKUP.sub(r"\\\g<0>", text)
