"""Writes the page of one run: its findings, its GPU time, a timeline of each device, its waits, and some tables."""

import math
from pathlib import Path

from placement_checks.attribution import Attribution, memory
from placement_checks.checks.result import Result
from placement_checks.evidence.bulk import collector_paused
from placement_checks.evidence.model import Evidence
from placement_checks.report import account, advice
from placement_checks.report.html import bars, breakdown, lanes, location, rendering
from placement_checks.report.html.blame import Blame, WorkerIdentity
from placement_checks.standing import verdict_word


@collector_paused()
def render(evidence: Evidence, result: Result, *, asks_advice: bool = False) -> str:
    attribution, blame = Attribution(evidence), Blame(result)
    borrowed = [(piece.work, piece.context.device) for piece in bars.borrowed_pieces(attribution) if piece.work]
    return rendering.fill(
        "page.html",
        evidence=evidence,
        result=result,
        advice=advice.sentences(result, is_asked=asks_advice),
        word=verdict_word(result),
        blame=blame,
        chart=lanes.chart(attribution, result, blame),
        most_waits=lanes.MOST_WAITS,
        sentences=account.sentences(result.account),
        breakdown=breakdown,
        facts=blame.facts(
            {(WorkerIdentity.of_work(attribution, work), attribution.label(on)) for work, on in borrowed}
        ),
        borrowers={(work.holder.id, device) for work, device in borrowed if work.holder},
        usages=fullest_first(attribution),
        label=attribution.label,
        colours=lanes.colours_of(evidence),
    )


def fullest_first(attribution: Attribution) -> list[memory.Usage]:
    """Each holder's memory on each device: first those over their share, then the unmeasured, then the rest."""

    def fullness(usage: memory.Usage) -> float:
        return usage.peak / usage.allowed if usage.peak and usage.allowed else math.inf

    return sorted(memory.usages(attribution), key=lambda usage: (not usage.is_over, -fullness(usage)))


def write(evidence: Evidence, result: Result, path: Path, *, asks_advice: bool = False) -> None:
    """Writes the page. It replaces an earlier page, but nobody else's file. Raises `OSError`."""
    location.put(path, render(evidence, result, asks_advice=asks_advice))
