"""Writes issue.md, under the headings of Ray's bug template. All text from the run stands in code blocks."""

from collections.abc import Iterable, Sequence

from placement_checks.checks.result import CheckResult, Result
from placement_checks.evidence.model import Evidence
from placement_checks.report.markdown import fenced
from placement_checks.report.table import table
from placement_checks.report.text import plain
from placement_checks.repro.portable import offered_cards
from placement_checks.repro.script import SCENARIO_NAME, SIMULATE
from placement_checks.scenario import Expectations
from placement_checks.units import format_size

_WIDTH, _MOST_ROWS, _MOST_FINDINGS = 140, 40, 5
_GPUS = {
    "real": "The GPUs were **real**.",
    "simulated": "The GPUs were **simulated**: Ray and torch were real, and the NVIDIA driver was a stand-in.",
}


def render(evidence: Evidence, result: Result, script: str, files: Sequence[str], caveats: Sequence[str]) -> str:
    failed = result.failed
    cards = [
        f"GPU {card.index}: {card.name}" + (f", {format_size(card.memory)}" if card.memory else "")
        for card in offered_cards(evidence)
    ]
    blocks = ["### What happened + What you expected to happen", _GPUS[evidence.gpus]]
    blocks += ["What happened:", _lines(line for check in failed for line in _happened(check))]
    blocks += ["What was expected:", _lines(map(_expected, failed))]
    if rows := table(result.placements, _WIDTH, most=_MOST_ROWS):
        blocks += ["Where each process was placed:", fenced("\n".join(row[2:] for row in rows))]
    blocks += ["### Versions / Dependencies"]
    blocks += [_lines([*(f"{name} {version}" for name, version in evidence.versions.items()), *cards] or ["unknown"])]
    blocks += [
        "### Reproduction script",
        "`repro.py` prints what it sees. It exits with 1 while the fault is there, with 0 once it is seen to be gone,"
        " and with 3 if it cannot tell. The last two commands need no GPU, but the package `placement-checks`.",
        fenced(f"python repro.py\n{SIMULATE}\nplacement-checks run --gpus simulated {SCENARIO_NAME}", "sh"),
    ]
    if files:
        blocks += ["It needs these files beside it:", _lines(files)]
    if caveats:
        blocks += ["Limits of this reproduction:", _lines(caveats)]
    blocks += [f"<details><summary>repro.py</summary>\n\n{fenced(script.rstrip(), 'python')}\n\n</details>"]
    blocks += ["### Issue Severity", "<!-- Low: it annoys me. Medium: I can work around it. High: it blocks me. -->"]
    return "\n\n".join(blocks) + "\n"


def _happened(check: CheckResult) -> list[str]:
    shown = check.findings[:_MOST_FINDINGS]
    lines = [f"{check.name}: {finding.message}" for finding in shown] or [f"{check.name}: {check.message}"]
    if more := len(check.findings) - len(shown) + check.omitted:
        lines.append(f"and {more:,} more")
    for cause, remedy in dict.fromkeys((finding.cause_text, finding.remedy) for finding in shown):
        lines += [f"Likely cause: {cause}", f"Remedy: {remedy}"]
    return lines


def _expected(check: CheckResult) -> str:
    field = Expectations.model_fields.get(check.name)
    return f"{check.name}: {field.description if field else 'The check passes.'}"


def _lines(lines: Iterable[str]) -> str:
    return fenced("\n".join(map(plain, lines)))
