"""What the command and the pytest plugin are thin fronts over."""

import itertools
import re
from dataclasses import dataclass
from pathlib import Path

from placement_checks.checks.judge import judge
from placement_checks.checks.result import Result
from placement_checks.errors import UsageError
from placement_checks.evidence import files
from placement_checks.run import runner
from placement_checks.run.sites import GpuMode
from placement_checks.scenario import Scenario

_LONGEST_FOLDER_NAME = 80


@dataclass(frozen=True)
class Judged:
    result: Result
    evidence: Path


class RunInterrupted(KeyboardInterrupt):
    """Ctrl-C during a run, which has been cleaned up. `judged` has the evidence so far."""

    def __init__(self, judged: Judged) -> None:
        super().__init__(f"the evidence so far is in {judged.evidence}")
        self.judged = judged


def run_scenario(
    scenario: Scenario, *, out: Path, gpus: GpuMode = "auto", on_progress: runner.OnProgress = lambda _: None
) -> Judged:
    """Run it and judge the evidence, which goes into a new folder under `out`."""
    folder = _new_folder(out, scenario.name)
    try:
        return check_evidence(runner.record(scenario, gpus, folder, on_progress))
    except KeyboardInterrupt:
        if (folder / files.FILE_NAME).exists():
            raise RunInterrupted(check_evidence(folder / files.FILE_NAME)) from None
        raise


def check_evidence(path: Path) -> Judged:
    return Judged(judge(files.load(path)), path)


def _new_folder(parent: Path, name: str) -> Path:
    """Never an earlier run's: the evidence of a rare fault must survive the rerun."""
    stem = re.sub(r"[^\w.=-]+", "_", name)[:_LONGEST_FOLDER_NAME].strip("._") or "scenario"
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
