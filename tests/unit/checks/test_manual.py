from pathlib import Path

import pytest

from placement_checks.checks import manual
from placement_checks.checks.causes import CAUSES
from placement_checks.errors import UsageError
from placement_checks.scenario.expectations import DEFAULT_CHECKS, REQUESTED_CHECKS

PAGE = Path(__file__).parents[3] / "docs" / "checks.md"


def test_the_docs_page_is_current():
    assert PAGE.read_text() == manual.markdown(), "write placement_checks.checks.manual.markdown() to docs/checks.md"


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
