"""Makes the folder that each run leaves for CI to keep, and writes the run's reports into it, beside the evidence.

`api.run_scenario` uses it, and so does `inspection`.
"""

import contextlib
import itertools
import json
import re
from collections.abc import Iterable
from pathlib import Path

from placement_checks.errors import HarnessError, UsageError
from placement_checks.evidence import files, writing
from placement_checks.report import advice, json_report, terminal
from placement_checks.report.html import location
from placement_checks.report.text import FILE_WIDTH
from placement_checks.standing import Judged

_LONGEST_NAME = 80  # bytes


def new_folder(parent: Path, name: str) -> Path:
    """Makes a folder for a run. It never reuses one, since the evidence of a rare fault must survive the rerun.

    Raises `HarnessError` if the disk is full, and `UsageError` for any other reason why it cannot be written to.
    """
    stem = re.sub(r"[^\w.=-]+", "_", name).encode()[:_LONGEST_NAME].decode(errors="ignore").strip("._") or "scenario"
    try:
        writing.try_folder(parent)
        parent.mkdir(parents=True, exist_ok=True)
        for number in itertools.count(1):
            folder = parent / (stem if number == 1 else f"{stem}.{number}")
            try:
                folder.mkdir(writing.FOLDER_MODE)
                break
            except FileExistsError:
                continue
    except OSError as error:
        kind = HarnessError if error.errno in writing.NO_SPACE else UsageError
        raise kind(f"{parent}: results cannot be written there: {error.strerror}") from None
    return folder


def write_reports(judged: Judged, *, always_with_page: bool = False, asks_advice: bool = False) -> None:
    """Writes report.txt and report.json beside the evidence, and report.html unless the run passed.

    Raises `HarnessError`.
    """
    folder = judged.evidence.parent
    document = {"results": [json_report.as_json(judged.result, judged.evidence)]}
    try:
        # A page that was made during the run is out of date.
        if always_with_page or judged.result.verdict != "pass" or location.existing_page(judged.evidence):
            from placement_checks.report.html import page  # a job that passes needs no template engine

            target = location.page_for(judged.evidence)
            page.write(files.load(judged.evidence), judged.result, target, asks_advice=asks_advice)
        # After the page, which it names.
        text = terminal.render(
            judged.result, width=FILE_WIDTH, placements=True, evidence_path=judged.evidence, asks_advice=asks_advice
        )
        writing.write_text(folder / "report.txt", text + "\n")
        writing.write_text(folder / "report.json", json.dumps(document, indent=2) + "\n")
    except OSError as error:
        raise HarnessError(f"{folder}: the reports cannot be written beside the evidence: {error.strerror}") from None


def add_advice(runs: Iterable[Judged]) -> None:
    """Writes the reports of these runs again where the advice, once it is asked for, adds to them."""
    for judged in runs:
        if advice.sentences(judged.result, is_asked=True):
            with contextlib.suppress(HarnessError):  # the reports without it stay
                write_reports(judged, asks_advice=True)
