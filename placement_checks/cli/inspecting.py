"""`placement-checks inspect`."""

import contextlib
import math
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from placement_checks import units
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
@json_option
def inspect(
    address: str | None, duration: str | None, follow: bool, expect: dict[str, object] | None, out: Path, as_json: bool
) -> None:
    """Show who is on each GPU of a running Ray cluster, and judge it.

    It needs no restart and no free CPU or GPU, and changes nothing on the cluster.
    """
    if address is not None and not address.strip():
        raise UsageError("--address is empty")
    if follow and duration is not None:
        raise UsageError("give either --for or --follow, not both")
    try:
        seconds = math.inf if follow else 0 if duration is None else units.parse_duration(duration)
    except ValueError as error:
        raise UsageError(f"--for: {error}") from None

    from placement_checks import api, inspection
    from placement_checks.report import cards

    with _following(to_errors=as_json) if follow else contextlib.nullcontext(lambda _: None) as show:
        inspected = inspection.inspect(address, duration=seconds, expect=expect, out=out, on_look=show)
    if not as_json:
        click.echo("\n".join([*cards.lines(inspected.cards, common.width()), ""]))
    common.conclude_one(api.Standing.of(inspected), as_json, cards=[card.as_json() for card in inspected.cards])


@contextlib.contextmanager
def _following(to_errors: bool) -> Iterator[Callable[["Series"], None]]:
    """A table that is redrawn on a terminal. Anywhere else, its lines are printed whenever they change."""
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    from placement_checks.checks.judge import judge
    from placement_checks.report import cards
    from placement_checks.report.text import wrap

    stream = sys.stderr if to_errors else sys.stdout
    is_terminal = stream.isatty()
    console = Console(stderr=to_errors)
    live = Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False)
    shown: list[str] = []

    def show(series: "Series") -> None:
        nonlocal shown
        if streams.has_lost_its_reader(stream):
            raise BrokenPipeError
        with series.judging() as is_due:
            if not is_due:
                return
            evidence, width = series.evidence, console.width if is_terminal else 200
            failures = [line for it in judge(evidence).failed for line in wrap(f"FAIL {it.name}: {it.message}", width)]
            lines = [*failures, *cards.lines(series.cards(evidence), width)]
        clock = time.strftime("%H:%M:%S")
        if is_terminal:
            live.update(Text("\n".join([f"{clock}  Ctrl-C ends this", *lines]), no_wrap=True), refresh=True)
        elif lines != shown:
            click.echo("\n".join(f"{clock} {line}" for line in lines), err=to_errors)
        shown = lines

    with live if is_terminal else contextlib.nullcontext():
        yield show
