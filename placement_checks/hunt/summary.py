"""Reports a hunt at its end: the text, the JSON and the exit status of the command `hunt`."""

from typing import Any

from placement_checks import statuses
from placement_checks.checks.wording import counted
from placement_checks.hunt.faults import Discovery
from placement_checks.hunt.search import Hunt


def exit_status(hunt: Hunt, *, is_complete: bool = True) -> int:
    """The command's exit status.

    A hunt passes only if it found nothing, not even a failure that did not come back, and if more of its scenarios
    passed than gave no verdict.
    """
    if any(fault.is_confirmed for fault in hunt.faults):
        return statuses.FAIL
    if not is_complete:
        return statuses.HARNESS_ERROR
    is_open = hunt.faults or hunt.tally.verdicts["pass"] <= len(hunt.tally.undecided)
    return statuses.INCONCLUSIVE if is_open else statuses.PASS


def text(hunt: Hunt) -> str:
    tally, placements = hunt.tally, hunt.tally.placements
    verdicts = ", ".join(f"{count} {verdict}" for verdict, count in tally.verdicts.most_common())
    lines = [f"Ray {hunt.ray}, seed {hunt.seed}, simulated GPUs: {counted(tally.verdicts.total(), 'scenario')} ran."]
    if verdicts:
        lines.append(
            f"  {verdicts}. Ray placed {counted(placements['actor'], 'actor')} and "
            f"{counted(placements['task'], 'task')}, {_placements_per_minute(hunt):,} a minute."
        )
    lines += [f"  No verdict: {folder}" for folder in tally.undecided]
    for fault in sorted(hunt.faults, key=lambda fault: not fault.is_confirmed):
        lines += ["", *_described(hunt, fault)]
    if not hunt.faults:
        lines.append("No fault was found." if tally.verdicts["pass"] else "No scenario passed; try a larger --budget.")
    return "\n".join(lines)


def as_json(hunt: Hunt, status: int) -> dict[str, Any]:
    return {
        "ray": hunt.ray,
        "seed": hunt.seed,
        "scenarios": dict(hunt.tally.verdicts),
        "placements": dict(hunt.tally.placements),
        "placements_per_minute": _placements_per_minute(hunt),
        "undecided": list(map(str, hunt.tally.undecided)),
        "faults": [
            {
                **fault.kind._asdict(),
                "message": fault.message,
                "confirmed": fault.is_confirmed,
                "minimal": fault.is_minimal,
                "sightings": fault.sightings,
                "scenario": str(fault.scenario_file(hunt.out)) if fault.is_confirmed else None,
                "evidence": str(hunt.out / fault.evidence),
            }
            for fault in hunt.faults
        ],
        "exit_status": status,
    }


def _described(hunt: Hunt, fault: Discovery) -> list[str]:
    word = "FAULT" if fault.is_confirmed else "UNCONFIRMED"
    lines = [f"{word} {fault.kind.check} [{fault.kind.cause}], in {counted(fault.sightings, 'scenario')}"]
    lines.append(f"  {fault.message}")
    if fault.is_confirmed:
        unfinished = "" if fault.is_minimal else " (another hunt into this folder goes on shrinking it)"
        lines += [f"  Remedy: {fault.kind.remedy}", f"  Scenario: {fault.scenario_file(hunt.out)}{unfinished}"]
    elif fault.runs > 1:
        lines.append(f"  It did not come back in {counted(fault.runs - 1, 'replay')}.")
    else:
        lines.append("  It has not been replayed yet; another hunt into this folder does that first.")
    return [*lines, f"  Evidence: {hunt.out / fault.evidence}"]


def _placements_per_minute(hunt: Hunt) -> int:
    return round(hunt.tally.placements.total() * 60 / hunt.tally.seconds) if hunt.tally.seconds else 0
