"""Looks for a smaller scenario that fails as a case does, for `repro --minimise`.

`shrink` chooses the cuts to try. This module runs each, and decides whether it still shows the same fault. A cut is a
scenario with something taken away.
"""

from collections.abc import Callable

from placement_checks.checks import catalogue
from placement_checks.checks.result import UNDECIDED, CheckResult
from placement_checks.evidence.redaction import Redactor
from placement_checks.report.text import plain, shorten
from placement_checks.repro.case import Case, the_fault
from placement_checks.repro.shrink import shrink
from placement_checks.scenario import Scenario, ScenarioError, from_mapping
from placement_checks.scenario.documents import Document, without
from placement_checks.workloads.cuts import Cut


def minimise(
    case: Case,
    run: Callable[[Scenario], Case],
    *,
    budget: int,
    check: str | None = None,
    say: Callable[[str], None] = lambda _: None,
    on_smaller: Callable[[Case], None] = lambda _: None,
) -> Case:
    """The smallest case found in which `check` fails for the same cause, and no check fails that did not before.

    `on_smaller` gets each such case as it is found.
    """
    target = the_fault(case, check)
    cause = _causes(target)[0]
    allowed = {failure.name for failure in case.result.failed}
    document = without(case.scenario.as_document(), [("reproduces",)])
    redactor = Redactor.of(document)
    smallest, runs = case, 0

    def build(document: Document) -> Scenario:
        return from_mapping(document, folder=case.scenario.folder, name=case.scenario.name, path=case.scenario.path)

    def is_valid(document: Document) -> bool:
        try:
            build(document)
        except ScenarioError:
            return False
        return True

    def still_fails(cut: Cut) -> bool:
        nonlocal smallest, runs
        runs += 1
        say(f"Run {runs} of at most {budget}: {shorten(plain(redactor.text(cut.label)), 90)}")
        tried = run(build(cut.document))
        failed = {failure.name: failure for failure in tried.result.failed if tried.result.verdict != "error"}
        is_same = target.name in failed and cause in _causes(failed[target.name]) and set(failed) <= allowed
        if is_same:
            smallest = tried
            on_smaller(smallest)
        say("  still fails" if is_same else "  does not fail in the same way")
        return is_same

    say(f"Minimising while {target.name} fails for the cause {cause[0]}.")
    bundles = next((holder.bundles for holder in case.evidence.holders if holder.bundles), ())
    shrunk = shrink(document, still_fails, budget=budget, is_valid=is_valid, bundles=bundles)
    ending = "no other cut keeps the fault" if shrunk.is_minimal else "a larger --budget may cut more"
    say(f"Done after {shrunk.runs} of {budget} runs: {ending}.")
    return smallest


def _causes(check: CheckResult) -> list[tuple[str, str]]:
    """The id of each finding's cause, with the words of its error if any error at all could have that cause.

    Without the words, the error of a key that was cut would pass for the original one.
    """
    return [
        (finding.cause, finding.error if catalogue.cause(finding.cause).is_catch_all else "")
        for finding in check.findings
    ] or [(UNDECIDED, "")]
