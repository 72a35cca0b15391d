"""Writes the result of one run as text that fits a screen. The command, pytest and report.txt all show this text.

From the top it has the verdict, then each fault, a table of the processes concerned, long waits, the account of GPU
time, notes, and advice. A fault begins with its root cause, and goes on to the findings, the blamed lines, what
followed from it, and the remedy.

The report is built in less and less detail until it fits; the JSON and the page have all that is left out. Only a root
cause is never left out, even if the report then outgrows the screen.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from placement_checks.checks import catalogue, wording
from placement_checks.checks.explain import waiting
from placement_checks.checks.facts import collect
from placement_checks.checks.faults import by_explanation, consequences_of, signs_of
from placement_checks.checks.result import CheckResult, Finding, Result, Row, Sign
from placement_checks.report import account, advice
from placement_checks.report.books import waiting_lines
from placement_checks.report.html.location import existing_page
from placement_checks.report.table import is_cut_short, table
from placement_checks.report.text import in_turn, plain, printable, shorten, wrap
from placement_checks.standing import verdict_word

_SCREEN = 24  # lines
_NARROWEST = 30  # columns
_COLOURS = {"PASS": 32, "REPRODUCED": 36, "INCONCLUSIVE": 33, "FAIL": 31, "ERROR": 35}


class _Detail(NamedTuple):
    """The most of each thing that a report shows."""

    rows: int
    checks: int
    """The most messages of checks under one cause."""
    lines_a_check: int
    causes: int
    """The most causes that are told in full. The others get a sentence each."""
    notes: int
    lines: int
    """The most blamed lines of source under one cause."""
    details: int
    effects: int
    """The most consequences of one cause whose messages are given. If it has more, they are all only named."""


_FULLEST_FIRST = (
    _Detail(rows=16, checks=16, lines_a_check=4, causes=8, notes=4, lines=4, details=4, effects=4),
    _Detail(rows=8, checks=16, lines_a_check=3, causes=8, notes=3, lines=3, details=3, effects=3),
    _Detail(rows=4, checks=6, lines_a_check=3, causes=8, notes=2, lines=3, details=3, effects=3),
    _Detail(rows=4, checks=4, lines_a_check=2, causes=8, notes=1, lines=3, details=2, effects=0),
    _Detail(rows=3, checks=2, lines_a_check=2, causes=8, notes=1, lines=2, details=1, effects=0),
    _Detail(rows=2, checks=1, lines_a_check=2, causes=8, notes=1, lines=1, details=0, effects=0),
    _Detail(rows=2, checks=1, lines_a_check=2, causes=2, notes=1, lines=1, details=0, effects=0),
    _Detail(rows=2, checks=1, lines_a_check=2, causes=1, notes=1, lines=1, details=0, effects=0),
    _Detail(rows=1, checks=1, lines_a_check=2, causes=1, notes=0, lines=1, details=0, effects=0),
)


def render(
    result: Result,
    *,
    width: int,
    colour: bool = False,
    placements: bool = False,
    evidence_path: Path | None = None,
    asks_advice: bool = False,
) -> str:
    """The report, without a final newline. `placements` adds where each trial ran, if no finding has a table.

    `asks_advice` shows the advice even on simulated GPUs.
    """
    width = max(width, _NARROWEST)
    # A narrow terminal gets more lines, not fewer facts.
    room = max(_SCREEN, _SCREEN * 80 // width)
    head = _headline(result, width, colour)
    # A path is never wrapped, so that it can be copied.
    foot = [f"  Evidence: {printable(evidence_path)}"] if evidence_path else []
    page = evidence_path and existing_page(evidence_path)
    if page:
        foot.append(f"  Page: {printable(page)}")
    said = advice.sentences(result, is_asked=asks_advice)
    advised = wrap(f"Advice: {' '.join(said)}", width) if said else []
    # A fault's own facts come first, so beside them advice that was not asked for is given only where they leave room.
    pointer = wrap("Advice: other requests would do better (--advice).", width) if said else []
    least = advised if asks_advice or result.verdict == "pass" else pointer
    for detail in _FULLEST_FIRST:
        lines = head + _body(result, width, detail, placements)
        if len(lines) + len(least) + len(foot) <= room:
            break
    return "\n".join(lines + (advised if len(lines) + len(advised) + len(foot) <= room else least) + foot)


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
    lines = wrap(result.message, width, most=10 if result.verdict == "error" else 4 if detail.notes else 2)
    if result.failed:
        if undecided:
            lines += wrap(f"Inconclusive: {', '.join(check.name for check in undecided)}.", width, most=2)
        lines += _checks([check for check in checks if not check.findings], width, detail)
        lines += _faults(result, width, detail)
        signs = [sign for fault in result.faults for sign in fault.signs + fault.consequences]
    else:
        signs = signs_of(undecided)
        lines += _checks(undecided, width, detail) + _particulars(signs, width, detail) + _logs(signs, width)
    rows = _rows(sign.finding for sign in signs) or (result.placements if placements else ())
    if rows:
        lines += ["", *table(rows, width, most=detail.rows, complete=not any(map(is_cut_short, checks)))]
    if signs and not result.failed:
        lines += ["", *_doubts(signs, width, detail)]
    lines += _waits(result, signs, width, detail) + _account(result, width, detail)
    for note in result.notes[: detail.notes]:
        lines += wrap(f"Note: {note}", width, most=max(2, 200 // width))
    return lines + _more(len(result.notes) - detail.notes, "notes")


def _waits(result: Result, signs: Iterable[Sign], width: int, detail: _Detail) -> list[str]:
    """The long waits that no finding tells of, as in a run that was interrupted, or that got going in the end."""
    causes = {sign.finding.cause for sign in signs}
    untold = (wait for wait in result.waiting if wait.cause not in causes and (wait.is_for_resources or wait.is_at_end))
    kinds = sorted(waiting.worth_telling(untold), key=lambda alike: not alike[0].is_at_end)
    most = max(detail.notes - 1, 1)
    lines: list[str] = []
    for alike in kinds[:most]:
        if alike[0].is_at_end:
            lines += waiting_lines(alike, width)
        else:
            lines += wrap(f"Earlier: {waiting.sentences(alike)}", width, most=max(3, 360 // width))
    return lines + _more(len(kinds) - most, "waits")


def _account(result: Result, width: int, detail: _Detail) -> list[str]:
    """The account of GPU time. Where a fault needs the room, that is its first sentence, or at last nothing."""
    said = account.sentences(result.account)
    if detail.effects:
        return wrap(f"GPU time: {' '.join(said)}", width) if said else []
    return wrap(f"GPU time: {said[0]}", width, most=1) if said and detail.notes else []


def _checks(checks: Sequence[CheckResult], width: int, detail: _Detail) -> list[str]:
    """Each check's message. Checks that say the same, as all do after a gap in the evidence, share one entry."""
    names: dict[str, list[str]] = {}
    for check in checks:
        names.setdefault(check.message, []).append(check.name)
    lines = []
    for message, same in list(names.items())[: detail.checks]:
        label = same[0] if len(same) == 1 else f"{same[0]} and {len(same) - 1} more"
        lines += _message(f"{label}: {message}", width, detail)
    return lines + _more(len(names) - detail.checks, "checks")


