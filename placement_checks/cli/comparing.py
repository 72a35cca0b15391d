"""`placement-checks diff` and `bisect`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from placement_checks.cli import common
from placement_checks.cli.common import COUNT, gpus_option, json_option, out_option
from placement_checks.errors import UsageError
from placement_checks.run.signals import interrupts, other_signals

if TYPE_CHECKING:
    from placement_checks.compare.changes import Tolerance


@click.command()
@click.argument("old", type=common.PATH)
@click.argument("new", type=common.PATH)
@click.option(
    "--memory-tolerance",
    metavar="PERCENT|SIZE",
    help="How far a peak of memory may move, such as 25% or 500MiB. Default: the larger of 10% and 64MiB.",
)
@json_option
def diff(old: Path, new: Path, memory_tolerance: str | None, as_json: bool) -> None:
    """Say what changed between two runs, or two folders of results.

    Exits with 0 if nothing changed, and with 1 if something did.
    """
    from placement_checks.checks.wording import counted
    from placement_checks.compare import changes

    comparisons = changes.between(old, new, _tolerance(memory_tolerance))
    status = changes.exit_status(comparisons)
    if as_json:
        scenarios = [each.as_json() for each in comparisons]
        common.print_json({"changed": bool(status), "scenarios": scenarios, "exit_status": status})
    else:
        click.echo("\n".join(each.text(common.width()) for each in comparisons))
        if len(comparisons) > 1:
            changed = sum(bool(each.changes) for each in comparisons)
            click.echo(f"{changed or 'None'} of {counted(len(comparisons), 'scenario')} changed.")
    sys.exit(status)


def _tolerance(text: str | None) -> "Tolerance":
    from placement_checks import units
    from placement_checks.compare.changes import Tolerance

    try:
        if text is None:
            return Tolerance()
        if not text.endswith("%"):
            return Tolerance(0, units.parse_size(text))
        if (percent := units.parse_fraction(text.removesuffix("%"))) < 0:
            raise ValueError(f"{text!r} is negative")
        return Tolerance(percent / 100, 0)
    except ValueError as error:
        raise UsageError(f"--memory-tolerance: {error}") from None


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
@click.option("--only", metavar="NAME", help="The scenario or matrix item, where the file has several.")
@click.option("--repeat", type=COUNT, default=1, metavar="N", help="Run N times on each release, for a rare fault.")
@out_option
@json_option
@interrupts.held(until_exit=True)
@other_signals.as_termination()
def bisect(file: Path, between: tuple[str, str], only: str | None, as_json: bool, **of_each_run: Any) -> None:
    """Find the neighbouring releases of Ray between which a scenario's outcome changes.

    Exits with 0 if it found them, and with 3 if it found no change.
    """
    from placement_checks import api
    from placement_checks.compare import bisecting
    from placement_checks.report.text import plain

    with interrupts.allowed():
        scenario = common.one_scenario(file, only)
    with common.progress(scenario.public_name) as show:
        answer = bisecting.bisect(
            scenario,
            between,
            api.Options(**of_each_run),
            on_progress=show,
            # Not with click, which would write past the spinner.
            on_step=lambda step: print(plain(f"Ray {step.release} {step}"), file=sys.stderr, flush=True),
        )
    if as_json:
        common.print_json(answer.as_json())
    else:
        click.echo(answer.text(common.width()))
    sys.exit(answer.exit_status)
