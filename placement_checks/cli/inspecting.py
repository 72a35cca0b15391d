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
    from placement_checks.inspection.monitor import Status

_PIPE_WIDTH = 200
_TELLING_LULL = 60.0
"""A table that is not redrawn is printed again as a holder's idle span reaches so many seconds, and as it ends."""


@click.command()
@click.option("--address", metavar="ADDRESS", help="HOST:PORT of the GCS. Default: RAY_ADDRESS, or this machine's Ray.")
@click.option("--for", "duration", metavar="DURATION", help="Keep looking for this long, such as 5m.")
@click.option("--follow", is_flag=True, help="Show a live table until Ctrl-C.")
@click.option("--metrics-file", type=common.PATH, metavar="FILE", help="With --follow: keep Prometheus metrics here.")
@click.option("--metrics-port", type=click.IntRange(1, 65535), metavar="PORT", help="With --follow: serve them here.")
@click.option("--metrics-address", metavar="HOST", help="The address of that port. Default: 127.0.0.1.")
@common.expect_option
@out_option
@common.advice_option
@json_option
def inspect(
    address: str | None,
    duration: str | None,
    follow: bool,
    metrics_file: Path | None,
    metrics_port: int | None,
    metrics_address: str | None,
    expect: dict[str, object] | None,
    out: Path,
    as_json: bool,
) -> None:
    """Show who is on each GPU of a running Ray cluster and what waits, and judge it.

    It needs no restart and no free CPU or GPU, and changes nothing on the cluster.
    """
    if address is not None and not address.strip():
        raise UsageError("--address is empty")
    if follow and duration is not None:
        raise UsageError("give either --for or --follow, not both")
    has_metrics = metrics_file is not None or metrics_port is not None
    if has_metrics and not follow:
        raise UsageError(f"{'--metrics-file' if metrics_file else '--metrics-port'} needs --follow")
    if metrics_address is not None and metrics_port is None:
        raise UsageError("--metrics-address needs --metrics-port")
    if metrics_address is not None and not metrics_address.strip():
        raise UsageError("--metrics-address is empty")
    seconds = math.inf if follow else 0
    if duration is not None:
        seconds = common.duration("--for", duration)

    from placement_checks import inspection
    from placement_checks.report import books, cards, json_report

    with contextlib.ExitStack() as stack:
        listeners = []
        if has_metrics:
            from placement_checks.metrics.outlets import published

            listeners.append(stack.enter_context(published(metrics_file, metrics_port, metrics_address, _say)))
        listeners.append(stack.enter_context(_live_table(on_stderr=as_json)) if follow else _print_alarms)

        def on_look(status: "Status") -> None:
            for listener in listeners:
                listener(status)

        inspected = inspection.inspect(address, duration=seconds, expect=expect, out=out, on_look=on_look)
    common.save_advice([inspected])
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
def _live_table(on_stderr: bool) -> Iterator[Callable[["Status"], None]]:
    """Yields the function that tells the new failures of each status, and shows its cards.

    On a terminal the table is redrawn in place. Anywhere else, its lines are printed whenever their gist changes.
    """
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    stream = sys.stderr if on_stderr else sys.stdout
    is_terminal = stream.isatty()
    console = Console(stderr=on_stderr)
    live = Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False)
    shown: object = None

    def show(status: "Status") -> None:
        nonlocal shown
        if streams.has_lost_its_reader(stream):
            raise BrokenPipeError  # ends the looking, as in `inspect --follow | head`
        clock = time.strftime("%H:%M:%S")
        if is_terminal and status.alarms:
            live.update("", refresh=True)  # or else the next redrawing would wipe them out
        _print_alarms(status)
        if is_terminal:
            lines = [f"{clock}  Ctrl-C ends this", *_lines(status, console.width)]
            live.update(Text("\n".join(lines), no_wrap=True), refresh=True)
        elif (gist := _gist(status)) != shown:
            click.echo("\n".join(f"{clock} {line}" for line in _lines(status, _PIPE_WIDTH)), err=on_stderr)
            shown = gist

    with live if is_terminal else contextlib.nullcontext():
        yield show


def _say(text: str) -> None:
    common.print_news(f"placement-checks: {text}")


def _print_alarms(status: "Status") -> None:
    for alarm in status.alarms:
        common.print_alarm(alarm)


def _lines(status: "Status", width: int) -> Iterator[str]:
    from placement_checks.checks.facts import collect
    from placement_checks.report import books, cards
    from placement_checks.report.text import wrap

    for check, messages in collect((alarm.check, alarm.finding.message) for alarm in status.failing).items():
        others = f" (and {len(messages) - 1} more)" if len(messages) > 1 else ""
        yield from wrap(f"FAIL {check}: {messages[0]}{others}", width)
    yield from cards.lines(status.cards, width)
    yield from books.waiting_lines(status.waits, width, names_jobs=True)


def _gist(status: "Status") -> object:
    """What the table says, less the figures that change at every look."""
    from placement_checks.report import cards

    return (
        {alarm.check for alarm in status.failing},
        [cards.without_figures(card) for card in status.cards],
        {(lull.holder, lull.device) for lull in status.lulls if lull.seconds >= _TELLING_LULL},
        {(wait.id, wait.reason) for wait in status.waits},
    )
