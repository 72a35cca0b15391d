"""Runs a check of the user's own, under the same rule as the others: missing evidence is no pass."""

from placement_checks import check_registry
from placement_checks.check_registry import Answer
from placement_checks.checks.doubts import Doubts
from placement_checks.checks.record import Record
from placement_checks.checks.result import CheckResult, Finding
from placement_checks.evidence.secrets import MASKED


def run(name: str, record: Record, doubts: Doubts) -> CheckResult:
    if MASKED in repr(record.evidence.scenario.expect[name]):
        return CheckResult(name, "inconclusive", "Not judged: its argument held a secret, which the evidence lacks.")
    try:
        answer = check_registry.find(name)(record.evidence, record.evidence.scenario.expect[name])
    except Exception as error:
        return CheckResult(name, "error", f"The check {name} raised {type(error).__name__}: {error}")
    if not isinstance(answer, Answer) or answer.verdict not in ("pass", "fail", "inconclusive"):
        return CheckResult(name, "error", f"The check {name} must return an Answer with a verdict, not {answer!r}.")
    if answer.verdict != "pass":
        found = Finding(
            message=answer.message,
            cause="custom",
            cause_text=f"It is for the check {name} to say.",
            remedy=answer.remedy or "The check names none.",
        )
        return CheckResult(name, answer.verdict, answer.message, (found,))
    if unseen := doubts.during(record.assignments.values()):
        return CheckResult(name, "inconclusive", unseen.shown[0].message, unseen.shown)
    return CheckResult(name, "pass", answer.message)