def _message(text: str, width: int, detail: _Detail) -> list[str]:
    return wrap(text, width, most=detail.lines_a_check * max(1, round(100 / width)))


def _faults(result: Result, width: int, detail: _Detail) -> list[str]:
    """Every root cause, each with as much of its story as `detail` allows. Faults with one cause are told together."""
    causes = list(collect((sign.finding.cause_text, sign) for fault in result.faults for sign in fault.signs).values())
    causes.sort(key=lambda roots: _says_little(roots[0].finding))
    lines = []
    for roots in causes[: detail.causes]:
        effects = consequences_of(roots, result.faults)
        lines += ["", *wrap(f"Likely cause: {roots[0].finding.cause_text}", width)]
        lines += _findings(roots, result.failed, width, detail) + _particulars(roots, width, detail)
        lines += _effects(roots[0].finding, effects, width, detail)
        for remedy in list(dict.fromkeys(sign.finding.remedy for sign in roots))[: detail.checks]:
            lines += wrap(f"Remedy: {remedy}", width)
    if causes[detail.causes :]:
        lines += wrap(f"Also: {' '.join(map(_in_brief, causes[detail.causes :]))}", width)
    return lines + _logs(signs_of(result.failed), width)


def _in_brief(roots: Sequence[Sign]) -> str:
    """The first sentence of a cause, with the check that shows it."""
    check, finding = roots[0]
    return f"{finding.cause_text.split('. ')[0].rstrip('.')} ({check})."


