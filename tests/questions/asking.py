"""Runs `python -m tests.questions` for a test."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.questions import answers

SIZES = [
    pytest.param(["--share=0.1", "--seconds=900"], id="a tenth of the operators"),
    pytest.param(["--all"], id="all operators", marks=pytest.mark.slow),
]


def ask(options, folder, environment=None):
    file = folder / "answers.json"
    command = [sys.executable, "-m", "tests.questions", file, *options]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]
    return answers.read(file)
