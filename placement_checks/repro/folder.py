"""Writes the folder of a bug report."""

import dataclasses
import os
import shutil
import tempfile
from pathlib import Path

from placement_checks.checks.judge import judge
from placement_checks.errors import UsageError
from placement_checks.evidence import files
from placement_checks.evidence.anonymise import Anonymiser
from placement_checks.evidence.redaction import Redactor
from placement_checks.repro import issue, script
from placement_checks.repro.case import Case
from placement_checks.repro.judging import judging
from placement_checks.repro.portable import portable
from placement_checks.repro.user_files import SCRIPT_NAME
from placement_checks.scenario import load, yaml_parser


def require_room(folder: Path) -> None:
    """Raises `UsageError` unless a report can go there without replacing anything."""
    try:
        if os.path.lexists(folder) and (not folder.is_dir() or any(folder.iterdir())):
            raise UsageError(f"{folder}: exists already; name a new or empty folder with --out")
        parent = next(it for it in [folder, *folder.absolute().parents] if os.path.lexists(it))
        tempfile.TemporaryFile(dir=parent).close()
    except OSError as error:
        raise UsageError(f"{folder}: the report cannot be written there: {error.strerror}") from None


def write(case: Case, folder: Path) -> list[str]:
    """Write the report, and give the caveats: in what the report falls short of the run."""
    try:
        with tempfile.TemporaryDirectory() as draft:
            caveats = _fill(case, Path(draft))
            require_room(folder)
            folder.mkdir(parents=True, exist_ok=True)
            for entry in Path(draft).iterdir():
                shutil.move(entry, folder / entry.name)
    except OSError as error:
        raise UsageError(f"{folder}: the report cannot be written there: {error.strerror}") from None
    return caveats


def _fill(case: Case, folder: Path) -> list[str]:
    # An earlier release saved a check's argument as it was.
    redactor = Redactor.of({**case.scenario.as_document(), "saved": case.evidence.scenario.expect})
    anonymiser = Anonymiser(case.evidence, redactor)
    published = portable(case, anonymiser, redactor)
    for name, content in published.files.contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    (folder / script.SCENARIO_NAME).write_text(yaml_parser.dump(published.document), encoding="utf-8")
    [scenario] = load(folder / script.SCENARIO_NAME)

    evidence = anonymiser.evidence(case.evidence)
    subject = dataclasses.replace(evidence.scenario, path=script.SCENARIO_NAME, document=published.document)
    evidence = dataclasses.replace(evidence, scenario=subject)
    files.save(evidence, folder / files.FILE_NAME, redactor)
    result = judge(evidence)

    plan = judging(scenario, evidence, result.failed)
    plan.blind_spots += (f"{name} holds a stand-in for a private value" for name in published.altered)
    if evidence.view == "outside":
        plan.blind_spots.append(
            "the job was seen from outside, so plain actors with its requests stand in for its code"
        )
    # The loader has made local paths absolute, and the script runs in its own folder.
    code = script.render(scenario, evidence, plan, published.left_out).replace(str(scenario.folder), ".")
    (folder / SCRIPT_NAME).write_text(code, encoding="utf-8")

    caveats = [
        *plan.blind_spots,
        *(f"the variable {name} is left out; set it if it matters" for name in published.left_out),
    ]
    if "placement_checks" in published.files.imports:
        caveats.append("the copied files import placement_checks, so repro.py needs that installed")
    report = issue.render(evidence, result, code, sorted(published.files.contents), caveats)
    (folder / "issue.md").write_text(report, encoding="utf-8")
    return caveats
