import re
from pathlib import Path

import pytest

import placement_checks

PAGE = (Path(__file__).parents[2] / "docs" / "api.md").read_text()
EXAMPLES = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


@pytest.mark.ray
@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: re.search(r"def test_(\w+)", example)[1])
def test_an_example_of_the_manual_passes(pytester, example):
    pytester.makepyfile(example)
    pytester.runpytest_subprocess("--placement-gpus=simulated", timeout=300).assert_outcomes(passed=1)


def test_the_fixture_fails_a_test_whose_function_is_no_pass(pytester):
    pytester.makepyfile("def test_it(placement): placement(lambda: None)")
    run = pytester.runpytest_subprocess("--placement-gpus=simulated", timeout=300)
    run.assert_outcomes(failed=1)
    run.stdout.fnmatch_lines(["*INCONCLUSIVE test_it (simulated GPUs)*", "*never started Ray*"])


@pytest.mark.parametrize("name", placement_checks.__all__)
def test_a_public_name_exists_and_is_in_the_manual(name):
    assert getattr(placement_checks, name).__name__ == name
    assert f"`{name}" in PAGE
