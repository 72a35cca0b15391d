"""The advice on fractions reaches every report."""

import json
from pathlib import Path

from placement_checks.report import markdown, terminal
from placement_checks.report.html import page
from placement_checks.report.json_report import as_json
from placement_checks.report.standing import as_entry
from placement_checks.standing import Judged, Standing
from placement_checks.standing.suite import conclude
from tests.unit.records import Run, two_trials

SHARE = "1/27 GPU would hold each"


def summary(result):
    entries = [as_entry(Standing.of(Judged(result, Path("evidence.json"))))]
    return markdown.render(entries, conclude(entries))


def test_a_pass_has_it_everywhere():
    run = two_trials()
    result = run.judged()
    texts = terminal.render(result, width=300), summary(result), page.render(run.evidence(), result)
    assert [(SHARE in text, "too low" in text) for text in texts] == [(True, True)] * 3
    [advice] = json.loads(json.dumps(as_json(result, None)))["advice"]
    assert (advice["share"], advice["at_once"], advice["margin"], advice["simulated"]) == (0.037, 54, 0.2, True)


def test_many_kinds_fit_a_screen_and_their_common_caveat_is_given_once():
    run = Run(8)
    for number in range(8):
        run.actor(f"model{number}", [number])
    text = terminal.render(run.judged(), width=120)
    assert (text.count(SHARE), text.count("Simulated peaks"), "and 4 more fractions" in text) == (4, 1, True)


def test_a_full_screen_keeps_the_share_and_its_flag():
    run = Run(16)
    for number in range(16):
        run.actor(f"model-{number}", [number], uses=[0])
    text = terminal.render(run.judged(), width=80, placements=True)
    assert len(text.splitlines()) <= 24
    assert "Fraction: 0.037 GPU would fit 432 at once, but simulated peaks are too low." in text


def test_a_name_stays_text():
    run = Run()
    run.actor("<b>*x*", [0])
    assert "<b>*x*" not in page.render(run.evidence(), run.judged()) + summary(run.judged())
