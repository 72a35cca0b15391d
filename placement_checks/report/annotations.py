"""Writes failures as GitHub Actions annotations, which GitHub shows beside the blamed line of a pull request.

An annotation is one line of a step's output, such as `::error file=train.py,line=7,title=...::message`. The command
and the pytest plugin import this module only under GitHub Actions. They make the lines with the `of_...` functions,
and print them with `emit`. The lines are plain strings, so that an xdist worker can send them to its controller.
"""

import glob
import linecache
import os
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from placement_checks import statuses
from placement_checks.checks import faults
from placement_checks.checks.explain.blame import UPLOADED
from placement_checks.checks.result import Fault, Line
from placement_checks.evidence.redaction import Redactor
from placement_checks.report.text import plain
from placement_checks.standing import Standing

if TYPE_CHECKING:
    from placement_checks.report.plan import Preview

# What GitHub's runner decodes, in a message and in a property such as the title.
_MESSAGE_ESCAPES = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_PROPERTY_ESCAPES = _MESSAGE_ESCAPES | str.maketrans({":": "%3A", ",": "%2C"})
_PROBLEM_IN_FILE = re.compile(r"(?P<path>.+?\.ya?ml|.+?)(?::(?P<line>\d+):\d+)?: (?P<cause>.+)")
"""The form that `ScenarioError` promises for each of its lines, and that editors read too."""


def of_standing(standing: Standing) -> list[str]:
    """An error for each fault that the scenario does not declare, and one annotation for any other reason to be red.

    That one is only a warning if the scenario was inconclusive or skipped, since a job may allow those.
    """
    if standing.status == statuses.PASS:
        return []
    run = standing.deciding
    new_faults = faults.undeclared(run.result.faults, run.result.scenario.reproduces) if run else []
    annotations = [_of_fault(fault, standing) for fault in new_faults]
    if not annotations or standing.status != statuses.FAIL:
        title = f"{standing.name}: {standing.word}"
        level: Literal["error", "warning"] = "warning" if standing.status == statuses.INCONCLUSIVE else "error"
        annotations.append(_annotation(level, title, [standing.reason], _in_workspace(standing.path)))
    return annotations


def of_previews(previews: Iterable["Preview"]) -> list[str]:
    """An error on the file of each scenario that a run would refuse to launch."""
    annotations = []
    for preview in previews:
        if preview.will_be_refused:
            scenario = preview.scenario
            reasons = map(Redactor.of(scenario.as_document()).text, preview.refusals)
            title = f"{scenario.public_name}: cannot be launched"
            annotations.append(_annotation("error", title, reasons, _in_workspace(scenario.path)))
    return annotations


def of_error(text: str) -> list[str]:
    """An error on each place in the workspace that the text of an exception names, and one for the rest of the text."""
    annotations, rest = [], []
    for sentence in text.splitlines():
        problem = _PROBLEM_IN_FILE.fullmatch(sentence)
        file = _in_workspace(problem["path"]) if problem else None
        if problem and file:
            annotations.append(_annotation("error", "placement-checks", [problem["cause"]], file, problem["line"]))
        else:
            rest.append(sentence)
    if rest:
        annotations.append(_annotation("error", "placement-checks", rest))
    return annotations


def emit(annotations: Sequence[str]) -> None:
    """Prints on standard error, which the runner reads too, so that standard output stays JSON, or a script's own."""
    if annotations:
        # An annotation must begin a line, and a progress bar may have left one unfinished.
        print("", *annotations, sep="\n", file=sys.stderr, flush=True)


def _of_fault(fault: Fault, standing: Standing) -> str:
    root = fault.root
    title = f"{standing.name}: {', '.join(fault.checks)} failed"
    lines = [line for sign in fault.signs for line in sign.finding.lines]
    blamed = [line.message for line in lines[:1]]
    message = [root.message, *blamed, f"Likely cause: {root.cause_text}", f"Remedy: {root.remedy}"]
    for line in lines:
        file = _source_file(line)
        if file:
            return _annotation("error", title, message, file, line.line)
    return _annotation("error", title, message, _in_workspace(standing.path))


def _source_file(line: Line) -> str | None:
    """The repository's file that has this line. A library's is none, even in an environment inside the workspace."""
    if line.in_library:
        return None
    if not UPLOADED.match(line.path):
        return _in_workspace(line.path)
    # The worker ran Ray's copy of a `runtime_env`. The original is the one file of that name which has this line.
    namesakes = _workspace().rglob(glob.escape(UPLOADED.sub("", line.path)))
    originals = [file for file in namesakes if linecache.getline(str(file), line.line).strip() == line.code]
    return _in_workspace(originals[0]) if line.code and len(originals) == 1 else None


def _workspace() -> Path:
    return Path(os.environ.get("GITHUB_WORKSPACE", "")).resolve()


def _in_workspace(path: str | Path) -> str | None:
    """The path from the root of the checkout, or None unless it is a file in there."""
    if not os.path.isfile(path):
        return None
    file, workspace = Path(path).resolve(), _workspace()
    return str(file.relative_to(workspace)) if file.is_relative_to(workspace) else None


def _annotation(
    level: Literal["error", "warning"],
    title: str,
    message: Iterable[str],
    file: str | None = None,
    line: int | str | None = None,
) -> str:
    """The workflow command, with the shell's secrets masked. Each item of `message` becomes one line of it."""
    masked = Redactor.of({}).text
    properties = {"file": file, "line": line, "title": plain(masked(title))}
    written = (f"{name}={str(value).translate(_PROPERTY_ESCAPES)}" for name, value in properties.items() if value)
    text = "\n".join(plain(masked(sentence)) for sentence in message)
    return f"::{level} {','.join(written)}::{text.translate(_MESSAGE_ESCAPES)}"