def _says_little(finding: Finding) -> bool:
    """Whether its cause is only that something failed, so that any other cause is a better start."""
    cause = catalogue.cause(finding.cause)
    return cause.is_catch_all or cause.is_script_exit


def _findings(roots: Sequence[Sign], failed: Sequence[CheckResult], width: int, detail: _Detail) -> list[str]:
    """The first message of each check that shows one cause, with a count of that check's others."""
    cut_short = {check.name for check in failed if check.omitted}
    by_check = collect((sign.check, sign.finding) for sign in roots)
    texts = []
    for check, found in by_check.items():
        # Only their messages tell different errors apart, and each may be a mistake of its own.
        shown = found[: detail.checks if catalogue.cause(found[0].cause).is_catch_all else 1]
        texts += [f"{check}: {finding.message}" for finding in shown]
        if len(found) > len(shown):
            texts[-1] += f" (and {'at least ' if check in cut_short else ''}{len(found) - len(shown):,} more)"
    return [line for text in texts[: detail.checks] for line in _message(text, width, detail)]


def _particulars(signs: Sequence[Sign], width: int, detail: _Detail) -> list[str]:
    """The blamed lines and further details of some findings. A line of source is shown only once."""
    blamed: dict[object, str] = {}
    for line in in_turn(sign.finding.lines for sign in signs):
        blamed.setdefault((line.path, line.line, line.act), f"Line: {line.message}")
    texts = list(blamed.values())[: detail.lines] + _details(signs)[: detail.details]
    return [line for text in texts for line in wrap(text, width, most=max(4, 400 // width))]


def _details(signs: Iterable[Sign]) -> list[str]:
    """The findings' further sentences, less those of a script's exit, which `_logs` gives."""
    return list(dict.fromkeys(in_turn(sign.finding.details for sign in signs if not _is_script_exit(sign.finding))))


def _effects(root: Finding, effects: Sequence[Sign], width: int, detail: _Detail) -> list[str]:
    """What followed from a cause, in order. It needs no remedy of its own."""
    by_name = collect((f"{sign.finding.cause} ({sign.check})", sign.finding) for sign in effects)
    # After an error, the message of the script's exit would only quote that error again.
    is_told = catalogue.cause(root.cause).family == "error" and all(_is_script_exit(sign.finding) for sign in effects)
    if effects and (is_told or len(by_name) > detail.effects):
        return wrap(f"It led to: {wording.some(by_name, most=None)}.", width)
    lines: list[str] = []
    for name, found in by_name.items():
        more = f" (and {len(found) - 1:,} more)" if found[1:] else ""
        lines += _message(f"{'And to' if lines else 'It led to'}: {name}: {found[0].message}{more}", width, detail)
    for text in _details(effects)[: detail.details - 1]:
        lines += wrap(text, width, most=max(4, 400 // width))
    return lines


def _logs(signs: Iterable[Sign], width: int) -> list[str]:
    """Where the output of a script that failed is."""
    texts = (text for sign in signs if _is_script_exit(sign.finding) for text in sign.finding.details)
    return [line for text in texts for line in wrap(text, width, has_paths=True)]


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


def _doubts(signs: Sequence[Sign], width: int, detail: _Detail) -> list[str]:
    """Why checks could not decide, and what to do about it."""
    reasons = [alike[0].finding for alike in by_explanation(signs)]
    lines, remedies_given = [], set()
    for finding in reasons[: detail.causes]:
        lines += wrap(f"Why: {finding.cause_text}", width)
        if finding.remedy not in remedies_given:
            lines += wrap(f"What to do: {finding.remedy}", width)
            remedies_given.add(finding.remedy)
    return lines + _more(len(reasons) - detail.causes, "reasons")


def _more(count: int, things: str) -> list[str]:
    """The line that counts what was left out, if anything was. `things` is a plural in -s."""
    return [f"  and {count:,} more {things if count > 1 else things[:-1]} (--json)"] if count > 0 else []
