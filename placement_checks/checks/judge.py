"""Runs the checks on the evidence of a run, and weighs their verdicts into one.

`judge` is the way into this package for every command, for the pytest plugin, and for a live run. A check only reports
what it found. The rules that hold for all of them are here: what follows if a check is turned off or waived, if the
evidence cannot show what it needs, if the run broke off or still goes on, and if the scenario declares a known fault.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice

from placement_checks.attribution import Attribution
from placement_checks.attribution.model import Relation
from placement_checks.checks import account, catalogue, custom, details, faults, manual, ongoing, waivers, wording
from placement_checks.checks.advice import advise
from placement_checks.checks.catalogue import Argument, Check
from placement_checks.checks.explain.waiting import waiting
from placement_checks.checks.findings import Findings, Judgement, finding, one
from placement_checks.checks.notes import notes
from placement_checks.checks.result import Advice, CheckResult, JobAdvice, Result, Sign, Verdict, worst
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
    """What running the checks gives beside their results. `_run` fills it, and `judge` reads it afterwards."""

    notes: list[str] = field(default_factory=list)
    """What waivers have to say, and why there is no advice."""
    omitted: list[Iterator[Sign]] = field(default_factory=list)
    """For each built-in check, the failures that its result leaves out. They are described only if they are read."""


@collector_paused()
def judge(evidence: Evidence, *, in_full: bool = True) -> Result:
    """Judges the evidence of a run, and returns its verdict with that of each check.

    Without `in_full`, the result lacks what only a report needs: the placements, the account and the advice. That is
    for those who judge again and again while a job runs.
    """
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
    advice, job_advice = _advice(attribution, asides) if in_full else ((), None)
    result = Result(
        scenario=evidence.scenario,
        gpus=evidence.gpus,
        verdict=verdict,
        message=message,
        checks=tuple(checks),
        faults=faults.of_failed_checks(checks),
        notes=(*asides.notes, *notes(attribution)),
        placements=placements(attribution) if in_full else (),
        advice=advice,
        job_advice=job_advice,
        gpu_time=account.gpu_time(attribution) if in_full else (),
        account=account.summary(attribution) if in_full else None,
        waiting=waiting(attribution),
        exit_status=status,
    )
    if evidence.scenario.reproduces:
        result = _against_known_failures(attribution, result, chain(*asides.omitted))
    attribution.cache.clear()  # some of it refers back to the attribution, and would wait for the garbage collector
    return result


def _advice(attribution: Attribution, asides: _Asides) -> tuple[tuple[Advice, ...], JobAdvice | None]:
    """The advice. No verdict rests on it, so a fault in it must not cost the user the verdict."""
    try:
        return advise(attribution)
    except Exception as error:
        asides.notes.append(f"There is no advice, after a {type(error).__name__} in placement-checks itself.")
        return (), None


def _run(name: str, attribution: Attribution, asides: _Asides) -> CheckResult:
    """Runs the check of this name, whether it is built in or the user's own, or says why it cannot be run."""
    check = catalogue.checks().get(name)
    if check is None and not custom.is_known(name):
        return CheckResult(name, "inconclusive", f"Not judged: {manual.unknown_check(name)}")
    expect = attribution.evidence.scenario.expect
    argument = expect.get(name)
    if argument is False:
        return CheckResult(name, "not_applicable", "Turned off.")
    if check is None:
        if ongoing.is_ongoing(attribution):
            return CheckResult(name, "inconclusive", "Not judged: a check of your own needs the whole run.")
        return custom.run(name, attribution)
    lacks = [_SIGHTS[sight] for sight in check.needs if not attribution.shows(sight)]
    cannot_show = f"This evidence cannot show {' or '.join(lacks)}."
    if lacks and name not in expect:
        return CheckResult(name, "not_applicable", cannot_show)
    if not check.argument.fits(argument):
        return CheckResult(name, "inconclusive", f"Not judged: expected {name}: {check.argument.value}.")
    if check.argument is not Argument.SWITCH:
        judgement = check.function(attribution, argument)
    elif isinstance(argument, Mapping):
        excepted = waivers.names_in(argument)
        if not excepted:
            return CheckResult(name, "inconclusive", f"Not judged: expected {name}: {waivers.FORM}.")
        judgement, waiver_notes = waivers.judged(check, attribution, excepted)
        asides.notes += waiver_notes
    else:
        judgement = check.function(attribution)
    if lacks:  # a failure that was seen still stands
        judgement = replace(judgement, doubts=one(finding(attribution, cannot_show, "cannot_be_shown")))
    judgement = ongoing.with_new_failures_as_doubts(attribution, judgement)
    failures = judgement.failures
    asides.omitted.append(Sign(name, found) for found in islice(failures.every(), len(failures.shown), None))
    return _of_judgement(check, attribution, judgement)


