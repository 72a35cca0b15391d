"""Pairs a failing run with the scenario that gave it. The command `repro` builds its report from such a `Case`.

A case comes from a run that has just been made, or from saved evidence. Evidence holds its scenario, with secrets
masked. Evidence that was gathered from outside holds none, so plain actors stand in for the job.
"""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from placement_checks import statuses
from placement_checks.attribution import Attribution
from placement_checks.checks import catalogue
from placement_checks.checks.judge import judge
from placement_checks.checks.result import CheckResult, Result
from placement_checks.compare import bisection
from placement_checks.errors import HarnessError, UsageError
from placement_checks.evidence import files
from placement_checks.evidence.model import Evidence
from placement_checks.evidence.secrets import MASKED
from placement_checks.gpu.masks import MASK
from placement_checks.scenario import Scenario, ScenarioError, from_mapping
from placement_checks.scenario.documents import variables, without


@dataclass(frozen=True)
class Case:
    """A run's evidence and its result, with a scenario that can run it again."""

    scenario: Scenario
    evidence: Evidence
    result: Result
    left_out: tuple[str, ...] = ()
    """Variables that the run had and the scenario lacks, since the evidence does not hold their values."""
    releases: tuple[str, ...] = ()
    """Sentences on which releases of Ray have the fault, where that is known."""


def of_run(scenario: Scenario, evidence_file: Path, left_out: tuple[str, ...] = ()) -> Case:
    """The case of a run that has just been made from this scenario."""
    evidence = files.load(evidence_file)
    result = judge(evidence)
    return Case(scenario, evidence, result, left_out, _releases(scenario, result, evidence_file))


def from_evidence(path: Path, code: Path | None = None) -> Case:
    """The case in an evidence file. `code` is where the scenario's folder is now. Raises `UsageError`."""
    evidence = files.load(path)
    result = judge(evidence)
    require_failure(result)
    subject = evidence.scenario
    if evidence.view == "outside":
        return Case(from_mapping(_stand_ins(evidence, result), folder=Path.cwd(), name=subject.name), evidence, result)
    if not subject.document:
        raise UsageError(f"{path}: does not hold its scenario; give the scenario file instead")
    document, left_out = without_masked_variables(subject.document)
    beside = path if path.is_dir() else path.parent
    problems = []
    for folder in [code] if code else _likely_folders(Path(subject.path), beside):
        try:
            scenario = from_mapping(_moved(document, code), folder=folder, name=subject.name, path=Path(subject.path))
            return Case(scenario, evidence, result, left_out, _releases(scenario, result, path))
        except ScenarioError as error:
            problems.append(str(error))
    raise UsageError(
        f"{path}: its scenario cannot be rebuilt:\n{problems[0]}\n"
        "If its files have moved, name the scenario's folder with --code; or give the scenario file instead."
    )


def _likely_folders(recorded: Path, beside: Path) -> list[Path]:
    """Where the files of the scenario at the `recorded` path may be, the likelier folder first.

    That path may be relative to a folder that is not known, and a report has its files `beside` its evidence.
    """
    if recorded.is_absolute() or (os.path.exists(recorded) and not os.path.exists(beside / recorded)):
        return [recorded.parent, beside]
    return [beside, recorded.parent]


def _stand_ins(evidence: Evidence, result: Result) -> dict[str, Any]:
    """A scenario whose actors ask for what the workers asked for, on the host and at the time of the first failure."""
    attribution = Attribution(evidence)
    places = [place for check in result.failed for finding in check.findings for place in finding.places]
    blamed_hosts = {
        device.host for device in evidence.devices if places and attribution.label(device.id) == places[0].device
    }
    cards = {device.id for device in evidence.devices if device.host in blamed_hosts and device.offered}
    present = (work for work in attribution.workers if work.start <= places[0].end and places[0].start <= work.end)
    actors: dict[str, Any] = {}
    for worker in (work.assignment for work in present if cards & set(work.assignment.assigned)):
        mask = {} if worker.runtime_env_mask is None else {"runtime_env": {"env_vars": {MASK: worker.runtime_env_mask}}}
        actors[f"worker{len(actors)}"] = {"num_gpus": worker.reserved, **mask}
    return {"gpus": len(cards) or 1, "actors": actors or {"worker0": {"num_gpus": 1}}}


def require_failure(result: Result) -> None:
    """Raise unless some check failed. What failed before a run was cut short is a fault all the same."""
    if result.verdict == "error" and not result.failed:
        kind = HarnessError if result.exit_status == statuses.HARNESS_ERROR else UsageError
        raise kind(f"There is nothing to reproduce: the run ended in an error. {result.message}")
    if not result.failed:
        raise UsageError(f"There is nothing to reproduce: no check failed. {result.message}")


def the_fault(case: Case, name: str | None = None) -> CheckResult:
    """The failed check that a report is about: the one with this name, or else the most telling.

    Those that the scenario declares under `reproduces` come first, and those that often fail in another's wake last.
    """
    known = case.scenario.reproduces
    for check in sorted(
        case.result.failed, key=lambda check: (check.name not in known, catalogue.check_traits(check.name).is_symptom)
    ):
        if name in (None, check.name):
            return check
    raise UsageError(f"--check: {name!r} did not fail, only {', '.join(check.name for check in case.result.failed)}")


def _releases(scenario: Scenario, result: Result, evidence_file: Path) -> tuple[str, ...]:
    """Sentences on the releases with the fault: what `bisect` found, and what the scenario declares if that held."""
    known = []
    answer = bisection.saved_beside(evidence_file)
    if answer and answer.before and answer.after:
        for release, failed in ((answer.before, answer.failed_before), (answer.after, answer.failed_after)):
            known.append(f"On Ray {release}, it {bisection.Tried(release=release, failed=failed)}.")
        known.append("`placement-checks bisect` found no release between these two that it could run.")
    if scenario.reproduces_on_ray and result.reproduced:
        known.append(f"The scenario is known to fail on Ray {scenario.reproduces_on_ray}.")
    return tuple(known)


def without_masked_variables(document: dict[str, Any]) -> tuple[dict[str, Any], tuple[str, ...]]:
    """The document without the variables whose values were masked, and their names.

    A stand-in value would be worse than none, which lets the caller's own through.
    """
    masked = [path for path, value in variables(document) if MASKED in str(value)]
    return without(document, masked), tuple(dict.fromkeys(str(path[-1]) for path in masked))


def _moved(document: dict[str, Any], code: Path | None) -> dict[str, Any]:
    """The document with its script named relative to `code`, if that is given.

    `watch` records its script by an absolute path, which no folder would change.
    """
    script = document.get("script")
    script = {"file": script} if isinstance(script, str) else script
    if code and isinstance(script, dict) and Path(str(script.get("file"))).is_absolute():
        return {**document, "script": {**script, "file": Path(script["file"]).name}}
    return document
