"""Findings about a script that failed, and about finished tasks that left others without memory."""

import dataclasses
import re
from collections.abc import Iterable

from placement_checks.attribution import Attribution
from placement_checks.attribution.model import Work
from placement_checks.checks import wording
from placement_checks.checks.explain import blame, diagnosis, exhaustion
from placement_checks.checks.findings import MOST_FINDINGS, MOST_ROWS, NOTHING, Findings, finding, findings, one
from placement_checks.checks.result import Finding
from placement_checks.evidence.model import Call, Holder
from placement_checks.units import format_size


def of_script(attribution: Attribution, after: str | None = None) -> Findings:
    """`after` is a look for a GPU that the simulator could not answer, which then takes the blame."""
    outcome = attribution.evidence.outcome
    if not outcome.script_status:
        return NOTHING
    quote = f" Its exception was {wording.gist(outcome.error)}." if outcome.error else ""
    quote += f" It failed after {after}." if after else ""
    line = blame.line_of(attribution, Call(at=0, act="crash", site=outcome.site))
    failed = dataclasses.replace(
        finding(attribution, outcome.message + quote, "not_simulated" if after else "script_failed"),
        lines=(line,) if line else (),
        details=(f"The script's output is in {outcome.log}",) if outcome.log else (),
    )
    return one(failed) + (NOTHING if after else _of_its_error(attribution, outcome.error or ""))


def _of_its_error(attribution: Attribution, error: str) -> Findings:
    """An error in an actor's method, as in a Train worker's loop, ends no holder and shows only in the script's."""
    pids = set(map(int, re.findall(r"\bpid=(\d{1,9})", error)))
    work = [it for it in attribution.work if attribution.pid(it.assignment.process) in pids]
    work = list({it.assignment.process: it for it in sorted(work, key=lambda it: it.start)}.values())
    if any(it.holder and it.holder.status == "failed" for it in work):
        return NOTHING  # it has a finding of its own
    attempts = [attempt for it in work if (attempt := attribution.attempt_at(it.assignment, it.start))]
    cause = diagnosis.of_error(attribution, error, attempts, index_is_fixed=False)
    if cause in ("workload_error", "undecided", "out_of_memory"):  # the last is `of_shortages`'s
        return NOTHING
    if cause == "ranks_share_card":
        work = [it for it in attribution.workers if it.assignment.role == "train worker"][-MOST_ROWS:] or work
    who = wording.some((wording.who(attribution, it) for it in work), most=2) or "The script"
    return one(finding(attribution, f"{who} failed: {wording.gist(error)}.", cause, work))


def of_shortages(attribution: Attribution, starved: Iterable[Holder]) -> Findings:
    """`starved` are the holders that failed for lack of memory, and have findings of their own."""

    def describe_idle(shortage: exhaustion.Shortage) -> Finding:
        work, idle = victims[shortage], idle_by_shortage[shortage]
        message = (
            f"{wording.counted(len(idle), 'idle worker')} of finished tasks still held"
            f" {format_size(sum(it.size or 0 for it in idle))} of {wording.devices(attribution, [shortage.device])}"
            f" when {wording.who(attribution, work)} ran out of memory."
        )
        return finding(attribution, message, "idle_worker", pieces=[it.piece for it in idle])

    victims: dict[exhaustion.Shortage, Work] = {}
    for holder in list(starved)[:MOST_FINDINGS]:
        for work in (work for attempt in attribution.attempts_of[holder.id][-1:] for work in attempt.work):
            victims |= {it: work for it in exhaustion.shortages(attribution, work) if it.call}
    unreported = NOTHING
    if (of_the_script := exhaustion.of_script(attribution)) and of_the_script[1] not in victims:
        work, shortage = of_the_script
        victims[shortage] = work
        message = (
            f"{wording.who(attribution, work)} ran out of memory on {wording.devices(attribution, [shortage.device])}."
        )
        found = finding(attribution, message, "out_of_memory", [work])
        line = shortage.call and blame.line_of(attribution, shortage.call)
        unreported = one(dataclasses.replace(found, lines=(line,) if line else ()))
    idle_by_shortage = {it: idle for it in victims if (idle := exhaustion.idle_workers(attribution, it))}
    return findings(list({it.device: it for it in idle_by_shortage}.values()), describe_idle) + unreported
