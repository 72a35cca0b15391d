"""Writes issue.md, under the headings of Ray's bug template. All text from the run stands in code blocks."""

import contextlib
import importlib.metadata
import importlib.util
import platform
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from placement_checks.checks import catalogue
from placement_checks.checks.explain.causes import CAUSES
from placement_checks.checks.faults import by_explanation
from placement_checks.checks.result import CheckResult, Result, Sign
from placement_checks.evidence.model import Evidence
from placement_checks.report.markdown import fenced
from placement_checks.report.table import table
from placement_checks.report.text import plain, printable
from placement_checks.repro.portable import offered_cards
from placement_checks.repro.replay import SCENARIO_NAME
from placement_checks.repro.script import ReproScript
from placement_checks.repro.user_files import SCRIPT_NAME
from placement_checks.units import format_size

_WIDTH, _MOST_ROWS, _MOST_FINDINGS = 140, 40, 5
_LONGEST_FILE, _ROOM_FOR_FILES, _LONGEST_TITLE = 100, 30_000, 200
"""In lines, and in characters: GitHub takes 65,536 in an issue and 256 in its title."""
_GPUS = {
    "real": "The GPUs were **real**.",
    "simulated": "The GPUs were **simulated**: Ray and torch were real, and the NVIDIA driver was a stand-in.",
}
_LANGUAGES = {"py": "python", "sh": "sh", "yaml": "yaml"}
_NOT_FOR_TITLES = {"undecided", "bundle_ignored", "fits_but_not_placed"}
"""Their first sentence adds nothing that a maintainer could search for."""
_TITLES = {
    "request_honoured": "The GPUs that a config asks for are not reserved",
    "scheduled": "Work that asks for GPUs never starts",
    "completed": "Work on a GPU ends in an error",
    "distinct_devices": "Two workers end up on a GPU that one of them reserved whole",
    "within_capacity": "The fractions that are assigned to one GPU add up to more than 1",
    "bundles_honoured": "Workers get other GPUs than those of their placement group's bundles",
    "uses_assigned_device": "A worker uses a GPU that it was not assigned",
    "reserved_gpus_used": "A reserved GPU stays idle",
    "no_unreserved_use": "A process uses a GPU without reserving one",
    "released": "A process keeps its GPU after its work has ended",
    "concurrent_trials": "Another number of trials than expected runs at once",
    "memory_within_share": "A worker takes more memory than its fraction of the GPU",
    "max_memory": "A worker takes more GPU memory than expected",
    "max_context_overhead": "Each worker's CUDA context takes more memory than expected",
    "on_device": "A worker is on another GPU than the one that it should have",
    "together": "Actors that should share a GPU do not",
    "apart": "Workers that should be on different GPUs share one",
}


@dataclass(frozen=True, kw_only=True)
class Report:
    """All that has been made fit to publish."""

    evidence: Evidence
    result: Result
    check: CheckResult
    """The fault that the report is about."""
    script: ReproScript
    scenario: str
    files: Mapping[str, str]
    imports: Iterable[str]
    """The top-level modules that the workload imports, other than `files`."""
    releases: Sequence[str]
    """Sentences on which releases of Ray have the fault."""
    caveats: Sequence[str]


def render(report: Report) -> str:
    evidence, check = report.evidence, report.check
    others = [each for each in report.result.failed if each.name != check.name]
    of_same_fault = {name for fault in report.result.faults if check.name in fault.checks for name in fault.checks}
    blocks = [f"# {_title(evidence, check)}", "### What happened + What you expected to happen", _GPUS[evidence.gpus]]
    blocks += ["What happened:", _lines(_happened(check)), "What was expected:", _lines([_expected(check)])]
    if blamed := list(_blamed(check)):
        blocks += ["The line that did it:", _lines(blamed)]
    if rows := table(report.result.placements, _WIDTH, most=_MOST_ROWS):
        legend = "Where each process was placed (the mask is its `CUDA_VISIBLE_DEVICES`):"
        blocks += [legend, fenced("\n".join(row[2:] for row in rows))]
    if related := [each for each in others if each.name in of_same_fault]:
        blocks += ["The same fault also showed as:", _lines(f"{each.name}: {each.message}" for each in related)]
    if unrelated := [each for each in others if each.name not in of_same_fault]:
        blocks += ["The same run also showed:", _lines(f"{each.name}: {each.message}" for each in unrelated)]
    blocks += ["### Versions / Dependencies", _lines(_versions(evidence, report.imports))]
    if report.releases:
        blocks += ["Other releases of Ray:", _lines(report.releases)]
    blocks += ["### Reproduction script", *_reproduction(report)]
    blocks += ["### Issue Severity", "<!-- Low: it annoys me. Medium: I can work around it. High: it blocks me. -->"]
    return "\n\n".join(blocks) + "\n"


def _title(evidence: Evidence, check: CheckResult) -> str:
    """Only of this package's own words, as it stands outside any code block."""
    keys = {ask.key for holder in evidence.holders for ask in holder.asks or ()} - {"resources_per_trial"}
    has_trials = any(holder.kind == "trial" for holder in evidence.holders)
    component = "RLlib" if (has_trials and keys) or evidence.outcome.asks else "Tune" if has_trials else "Core"
    title = f"[{component}] {_TITLES.get(check.name, 'GPU work is not placed as expected')}"
    cause = next((it.cause for it in check.findings if it.cause in CAUSES.keys() - _NOT_FOR_TITLES), None)
    with_cause = f"{title}. {CAUSES[cause].text.split('. ')[0].rstrip('.')}" if cause else title
    return with_cause if len(with_cause) <= _LONGEST_TITLE else title


