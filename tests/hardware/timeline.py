"""Watches `timeline_job.py` on this machine's cards, and compares its account with what the job itself has noted."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

JOB = Path(__file__).with_name("timeline_job.py")
WATCH = [sys.executable, "-c", "from placement_checks.cli import main; main()", "watch", "--gpus=real", "--json"]


class WatchedTimeline:
    """`result` is as in `--json`. `truth` and `account` give the GPU-seconds of each part, for the whole job."""

    def __init__(self, folder, seconds, *expect):
        noted = folder / "truth.json"
        options = ["--timeout=3m", *(f"--expect={each}" for each in expect)]
        command = [*WATCH, *options, "--", sys.executable, JOB, noted, str(seconds)]
        [self.result] = json.loads(subprocess.run(command, cwd=folder, stdout=subprocess.PIPE).stdout)["results"]
        assert noted.exists(), self.result["message"]
        self.truth = json.loads(noted.read_text())
        self.account = {part: sum(entry[part] for entry in self.result["gpu_time"]) for part in self.truth}

    def assert_account_is_true(self):
        """Each part is within 10% or 1 s."""
        assert self.account == pytest.approx(self.truth, rel=0.1, abs=1)
