import re
import subprocess
import sys
from pathlib import Path

import pytest

from placement_checks.checks import manual
from placement_checks.checks.explain.causes import CAUSES
from placement_checks.errors import UsageError
from placement_checks.scenario.sections.expectations import DEFAULT_CHECKS, REQUESTED_CHECKS

PAGE = Path(__file__).parents[3] / "docs" / "checks.md"


def test_the_docs_page_is_current():
    assert PAGE.read_text() == manual.markdown(), "run python -m placement_checks.checks.manual > docs/checks.md"


def test_the_manual_and_the_scenario_format_know_the_same_checks():
    assert manual.names() == DEFAULT_CHECKS + REQUESTED_CHECKS


def test_every_cause_is_documented():
    page = manual.markdown()
    assert [cause for cause in CAUSES if f"| `{cause}` |" not in page] == []


@pytest.mark.parametrize("name", manual.names())
def test_an_explanation_has_meaning_and_remedy_and_fits_a_terminal(name):
    text = manual.explain(name)
    assert text.startswith(f"{name} fails when")
    assert "Remedy:" in text
    assert max(map(len, text.splitlines())) <= 80


@pytest.mark.parametrize(("name", "advice"), [("distinct-device", "mean 'distinct_devices'"), ("zzz", "checks are")])
def test_an_unknown_name_gets_advice(name, advice):
    with pytest.raises(UsageError, match=advice):
        manual.explain(name)


def test_one_new_file_makes_a_check_known_everywhere(tmp_path):
    """The example of docs/contributing.md."""
    example = re.search(r"```python\n(.*?)```", (PAGE.parent / "contributing.md").read_text(), re.DOTALL)[1]
    (tmp_path / "counting.py").write_text(example)
    program = f"""
from placement_checks.checks import built_in
built_in.__path__.append({str(tmp_path)!r})
from placement_checks import build_scenario
from placement_checks.checks import manual
from placement_checks.scenario import json_schema
from tests.unit.records import two_trials
written = {{"gpus": 1, "tune": {{"run": "hold_gpu"}}, "expect": {{"max_gpu_processes": "1"}}}}
print(two_trials(**build_scenario(written).expect.as_dict()).causes())
pages = str(json_schema()), manual.markdown(), manual.explain("max_gpu_processes")
print(["max_gpu_processes" in page for page in pages])
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=PAGE.parents[1], capture_output=True, text=True)
    assert done.stdout.splitlines() == ["{'too_many_processes'}", "[True, True, True]"], done.stderr


def test_explain_has_the_words_of_a_link_without_its_target():
    assert "That time has all five parts, over" in manual.explain("min_busy")
