"""The simulator's answers against those that real torch gave, on samples from which no rule was derived."""

import re
from importlib.metadata import version
from pathlib import Path

import pytest
from packaging.version import Version

from placement_checks.simulator.machine import Card, Machine
from tests.questions import answers
from tests.questions.asking import SIZES, ask

pytestmark = [
    pytest.mark.torch,
    pytest.mark.skipif(Version(version("torch")) < Version("2.13"), reason="an older torch opens other contexts"),
]

MANUAL = Path(__file__).parents[2] / "docs/simulator.md"


def _listed_differences():
    """What is in backticks in the first column of the manual's table."""
    section = MANUAL.read_text().partition("### What still differs")[2].partition("\n#")[0]
    cells = [line.split("|")[1] for line in section.splitlines() if line.startswith("|")]
    return {name for cell in cells for name in re.findall("`(.+?)`", cell)}


def _words(answer):
    """An answer up to where a refusal begins to name arguments, files or indices."""
    return re.split(r" \w+ is on | at \"| with index ", answer)[0]


@pytest.mark.parametrize("options", SIZES)
def test_the_simulator_differs_from_real_torch_only_as_the_manual_says(options, tmp_path, unmasked_environment):
    machine = Machine.create(tmp_path / "machine", [Card.like("T4")] * 2)
    real, simulated = (
        answers.read(answers.REAL_TORCH),
        ask(options, tmp_path, machine.environment(unmasked_environment)),
    )
    found = {part: answers.compare(real, simulated, part) for part in answers.PARTS}

    for part in ("contexts", "operands"):
        assert found[part].compared == len(real[part])
    assert len(found["contexts"].differences) + len(found["operands"].differences) <= 2
    for part in ("database contexts", "database operands"):
        assert found[part].compared > 0.7 * len(simulated[part]) > 100, "the saved answers are of too distant a torch"
        assert found[part].agreement >= 0.99, found[part].differences

    differing = {answers.subject(question) for part in answers.PARTS for question in found[part].differences}
    asked = {answers.subject(question) for part in answers.PARTS for question in simulated[part]}
    listed = _listed_differences()
    assert differing == (listed if "--all" in options else listed & asked)

    for question in real["operands"].keys() - found["operands"].differences.keys():
        assert _words(simulated["operands"][question]) == _words(real["operands"][question]), question
