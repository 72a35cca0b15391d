"""A job's summary in Markdown, as CI services show it."""

import contextlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

from placement_checks.errors import UsageError
from placement_checks.evidence import writing
from placement_checks.report.suite import Conclusion, SuiteEntry, tally, worst_first

_MARKUP = re.compile(r"[\\`*_\[\]<>&|~#$@]|:(?=\S)|(?<=www)\.")
# GitHub drops a summary of more than 1 MiB.
_MOST_ROWS, _MOST_REPORTS, _LONGEST_CELL = 500, 50, 400
_MOST_ADVISED, _LONGEST_ADVICE = 100, 2000


def render(entries: Sequence[SuiteEntry], conclusion: Conclusion) -> str:
    entries = worst_first(entries)
    blocks = ["## GPU placement", f"**{_text(str(conclusion))}**"]
    if entries:
        rows = ["| Verdict | Scenario | GPUs | Finding | Evidence |", "| --- | --- | --- | --- | --- |"]
        for entry in entries[:_MOST_ROWS]:
            cells = entry.word, entry.name, entry.gpus or "-", entry.finding, entry.evidence or "-"
            rows.append(f"| {' | '.join(map(_text, cells))} |")
        blocks += [tally(entries), "\n".join(rows)]
    if len(entries) > _MOST_ROWS:
        blocks.append(f"and {len(entries) - _MOST_ROWS:,} more")
    if advised := [entry for entry in entries if entry.advice][:_MOST_ADVISED]:
        items = (f"- {_text(entry.name)}: {_text(entry.advice, _LONGEST_ADVICE)}" for entry in advised)
        blocks += ["### Which fraction to ask for", "\n".join(items)]
    for entry in [entry for entry in entries if entry.status and entry.word != "skipped"][:_MOST_REPORTS]:
        blocks += [f"### {_text(entry.name)}", fenced(entry.text)]
    return "\n\n".join(blocks) + "\n\n"


def append(path: Path, text: str = "") -> None:
    """Several commands of a job may share the file. Without text, this only finds out early that it is writable."""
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
    """The file may be the CI service's, so it cannot be replaced. What a full disk took only in part is taken back."""
    size_before = os.fstat(descriptor).st_size
    try:
        while content:
            content = content[os.write(descriptor, content) :]
    except OSError:
        with contextlib.suppress(OSError):
            os.ftruncate(descriptor, size_before)
        raise


def fenced(text: str, language: str = "text") -> str:
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"


def _text(text: str, longest: int = _LONGEST_CELL) -> str:
    text = text if len(text) <= longest else text[:longest] + " ..."
    return _MARKUP.sub(r"\\\g<0>", text)
