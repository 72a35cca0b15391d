"""The `repro` subcommand, which turns a failing scenario, or its evidence, into a folder for a bug report.

The package `repro` does the work. This module gets it a failing run, and sees to it that an interruption still leaves
the report of the smallest scenario that has failed so far.
"""

import itertools
import os
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from placement_checks.cli import common
from placement_checks.cli.common import COUNT, gpus_option, ray_option
from placement_checks.errors import HarnessError, UsageError
from placement_checks.run.signals import interrupts, other_signals

if TYPE_CHECKING:
    from placement_checks.repro.case import Case
    from placement_checks.repro.smallest import Smallest
    from placement_checks.run.machines.sites import GpuMode
    from placement_checks.scenario import Scenario

_DEFAULT_BUDGET = 20
"""The most runs that `--minimise` makes, unless `--budget` is given."""


@click.command()
@click.argument("source", metavar="FILE_OR_EVIDENCE", type=common.PATH)
@click.option("--out", type=common.PATH, metavar="DIR", help="A new or empty folder. Default: repro-NAME.")
@gpus_option
@ray_option
@common.only_option
@click.option(
    "--code",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="DIR",
    help="With evidence: the folder that the scenario or script is in now.",
)
@click.option("--minimise", "--minimize", is_flag=True, help="First shrink the scenario while it fails the same way.")
@click.option("--budget", type=COUNT, metavar="N", help=f"The most runs to shrink. Default: {_DEFAULT_BUDGET}.")
@click.option("--check", metavar="CHECK", help="The failed check to report, which shrinking keeps. Default: the first.")
@interrupts.held(until_exit=True)
@other_signals.as_termination()
def repro(
    source: Path,
    out: Path | None,
    gpus: "GpuMode",
    ray: str | None,
    only: str | None,
    code: Path | None,
    minimise: bool,
    budget: int | None,
    check: str | None,
) -> None:
    """Write a bug report that a maintainer can run, from a failing scenario or its evidence."""
    from placement_checks import api
    from placement_checks.repro import case as cases
    from placement_checks.repro import folder
    from placement_checks.repro import minimise as minimiser
    from placement_checks.repro.smallest import Smallest

    is_evidence = os.path.isdir(source) or source.suffix.lower() == ".json"
    if not minimise:
        if budget:
            raise UsageError("--budget needs --minimise")
        if ray and is_evidence:
            raise UsageError("--ray needs a scenario file or --minimise, as evidence is not run again")
    misplaced_option = only if is_evidence else code
    if misplaced_option:
        raise UsageError("--only is for a scenario file, and --code is for evidence")
    if out:
        folder.require_room(out)
    recorded = cases.from_evidence(source, code) if is_evidence else None
    scenario = recorded.scenario if recorded else common.one_scenario(source, only)
    out = out or _unused_folder(scenario)
    folder.require_room(out)
    common.install_ray(ray)

    with tempfile.TemporaryDirectory(prefix="repro-runs-") as scratch:
        run = _runner(Path(scratch), gpus, ray)
        try:
            case = recorded or run(scenario)
        except api.RunInterrupted as interruption:
            case = cases.of_run(scenario, interruption.judged.evidence)
            if case.result.failed:
                _finish(Smallest(case, out, check))
            raise
        cases.require_failure(case.result)
        smallest = Smallest(case, out, check, is_only_copy=minimise or not recorded)
        try:
            if minimise:
                smallest.keep(case)
                minimiser.minimise(
                    case,
                    run,
                    budget=budget or _DEFAULT_BUDGET,
                    check=smallest.check,
                    say=_say,
                    on_smaller=smallest.keep,
                )
        except (KeyboardInterrupt, HarnessError):
            _say("Minimising was cut short. The report is of the smallest scenario that had failed by then.")
            raise
        finally:
            _finish(smallest)


def _finish(smallest: "Smallest") -> None:
    """Completes the report's folder, and tells the user where it is."""
    from placement_checks.report.text import plain, printable

    caveats = smallest.finish()
    click.echo(f"Wrote a report of {plain(smallest.check)} to {printable(smallest.out)}.")
    for caveat in caveats:
        click.echo(f"  Note: {plain(caveat)}.")
    click.echo("Read it before you post it: secrets are found by their looks, and your files keep their paths.")


def _say(text: str) -> None:
    click.echo(text, err=True)


def _runner(scratch: Path, gpus: "GpuMode", ray: str | None) -> Callable[["Scenario"], "Case"]:
    """The function that runs a scenario once, with its evidence under `scratch`."""
    from placement_checks import api
    from placement_checks.repro.case import of_run

    def run(scenario: "Scenario") -> "Case":
        with common.progress(scenario.public_name) as show:
            judged = api.run_scenario(
                scenario, out=scratch, gpus=gpus, ray=ray, on_progress=lambda stage: show(str(stage))
            )
        return of_run(scenario, judged.evidence)

    return run


def _unused_folder(scenario: "Scenario") -> Path:
    # The name of a matrix item is cut at its bracket, since the values in there may be secrets.
    stem = "repro-" + re.sub(r"[^\w.-]+", "_", scenario.name.partition("[")[0])[:50]
    names = (stem if number == 1 else f"{stem}.{number}" for number in itertools.count(1))
    return Path(next(name for name in names if not os.path.lexists(name)))