def _of_judgement(check: Check, attribution: Attribution, judgement: Judgement) -> CheckResult:
    """Turns what a built-in check found into its verdict."""
    found = judgement.failures or judgement.doubts
    if not found:
        if judgement.proven:
            return CheckResult(check.name, "pass", judgement.proven)
        if not catalogue.is_required(check.name, attribution.evidence):
            return CheckResult(check.name, "not_applicable", check.no_subject)
        found = one(finding(attribution, check.no_subject, judgement.lacking))
    verdict: Verdict = "fail" if judgement.failures else "inconclusive"
    shown = details.with_details(attribution, found, failed=check if judgement.failures else None)
    return CheckResult(check.name, verdict, Findings(shown, found.total).summary, shown, found.total - len(shown))


def _broken_off(check: CheckResult) -> CheckResult:
    """What is left of a check's result if the run did not finish: only a failure that more time could not mend."""
    stalls = tuple(found for found in check.findings if catalogue.cause(found.cause).is_stall)
    if stalls:  # a hang is what people interrupt
        return CheckResult(check.name, "fail", stalls[0].message, stalls)
    if check.verdict == "fail" and not catalogue.check_traits(check.name).needs_whole_run:
        return check
    return CheckResult(check.name, "error", "Not judged: the run did not finish.")


def _weigh(attribution: Attribution, checks: Sequence[CheckResult]) -> tuple[Verdict, str]:
    """The run's verdict, and the message that goes with it."""
    outcome = attribution.evidence.outcome
    verdict = worst(check.verdict for check in checks)
    deciding = [check for check in checks if check.verdict == verdict]
    names = wording.some((check.name for check in deciding), most=None)
    if verdict == "error":
        return verdict, deciding[0].message
    if verdict == "fail" and ongoing.is_ongoing(attribution):
        return verdict, f"{names} failed. {ongoing.status(attribution)}"
    if verdict == "fail":
        return verdict, f"{names} failed."
    if outcome.kind == "finished" and outcome.message:  # a script failed, or did nothing to judge
        return "inconclusive", outcome.message
    if ongoing.is_ongoing(attribution):
        return "inconclusive", outcome.message or "The job is still running, and no check has failed so far."
    if verdict == "inconclusive":
        return verdict, f"{names} could not be decided."
    passed = [check.name for check in checks if check.verdict == "pass"]
    objection = _objection_to_pass(attribution, passed)
    if objection:
        return "inconclusive", objection
    return "pass", f"{wording.counted(len(passed), 'check')} passed: {names}."


def _objection_to_pass(attribution: Attribution, passed: Sequence[str]) -> str | None:
    """Why a run cannot pass although no check failed or had a doubt, or None if it can."""
    evidence = attribution.evidence
    if evidence.outcome.kind == "timeout":
        return "The timeout cut the run short. Raise `timeout`, or stop the trials sooner."
    if evidence.outcome.kind == "refused":
        return f"Nothing was launched. {evidence.outcome.message}".strip()
    if not attribution.shows("whole_run") and not attribution.related[Relation.ASSIGNED]:
        return "No trial, actor or task was seen using a GPU. Look again once one does."
    if not evidence.holders:
        return "The run had no trial or actor."
    if not any(_speaks_of_gpus(name, evidence) for name in passed):
        return (
            "No GPU assignment or use was judged. Reserve a GPU, or to prove that none is used,"
            " put `no_unreserved_use: true` under `expect`."
        )
    return None


def _speaks_of_gpus(name: str, evidence: Evidence) -> bool:
    """Whether this check's pass says something about GPUs. Nothing says what a check of the user's own looked at."""
    check = catalogue.checks().get(name)
    if check is None or not check.judges_gpus:
        return False
    return catalogue.is_required(name, evidence) or not check.passes_on_absence


def _against_known_failures(attribution: Attribution, result: Result, omitted: Iterable[Sign]) -> Result:
    """Holds the result against the scenario's `reproduces`: the listed checks must fail, and for no other fault.

    `omitted` are the failures that the result does not list, among which a new fault could hide.
    """
    if result.verdict == "error":
        return replace(result, reproduced=False)
    listed = result.scenario.reproduces
    verdicts = {check.name: check.verdict.replace("_", " ") for check in result.checks}
    missing = [f"{name} ({verdicts.get(name, 'not run')})" for name in listed if verdicts.get(name) != "fail"]
    if missing and ongoing.is_ongoing(attribution):
        message = f"Not reproduced so far: {wording.some(missing, most=None)} may yet fail."
        return replace(result, verdict="inconclusive", message=message, exit_status=INCONCLUSIVE)
    if missing:
        message = f"Not reproduced: {wording.some(missing, most=None)} did not fail."
        return replace(result, verdict="fail", message=message, reproduced=False, exit_status=FAIL)
    others = []
    if not attribution.evidence.keeps_older_rules and any(check.name not in listed for check in result.failed):
        undeclared = faults.undeclared(faults.grouped([*faults.signs_of(result.failed), *omitted]), listed)
        others = [name for fault in undeclared for name in fault.checks if name not in listed]
    if others:
        names = wording.some(others, most=None)
        message = f"The declared fault showed, but so did another, which `reproduces` does not cover: {names} failed."
        return replace(result, message=message, reproduced=False, exit_status=FAIL)
    return replace(result, message=f"Reproduced as declared: {result.message}", reproduced=True, exit_status=PASS)
