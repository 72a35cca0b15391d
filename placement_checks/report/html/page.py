"""The page of one run."""

from pathlib import Path

from placement_checks.checks.record import Record
from placement_checks.checks.result import Result
from placement_checks.evidence.model import Evidence
from placement_checks.report import tally
from placement_checks.report.html import facts, lanes, memory, rendering
from placement_checks.report.html.blame import Blame

_COLOURS = 10
"""As many as style.css has."""


def render(evidence: Evidence, result: Result) -> str:
    record, blame = Record(evidence), Blame(result)
    return rendering.fill(
        "page.html",
        evidence=evidence,
        result=result,
        word=tally.word(result),
        blame=blame,
        chart=lanes.chart(record, blame),
        facts=facts.facts(result, blame),
        gauges=memory.gauges(record),
        colours={holder.name: f"c{number % _COLOURS}" for number, holder in enumerate(evidence.holders)},
    )


def write(evidence: Evidence, result: Result, path: Path) -> None:
    """Raises `OSError`."""
    path.write_text(render(evidence, result), encoding="utf-8")
