"""The subcommands for understanding a result: `check`, `report`, `explain` and `diff`. None of them starts Ray."""

import os
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from placement_checks import units
from placement_checks.cli import common, streams
from placement_checks.cli.common import json_option
from placement_checks.errors import UsageError

if TYPE_CHECKING:
    from placement_checks.compare.changes import Tolerance


@click.command()
@click.argument("evidence", type=common.PATH)
@common.expect_option
@common.advice_option
@json_option
def check(evidence: Path, expect: dict[str, object] | None, as_json: bool) -> None:
    """Judge a saved evidence file again, without Ray.

    Each --expect takes the place of what the run said of that check. The file stays as it is.
    """
    from placement_checks import api
    from placement_checks.evidence.bulk import kept_until_exit

    with kept_until_exit() as keep:
        judged = api.check_evidence(evidence, expect=expect)
        keep(judged)
    common.finish_with(judged, as_json)


@click.command()
@click.argument("evidence", type=common.PATH)
@click.option(
    "-o", "--output", "target", type=common.PATH, metavar="FILE", help="Where to write. Default: beside the evidence."
)
@common.expect_option
@common.advice_option
def report(evidence: Path, target: Path | None, expect: dict[str, object] | None) -> None:
    """Write a run's evidence as one self-contained HTML page.

    Exits with 0 once the page is written, whatever the verdict; `check` gives the verdict as a status.
    """
    from placement_checks import api
    from placement_checks.evidence import files
    from placement_checks.report.html import location, page
    from placement_checks.report.text import plain, printable
    from placement_checks.standing import verdict_word

    if os.path.isdir(evidence):
        evidence /= files.FILE_NAME
    is_named = target is not None
    target = target or location.page_for(evidence)
    try:
        if is_named:
            if os.path.exists(evidence) and target.exists() and target.samefile(evidence):
                raise UsageError(f"{target}: is the evidence itself; give another file with -o")
            location.try_place(target)
        loaded = api.load_evidence(evidence, expect=expect)  # once, since it may be a pipe, or a running job's
        result = api.judge_again(loaded, expect)
        page.write(replace(loaded, scenario=result.scenario), result, target, asks_advice=common.asks_advice())
    except OSError as error:
        cause = f"{target}: the page cannot be written there: {error.strerror}"
        raise UsageError(cause if is_named else f"{cause}; give another file with -o") from None
    click.echo(f"{verdict_word(result).upper()} {plain(result.scenario.name)} ({result.gpus} GPUs)")
    click.echo(f"  Page: {printable(target)}")


@click.command()
@click.argument("name", metavar="[CHECK]", required=False)
def explain(name: str | None) -> None:
    """Give a check's meaning, usual causes and remedies, or list the checks."""
    from placement_checks.checks import manual

    click.echo(manual.explain(name) if name else "\n".join(manual.names()))
    streams.require_whole_output()


@click.command()
@click.argument("old", type=common.PATH)
@click.argument("new", type=common.PATH)
@click.option(
    "--memory-tolerance",
    metavar="PERCENT|SIZE",
    help="How far a peak of memory may move, such as 25% or 500MiB. Default: the larger of 10% and 64MiB.",
)
@click.option(
    "--time-tolerance",
    metavar="PERCENT|DURATION",
    help="How far a part of a holder's GPU time may move, such as 50% or 1m. Default: the larger of 25% and 4s.",
)
@json_option
def diff(old: Path, new: Path, memory_tolerance: str | None, time_tolerance: str | None, as_json: bool) -> None:
    """Say what changed between two runs, or two folders of results.

    Exits with 0 if nothing changed, and with 1 if something did.
    """
    from placement_checks.checks.wording import counted
    from placement_checks.compare import changes

    comparisons = changes.between(old, new, _tolerance(memory_tolerance, time_tolerance))
    status = changes.exit_status(comparisons)
    if as_json:
        scenarios = [comparison.as_json() for comparison in comparisons]
        common.print_json({"changed": bool(status), "scenarios": scenarios, "exit_status": status})
    else:
        click.echo("\n".join(comparison.text(common.width()) for comparison in comparisons))
        if len(comparisons) > 1:
            changed = sum(1 for comparison in comparisons if comparison.changes)
            click.echo(f"{changed or 'None'} of {counted(len(comparisons), 'scenario')} changed.")
    sys.exit(status)


def _tolerance(memory: str | None, time: str | None) -> "Tolerance":
    """Reads the two options of tolerance. Raises `UsageError`."""
    from placement_checks.compare.changes import Tolerance
    from placement_checks.compare.times import TimeTolerance

    of_time = TimeTolerance()
    if time is not None:
        fraction, seconds = _percent_or("--time-tolerance", time, units.parse_duration)
        # No two runs take the same time, so a percentage alone would find a change in every short part.
        of_time = TimeTolerance(fraction, of_time.seconds if time.endswith("%") else seconds)
    if memory is None:
        return Tolerance(time=of_time)
    fraction, size = _percent_or("--memory-tolerance", memory, units.parse_size)
    return Tolerance(fraction, int(size), of_time)


def _percent_or(option: str, text: str, parse: Callable[[str], float]) -> tuple[float, float]:
    """Reads a percentage as (fraction, 0), and anything else as (0, what `parse` makes of it)."""
    try:
        if not text.endswith("%"):
            return 0, parse(text)
        percent = units.parse_fraction(text.removesuffix("%"))
        if percent < 0:
            raise ValueError(f"{text!r} is negative")
        return percent / 100, 0
    except ValueError as error:
        raise UsageError(f"{option}: {error}") from None
