"""Runs the checks on evidence, and weighs their verdicts."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from placement_checks.attribution import Attribution
from placement_checks.attribution.model import Relation
from placement_checks.checks import catalogue, custom, faults, manual, ongoing, stalls, waivers, wording
from placement_checks.checks.catalogue import Argument, Check
from placement_checks.checks.explain import details
from placement_checks.checks.explain.fractions import advise
from placement_checks.checks.findings import Findings, Judgement, finding, one
from placement_checks.checks.notes import notes
from placement_checks.checks.result import CheckResult, Result, Sign, Verdict, worst
from placement_checks.checks.rows import placements
from placement_checks.evidence.bulk import collector_paused
from placement_checks.evidence.model import Evidence, Sight
from placement_checks.statuses import BAD_USAGE, FAIL, HARNESS_ERROR, INCONCLUSIVE, PASS

_ERROR_STATUS = {"bad_scenario": BAD_USAGE, "interrupted": HARNESS_ERROR, "broken": HARNESS_ERROR}
_STATUS = {"pass": PASS, "fail": FAIL, "inconclusive": INCONCLUSIVE, "error": HARNESS_ERROR}
_SIGHTS: dict[Sight, str] = {
    "masks": "each process's own mask",
    "endings": "how work ended",
    "requests": "what was asked for",
    "allocations": "what torch allocated",
    "whole_run": "all the work from its start",
}


@dataclass
class _Asides:
    """What running the checks gives beside their results."""

    notes: list[str] = field(default_factory=list)
    """What waivers have to say."""
    failures: dict[str, Findings] = field(default_factory=dict)
    """By check, with those that its result leaves out."""

    def omitted(self, checks: Iterable[CheckResult]) -> Iterator[Sign]:
        for check in checks:
            if check.omitted:
                rest = islice(self.failures[check.name].every(), len(check.findings), None)
                yield from (Sign(check.name, found) for found in rest)


@collector_paused()
def judge(evidence: Evidence) -> Result:
    """The verdict on a run, and that of each of its checks."""
    attribution = Attribution(evidence)
    expect, outcome = evidence.scenario.expect, evidence.outcome
    defaults = [name for name, check in catalogue.checks().items() if check.by_default]
    asides = _Asides()
    checks = [_run(name, attribution, asides) for name in dict.fromkeys([*defaults, *expect])]
    verdict: Verdict
    if outcome.kind in _ERROR_STATUS:
        checks = [check if expect.get(check.name) is False else _broken_off(check) for check in checks]
        verdict, message = "error", outcome.message or f"The run ended as {outcome.kind.replace('_', ' ')}."
        status = _ERROR_STATUS[outcome.kind]
    else:
        verdict, message = _weigh(attribution, checks)
        status = _STATUS[verdict]
    result = Result(
        scenario=evidence.scenario,
        gpus=evidence.gpus,
        verdict=verdict,
        message=message,
        checks=tuple(checks),
        faults=faults.behind(checks),
        notes=(*asides.notes, *notes(attribution)),
        placements=placements(attribution),
        advice=advise(attribution),
        exit_status=status,
    )
    if evidence.scenario.reproduces:
        return _against_known_failures(attribution, result, asides.omitted(result.failed))
    return result


def _run(name: str, attribution: Attribution, asides: _Asides) -> CheckResult:
    expect = attribution.evidence.scenario.expect
    check, argument = catalogue.checks().get(name), expect.get(name)
    if check is None and not custom.is_known(name):
        return CheckResult(name, "inconclusive", f"Not judged: {manual.unknown_check(name)}")
    if argument is False:
        return CheckResult(name, "not_applicable", "Turned off.")
    if check is None and ongoing.is_ongoing(attribution):
        return CheckResult(name, "inconclusive", "Not judged: a check of your own needs the whole run.")
    if check is None:
        return custom.run(name, attribution)
    lacks = [_SIGHTS[sight] for sight in check.needs if not attribution.shows(sight)]
    cannot_show = f"This evidence cannot show {' or '.join(lacks)}."
    if lacks and name not in expect:
        return CheckResult(name, "not_applicable", cannot_show)
    if not check.argument.fits(argument):
        return CheckResult(name, "inconclusive", f"Not judged: expected {name}: {check.argument.value}.")
    if check.argument is not Argument.SWITCH or not isinstance(argument, Mapping):
        judgement = check.function(attribution, *([] if check.argument is Argument.SWITCH else [argument]))
    elif names := waivers.names_in(argument):
        judgement, said = waivers.judged(check, attribution, names)
        asides.notes += said
    else:
        return CheckResult(name, "inconclusive", f"Not judged: expected {name}: {waivers.FORM}.")
    if lacks:  # a failure that was seen still stands
        judgement = replace(judgement, doubts=one(finding(attribution, cannot_show, "cannot_be_shown")))
    judgement = ongoing.held_back(attribution, judgement)
    asides.failures[name] = judgement.failures
    return _of_judgement(check, attribution, judgement)


def _of_judgement(check: Check, attribution: Attribution, judgement: Judgement) -> CheckResult:
    name = check.name
    if judgement.failures:
        return _with_findings(attribution, name, "fail", judgement.failures)
    if judgement.doubts:
        return _with_findings(attribution, name, "inconclusive", judgement.doubts)
    if judgement.proven:
        return CheckResult(name, "pass", judgement.proven)
    if not catalogue.is_required(name, attribution.evidence):
        return CheckResult(name, "not_applicable", check.no_subject)
    return _with_findings(
        attribution, name, "inconclusive", one(finding(attribution, check.no_subject, judgement.lacking))
    )


def _with_findings(attribution: Attribution, name: str, verdict: Verdict, found: Findings) -> CheckResult:
    more = f" (and {found.total - 1:,} more)" if found.total > 1 else ""
    shown = details.told_in_full(attribution, found, are_failures=verdict == "fail")
    return CheckResult(name, verdict, shown[0].message + more, shown, found.total - len(found.shown))


def _broken_off(check: CheckResult) -> CheckResult:
    declared = catalogue.checks().get(check.name)
    if stuck := tuple(it for it in check.findings if it.cause == stalls.CAUSE):  # a hang is what people interrupt
        return CheckResult(check.name, "fail", stuck[0].message, stuck)
    if check.verdict == "fail" and not (declared and declared.needs_whole_run):
        return check
    return CheckResult(check.name, "error", "Not judged: the run did not finish.")


def _weigh(attribution: Attribution, checks: Sequence[CheckResult]) -> tuple[Verdict, str]:
    evidence = attribution.evidence
    verdict = worst(check.verdict for check in checks)
    names = wording.some((check.name for check in checks if check.verdict == verdict), most=len(checks))
    if verdict == "error":
        return verdict, next(check.message for check in checks if check.verdict == verdict)
    if verdict == "fail" and ongoing.is_ongoing(attribution):
        return verdict, f"{names} failed. {evidence.outcome.message or 'The job is still running.'}"
    if verdict == "fail":
        return verdict, f"{names} failed."
    if evidence.outcome.kind == "finished" and evidence.outcome.message:  # a script failed, or did nothing to judge
        return "inconclusive", evidence.outcome.message
    if ongoing.is_ongoing(attribution):
        return "inconclusive", evidence.outcome.message or "The job is still running, and no check has failed so far."
    if verdict == "inconclusive":
        return verdict, f"{names} could not be decided."
    if evidence.outcome.kind == "timeout":
        return "inconclusive", "The timeout cut the run short. Raise `timeout`, or stop the trials sooner."
    if evidence.outcome.kind == "refused":
        return "inconclusive", f"Nothing was launched. {evidence.outcome.message}".strip()
    if not attribution.shows("whole_run") and not attribution.related[Relation.ASSIGNED]:
        return "inconclusive", "No trial, actor or task was seen using a GPU. Look again once one does."
    if not evidence.holders:
        return "inconclusive", "The run had no trial or actor."
    passed = [check.name for check in checks if check.verdict == "pass"]
    if not any(_is_gpu_fact(name, evidence) for name in passed):
        return "inconclusive", (
            "No GPU assignment or use was judged. Reserve a GPU, or to prove that none is used,"
            " put `no_unreserved_use: true` under `expect`."
        )
    return "pass", f"{wording.counted(len(passed), 'check')} passed: {wording.some(passed, most=len(passed))}."


def _is_gpu_fact(name: str, evidence: Evidence) -> bool:
    """Nothing says what a check of the user's own looked at."""
    check = catalogue.checks().get(name)
    if check is None or not check.judges_gpus:
        return False
    return catalogue.is_required(name, evidence) or not check.passes_on_absence


