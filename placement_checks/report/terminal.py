"""Writes the result of one run as text that fits a screen. The command, pytest and report.txt all show this text.

From the top it has the verdict, the checks that failed or could not decide, the blamed lines, a table of the processes
concerned, each cause with its remedy, notes, and advice on fractions. The report is built in less and less detail until
it fits; the JSON and the page have all that is left out.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from placement_checks.checks import catalogue, wording
from placement_checks.checks.explain.fractions import sentences
from placement_checks.checks.faults import by_explanation, consequences_of, signs_of
from placement_checks.checks.result import Advice, CheckResult, Fault, Finding, Result, Row
from placement_checks.report.html.location import existing_page
from placement_checks.report.table import is_cut_short, table
from placement_checks.report.text import in_turn, plain, printable, shorten, wrap
from placement_checks.standing import verdict_word

_SCREEN = 24  # lines
_NARROWEST = 30  # columns
_MOST_FRACTIONS = 4
"""The most items of advice on fractions that a report shows. It shows fewer if it lacks the room."""
_COLOURS = {"PASS": 32, "REPRODUCED": 36, "INCONCLUSIVE": 33, "FAIL": 31, "ERROR": 35}


class _Detail(NamedTuple):
    """The most of each thing that a report shows."""

    rows: int
    checks: int
    lines_a_check: int
    causes: int
    notes: int
    lines: int
    """The most blamed lines of source."""
    details: int


_FULLEST_FIRST = (
    _Detail(rows=16, checks=16, lines_a_check=4, causes=3, notes=4, lines=4, details=4),
    _Detail(rows=8, checks=16, lines_a_check=3, causes=3, notes=3, lines=3, details=3),
    _Detail(rows=4, checks=6, lines_a_check=3, causes=3, notes=2, lines=3, details=3),
    _Detail(rows=4, checks=4, lines_a_check=2, causes=2, notes=1, lines=2, details=2),
    _Detail(rows=3, checks=3, lines_a_check=2, causes=1, notes=1, lines=2, details=2),
    _Detail(rows=2, checks=2, lines_a_check=2, causes=1, notes=1, lines=1, details=1),
    _Detail(rows=2, checks=1, lines_a_check=2, causes=1, notes=1, lines=1, details=0),
)


def render(
    result: Result, *, width: int, colour: bool = False, placements: bool = False, evidence_path: Path | None = None
) -> str:
    """The report, without a final newline. `placements` adds where each trial ran, if no finding has a table."""
    width = max(width, _NARROWEST)
    # A narrow terminal gets more lines, not fewer facts.
    room = max(_SCREEN, _SCREEN * 80 // width)
    head = _headline(result, width, colour)
    # A path is never wrapped, so that it can be copied.
    foot = [f"  Evidence: {printable(evidence_path)}"] if evidence_path else []
    page = evidence_path and existing_page(evidence_path)
    if page:
        foot.append(f"  Page: {printable(page)}")
    # A fault's own facts come first, so beside them advice is given in full only where they leave room.
    brief = _fractions(result.advice, 1, width)
    if result.advice and result.verdict != "pass":
        brief = wrap(_advice_in_brief(result.advice[0]), width, most=2)
    for detail in _FULLEST_FIRST:
        lines = head + _body(result, width, detail, placements)
        if len(lines) + len(brief) + len(foot) <= room:
            break
    room -= len(lines) + len(foot)
    longest_first = (_fractions(result.advice, most, width) for most in range(_MOST_FRACTIONS, 0, -1))
    advice = next((fractions for fractions in longest_first if len(fractions) <= room), brief)
    return "\n".join(lines + advice + foot)


def _headline(result: Result, width: int, colour: bool) -> list[str]:
    word = verdict_word(result).upper()
    gpus = f"({result.gpus} GPUs)"
    shown = f"\x1b[1;{_COLOURS[word]}m{word}\x1b[0m" if colour else word
    name, room = plain(result.scenario.name), width - len(word) - len(gpus) - 2
    if room < min(len(name), 20):
        return [f"{shown} {gpus}", f"  {shorten(name, width - 2)}"]
    return [f"{shown} {shorten(name, room)} {gpus}"]


def _body(result: Result, width: int, detail: _Detail, placements: bool) -> list[str]:
    """All between the headline and the advice. It explains the failed checks or, without any, the undecided ones."""
    undecided = [check for check in result.checks if check.verdict == "inconclusive"]
    checks = result.failed or undecided
    lines = wrap(result.message, width, most=10 if result.verdict == "error" else 4)
    lines += _checks(checks, width, detail)
    if result.failed and undecided:
        lines += wrap(f"Inconclusive: {', '.join(check.name for check in undecided)}.", width, most=2)
    findings = [finding for check in checks for finding in check.findings]
    lines += _particulars(checks, findings, width, detail)
    rows = _rows(findings) or (result.placements if placements else ())
    if rows:
        lines += ["", *table(rows, width, most=detail.rows, complete=not any(map(is_cut_short, checks)))]
    if findings:
        lines += ["", *_causes(result.faults, undecided, width, detail)]
    for note in result.notes[: detail.notes]:
        lines += wrap(f"Note: {note}", width, most=max(2, 200 // width))
    return lines + _more(len(result.notes) - detail.notes, "notes")


def _fractions(advice: Sequence[Advice], most: int, width: int) -> list[str]:
    lines = [line for text in sentences(advice[:most]) for line in wrap(f"Fraction: {text}", width)]
    return lines + _more(len(advice) - most, "fractions")


def _advice_in_brief(advice: Advice) -> str:
    """The advice in one sentence, for a report that has no room for more."""
    if advice.share is None:
        return f"Fraction: No share can be advised for each {advice.kind}; --json says why."
    fits = f"each {advice.kind}" if advice.at_once is None else f"{advice.at_once:,} at once"
    caveats = ["simulated peaks are too low"] if advice.simulated else []
    if advice.depends_on:
        caveats.append("it depends on the config")
    but = f", but {' and '.join(caveats)}" if caveats else ""
    return f"Fraction: {advice.share:.4g} GPU would fit {fits}{but}."


def _checks(checks: Sequence[CheckResult], width: int, detail: _Detail) -> list[str]:
    """Each check's message. Checks that say the same, as all do after a gap in the evidence, share one entry."""
    names: dict[str, list[str]] = {}
    for check in checks:
        names.setdefault(check.message, []).append(check.name)
    lines = []
    for message, same in list(names.items())[: detail.checks]:
        label = same[0] if len(same) == 1 else f"{same[0]} and {len(same) - 1} more"
        lines += wrap(f"{label}: {message}", width, most=detail.lines_a_check * max(1, round(100 / width)))
    return lines + _more(len(names) - detail.checks, "checks")


