"""Writes the page of one run: its findings, a timeline of each device, and tables of processes, memory and checks."""

import math
from pathlib import Path

from placement_checks.attribution import Attribution, memory
from placement_checks.checks.result import Result
from placement_checks.evidence.model import Evidence
from placement_checks.report import advice
from placement_checks.report.html import lanes, location, rendering
from placement_checks.report.html.blame import Blame
from placement_checks.standing import verdict_word

_COLOURS = 10
"""How many colours style.css has for trials."""


def render(evidence: Evidence, result: Result, *, asks_advice: bool = False) -> str:
    attribution, blame = Attribution(evidence), Blame(result)
    return rendering.fill(
        "page.html",
        evidence=evidence,
        result=result,
        advice=advice.sentences(result, is_asked=asks_advice),
        word=verdict_word(result),
        blame=blame,
        chart=lanes.chart(attribution, blame),
        facts=blame.facts,
        usages=fullest_first(attribution),
        label=attribution.label,
        colours={holder.name: f"c{number % _COLOURS}" for number, holder in enumerate(evidence.holders)},
    )


def fullest_first(attribution: Attribution) -> list[memory.Usage]:
    """Each holder's memory on each device: first those over their share, then the unmeasured, then the rest."""

    def fullness(usage: memory.Usage) -> float:
        return usage.peak / usage.allowed if usage.peak and usage.allowed else math.inf

    return sorted(memory.usages(attribution), key=lambda usage: (not usage.is_over, -fullness(usage)))


def write(evidence: Evidence, result: Result, path: Path, *, asks_advice: bool = False) -> None:
    """Writes the page. It replaces an earlier page, but nobody else's file. Raises `OSError`."""
    location.put(path, render(evidence, result, asks_advice=asks_advice))
