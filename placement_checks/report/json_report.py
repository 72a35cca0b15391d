"""Writes the result of one run as JSON, for report.json and for the `results` that `--json` prints.

Users' scripts rely on these keys.
"""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from placement_checks.checks.explain.waiting import sentences
from placement_checks.checks.result import CheckResult, Fault, Finding, Result, Row, Sign, Waiting
from placement_checks.report import account, advice


def as_json(result: Result, evidence_path: Path | None) -> dict[str, Any]:
    return {
        "scenario": result.scenario.path,
        "name": result.scenario.name,
        "verdict": result.verdict,
        "gpus": result.gpus,
        "message": result.message,
        "reproduced": result.reproduced,
        "exit_status": result.exit_status,
        "evidence": None if evidence_path is None else str(evidence_path),
        "checks": [_check(check) for check in result.checks],
        "faults": [_fault(fault) for fault in result.faults],
        "notes": list(result.notes),
        "advice": [advice.role_as_json(role) for role in result.advice],
        "job_advice": advice.job_as_json(result.job_advice),
        "waiting": [of_wait(wait) for wait in result.waiting],
        "account": account.as_json(result.account),
        "gpu_time": [account.entry_as_json(entry) for entry in result.gpu_time],
        "placements": [_row(row) for row in result.placements],
    }


def of_wait(wait: Waiting) -> dict[str, Any]:
    keys = ("name", "kind", "job", "count", "asks", "waited", "asked_by", "reason")
    return {key: getattr(wait, key) for key in keys} | {
        "held_by": list(wait.held_by),
        "give_way": list(wait.give_way),
        "at_end": wait.is_at_end,
        "message": sentences([wait]),
        "remedy": wait.remedy,
    }


def _check(check: CheckResult) -> dict[str, Any]:
    return {
        "name": check.name,
        "verdict": check.verdict,
        "message": check.message,
        "findings": [_finding(finding) for finding in check.findings],
        "omitted": check.omitted,
    }


def _fault(fault: Fault) -> dict[str, Any]:
    """A fault gives its findings only in brief, since each stands whole under its check."""

    def brief(sign: Sign) -> dict[str, str]:
        return {"check": sign.check, "cause": sign.finding.cause, "message": sign.finding.message}

    return {
        "cause": fault.root.cause,
        "checks": list(fault.checks),
        "findings": [brief(sign) for sign in fault.signs],
        "consequences": [brief(sign) for sign in fault.consequences],
    }


def _finding(finding: Finding) -> dict[str, Any]:
    return {
        "message": finding.message,
        "cause": finding.cause,
        "cause_text": finding.cause_text,
        "remedy": finding.remedy,
        "holders": list(finding.holders),
        "rows": [_row(row) for row in finding.rows],
        "places": [place._asdict() for place in finding.places],
        "lines": [asdict(line) for line in finding.lines],
        "details": list(finding.details),
    }


def _row(row: Row) -> dict[str, Any]:
    return row._asdict() | {"assigned": list(row.assigned)}
