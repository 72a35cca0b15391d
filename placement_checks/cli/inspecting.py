"""The `inspect` subcommand, which looks at a running cluster from outside, and the live table of its `--follow`."""

import contextlib
import dataclasses
import math
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from placement_checks.cli import common, streams
from placement_checks.cli.common import json_option, out_option
from placement_checks.errors import UsageError

if TYPE_CHECKING:
    from placement_checks.inspection.series import Series


@click.command()
@click.option("--address", metavar="ADDRESS", help="HOST:PORT of the GCS. Default: RAY_ADDRESS, or this machine's Ray.")
@click.option("--for", "duration", metavar="DURATION", help="Keep looking for this long, such as 5m.")
@click.option("--follow", is_flag=True, help="Show a live table until Ctrl-C.")
@common.expect_option
@out_option
@common.advice_option
@json_option
def inspect(
    address: str | None, duration: str | None, follow: bool, expect: dict[str, object] | None, out: Path, as_json: bool
) -> None:
    """Show who is on each GPU of a running Ray cluster and what waits, and judge it.

    It needs no restart and no free CPU or GPU, and changes nothing on the cluster.
    """
    if address is not None and not address.strip():
        raise UsageError("--address is empty")
    if follow and duration is not None:
        raise UsageError("give either --for or --follow, not both")
    seconds = math.inf if follow else 0
    if duration is not None:
        seconds = common.duration("--for", duration)

    from placement_checks import inspection
    from placement_checks.report import books, cards, json_report

    with _live_table(on_stderr=as_json) if follow else contextlib.nullcontext(lambda _: None) as show:
        inspected = inspection.inspect(address, duration=seconds, expect=expect, out=out, on_look=show)
    waits = [wait for wait in inspected.result.waiting if wait.is_at_end]
    if not as_json:
        width = common.width()
        jobs, waiting = books.job_lines(inspected.jobs, width), books.waiting_lines(waits, width, names_jobs=True)
        click.echo("\n".join([*cards.lines(inspected.cards, width), *jobs, *waiting, ""]))
        # The report that follows need not say again where work runs, or what waits.
        inspected = dataclasses.replace(
            inspected, result=dataclasses.replace(inspected.result, placements=(), waiting=())
        )
    common.finish_with(
        inspected,
        as_json,
        cards=[card.as_json() for card in inspected.cards],
        waiting=[json_report.of_wait(wait) for wait in waits],
        jobs=[books.job_as_json(job) for job in inspected.jobs],
    )


@contextlib.contextmanager
def _live_table(on_stderr: bool) -> Iterator[Callable[["Series"], None]]:
    """Yields the function that shows the cards and the failures after each look at the cluster.

    On a terminal the table is redrawn in place. Anywhere else, its lines are printed whenever they change.
    """
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    from placement_checks.checks.judge import judge
    from placement_checks.evidence.redaction import Redactor
    from placement_checks.inspection.store import marked_unfinished
    from placement_checks.report import books, cards
    from placement_checks.report.text import wrap

    stream = sys.stderr if on_stderr else sys.stdout
    is_terminal = stream.isatty()
    console = Console(stderr=on_stderr)
    live = Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False)
    shown: list[str] = []

    def show(series: "Series") -> None:
        nonlocal shown
        if streams.has_lost_its_reader(stream):
            raise BrokenPipeError  # ends the looking, as in `inspect --follow | head`
        with series.judging() as is_due:
            if not is_due:
                return
            evidence = series.evidence
            width = console.width if is_terminal else 200
            lines = []
            result = judge(marked_unfinished(evidence), in_full=False)
            for check in result.failed:
                lines += wrap(f"FAIL {check.name}: {check.message}", width)
            lines += cards.lines(series.cards(evidence), width)
            waits = Redactor.of({}).within(tuple(wait for wait in result.waiting if wait.is_at_end))
            waiting = list(books.waiting_lines(waits, width, names_jobs=True))
            # How long they have waited changes at every look, and is no reason to print the table again.
            gist = [*lines, *(f"{wait.id} {wait.reason}" for wait in waits)]
            lines += waiting
        clock = time.strftime("%H:%M:%S")
        if is_terminal:
            live.update(Text("\n".join([f"{clock}  Ctrl-C ends this", *lines]), no_wrap=True), refresh=True)
        elif gist != shown:
            click.echo("\n".join(f"{clock} {line}" for line in lines), err=on_stderr)
        shown = gist

    with live if is_terminal else contextlib.nullcontext():
        yield show
