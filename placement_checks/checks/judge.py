"""Runs the checks on a record and weighs their verdicts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from placement_checks import check_registry
from placement_checks.checks import affinity, custom, lifecycle, manual, memory, release, sharing, use, wording
from placement_checks.checks.doubts import Doubts
from placement_checks.checks.findings import Findings, Judgement, finding, one
from placement_checks.checks.notes import notes
from placement_checks.checks.record import Record
from placement_checks.checks.result import CheckResult, Result, Verdict, worst
from placement_checks.checks.rows import placements
from placement_checks.evidence.bulk import collector_paused
from placement_checks.evidence.model import Evidence
from placement_checks.statuses import BAD_USAGE, FAIL, HARNESS_ERROR, INCONCLUSIVE, PASS

_CHECKS: dict[str, Callable[[Record, Doubts, Any], Judgement]] = {
    "request_honoured": lambda record, doubts, _: lifecycle.request_honoured(record),
    "scheduled": lambda record, doubts, _: lifecycle.scheduled(record),
    "completed": lambda record, doubts, _: lifecycle.completed(record),
    "distinct_devices": lambda record, doubts, _: sharing.distinct_devices(record, doubts),
    "within_capacity": lambda record, doubts, _: sharing.within_capacity(record),
    "uses_assigned_device": lambda record, doubts, _: use.uses_assigned_device(record, doubts),
    "reserved_gpus_used": lambda record, doubts, _: use.reserved_gpus_used(record, doubts),
    "no_unreserved_use": lambda record, doubts, _: use.no_unreserved_use(record, doubts),
    "released": lambda record, doubts, _: release.released(record, doubts),
    "concurrent_trials": lambda record, doubts, wanted: lifecycle.concurrent_trials(record, wanted),
    "memory_within_share": lambda record, doubts, _: memory.memory_within_share(record, doubts),
    "max_memory": memory.max_memory,
    "max_context_overhead": memory.max_context_overhead,
    "on_device": affinity.on_device,
    "together": affinity.together,
    "apart": affinity.apart,
}
_NOT_ABOUT_GPUS = ("request_honoured", "scheduled", "completed", "concurrent_trials")
_NEED_A_WHOLE_RUN = ("scheduled", "reserved_gpus_used", "concurrent_trials")
"""Their failures say that something never happened, which a run that broke off cannot show."""
_ERROR_STATUS = {"bad_scenario": BAD_USAGE, "interrupted": HARNESS_ERROR, "broken": HARNESS_ERROR}
_STATUS = {"pass": PASS, "fail": FAIL, "inconclusive": INCONCLUSIVE, "error": HARNESS_ERROR}


@collector_paused()
def judge(evidence: Evidence) -> Result:
    record = Record(evidence)
    doubts = Doubts(record)
    expect, outcome = evidence.scenario.expect, evidence.outcome
    defaults = [name for name, entry in manual.CHECKS.items() if entry.argument is None]
    checks = [_run(name, record, doubts) for name in dict.fromkeys([*defaults, *expect])]
    verdict: Verdict
    if outcome.kind in _ERROR_STATUS:
        checks = [check if expect.get(check.name) is False else _broken_off(check) for check in checks]
        verdict, message = "error", outcome.message or f"The run ended as {outcome.kind.replace('_', ' ')}."
        status = _ERROR_STATUS[outcome.kind]
    else:
        verdict, message = _weigh(evidence, checks)
        status = _STATUS[verdict]
    result = Result(
        scenario=evidence.scenario,
        gpus=evidence.gpus,
        verdict=verdict,
        message=message,
        checks=tuple(checks),
        notes=notes(record),
        placements=placements(record),
        exit_status=status,
    )
    return _against_known_failures(result) if evidence.scenario.reproduces else result


def _run(name: str, record: Record, doubts: Doubts) -> CheckResult:
    expect = record.evidence.scenario.expect
    if name not in _CHECKS and not check_registry.is_known(name):
        return CheckResult(name, "inconclusive", f"Not judged: {manual.unknown_check(name)}")
    argument = expect.get(name)
    if argument is False:
        return CheckResult(name, "not_applicable", "Turned off.")
    if name not in _CHECKS:
        return custom.run(name, record, doubts)
    if not _understood(name, argument):
        return CheckResult(name, "inconclusive", f"Not judged: expected {name}: {manual.CHECKS[name].argument}.")
    judgement = _CHECKS[name](record, doubts, argument)
    if judgement.failures:
        return _with_findings(name, "fail", judgement.failures)
    if judgement.doubts:
        return _with_findings(name, "inconclusive", judgement.doubts)
    if judgement.proven:
        return CheckResult(name, "pass", judgement.proven)
    nothing = manual.CHECKS[name].no_subject
    if name not in expect:
        return CheckResult(name, "not_applicable", nothing)
    cause = "no_overlap" if name == "distinct_devices" and record.workers else "no_subject"
    return _with_findings(name, "inconclusive", one(finding(record, nothing, cause)))


def _understood(name: str, argument: object) -> bool:
    """A saved record may have been edited, or written by another release."""
    if name in ("concurrent_trials", "max_memory", "max_context_overhead"):
        return type(argument) is int and argument >= 0
    if name == "on_device":
        return isinstance(argument, Mapping) and all(isinstance(it, Mapping) for it in argument.values())
    if name in ("together", "apart"):
        return isinstance(argument, list | tuple) and all(isinstance(it, str) for it in argument)
    return True


def _with_findings(name: str, verdict: Verdict, found: Findings) -> CheckResult:
    more = f" (and {found.total - 1:,} more)" if found.total > 1 else ""
    return CheckResult(name, verdict, found.shown[0].message + more, found.shown, found.total - len(found.shown))


def _broken_off(check: CheckResult) -> CheckResult:
    if check.verdict == "fail" and check.name not in _NEED_A_WHOLE_RUN:
        return check
    return CheckResult(check.name, "error", "Not judged: the run did not finish.")


def _weigh(evidence: Evidence, checks: Sequence[CheckResult]) -> tuple[Verdict, str]:
    verdict = worst(check.verdict for check in checks)
    names = wording.some((check.name for check in checks if check.verdict == verdict), most=len(checks))
    if verdict == "error":
        return verdict, next(check.message for check in checks if check.verdict == verdict)
    if verdict == "fail":
        return verdict, f"{names} failed."
    if evidence.outcome.kind == "finished" and evidence.outcome.message:  # a script failed, or did nothing to judge
        return "inconclusive", evidence.outcome.message
    if verdict == "inconclusive":
        return verdict, f"{names} could not be decided."
    if evidence.outcome.kind == "timeout":
        return "inconclusive", "The timeout cut the run short. Raise `timeout`, or stop the trials sooner."
    if evidence.outcome.kind == "refused":
        return "inconclusive", f"Nothing was launched. {evidence.outcome.message}".strip()
    if not evidence.holders:
        return "inconclusive", "The run had no trial or actor."
    passed = [check.name for check in checks if check.verdict == "pass"]
    if not any(_is_gpu_fact(name, evidence) for name in passed):
        return "inconclusive", (
            "No GPU assignment or use was judged. Reserve a GPU, or to prove that none is used,"
            " put `no_unreserved_use: true` under `expect`."
        )
    return "pass", f"{wording.counted(len(passed), 'check')} passed."


def _is_gpu_fact(name: str, evidence: Evidence) -> bool:
    return name in evidence.scenario.expect if name == "no_unreserved_use" else name not in _NOT_ABOUT_GPUS


def _against_known_failures(result: Result) -> Result:
    if result.verdict == "error":
        return replace(result, reproduced=False)
    listed = result.scenario.reproduces
    verdicts = {check.name: check.verdict.replace("_", " ") for check in result.checks}
    missing = [f"{name} ({verdicts.get(name, 'not run')})" for name in listed if verdicts.get(name) != "fail"]
    if missing:
        message = f"Not reproduced: {wording.some(missing, most=len(missing))} did not fail."
        return replace(result, verdict="fail", message=message, reproduced=False, exit_status=FAIL)
    return replace(result, message=f"Reproduced as declared: {result.message}", reproduced=True, exit_status=PASS)