def _against_known_failures(attribution: Attribution, result: Result, omitted: Iterable[Sign]) -> Result:
    """`omitted` are the failures that the result does not list, among which a new fault could hide."""
    if result.verdict == "error":
        return replace(result, reproduced=False)
    listed = result.scenario.reproduces
    verdicts = {check.name: check.verdict.replace("_", " ") for check in result.checks}
    missing = [f"{name} ({verdicts.get(name, 'not run')})" for name in listed if verdicts.get(name) != "fail"]
    if missing and ongoing.is_ongoing(attribution):
        message = f"Not reproduced so far: {wording.some(missing, most=len(missing))} may yet fail."
        return replace(result, verdict="inconclusive", message=message, exit_status=INCONCLUSIVE)
    if missing:
        message = f"Not reproduced: {wording.some(missing, most=len(missing))} did not fail."
        return replace(result, verdict="fail", message=message, reproduced=False, exit_status=FAIL)
    has_others = attribution.evidence.first_format >= 3 and any(check.name not in listed for check in result.failed)
    every_fault = faults.grouped([*faults.signs_of(result.failed), *omitted]) if has_others else ()
    if others := [name for fault in faults.undeclared(every_fault, listed) for name in fault.checks]:
        others = [name for name in others if name not in listed]
        names = wording.some(others, most=len(others))
        message = f"The declared fault showed, but so did another, which `reproduces` does not cover: {names} failed."
        return replace(result, message=message, reproduced=False, exit_status=FAIL)
    return replace(result, message=f"Reproduced as declared: {result.message}", reproduced=True, exit_status=PASS)
