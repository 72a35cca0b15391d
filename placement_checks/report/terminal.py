"""A result for a terminal, in under a screen."""

from collections.abc import Iterable, Sequence
from itertools import chain, zip_longest
from pathlib import Path
from typing import NamedTuple

from placement_checks.checks import wording
from placement_checks.checks.explain.fractions import sentences
from placement_checks.checks.faults import by_explanation, consequences_of, signs_of
from placement_checks.checks.findings import MOST_ROWS
from placement_checks.checks.result import Advice, CheckResult, Fault, Finding, Result, Row, Sign
from placement_checks.report.html.location import existing_page
from placement_checks.report.table import table
from placement_checks.report.text import plain, printable, shorten, wrap

_SCREEN = 24
_NARROWEST = 30
_MOST_FRACTIONS = 4
_COLOURS = {"PASS": 32, "REPRODUCED": 36, "INCONCLUSIVE": 33, "FAIL": 31, "ERROR": 35}


class _Detail(NamedTuple):
    """The most of each thing that a report shows."""

    rows: int
    checks: int
    lines_a_check: int
    causes: int
    notes: int
    lines: int
    """Of source."""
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
    foot = [f"  Evidence: {printable(str(evidence_path))}"] if evidence_path else []
    if evidence_path and (page := existing_page(evidence_path)):
        foot.append(f"  Page: {printable(str(page))}")
    # A fault's own facts come first, so beside them advice is given in full only where they leave room.
    brief = _fractions(result.advice, 1, width)
    if result.advice and result.verdict != "pass":
        brief = wrap(_briefly(result.advice), width, most=2)
    for detail in _FULLEST_FIRST:
        lines = head + _body(result, width, detail, placements)
        if len(lines) + len(brief) + len(foot) <= room:
            break
    room -= len(lines) + len(foot)
    fitting = (_fractions(result.advice, most, width) for most in range(_MOST_FRACTIONS, 0, -1))
    return "\n".join(lines + next((it for it in fitting if len(it) <= room), brief) + foot)


def _headline(result: Result, width: int, colour: bool) -> list[str]:
    word = "REPRODUCED" if result.reproduced else result.verdict.upper()
    gpus = f"({result.gpus} GPUs)"
    shown = f"\x1b[1;{_COLOURS[word]}m{word}\x1b[0m" if colour else word
    name, room = plain(result.scenario.name), width - len(word) - len(gpus) - 2
    if room < min(len(name), 20):
        return [f"{shown} {gpus}", f"  {shorten(name, width - 2)}"]
    return [f"{shown} {shorten(name, room)} {gpus}"]


