"""The subcommands for Ray's maintainers: `bisect` finds the release that changed an outcome, and `hunt` seeks faults.

Both run many scenarios. They hold signals back, so that an interrupted run is still cleaned up.
"""

import secrets
import sys
from pathlib import Path
from typing import Any

import click

from placement_checks.cli import common
from placement_checks.cli.common import COUNT, gpus_option, json_option, out_option
from placement_checks.errors import HarnessError, UsageError
from placement_checks.file_names import RESULTS_FOLDER
from placement_checks.run.signals import interrupts, other_signals


@click.command()
@click.argument("file", metavar="SCENARIO", type=common.PATH)
@click.option(
    "--between",
    nargs=2,
    required=True,
    metavar="OLD NEW",
    help="The two ends, each a version of Ray, `latest` or the path of a wheel.",
)
@gpus_option
@common.only_option
@click.option("--repeat", type=COUNT, default=1, metavar="N", help="Run N times on each release, for a rare fault.")
@out_option
@json_option
@interrupts.held(until_exit=True)
@other_signals.as_termination()
def bisect(file: Path, between: tuple[str, str], only: str | None, as_json: bool, **run_options: Any) -> None:
    """Find the neighbouring releases of Ray between which a scenario's outcome changes.

    Exits with 0 if it found them, and with 3 if it found no change.
    """
    from placement_checks import api
    from placement_checks.compare import bisecting

    with interrupts.allowed():
        scenario = common.one_scenario(file, only)
    with common.progress(scenario.public_name) as show:
        answer = bisecting.bisect(
            scenario,
            between,
            api.Options(**run_options),
            on_progress=show,
            on_step=lambda step: common.print_news(f"Ray {step.release} {step}"),
        )
    if as_json:
        common.print_json(answer.as_json())
    else:
        click.echo(answer.text(common.width()))
    sys.exit(answer.exit_status)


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
@json_option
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

    seconds = common.duration("--budget", budget)
    if seconds < search.SHORTEST_RUN:
        raise UsageError(f"--budget: {budget} is too short for Ray to start; give one such as 10m")
    writing.require_folder(out)
    common.install_ray(ray)
    version = api.install_ray(ray).version
    if seed is None:
        seed = secrets.randbelow(10**6)
    redactor = Redactor.of({})

    def say(line: str) -> None:
        common.print_news(redactor.text(line))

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
