"""The `hunt` command."""

import secrets
import sys
from pathlib import Path

import click

from placement_checks import units
from placement_checks.cli import common
from placement_checks.errors import HarnessError, UsageError
from placement_checks.file_names import RESULTS_FOLDER
from placement_checks.run.signals import interrupts


@click.command()
@common.ray_option
@click.option("--seed", type=int, metavar="N", help="The same seed gives the same scenarios. Default: a new one.")
@click.option("--budget", default="10m", metavar="DURATION", help="How long to take in all. Default: 10m.")
@click.option(
    "--out",
    type=common.PATH,
    default=Path(RESULTS_FOLDER, "hunt"),
    metavar="DIR",
    help="Where faults go. A hunt takes up what earlier ones left there.",
)
@common.json_option
@interrupts.held(until_exit=True)
def hunt(ray: str | None, seed: int | None, budget: str, out: Path, as_json: bool) -> None:
    """Look for faults in Ray's scheduler, with generated scenarios on simulated GPUs.

    Exits with 1 if it has a confirmed fault, and leaves a scenario file for each.
    """
    from placement_checks import api
    from placement_checks.evidence import writing
    from placement_checks.evidence.redaction import Redactor
    from placement_checks.hunt import running, search, summary
    from placement_checks.report.text import plain

    try:
        seconds = units.parse_duration(budget)
    except ValueError as error:
        raise UsageError(f"--budget: {error}") from None
    if seconds < search.SHORTEST_RUN:
        raise UsageError(f"--budget: {budget} is too short for Ray to start; give one such as 10m")
    writing.require_folder(out)
    common.install_ray(ray)
    version, seed = api.install_ray(ray).version, secrets.randbelow(10**6) if seed is None else seed
    redactor = Redactor.of({})

    def say(line: str) -> None:
        print(plain(redactor.text(line)), file=sys.stderr, flush=True)  # click would write past the spinner

    with common.progress("hunt") as show:
        hunted = search.Hunt(running.on_ray(ray, out, show), ray=version, seed=seed, budget=seconds, out=out, say=say)
        say(f"Hunting on Ray {version} for {budget}, with seed {seed}.")
        stopped_by = None
        try:
            hunted.run()
        except KeyboardInterrupt:
            stopped_by = "Interrupted."
        except HarnessError as error:
            stopped_by = str(error)
    if stopped_by:
        say(stopped_by)
    status = summary.exit_status(hunted, is_complete=not stopped_by)
    if as_json:
        common.print_json(redactor.within(summary.as_json(hunted, status)))
    else:
        click.echo("\n".join(map(plain, redactor.text(summary.text(hunted)).split("\n"))))
    sys.exit(status)
