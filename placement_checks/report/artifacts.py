"""The folder that each run leaves, for CI to keep."""

import itertools
import json
import re
from pathlib import Path

from placement_checks.errors import HarnessError, UsageError
from placement_checks.evidence import files
from placement_checks.report import json_report, terminal
from placement_checks.report.html import location
from placement_checks.report.standing import Judged

WIDTH = 110
"""Of reports that no terminal is asked about."""

_LONGEST_NAME = 80  # bytes


def new_folder(parent: Path, name: str) -> Path:
    """Never an earlier run's: the evidence of a rare fault must survive the rerun."""
    stem = re.sub(r"[^\w.=-]+", "_", name).encode()[:_LONGEST_NAME].decode(errors="ignore").strip("._") or "scenario"
    try:
        parent.mkdir(parents=True, exist_ok=True)
        for number in itertools.count(1):
            folder = parent / (stem if number == 1 else f"{stem}.{number}")
            try:
                folder.mkdir()
                break
            except FileExistsError:
                continue
    except OSError as error:
        raise UsageError(f"{parent}: results cannot be written there: {error.strerror}") from None
    return folder


def write_reports(judged: Judged) -> None:
    folder = judged.evidence.parent
    document = {"results": [json_report.as_json(judged.result, judged.evidence)]}
    try:
        if judged.result.verdict != "pass" or location.existing_page(judged.evidence):  # one made during the run
            from placement_checks.report.html import page  # a job that passes needs no template engine

            page.write(files.load(judged.evidence), judged.result, location.page_for(judged.evidence))
        # After the page, which it names.
        text = terminal.render(judged.result, width=WIDTH, placements=True, evidence_path=judged.evidence)
        (folder / "report.txt").write_text(text + "\n", encoding="utf-8")
        (folder / "report.json").write_text(json.dumps(document, indent=2) + "\n")
    except OSError as error:
        raise HarnessError(f"{folder}: the reports cannot be written beside the evidence: {error.strerror}") from None
