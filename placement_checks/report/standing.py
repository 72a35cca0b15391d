"""Writes out how a scenario stands after all its runs: as text, as JSON, and as its entry in a job's summaries.

Each form is that of the deciding run, with what only the whole can say: why a run gave no evidence, and how often each
check failed. The command and the pytest plugin call this module.
"""

from typing import Any

from placement_checks.report import account, advice, json_report, terminal
from placement_checks.report.text import FILE_WIDTH, plain, printable, wrap
from placement_checks.standing import Standing
from placement_checks.standing.suite import SuiteEntry


def as_text(
    standing: Standing,
    *,
    width: int = FILE_WIDTH,
    colour: bool = False,
    rerun: str | None = None,
    asks_advice: bool = False,
) -> str:
    """The report for a terminal. The shell line `rerun` is shown unless the scenario is green or was skipped."""
    lines, run = [], standing.deciding
    if standing.stopped_by:
        lines += [f"{standing.word.upper()} {plain(standing.name)}", *wrap(str(standing.stopped_by), width)]
    if run:
        lines.append(
            terminal.render(
                run.result,
                width=width,
                colour=colour,
                placements=True,
                evidence_path=run.evidence,
                asks_advice=asks_advice,
            )
        )
    if len(standing.runs) > 1:
        lines += wrap(standing.frequency, width)
    if rerun and standing.status and standing.word != "skipped":
        lines.append(f"  Rerun: {rerun}")  # never wrapped, so that it can be copied
    return "\n".join(lines)


def as_entry(standing: Standing, rerun: str | None = None, *, asks_advice: bool = False) -> SuiteEntry:
    run = standing.deciding
    return SuiteEntry(
        name=plain(standing.name),
        path=printable(standing.path),
        word=standing.word,
        status=standing.status,
        finding=plain(standing.reason),
        gpus=run.result.gpus if run else None,
        evidence=printable(run.evidence.absolute()) if run else None,
        advice=plain(" ".join(advice.sentences(run.result, is_asked=asks_advice))) if run else "",
        account=plain(" ".join(account.sentences(run.result.account))) if run else "",
        text=as_text(standing, rerun=rerun, asks_advice=asks_advice),
    )


def as_json(standing: Standing) -> dict[str, Any]:
    """One element of the `results` that `--json` prints. It has the same keys whether or not anything ran."""
    if standing.deciding:
        report = json_report.as_json(standing.deciding.result, standing.deciding.evidence)
    else:
        report = {"scenario": standing.path, "name": standing.name, "gpus": None, "evidence": None}
        report |= {"checks": [], "faults": [], "notes": [], "advice": [], "waiting": [], "placements": []}
        report |= {"job_advice": None, "account": None, "gpu_time": []}
    if standing.stopped_by:
        report |= {"verdict": standing.word, "message": str(standing.stopped_by), "reproduced": None}
    runs = [
        {"verdict": run.result.verdict, "reproduced": run.result.reproduced, "evidence": str(run.evidence)}
        for run in standing.runs
    ]
    return report | {"exit_status": standing.status, "runs": runs, "failures": dict(standing.failures)}