def _body(result: Result, width: int, detail: _Detail, placements: bool) -> list[str]:
    failed = result.failed
    undecided = [check for check in result.checks if check.verdict == "inconclusive"]
    found = [finding for check in failed or undecided for finding in check.findings]
    lines = wrap(result.message, width, most=10 if result.verdict == "error" else 4)
    lines += _checks(failed or undecided, width, detail)
    if failed and undecided:
        lines += wrap(f"Inconclusive: {', '.join(check.name for check in undecided)}.", width, most=2)
    lines += _particulars(failed or undecided, width, detail)
    rows = _rows(found) or (result.placements if placements else ())
    if rows:
        capped = any(check.omitted for check in failed or undecided) or any(len(it.rows) == MOST_ROWS for it in found)
        lines += ["", *table(rows, width, most=detail.rows, complete=not capped)]
    if result.faults:
        roots = [sign for fault in result.faults for sign in fault.signs]
        lines += ["", *_causes(roots, result.faults, width, detail, ("Likely cause", "Remedy"))]
    elif found:
        lines += ["", *_causes(signs_of(undecided), (), width, detail, ("Why", "What to do"))]
    for note in result.notes[: detail.notes]:
        lines += wrap(f"Note: {note}", width, most=max(2, 200 // width))
    return lines + _more(len(result.notes) - detail.notes, "notes")


def _fractions(advice: Sequence[Advice], most: int, width: int) -> list[str]:
    lines = [line for text in sentences(advice[:most]) for line in wrap(f"Fraction: {text}", width)]
    return lines + _more(len(advice) - most, "fractions")


def _briefly(advice: Sequence[Advice]) -> str:
    first = advice[0]
    if first.share is None:
        return f"Fraction: No share can be advised for each {first.kind}; --json says why."
    fits = f"each {first.kind}" if first.at_once is None else f"{first.at_once:,} at once"
    flags = ["simulated peaks are too low"] * first.simulated + ["it depends on the config"] * bool(first.depends_on)
    return f"Fraction: {first.share:.4g} GPU would fit {fits}{', but ' * bool(flags)}{' and '.join(flags)}."


def _checks(checks: Sequence[CheckResult], width: int, detail: _Detail) -> list[str]:
    """One entry for all the checks that say the same, as they do after a gap."""
    names: dict[str, list[str]] = {}
    for check in checks:
        names.setdefault(check.message, []).append(check.name)
    lines = []
    for message, same in list(names.items())[: detail.checks]:
        label = same[0] if len(same) == 1 else f"{same[0]} and {len(same) - 1} more"
        lines += wrap(f"{label}: {message}", width, most=detail.lines_a_check * max(1, round(100 / width)))
    return lines + _more(len(names) - detail.checks, "checks")


def _particulars(checks: Sequence[CheckResult], width: int, detail: _Detail) -> list[str]:
    """The findings take turns, so that what each puts first is shown. A line is shown once, for whichever GPU."""
    found = [finding for check in checks for finding in check.findings]
    blamed: dict[object, str] = {}
    for line in filter(None, chain.from_iterable(zip_longest(*(finding.lines for finding in found)))):
        blamed.setdefault((line.path, line.line, line.act), f"Line: {line.message}")
    details = dict.fromkeys(filter(None, chain.from_iterable(zip_longest(*(finding.details for finding in found)))))
    logs = [text for finding in found if finding.cause == "script_failed" for text in finding.details]
    others = [text for text in details if text not in logs]
    scripts = [it.message for check in checks for it in check.findings[1:] if it.cause == "script_failed"]
    shown = [*scripts[: detail.details], *list(blamed.values())[: detail.lines], *others[: detail.details]]
    lines = [line for text in shown for line in wrap(text, width, most=max(4, 400 // width))]
    return lines + [line for text in logs for line in wrap(text, width, has_paths=True)]


def _rows(found: Iterable[Finding]) -> list[Row]:
    """One for each process and device, however many findings are about it."""
    rows: dict[tuple[object, ...], Row] = {}
    for row in (row for finding in found for row in finding.rows):
        key = (row.holder, row.role, row.pid, row.assigned, row.device)
        if key not in rows or row.overhead is not None:
            rows[key] = row
    return list(rows.values())


def _causes(
    found: Sequence[Sign], faults: Sequence[Fault], width: int, detail: _Detail, labels: tuple[str, str]
) -> list[str]:
    """Each cause with its remedy. What followed from a fault needs no remedy of its own, and is only named."""
    causes = by_explanation(found)
    lines, given = [], set()
    for alike in causes[: detail.causes]:
        finding = alike[0].finding
        lines += wrap(f"{labels[0]}: {finding.cause_text}", width)
        effects = consequences_of(alike, faults)
        if effects and detail.details:
            named = wording.some(f"{sign.finding.cause} ({sign.check})" for sign in effects)
            lines += wrap(f"It led to: {named}.", width)
        if finding.remedy not in given:
            lines += wrap(f"{labels[1]}: {finding.remedy}", width)
            given.add(finding.remedy)
    return lines + _more(len(causes) - detail.causes, "causes")


def _more(count: int, things: str) -> list[str]:
    return [f"  and {count:,} more {things if count > 1 else things[:-1]} (--json)"] if count > 0 else []
