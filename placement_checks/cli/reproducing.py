"""`placement-checks repro`."""

import itertools
import os
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from placement_checks.cli import common
from placement_checks.cli.common import COUNT, gpus_option
from placement_checks.errors import UsageError
from placement_checks.run import interrupts

if TYPE_CHECKING:
    from placement_checks.repro.case import Case
    from placement_checks.run.sites import GpuMode
    from placement_checks.scenario import Scenario

_BUDGET = 20


@click.command()
@click.argument("source", metavar="FILE_OR_EVIDENCE", type=Path)
@click.option("--out", type=Path, metavar="DIR", help="A new or empty folder. Default: repro-NAME.")
@gpus_option
@click.option("--only", metavar="NAME", help="The scenario or matrix item, where the file has several.")
@click.option(
    "--code",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="DIR",
    help="With evidence: the folder that the scenario or script is in now.",
)
@click.option("--minimise", "--minimize", is_flag=True, help="First shrink the scenario while it fails the same way.")
@click.option("--budget", type=COUNT, metavar="N", help=f"The most runs to shrink. Default: {_BUDGET}.")
@click.option("--check", metavar="CHECK", help="The failed check that shrinking must keep. Default: the first.")
@interrupts.held(until_exit=True)
def repro(
    source: Path,
    out: Path | None,
    gpus: "GpuMode",
    only: str | None,
    code: Path | None,
    minimise: bool,
    budget: int | None,
    check: str | None,
) -> None:
    """Write a bug report that a maintainer can run, from a failing scenario or its evidence."""
    from placement_checks.report.text import plain, printable
    from placement_checks.repro import case as cases
    from placement_checks.repro import folder
    from placement_checks.repro import minimise as minimiser

    is_evidence = os.path.isdir(source) or source.suffix.lower() == ".json"
    if (budget or check) and not minimise:
        raise UsageError("--budget and --check need --minimise")
    if only if is_evidence else code:
        raise UsageError("--only is for a scenario file, and --code is for evidence")
    recorded = cases.from_evidence(source, code) if is_evidence else None
    scenario = recorded.scenario if recorded else _one_scenario(source, only)
    out = out or _unused_folder(scenario)
    folder.require_room(out)

    with tempfile.TemporaryDirectory(prefix="repro-runs-") as scratch:
        run = _runner(Path(scratch), gpus)
        case = recorded or run(scenario)
        cases.require_failure(case.result)
        if minimise:
            case = minimiser.minimise(case, run, budget=budget or _BUDGET, check=check, say=_say)
    caveats = folder.write(case, out)
    failed = ", ".join(each.name for each in case.result.failed)
    click.echo(f"Wrote a report of {plain(failed)} to {printable(str(out))}.")
    for caveat in caveats:
        click.echo(f"  Note: {plain(caveat)}.")
    click.echo("Read it before you post it: secrets are found by their looks, and your files keep their paths.")


def _say(text: str) -> None:
    click.echo(text, err=True)


def _runner(scratch: Path, gpus: "GpuMode") -> Callable[["Scenario"], "Case"]:
    from placement_checks import api
    from placement_checks.repro.case import of_run

    def run(scenario: "Scenario") -> "Case":
        with common.progress(scenario.public_name) as show:
            judged = api.run_scenario(scenario, out=scratch, gpus=gpus, on_progress=lambda stage: show(str(stage)))
        return of_run(scenario, judged.evidence)

    return run


def _one_scenario(path: Path, only: str | None) -> "Scenario":
    from placement_checks.checks.wording import some
    from placement_checks.scenario import load

    scenarios = load(path)
    chosen = [scenario for scenario in scenarios if only in (None, scenario.name, scenario.public_name)]
    if len(chosen) != 1:
        raise UsageError(
            f"{path}: choose with --only among {some((repr(it.public_name) for it in scenarios), most=10)}"
        )
    return chosen[0]


def _unused_folder(scenario: "Scenario") -> Path:
    # Not with its matrix item, which may hold a secret.
    stem = "repro-" + re.sub(r"[^\w.-]+", "_", scenario.name.partition("[")[0])[:50]
    names = (stem if number == 1 else f"{stem}.{number}" for number in itertools.count(1))
    return Path(next(name for name in names if not os.path.lexists(name)))