def _particulars(checks: Sequence[CheckResult], findings: Sequence[Finding], width: int, detail: _Detail) -> list[str]:
    """The blamed lines and further details of the checks' findings. A line of source is shown only once."""
    blamed: dict[object, str] = {}
    for line in in_turn(finding.lines for finding in findings):
        blamed.setdefault((line.path, line.line, line.act), f"Line: {line.message}")
    # A script's exit is shown even where it is not its check's first finding. Its details say where the log is.
    exits = [finding.message for check in checks for finding in filter(_is_script_exit, check.findings[1:])]
    logs = [text for finding in filter(_is_script_exit, findings) for text in finding.details]
    details = [text for text in dict.fromkeys(in_turn(finding.details for finding in findings)) if text not in logs]
    lines = []
    for text in exits[: detail.details] + list(blamed.values())[: detail.lines] + details[: detail.details]:
        lines += wrap(text, width, most=max(4, 400 // width))
    for text in logs:
        lines += wrap(text, width, has_paths=True)
    return lines


def _is_script_exit(finding: Finding) -> bool:
    return catalogue.cause(finding.cause).is_script_exit


def _rows(findings: Iterable[Finding]) -> list[Row]:
    """One row for each process and device, however many findings are about it."""
    rows: dict[tuple[object, ...], Row] = {}
    for finding in findings:
        for row in finding.rows:
            key = (row.holder, row.role, row.pid, row.assigned, row.device)
            if key not in rows or row.overhead is not None:
                rows[key] = row
    return list(rows.values())


def _causes(faults: Sequence[Fault], undecided: Sequence[CheckResult], width: int, detail: _Detail) -> list[str]:
    """Each fault's cause and remedy or, without any fault, why checks could not decide and what to do about it.

    What followed from a fault needs no remedy of its own, and is only named.
    """
    cause_label, remedy_label = ("Likely cause", "Remedy") if faults else ("Why", "What to do")
    causes = by_explanation([sign for fault in faults for sign in fault.signs] or signs_of(undecided))
    lines, remedies_given = [], set()
    for alike in causes[: detail.causes]:
        finding = alike[0].finding
        lines += wrap(f"{cause_label}: {finding.cause_text}", width)
        effects = consequences_of(alike, faults)
        if effects and detail.details:
            named = wording.some(f"{sign.finding.cause} ({sign.check})" for sign in effects)
            lines += wrap(f"It led to: {named}.", width)
        if finding.remedy not in remedies_given:
            lines += wrap(f"{remedy_label}: {finding.remedy}", width)
            remedies_given.add(finding.remedy)
    return lines + _more(len(causes) - detail.causes, "causes")


def _more(count: int, things: str) -> list[str]:
    """The line that counts what was left out, if anything was. `things` is a plural in -s."""
    return [f"  and {count:,} more {things if count > 1 else things[:-1]} (--json)"] if count > 0 else []
