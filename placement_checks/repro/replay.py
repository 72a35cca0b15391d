"""What a repro.py calls where plain Ray cannot show the fault. Reports that were posted rely on these signatures."""

import os
import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from placement_checks import api, statuses
from placement_checks.checks.result import CheckResult, Result
from placement_checks.evidence import files
from placement_checks.report import terminal
from placement_checks.report.text import plain
from placement_checks.repro.case import SYMPTOMS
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
    unset = [f"{name} is not set" for name in needs if name not in {**os.environ, **scenario.env}]
    if (outcome := files.load(judged.evidence).outcome).kind != "finished" or outcome.message:
        unset.append(outcome.message or "the workload did not run to its end")
    return _conclude(judged, check, [*doubts, *unset], signs)


def judge_again(folder: Path, check: str) -> int:
    """Judges the report's evidence, which can show the fault but never that it is gone."""
    return _conclude(api.check_evidence(folder / files.FILE_NAME), check, ["nothing was run"])


def _conclude(judged: api.Judged, check: str, doubts: Sequence[str], signs: Sequence[str] = ()) -> int:
    width = shutil.get_terminal_size().columns
    print(terminal.render(judged.result, width=width, evidence_path=judged.evidence))
    status, got = status_of(judged.result, check, doubts, signs)
    print(f"expected: {plain(check)} passes\ngot: {plain(got)}")
    return status


def signs_of(check: CheckResult) -> list[list[str]]:
    """Each finding's cause, and the types of the exceptions that it quotes."""
    quoted = (_EXCEPTION.findall(" ".join([it.message, *it.details])) for it in check.findings)
    return [[it.cause, *dict.fromkeys(types)] for it, types in zip(check.findings, quoted, strict=True)]


def status_of(result: Result, check: str, doubts: Sequence[str] = (), signs: Sequence[str] = ()) -> tuple[int, str]:
    """The status of a repro.py, and the reason for it."""
    own = next((each for each in result.checks if each.name == check), None)
    if own is None or result.scenario.expect.get(check) is False:
        return statuses.INCONCLUSIVE, "undecided, because the scenario does not run that check"
    if own.verdict == "fail" and signs and not any(set(signs) <= set(each) for each in signs_of(own)):
        return statuses.INCONCLUSIVE, f"undecided, because it fails in another way: {own.message}"
    if own.verdict == "fail":
        return statuses.FAIL, own.message
    reasons = [*doubts, *(each.message for each in result.failed if each.name in SYMPTOMS)]
    if result.verdict == "error":
        reasons.append(result.message)
    if own.verdict != "pass":
        reasons.append(own.message)
    return (statuses.INCONCLUSIVE, f"undecided: {'; '.join(reasons)}") if reasons else (statuses.PASS, own.message)
