"""A real card gets the questions. A failure means that the stubs, and so the simulator, are wrong."""

import subprocess
import sys

import pytest

from tests import stubs
from tests.hardware import recording
from tests.questions import answers

pytestmark = [pytest.mark.hardware, pytest.mark.torch]

SECONDS = 15 if stubs.are_in_use() else 100
"""The stubs have given these answers before, so a rehearsal need not ask for all."""


def release(version):
    return version.split(".")[:2]


def test_the_card_answers_as_the_stubs_did(recording_folder, tmp_path, record_property):
    raw = tmp_path / "answers.json"
    command = [sys.executable, "-m", "tests.questions", raw, f"--seconds={SECONDS}"]
    try:
        subprocess.run(command, cwd=recording.ROOT, check=True)
    finally:
        if raw.exists():  # it is written part by part
            recording_folder.mkdir(parents=True, exist_ok=True)
            answers.write(recording_folder / recording.ANSWERS, recording.Scrubber([]).data(answers.read(raw)))
    on_card, on_stubs = answers.read(raw), answers.read(answers.REAL_TORCH)
    comparisons = [answers.compare(on_card, on_stubs, part) for part in answers.PARTS]
    compared = sum(comparison.compared for comparison in comparisons)
    differences = {question: pair for each in comparisons for question, pair in each.differences.items()}
    record_property("compared", compared)
    record_property("differences", differences)
    assert compared
    if differences and release(on_card["torch"]) != release(on_stubs["torch"]):
        pytest.skip(f"{len(differences)} of {compared} answers differ, but the stubs' are of torch {on_stubs['torch']}")
    assert not differences
