"""The functions that a report's repro.py calls where plain Ray cannot show the fault. They run on the reader's machine.

Reports that have been posted import `run_again` and `judge_again`, so their signatures must stay as they are. A
repro.py exits with 1 while the fault is there, with 0 once it is gone, and with 3 if it cannot tell.
"""

import os
import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from placement_checks import api, statuses
from placement_checks.checks import catalogue
from placement_checks.checks.result import Finding, Result
from placement_checks.evidence import files
from placement_checks.report import terminal
from placement_checks.report.text import plain
from placement_checks.run.machines.sites import GpuMode

SCENARIO_NAME = "scenario.placement.yaml"
_EXCEPTION = re.compile(r"\b\w+(?:Error|Exception)\b")


def run_again(
    folder: Path,
    check: str,
    *,
    signs: Sequence[str] = (),
    gpus: GpuMode = "auto",
    needs: Sequence[str] = (),
    doubts: Sequence[str] = (),
) -> int:
    """Runs the report's scenario, and gives the exit status for the fault that `check` found.

    A failure that lacks any of the `signs` is another fault. The fault is not called gone while a variable in `needs`
    is unset, or while there are any `doubts`.
    """
    os.chdir(folder)
    # A command such as `python -m package` means this Python.
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)])
    [scenario] = api.load_scenarios(SCENARIO_NAME)
    judged = api.run_scenario(scenario.model_copy(update={"reproduces": (), "reproduces_on_ray": None}), gpus=gpus)
    own_doubts = [f"{name} is not set" for name in needs if name not in {**os.environ, **scenario.env}]
    outcome = files.load(judged.evidence).outcome
    if outcome.kind != "finished" or outcome.message:
        own_doubts.append(outcome.message or "the workload did not run to its end")
    return _conclude(judged, check, [*doubts, *own_doubts], signs)


def judge_again(folder: Path, check: str) -> int:
    """Judges the report's evidence, which can show the fault but never that it is gone."""
    return _conclude(api.check_evidence(folder / files.FILE_NAME), check, ["nothing was run"])


def _conclude(judged: api.Judged, check: str, doubts: Sequence[str], signs: Sequence[str] = ()) -> int:
    """Print the result, and return the exit status."""
    width = shutil.get_terminal_size().columns
    print(terminal.render(judged.result, width=width, evidence_path=judged.evidence))
    status, got = status_of(judged.result, check, doubts, signs)
    print(f"expected: {plain(check)} passes\ngot: {plain(got)}")
    return status


def signs_of(finding: Finding) -> list[str]:
    """What tells a failure from others of its check: its cause, and the types of the exceptions that it quotes."""
    return [finding.cause, *dict.fromkeys(_EXCEPTION.findall(" ".join([finding.message, *finding.details])))]


def status_of(result: Result, check: str, doubts: Sequence[str] = (), signs: Sequence[str] = ()) -> tuple[int, str]:
    """The status of a repro.py, and the reason for it."""
    own = next((judged for judged in result.checks if judged.name == check), None)
    if own is None or result.scenario.expect.get(check) is False:
        return statuses.INCONCLUSIVE, "undecided, because the scenario does not run that check"
    if own.verdict == "fail" and signs and not any(set(signs) <= set(signs_of(finding)) for finding in own.findings):
        return statuses.INCONCLUSIVE, f"undecided, because it fails in another way: {own.message}"
    if own.verdict == "fail":
        return statuses.FAIL, own.message
    reasons = [*doubts, *(other.message for other in result.failed if catalogue.check_traits(other.name).is_symptom)]
    if result.verdict == "error":
        reasons.append(result.message)
    if own.verdict != "pass":
        reasons.append(own.message)
    return (statuses.INCONCLUSIVE, f"undecided: {'; '.join(reasons)}") if reasons else (statuses.PASS, own.message)