def _happened(check: CheckResult) -> list[str]:
    shown = check.findings[:_MOST_FINDINGS]
    lines = [line for finding in shown for line in (finding.message, *finding.details)] or [check.message]
    if more := len(check.findings) - len(shown) + check.omitted:
        lines.append(f"and {more:,} more")
    for first, *_ in by_explanation(Sign(check.name, finding) for finding in shown):
        lines += [f"Likely cause: {first.finding.cause_text}", f"Remedy: {first.finding.remedy}"]
    return lines


def _expected(check: CheckResult) -> str:
    declared = catalogue.checks().get(check.name)
    return f"{check.name}: {declared.promise if declared else 'The check passes.'}"


def _blamed(check: CheckResult) -> Iterator[str]:
    lines = {(it.path, it.line): it for finding in check.findings[:_MOST_FINDINGS] for it in finding.lines}
    for line in lines.values():
        yield line.message
        if line.code and line.code not in line.message:
            yield line.code


def _versions(evidence: Evidence, imports: Iterable[str]) -> Iterator[str]:
    recorded = dict(evidence.versions)
    driver = recorded.pop("driver", None)
    yield from (f"{name} {version}" for name, version in recorded.items())
    if evidence.gpus == "simulated":
        yield "No NVIDIA driver was used; the GPUs were simulated by placement-checks."
    elif driver:
        yield f"NVIDIA driver {driver}"
    cards = offered_cards(evidence)
    has_several_hosts = len({card.host for card in cards}) > 1
    for card in cards:
        label = f"{card.host}:{card.index}" if has_several_hosts else card.index
        size = f", {format_size(card.memory)}" if card.memory else ""
        yield f"{'Simulated ' * (evidence.gpus == 'simulated')}GPU {label}: {card.name}{size}"
    yield "On the machine that wrote this report:"
    yield f"OS: {_operating_system()}"
    yield from _libraries(set(imports) - {*sys.stdlib_module_names, *recorded, "placement_checks"})


def _operating_system() -> str:
    kernel = f"{platform.system()} {platform.release()} {platform.machine()}"
    with contextlib.suppress(OSError):  # a container may not name its distribution
        return f"{platform.freedesktop_os_release()['PRETTY_NAME']}, {kernel}"
    return kernel


def _libraries(modules: set[str]) -> Iterator[str]:
    providers = importlib.metadata.packages_distributions() if modules else {}
    for module in sorted(modules):
        names = dict.fromkeys(providers.get(module, ()))
        yield from (f"{name} {importlib.metadata.version(name)}" for name in names)
        if not names:
            yield f"{module}: {'version unknown' if importlib.util.find_spec(module) else 'not installed'}"


def _reproduction(report: Report) -> Iterator[str]:
    script = report.script
    files = dict(report.files)
    if script.why_not_plain is None:
        needs = " and ".join([_ray(report.evidence), *script.libraries])
        gpus = "It needs GPUs like those above." if script.libraries else "It needs no GPU, as it starts no CUDA."
        if files and not script.libraries:
            gpus = ""
        yield f"`python {SCRIPT_NAME}` needs {needs}{', and the files below' * bool(files)}. {gpus}".strip()
        yield fenced(script.code.rstrip(), "python")
    else:
        yield "There is no script of plain Ray for this fault, because:"
        yield _lines([script.why_not_plain])
        yield (
            f"`python {SCRIPT_NAME}`, in the report's folder, judges it with the package placement-checks instead."
            " It exits with 1 while the fault is there, with 0 once it is gone, and with 3 if it cannot tell."
        )
        if report.evidence.view == "inside":
            files[SCENARIO_NAME] = report.scenario
    yield from _inline(files)
    yield "With placement-checks, in the report's folder:"
    yield fenced("\n".join(_commands(report)), "sh")
    if report.caveats:
        yield from ("Limits of this reproduction:", _lines(report.caveats))


def _commands(report: Report) -> Iterator[str]:
    yield "placement-checks check evidence.json    # judges the recorded run again"
    if report.evidence.view == "inside":
        yield f"placement-checks run {SCENARIO_NAME}    # runs it again, and exits with 0 if the fault is reproduced"
    if report.evidence.view == "inside" and report.script.libraries:
        yield f"placement-checks simulate --like {SCENARIO_NAME} -- python {SCRIPT_NAME}    # without GPUs"


def _ray(evidence: Evidence) -> str:
    """The version stands outside a code block, so only a plain one does."""
    version = evidence.versions.get("ray", "")
    return f"Ray {version}" if re.fullmatch(r"[\w.]+", version) else "Ray"


def _inline(files: Mapping[str, str]) -> Iterator[str]:
    room, attached = _ROOM_FOR_FILES, []
    for name, text in files.items():
        lines = [printable(line.expandtabs(4)) for line in text.splitlines()]
        if len(lines) > _LONGEST_FILE or len(text) + len(name) > room:
            attached.append(name)
            continue
        room -= len(text) + len(name) + 30
        yield fenced("\n".join([f"# {plain(name)}", *lines]), _LANGUAGES.get(name.rpartition(".")[2], "text"))
    if attached:
        more = [f"and {len(attached) - _MOST_ROWS:,} more"] * (len(attached) > _MOST_ROWS)
        yield from ("These files are too long to show here, and are attached:", _lines([*attached[:_MOST_ROWS], *more]))


def _lines(lines: Iterable[str]) -> str:
    return fenced("\n".join(map(plain, lines)))
